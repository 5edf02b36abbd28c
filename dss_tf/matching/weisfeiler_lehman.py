"""The Weisfeiler–Lehman tests, which bound what graph networks can tell apart.

Each takes adjacency matrices and returns a class for each. Different classes prove that two graphs
are not isomorphic, and equal ones prove nothing.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np


def wl1(graphs: Sequence[np.ndarray]) -> list[int]:
    """1-WL: a node's next colour is its own, with the multiset of its neighbours'."""

    def signatures(graph: np.ndarray, colours: np.ndarray) -> Iterable[bytes]:
        for colour, row in zip(colours, graph, strict=True):
            yield np.append(colour, np.sort(colours[row != 0])).tobytes()

    return _classes(graphs, [np.zeros(len(graph), np.int64) for graph in graphs], signatures)


def wl3(graphs: Sequence[np.ndarray]) -> list[int]:
    """3-WL in its folklore form, 2-FWL: (i, j) gets the multiset of (c_ik, c_kj) over all k."""

    def signatures(graph: np.ndarray, colours: np.ndarray) -> Iterable[bytes]:
        for row in colours:
            paths = np.sort((row[None, :] << 32) + colours.T, axis=1)
            yield from map(np.ndarray.tobytes, np.column_stack([row, paths]))

    start = [(graph != 0) + 2 * np.eye(len(graph), dtype=np.int64) for graph in graphs]
    return _classes(graphs, start, signatures)


def _classes(
    graphs: Sequence[np.ndarray],
    colourings: list[np.ndarray],
    signatures: Callable[[np.ndarray, np.ndarray], Iterable[bytes]],
) -> list[int]:
    """Refine all graphs with one palette until no colour splits, and compare their histograms."""
    before = -1
    palette: dict[bytes, int] = {}
    while len(palette) > before:
        before, palette = len(palette), {}
        colourings = [
            np.array(
                [palette.setdefault(x, len(palette)) for x in signatures(graph, colours)], np.int64
            ).reshape(colours.shape)
            for graph, colours in zip(graphs, colourings, strict=True)
        ]
    classes: dict[bytes, int] = {}
    return [classes.setdefault(np.sort(x, None).tobytes(), len(classes)) for x in colourings]
