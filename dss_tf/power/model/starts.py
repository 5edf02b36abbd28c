"""Voltages to start Newton–Raphson from when no solution is near."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from dss_tf._support.sparse.shared_solve import solve_batch
from dss_tf.power.model.cases import Cases
from dss_tf.power.model.grid import Grid


def cold_starts(grid: Grid, cases: Cases) -> Iterator[np.ndarray]:
    """`[S or 1, nodes]`, the likeliest first. Slacks have their angles in all of them."""
    level = grid.regulators.vm_pu.mean()
    yield level * np.exp(1j * dc_angles(grid, cases))
    if grid.stored_voltages is not None:
        yield with_slack_angles(grid, grid.stored_voltages[None])
    yield np.exp(1j * no_load_angles(grid))[None]


def with_slack_angles(grid: Grid, voltages: np.ndarray) -> np.ndarray:
    return np.where(grid.is_slack, np.exp(1j * np.nan_to_num(grid.slack_angles)), voltages)


def open_circuit_voltages(grid: Grid) -> np.ndarray:
    """`[nodes]`: with no load the equations are linear. Long lines and cables raise the voltage."""
    held = grid.setpoints > 0
    matrix = sp.diags_array(1.0 - held) @ grid.bus_matrix + sp.diags_array(1.0 * held)
    try:
        return splu(matrix.tocsc()).solve(grid.setpoints * np.exp(1j * no_load_angles(grid)))
    except RuntimeError:  # The grid resonates, and no start will do.
        return np.full(grid.nodes, np.nan + 0j)


def no_load_angles(grid: Grid) -> np.ndarray:
    """`[nodes]`: what the slacks' angles and the transformers' shifts alone give."""
    nothing = np.zeros((1, grid.nodes))
    idle = Cases(nothing, nothing, nothing == 0, np.zeros((1, 0), int))
    return dc_angles(grid, idle, signed=False)[0]


def dc_angles(grid: Grid, cases: Cases, signed: bool = True) -> np.ndarray:
    """`[S, nodes]`: the DC approximation. A case whose system is singular spoils no other."""
    (count, size), shifts = cases.power.shape, grid.shifts
    across = grid.admittances[:, 0, 1] * np.exp(-1j * shifts)
    weights = np.abs(across) * np.where(signed & (across.imag < 0), -1, 1)
    weights = np.tile(np.append(weights, 0), (count, 1))
    np.put_along_axis(weights, cases.outages, 0, axis=1)  # NO_OUTAGE is the spare last place.
    (near, far), nodes, weights = grid.ends.T, np.arange(size), weights[:, :-1].T
    power = (cases.power.real - signed * grid.shunts.real).T
    shifted = np.flatnonzero(shifts)
    for end, sign in ((near, 1), (far, -1)):
        np.add.at(power, end[shifted], sign * shifts[shifted, None] * weights[shifted])
    free = (cases.supplied & ~grid.is_slack).T
    at_near, at_far = weights * free[near], weights * free[far]
    angles = solve_batch(
        np.concatenate([near, near, far, far, nodes]),
        np.concatenate([near, far, far, near, nodes]),
        np.vstack([at_near, -at_near, at_far, -at_far, ~free]),
        np.where(free, power, np.nan_to_num(grid.slack_angles)[:, None]),
        nudge=1.0,
    ).T
    return np.where(grid.is_slack, grid.slack_angles, angles)
