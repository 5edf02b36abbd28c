"""Train a network to start a grid's optimal power flows."""

import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import cast

import numpy as np

from dss_tf._support.files.atomic import require_free
from dss_tf._support.files.ownership import PLAN
from dss_tf._support.simd.threads import thread_count
from dss_tf.console import notes
from dss_tf.errors import InputError
from dss_tf.models.opf_start import OpfStart, absolute_error
from dss_tf.power.opf.sampling import Sampler, Spread
from dss_tf.power.opf.solver import OpfSolver
from dss_tf.power.opf.starts.encoding import fingerprint
from dss_tf.power.opf.starts.network import StartSettings, constants_of, first_weights
from dss_tf.power.opf.starts.selection import BARRIERS
from dss_tf.power.opf.starts.targets import Targets, TargetStream
from dss_tf.power.read.grids import GridLike
from dss_tf.power.read.opf.grids import open_economics
from dss_tf.training.checkpoints import read_plan
from dss_tf.training.recipe import DEFAULT_MINUTES, Recipe
from dss_tf.training.run import Launch

LARGE = 500  # Nodes. Above it, a Newton step from a rough prediction leads away from the optimum.


def train_opf(
    grid: GridLike,
    out: str | os.PathLike[str],
    *,
    network: str = "dense",
    labels: bool | None = None,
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
        network: "dense", or "graph", which passes messages along the branches and is slower.
        labels: learn from solved cases, and not from the residual of the optimality conditions.
            By default, only on a grid of more than 500 buses, which needs them.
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
    launch = Launch(Path(out), resume, overwrite, [grid])
    if minutes is None and cpu_minutes is None and updates is None:
        minutes = DEFAULT_MINUTES
    settings = StartSettings(network, steps, width)
    spread = Spread(*load_factors, load_noise, outage_share)
    if not resume:
        require_free(launch.folder, overwrite, PLAN, [grid])  # Before the work of preparing.
    solver = OpfSolver(open_economics(grid), threads=thread_count(threads))
    recipe = Recipe(
        learning_rate,
        batch_size,
        warmup=100,
        proxy=solver.nodes > LARGE if labels is None else labels,
        minutes=minutes,
        cpu_minutes=cpu_minutes,
        updates=updates,
        seed=seed,
    )
    if resume:
        settings, spread, recipe = _stored(launch.folder, solver)

    sampler, rng = Sampler(solver, spread), np.random.default_rng(recipe.seed)
    constants = constants_of(solver, solver.builder.nodes[sampler.targets[:, 0]])
    targets, began = Targets(sampler, constants, recipe.proxy), time.process_time()
    if recipe.proxy and solver.nodes > LARGE:
        targets.add_basis(rng)
    preparing = time.process_time() - began
    weights = first_weights(settings, constants, spread.outages > 0, rng)
    name = solver.economics.grid.name
    model = OpfStart.holding(settings, name, fingerprint(solver), weights, constants)
    model.compile(recipe.new_optimizer(), absolute_error(targets.ceilings), jit_compile=True)
    held_out, cold = targets.feasible_cases(np.random.default_rng([recipe.seed, 0, 1]))

    def validate() -> float:
        """The mean iterations from the prediction. At the end, the best barrier is kept."""
        iterations, barrier = min(
            (targets.iterations(held_out, model.predict_on_batch, x), x)
            for x in (BARRIERS if run.spent() >= 1 else [1e-4])
        )
        next(x for x in model.weights if x.name == "barrier").assign([barrier])
        return iterations

    run = launch.start(model, recipe, validate, spread=asdict(spread))
    run.progress.cpu_seconds = run.progress.cpu_seconds or preparing
    notes.print(f"The validation loss is the iterations a case. From cold, they are {cold:.2f}.")
    stream = TargetStream(
        targets, model.predict_on_batch, run.spent, recipe.batch_size, recipe.seed
    )
    return cast(OpfStart, run.finish(stream))


def _stored(folder: Path, solver: OpfSolver) -> tuple[StartSettings, Spread, Recipe]:
    plan = read_plan(folder)
    if plan.get("model") != OpfStart.__name__:
        raise InputError(f"{folder} is not a run of `dss train --opf`.")
    if (config := plan["config"])["fingerprint"] != fingerprint(solver):
        raise InputError(f"{folder} was trained on another grid: {config['grid']}.")
    return StartSettings(**config["settings"]), Spread(**plan["spread"]), Recipe(**plan["recipe"])
