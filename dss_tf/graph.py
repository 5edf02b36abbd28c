"""The interaction graph G = (n, A, B) of the paper's section 2.1."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dss_tf.arrays import MAX_COUNT, frozen_features, frozen_integers, real_numbers
from dss_tf.elements import Elements
from dss_tf.errors import InputError


class InteractionGraph:
    """One graph, or several concatenated.

    Attributes:
        senders: `[E]` int32, the row i of each entry A_ij.
        receivers: `[E]` int32, its column j.
        edges: `[E, d_A]` float64, its value. An entry may repeat: each copy sends a message.
        nodes: `[N, d_B]` float64, the external inputs B.
        sizes: `[G]` int32, each graph's node count. Indices count across the graphs.
        elements: by name, sets of `Elements`: tuples of nodes, such as a mesh's triangles.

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
        elements: Mapping[str, Elements] | None = None,
    ) -> None:
        self.nodes = frozen_features("nodes", nodes)
        self.edges = frozen_features("edges", edges)
        count = len(self.nodes)
        if count == 0:
            raise InputError("The graph is empty: `nodes` has no rows.")
        if max(count, len(self.edges)) > MAX_COUNT:
            raise InputError(f"A graph holds at most {MAX_COUNT} nodes and as many edges.")
        self.senders = frozen_integers("senders", senders, 0, count - 1)
        self.receivers = frozen_integers("receivers", receivers, 0, count - 1)
        self.sizes = frozen_integers("sizes", [count] if sizes is None else sizes, 1, count)
        if not len(self.senders) == len(self.receivers) == len(self.edges):
            raise InputError(
                "`senders`, `receivers` and `edges` need one row an edge, but have "
                f"{len(self.senders)}, {len(self.receivers)} and {len(self.edges)}."
            )
        if self.sizes.sum() != count:
            raise InputError(f"`sizes` adds up to {self.sizes.sum()}, but there are {count} nodes.")
        if len(self.sizes) > 1:
            self._check_graphs_are_apart()
        self.elements = dict(elements or {})
        for name, own in self.elements.items():
            self._check_elements(name, own)

    def _check_elements(self, name: str, elements: Elements) -> None:
        if not (isinstance(name, str) and name.isidentifier() and isinstance(elements, Elements)):
            raise InputError(f"`elements` maps plain names to `Elements`, which {name!r} does not.")
        if (last := elements.corners.max(initial=0)) >= len(self.nodes):
            raise InputError(f"The {name} name node {last}, but there are {len(self.nodes)} nodes.")
        if (spans := np.ptp(self.graph_of_node[elements.corners], axis=1)).any():
            raise InputError(f"Element {spans.argmax()} of the {name} joins two graphs.")

    def _check_graphs_are_apart(self) -> None:
        first, second = map(self.graph_of_node.take, (self.senders, self.receivers))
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
        return InteractionGraph(
            self.senders, self.receivers, self.edges, nodes, self.sizes, self.elements
        )

    def seen_as(self, edges: np.ndarray, nodes: np.ndarray) -> InteractionGraph:
        """With features that were derived from its own, row for row. Nothing is checked again."""
        view = copy.copy(self)
        view.edges, view.nodes = edges, nodes
        return view

    @classmethod
    def concatenate(cls, graphs: Sequence[InteractionGraph]) -> InteractionGraph:
        """Batch graphs of any sizes."""
        if not graphs:
            raise InputError("There are no graphs to concatenate.")
        widths = {(graph.edges.shape[1], graph.nodes.shape[1]) for graph in graphs}
        if len(widths) > 1:
            raise InputError(f"The graphs differ in their (edge, node) features: {sorted(widths)}.")
        kinds = [{name: own.kind for name, own in graph.elements.items()} for graph in graphs]
        if others := [kind for kind in kinds if kind != kinds[0]]:
            raise InputError(f"The graphs differ in their elements: {kinds[0]} and {others[0]}.")
        shifts = np.cumsum([0] + [len(graph.nodes) for graph in graphs[:-1]])
        return cls(
            np.concatenate([g.senders + shift for g, shift in zip(graphs, shifts, strict=True)]),
            np.concatenate([g.receivers + shift for g, shift in zip(graphs, shifts, strict=True)]),
            np.concatenate([graph.edges for graph in graphs]),
            np.concatenate([graph.nodes for graph in graphs]),
            np.concatenate([graph.sizes for graph in graphs]),
            {x: Elements.concatenate([g.elements[x] for g in graphs], shifts) for x in kinds[0]},
        )

    def split(self, count: int = 1) -> list[InteractionGraph]:
        """Cut a batch into consecutive batches of `count` graphs; the last may hold fewer."""
        if count < 1:
            raise InputError(f"A batch holds at least one graph, not {count}.")
        firsts = range(0, len(self.sizes), count)

        def by_part(nodes: np.ndarray) -> list[np.ndarray]:
            """For rows that each name a node, those of each part."""
            part = self.graph_of_node[nodes] // count
            order = np.argsort(part, kind="stable")
            return np.split(order, np.searchsorted(part[order], np.arange(1, len(firsts))))

        rows = {name: by_part(own.corners[:, 0]) for name, own in self.elements.items()}
        parts = []
        for part, (first, chosen) in enumerate(zip(firsts, by_part(self.senders), strict=True)):
            low, high = self.offsets[[first, min(first + count, len(self.sizes))]]
            parts.append(
                InteractionGraph(
                    self.senders[chosen] - low,
                    self.receivers[chosen] - low,
                    self.edges[chosen],
                    self.nodes[low:high],
                    self.sizes[first : first + count],
                    {x: own.take(rows[x][part], -low) for x, own in self.elements.items()},
                )
            )
        return parts

    @classmethod
    def from_elements(cls, nodes: ArrayLike, **elements: Elements) -> InteractionGraph:
        """B as `[N]` or `[N, d_B]`, and sets of elements by name.

        The networks pass messages along edges, so each two nodes of an element get an edge each
        way. Its one feature is the sum of `Elements.links` over the elements that they share.
        """
        import scipy.sparse as sp

        nodes = np.asarray(nodes)
        nodes = nodes[:, None] if nodes.ndim == 1 else nodes
        bare = cls([], [], np.zeros((0, 1)), nodes, None, elements)
        if not elements:
            return bare
        *ends, weights = map(
            np.concatenate, zip(*(x.links() for x in elements.values()), strict=True)
        )
        links = sp.coo_array((weights, ends), (len(nodes),) * 2).tocsr().tocoo()
        return cls(links.row, links.col, links.data[:, None], nodes, None, elements)

    @classmethod
    def from_mesh(
        cls,
        points: ArrayLike,
        cells: ArrayLike,
        nodes: ArrayLike,
        features: ArrayLike | None = None,
    ) -> InteractionGraph:
        """A mesh of segments, triangles or tetrahedra, which become the elements "cells".

        `points` is `[N, dimension]`, `cells` is `[M, corners]`, and `features` has a row a cell.
        """
        if np.shape(points)[:1] != np.shape(nodes)[:1]:
            raise InputError(
                f"`points` and `nodes` need one row a node, but have the shapes "
                f"{list(np.shape(points))} and {list(np.shape(nodes))}."
            )
        return cls.from_elements(nodes, cells=Elements.simplices(points, cells, features))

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
            np.bincount(
                entries.searchsorted(own), real_numbers("matrices", x.data, 1), len(entries)
            )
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
            f"edges {self.edges.shape}"
            + "".join(f", {name} {own.corners.shape}" for name, own in self.elements.items())
            + ")"
        )


def _attributes(kind: str, items: Iterable[tuple[Any, dict]], names: str | Sequence[str]) -> Any:
    names, rows = [names] if isinstance(names, str) else names, []
    for item, data in items:
        if missing := set(names) - data.keys():
            name = min(missing)
            raise InputError(f"{kind} {item!r} has no attribute {name!r}. It has {list(data)}.")
        rows.append([value for name in names for value in np.ravel(data[name])])
    return rows or np.zeros((0, len(names)))
