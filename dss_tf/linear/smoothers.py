"""Open a learned smoother. A stored Refiner runs from its weights, with no Keras."""

from collections.abc import Callable
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Protocol

import numpy as np
import scipy.sparse as sp

from dss_tf._support.networks import PRETRAINED, Source, model_file
from dss_tf.errors import InputError


class HasSmoother(Protocol):
    def smoother(self, matrix: sp.csr_array) -> Callable[[np.ndarray], np.ndarray]: ...


def open_smoother(model: HasSmoother | Source) -> HasSmoother:
    """From a shipped name, a `.keras` file, a run's folder, or the smoother itself."""
    if isinstance(model, str | PathLike):
        path = model_file(model)
        return _shipped(path) if path.parent == PRETRAINED else _stored_refiner(path)
    if not hasattr(model, "smoother"):
        raise InputError(f"A linear solve needs a Refiner, not a {type(model).__name__}.")
    return model


def _stored_refiner(path: Path) -> HasSmoother:
    from dss_tf._support.files.documents import check_version
    from dss_tf._support.files.keras_weights import read_weights
    from dss_tf.linear.gated import GatedNetwork

    stored = read_weights(path)
    if stored.class_name != "Refiner":
        raise InputError(f"A linear solve needs a Refiner, not a {stored.class_name}.")
    check_version(path, stored.config, 1)
    weights = stored.of_layer("layers/gated_steps")
    steps, _, width = weights[2].shape if [x.ndim for x in weights] == [2, 3, 3, 2] else (0, 0, 0)
    shapes = [(8, 8), (steps, 9, width), (steps, 2 * width + 1, width), (width, 1)]
    if [x.shape for x in weights] != shapes or not steps * width:  # The kernel checks no bound.
        raise InputError(f"{path} does not hold the weights of a Refiner for linear systems.")
    return GatedNetwork([x.astype(np.float32) for x in weights])


_shipped = cache(_stored_refiner)
