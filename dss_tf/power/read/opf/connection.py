"""Connect a layout for an optimal power flow, which needs neither a slack nor setpoints."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dss_tf.errors import InputError
from dss_tf.power.model import grid as grids
from dss_tf.power.model.economics import BOUNDS, P, Q, can_supply
from dss_tf.power.model.grid import NOWHERE, Grid, device_table, joined, require
from dss_tf.power.model.wiring import connect, require_plain


def with_dc_lines(
    layout: Grid, units: pd.DataFrame, sent: np.ndarray, is_reversed: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Two more units a line, with their ties and gains. `sent` is `[lines, 2]`: its bounds."""
    own = layout.devices.iloc[layout.dc_ends.ravel()]
    fixed, share = np.array([(x.loss_mw, x.loss_share) for x in layout.dc_lines]).reshape(-1, 2).T
    senders, is_free = 2 * np.arange(len(sent)) + is_reversed, sent[:, 0] != sent[:, 1]
    bounds = np.empty((len(own), 2))
    bounds[senders] = -sent[:, ::-1]
    bounds[senders ^ 1] = (np.where(is_free, 0, sent[:, 0] * (1 - share)) - fixed)[:, None]
    ends = own[BOUNDS[Q]].assign(device=layout.dc_ends.ravel(), is_scheduled=False, holds=False)
    ends[BOUNDS[P]] = bounds
    ties = np.c_[len(units) + senders, len(units) + (senders ^ 1), np.full(len(sent), P)]
    return joined([units, ends]), ties[is_free], (share - 1)[is_free]


def connect_units(layout: Grid, units: pd.DataFrame) -> Grid:
    """Keep each island that a unit can supply. A setpoint counts only if its unit holds it."""
    own = layout.devices.copy()
    holds = np.isin(np.arange(len(layout.devices)), units.device[units.holds])
    ends = own.node.to_numpy()[layout.dc_ends]
    runs = layout.buses.in_service.to_numpy()[ends].all(axis=1).repeat(2)
    own.iloc[layout.dc_ends.ravel()[~runs], own.columns.get_loc("in_service")] = False
    points = own.node.to_numpy()[units.device[can_supply(replace(layout, devices=own), units)]]
    if not layout.buses.in_service.to_numpy()[points].any():
        raise InputError("No generator in service is free to change its active power.")
    # `connect` keeps what a slack reaches, so each such unit has one for the while.
    slacks = device_table("source", np.arange(len(points)), node=points, vm_pu=1.0, va_degree=0.0)
    plain = own.assign(vm_pu=np.nan, va_degree=np.nan)
    grid = connect(replace(layout, devices=pd.concat([plain, slacks])))
    devices = grid.devices[: len(own)].assign(va_degree=own.va_degree)

    held = own.vm_pu[holds & (devices.node != NOWHERE)]
    is_plausible = held.between(grids.LOWEST_SETPOINT, grids.HIGHEST_SETPOINT)
    require(is_plausible, held.index, "the setpoint is not per unit")
    by_node = held.groupby(devices.node)
    agrees = np.isclose(by_node.transform("min"), by_node.transform("max"))
    require(agrees, held.index, "on one bus, but their vm_pu differ")
    setpoints = devices.node.map(by_node.last()).fillna(1.0).where(own.vm_pu.notna())
    grid = replace(grid, devices=devices.assign(vm_pu=setpoints), layout=layout)
    require_plain(grid, dc_lines=True)
    return grid
