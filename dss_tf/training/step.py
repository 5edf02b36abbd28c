"""Fit the learned step to a family of instances, on the count of its factorisations. No labels."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from dss_tf.console import progress_bar
from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.io.models import BEST_MODEL, save
from dss_tf.models.step import Step, Weights
from dss_tf.newton.derivatives import Derivatives
from dss_tf.newton.lockstep import Solving, run_in_lockstep
from dss_tf.newton.method import Newton
from dss_tf.newton.solve import first_states
from dss_tf.newton.system import Point, System
from dss_tf.newton.terms.step import descend, shipped_weights
from dss_tf.problems import Problem
from dss_tf.training.evolution import Arrays, evolve
from dss_tf.training.run import Launch

TOL, MOST = 1e-8, 40  # Factorisations of a trial.
SETTINGS = {"network", "width", "minutes", "cpu_minutes", "updates", "seed"}
Task = tuple[System, Point]


def tasks_of(problem: Problem, graphs: Sequence[InteractionGraph]) -> list[Task]:
    """Each graph after its first Newton step, if there is more to do."""
    derivatives, starts = Derivatives(problem), first_states(problem, None, list(graphs))
    systems = [System(derivatives, graph) for graph in graphs]
    solves = [
        Newton(system, TOL).solve(start, 1) for system, start in zip(systems, starts, strict=True)
    ]
    outcomes = run_in_lockstep(derivatives, graphs, solves)
    pairs = zip(systems, outcomes, strict=True)
    if not (
        tasks := [(x, own.point) for x, own in pairs if x.is_nonlinear_sum and own.point.is_finite]
    ):
        raise InputError(
            f"The {problem.name} problem has no step to learn: its loss must be a sum of small "
            "terms, not all quadratic, and `constrain` may only fix entries."
        )
    return tasks


def score(task: Task, weights: Arrays) -> float:
    """The logarithm of the count, made smooth by where the error crosses the tolerance."""
    system, point = task
    solving: Solving = descend(system, point, Weights(*weights), TOL, MOST)
    ((_, count, (before, error)),) = run_in_lockstep(system.derivatives, [system.graph], [solving])
    return float(
        np.log(1 + count + error / max(before - error, 1e-9) if error <= 0 else MOST + 1.5 * error)
    )


def fit(
    tasks: Sequence[Task], validation: Sequence[Task], first: Weights, choices: Mapping[str, Any]
) -> Step:
    """It keeps the weights that do best on the `validation` tasks, which may be the `first`."""
    rng = np.random.default_rng(int(choices.get("seed") or 0))
    weights = Weights.zeros(int(choices.get("width") or 0))
    weights.to_hidden[:], weights.biases[:], weights.damping[:] = (
        rng.normal(0, 0.4, weights.to_hidden.shape),
        *first[2:],
    )
    clocks = {"minutes": time.perf_counter, "cpu_minutes": time.process_time}
    budgets = {x: choices[x] for x in (*clocks, "updates") if choices.get(x) is not None} or {
        "cpu_minutes": 2
    }
    if not all(x > 0 for x in budgets.values()):
        raise InputError(f"The budget must be positive: {budgets}.")
    began = {name: clock() for name, clock in clocks.items()}
    odds = np.array([x.free.size**-0.5 for x, _ in tasks])

    def spent(updates: int) -> float:
        used = {name: (clock() - began[name]) / 60 for name, clock in clocks.items()} | {
            "updates": updates
        }
        bar.update(
            line, completed=(share := max(used[name] / most for name, most in budgets.items()))
        )
        return share

    def draw() -> partial[float]:
        return partial(score, tasks[rng.choice(len(tasks), p=odds / odds.sum())])

    with progress_bar() as bar:
        line = bar.add_task("Training the step", total=1)
        history = [
            weights,
            *(x for x, _ in evolve(draw, weights, list(map(np.ones_like, weights)), spent, rng)),
        ]
    candidates = [history[x * (len(history) - 1) // 4] for x in (4, 3, 2, 0)]
    (model := Step(len(weights.to_hidden))).set_weights(
        list(min(candidates, key=lambda x: sum(score(task, x) for task in validation)))
    )
    return model


def train_step(
    problem: Problem,
    splits: Sequence[InteractionGraph],
    launch: Launch,
    choices: Mapping[str, Any],
) -> Step:
    if others := sorted(choices.keys() - SETTINGS):
        raise InputError(f"These settings do not apply to a step: {', '.join(others)}.")
    tasks, validation = (tasks_of(problem, problem.adopt(x).split()) for x in splits)
    launch.write_plan({"model": Step.__name__, "problem": problem.name, "recipe": dict(choices)})
    save(model := fit(tasks, validation, shipped_weights(), choices), launch.folder / BEST_MODEL)
    return model
