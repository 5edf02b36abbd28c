"""Turn a shipped name or a path into a network, for code that must not start Keras itself."""

from os import PathLike
from pathlib import Path
from typing import TypeVar

from dss_tf.errors import InputError

PRETRAINED = Path(__file__).parents[1] / "pretrained"
BEST_MODEL = "model.keras"

Source = str | PathLike[str]
Network = TypeVar("Network")


def shipped_names() -> list[str]:
    return sorted(path.stem for path in PRETRAINED.glob("*.keras"))


def model_file(source: Source) -> Path:
    """The `.keras` file of a shipped name, of a run's folder, or the file itself."""
    if isinstance(source, str) and source in shipped_names():
        return PRETRAINED / f"{source}.keras"
    path = Path(source)
    for file in filter(Path.is_file, (path, path / BEST_MODEL)):
        return file
    found = f"holds no {BEST_MODEL}" if path.is_dir() else "does not exist"
    raise InputError(f"{path} {found}. The shipped models are {', '.join(shipped_names())}.")


def open_model(source: Source | Network) -> Network:
    """A Keras model, which the caller knows by a protocol. One that is open already is kept."""
    if isinstance(source, str | PathLike):
        from dss_tf.io.models import load  # Starts TensorFlow.

        return load(source)
    return source
