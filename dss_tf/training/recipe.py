"""How to train: the optimizer, its schedule, the objective and the budget."""

import math
from dataclasses import dataclass

import keras

from dss_tf.errors import InputError
from dss_tf.models.objective import Objective
from dss_tf.training.soap import Soap

BUDGETS = ("minutes", "cpu_minutes", "updates")
DEFAULT_MINUTES = 10.0


@dataclass(frozen=True)
class Recipe:
    """Training ends at the first of its budgets that runs out.

    Attributes:
        optimizer: "soap" or "adam".
        warmup: updates over which the rate rises. With `decay` it then falls linearly, to zero
            at the end of the budget.
        hold: updates after which the rate also falls as one over their root. At a steady rate the
            weights wander ever further, so that a long run would end worse than a short one.
        clip: the largest global norm of a gradient.
        fresh: draw new instances from the stored ones where the problem can.
        xavier: start as the authors do, with Xavier-normal weights and biases throughout.
        validate_every: updates between validations; by default 40 are spread over the run.
    """

    learning_rate: float = 3e-3
    batch_size: int = 2
    optimizer: str = "soap"
    warmup: int = 300
    decay: bool = True
    clip: float = 1.0
    discount: float = 0.9
    logarithm: str = "graph"
    proxy: bool = False
    balanced: bool = True
    fresh: bool = True
    xavier: bool = False
    minutes: float | None = None
    cpu_minutes: float | None = None
    updates: int | None = None
    validate_every: int | None = None
    seed: int = 0
    hold: int | None = None

    def __post_init__(self) -> None:
        for name in ("learning_rate", "batch_size", "clip", "hold", "validate_every", *BUDGETS):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"`{name}` must be positive and finite, not {value}.")
        if all(getattr(self, name) is None for name in BUDGETS):
            raise InputError(f"A recipe needs a budget: {', '.join(BUDGETS)}.")
        if self.optimizer not in ("soap", "adam"):
            raise InputError(f"The optimizer must be soap or adam, not {self.optimizer!r}.")
        self.objective()

    def objective(self) -> Objective:
        return Objective(self.discount, self.logarithm, self.proxy, self.balanced)

    def new_optimizer(self) -> keras.optimizers.Optimizer:
        if self.optimizer == "soap":
            return Soap(self.learning_rate, global_clipnorm=self.clip)
        return keras.optimizers.Adam(self.learning_rate, epsilon=1e-8, global_clipnorm=self.clip)

    def rate(self, update: int, progress: float) -> float:
        rising = min(1.0, (update + 1) / max(self.warmup, 1))
        falling = max(0.0, 1 - progress) if self.decay else 1.0
        calming = min(1.0, (self.hold or math.inf) / (update + 1)) ** 0.5
        return self.learning_rate * rising * falling * calming
