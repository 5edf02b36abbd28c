"""What training minimises: the discounted sum of equation 4, and its variants."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import keras
from keras import ops

from dss_tf.errors import InputError
from dss_tf.models import replicas
from dss_tf.tensor import Tensor

LOGARITHMS = ("graph", "batch", "none")
FLOOR = 1e-20  # Keeps the logarithm of an exact answer finite.


@keras.saving.register_keras_serializable("dss_tf")
@dataclass(frozen=True)
class Objective:
    """Pass it to `model.compile(objective=...)`.

    Attributes:
        discount: γ of equation 4.
        logarithm: "none" is equation 4 as printed, in which the first steps' large losses drown
            the last's. "graph" takes the logarithm of each graph's loss at each step, so that all
            count alike. "batch" takes it after the mean over graphs, which favours the hard ones.
            An energy that is negative has no logarithm, so each graph's is divided by its own size.
        proxy: use the squared distance to the batch's `references`, not the problem's loss.
        balanced: use the problem's `balanced_loss` in place of its `loss`, or for a proxy its
            `balanced_distance`.
    """

    discount: float = 0.9
    logarithm: str = "graph"
    proxy: bool = False
    balanced: bool = True

    def __post_init__(self) -> None:
        if self.logarithm not in LOGARITHMS:
            raise InputError(f"`logarithm` must be one of {LOGARITHMS}, not {self.logarithm!r}.")
        if not 0 <= self.discount <= 1:
            raise InputError(f"The discount must be from 0 to 1, not {self.discount}.")

    def __call__(self, losses: Tensor, graph_weights: Tensor | None = None) -> Tensor:
        """Reduce each graph's loss at each step, `[G, S]`, to a number."""
        steps = losses.shape[1]
        discounts = ops.convert_to_tensor(
            [self.discount**age for age in range(steps)][::-1], losses.dtype
        )

        weights = ops.ones_like(losses[:, :1]) if graph_weights is None else graph_weights
        weights = ops.cast(weights, losses.dtype)
        losses = ops.where(weights > 0, losses, 1)  # The padding's may be anything.
        shares = weights / replicas.total(ops.sum(weights))

        def over_graphs(values: Tensor) -> Tensor:
            return replicas.total(ops.sum(values * shares, axis=0))

        if self.logarithm == "none":
            return ops.sum(discounts * over_graphs(losses))
        is_energy = replicas.total(ops.sum(ops.cast(losses < 0, losses.dtype))) > 0
        positive, plain = ops.where(is_energy, 1, losses), ops.stop_gradient(losses)
        if self.logarithm == "graph":
            by_step = over_graphs(ops.log(positive + FLOOR))
        else:
            by_step = ops.log(over_graphs(positive) + FLOOR)
        # It has the energy's value, and like the logarithm a gradient with no units.
        relative = plain + (losses - plain) / (ops.max(ops.abs(plain), 1, keepdims=True) + FLOOR)
        by_step = ops.where(is_energy, over_graphs(relative), by_step)
        return ops.sum(discounts * by_step) / ops.sum(discounts)

    def get_config(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Objective":
        return cls(**config)
