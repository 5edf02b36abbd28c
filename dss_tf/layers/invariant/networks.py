"""The talk's three graph networks, each a stack of layers between a graph and its embeddings."""

from typing import Unpack

import keras
from keras import ops

from dss_tf.layers.invariant.linear import EquivariantPairLinear, identity_like
from dss_tf.layers.invariant.padding import (
    PAIR_AXES,
    keep_nodes,
    keep_pairs,
    masked,
    maximum,
    mean,
    standardise,
)
from dss_tf.layers.invariant.perceptron import LayerOptions, PerceptronLayer, Shape
from dss_tf.tensor import Tensor


class GraphNetwork(PerceptronLayer):
    """Maps adjacency matrices, `[batch, n, n]`, to node features, `[batch, n, outputs]`.

    The features are equivariant and hold what each of the `steps` layers found. Their sum over
    the nodes is invariant.
    """

    def __init__(
        self, width: int, steps: int, depth: int = 2, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(width, depth, **kwargs)
        self.steps = steps

    @property
    def outputs(self) -> int:
        raise NotImplementedError

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"steps": self.steps}


class PairNetwork(GraphNetwork):
    """A network whose state is a vector for each pair of nodes.

    It starts from the adjacency matrix, and from ones and the degrees on the diagonal. After each
    layer a node reads its row's maximum and mean, and its diagonal entry.
    """

    INPUTS = 3

    @property
    def outputs(self) -> int:
        return 3 * self.width * self.steps

    def new_layer(self) -> keras.layers.Layer:
        raise NotImplementedError

    def build(self, shape: Shape) -> None:
        self.stack = [self.new_layer() for _ in range(self.steps)]
        for number, layer in enumerate(self.stack):
            layer.build((self.width if number else self.INPUTS,))

    def call(self, adjacency: Tensor, present: Tensor | None = None) -> Tensor:
        keep = keep_pairs(present, self.compute_dtype)
        edges = masked(adjacency[None], keep)
        eye = identity_like(edges)
        degrees = ops.sum(edges, -1, keepdims=True)
        spread = standardise(degrees, None if keep is None else ops.max(keep, -1, True), -2)
        inputs = ops.concatenate([edges, eye + ops.zeros_like(edges), eye * spread])
        pairs, found = standardise(inputs, keep, PAIR_AXES), []
        for number, layer in enumerate(self.stack):
            change = layer(pairs, present=present)
            pairs = standardise(pairs + change if number else change, keep, PAIR_AXES)
            active = ops.relu(pairs)  # A mean of the state itself would be linear in the layer.
            found += [
                maximum(pairs, keep, -1),
                mean(active, keep, -1)[..., 0],
                ops.sum(pairs * eye, -1),
            ]
        features = ops.transpose(ops.concatenate(found), (1, 2, 0))
        return masked(features, keep_nodes(present, self.compute_dtype))


@keras.saving.register_keras_serializable("dss_tf")
class MessageLayer(PerceptronLayer):
    """h_i ← f₀(h_i, Σ_j A_ij f₁(h_j)), from `[batch, n, channels]` to `[batch, n, width]`."""

    def build(self, shape: Shape) -> None:
        self.message = self.perceptron(shape[-1])
        self.update = self.perceptron(shape[-1] + self.width)

    def call(self, nodes: Tensor, adjacency: Tensor, present: Tensor | None = None) -> Tensor:
        keep = keep_nodes(present)
        received = ops.matmul(adjacency, masked(self.message(nodes), keep))
        return masked(self.update(ops.concatenate([nodes, received], -1)), keep)


@keras.saving.register_keras_serializable("dss_tf")
class MessageGnn(GraphNetwork):
    """MGNN: no stronger than the 1-WL test, so every node of a regular graph looks the same."""

    @property
    def outputs(self) -> int:
        return self.width * self.steps

    def build(self, shape: Shape) -> None:
        self.stack = [
            MessageLayer(self.width, self.depth, dtype=self.dtype_policy) for _ in range(self.steps)
        ]
        for number, layer in enumerate(self.stack):
            layer.build((self.width if number else 1,))

    def call(self, adjacency: Tensor, present: Tensor | None = None) -> Tensor:
        keep = keep_nodes(present)
        edges = masked(adjacency[None], keep_pairs(present))[0]
        degrees = ops.sum(edges, -1, keepdims=True)
        # One factor for the whole graph keeps the sums of order 1, and keeps them sums.
        edges = edges / (1 + mean(degrees, keep, 1))
        nodes, found = ops.log1p(ops.abs(degrees)), []
        for number, layer in enumerate(self.stack):
            change = layer(nodes, edges, present=present)
            nodes = nodes + change if number else change
            found.append(nodes)
        return ops.concatenate(found, -1)


@keras.saving.register_keras_serializable("dss_tf")
class LinearGraphLayer(PerceptronLayer):
    """h ← f(ReLU(L h)), with L equivariant and linear, and f applied to each pair."""

    def build(self, shape: Shape) -> None:
        self.linear = EquivariantPairLinear(self.width, dtype=self.dtype_policy)
        self.linear.build(shape)
        self.update = self.perceptron(self.width, 0)

    def call(self, pairs: Tensor, present: Tensor | None = None) -> Tensor:
        mixed = ops.relu(self.linear(pairs, present=present))
        return masked(self.update(mixed), keep_pairs(present))


@keras.saving.register_keras_serializable("dss_tf")
class LinearGnn(PairNetwork):
    """LGNN: it works on pairs, and yet is no stronger than the 1-WL test."""

    def new_layer(self) -> LinearGraphLayer:
        return LinearGraphLayer(self.width, self.depth, dtype=self.dtype_policy)


@keras.saving.register_keras_serializable("dss_tf")
class FolkloreLayer(PerceptronLayer):
    """h_ij ← f₀(h_ij, Σ_k f₁(h_ik) ⊙ f₂(h_kj)), from `[channels, batch, n, n]` to `[width, ...]`.

    The sum is standardised within each graph and channel, so that its scale does not depend on n.
    """

    def build(self, shape: Shape) -> None:
        self.left, self.right = self.perceptron(shape[0], 0), self.perceptron(shape[0], 0)
        self.update = self.perceptron(shape[0] + self.width, 0)

    def call(self, pairs: Tensor, present: Tensor | None = None) -> Tensor:
        keep = keep_pairs(present, self.compute_dtype)
        paths = ops.matmul(masked(self.left(pairs), keep), masked(self.right(pairs), keep))
        both = ops.concatenate([pairs, standardise(paths, keep, PAIR_AXES)])
        return masked(self.update(both), keep)


@keras.saving.register_keras_serializable("dss_tf")
class FolkloreGnn(PairNetwork):
    """FGNN (Maron et al. 2019): as strong as the 3-WL test, at a cost of n³."""

    def new_layer(self) -> FolkloreLayer:
        return FolkloreLayer(self.width, self.depth, dtype=self.dtype_policy)
