"""What training, loading, saving and exporting ask of a model."""

from typing import Any, ClassVar

import keras

from dss_tf.errors import InputError
from dss_tf.models import replicas
from dss_tf.problems import Problem
from dss_tf.tensor import Inputs, Tensor

#: By name, an input's shape, with None for a dynamic size, and its type.
Signature = dict[str, tuple[tuple[int | None, ...], str]]

Config = dict[str, Any]  # What Keras stores of a model, as JSON.

_CLASSES: dict[str, type["StoredModel"]] = {}


class StoredModel(keras.Model):
    """A subclass creates its weights in `__init__`, and its config holds `format_version`."""

    format_version: ClassVar[int] = 1

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        _CLASSES[cls.__name__] = cls

    def train_step(self, *arguments: object) -> dict[str, Tensor]:
        if replicas.count() > 1:
            return replicas.train_step(self, *arguments)
        return super().train_step(*arguments)

    def for_saving(self) -> "StoredModel":
        """An uncompiled copy, which has no optimizer state."""
        copy = self.from_config(self.get_config())
        copy.take_over(self)
        return copy

    def take_over(self, saved: "StoredModel") -> None:
        """Take the weights of a model of the same shape."""
        self.set_weights(saved.get_weights())

    def serving_inputs(self) -> Signature:
        raise NotImplementedError

    def serve(self, inputs: Inputs) -> dict[str, Tensor]:
        """The outputs of an exported SavedModel."""
        raise NotImplementedError


def graph_signature(problem: Problem, start: bool, dtype: str = "float32") -> Signature:
    """A graph's five arrays, its elements, and a starting state if the model takes one."""
    widths = {"edges": problem.edge_features, "nodes": problem.node_features}
    widths |= {"start": problem.state_features} if start else {}
    signature: Signature = dict.fromkeys(("senders", "receivers", "sizes"), ((None,), "int32"))
    for name, kind in problem.elements.items():
        widths |= {f"{name}_{part}": width for part, width in kind.widths.items()}
    return signature | {
        name: ((None, width), "int32" if name.endswith("_corners") else dtype)
        for name, width in widths.items()
    }


def model_class(name: str) -> type[StoredModel]:
    """Only our own classes, so that a file never chooses what code runs."""
    if name not in _CLASSES:
        raise InputError(f"It holds a {name}, and the known models are {', '.join(_CLASSES)}.")
    return _CLASSES[name]
