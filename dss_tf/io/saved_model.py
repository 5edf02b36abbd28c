"""Export a model as a SavedModel that needs TensorFlow alone."""

from os import PathLike
from pathlib import Path
from typing import Any

from dss_tf._support.files.atomic import atomic_folder
from dss_tf._support.files.ownership import SAVED_MODEL
from dss_tf.errors import InputError
from dss_tf.models import backend
from dss_tf.models.stored import StoredModel


def export(model: StoredModel, folder: str | PathLike[str], overwrite: bool = False) -> None:
    """One `serving_default` signature, with dynamic counts. docs/formats.md lists its arrays."""
    if not backend.ON_TENSORFLOW:
        raise InputError("Export needs the TensorFlow backend: unset KERAS_BACKEND.")
    import tensorflow as tf

    inputs = model.serving_inputs()
    specs = {name: tf.TensorSpec(*kind, name=name) for name, kind in inputs.items()}

    @tf.function(autograph=False)
    def serve(**inputs: Any) -> dict[str, Any]:
        return model.serve(inputs)

    with atomic_folder(Path(folder), overwrite, SAVED_MODEL) as draft:
        module = tf.Module()
        module.weights = [variable.value for variable in model.weights]
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, str(draft), serve.get_concrete_function(**specs), options)
