"""A run's folder: its plan, the latest checkpoint, the best model and the history."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from dss_tf._support.files.archives import require_intact
from dss_tf._support.files.atomic import atomic_file, atomic_folder, write_text
from dss_tf._support.files.documents import check_version, read_json, write_json
from dss_tf._support.files.ownership import PLAN
from dss_tf.errors import InputError
from dss_tf.models.stored import StoredModel

FORMAT_VERSION = 1
CHECKPOINT, HISTORY = "checkpoint.npz", "history.csv"


@dataclass
class Progress:
    updates: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)

    @property
    def best_loss(self) -> float:
        return min((row["validation_loss"] for row in self.history), default=np.inf)


def write_plan(folder: Path, plan: dict[str, Any], overwrite: bool) -> None:
    with atomic_folder(folder, overwrite, PLAN) as draft:
        write_json(draft / PLAN, {"format_version": FORMAT_VERSION} | plan)


def read_plan(folder: Path) -> dict[str, Any]:
    plan = read_json(folder / PLAN)
    check_version(folder / PLAN, plan, FORMAT_VERSION)
    return plan


def save_checkpoint(folder: Path, model: StoredModel, progress: Progress) -> None:
    """Weights, optimizer state and progress are one file, so that they cannot disagree."""
    arrays = [variable.numpy() for variable in _variables(model)]
    with atomic_file(folder / CHECKPOINT) as draft:
        np.savez(draft, *arrays, progress=json.dumps(asdict(progress)))
    history = pd.DataFrame(progress.history)
    write_text(
        folder / HISTORY,
        history.to_csv(None, index=False, na_rep="nan", float_format="%.9g", lineterminator="\n"),
    )


def restore_checkpoint(folder: Path, model: StoredModel) -> Progress:
    """A run that was stopped before its first checkpoint starts again."""
    path = folder / CHECKPOINT
    if not path.exists():
        if (folder / HISTORY).exists():  # Starting again would replace the trained model.
            raise InputError(f"{path} is missing. Start a new run from its model with --from.")
        return Progress()
    require_intact(path)
    try:
        with np.load(path) as stored:
            for number, variable in enumerate(_variables(model)):
                variable.assign(stored[f"arr_{number}"])
            return Progress(**json.loads(stored["progress"].item()))
    except (EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or does not belong to {PLAN}: {error}") from error


def _variables(model: StoredModel) -> list[keras.Variable]:
    return [*model.weights, *model.optimizer.variables]
