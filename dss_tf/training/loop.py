"""`dss train`: updates within a budget, with validation and checkpoints."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from dss_tf.console import notes, progress_bar
from dss_tf.errors import InputError, TrainingDiverged
from dss_tf.instances import Instances
from dss_tf.io.datasets import Dataset, read_dataset
from dss_tf.io.models import BEST_MODEL, load, save
from dss_tf.models import backend
from dss_tf.models.settings import Settings
from dss_tf.models.solver import DeepStatisticalSolver
from dss_tf.problems import problem_named
from dss_tf.training import checkpoints
from dss_tf.training.batches import Batch, BatchStream
from dss_tf.training.checkpoints import Progress
from dss_tf.training.recipe import Recipe, plan

ROUND = 10  # Updates between changes of the rate and looks at the loss.
VALIDATIONS = 40
CHECKPOINT_SECONDS = 120  # The most that a kill can lose.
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
    training, folder = read_dataset(data, "train"), Path(out)
    if resume:
        model, recipe = _stored_run(folder, choices)
    else:
        model, recipe = _new_run(training, preset, initial_model, choices)
    model.compile(recipe.new_optimizer(), recipe.objective(), engine, threads)
    model.optimizer.build(model.trainable_weights)
    stream = BatchStream(model, training, recipe.batch_size, recipe.seed, recipe.fresh)
    held_out = read_dataset(data, "val")
    held_out.require(model.problem.name, references_for="--proxy" if recipe.proxy else None)
    validation = _sample(held_out, references=recipe.proxy)

    if not resume:
        parts = {"settings": asdict(model.settings), "recipe": asdict(recipe)}
        checkpoints.start_run(folder, {"problem": model.problem.name} | parts, overwrite)
    progress = checkpoints.restore_checkpoint(folder, model)
    run = _Run(model, recipe, folder, progress, validation, threads)
    notes.print(
        f"Training {model.count_params():,} weights for {model.problem.name} on the "
        f"{model.training_engine} engine, from update {progress.updates}, in batches of "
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
        _refuse_changes(choices, asdict(model.settings), f"The model {initial_model}")
        return model, recipe
    model = DeepStatisticalSolver(problem, settings, recipe.seed)
    if recipe.xavier:
        rng = np.random.default_rng(recipe.seed)
        for block in model.blocks:
            block.initialise(rng, biases=True)
    return model, recipe


def _stored_run(folder: Path, choices: dict[str, Any]) -> tuple[DeepStatisticalSolver, Recipe]:
    stored = checkpoints.read_plan(folder)
    try:
        settings, recipe = Settings(**stored["settings"]), Recipe(**stored["recipe"])
        model = DeepStatisticalSolver(stored["problem"], settings, recipe.seed)
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder / checkpoints.PLAN} is damaged: {error!r}") from error
    _refuse_changes(choices, asdict(model.settings) | asdict(recipe), f"The run in {folder}")
    return model, recipe


def _refuse_changes(choices: dict[str, Any], stored: dict[str, Any], owner: str) -> None:
    for name in choices.keys() & stored.keys():
        if choices[name] != stored[name]:
            raise InputError(
                f"{owner} has {name} = {stored[name]}, which cannot become {choices[name]}."
            )


def stepper(model: DeepStatisticalSolver, example: Batch) -> Callable[[Iterable[Batch]], float]:
    """A function that updates a compiled model once for each batch, and returns the mean loss."""
    if not backend.ON_TENSORFLOW:
        return lambda batches: _fit(model, list(batches))
    import tensorflow as tf

    step = tf.function(
        model.train_step,
        input_signature=[backend.signature_of(example)],
        jit_compile=bool(model.jit_compile),
        autograph=False,
    )

    @backend.full_precision()
    def run(batches: Iterable[Batch]) -> float:
        model.reset_metrics()
        return float([step(batch) for batch in batches][-1]["loss"])

    return run


def _fit(model: DeepStatisticalSolver, batches: list[Batch]) -> float:
    with backend.full_precision():
        inputs = ((batch,) for batch in batches)
        history = model.fit(inputs, steps_per_epoch=len(batches), shuffle=False, verbose=0)
    return float(history.history["loss"][0])


class _Run:
    def __init__(
        self,
        model: DeepStatisticalSolver,
        recipe: Recipe,
        folder: Path,
        progress: Progress,
        validation: Instances,
        threads: int | None,
    ) -> None:
        self.model, self.recipe, self.folder = model, recipe, folder
        self.progress, self.validation, self.threads = progress, validation, threads
        self._origin = (
            time.monotonic() - progress.seconds,
            time.process_time() - progress.cpu_seconds,
        )

    def finish(self, stream: BatchStream) -> None:
        progress, recipe = self.progress, self.recipe
        if not progress.history:
            self._record([math.nan])
        update = stepper(self.model, next(stream.starting_at(0)))
        batches = stream.starting_at(progress.updates)
        recent: list[float] = []
        with progress_bar() as bar:
            task = bar.add_task("Training", total=1)
            while (done := self._done()) < 1:
                count = self._round_length()
                self.model.optimizer.learning_rate = recipe.rate(
                    progress.updates + count // 2, done
                )
                recent.append(self._finite(update(islice(batches, count))))
                progress.updates += count
                progress.seconds = time.monotonic() - self._origin[0]
                progress.cpu_seconds = time.process_time() - self._origin[1]
                if self._is_due():
                    self._record(recent)
                    recent = []
                label = f"Update {progress.updates}, best validation loss {progress.best_loss:.2e}"
                bar.update(task, completed=self._done(), description=label)

    def _done(self) -> float:
        """The share of the budget that is spent."""
        progress, recipe = self.progress, self.recipe
        spent = (progress.updates, progress.seconds / 60, progress.cpu_seconds / 60)
        budgets = (recipe.updates, recipe.minutes, recipe.cpu_minutes)
        return max(used / budget for used, budget in zip(spent, budgets, strict=True) if budget)

    def _round_length(self) -> int:
        updates, recipe = self.progress.updates, self.recipe
        periods = (ROUND, recipe.updates, recipe.validate_every)
        return min(period - updates % period for period in periods if period)

    def _is_due(self) -> bool:
        last, every = self.progress.history[-1], self.recipe.validate_every
        if self._done() >= 1 or self.progress.seconds - last["seconds"] >= CHECKPOINT_SECONDS:
            return True
        if every:
            return self.progress.updates % every == 0
        return self._done() - last["budget_spent"] >= 1 / VALIDATIONS

    def _record(self, objectives: list[float]) -> None:
        progress, loss = self.progress, self._finite(self._validation_loss())
        if loss < progress.best_loss:
            save(self.model, self.folder / BEST_MODEL)
        progress.history.append(
            {
                "updates": progress.updates,
                "samples": progress.updates * self.recipe.batch_size,
                "seconds": progress.seconds,
                "cpu_seconds": progress.cpu_seconds,
                "budget_spent": self._done(),
                "objective": float(np.mean(objectives)),
                "validation_loss": loss,
            }
        )
        checkpoints.save_checkpoint(self.folder, self.model, progress)
        if not notes.is_terminal:  # The bar is not drawn in a log.
            notes.print(
                f"{self._done():4.0%}  update {progress.updates}  validation loss {loss:.3e}"
            )

    def _validation_loss(self) -> float:
        """The last step's mean loss; for a proxy, its mean squared error in the output's scale."""
        model, graph = self.model, self.validation.graph
        state = model.infer(graph, threads=self.threads)
        if self.recipe.proxy:
            return float(
                np.mean(((state - self.validation.states) / model.settings.output_scale) ** 2)
            )
        return float(model.problem.losses(state, graph).mean())

    def _finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            kept = self.progress.history[-1]["updates"] if self.progress.history else None
            raise TrainingDiverged(
                f"The loss became {loss} after update {self.progress.updates}. "
                + ("" if kept is None else f"{self.folder} keeps the checkpoint of update {kept}. ")
                + "Try a lower --learning-rate."
            )
        return loss
