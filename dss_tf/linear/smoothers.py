"""Open a learned smoother. A stored Refiner runs from its weights, with no Keras."""

from collections.abc import Callable
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp

from dss_tf.errors import InputError


class HasSmoother(Protocol):
    def smoother(self, matrix: sp.csr_array) -> Callable[[np.ndarray], np.ndarray]: ...


def open_smoother(model: Any) -> HasSmoother:
    """From a shipped name, a `.keras` file, a run's folder, or the smoother itself."""
    if isinstance(model, str | PathLike):
        from dss_tf._support.files.keras_weights import PRETRAINED

        if isinstance(model, str) and model in (x.stem for x in PRETRAINED.glob("*.keras")):
            return _shipped(PRETRAINED / f"{model}.keras")
        return _StoredRefiner(Path(model, "model.keras") if Path(model).is_dir() else Path(model))
    if not hasattr(model, "smoother"):
        raise InputError(f"A linear solve needs a Refiner, not a {type(model).__name__}.")
    return model


class _StoredRefiner:
    def __init__(self, path: Path) -> None:
        from dss_tf._support.files.documents import check_version
        from dss_tf._support.files.keras_weights import read_weights

        stored = read_weights(path)
        if stored.class_name != "Refiner":
            raise InputError(f"A linear solve needs a Refiner, not a {stored.class_name}.")
        check_version(path, stored.config, 1)
        weights = stored.of_layer("layers/gated_steps")
        steps, _, width = (
            weights[2].shape if len(weights) == 4 and weights[2].ndim == 3 else [0] * 3
        )
        shapes = [(8, 8), (steps, 9, width), (steps, 2 * width + 1, width), (width, 1)]
        if [x.shape for x in weights] != shapes or not steps * width:  # The kernel checks no bound.
            raise InputError(f"{path} does not hold the weights of a Refiner for linear systems.")
        from dss_tf.kernels.gated import GatedNetwork

        self._network = GatedNetwork([x.astype(np.float32) for x in weights])

    def smoother(self, matrix: sp.csr_array) -> Callable[[np.ndarray], np.ndarray]:
        from dss_tf.kernels.gated import GatedSystem

        rows, free = (matrix.indptr, matrix.indices, matrix.data), np.ones((matrix.shape[0], 1))
        system = GatedSystem(self._network, rows, matrix.diagonal(), free)
        return lambda residual: system.cycle(residual[:, None])[:, 0]


_shipped = cache(_StoredRefiner)
