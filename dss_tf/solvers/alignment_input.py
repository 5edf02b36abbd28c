"""From a user's two graphs and known pairs to matrices, with a note of each decision."""

import math
from collections.abc import Hashable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import networkx as nx
import numpy as np
from scipy.stats import rankdata

from dss_tf.errors import InputError
from dss_tf.matching.graph_files import UNSTATED_DIRECTION, read_graph, read_known, require_size

Graph: TypeAlias = nx.Graph | str | PathLike[str]
Known = Mapping[Hashable, Hashable] | Iterable[tuple[Hashable, Hashable]] | str | PathLike[str]
SIDES = ("first", "second")
DEFAULT_WEIGHT = "weight"


def open_graph(
    given: Graph, side: str, header: bool | None, weight: str | None, notes: list[str]
) -> nx.Graph:
    if isinstance(given, str | PathLike):
        graph, name = read_graph(Path(given), header, weight or DEFAULT_WEIGHT, notes), str(given)
    elif isinstance(given, nx.Graph):
        graph, name = given, f"The {side} graph"
    else:
        raise InputError(
            f"The {side} graph must be a networkx graph or a path, not {type(given).__name__}."
        )
    require_size(len(graph), name)
    if nx.is_empty(graph):
        raise InputError(f"{name} is empty: it has no edges to align.")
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


def as_matrices(
    graphs: list[nx.Graph], directed: bool, weight: str | None, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The smaller graph gains isolated nodes.

    An edge is worth 1, or with weights 0.75 to 1.25 by its rank, whatever their unit or sign.
    The range is narrow because the count of common edges comes first.
    """
    n = max(map(len, graphs))
    parts = [
        _edges(x, side, n, directed, weight, notes) for side, x in zip(SIDES, graphs, strict=True)
    ]
    weighted = [np.ptp(weights[present]) > 0 for present, weights in parts]
    if any(weighted) and not all(weighted):
        notes.append("Only one graph has weights that differ, so weights are ignored.")
    matrices = []
    for present, weights in parts:
        matrices.append(present.astype(np.float32))
        if all(weighted):
            matrices[-1][present] = 0.75 + (rankdata(weights[present]) - 0.5) / present.sum() / 2
    return matrices[0], matrices[1]


def _edges(
    graph: nx.Graph, side: str, n: int, directed: bool, weight: str | None, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Where the edges are, and their weights, summed over parallel edges."""
    index = {node: number for number, node in enumerate(graph)}
    counts, weights = np.zeros((n, n), int), np.zeros((n, n))
    default = graph.graph.get("edge_default", {}).get(weight, 1)  # GraphML's.
    for u, v, attributes in graph.edges(data=True):
        counts[index[u], index[v]] += 1
        weights[index[u], index[v]] += _number(attributes.get(weight, default), side, (u, v))
    if repeats := int(counts.sum() - np.count_nonzero(counts)):
        notes.append(f"The {side} graph repeats {repeats} edge(s): copies count as one.")
    if not (directed and graph.is_directed()):
        counts, weights = (x + x.T - np.diag(x.diagonal()) for x in (counts, weights))
    given = weight is not None and any(weight in data for *_, data in graph.edges(data=True))
    if not given and weight not in (None, DEFAULT_WEIGHT):
        raise InputError(f"No edge of the {side} graph has a weight called {weight!r}.")
    return counts > 0, weights * given


def _number(value: object, side: str, edge: tuple[Hashable, Hashable]) -> float:
    try:
        number = float(value)  # type: ignore[arg-type]  # GraphML may declare numbers as text.
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"In the {side} graph, edge {edge} has the weight {value!r}: not finite.")
    return number


def known_indices(known: Known | None, graphs: list[nx.Graph], notes: list[str]) -> np.ndarray:
    """`[K, 2]`, as positions in each graph's order of nodes."""
    if isinstance(known, str | PathLike):
        known = read_known(Path(known), graphs[0], graphs[1], notes)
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
