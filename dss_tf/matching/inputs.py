"""From a user's graphs, known pairs and similarities to matrices, noting each decision."""

import math
from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import SupportsFloat, TypeAlias

import networkx as nx
import numpy as np
from scipy.sparse import csr_array, issparse, sparray, spmatrix, tril, triu
from scipy.stats import rankdata

from dss_tf.errors import InputError
from dss_tf.matching.graph_files import (
    UNSTATED_DIRECTION,
    read_graph,
    read_known,
    read_similarity,
    require_size,
)
from dss_tf.matching.problem import tidy

Matrix: TypeAlias = np.ndarray | sparray | spmatrix
Graph: TypeAlias = nx.Graph | Matrix | str | PathLike[str]
Similarity: TypeAlias = Mapping[tuple[Hashable, Hashable], float] | Matrix | str | PathLike[str]
Known = Mapping[Hashable, Hashable] | Iterable[tuple[Hashable, Hashable]] | str | PathLike[str]
SIDES = ("first", "second")
DEFAULT_WEIGHT = "weight"
ROUNDING = 1e-12  # A matrix that is this close to its transpose is symmetric.


def open_graph(
    given: Graph, side: str, header: bool | None, weight: str | None, notes: list[str]
) -> nx.Graph:
    if isinstance(given, str | PathLike):
        graph, name = read_graph(Path(given), header, weight or DEFAULT_WEIGHT, notes), str(given)
    elif isinstance(given, nx.Graph):
        graph, name = given, f"The {side} graph"
    elif isinstance(given, np.ndarray) or issparse(given):
        name = f"The {side} graph"
        graph = _from_adjacency(_finite_matrix(given, name), name)
    else:
        raise InputError(
            f"The {side} graph must be a networkx graph, an adjacency matrix or a path, "
            f"not {type(given).__name__}."
        )
    require_size(len(graph), name)
    if nx.is_empty(graph):
        raise InputError(f"{name} is empty: it has no edges to align.")
    return graph


def _finite_matrix(given: Matrix, name: str) -> csr_array:
    if given.ndim != 2 or given.dtype.kind not in "biuf":
        raise InputError(
            f"{name} must be a matrix of real numbers, not {given.dtype} of shape {given.shape}."
        )
    matrix = csr_array(given.astype(float))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        raise InputError(f"{name} has an entry that is not finite.")
    return matrix


def _from_adjacency(matrix: csr_array, name: str) -> nx.Graph:
    """One triangle alone may be how an undirected graph was stored."""
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(
            f"{name} has the shape {matrix.shape}, and an adjacency matrix is square. For a list "
            "of edges, pass networkx.Graph(edges.tolist())."
        )
    require_size(matrix.shape[0], name)
    if not matrix.nnz or abs(matrix - matrix.T).max() <= ROUNDING * abs(matrix).max():
        return nx.from_scipy_sparse_array(csr_array(triu(matrix)))
    graph = nx.from_scipy_sparse_array(matrix, create_using=nx.DiGraph)
    if not (triu(matrix, 1).nnz and tril(matrix, -1).nnz):
        graph.graph[UNSTATED_DIRECTION] = True
    return graph


def has_directions(graphs: list[nx.Graph], notes: list[str]) -> bool:
    """An edge list is directed if it has some edges both ways and some one way only."""
    stated = {x.is_directed() for x in graphs if UNSTATED_DIRECTION not in x.graph}
    if len(stated) == 2:
        notes.append("Only one graph is directed, so directions are ignored.")
    if stated:
        return all(stated)
    for side, graph in zip(SIDES, graphs, strict=True):
        returns = {graph.has_edge(v, u): (u, v) for u, v in graph.edges() if u != v}
        if len(returns) == 2:
            notes.append(
                f"Edges are directed: the {side} graph has {returns[True]} both ways and "
                f"{returns[False]} one way. --undirected ignores directions."
            )
            return True
    notes.append("Edges are undirected. --directed gives them directions.")
    return False


def as_sparse(
    graphs: list[nx.Graph], directed: bool, weight: str | None, notes: list[str]
) -> tuple[csr_array, csr_array]:
    """The smaller graph gains isolated nodes.

    An edge is worth 1, or with weights 0.75 to 1.25 by its rank, whatever their unit or sign.
    The range is narrow because the count of common edges comes first.
    """
    n = max(map(len, graphs))
    parts = [
        _edges(x, side, n, directed, weight, notes) for side, x in zip(SIDES, graphs, strict=True)
    ]
    weighted = [np.ptp(matrix.data) > 0 for matrix in parts]
    if any(weighted) and not all(weighted):
        notes.append("Only one graph has weights that differ, so weights are ignored.")
    for matrix in parts:
        ranks = (rankdata(matrix.data) - 0.5) / matrix.nnz
        matrix.data[:] = 0.75 + ranks / 2 if all(weighted) else 1
    return tidy(parts[0]), tidy(parts[1])


