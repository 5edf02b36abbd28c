"""The fused kernels as one differentiable TensorFlow operation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from dss_tf._support.simd import aligned_empty
from dss_tf._support.simd.threads import run_tasks, thread_count
from dss_tf.elements import real_inputs
from dss_tf.kernels.backward import backward
from dss_tf.kernels.engine import run_forward
from dss_tf.kernels.groups import Grouped, group
from dss_tf.kernels.layout import EngineSettings, layout_of
from dss_tf.kernels.packing import Blocks, pack, unpack_gradient

GRAPH = ("senders", "receivers", "edges", "nodes", "sizes")
PADDING = ("edge_weights", "graph_weights")


def decode_all_steps(
    network: EngineSettings,
    weights: Sequence[tf.Tensor],
    inputs: Mapping[str, tf.Tensor],
    threads: int | None,
) -> tf.Tensor:
    """Every step's scaled decoder output, `[N, steps, d_U]`, and zero for any padding.

    `weights` lists each block's layers in turn. Gradients flow to them only.
    """
    graph = [tf.stop_gradient(inputs[name]) for name in GRAPH + PADDING if name in inputs]
    passes = Passes(network, len(weights), thread_count(threads))

    @tf.custom_gradient
    def decode(*layers: tf.Tensor) -> tuple[tf.Tensor, Any]:
        states, *tape = tf.numpy_function(passes.forward, [*layers, *graph], [tf.float32] * 3)
        states.set_shape([None, layers[0].shape[0], network.architecture.state_features])

        def gradient(of_states: tf.Tensor) -> list[tf.Tensor]:
            arguments = [tf.convert_to_tensor(of_states), *tape, *layers, *graph]
            results = tf.numpy_function(passes.backward, arguments, [tf.float32] * len(layers))
            for result, layer in zip(results, layers, strict=True):
                result.set_shape(layer.shape)
            return results

        return states, gradient

    return decode(*weights)


def zero_with_gradient(
    like: tf.Tensor, function: Callable[..., tf.Tensor], inputs: Mapping[str, tf.Tensor]
) -> tf.Tensor:
    """Zeros, with `function`'s gradient in the features. It runs only if a tape asks for that."""
    names = real_inputs(inputs)

    @tf.custom_gradient
    def zeros(*features: tf.Tensor) -> tuple[tf.Tensor, Any]:
        def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                tape.watch(features)
                values = function({**inputs, **dict(zip(names, features, strict=True))})
            return tape.gradient(values, list(features), upstream, unconnected_gradients="zero")

        return tf.zeros(tf.shape(like)), gradient

    return zeros(*(inputs[name] for name in names))


class Passes:
    """Both take the layers' weights, and then the arrays that `GRAPH` and `PADDING` name."""

    def __init__(self, network: EngineSettings, layer_count: int, threads: int) -> None:
        self.network, self.layer_count, self.threads = network, layer_count, threads

    def forward(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        network, (blocks, grouped) = self.network, self._arguments(arrays)
        layout = layout_of(network.architecture, grouped.has_loops)
        packed = pack(layout, blocks, network)
        history = aligned_empty(grouped.bounds[-1, 2] * (len(packed) + 1) * layout.wide)
        states = run_forward(network, layout, packed, grouped, len(packed), history, self.threads)
        return states, packed, history

    def backward(
        self, of_states: np.ndarray, packed: np.ndarray, history: np.ndarray, *arrays: np.ndarray
    ) -> list[np.ndarray]:
        network, (blocks, grouped) = self.network, self._arguments(arrays)
        layout = layout_of(network.architecture, grouped.has_loops)
        shared = (layout, packed, network.scaling, *grouped.arrays)
        first, *others = run_tasks(
            lambda task: backward(*shared, task, history, of_states),
            grouped.tasks(self.threads),
            self.threads,
        )
        total = sum(others, first)
        return unpack_gradient(layout, total, blocks, network)

    def _arguments(self, arrays: Sequence[np.ndarray]) -> tuple[Blocks, Grouped]:
        depth = self.network.architecture.depth
        blocks = [arrays[first : first + depth] for first in range(0, self.layer_count, depth)]
        senders, receivers, edges, nodes, sizes, *padding = arrays[self.layer_count :]
        if padding:
            edge_count, graph_count = map(np.count_nonzero, padding)
            senders, receivers, edges = (x[:edge_count] for x in (senders, receivers, edges))
            sizes = sizes[:graph_count]
        return blocks, group(senders, receivers, edges, nodes, sizes)
