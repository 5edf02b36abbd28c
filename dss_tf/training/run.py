"""A run: updates within a budget, with validation and checkpoints, for any of our models."""

import json
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Protocol

import keras
import numpy as np

from dss_tf._support.files.atomic import require_free
from dss_tf._support.files.keras_weights import read_weights
from dss_tf.console import notes, progress_bar
from dss_tf.errors import InputError, TrainingDiverged
from dss_tf.io.models import BEST_MODEL, load, save
from dss_tf.models import backend
from dss_tf.models.graph_model import GraphModel
from dss_tf.models.stored import StoredModel, model_class
from dss_tf.training import checkpoints
from dss_tf.training.batches import Batch
from dss_tf.training.distribution import ALONE, Workers
from dss_tf.training.recipe import Recipe

ROUND = 10  # Updates between changes of the rate and looks at the loss.
VALIDATIONS = 40
CHECKPOINT_SECONDS = 120  # The most that a kill can lose.
OWN_SCHEDULE = "The recipe sets the learning rate, so no callback may. For that, use `model.fit`."


class Stream(Protocol):
    def starting_at(self, number: int, shard: slice = ...) -> Iterator[Batch]:
        """Endless batches, or a shard of each. Only their first axes may differ."""


@dataclass(frozen=True)
class Launch:
    """How a run begins, whatever its model. Call `model_and_recipe`, compile, and then `start`."""

    folder: Path
    resume: bool = False
    overwrite: bool = False
    inputs: Sequence[object] = ()  # Paths that `overwrite` must not replace.
    workers: Workers = ALONE
    own: StoredModel | type[StoredModel] | None = None  # A user's model, or its class.
    callbacks: Sequence[keras.callbacks.Callback] = ()

    def model_and_recipe(
        self, choices: Mapping[str, object], new: Callable[[], tuple[StoredModel, Recipe]]
    ) -> tuple[StoredModel, Recipe]:
        """The stored ones, which `choices` may only repeat, or else `new` ones."""
        with self.workers.scope():
            if self.resume:
                return self._stored(choices)
            model, recipe = new()
        size = self.workers.batch_size(recipe.batch_size, "batch_size" in choices)
        return model, replace(recipe, batch_size=size)

    def start(
        self, model: StoredModel, recipe: Recipe, validate: Callable[[], float], **more: object
    ) -> "Run":
        """`more` is stored in a new run's plan."""
        if not self.resume:
            plan = {"model": type(model).__name__, "config": model.get_config()}
            self.write_plan(plan | {"recipe": asdict(recipe)} | more)
        return Run(model, recipe, validate, self)

    def write_plan(self, plan: dict[str, object]) -> None:
        folder, workers = self.folder, self.workers
        require_free(folder, self.overwrite, checkpoints.PLAN, self.inputs)  # All stop, or none.
        workers.of_each(0)
        if workers.is_chief:
            checkpoints.write_plan(folder, plan, self.overwrite)
        workers.of_each(0)
        if not workers.of_each((folder / checkpoints.PLAN).exists()).all():
            raise InputError(
                f"Every worker must see the folder {folder}: use a shared file system."
            )

    def _stored(self, choices: Mapping[str, object]) -> tuple[StoredModel, Recipe]:
        plan, owner = checkpoints.read_plan(self.folder), f"The run in {self.folder}"
        try:
            if self.own is None or isinstance(self.own, type):
                model = (self.own or model_class(plan["model"])).from_config(plan["config"])
            else:
                model = self.own
            given = json.loads(json.dumps(settings_of(model))) | {"model": type(model).__name__}
            stored = plan["config"].get("settings", plan["config"]) | {"model": plan["model"]}
            refuse_changes(given, stored, owner)
            recipe = Recipe(**plan["recipe"])
        except (KeyError, TypeError) as error:
            raise InputError(f"{self.folder / checkpoints.PLAN} is damaged: {error!r}") from error
        refuse_changes(choices, settings_of(model) | asdict(recipe), owner)
        return model, recipe


