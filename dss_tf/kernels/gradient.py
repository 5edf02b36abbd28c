"""The fused kernels as one differentiable TensorFlow operation."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from dss_tf.elements import real_inputs
from dss_tf.kernels.engine import GRAPH, PADDING, TrainingPasses
from dss_tf.kernels.layout import EngineSettings
from dss_tf.tensor import Inputs

WithGradient = tuple[tf.Tensor, Callable[[tf.Tensor], list[tf.Tensor]]]


def decode_all_steps(
    network: EngineSettings, weights: Sequence[tf.Tensor], inputs: Inputs, threads: int | None
) -> tf.Tensor:
    """Every step's scaled decoder output, `[N, steps, d_U]`, and zero for any padding.

    `weights` lists each block's layers in turn. Gradients flow to them only.
    """
    graph = [tf.stop_gradient(inputs[name]) for name in GRAPH + PADDING if name in inputs]
    passes = TrainingPasses(network, len(weights), threads)

    @tf.custom_gradient
    def decode(*layers: tf.Tensor) -> WithGradient:
        states, *tape = tf.numpy_function(passes.forward, [*layers, *graph], [tf.float32] * 3)
        states.set_shape([None, layers[0].shape[0], network.architecture.state_features])

        def gradient(d_states: tf.Tensor) -> list[tf.Tensor]:
            arguments = [tf.convert_to_tensor(d_states), *tape, *layers, *graph]
            results = tf.numpy_function(passes.backward, arguments, [tf.float32] * len(layers))
            for result, layer in zip(results, layers, strict=True):
                result.set_shape(layer.shape)
            return results

        return states, gradient

    return decode(*weights)


def zero_with_gradient(
    like: tf.Tensor, function: Callable[[Inputs], tf.Tensor], inputs: Inputs
) -> tf.Tensor:
    """Zeros, with `function`'s gradient in the features. It runs only if a tape asks for that."""
    names = real_inputs(inputs)

    @tf.custom_gradient
    def zeros(*features: tf.Tensor) -> WithGradient:
        def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                tape.watch(features)
                values = function({**inputs, **dict(zip(names, features, strict=True))})
            return tape.gradient(values, list(features), upstream, unconnected_gradients="zero")

        return tf.zeros(tf.shape(like)), gradient

    return zeros(*(inputs[name] for name in names))
