"""Newton–Raphson power flow for a batch of scenarios, in float64."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from dss_tf.graph import InteractionGraph
from dss_tf.power.encoding.dc_flow import dc_angles
from dss_tf.power.encoding.grid import ACTIVE, BASE_MVA, IS_PQ, IS_SLACK, REACTIVE, SETPOINT
from dss_tf.sparse.batched_lu import solve_batch
from dss_tf.sparse.pattern import shared_pattern

CHUNK_NODES = 8192  # Scenarios are solved in chunks whose arrays stay in cache.


@dataclass(frozen=True)
class NewtonResult:
    state: np.ndarray  # [N, 2]: |V|, and the angle in radians from the slack's.
    mismatch: np.ndarray  # [G]: the largest, per unit. NaN or infinite after divergence.
    converged: np.ndarray  # [G]


def solve_newton(
    graph: InteractionGraph, tol: float = 1e-10, iterations: int = 15, dc_start: bool = False
) -> NewtonResult:
    """From a flat or a DC start, until each scenario's largest mismatch is under `tol` per unit."""
    alike = (graph.sizes == graph.sizes[0]).all()
    parts = graph.split(max(1, CHUNK_NODES // graph.sizes[0]) if alike else 1)
    with np.errstate(all="ignore"):  # A scenario that diverges says so in its mismatch.
        solved = [_solve(part, tol, iterations, dc_start) for part in parts]
    states, mismatches = zip(*solved, strict=True)
    mismatch = np.concatenate(mismatches)
    return NewtonResult(np.concatenate(states), mismatch, mismatch < tol)


def _solve(
    graph: InteractionGraph, tol: float, iterations: int, dc_start: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Arrays have one column a scenario. The unknowns are all angles, then all magnitudes."""
    pattern = shared_pattern(graph)
    assert pattern is not None
    n, count, i, j = pattern.size, len(graph.sizes), pattern.rows, pattern.columns
    conjugate_y = np.zeros((len(i), count), complex)
    values = graph.edges[:, 0] / BASE_MVA * np.exp(-1j * graph.edges[:, 1])
    np.add.at(conjugate_y, (pattern.slot_of_edge, pattern.graph_of_edge), values)
    sum_rows = sp.csr_array((np.ones(len(i)), (i, np.arange(len(i)))))
    nodes = graph.nodes.reshape(count, n, -1).T
    wanted = np.concatenate([nodes[ACTIVE], nodes[REACTIVE]]) / BASE_MVA
    free = np.concatenate([1 - nodes[IS_SLACK], nodes[IS_PQ]])
    rows, columns = np.concatenate([i, i, i + n, i + n]), np.concatenate([j, j + n, j, j + n])
    diagonal, pivots = pattern.diagonal, np.flatnonzero(rows == columns)

    unknowns = np.concatenate([np.zeros((n, count)), np.where(nodes[IS_PQ], 1, nodes[SETPOINT])])
    if dc_start:
        unknowns[:n] = dc_angles(graph).reshape(count, n).T
    mismatch, active = np.empty(count), np.arange(count)
    for iteration in range(iterations + 1):
        magnitudes = unknowns[n:, active]
        voltages = magnitudes * np.exp(1j * unknowns[:n, active])
        terms = voltages[i] * conjugate_y[:, active] * voltages[j].conj()
        power = sum_rows @ terms
        residual = (wanted[:, active] - np.concatenate([power.real, power.imag])) * free[:, active]
        mismatch[active] = np.abs(residual).max(axis=0)
        going = mismatch[active] >= tol
        if iteration == iterations or not going.any():
            break
        by_angle, by_magnitude = -1j * terms, terms / magnitudes[j]
        by_angle[diagonal] += 1j * power
        by_magnitude[diagonal] += power / magnitudes
        blocks = [by_angle.real, by_magnitude.real, by_angle.imag, by_magnitude.imag]
        # A fixed unknown's row becomes the identity's, so that all bus types share a pattern.
        jacobian = np.concatenate(blocks) * free[:, active][rows]
        jacobian[pivots] += 1 - free[:, active]
        step = solve_batch(rows, columns, jacobian, residual)
        active = active[going]
        unknowns[:, active] += step[:, going]
    return np.stack([unknowns[n:].T.ravel(), unknowns[:n].T.ravel()], axis=1), mismatch
