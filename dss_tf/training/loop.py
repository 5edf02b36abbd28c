"""`dss train`: choose the model, its recipe and its data, and start or resume the run."""

from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from dss_tf.console import notes
from dss_tf.instances import Instances
from dss_tf.io.datasets import Dataset, problem_of, read_dataset
from dss_tf.io.models import load
from dss_tf.models.solver import DeepStatisticalSolver
from dss_tf.problems import problem_named
from dss_tf.training.batches import BatchStream
from dss_tf.training.recipe import Recipe, plan
from dss_tf.training.run import Run, refuse_changes, start_run, stored_run

SAMPLE_NODES = 100_000  # Of the training split for the normalisation, and of the validation split.


def train(
    data: str | PathLike[str],
    out: str | PathLike[str],
    preset: str = "fast",
    *,
    resume: bool = False,
    overwrite: bool = False,
    initial_model: str | PathLike[str] | None = None,
    engine: str | None = None,
    threads: int | None = None,
    **choices: Any,
) -> DeepStatisticalSolver:
    """Train on the folder `data`, write the run to `out`, and return its best model.

    `choices` are fields of `Settings` and `Recipe`, which override the preset. With `resume`
    the run in `out` continues with its stored settings.
    """
    if problem_of(data) == "alignment":  # Pairs of graphs, and not a `Problem`.
        from dss_tf.training.alignment import train_aligner

        options = dict(resume=resume, overwrite=overwrite, initial_model=initial_model)
        return train_aligner(Path(data), Path(out), **(options | choices))
    training, folder = read_dataset(data, "train"), Path(out)
    if resume:
        model, recipe = stored_run(folder, choices)
    else:
        model, recipe = _new_run(training, preset, initial_model, choices)
    model.compile(recipe.new_optimizer(), recipe.objective(), engine, threads)
    stream = BatchStream(model, training, recipe.batch_size, recipe.seed, recipe.fresh)
    held_out = read_dataset(data, "val")
    held_out.require(model.problem.name, references_for="--proxy" if recipe.proxy else None)
    validation = _sample(held_out, references=recipe.proxy)

    if not resume:
        start_run(model, recipe, folder, overwrite)
    run = Run(
        model, recipe, folder, lambda: _validation_loss(model, validation, recipe.proxy, threads)
    )
    notes.print(
        f"Training {model.count_params():,} weights for {model.problem.name} on the "
        f"{model.training_engine} engine, from update {run.progress.updates}, in batches of "
        f"{recipe.batch_size} {'fresh' if stream.resample else 'stored'} instances."
    )
    run.finish(stream)
    return load(folder)


def _sample(data: Dataset, references: bool) -> Instances:
    nodes = len(data.take([0], references=False).graph.nodes)
    return data.take(np.arange(min(len(data), max(1, SAMPLE_NODES // nodes))), references)


def _new_run(
    data: Dataset, preset: str, initial_model: str | PathLike[str] | None, choices: dict[str, Any]
) -> tuple[DeepStatisticalSolver, Recipe]:
    problem = problem_named(data.problem)
    settings, recipe = plan(problem, _sample(data, references=False).graph, preset, choices)
    if initial_model is not None:
        model = load(initial_model)
        refuse_changes(choices, asdict(model.settings), f"The model {initial_model}")
        return model, recipe
    model = DeepStatisticalSolver(problem, settings, recipe.seed)
    if recipe.xavier:
        rng = np.random.default_rng(recipe.seed)
        for block in model.blocks:
            block.initialise(rng, biases=True)
    return model, recipe


def _validation_loss(
    model: DeepStatisticalSolver, held_out: Instances, proxy: bool, threads: int | None
) -> float:
    """The last step's mean loss; for a proxy, its mean squared error in the output's scale."""
    graph = held_out.graph
    state = model.infer(graph, threads=threads)
    if proxy:
        return float(np.mean(((state - held_out.states) / model.settings.output_scale) ** 2))
    return float(model.problem.losses(state, graph).mean())
