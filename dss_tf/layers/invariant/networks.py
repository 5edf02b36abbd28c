"""What the three graph networks share: a stack of layers between a graph and its embeddings."""

from typing import Any

import keras
from keras import ops

from dss_tf.layers.invariant import padding
from dss_tf.layers.invariant.padding import PAIR_AXES, keep_nodes, keep_pairs, masked, standardise
from dss_tf.layers.invariant.perceptron import PerceptronLayer
from dss_tf.tensor import Tensor


class GraphNetwork(PerceptronLayer):
    """Maps adjacency matrices, `[batch, n, n]`, to node features, `[batch, n, outputs]`.

    The features are equivariant and hold what each of the `steps` layers found. Their sum over
    the nodes is invariant.
    """

    def __init__(self, width: int, steps: int, depth: int = 2, **kwargs: Any) -> None:
        super().__init__(width, depth, **kwargs)
        self.steps = steps

    @property
    def outputs(self) -> int:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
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

    def build(self, shape: Any) -> None:
        self.stack = [self.new_layer() for _ in range(self.steps)]
        for number, layer in enumerate(self.stack):
            layer.build((self.width if number else self.INPUTS, None, None, None))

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
                padding.maximum(pairs, keep, -1),
                padding.mean(active, keep, -1)[..., 0],
                ops.sum(pairs * eye, -1),
            ]
        features = ops.transpose(ops.concatenate(found), (1, 2, 0))
        return masked(features, keep_nodes(present, self.compute_dtype))


def identity_like(matrices: Tensor) -> Tensor:
    index = ops.arange(ops.shape(matrices)[-1])
    return ops.cast(ops.equal(index[:, None], index[None, :]), matrices.dtype)
