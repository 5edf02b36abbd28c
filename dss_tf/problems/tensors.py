"""A batch of graphs as backend tensors, with the gathers and sums that a loss is written in."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from keras import ops

from dss_tf.graph import InteractionGraph

Tensor = Any


def as_inputs(graph: InteractionGraph) -> dict[str, np.ndarray]:
    """The dictionary that a model is called with."""
    names = ("senders", "receivers", "edges", "nodes", "sizes")
    return {name: getattr(graph, name) for name in names}


class GraphTensors:
    """`edges` is `[E, 1, d_A]` and `nodes` is `[N, 1, d_B]`.

    The middle axis broadcasts against a state's, `[N, S, d_U]`, which holds S steps at once.
    Index features as `graph.nodes[..., 0]`, and the steps take care of themselves.
    """

    def __init__(self, inputs: Mapping[str, Tensor]) -> None:
        self.senders = ops.convert_to_tensor(inputs["senders"])
        self.receivers = ops.convert_to_tensor(inputs["receivers"])
        self.sizes = ops.convert_to_tensor(inputs["sizes"])
        self.edges = ops.expand_dims(inputs["edges"], 1)
        self.nodes = ops.expand_dims(inputs["nodes"], 1)
        self.node_count = ops.shape(self.nodes)[0]

    def at_senders(self, values: Tensor) -> Tensor:
        """For each entry A_ij, the value at node i."""
        return ops.take(values, self.senders, axis=0)

    def at_receivers(self, values: Tensor) -> Tensor:
        """For each entry A_ij, the value at node j."""
        return ops.take(values, self.receivers, axis=0)

    def sum_at_senders(self, values: Tensor) -> Tensor:
        """For each node i, the sum over its entries A_ij."""
        return ops.segment_sum(values, self.senders, self.node_count)

    def sum_at_receivers(self, values: Tensor) -> Tensor:
        """For each node j, the sum over its entries A_ij."""
        return ops.segment_sum(values, self.receivers, self.node_count)

    def total(self, values: Tensor) -> Tensor:
        """Give each node the sum of `values` over its own graph."""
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
