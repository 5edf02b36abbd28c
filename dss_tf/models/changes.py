"""How a model differs from the one that the fused kernels compute."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

import keras

from dss_tf.layers.gated_steps import GatedSteps
from dss_tf.layers.message_passing import MessagePassing
from dss_tf.layers.step_mlp import Mlp, StepMlp
from dss_tf.layers.watched import WatchedVariable

#: For each class that the kernels stand in for, its methods as we wrote them.
_METHODS: dict[type, dict[str, object]] = {}
Class = TypeVar("Class", bound=type)
PLAIN = (str, int, float, bool)


def mirrored(*names: str) -> Callable[[Class], Class]:
    """Marks a class whose methods of these names, and `__call__`, the kernels reproduce."""

    def record(kind: Class) -> Class:
        _METHODS[kind] = {name: getattr(kind, name) for name in ("__call__", *names)}
        return kind

    return record


mirrored("call", "aggregate", "_factored", "_unfactored")(MessagePassing)
mirrored("call", "by_step")(StepMlp)
mirrored("after_first")(Mlp)
mirrored("cycle", "gates_for")(GatedSteps)


def overridden(name: str, instance: object, kind: type) -> Iterator[str]:
    own = instance if isinstance(instance, type) else type(instance)
    for method, original in _METHODS[kind].items():
        if getattr(own, method) is not original or (
            own is not instance and method in vars(instance)
        ):
            yield f"{name}.{method} is overridden"


def layer_changes(name: str, layer: keras.Layer, kind: type, **expected: object) -> Iterator[str]:
    if (own := type(layer)) is not kind:
        yield f"{name} is a {own.__name__}"
        return
    yield from overridden(name, layer, kind)
    for attribute, value in expected.items():
        if (found := getattr(layer, attribute)) != value:
            shown = found if isinstance(found, PLAIN) else getattr(found, "__name__", "changed")
            yield f"{name}.{attribute} is {shown}"
    if layer.activity_regularizer is not None:
        yield f"{name} has an activity regulariser"
    if layer.dtype_policy.name != "float32":
        yield f"{name} computes in {layer.dtype_policy.name}"


def variable_changes(name: str, variables: Iterable[keras.Variable]) -> Iterator[str]:
    if any(type(x) is not WatchedVariable for x in variables):
        yield f"{name} has other variables"


def attributes_of(model: keras.Model) -> list[Mapping[str, object]]:
    """The layers and their plain attributes, which a trace freezes."""
    return [
        {
            name: x
            for name, x in vars(layer).items()
            if name[0] != "_" and (isinstance(x, PLAIN) or callable(x))
        }
        | {"self": layer}
        for layer in model._flatten_layers()
    ]
