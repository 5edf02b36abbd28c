"""`dss train` and `dss evaluate` for folders of graph pairs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import keras
import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax

from dss_tf.console import notes
from dss_tf.errors import InputError
from dss_tf.io.graph_pairs import PairSplit
from dss_tf.io.models import load
from dss_tf.matching.random_pairs import GraphPair
from dss_tf.models.aligner import Aligner
from dss_tf.models.feedback import FeedbackAligner
from dss_tf.models.pair_model import PairModel
from dss_tf.models.stored import StoredModel
from dss_tf.training import run
from dss_tf.training.batches import WHOLE, Batch
from dss_tf.training.distribution import ALONE, Workers
from dss_tf.training.presets import Choices
from dss_tf.training.recipe import BUDGETS, DEFAULT_MINUTES, Recipe

OF_MODEL = ("network", "width", "steps", "depth")
OF_RECIPE = ("learning_rate", "batch_size", "validate_every", "seed", *BUDGETS)
RECIPE: dict[str, Any] = {"learning_rate": 5e-3, "batch_size": 1, "warmup": 100, "fresh": False}
VALIDATION_ENTRIES = 100_000  # Of the first graphs' matrices: 40 pairs of 50 nodes.
STRONGEST_HINT = 2.0  # Standard deviations by which a true match stands out.


@dataclass(frozen=True)
class PairStream:
    """Batch k depends on the seed and k alone, so a resumed run sees what it would have seen."""

    pairs: PairSplit
    batch_size: int
    seed: int

    def starting_at(self, number: int, shard: slice = WHOLE) -> Iterator[Batch]:
        return (self._batch(later, shard) for later in count(number))

    def _batch(self, number: int, shard: slice) -> Batch:
        rng, sizes = np.random.default_rng([self.seed, number]), self.pairs.sizes
        alike = np.flatnonzero(sizes == rng.choice(sizes))  # One size a batch needs no padding.
        pairs = [self.pairs[index] for index in rng.choice(alike, self.batch_size)]
        hints, pairs = [_hint(pair.truth, rng) for pair in pairs][shard], pairs[shard]
        return {
            "first": np.ravel([pair.first for pair in pairs]).astype(np.float32),
            "second": np.ravel([pair.second for pair in pairs]).astype(np.float32),
            "hint": np.ravel(hints).astype(np.float32),
            "truth": np.ravel([pair.truth for pair in pairs]),
        }


def _hint(truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Half the time nothing, or else the logits of an imagined aligner of random skill."""
    skill = max(0.0, rng.uniform(-STRONGEST_HINT, STRONGEST_HINT))
    noise = rng.standard_normal((len(truth), len(truth)), np.float32)
    noise[np.arange(len(truth)), truth] += skill
    return skill * noise


def train_aligner(
    data: str | Path,
    out: str | Path,
    workers: Workers = ALONE,
    *,
    resume: bool = False,
    overwrite: bool = False,
    initial_model: str | PathLike[str] | None = None,
    model: StoredModel | type[StoredModel] | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    **choices: Unpack[Choices],
) -> PairModel:
    """Train on the folder `data`, write the run to `out`, and return its best model."""
    if unknown := choices.keys() - {*OF_MODEL, *OF_RECIPE}:
        raise InputError(f"These settings do not apply to alignment: {', '.join(sorted(unknown))}.")
    inputs = [data, initial_model]
    launch = run.Launch(Path(out), resume, overwrite, inputs, workers, model, callbacks)
    training, held_out = PairSplit(Path(data), "train"), PairSplit(Path(data), "val")
    stored, recipe = launch.model_and_recipe(
        choices, lambda: _new_run(model or initial_model, dict(choices))
    )
    aligner = require_aligner(stored)
    with workers.scope():
        aligner.compile(recipe.new_optimizer(), jit_compile=True)
    enough = np.searchsorted(np.cumsum(held_out.sizes.astype(int) ** 2), VALIDATION_ENTRIES) + 1
    validation = [held_out[index] for index in range(min(int(enough), len(held_out)))]
    loop = launch.start(aligner, recipe, lambda: measure(aligner, validation)["loss"])
    notes.print(
        f"Training {aligner.count_params():,} weights of the {aligner.network} aligner, from "
        f"update {loop.progress.updates}, on {len(training):,} pairs."
    )
    return require_aligner(loop.finish(PairStream(training, recipe.batch_size, recipe.seed)))


def _new_run(
    given: StoredModel | type[StoredModel] | str | PathLike[str] | None, choices: dict[str, Any]
) -> tuple[PairModel, Recipe]:
    budget: dict[str, Any] = {} if choices.keys() & BUDGETS else {"minutes": DEFAULT_MINUTES}
    recipe = Recipe(**RECIPE | budget | {k: v for k, v in choices.items() if k in OF_RECIPE})
    shape = {name: value for name, value in choices.items() if name in OF_MODEL}
    if given is not None:
        built = given(**shape) if isinstance(given, type) else given
        model = require_aligner(built if isinstance(built, StoredModel) else load(built))
        run.refuse_changes(choices, model.get_config(), "The model to start from")
        return model, recipe
    network = choices.get("network", "fgnn")
    kinds = {name: kind for kind in (Aligner, FeedbackAligner) for name in kind.NETWORKS}
    if network not in kinds:
        raise InputError(f"Unknown network {network!r}: the networks are {', '.join(kinds)}.")
    keras.utils.set_random_seed(recipe.seed)
    return kinds[network](**shape), recipe


def require_aligner(model: object) -> PairModel:
    if not isinstance(model, PairModel):
        raise InputError(f"Graph pairs need an aligner, and this is a {type(model).__name__}.")
    return model


def measure(model: PairModel, pairs: Iterable[GraphPair]) -> dict[str, float]:
    """The network alone: its loss, and the nodes that a linear assignment of its scores gets."""
    losses, accuracies = [], []
    for pair in pairs:
        scores = model.scores(pair.first, pair.second)
        losses.append(-log_softmax(scores, 1)[np.arange(len(scores)), pair.truth].mean())
        assignment = linear_sum_assignment(np.nan_to_num(scores), maximize=True)[1]
        accuracies.append(pair.accuracy(assignment))
    return {"loss": float(np.mean(losses)), "accuracy": float(np.mean(accuracies))}


def evaluate_aligner(model: object, data: str | Path, split: str = "test") -> dict[str, float]:
    return measure(require_aligner(model), PairSplit(Path(data), split))
