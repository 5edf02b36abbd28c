"""The few things that `keras.ops` cannot say, for TensorFlow and for JAX."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"


def has_gpu() -> bool:
    return bool(keras.distribution.list_devices("gpu")) if ON_TENSORFLOW else _jax_has_gpu()


def _jax_has_gpu() -> bool:
    import jax

    return jax.default_backend() != "cpu"


@contextmanager
def full_precision() -> Iterator[None]:
    """A GPU would otherwise multiply in TF32, whose three digits are fewer than a solver's."""
    if not ON_TENSORFLOW:
        import jax

        with jax.default_matmul_precision("highest"):
            yield
        return
    from tensorflow import config

    allowed = config.experimental.tensor_float_32_execution_enabled()
    config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        config.experimental.enable_tensor_float_32_execution(allowed)


def compile_with_xla(model: keras.Model, **options: Any) -> Callable[[Any], Any]:
    """`model(inputs, **options)` under XLA, always with the model's current weights."""
    if ON_TENSORFLOW:
        import tensorflow as tf

        call = tf.function(lambda inputs: model(inputs, **options), jit_compile=True, autograph=False)
        return full_precision()(call.__call__)
    import jax

    @jax.jit
    def stateless(weights: Any, fixed: Any, inputs: Any) -> Any:
        with full_precision():
            return model.stateless_call(weights, fixed, inputs, **options)[0]

    return lambda inputs: stateless(
        [variable.value for variable in model.trainable_variables],
        [variable.value for variable in model.non_trainable_variables],
        inputs,
    )


class WeightWatch:
    """Tells cheaply whether any of some variables changed, however it was assigned."""

    def __init__(self, variables: list[keras.Variable]) -> None:
        self._variables = variables
        self._held: list[Any] = []
        self._addresses: list[int] = []

    def changed(self) -> bool:
        """Since the last call. A value that is held here is never updated in place."""
        values = [variable.value for variable in self._variables]
        if ON_TENSORFLOW:
            import tensorflow as tf

            read = tf.raw_ops.ReadVariableOp
            values = [np.frombuffer(read(resource=v.handle, dtype=v.dtype), np.uint8) for v in values]
            addresses = [value.ctypes.data for value in values]
        else:
            addresses = [id(value) for value in values]
        changed = addresses != self._addresses
        self._held, self._addresses = values, addresses
        return changed
