"""A batch of graphs as tensors or arrays, with the gathers and sums that a problem uses."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from types import ModuleType
from typing import TypeVar

import numpy as np
from keras import ops

from dss_tf.elements import element_inputs, element_names, real_inputs
from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.problems.element_terms import ElementTerms
from dss_tf.tensor import Tensor

T = TypeVar("T")


def as_inputs(graph: InteractionGraph) -> dict[str, np.ndarray]:
    """The dictionary that a model is called with."""
    names = ("senders", "receivers", "edges", "nodes", "sizes")
    return {name: getattr(graph, name) for name in names} | element_inputs(graph.elements)


def cast_inputs(inputs: Mapping[str, Tensor], dtype: str) -> dict[str, Tensor]:
    return {**inputs, **{name: ops.cast(inputs[name], dtype) for name in real_inputs(inputs)}}


class Graph:
    """A batch as a problem sees it: `edges` is `[E, 1, d_A]` and `nodes` is `[N, 1, d_B]`.

    The middle axis broadcasts against a state's, `[N, S, d_U]`, which holds S steps at once.
    Index features as `graph.nodes[..., 0]`, and the steps take care of themselves.
    """

    xp: ModuleType  # The functions for its arrays: `keras.ops` or NumPy.
    senders: Tensor
    receivers: Tensor
    edges: Tensor
    nodes: Tensor
    _inputs: Mapping[str, Tensor]

    def elements(self, name: str) -> ElementTerms:
        """A set of elements, to write terms on."""
        if name not in (known := element_names(self._inputs)):
            raise InputError(
                f"The graph has no elements {name!r}. It has: {', '.join(known) or 'none'}."
            )
        return ElementTerms(self._inputs, name, self.xp, self._sum_at)

    def at_senders(self, values: Tensor) -> Tensor:
        """For each entry A_ij, the value at node i."""
        return self.xp.take(values, self.senders, axis=0)

    def at_receivers(self, values: Tensor) -> Tensor:
        """For each entry A_ij, the value at node j."""
        return self.xp.take(values, self.receivers, axis=0)

    def sum_at_senders(self, values: Tensor) -> Tensor:
        """For each node i, the sum over its entries A_ij."""
        return self._sum_at(self.senders, values)

    def sum_at_receivers(self, values: Tensor) -> Tensor:
        """For each node j, the sum over its entries A_ij."""
        return self._sum_at(self.receivers, values)

    def total(self, values: Tensor) -> Tensor:
        """Give each node the sum of `values` over its own graph."""
        raise NotImplementedError

    def like(self, values: Tensor, other: Tensor) -> Tensor:
        """`values` in the precision of `other`."""
        raise NotImplementedError

    def _sum_at(self, ends: Tensor, values: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def is_loop(self) -> Tensor:
        """`[E, 1]`, true for the entries A_ii."""
        return self.xp.equal(self.senders, self.receivers)[:, None]

    def once(self, derive: Callable[["Graph"], T]) -> T:
        """`derive(self)`, computed once for this batch."""
        known = vars(self).setdefault("_known", {})
        if derive not in known:
            known[derive] = derive(self)
        return known[derive]


class GraphArrays(Graph):
    xp = np

    def __init__(self, graph: InteractionGraph) -> None:
        self._graph, self.senders, self.receivers = graph, graph.senders, graph.receivers
        self.edges, self.nodes = graph.edges[:, None], graph.nodes[:, None]
        self._inputs = element_inputs(graph.elements)

    def total(self, values: Tensor) -> Tensor:
        return self._graph.total(values)

    def like(self, values: Tensor, other: Tensor) -> Tensor:
        return np.asarray(values, other.dtype)

    def _sum_at(self, ends: Tensor, values: Tensor) -> Tensor:
        count, columns = len(self.nodes), values.reshape(len(ends), math.prod(values.shape[1:])).T
        sums = np.stack([np.bincount(ends, column, count) for column in columns], -1, dtype=float)
        return sums.reshape(count, *values.shape[1:])


class _Float64Ops(ModuleType):
    """`keras.ops`, where that would make float32 of plain numbers, as in `where(c, 0.1, 0.3)`."""

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        function = getattr(ops, name)

        def precise(*arguments: Tensor, **options: Tensor) -> Tensor:
            result, given = function(*arguments, **options), (*arguments, *options.values())
            if not _is_float32(result) or any(map(_is_float32, given)):
                return result
            if "dtype" in inspect.signature(function).parameters:
                return function(*arguments, **options | {"dtype": "float64"})
            wide = [
                ops.convert_to_tensor(x, "float64") if n == 0 or isinstance(x, float) else x
                for n, x in enumerate(arguments)
            ]
            return function(*wide, **options)

        return precise if inspect.isfunction(function) else function


def _is_float32(value: Tensor) -> bool:
    """For a tensor, a type or a type's name."""
    return getattr(value, "dtype", value) == "float32"


class GraphTensors(Graph):
    def __init__(self, inputs: Mapping[str, Tensor]) -> None:
        self._inputs = inputs
        self.senders = ops.convert_to_tensor(inputs["senders"])
        self.receivers = ops.convert_to_tensor(inputs["receivers"])
        self.sizes = ops.convert_to_tensor(inputs["sizes"])
        self.edges = ops.expand_dims(inputs["edges"], 1)
        self.nodes = ops.expand_dims(inputs["nodes"], 1)
        self.xp = _Float64Ops("xp") if self.nodes.dtype == "float64" else ops
        self.node_count = ops.shape(self.nodes)[0]

    def like(self, values: Tensor, other: Tensor) -> Tensor:
        return ops.cast(values, other.dtype)

    def _sum_at(self, ends: Tensor, values: Tensor) -> Tensor:
        return ops.segment_sum(values, ends, self.node_count)

    def total(self, values: Tensor) -> Tensor:
        return ops.take(self._sum_by_graph(values), self._graph_of_node, axis=0)

    def mean_by_graph(self, values: Tensor) -> Tensor:
        """`[N, S]` to `[G, S]`."""
        sizes = ops.cast(ops.maximum(self.sizes, 1), values.dtype)
        return self._sum_by_graph(values) / ops.expand_dims(sizes, 1)

    def _sum_by_graph(self, values: Tensor) -> Tensor:
        return ops.segment_sum(values, self._graph_of_node, ops.shape(self.sizes)[0])

    @cached_property
    def _graph_of_node(self) -> Tensor:
        # `repeat` would give a shape that depends on values, which XLA cannot compile.
        ends = ops.segment_sum(
            ops.ones_like(self.sizes), ops.cumsum(self.sizes), self.node_count + 1
        )
        return ops.cumsum(ends)[:-1]
