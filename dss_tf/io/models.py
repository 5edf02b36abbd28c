"""Load and save models."""

import json
import zipfile
from os import PathLike
from pathlib import Path

from dss_tf._support.files.archives import require_intact
from dss_tf._support.files.atomic import atomic_file
from dss_tf._support.files.documents import check_version
from dss_tf._support.networks import BEST_MODEL, model_file, shipped_names
from dss_tf.errors import InputError
from dss_tf.io.original_checkpoint import CONFIG, load_original
from dss_tf.models.stored import StoredModel, model_class


def load(model: str | PathLike[str]) -> StoredModel:
    """Open a trained model. It keeps the precision that it was saved with.

    Parameters:
        model: a shipped model's name, a `.keras` file, a run's folder, or a checkpoint folder of
            the original implementation. For a path that is also a shipped name, write `./name`.

    Returns:
        The model, not compiled.

    Example:
        >>> dss_tf.load("poisson").count_params()
        49830
    """
    if isinstance(model, str) and model in shipped_names():
        return _load_keras(model_file(model))
    for folder in (Path(model), Path(model, "model")):
        if (folder / CONFIG).is_file() and not Path(model, BEST_MODEL).is_file():
            return load_original(folder)
    return _load_keras(model_file(model))


def save(model: StoredModel, path: Path) -> None:
    """Write a `.keras` file atomically, without the optimizer's state."""
    with atomic_file(path) as draft:
        model.for_saving().save(draft)


def _load_keras(path: Path) -> StoredModel:
    require_intact(path)
    try:
        with zipfile.ZipFile(path) as archive:
            stored = json.loads(archive.read("config.json"))
        if path.suffix != ".keras":
            raise InputError("A saved model's name must end in .keras.")
        kind = model_class(stored["class_name"])
        check_version(path, stored["config"], kind.format_version)
        model = kind.from_config(stored["config"])
        model.load_weights(path)
    except InputError as error:
        raise error if str(path) in str(error) else InputError(f"{path}: {error}") from None
    except (KeyError, TypeError, ValueError, OSError, RecursionError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} is not a saved model: {cause}") from error
    return model
