"""The type of what `keras.ops` takes and gives, for annotations that must not start Keras."""

from collections.abc import Mapping
from typing import Any

Tensor = Any  # TensorFlow's or JAX's, by the backend, or a NumPy array.
Inputs = Mapping[str, Tensor]  # What a model is called with.
