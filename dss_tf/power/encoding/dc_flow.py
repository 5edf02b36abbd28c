"""The DC approximation of a power flow: one linear solve for the angles."""

import numpy as np

from dss_tf._support.simd import kernel
from dss_tf._support.sparse.pattern import SharedPattern, shared_pattern
from dss_tf._support.sparse.shared_solve import solve_batch
from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.power.encoding.grid import ACTIVE, IS_PQ, IS_SLACK, SETPOINT

ABSURD_ANGLE = 1e3  # Radians. A singular system gives this or more, if not NaN.


def dc_state(graph: InteractionGraph) -> np.ndarray:
    """`[N, 2]`: |V| is the setpoint or 1. The surplus of generation stands for the losses, and
    is drawn evenly from all buses."""
    angles = dc_angles(graph)
    if len(absurd := np.flatnonzero(~(np.abs(angles) < ABSURD_ANGLE))):
        raise InputError(
            f"Graph {graph.graph_of_node[absurd[0]]} has no DC solution: it has no slack bus, "
            "or some of its buses are cut off from the slack."
        )
    return np.stack([graph.nodes[:, IS_PQ] + graph.nodes[:, SETPOINT], angles], axis=1)


def dc_angles(graph: InteractionGraph) -> np.ndarray:
    """`[N]`, unchecked: NaN or absurd in a graph that has an island."""
    pattern = shared_pattern(graph)
    if pattern is None:
        return np.concatenate([dc_angles(part) for part in graph.split()])
    nodes = graph.nodes.reshape(len(graph.sizes), pattern.size, -1)
    power, free = nodes[..., ACTIVE], 1 - nodes[..., IS_SLACK]
    right = (power - power.mean(axis=1, keepdims=True)) * free
    right[free.all(axis=1)] = np.nan
    matrices = _susceptances(graph.edges, pattern, free)
    return solve_batch(pattern.rows, pattern.columns, matrices.T, right.T).T.ravel()


@kernel
def _susceptances(edges: np.ndarray, pattern: SharedPattern, free: np.ndarray) -> np.ndarray:
    """`[S, P]`: the Laplacian weighted by Im Y, with the identity's row at the slack."""
    _, rows, _, diagonal, slots, owners = pattern
    matrices = np.zeros((len(free), len(rows)))
    phases, sines = np.zeros(len(rows)), np.zeros(len(rows))
    for edge in range(len(edges)):
        slot, scenario = np.uint32(slots[edge]), np.uint32(owners[edge])
        row = np.uint64(rows[slot])
        if edges[edge, 1] != phases[slot]:  # Scenarios of one grid mostly repeat the phase.
            phases[slot], sines[slot] = edges[edge, 1], np.sin(edges[edge, 1])
        weight = edges[edge, 0] * sines[slot] * free[scenario, row] * (slot != diagonal[row])
        matrices[scenario, slot] -= weight
        matrices[scenario, np.uint64(diagonal[row])] += weight
    for owner in range(len(free)):
        for bus in range(len(diagonal)):
            matrices[owner, diagonal[bus]] += 1 - free[owner, bus]
    return matrices