def settings_of(model: StoredModel) -> dict[str, object]:
    config = model.get_config()
    return config.get("settings", config)


def refuse_changes(choices: Mapping[str, object], stored: Mapping[str, object], owner: str) -> None:
    for name in choices.keys() & stored.keys():
        if choices[name] != stored[name]:
            raise InputError(
                f"{owner} has {name} = {stored[name]}, which cannot become {choices[name]}."
            )


def stepper(model: StoredModel, example: Batch, workers: Workers = ALONE) -> Callable[..., float]:
    """A function that updates a compiled model once for each batch, and returns the mean loss.

    It takes some batches, or under a strategy as many shards for each of this worker's replicas.
    """
    if not backend.ON_TENSORFLOW:
        return lambda batches: _fit(model, list(batches))
    import tensorflow as tf

    from dss_tf.training.host_updates import HostUpdates, runs_on_host

    if not workers.strategy and runs_on_host(model, example):
        return HostUpdates(model, example)
    signature = backend.signature_of(example)
    if workers.strategy:
        step = workers.step(model.train_step, signature)
    else:
        step = tf.function(
            model.train_step,
            input_signature=[signature],
            jit_compile=bool(model.jit_compile),
            autograph=False,
        )

    @backend.full_precision()
    def run(*shards: Iterable[Batch]) -> float:
        model.reset_metrics()
        return float([step(*own) for own in zip(*shards, strict=True)][-1]["loss"])

    return run


def _fit(model: StoredModel, batches: list[Batch]) -> float:
    with backend.full_precision():
        inputs = ((batch,) for batch in batches)
        history = model.fit(inputs, steps_per_epoch=len(batches), shuffle=False, verbose=0)
    return float(history.history["loss"][0])


