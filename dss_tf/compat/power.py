"""Released power-flow names, over the one grid model and the one Newton solver."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from dss_tf.graph import InteractionGraph
from dss_tf.power.cases import Cases
from dss_tf.power.encoding import view
from dss_tf.power.encoding.dc_flow import dc_angles
from dss_tf.power.encoding.grid import BASE_MVA, Grid
from dss_tf.power.flow.angles import walk_angles
from dss_tf.power.flow.equations import equations_of
from dss_tf.power.flow.iterations import blank_outcome, newton
from dss_tf.power.formats.grids import open_network, paper_grid
from dss_tf.power.network import NO_OUTAGE, Network
from dss_tf.sparse.pattern import shared_pattern

CHUNK_NODES, DIVIDE, SIDE_BY_SIDE, ANCHOR_SAMPLE = 8192, -1, 32, 32
SUPPORTED = {"bus", "line", "trafo", "load", "gen", "ext_grid", "shunt"}


@dataclass(frozen=True)
class NewtonResult:
    state: np.ndarray  # [N, 2]: |V|, and the angle in radians from the slack's.
    mismatch: np.ndarray  # [G]: the largest, per unit. NaN or infinite after divergence.
    converged: np.ndarray  # [G]


def as_grid(network: Network) -> view.NetworkGrid:
    return view.as_grid(network, view.base_supply(network))


def grid_from_pandapower(network: Any) -> Grid:
    return paper_grid(open_network(network))


def solve_newton(
    graph: InteractionGraph, tol: float = 1e-10, iterations: int = 15, dc_start: bool = False
) -> NewtonResult:
    """The graphs share one pattern, and each puts its own matrix into the equations."""
    if (pattern := shared_pattern(graph)) is None:
        parts = [vars(solve_newton(x, tol, iterations, dc_start)).values() for x in graph.split()]
        return NewtonResult(*map(np.concatenate, zip(*parts, strict=True)))
    count, size = len(graph.sizes), pattern.size
    matrices = np.zeros((count, len(pattern.rows)), complex)
    entries = graph.edges[:, 0] / BASE_MVA * np.exp(1j * graph.edges[:, 1])
    np.add.at(matrices, (pattern.graph_of_edge, pattern.slot_of_edge), entries)
    p, q, is_pq, setpoints, is_slack = graph.nodes.T.reshape(5, count, size).astype(float, "C")
    intact, supplied = np.full((count, 1), NO_OUTAGE), np.ones(p.shape, bool)
    cases = Cases(
        (p + 1j * q) / BASE_MVA, setpoints * (1 - is_pq), supplied, intact, np.zeros(count)
    )
    starts = np.exp(1j * dc_angles(graph).reshape(p.shape) if dc_start else 0j * p[:1])

    # A one-way branch for each entry, whose admittance is its number, shows where each lands.
    ends = np.stack([pattern.rows, pattern.columns], axis=1).astype(np.int64)
    numbers = np.arange(1, len(ends) + 1)[:, None, None] * np.array([[0, 1 + 0j], [0, 0]])
    network: Any = SimpleNamespace(
        nodes=size, ends=ends, admittances=numbers, shunts=np.zeros(size), is_slack=is_slack[0] > 0
    )
    shared, outcome = equations_of(network), blank_outcome(cases)
    matrices = np.pad(matrices, [(0, 0), (1, 0)]).take(shared.entries.real.astype(int), axis=1)
    for case, matrix in enumerate(matrices):
        own = shared._replace(entries=matrix, is_slack=is_slack[case, shared.order] > 0)
        newton(own, cases, starts, np.array([case]), float(tol), outcome, iterations)
    angles = np.angle(outcome.voltages)
    for case in np.flatnonzero((outcome.voltages.real < 0).any(axis=1)).tolist():
        network.is_slack, unshifted = is_slack[case] > 0, np.zeros(len(ends))
        angles[case] = walk_angles(network, outcome.voltages[[case]], intact[:1], unshifted)[0][0]
    state = np.stack([np.where(is_pq, abs(outcome.voltages), setpoints), angles], axis=-1)
    return NewtonResult(state.reshape(-1, 2), outcome.mismatch, outcome.mismatch < tol)
