"""How to train: our recipe, and the authors' own settings."""

import math
from dataclasses import dataclass, fields
from typing import Any

import keras

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.models.objective import Objective
from dss_tf.models.settings import Settings
from dss_tf.problems import Problem
from dss_tf.training.soap import Soap

PRESETS = ("fast", "paper")
BUDGETS = ("minutes", "cpu_minutes", "updates")
DEFAULT_MINUTES = 10.0
BATCH_NODES = 1000
SMALL_GRAPH = 30  # Nodes. Ten steps cross such a graph.


@dataclass(frozen=True)
class Recipe:
    """Training ends at the first of its budgets that runs out.

    Attributes:
        optimizer: "soap" or "adam".
        warmup: updates over which the rate rises. With `decay` it then falls linearly, to zero
            at the end of the budget.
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

    def __post_init__(self) -> None:
        for name in ("learning_rate", "batch_size", "clip", "validate_every", *BUDGETS):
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
        return self.learning_rate * rising * (max(0.0, 1 - progress) if self.decay else 1.0)


def plan(
    problem: Problem, sample: InteractionGraph, preset: str, choices: dict[str, Any]
) -> tuple[Settings, Recipe]:
    """A preset for graphs like `sample`, overridden by any fields of `Settings` or `Recipe`."""
    nodes = float(sample.sizes.mean())
    values: dict[str, Any] = {
        "steps": 10 if nodes <= SMALL_GRAPH else 30,
        "batch_size": 2 ** max(0, round(math.log2(BATCH_NODES / nodes))),
        "learning_rate": problem.learning_rate,
        "discount": problem.discount,
        "logarithm": problem.logarithm,
        "minutes": DEFAULT_MINUTES,
    }
    if preset == "paper":
        values |= dict(optimizer="adam", warmup=0, decay=False, clip=1e-2, discount=0.9)
        values |= dict(logarithm="none", balanced=False, fresh=False, xavier=True, constrain=False)
        values |= problem.published_settings(nodes)
        values |= {"minutes": None} if "updates" in values else {}
        values |= {"output_scale": (1.0,) * problem.state_features}
    elif preset not in PRESETS:
        raise InputError(f"Unknown preset {preset!r}. The presets are {', '.join(PRESETS)}.")
    if choices.keys() & BUDGETS:
        values |= dict.fromkeys(BUDGETS)
    values |= choices
    of_model = {
        field.name: values.pop(field.name) for field in fields(Settings) if field.name in values
    }
    unknown = values.keys() - {field.name for field in fields(Recipe)}
    if unknown:
        raise InputError(f"Unknown training settings: {', '.join(sorted(unknown))}.")
    return Settings(**of_model).scaled_for(problem, sample, whiten=preset != "paper"), Recipe(
        **values
    )