def _edges(
    graph: nx.Graph, side: str, n: int, directed: bool, weight: str | None, notes: list[str]
) -> csr_array:
    """The weights, summed over parallel edges. An edge that weighs 0 is a stored zero."""
    index = {node: number for number, node in enumerate(graph)}
    default = graph.graph.get("edge_default", {}).get(weight, 1)  # GraphML's.
    edges = list(graph.edges(data=True))
    ends = np.array([(index[u], index[v]) for u, v, _ in edges]).T
    weights = np.array([_number(data.get(weight, default), side, (u, v)) for u, v, data in edges])
    if repeats := len(edges) - len(np.unique(ends[0] * n + ends[1])):
        notes.append(f"The {side} graph repeats {repeats} edge(s): copies count as one.")
    if not (directed and graph.is_directed()):
        others = ends[0] != ends[1]
        ends, weights = np.hstack([ends, ends[::-1, others]]), np.hstack([weights, weights[others]])
    given = weight is not None and any(weight in data for *_, data in edges)
    if not given and weight not in (None, DEFAULT_WEIGHT):
        raise InputError(f"No edge of the {side} graph has a weight called {weight!r}.")
    return csr_array((weights * given, tuple(ends)), (n, n))


def _number(value: SupportsFloat | str, side: str, edge: tuple[Hashable, Hashable]) -> float:
    try:
        number = float(value)  # GraphML may declare numbers as text.
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"In the {side} graph, edge {edge} has the weight {value!r}: not finite.")
    return number


def known_indices(known: Known | None, graphs: list[nx.Graph], notes: list[str]) -> np.ndarray:
    """`[K, 2]`, as positions in each graph's order of nodes."""
    if isinstance(known, str | PathLike):
        known = read_known(Path(known), graphs, notes)
    given = known.items() if isinstance(known, Mapping) else () if known is None else known
    try:
        pairs = list(dict.fromkeys((u, v) for u, v in given))
    except (TypeError, ValueError) as error:
        raise InputError("`known` must be a dict, a path, or pairs of two nodes.") from error
    indices = np.zeros((len(pairs), 2), int)
    for column, (side, graph) in enumerate(zip(SIDES, graphs, strict=True)):
        unused = {node: number for number, node in enumerate(graph)}
        for row, pair in enumerate(pairs):
            node = pair[column]
            if node not in graph:
                raise InputError(f"The known pair {pair}: the {side} graph has no node {node!r}.")
            if node not in unused:
                raise InputError(f"Node {node!r} of the {side} graph is in two known pairs.")
            indices[row, column] = unused.pop(node)
    return indices


def similarity_matrix(
    given: Similarity | None, graphs: list[nx.Graph], notes: list[str]
) -> csr_array:
    """`[n, n]`, scaled so that a node's best score is 1 on average, whatever the unit."""
    shape, n = (len(graphs[0]), len(graphs[1])), max(map(len, graphs))
    if given is None:
        return csr_array((n, n), dtype=np.float32)
    if isinstance(given, str | PathLike):
        matrix = _listed(read_similarity(Path(given), graphs, notes), graphs, notes)
    elif isinstance(given, Mapping):
        if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in given):
            raise InputError("Each key of `similarity` must be a pair of nodes, one of each graph.")
        matrix = _listed([(u, v, score) for (u, v), score in given.items()], graphs, notes)
    elif isinstance(given, np.ndarray) or issparse(given):
        matrix = _finite_matrix(given, "`similarity`")
        if matrix.shape != shape:
            raise InputError(
                f"`similarity` has the shape {matrix.shape}, and needs {shape}: a row for each "
                "node of the first graph, and a column for each node of the second."
            )
    else:
        raise InputError(
            f"`similarity` must be a dict, a matrix or a path, not {type(given).__name__}."
        )
    if not matrix.nnz or matrix.min() < 0:
        raise InputError(
            "Similarities must be 0 or more, and some above 0: a higher score is a likelier pair."
        )
    best = matrix.max(1).data
    matrix = matrix / best.max() / np.mean(best / best.max())
    matrix.resize((n, n))
    return tidy(matrix)


def _listed(
    scores: list[tuple[Hashable, Hashable, float]], graphs: list[nx.Graph], notes: list[str]
) -> csr_array:
    ours, theirs = ({node: number for number, node in enumerate(graph)} for graph in graphs)
    highest: dict[tuple[int, int], float] = {}
    for u, v, score in scores:
        for side, index, node in zip(SIDES, (ours, theirs), (u, v), strict=True):
            if node not in index:
                raise InputError(f"In `similarity`, the {side} graph has no node {node!r}.")
        if not isinstance(score, Real) or not math.isfinite(score):
            raise InputError(f"The similarity of {(u, v)} is {score!r}: not a finite number.")
        highest[ours[u], theirs[v]] = max(score, highest.get((ours[u], theirs[v]), score))
    if repeats := len(scores) - len(highest):
        notes.append(f"The similarities repeat {repeats} pair(s): the highest score counts.")
    ends = np.array(list(highest), int).reshape(-1, 2).T
    matrix = csr_array((list(highest.values()), tuple(ends)), (len(ours), len(theirs)), float)
    matrix.eliminate_zeros()
    return matrix
