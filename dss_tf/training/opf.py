"""Train a network to start a grid's optimal power flows."""

import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from dss_tf._support.files.atomic import require_free
from dss_tf._support.files.ownership import PLAN
from dss_tf._support.simd.threads import thread_count
from dss_tf.console import notes
from dss_tf.errors import InputError
from dss_tf.io.models import BEST_MODEL, save
from dss_tf.models.opf_start import OpfStart
from dss_tf.power.opf.sampling import Sampler, Spread
from dss_tf.power.opf.solver import OpfSolver
from dss_tf.power.opf.starts.encoding import fingerprint
from dss_tf.power.opf.starts.network import StartSettings, constants_of, first_weights
from dss_tf.power.opf.starts.selection import BARRIERS
from dss_tf.power.opf.starts.targets import Targets
from dss_tf.power.read.grids import GridLike
from dss_tf.power.read.opf.grids import open_economics
from dss_tf.training.checkpoints import (
    Progress,
    read_plan,
    restore_checkpoint,
    save_checkpoint,
    write_plan,
)
from dss_tf.training.moving_targets import Replay, absolute_error, follow_targets
from dss_tf.training.recipe import DEFAULT_MINUTES, Recipe

SAMPLE_NODES = 2**15  # Cases × nodes, at a time and for validation.
LABELS_KEPT = 2**27  # Numbers. A label stays right, while a Newton step is soon outdated.
LARGE, BASIS_CASES = 500, 1536  # With labels and more nodes than this, the outputs have a basis.
STEPS_KEPT = 8  # Batches.


def train_opf(
    grid: GridLike,
    out: str | os.PathLike[str],
    *,
    network: str = "graph",
    labels: bool = False,
    minutes: float | None = None,
    cpu_minutes: float | None = None,
    updates: int | None = None,
    load_factors: tuple[float, float] = (0.8, 1.1),
    load_noise: float = 0.2,
    outage_share: float = 0.5,
    steps: int = 3,
    width: int = 128,
    learning_rate: float = 4e-3,
    batch_size: int = 128,
    seed: int = 0,
    threads: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> OpfStart:
    """Train a start for `solve_opf`, on random scenarios around the grid's own loads.

    Parameters:
        grid: as for `solve_opf`. The network serves that grid alone, with its outages.
        out: the run's folder, which `solve_opf(..., start=out)` takes.
        network: "graph", which passes messages along the branches, or "dense", which is faster.
        labels: learn from solved cases, and not from the residual of the optimality conditions.
        minutes, cpu_minutes, updates: training ends with the first that runs out; 10 minutes
            without any.
        load_factors: the range of the factor that all loads of a scenario share.
        load_noise: each P and Q also has its own factor, from 1 − noise to 1 + noise.
        outage_share: of the scenarios, those with one branch out.
        steps, width: the network's depth, and the size of its state for the whole grid.
        resume: continue the run in `out`, with its own settings and budget.

    Returns:
        The trained model.

    Example:
        >>> model = dss_tf.train_opf("case14", "run", minutes=1)  # doctest: +SKIP
        >>> dss_tf.solve_opf("case14", outages="n-1", start=model)  # doctest: +SKIP
    """
    out, is_timed = Path(out), cpu_minutes is None and updates is None
    minutes = DEFAULT_MINUTES if minutes is None and is_timed else minutes
    budgets: dict[str, Any] = {"minutes": minutes, "cpu_minutes": cpu_minutes, "updates": updates}
    recipe = Recipe(learning_rate, batch_size, warmup=100, proxy=labels, seed=seed, **budgets)
    settings = StartSettings(network, steps, width)
    spread = Spread(*load_factors, load_noise, outage_share)
    if resume:
        plan = read_plan(out)
        if plan.get("model") != OpfStart.__name__:
            raise InputError(f"{out} is not a run of `dss train --opf`.")
        recipe, spread = Recipe(**plan["recipe"]), Spread(**plan["spread"])
        settings = StartSettings(**plan["config"]["settings"])
    else:
        require_free(out, overwrite, PLAN, [grid])

    solver = OpfSolver(open_economics(grid), threads=thread_count(threads))
    sampler, name = Sampler(solver, spread), solver.economics.grid.name
    constants = constants_of(solver, solver.builder.nodes[sampler.targets[:, 0]])
    lessons, rng = Targets(sampler, constants, recipe.proxy), np.random.default_rng(recipe.seed)
    began = time.process_time()
    if recipe.proxy and len(solver.indexing.order) > LARGE:
        lessons.add_basis(BASIS_CASES, rng)
    preparing = time.process_time() - began
    weights = first_weights(settings, constants, spread.outages > 0, rng)
    model = OpfStart.holding(settings, name, fingerprint(solver), weights, constants)
    model.compile(recipe.new_optimizer(), absolute_error(lessons.ceilings), jit_compile=True)
    model.optimizer.build(model.trainable_weights)
    if not resume:
        plan = {"model": OpfStart.__name__, "config": model.get_config(), "recipe": asdict(recipe)}
        write_plan(out, plan | {"spread": asdict(spread)}, overwrite)
    elif plan["config"]["fingerprint"] != model.fingerprint:
        raise InputError(f"{out} was trained on another grid: {plan['config']['grid']}.")
    progress = restore_checkpoint(out, model)
    progress.cpu_seconds = progress.cpu_seconds or preparing
    _run(model, lessons, recipe, progress, out)
    return model


def _run(model: OpfStart, lessons: Targets, recipe: Recipe, progress: Progress, out: Path) -> None:
    count = int(np.clip(SAMPLE_NODES // len(lessons.solver.indexing.order), 64, 256))
    held_out, cold = lessons.feasible_cases(count, np.random.default_rng([recipe.seed, 0, 1]))
    rng, predict = np.random.default_rng([recipe.seed, progress.updates, 2]), model.predict_on_batch
    kept = LABELS_KEPT // len(lessons.ceilings) if recipe.proxy else STEPS_KEPT * recipe.batch_size
    rows = follow_targets(
        model,
        lambda spent: lessons.draw(count, predict, spent, rng),
        recipe,
        Replay(max(kept, count)),
        # A label costs several factorisations, and more so on a large grid.
        max(4.0, len(lessons.solver.indexing.order) / 40) if recipe.proxy else 2.0,
        progress,
    )
    for row in rows:
        tried = BARRIERS if row["budget_spent"] >= 1 else (1e-4,)
        iterations, barrier = min((lessons.iterations(held_out, predict, x), x) for x in tried)
        next(x for x in model.weights if x.name == "barrier").assign([barrier])
        progress.history.append(row | {"validation_loss": iterations})
        save(model, out / BEST_MODEL)
        save_checkpoint(out, model, progress)
        notes.print(
            f"{min(1, row['budget_spent']):4.0%}  {progress.updates:,} updates, "
            f"{iterations:.2f} iterations a case against {cold:.2f} cold"
        )
