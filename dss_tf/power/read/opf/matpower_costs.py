"""Costs and limits of a MATPOWER case (MATPOWER User's Manual, section 6 and appendix B)."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dss_tf.errors import InputError, some_of
from dss_tf.power.model.economics import Curve, Economics, Piecewise, Polynomial
from dss_tf.power.model.grid import NOWHERE, RATINGS, Grid, require
from dss_tf.power.read.matpower import DCLINE, HELPERS
from dss_tf.power.read.opf.connection import connect_units, with_dc_lines

PIECEWISE, POLYNOMIAL = 1, 2
NEGLIGIBLE_Q = 2e-3  # Of the active power. PGLib has such loads, and does not tie their Q.
NOT_MODELLED = {
    "A": "user constraints",
    "N": "user costs",
    "reserves": "reserves",
    "if": "interface limits",
    "softlims": "soft limits",
    "user_constraints": "user constraints",
}


def economics_of_case(layout: Grid) -> Economics:
    case = layout.source
    for field, meaning in NOT_MODELLED.items():
        if any(key.split(".")[0] == field and np.size(x) for key, x in case.items()):
            raise InputError(f"The case has {meaning} ({field}), which are not modelled.")
    bus, gen, branch = (_columns(case, name) for name in ("bus", "gen", "branch"))
    if "PMIN" not in gen:
        raise InputError("The table gen has no PMAX and PMIN, which an optimal power flow needs.")
    unmarked = "2" if gen.shape[1] >= 21 or branch.shape[1] == 13 else "1"
    if str(np.ravel(case.get("version", unmarked))[0]).startswith("1"):
        # Version 1 keeps a solution where version 2 has capability curves and limits on angles.
        gen, branch = gen.loc[:, :"PMIN"], branch.loc[:, :"BR_STATUS"]
    devices = np.flatnonzero(layout.devices.kind == "gen")
    labels = layout.devices.index[devices]
    bounds = {"min_p_mw": "PMIN", "max_p_mw": "PMAX", "min_q_mvar": "QMIN", "max_q_mvar": "QMAX"}
    units = pd.DataFrame({name: gen[column].to_numpy() for name, column in bounds.items()}, labels)
    units = units.assign(device=devices, is_scheduled=False, holds=False)
    lines = (
        np.array(case["dcline"], float, ndmin=2) if layout.dc_lines else np.zeros((0, len(DCLINE)))
    )
    sent = lines[:, [DCLINE["PMIN"] - 1, DCLINE["PMAX"] - 1]]
    units, ties, gains = with_dc_lines(layout, units, sent, np.zeros(len(sent), bool))
    grid = connect_units(layout, units)
    prices = np.array(case.get("dclinecost", []), float, ndmin=2)
    if prices[:, 4:].any():
        raise InputError("The case has costs of DC lines (dclinecost), which are not modelled.")
    on = grid.devices.node.to_numpy()[devices] != NOWHERE
    if "PC2" in gen:
        sloped = gen.PC1.fillna(0) != gen.PC2.fillna(0)
        require(~sloped | ~on, labels, "a capability curve (PC1, PC2) is not modelled")
    tied = on & (gen.PMIN < 0) & (gen.PMAX == 0) & ((gen.QMIN == 0) != (gen.QMAX == 0))
    matters = tied & (gen.QMAX - gen.QMIN > NEGLIGIBLE_Q * -gen.PMIN)
    require(~matters, labels, "a dispatchable load of constant power factor is not modelled")
    untied = f"{some_of(labels[tied].tolist())}: the tiny range of Q is not tied to P."

    buses = grid.buses[grid.buses.node != NOWHERE]
    voltages = np.empty((grid.nodes, 2))
    voltages[buses.node] = np.stack([buses.min_vm_pu.fillna(0), buses.max_vm_pu.fillna(2)], axis=1)
    references = np.empty(grid.nodes)
    declared = np.radians(bus.VA.fillna(0).where(layout.buses.is_slack.to_numpy())).to_numpy()
    references[buses.node] = declared[grid.buses.node != NOWHERE]
    angles = branch.reindex(columns=["ANGMIN", "ANGMAX"]).fillna(0).to_numpy()
    unlimited = (angles == 0).all(axis=1, keepdims=True) | (abs(angles) >= 360)
    return Economics(
        grid,
        units,
        curves=_curves(case, labels, on),
        voltage_bounds=voltages,
        ratings=grid.branches[RATINGS].to_numpy(float),
        angle_bounds=np.where(unlimited, [-np.inf, np.inf], np.radians(angles)),
        reference_angles=references,
        notes=(untied,) * bool(tied.any()),
        ties=ties,
        gains=gains,
    )


def _columns(case: Mapping[str, ArrayLike], table: str) -> pd.DataFrame:
    helper, values = f"idx_{table.replace('branch', 'brch')}", np.array(case[table], float, ndmin=2)
    values = values if values.size else np.zeros((0, 21))
    names = {name: at - 1 for name, at in HELPERS[helper].items() if at <= values.shape[1]}
    return pd.DataFrame({name: values[:, at] for name, at in names.items()})


def _curves(
    case: Mapping[str, ArrayLike], labels: pd.Index, on: np.ndarray
) -> dict[tuple[int, int], Curve]:
    """A second block of rows, if there is one, prices reactive power."""
    table, count = np.atleast_2d(case.get("gencost", [])), len(labels)
    if not table.size:
        raise InputError("The case has no costs: an optimal power flow needs the table gencost.")
    if table.dtype.kind not in "iuf" or len(table) not in (count, 2 * count) or table.shape[1] < 5:
        raise InputError(f"gencost must have {count} or {2 * count} rows of five or more numbers.")
    curves: dict[tuple[int, int], Curve] = {}
    for row, (kind, _, _, size, *numbers) in enumerate(table.astype(float).tolist()):
        side, unit = divmod(row, count)
        if not on[unit]:
            continue
        if kind not in (PIECEWISE, POLYNOMIAL):
            raise InputError(f"{labels[unit]}: the cost's MODEL must be 1 or 2, not {kind:g}.")
        needed = size * (2 if kind == PIECEWISE else 1)
        if size % 1 != 0 or not 0 <= needed <= len(numbers):
            raise InputError(f"{labels[unit]}: gencost's row is too short for its NCOST, {size:g}.")
        own = np.array(numbers[: int(needed)])
        curves[unit, side] = (
            Piecewise(own[::2], own[1::2]) if kind == PIECEWISE else Polynomial(np.r_[own[::-1], 0])
        )
    return curves
