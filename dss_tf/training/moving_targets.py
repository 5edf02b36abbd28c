"""Training towards targets that are computed from the network's own predictions."""

import time
from collections.abc import Callable, Iterator, Mapping

import keras
import numpy as np
from keras import ops

from dss_tf.errors import TrainingDiverged
from dss_tf.tensor import Tensor
from dss_tf.training.checkpoints import Progress
from dss_tf.training.recipe import Recipe

Inputs = dict[str, np.ndarray]
#: From the share of the budget that is spent, new inputs and their targets. NaN is no target.
Teacher = Callable[[float], tuple[Inputs, np.ndarray]]
REPORTS = 20


class Replay:
    """The latest rows of some arrays."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.seen, self.arrays = capacity, 0, dict[str, np.ndarray]()

    def add(self, rows: Mapping[str, np.ndarray]) -> None:
        for name, values in rows.items():
            if name not in self.arrays:
                self.arrays[name] = np.empty((self.capacity, *values.shape[1:]), np.float32)
            self.arrays[name][(self.seen + np.arange(len(values))) % self.capacity] = values
        self.seen += len(values)

    def draw(self, count: int, rng: np.random.Generator) -> Inputs:
        chosen = rng.integers(min(self.seen, self.capacity), size=count)
        return {name: values[chosen] for name, values in self.arrays.items()}


def absolute_error(ceilings: np.ndarray) -> Callable[[Tensor, Tensor], Tensor]:
    """Past its column's ceiling, a target asks only that the prediction be past it too."""

    def loss(targets: Tensor, predictions: Tensor) -> Tensor:
        is_missing = ops.isnan(targets)
        targets = ops.where(is_missing, 0.0, targets)
        errors = predictions - ops.minimum(targets, ceilings)
        errors = ops.where(targets >= ceilings, ops.minimum(errors, 0.0), errors)
        return ops.mean(ops.where(is_missing, 0.0, ops.abs(errors)), axis=-1)

    return loss


def follow_targets(
    model: keras.Model,
    teacher: Teacher,
    recipe: Recipe,
    replay: Replay,
    reuse: float,
    progress: Progress,
) -> Iterator[dict[str, float]]:
    """Train a compiled model on each target about `reuse` times, until the budget is spent.

    Yields a row of the history, now and then and at the end.
    """
    rng, owed, errors = np.random.default_rng([recipe.seed, progress.updates]), 0.0, []
    began = time.perf_counter() - progress.seconds, time.process_time() - progress.cpu_seconds

    def spent() -> float:
        used = progress.seconds / 60, progress.cpu_seconds / 60, progress.updates
        budgets = recipe.minutes, recipe.cpu_minutes, recipe.updates
        return max(own / budget for own, budget in zip(used, budgets, strict=True) if budget)

    while (share := spent()) < 1:
        while owed < 1:
            inputs, targets = teacher(share)
            replay.add(inputs | {"targets": targets})
            owed += reuse * len(targets) / recipe.batch_size
        batch = replay.draw(recipe.batch_size, rng)
        model.optimizer.learning_rate.assign(recipe.rate(progress.updates, share))
        model.reset_metrics()
        targets = batch.pop("targets")
        errors.append(float(model.train_on_batch(batch, targets)))
        if not np.isfinite(errors[-1]):
            raise TrainingDiverged("The loss is not finite. Try a lower --learning-rate.")
        owed, progress.updates = owed - 1, progress.updates + 1
        progress.seconds = time.perf_counter() - began[0]
        progress.cpu_seconds = time.process_time() - began[1]
        if int(REPORTS * spent()) > int(REPORTS * share):
            counts = {"updates": progress.updates, "samples": replay.seen}
            times = {"seconds": progress.seconds, "cpu_seconds": progress.cpu_seconds}
            yield counts | times | {"budget_spent": spent(), "loss": float(np.mean(errors))}
            errors = []
