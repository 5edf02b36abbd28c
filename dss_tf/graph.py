"""The interaction graph G = (n, A, B) of the paper's section 2.1."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dss_tf.errors import InputError

MAX_COUNT = 2**31 - 1  # Indices are 32-bit in every engine.
MAX_VALUE = float(np.finfo(np.float32).max)  # The networks compute in float32.


class InteractionGraph:
    """One graph, or several concatenated.

    Attributes:
        senders: `[E]` int32, the row i of each entry A_ij.
        receivers: `[E]` int32, its column j.
        edges: `[E, d_A]` float64, its value. An entry may repeat: each copy sends a message.
        nodes: `[N, d_B]` float64, the external inputs B.
        sizes: `[G]` int32, each graph's node count. Indices count across the graphs.

    A graph of two nodes with A_01 = 5, followed by one of three nodes with A_20 = 7::

        InteractionGraph(senders=[0, 4], receivers=[1, 2], edges=[[5], [7]],
                         nodes=np.zeros((5, 1)), sizes=[2, 3])

    The arrays are checked once, copied and made read-only, because neither XLA nor the fused
    engine checks an index.
    """

    def __init__(
        self,
        senders: ArrayLike,
        receivers: ArrayLike,
        edges: ArrayLike,
        nodes: ArrayLike,
        sizes: ArrayLike | None = None,
    ) -> None:
        self.nodes = _features("nodes", nodes)
        self.edges = _features("edges", edges)
        count = len(self.nodes)
        if count == 0:
            raise InputError("The graph is empty: `nodes` has no rows.")
        if max(count, len(self.edges)) > MAX_COUNT:
            raise InputError(f"A graph holds at most {MAX_COUNT} nodes and as many edges.")
        self.senders = _integers("senders", senders, 0, count - 1)
        self.receivers = _integers("receivers", receivers, 0, count - 1)
        self.sizes = _integers("sizes", [count] if sizes is None else sizes, 1, count)
        if not len(self.senders) == len(self.receivers) == len(self.edges):
            raise InputError(
                "`senders`, `receivers` and `edges` need one row an edge, but have "
                f"{len(self.senders)}, {len(self.receivers)} and {len(self.edges)}."
            )
        if self.sizes.sum() != count:
            raise InputError(f"`sizes` adds up to {self.sizes.sum()}, but there are {count} nodes.")
        if len(self.sizes) > 1:
            self._check_graphs_are_apart()

    def _check_graphs_are_apart(self) -> None:
        first, second = self.graph_of_node[self.senders], self.graph_of_node[self.receivers]
        if (first != second).any():
            edge = np.argmax(first != second)
            raise InputError(
                f"Edge {edge} joins two graphs: node {self.senders[edge]} of graph {first[edge]} "
                f"and node {self.receivers[edge]} of graph {second[edge]}."
            )

    @cached_property
    def offsets(self) -> np.ndarray:
        """`[G + 1]`: graph g holds the nodes `offsets[g]:offsets[g + 1]`."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    @cached_property
    def graph_of_node(self) -> np.ndarray:
        """`[N]`: the graph that each node belongs to."""
        return np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)

    def total(self, values: np.ndarray) -> np.ndarray:
        """Give each node the sum of `values` over its own graph."""
        return np.repeat(np.add.reduceat(values, self.offsets[:-1]), self.sizes, axis=0)

    def with_nodes(self, nodes: ArrayLike) -> InteractionGraph:
        """The same A with another B."""
        return InteractionGraph(self.senders, self.receivers, self.edges, nodes, self.sizes)

    @classmethod
    def concatenate(cls, graphs: Sequence[InteractionGraph]) -> InteractionGraph:
        """Batch graphs of any sizes."""
        if not graphs:
            raise InputError("There are no graphs to concatenate.")
        widths = {(graph.edges.shape[1], graph.nodes.shape[1]) for graph in graphs}
        if len(widths) > 1:
            raise InputError(f"The graphs differ in their (edge, node) features: {sorted(widths)}.")
        shifts = np.cumsum([0] + [len(graph.nodes) for graph in graphs[:-1]])
        return cls(
            np.concatenate([g.senders + shift for g, shift in zip(graphs, shifts, strict=True)]),
            np.concatenate([g.receivers + shift for g, shift in zip(graphs, shifts, strict=True)]),
            np.concatenate([graph.edges for graph in graphs]),
            np.concatenate([graph.nodes for graph in graphs]),
            np.concatenate([graph.sizes for graph in graphs]),
        )

    def split(self, count: int = 1) -> list[InteractionGraph]:
        """Cut a batch into consecutive batches of `count` graphs; the last may hold fewer."""
        if count < 1:
            raise InputError(f"A batch holds at least one graph, not {count}.")
        part_of_edge = self.graph_of_node[self.senders] // count
        order = np.argsort(part_of_edge, kind="stable")
        firsts = range(0, len(self.sizes), count)
        bounds = np.searchsorted(part_of_edge[order], np.arange(len(firsts) + 1))
        parts = []
        for part, first in enumerate(firsts):
            low, high = self.offsets[[first, min(first + count, len(self.sizes))]]
            chosen = order[bounds[part] : bounds[part + 1]]
            parts.append(
                InteractionGraph(
                    self.senders[chosen] - low,
                    self.receivers[chosen] - low,
                    self.edges[chosen],
                    self.nodes[low:high],
                    self.sizes[first : first + count],
                )
            )
        return parts

    @classmethod
    def from_scipy(cls, matrices: Any, nodes: ArrayLike) -> InteractionGraph:
        """A from a square matrix, or a list with one for each edge feature; B as `[N]` or
        `[N, d_B]`. An entry that any of the matrices stores is an edge."""
        import scipy.sparse as sp

        is_several = isinstance(matrices, list | tuple) and np.ndim(matrices[0]) == 2
        parts = [sp.coo_array(x) for x in (matrices if is_several else [matrices])]
        nodes = np.asarray(nodes)
        count = len(nodes)
        for part in parts:
            if part.shape != (count, count):
                raise InputError(f"{count} nodes need a square matrix, not one of {part.shape}.")
        places = [part.row.astype(np.int64) * count + part.col for part in parts]
        entries = np.unique(np.concatenate(places))
        columns = [
            np.bincount(entries.searchsorted(own), _numbers("matrices", x.data, 1), len(entries))
            for own, x in zip(places, parts, strict=True)
        ]
        features = nodes[:, None] if nodes.ndim == 1 else nodes
        return cls(*np.divmod(entries, count), np.stack(columns, axis=1), features)

    def to_scipy(self, feature: int = 0) -> Any:
        """One edge feature as a CSR array. Repeated entries add up; a batch is block diagonal."""
        import scipy.sparse as sp

        shape = (len(self.nodes),) * 2
        return sp.csr_array((self.edges[:, feature], (self.senders, self.receivers)), shape)

    @classmethod
    def from_networkx(
        cls, graph: Any, edges: str | Sequence[str] = "a", nodes: str | Sequence[str] = "b"
    ) -> InteractionGraph:
        """Features from the named attributes, which hold numbers or vectors.

        Rows follow the graph's order of nodes. An undirected edge gives an entry each way.
        """
        index = {node: number for number, node in enumerate(graph)}
        directed = graph if graph.is_directed() else graph.to_directed(as_view=True)
        links = [((u, v), data) for u, v, data in directed.edges(data=True)]
        senders, receivers = ([index[link[0][end]] for link in links] for end in (0, 1))
        a, b = _attributes("Edge", links, edges), _attributes("Node", graph.nodes(data=True), nodes)
        return cls(senders, receivers, a, b)

    def to_networkx(self) -> Any:
        """A `MultiDiGraph` on the nodes 0 to N − 1, with features as the attributes `a` and `b`."""
        import networkx as nx

        graph = nx.MultiDiGraph()
        graph.add_nodes_from((node, {"b": b}) for node, b in enumerate(self.nodes))
        entries = zip(self.senders.tolist(), self.receivers.tolist(), self.edges, strict=True)
        graph.add_edges_from((i, j, {"a": a}) for i, j, a in entries)
        return graph

    def __repr__(self) -> str:
        return (
            f"InteractionGraph({len(self.sizes)} graphs, nodes {self.nodes.shape}, "
            f"edges {self.edges.shape})"
        )


