"""Connect a layout for an optimal power flow, which needs neither a slack nor setpoints."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dss_tf.errors import InputError
from dss_tf.power.model.economics import can_supply
from dss_tf.power.model.grid import (
    HIGHEST_SETPOINT,
    LOWEST_SETPOINT,
    NOWHERE,
    Grid,
    device_table,
    require,
)
from dss_tf.power.model.wiring import connect, require_plain


def connect_units(layout: Grid, units: pd.DataFrame, holds: np.ndarray) -> Grid:
    """Keep each island that a unit can supply. A setpoint counts only if its device `holds`."""
    own = layout.devices
    points = own.node.to_numpy()[units.device[can_supply(layout, units)]]
    if not layout.buses.in_service.to_numpy()[points].any():
        raise InputError("No generator in service is free to change its active power.")
    # `connect` keeps what a slack reaches, so each such unit has one for the while.
    slacks = device_table("source", np.arange(len(points)), node=points, vm_pu=1.0, va_degree=0.0)
    plain = own.assign(vm_pu=np.nan, va_degree=np.nan)
    grid = connect(replace(layout, devices=pd.concat([plain, slacks])))
    devices = grid.devices[: len(own)].assign(va_degree=own.va_degree)

    held = own.vm_pu[holds & (devices.node != NOWHERE)]
    is_plausible = held.between(LOWEST_SETPOINT, HIGHEST_SETPOINT)
    require(is_plausible, held.index, "the setpoint is not per unit")
    by_node = held.groupby(devices.node)
    agrees = np.isclose(by_node.transform("min"), by_node.transform("max"))
    require(agrees, held.index, "on one bus, but their vm_pu differ")
    setpoints = devices.node.map(by_node.last()).fillna(1.0).where(own.vm_pu.notna())
    require_plain(grid := replace(grid, devices=devices.assign(vm_pu=setpoints), layout=layout))
    return grid
