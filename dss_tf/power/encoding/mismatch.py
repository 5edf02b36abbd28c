"""`PowerFlow.relative_residual`, compiled: in NumPy it takes as long as the network does."""

import numpy as np

from dss_tf._support.simd import kernel
from dss_tf.graph import InteractionGraph
from dss_tf.power.encoding.grid import ACTIVE, IS_PQ, IS_SLACK, REACTIVE, SETPOINT


def relative_mismatches(state: np.ndarray, graph: InteractionGraph) -> np.ndarray:
    """`[G]`. NumPy's float32 sines are vectorised, and resolve far less than a network leaves."""
    terms, diagonal = _terms(graph.senders, graph.receivers, graph.edges, state)
    with np.errstate(all="ignore"):
        np.cos(terms[1], out=terms[2])
        np.sin(terms[1], out=terms[1])
    return _shares(graph.senders, terms, diagonal, graph.nodes, graph.offsets, state)


@kernel
def _terms(
    senders: np.ndarray, receivers: np.ndarray, edges: np.ndarray, state: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The size and the angle of each term of equation 11, with a spare row; and each |Y_ii|."""
    terms, diagonal = np.empty((3, len(edges)), np.float32), np.zeros(len(state))
    for edge in range(len(edges)):
        i, j = np.uint32(senders[edge]), np.uint32(receivers[edge])
        terms[0, edge] = state[i, 0] * state[j, 0] * edges[edge, 0]
        terms[1, edge] = state[i, 1] - state[j, 1] - edges[edge, 1]
        if i == j:
            diagonal[i] += edges[edge, 0]
    return terms, diagonal


@kernel
def _shares(
    senders: np.ndarray,
    terms: np.ndarray,
    diagonal: np.ndarray,
    nodes: np.ndarray,
    offsets: np.ndarray,
    state: np.ndarray,
) -> np.ndarray:
    power, shares = np.zeros((len(nodes), 2), np.float32), np.empty(len(offsets) - 1)
    for edge in range(len(senders)):
        power[np.uint32(senders[edge]), 0] += terms[0, edge] * terms[2, edge]
        power[np.uint32(senders[edge]), 1] += terms[0, edge] * terms[1, edge]
    for graph in range(len(shares)):
        steps = squares = magnitudes = angles = 0.0
        for bus in range(np.uint32(offsets[graph]), np.uint32(offsets[graph + 1])):
            p = (1 - nodes[bus, IS_SLACK]) * (nodes[bus, ACTIVE] - power[bus, 0])
            q = nodes[bus, IS_PQ] * (nodes[bus, REACTIVE] - power[bus, 1])
            held = (1 - nodes[bus, IS_PQ]) * (state[bus, 0] - nodes[bus, SETPOINT])
            steps += (p * p + q * q) / (diagonal[bus] ** 2 + 1e-30) + held * held
            squares += state[bus, 0] ** 2 + state[bus, 1] ** 2
            magnitudes, angles = magnitudes + state[bus, 0], angles + state[bus, 1]
        spread = squares - (magnitudes**2 + angles**2) / (offsets[graph + 1] - offsets[graph])
        shares[graph] = np.sqrt(steps / spread) if steps else 0.0
    return shares
