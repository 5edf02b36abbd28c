"""The settings and the weights of a `.keras` file, read without Keras."""

import io
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dss_tf._support.files.archives import require_intact
from dss_tf._support.files.foreign import reading
from dss_tf._support.networks import PRETRAINED


@dataclass(frozen=True)
class StoredWeights:
    """`arrays` go by their place in the file, such as `layers/gated_steps/vars/0`."""

    class_name: str
    config: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def of_layer(self, layer: str) -> list[np.ndarray]:
        """A layer's own variables, in the order in which it made them. The model's layer is ""."""
        prefix = f"{layer}/vars/".lstrip("/")
        count = sum(name.startswith(prefix) for name in self.arrays)
        return [self.arrays[f"{prefix}{number}"] for number in range(count)]


def read_weights(path: Path) -> StoredWeights:
    """A damaged file is refused. The arrays' shapes are the caller's to check."""
    with reading(path, "a saved model"):
        require_intact(path)
        with zipfile.ZipFile(path) as archive:
            stored = json.loads(archive.read("config.json"))
            weights = io.BytesIO(archive.read("model.weights.h5"))
        with h5py.File(weights) as file:
            names: list[str] = []
            file.visit(names.append)
            arrays = {x: file[x][()] for x in names if isinstance(file[x], h5py.Dataset)}
        return StoredWeights(stored["class_name"], stored["config"], arrays)


def shipped_weights(name: str) -> StoredWeights:
    return read_weights(PRETRAINED / f"{name}.keras")
