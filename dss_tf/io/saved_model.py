"""Export a model as a SavedModel that needs TensorFlow alone."""

from os import PathLike
from pathlib import Path

from dss_tf._support.files.atomic import atomic_folder
from dss_tf._support.files.ownership import SAVED_MODEL
from dss_tf.elements import element_names
from dss_tf.errors import InputError
from dss_tf.models import backend
from dss_tf.models.refiner import Refiner
from dss_tf.models.solver import DeepStatisticalSolver
from dss_tf.models.stored import StoredModel, graph_signature
from dss_tf.tensor import Inputs, Tensor


def export(model: StoredModel, folder: str | PathLike[str], overwrite: bool = False) -> None:
    """Its signatures take dynamic counts. docs/formats.md lists them, and their arrays."""
    if not backend.ON_TENSORFLOW:
        raise InputError("Export needs the TensorFlow backend: unset KERAS_BACKEND.")
    import tensorflow as tf

    specs = {name: tf.TensorSpec(*kind, name=name) for name, kind in model.serving_inputs().items()}

    def sound(inputs: Inputs) -> Inputs:
        with tf.control_dependencies(_index_checks(inputs) if "senders" in inputs else []):
            return {name: tf.identity(rows) for name, rows in inputs.items()}

    @tf.function(autograph=False)
    def unchecked(**inputs: Tensor) -> dict[str, Tensor]:
        return model.serve(sound(inputs))

    @tf.function(autograph=False)
    def checked(**inputs: Tensor) -> dict[str, Tensor]:
        outputs = model.serve(given := sound(inputs))
        with tf.control_dependencies([_residual_check(model, {**given, **outputs})]):
            return {name: tf.identity(rows) for name, rows in outputs.items()}

    @tf.function(autograph=False)
    def solve(**inputs: Tensor) -> dict[str, Tensor]:
        return model.serve_solve(sound(inputs))

    functions = {"serving_default": unchecked}
    if isinstance(model, DeepStatisticalSolver):
        functions["unchecked"] = unchecked
        functions["serving_default"] = unchecked if model.residual_bound is None else checked
    with atomic_folder(Path(folder), overwrite, SAVED_MODEL) as draft:
        module = tf.Module()
        module.weights = [variable.value for variable in model.weights]
        signatures = {name: x.get_concrete_function(**specs) for name, x in functions.items()}
        if isinstance(model, Refiner) and model.is_recurrent:
            kinds = graph_signature(model.problem, False, "float64") | {"rtol": ((), "float64")}
            own = {name: tf.TensorSpec(*kind, name=name) for name, kind in kinds.items()}
            signatures["solve"] = solve.get_concrete_function(**own)
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, str(draft), signatures, options)


def _index_checks(inputs: Inputs) -> list[Tensor]:
    """What `InteractionGraph` checks of its indices. TensorFlow would sum past a wrong one."""
    import tensorflow as tf

    sizes, count = inputs["sizes"], tf.shape(inputs["nodes"])[0]
    ends = tf.cumsum(sizes)
    rules = {
        "`sizes` must be positive, and add up to the number of nodes.": tf.reduce_all(sizes > 0)
        & (tf.reduce_sum(sizes) == count)
    }
    lengths = [tf.shape(inputs[name])[0] for name in ("senders", "receivers", "edges")]
    rules["`senders`, `receivers` and `edges` need one row an edge."] = (
        lengths[0] == lengths[1]
    ) & (lengths[0] == lengths[2])
    with tf.control_dependencies([tf.Assert(holds, [rule]) for rule, holds in rules.items()]):
        graph_of_node = tf.searchsorted(ends, tf.range(count), side="right")
        tuples = {"edge": tf.stack([inputs["senders"], inputs["receivers"]], axis=1)}
    tuples |= {name: inputs[f"{name}_corners"] for name in element_names(inputs)}
    checks = []
    for name, nodes in tuples.items():
        inside = tf.clip_by_value(nodes, 0, count - 1)
        graphs = tf.gather(graph_of_node, inside)
        holds = tf.reduce_all((inside == nodes) & (graphs == graphs[:, :1]))
        rule = f"Each {name} must join nodes of one graph. Indices count across the graphs."
        checks.append(tf.Assert(holds, [rule]))
    return checks


def _residual_check(model: DeepStatisticalSolver, inputs: Inputs) -> Tensor:
    import tensorflow as tf

    figures = tf.gather(model.residuals(inputs), tf.cumsum(inputs["sizes"], exclusive=True))
    far = tf.where(~(figures <= model.residual_bound))[:, 0]
    message = (
        "These graphs' answers may be far off, since they leave a larger residual than validation "
        "did. A network suits only graphs like those that it was trained on, with indices that "
        "count across the graphs. `dss_tf.solve` solves any graph, and the signature `unchecked` "
        "gives the raw prediction."
    )
    return tf.Assert(tf.size(far) == 0, [message, far], summarize=20)
