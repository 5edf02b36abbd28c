"""Trace a function of tensors once, for inputs of any size."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from dss_tf.models import backend


def traced(function: Callable[..., Any], *shapes: tuple[int | None, ...]) -> Callable[..., Any]:
    """From float arrays to NumPy arrays. XLA would compile again for each size, so it is off."""
    if backend.ON_TENSORFLOW:
        import tensorflow as tf

        specs = [tf.TensorSpec(shape, tf.float32) for shape in shapes]
        function = tf.function(function, input_signature=specs, autograph=False)

    def call(*arrays: np.ndarray) -> Any:
        result = function(*(keras.ops.convert_to_tensor(np.asarray(x, np.float32)) for x in arrays))
        return keras.tree.map_structure(keras.ops.convert_to_numpy, result)

    return call
