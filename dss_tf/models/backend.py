"""The few things that `keras.ops` cannot say, for TensorFlow and for JAX."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import keras

from dss_tf.tensor import Inputs, Tensor

if TYPE_CHECKING:
    import tensorflow as tf

Traced = Callable[[Inputs], Tensor]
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


def signature_of(batch: Inputs) -> dict[str, "tf.TensorSpec"]:
    """TensorFlow's description of batches like this one, of any length."""
    import tensorflow as tf

    return {
        name: tf.TensorSpec((None, *rows.shape[1:]), rows.dtype) for name, rows in batch.items()
    }


def traced(function: Traced, example: Inputs, xla: bool = False) -> Traced:
    """A function of inputs like `example`, of any length. JAX would compile for each length."""
    if not ON_TENSORFLOW:
        return function
    import tensorflow as tf

    options = {"input_signature": [signature_of(example)], "jit_compile": xla, "autograph": False}
    return full_precision()(tf.function(function, **options).__call__)


def compiled(model: keras.Model, example: Inputs, xla: bool, **options: object) -> Traced:
    """`model(inputs, **options)`, always with the model's current weights. JAX always uses XLA."""
    if ON_TENSORFLOW:
        return traced(lambda inputs: model(inputs, **options), example, xla)
    import jax

    @jax.jit
    def stateless(weights: list[Tensor], fixed: list[Tensor], inputs: Inputs) -> Tensor:
        with full_precision():
            return model.stateless_call(weights, fixed, inputs, **options)[0]

    return lambda inputs: stateless(
        [variable.value for variable in model.trainable_variables],
        [variable.value for variable in model.non_trainable_variables],
        inputs,
    )
