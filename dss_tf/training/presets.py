"""A new model and its recipe, from a preset and the user's choices."""

import math
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypedDict

import numpy as np

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.models.refiner import Refiner, RefinerSettings
from dss_tf.models.settings import Settings
from dss_tf.models.solver import DeepStatisticalSolver
from dss_tf.models.stored import StoredModel
from dss_tf.problems import Problem
from dss_tf.training.recipe import BUDGETS, DEFAULT_MINUTES, Recipe

PRESETS = ("fast", "paper")
BATCH_NODES = 1000
SMALL_GRAPH = 30  # Nodes. Ten steps cross such a graph.
NETWORKS: dict[str, dict[str, Any]] = {
    "dss": {},
    "refiner": dict(steps=20, learning_rate=3e-3, discount=0.7, logarithm="graph"),
    "smoother": dict(
        steps=3, width=2, two_grid=True, learning_rate=5e-3, discount=0.3, logarithm="graph"
    ),
}


class Choices(TypedDict, total=False):
    """What overrides a preset. `Settings`, `RefinerSettings` and `Recipe` explain their fields."""

    network: str
    steps: int
    width: int
    depth: int
    activation: str | Callable
    alpha: float
    start: str | None
    constrain: bool
    rescale: bool
    edge_mean: tuple[float, ...]
    edge_std: tuple[float, ...]
    node_mean: tuple[float, ...]
    node_std: tuple[float, ...]
    node_mixing: tuple[tuple[float, ...], ...]
    offset: tuple[float, ...]
    output_scale: tuple[float, ...]
    cycles: int
    two_grid: bool
    learning_rate: float
    batch_size: int
    optimizer: str
    warmup: int
    hold: int | None
    decay: bool
    clip: float
    discount: float
    logarithm: str
    proxy: bool
    balanced: bool
    fresh: bool
    xavier: bool
    minutes: float | None
    cpu_minutes: float | None
    updates: int | None
    validate_every: int | None
    seed: int


def network_of(model: StoredModel) -> str:
    if isinstance(model, Refiner):
        return "smoother" if model.settings.two_grid else "refiner"
    return "dss"


def plan(
    problem: Problem,
    sample: InteractionGraph,
    preset: str,
    choices: dict[str, Any],
    kind: type[StoredModel] | None = None,
) -> tuple[StoredModel, Recipe]:
    """A preset for graphs like `sample`, overridden by any fields of the settings or recipe."""
    nodes = float(sample.sizes.mean())
    values: dict[str, Any] = {
        "steps": 10 if nodes <= SMALL_GRAPH else 30,
        "batch_size": 2 ** max(0, round(math.log2(BATCH_NODES / nodes))),
        "learning_rate": problem.learning_rate,
        "hold": problem.hold,
        "discount": problem.discount,
        "logarithm": problem.logarithm,
        "minutes": DEFAULT_MINUTES,
    }
    default = problem.network if kind is None else "refiner" if issubclass(kind, Refiner) else "dss"
    network = choices.get("network", default)
    base = DeepStatisticalSolver if network == "dss" else Refiner
    if kind is not None and not issubclass(kind, base):
        raise InputError(f"A {kind.__name__} is not a {network} network.")
    build: Callable[..., StoredModel] = kind or base
    if network not in NETWORKS:
        raise InputError(f"Unknown network {network!r}. The networks are {', '.join(NETWORKS)}.")
    if preset not in PRESETS:
        raise InputError(f"Unknown preset {preset!r}. The presets are {', '.join(PRESETS)}.")
    values |= NETWORKS[network]
    if preset == "paper":
        if network != "dss":
            raise InputError(f"The paper has no settings for a {network}.")
        values |= dict(optimizer="adam", warmup=0, decay=False, clip=1e-2, discount=0.9)
        values |= dict(logarithm="none", balanced=False, fresh=False, xavier=True, constrain=False)
        values |= problem.published_settings(nodes)
        values |= {"minutes": None} if "updates" in values else {}
        values |= dict(output_scale=(1.0,) * problem.state_features, rescale=False, hold=None)
    if choices.keys() & BUDGETS:
        values |= dict.fromkeys(BUDGETS)
    values |= {name: value for name, value in choices.items() if name != "network"}
    own = fields(Settings if network == "dss" else RefinerSettings)
    of_model = {field.name: values.pop(field.name) for field in own if field.name in values}
    if unknown := values.keys() - {field.name for field in fields(Recipe)}:
        raise InputError(
            f"Unknown training settings for a {network}: {', '.join(sorted(unknown))}."
        )
    recipe = Recipe(**values)
    if network != "dss":
        return build(problem, RefinerSettings(**of_model), recipe.seed), recipe
    settings = Settings(**of_model).scaled_for(problem, sample, whiten=preset != "paper")
    model = build(problem, settings, recipe.seed)
    if recipe.xavier:
        rng = np.random.default_rng(recipe.seed)
        for block in model.blocks:
            block.initialise(rng, biases=True)
    return model, recipe
