"""Recover a sparse Jacobian from a few products (Curtis, Powell and Reid, 1974).

Rows that share no column get one colour, and one product with their sum gives them all.
"""

import numpy as np
import scipy.sparse as sp

from dss_tf._support.simd import kernel
from dss_tf.graph import InteractionGraph


def neighbours(graph: InteractionGraph) -> sp.csr_array:
    """True for a node and itself, and for two nodes that share an edge or an element."""
    own = np.arange(len(graph.nodes))
    pairs = [(own, own), (graph.senders, graph.receivers), (graph.receivers, graph.senders)]
    for elements in graph.elements.values():
        k = elements.kind.corners
        pairs.append((elements.corners.repeat(k, 1).ravel(), np.tile(elements.corners, k).ravel()))
    rows, columns = map(np.concatenate, zip(*pairs, strict=True))
    return sp.csr_array((np.ones(len(rows), bool), (rows, columns)), (len(own),) * 2)


class Colouring:
    """For the unknowns that are `free`, `[n, d_U]`, of nodes that may interact where `near` is.

    Attributes:
        colour: for each unknown, the product that gives its row.
        rows, columns, starts: the Jacobian's entries, in the order of a CSC matrix.
    """

    def __init__(self, near: sp.csr_array, free: np.ndarray) -> None:
        node, component = np.nonzero(free)
        pattern = sp.csr_array(near[node][:, node])
        pattern.sort_indices()
        self.starts, self.rows = pattern.indptr.astype(np.int32), pattern.indices.astype(np.int32)
        self.columns = np.repeat(np.arange(len(node)), np.diff(self.starts))
        self.colour = _greedy_colours(self.starts, self.rows)
        self.count = int(self.colour.max(initial=0)) + 1
        self._places = node[self.columns], self.colour[self.rows], component[self.columns]

    def matrix(self, entries: np.ndarray) -> sp.csc_array:
        return sp.csc_array((entries, self.rows, self.starts), (len(self.colour),) * 2)

    def entries(self, products: np.ndarray) -> np.ndarray:
        """From `[n, colours, d_U]`."""
        return products[self._places]


@kernel
def _greedy_colours(starts: np.ndarray, others: np.ndarray) -> np.ndarray:
    size = len(starts) - 1
    colour, taken_for = np.full(size, -1), np.full(size + 1, -1)
    for row in range(size):
        for middle in others[starts[row] : starts[row + 1]]:
            for far in others[starts[middle] : starts[middle + 1]]:
                taken_for[colour[far]] = row  # Those with no colour yet mark the spare last slot.
        choice = 0
        while taken_for[choice] == row:
            choice += 1
        colour[row] = choice
    return colour
