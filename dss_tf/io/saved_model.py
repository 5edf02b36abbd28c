"""Export a model as a SavedModel that needs TensorFlow alone."""

from os import PathLike
from pathlib import Path
from typing import Any

from dss_tf.errors import InputError
from dss_tf.io.atomic import atomic_folder
from dss_tf.models import backend
from dss_tf.models.solver import DeepStatisticalSolver


def export(
    model: DeepStatisticalSolver, folder: str | PathLike[str], overwrite: bool = False
) -> None:
    """One `serving_default` signature, from the graph's five arrays to `state`.

    All counts are dynamic. A model with a start takes it as one more input, `start`.
    """
    if not backend.ON_TENSORFLOW:
        raise InputError("Export needs the TensorFlow backend: unset KERAS_BACKEND.")
    import tensorflow as tf

    problem = model.problem
    widths = {"edges": problem.edge_features, "nodes": problem.node_features}
    widths |= {"start": problem.state_features} if model.settings.start else {}
    specs = {
        name: tf.TensorSpec([None], tf.int32, name) for name in ("senders", "receivers", "sizes")
    }
    specs |= {
        name: tf.TensorSpec([None, width], tf.float32, name) for name, width in widths.items()
    }

    @tf.function(autograph=False)
    def serve(**inputs: Any) -> dict[str, Any]:
        return {"state": model(inputs)}

    with atomic_folder(Path(folder), overwrite, "saved_model.pb") as draft:
        module = tf.Module()
        module.weights = [variable.value for variable in model.weights]
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, str(draft), serve.get_concrete_function(**specs), options)
