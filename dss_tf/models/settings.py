"""A solver's settings: all that defines it besides its weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.kernels.layout import Architecture, EngineSettings
from dss_tf.layers.step_mlp import activation_of
from dss_tf.problems import Problem

LIMITS = {"steps": 1000, "width": 512, "depth": 16, "cycles": 1000}


def check_counts(settings: object, names: tuple[str, ...]) -> None:
    for name in names:
        value, most = getattr(settings, name), LIMITS[name]
        if not isinstance(value, int) or not 1 <= value <= most:
            raise InputError(f"`{name}` must be a whole number from 1 to {most}, not {value!r}.")


@dataclass(frozen=True)
class Settings:
    """The defaults are the paper's Poisson architecture.

    Attributes:
        steps: k̄, the number of message passing steps.
        width: d, the size of H and of every hidden layer.
        depth: dense layers in each block; 2 means one hidden layer.
        activation: any of Keras's, or a function that is registered with Keras for saving.
        alpha: α of equation 68.
        start: the name of one of the problem's starts, which then replaces `offset`.
        constrain: let the problem overwrite the entries that the graph dictates.
        edge_mean, edge_std, node_mean, node_std: μ and σ of equations 70 and 71.
        node_mixing: a matrix that decorrelates the normalised B, for training. A voltage
            setpoint, say, is nearly a copy of the flag beside it, and the little that differs is
            what matters.
        offset, output_scale: the state is `offset + output_scale * decoded` (equation 69).
        rescale: where the problem can, bring each graph to one scale before the network, and undo
            that after it. The settings above are then of the rescaled graphs.
    """

    steps: int = 30
    width: int = 10
    depth: int = 2
    activation: str = "leaky_relu"
    alpha: float = 0.25
    start: str | None = None
    constrain: bool = True
    edge_mean: tuple[float, ...] | None = None
    edge_std: tuple[float, ...] | None = None
    node_mean: tuple[float, ...] | None = None
    node_std: tuple[float, ...] | None = None
    node_mixing: tuple[tuple[float, ...], ...] | None = None
    offset: tuple[float, ...] | None = None
    output_scale: tuple[float, ...] | None = None
    rescale: bool = True

    def __post_init__(self) -> None:
        check_counts(self, ("steps", "width", "depth"))
        object.__setattr__(self, "activation", _activation_name(self.activation))
        if not math.isfinite(self.alpha):
            raise InputError(f"`alpha` must be finite, not {self.alpha}.")

    def completed(self, problem: Problem) -> "Settings":
        """Check against the problem, and fill in what was left as None."""
        if self.start is not None and self.start not in problem.starts:
            known = ", ".join(problem.starts) or "none"
            raise InputError(
                f"The {problem.name} problem has no start {self.start!r}; it has: {known}."
            )
        defaults = {
            "edge_mean": (0.0,) * problem.edge_features,
            "edge_std": (1.0,) * problem.edge_features,
            "node_mean": (0.0,) * problem.network_features,
            "node_std": (1.0,) * problem.network_features,
            "offset": problem.offset(),
            "output_scale": (1.0,) * problem.state_features,
        }
        filled: dict[str, Any] = {"rescale": self.rescale and problem.can_rescale}
        for name, default in defaults.items():
            given = getattr(self, name)
            values = filled[name] = tuple(map(float, default if given is None else given))
            if len(values) != len(default) or not np.isfinite(values).all():
                raise InputError(f"`{name}` needs {len(default)} finite numbers, not {values}.")
            if name.endswith(("std", "scale")) and not all(values):
                raise InputError(f"`{name}` must not hold a zero: {values}.")
        if self.node_mixing is not None:
            if np.shape(self.node_mixing) != (problem.network_features,) * 2:
                raise InputError("`node_mixing` must be square, with a row for each node feature.")
            filled["node_mixing"] = tuple(tuple(map(float, row)) for row in self.node_mixing)
        return replace(self, **filled)

    def scaled_for(
        self, problem: Problem, sample: InteractionGraph, whiten: bool = True
    ) -> "Settings":
        """Fill in the normalisation for graphs like `sample`. No label is needed."""
        problem.check(sample)
        if self.rescale and problem.can_rescale:
            sample = sample.seen_as(*problem.rescaled(sample)[:2])
        statistics: dict[str, Any] = {"output_scale": problem.output_scale(sample, self.start)}
        sample = problem.network_view(sample)
        for name, features in (("edge", sample.edges), ("node", sample.nodes)):
            if len(features):
                constant = np.ptp(features, axis=0) == 0
                statistics[f"{name}_mean"] = tuple(features.mean(axis=0))
                statistics[f"{name}_std"] = tuple(np.where(constant, 1, features.std(axis=0)))
        if whiten:
            statistics["node_mixing"] = _whitening(sample.nodes / statistics["node_std"])
        missing = {name: value for name, value in statistics.items() if getattr(self, name) is None}
        return replace(self, **missing).completed(problem)

    def network(self, problem: Problem) -> EngineSettings:
        """The fused engine's view of completed settings."""
        counts = (problem.edge_features, problem.network_features, problem.state_features)
        means = np.concatenate([np.asarray(self.edge_mean), np.asarray(self.node_mean)])
        spreads = np.concatenate([np.asarray(self.edge_std), np.asarray(self.node_std)])
        return EngineSettings(
            Architecture(self.width, self.depth, self.activation, *counts),
            self.alpha,
            np.stack([means, 1 / spreads]),
            None if self.node_mixing is None else np.asarray(self.node_mixing, np.float32),
            np.asarray(self.output_scale, np.float32),
        )


def _activation_name(activation: str | Callable) -> str:
    """Files hold no code, so an activation must have a name that finds it again."""
    name: object = activation
    if callable(activation) and hasattr(activation, "__name__"):
        name = keras.saving.get_registered_name(activation)
        is_ours = getattr(keras.activations, str(name), None) is activation
        name = name if is_ours or keras.saving.get_registered_object(name) is activation else None
    try:
        function = activation_of(name) if isinstance(name, str) else None
    except ValueError:
        function = None
    if function is None or function is keras.activations.glu:
        raise InputError(
            "The activation must keep the width, and be one of Keras's or a function marked with "
            f"`keras.saving.register_keras_serializable`. {activation!r} is not."
        )
    return str(name)


def _whitening(features: np.ndarray) -> np.ndarray:
    """The inverse square root of the covariance, leaving alone directions that do not vary."""
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(features.T, bias=True)))
    return directions / np.sqrt(np.where(variances > 1e-6, variances, 1)) @ directions.T
