"""`align`: match the nodes of two graphs by their edges."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array, triu

from dss_tf._support.files.atomic import atomic_file
from dss_tf._support.networks import Source
from dss_tf.errors import InputError
from dss_tf.matching import inputs
from dss_tf.matching.confidence import Evidence
from dss_tf.matching.networks import ALIGNER, FEEDBACK, Embedder, Improver, open_networks
from dss_tf.matching.problem import Matching, reordered, without_loops
from dss_tf.matching.search import Search
from dss_tf.status import Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_EFFORT = 1000
AGREED = 0.9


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
        confidence: for each node of `mapping`, the estimated probability that its match is the
            true one, if one graph is a noisy copy of the other.
        interchangeable: the nodes of `mapping` that a symmetry of either graph gives another,
            equally good match, such as two leaves of one hub.
        status: "converged" if no mapping can score more, or if two independent searches share
            nine tenths of the common edges. Otherwise "not_converged".
        iterations: the candidate mappings that were judged.
        stats: `seconds`, the count of `starts`, and the `agreement` of the second with the best.
    """

    mapping: dict[Hashable, Hashable] = field(repr=False)
    common_edges: int
    chance: float
    nodes: tuple[int, int]
    edges: tuple[int, int]
    directed: bool
    method: str
    notes: tuple[str, ...]
    _superposed: tuple[csr_array, csr_array, list[str]] = field(repr=False, compare=False)
    confidence: dict[Hashable, float] = field(repr=False)
    interchangeable: frozenset[Hashable] = field(repr=False)
    status: Status
    iterations: int
    stats: dict[str, float] = field(repr=False, compare=False)

    @property
    def converged(self) -> bool:
        return self.status == Status.CONVERGED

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
        with atomic_file(Path(path)) as draft:
            figure.savefig(draft, dpi=110)


def align(
    first: inputs.Graph,
    second: inputs.Graph,
    known: inputs.Known | None = None,
    *,
    similarity: inputs.Similarity | None = None,
    directed: bool | None = None,
    weight: str | None = inputs.DEFAULT_WEIGHT,
    header: bool | None = None,
    effort: float = 1.0,
    seed: int = 0,
    model: Source | Embedder | None = ALIGNER,
    feedback: Source | Improver | None = FEEDBACK,
) -> Alignment:
    """Match the nodes of two graphs so that as many edges as possible coincide.

    The nodes' names and attributes play no part. Unless every edge is common, a better
    mapping than the one found may exist.

    Parameters:
        first, second: networkx graphs, NumPy or SciPy adjacency matrices, or paths of edge lists,
            CSV or GraphML files. Each may have up to 20,000 nodes, and their sizes may differ.
            A matrix's nodes are its row numbers.
        known: pairs to keep, as a dict, a list or the path of a two-column file.
        similarity: scores of 0 or more for pairs of nodes, such as sequence similarity: a dict
            from pairs, a matrix with a row for each node of `first` and a column for each node of
            `second`, or the path of a three-column file. A node's best score is worth one common
            edge, on average.
        directed: whether directions count. By default they do if both graphs have them.
        weight: the edge attribute or column of the weights. None ignores weights.
        header: whether an edge list's first row names its columns. By default the file must
            show it, and the result's `notes` has the answer.
        effort: multiplies the annealing and the restarts that end the search. 0 leaves them out.
        seed: the same seed gives the same mapping.
        model: the network that embeds small graphs: a shipped name, a path or the model.
        feedback: the network that improves a mapping, given likewise. None leaves either out.

    Returns:
        An `Alignment`. Its `mapping` goes from nodes of `first` to nodes of `second`,
        `common_edges` counts the edges that it keeps, and `confidence` rates each match.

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
    began = time.perf_counter()
    graphs = [
        inputs.open_graph(graph, side, header, weight, notes)
        for side, graph in zip(inputs.SIDES, (first, second), strict=True)
    ]
    pairs = inputs.known_indices(known, graphs, notes)
    directed = inputs.has_directions(graphs, notes) if directed is None else directed
    scores = inputs.similarity_matrix(similarity, graphs, notes) * (1 if directed else 2)
    problem = Matching(*inputs.as_sparse(graphs, directed, weight, notes), pairs, scores)
    search = Search(problem, open_networks(model, feedback), effort, seed)
    match = search.run()
    evidence = Evidence.of(problem, match, search.found, seed)
    chances = evidence.probabilities()
    chances[pairs[:, 0]] = 1

    ours, theirs = (list(graph) for graph in graphs)
    matched = [i for i in range(len(ours)) if match[i] < len(theirs)]
    left, right = problem.first > 0, reordered(problem.second, match) > 0
    labels = [str(node) for node in ours + [theirs[j] for j in match[len(ours) :]]]
    agreement, seconds = search.agreement(), time.perf_counter() - began
    return Alignment(
        {ours[i]: theirs[match[i]] for i in matched},
        _count(left * right, directed),
        _by_chance(left, right, problem, directed),
        (len(ours), len(theirs)),
        (_count(left, directed), _count(right, directed)),
        directed,
        search.method,
        tuple(notes),
        (left, right, labels),
        {ours[i]: float(chances[i]) for i in matched},
        frozenset(ours[i] for i in matched if evidence.equals[i] > 1),
        Status.CONVERGED if search.is_optimal() or agreement >= AGREED else Status.NOT_CONVERGED,
        search.iterations,
        {"seconds": seconds, "starts": len(search.found), "agreement": agreement},
    )


def _count(edges: csr_array, directed: bool) -> int:
    return int((edges if directed else triu(edges)).count_nonzero())


def _by_chance(left: csr_array, right: csr_array, problem: Matching, directed: bool) -> float:
    """The mean count of common edges over all shuffles of the nodes that are not known."""
    fixed, free = problem.known[:, 0], problem.free[0]
    count, graphs = max(len(free), 1), [without_loops(x.astype(float)) for x in (left, right)]
    ours, theirs = (x.diagonal().astype(float) for x in (left, right))
    loops = ours[fixed] @ theirs[fixed] + ours[free].sum() * theirs[free].sum() / count
    others = reordered(graphs[0] * graphs[1], fixed).sum()
    others += np.prod([reordered(x, free).sum() for x in graphs]) / max(count * (count - 1), 1)
    for both in (graphs, [csr_array(x.T) for x in graphs]):
        ours, theirs = (x[fixed][:, free].sum(1) for x in both)
        others += ours @ theirs / count
    return float(loops + others / (1 if directed else 2))
