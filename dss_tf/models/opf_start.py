"""The Keras model that predicts where an optimal power flow ends."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import keras
import numpy as np
from keras import ops

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.models.stored import Signature, StoredModel
from dss_tf.power.opf.graph_view import DEMAND, IS_OUT, state_from
from dss_tf.power.opf.starts.network import FORMAT_VERSION, StartSettings, forward
from dss_tf.problems import OptimalPowerFlow
from dss_tf.tensor import Tensor


@keras.saving.register_keras_serializable("dss_tf")
class OpfStart(StoredModel):
    """One grid's network. `arrays` gives each weight's name, shape, type and whether it is learned.

    Its inputs are `power`, `[S, 2 × nodes]`, and `off`, `[S, branches]`.
    """

    format_version = FORMAT_VERSION

    def __init__(
        self,
        settings: StartSettings,
        grid: str,
        fingerprint: str,
        arrays: Sequence[tuple[str, Sequence[int], str, bool]],
        **kwargs: object,
    ) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.settings, self.grid, self.fingerprint = settings, grid, fingerprint
        self.layout = tuple((name, tuple(shape), *rest) for name, shape, *rest in arrays)
        for name, shape, dtype, is_learned in self.layout:
            self.add_weight(shape, "zeros", dtype, trainable=is_learned, name=name)
        self.problem, self.built = OptimalPowerFlow(), True

    @classmethod
    def holding(
        cls,
        settings: StartSettings,
        grid: str,
        fingerprint: str,
        weights: Mapping[str, np.ndarray],
        constants: Mapping[str, np.ndarray],
    ) -> "OpfStart":
        values = {**weights, **constants}
        layout = [(name, x.shape, x.dtype.name, name in weights) for name, x in values.items()]
        model = cls(settings, grid, fingerprint, layout)
        model.set_weights(list(values.values()))
        return model

    def arrays(self) -> dict[str, np.ndarray]:
        return {weight.name: weight.numpy() for weight in self.weights}

    def call(self, inputs: Mapping[str, Tensor]) -> Tensor:
        values = {weight.name: ops.convert_to_tensor(weight) for weight in self.weights}
        return forward(ops, ops.segment_sum, values, inputs["power"], inputs["off"])

    def compute_loss(
        self,
        x: Mapping[str, Tensor],
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """A batch may hold its own `targets`."""
        return super().compute_loss(x, x.get("targets", y), y_pred, sample_weight, training)

    def infer(self, graph: InteractionGraph, engine: str | None = None) -> np.ndarray:
        """The predicted state `[N, 4]` of this grid's graphs. Nothing checks it."""
        self.problem.check(graph)
        arrays = self.arrays()
        buses, ends = len(arrays["base_power"]) // 2, arrays["ends"]
        corners = graph.elements["ends"].corners
        if np.ptp(graph.sizes) or not np.array_equal(corners[: ends.size, 0], ends.ravel()):
            raise InputError(f"The network was trained on {self.grid}, and this is another grid.")
        nodes = graph.nodes.reshape(len(graph.sizes), graph.sizes[0], -1).astype(np.float32)
        power = nodes[:, :buses, DEMAND].reshape(len(nodes), -1)
        off = nodes[:, -ends.size :: 2, IS_OUT]
        points = self.serve({"power": power, "off": off})["point"]
        return state_from(graph, arrays["state_places"], ops.convert_to_numpy(points))

    def serving_inputs(self) -> Signature:
        sizes = {weight.name: weight.shape[0] for weight in self.weights}
        widths = {"power": sizes["base_power"], "off": sizes["ends"]}
        return {name: ((None, width), "float32") for name, width in widths.items()}

    def serve(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        values = {weight.name: weight for weight in self.weights}
        return {"point": self(inputs) * values["scales"] + values["centre"]}

    def get_config(self) -> dict[str, Any]:
        known = {"grid": self.grid, "fingerprint": self.fingerprint, "arrays": self.layout}
        return {"format_version": self.format_version, "settings": asdict(self.settings)} | known

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: object = None) -> "OpfStart":
        settings = StartSettings(**config["settings"])
        return cls(settings, config["grid"], config["fingerprint"], config["arrays"])


def absolute_error(ceilings: np.ndarray) -> Callable[[Tensor, Tensor], Tensor]:
    """NaN is no target. One past its column's ceiling asks only that the prediction be past it."""

    def loss(targets: Tensor, predictions: Tensor) -> Tensor:
        is_missing = ops.isnan(targets)
        targets = ops.where(is_missing, 0.0, targets)
        errors = predictions - ops.minimum(targets, ceilings)
        errors = ops.where(targets >= ceilings, ops.minimum(errors, 0.0), errors)
        return ops.mean(ops.where(is_missing, 0.0, ops.abs(errors)), axis=-1)

    return loss
