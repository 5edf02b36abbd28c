"""Build a model in its own precision, whatever Keras's global policy is."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import keras


@contextmanager
def in_policy(name: str, model: str | None = None) -> Iterator[None]:
    """Layers made inside take this policy. With a `model`'s name, it says if that is a change."""
    before = keras.config.dtype_policy()  # Each thread has its own.
    if model and before.name != name:
        warnings.warn(f"{model} computes in {name}, not in {before.name}.", stacklevel=4)
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