class Run:
    """Trains a compiled model in its folder, from its last checkpoint if it has one.

    Among several workers the chief keeps the time, and writes the files. For Keras's `callbacks`,
    an epoch lasts from one validation to the next, and logs "loss" and "val_loss".
    """

    def __init__(
        self, model: StoredModel, recipe: Recipe, validate: Callable[[], float], launch: Launch
    ) -> None:
        self.model, self.recipe, self._validation_loss = model, recipe, validate
        self.folder, self.workers = launch.folder, launch.workers
        self._is_users = launch.own is not None
        self._callbacks = keras.callbacks.CallbackList(
            list(launch.callbacks), model=model, verbose=0, epochs=None, steps=None
        )
        with self.workers.scope():
            model.optimizer.build(model.trainable_weights)
        self.progress = checkpoints.restore_checkpoint(self.folder, model)

    def _best_model(self) -> StoredModel:
        """A user's own model gets the best weights itself: a file may not hold its code."""
        model, path = self.model, self.folder / BEST_MODEL
        if not self._is_users:
            return load(path)
        if model.for_saving() is not model:
            model.take_over(load(path))
            return model
        model.load_weights(path)
        if isinstance(model, GraphModel):
            model.validation_residual = read_weights(path).config.get("validation_residual")
        return model

    def finish(self, stream: Stream) -> StoredModel:
        """Spend the budget, and return the model that had the least validation loss."""
        with self.workers.watch():
            self.workers.of_each(0)  # All have read the checkpoint before the chief replaces it.
            self._train(stream)
            self.workers.of_each(0)  # The chief has written before any worker reads.
        return self._best_model()

    def _train(self, stream: Stream) -> None:
        progress, recipe, workers = self.progress, self.recipe, self.workers
        clocks = time.monotonic(), time.process_time()
        origin = np.subtract(clocks, (progress.seconds, progress.cpu_seconds))
        if not progress.history:
            self._record([math.nan])
        update = stepper(self.model, next(stream.starting_at(0)), workers)
        shards = [
            stream.starting_at(progress.updates, x) for x in workers.shards(recipe.batch_size)
        ]
        recent: list[float] = []
        self.model.stop_training = stop = False
        self._callbacks.on_train_begin()
        with progress_bar() as bar:
            task = bar.add_task("Training", total=1)
            while (done := self.spent()) < 1 and not stop:
                count = self._round_length()
                self.model.optimizer.learning_rate = recipe.rate(
                    progress.updates + count // 2, done
                )
                recent.append(self._finite(self._round(update, shards, count, not recent)))
                progress.updates += count
                spent = np.subtract((time.monotonic(), time.process_time()), origin)
                progress.seconds, progress.cpu_seconds = workers.of_each(*spent)[0].tolist()
                if (stop := self._is_stopped()) or self._is_due():
                    self._record(recent)
                    last, recent = progress.history[-1], []
                    logs = {"loss": last["objective"], "val_loss": last["validation_loss"]}
                    with self._keeping_rate():
                        self._callbacks.on_epoch_end(len(progress.history) - 2, logs)
                    stop = self._is_stopped()
                label = f"Update {progress.updates}, best validation loss {progress.best_loss:.2e}"
                bar.update(task, completed=self.spent(), description=label)
        self._callbacks.on_train_end()

    def _round(
        self,
        update: Callable[..., float],
        shards: list[Iterator[Batch]],
        count: int,
        is_first: bool,
    ) -> float:
        """The mean objective of `count` updates."""
        if not self._callbacks.callbacks:
            return update(*(islice(x, count) for x in shards))
        progress, losses = self.progress, []
        with self._keeping_rate():
            if is_first:
                self._callbacks.on_epoch_begin(len(progress.history) - 1)
            first = progress.updates - int(progress.history[-1]["updates"])
            for number in range(first, first + count):
                self._callbacks.on_train_batch_begin(number)
                losses.append(update(*(islice(x, 1) for x in shards)))
                self._callbacks.on_train_batch_end(number, {"loss": losses[-1]})
        return float(np.mean(losses))

    @contextmanager
    def _keeping_rate(self) -> Iterator[None]:
        rate = self._rate()
        yield
        if self._rate() != rate:
            raise InputError(OWN_SCHEDULE)

    def _rate(self) -> float:
        return float(keras.ops.convert_to_numpy(self.model.optimizer.learning_rate))

    def _is_stopped(self) -> bool:
        return bool(self._callbacks.callbacks) and bool(
            self.workers.of_each(self.model.stop_training).any()
        )

    def spent(self) -> float:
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
        if self.spent() >= 1 or self.progress.seconds - last["seconds"] >= CHECKPOINT_SECONDS:
            return True
        if every:
            return self.progress.updates % every == 0
        return self.spent() - last["budget_spent"] >= 1 / VALIDATIONS

    def _record(self, objectives: list[float]) -> None:
        progress, loss = self.progress, self._finite(self._validation_loss())
        if loss < progress.best_loss and self.workers.is_chief:
            save(self.model, self.folder / BEST_MODEL)
        progress.history.append(
            {
                "updates": progress.updates,
                "samples": progress.updates * self.recipe.batch_size,
                "seconds": progress.seconds,
                "cpu_seconds": progress.cpu_seconds,
                "budget_spent": self.spent(),
                "objective": float(np.mean(objectives)),
                "validation_loss": loss,
            }
        )
        if not self.workers.is_chief:
            return
        checkpoints.save_checkpoint(self.folder, self.model, progress)
        if not notes.is_terminal:  # The bar is not drawn in a log.
            notes.print(
                f"{self.spent():4.0%}  update {progress.updates}  validation loss {loss:.3e}"
            )

    def _finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            kept = self.progress.history[-1]["updates"] if self.progress.history else None
            raise TrainingDiverged(
                f"The loss became {loss} after update {self.progress.updates}. "
                + ("" if kept is None else f"{self.folder} keeps the checkpoint of update {kept}. ")
                + "Try a lower --learning-rate."
            )
        return loss
