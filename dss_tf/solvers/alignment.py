"""`align`: match the nodes of two graphs by their edges alone."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dss_tf.errors import InputError
from dss_tf.files.atomic import atomic_file
from dss_tf.matching.assignment import Matching
from dss_tf.solvers import alignment_input as given
from dss_tf.solvers.alignment_search import Model, Search

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_EFFORT = 1000


@dataclass(frozen=True)
class Alignment:
    """The best mapping found. Unless every edge is common, a better one may exist.

    Attributes:
        mapping: from nodes of the first graph to nodes of the second. It covers the smaller one.
        common_edges: edges of the first that the mapping sends to edges of the second.
        chance: the mean of `common_edges` over random mappings that keep the known pairs.
        nodes, edges: each graph's counts. Parallel edges are one.
        method: what found the mapping.
        notes: what was decided about the input, such as whether a first row is a header.
    """

    mapping: dict[Hashable, Hashable] = field(repr=False)
    common_edges: int
    chance: float
    nodes: tuple[int, int]
    edges: tuple[int, int]
    directed: bool
    method: str
    notes: tuple[str, ...]
    _superposed: tuple[np.ndarray, np.ndarray, list[str]] = field(repr=False, compare=False)

    def draw(self, axes: "Axes") -> None:
        """Superpose the graphs on Matplotlib axes: common edges are green."""
        from dss_tf.matching.superposition import draw_superposed

        draw_superposed(axes, *self._superposed)
        axes.set_title(
            f"{self.common_edges:,} common edges, of {self.edges[0]:,} and {self.edges[1]:,}; "
            f"chance gives {self.chance:,.0f}"
        )

    def save_picture(self, path: str | PathLike[str]) -> None:
        from matplotlib.figure import Figure

        figure = Figure((8, 8), layout="constrained")
        self.draw(figure.subplots())
        # Names may have letters that the font lacks.
        with atomic_file(Path(path)) as draft, warnings.catch_warnings(action="ignore"):
            figure.savefig(draft, dpi=110)


def align(
    first: given.Graph,
    second: given.Graph,
    known: given.Known | None = None,
    *,
    directed: bool | None = None,
    weight: str | None = given.DEFAULT_WEIGHT,
    header: bool | None = None,
    effort: float = 1.0,
    seed: int = 0,
    model: Model = "aligner",
    feedback: Model = "aligner-feedback",
) -> Alignment:
    """Match the nodes of two graphs so that as many edges as possible coincide.

    Only the edges count: the nodes' names and attributes play no part. Unless every edge is
    common, a better mapping than the one found may exist.

    Parameters:
        first, second: networkx graphs, or paths of edge lists, CSV or GraphML files. Each may
            have up to 2,000 nodes, and their sizes may differ.
        known: pairs to keep, as a dict, a list or the path of a two-column file.
        directed: whether directions count. By default they do if both graphs have them.
        weight: the edge attribute or column of the weights. None ignores weights.
        header: whether an edge list's first row names its columns. By default the file must
            show it, and the result's `notes` has the answer.
        effort: multiplies the simulated annealing that ends the search. 0 leaves it out.
        seed: the same seed gives the same mapping.
        model: the network that embeds small graphs: a shipped name, a path or the model.
        feedback: the network that improves a mapping, given likewise. None leaves either out.

    Returns:
        An `Alignment`. Its `mapping` goes from nodes of `first` to nodes of `second`, and
        `common_edges` counts the edges that it keeps.

    Example:
        >>> import networkx as nx
        >>> import dss_tf
        >>> first, second = nx.DiGraph([("a", "b"), ("b", "c")]), nx.DiGraph([(3, 2), (2, 1)])
        >>> alignment = dss_tf.align(first, second)
        >>> alignment.mapping, alignment.common_edges
        ({'a': 3, 'b': 2, 'c': 1}, 2)
    """
    if not 0 <= effort <= MOST_EFFORT or seed < 0:
        raise InputError(f"`effort` must be from 0 to {MOST_EFFORT}, and `seed` at least 0.")
    notes: list[str] = []
    graphs = [
        given.open_graph(graph, side, header, weight, notes)
        for side, graph in zip(given.SIDES, (first, second), strict=True)
    ]
    pairs = given.known_indices(known, graphs, notes)
    directed = given.has_directions(graphs, notes) if directed is None else directed
    problem = Matching(*given.as_matrices(graphs, directed, weight, notes), pairs)
    search = Search(problem, model, feedback, effort, seed)
    match = search.run()

    ours, theirs = (list(graph) for graph in graphs)
    mapping = {node: theirs[j] for node, j in zip(ours, match, strict=False) if j < len(theirs)}
    left, right = problem.first > 0, problem.second[np.ix_(match, match)] > 0
    labels = [str(node) for node in ours + [theirs[j] for j in match[len(ours) :]]]
    return Alignment(
        mapping,
        int(_count(left & right, directed)),
        _count(left * _chances(right, problem.free[0]), directed),
        (len(ours), len(theirs)),
        (int(_count(left, directed)), int(_count(right, directed))),
        directed,
        search.method,
        tuple(notes),
        (left, right, labels),
    )


def _count(edges: np.ndarray, directed: bool) -> float:
    return float((edges if directed else np.triu(edges)).sum())


def _chances(edges: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The mean of `edges` over all shuffles of the nodes `free`."""
    chances, block, count = edges.astype(float), np.ix_(free, free), len(free)
    if count > 1:
        loops = chances[block].trace()
        others = chances[block].sum() - loops
        chances[free] = chances[free].mean(0)
        chances[:, free] = chances[:, free].mean(1, keepdims=True)
        chances[block] = others / (count * (count - 1))
        chances[free, free] = loops / count
    return chances
