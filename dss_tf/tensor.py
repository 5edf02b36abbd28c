"""The type of what `keras.ops` takes and gives, for annotations that must not start Keras."""

from typing import Any

Tensor = Any  # TensorFlow's or JAX's, by the backend, or a NumPy array.