def _attributes(kind: str, items: Iterable[tuple[Any, dict]], names: str | Sequence[str]) -> Any:
    names, rows = [names] if isinstance(names, str) else names, []
    for item, data in items:
        if missing := set(names) - data.keys():
            name = min(missing)
            raise InputError(f"{kind} {item!r} has no attribute {name!r}. It has {list(data)}.")
        rows.append([value for name in names for value in np.ravel(data[name])])
    return rows or np.zeros((0, len(names)))


def _numbers(name: str, values: ArrayLike, dimensions: int) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"`{name}` has rows of different lengths.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"`{name}` must hold real numbers, not {array.dtype}.")
    if array.ndim != dimensions:
        expected = "[count]" if dimensions == 1 else "[count, features]"
        raise InputError(f"`{name}` must have the shape {expected}, not {list(array.shape)}.")
    return array


def _frozen(array: np.ndarray, dtype: type) -> np.ndarray:
    copy: np.ndarray = np.array(array, dtype=dtype, order="C")
    copy.flags.writeable = False
    return copy


def _features(name: str, values: ArrayLike) -> np.ndarray:
    array = _frozen(_numbers(name, values, 2), np.float64)
    if array.size and not np.abs(array).max() <= MAX_VALUE:
        row, column = np.argwhere(~(np.abs(array) <= MAX_VALUE))[0]
        raise InputError(
            f"`{name}[{row}, {column}]` is {array[row, column]}: "
            "features must be finite and within float32's range."
        )
    return array


def _integers(name: str, values: ArrayLike, low: int, high: int) -> np.ndarray:
    array = _numbers(name, values, 1)
    if array.dtype.kind == "f" and (broken := array != np.floor(array)).any():
        place = broken.argmax()
        raise InputError(f"`{name}[{place}]` is {array[place]}, not a whole number.")
    if array.size and (array.min() < low or array.max() > high):
        place = np.flatnonzero((array < low) | (array > high))[0]
        raise InputError(f"`{name}[{place}]` is {array[place]}, outside the range {low} to {high}.")
    return _frozen(array, np.int32)
