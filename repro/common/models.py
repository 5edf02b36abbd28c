"""The models in the tables: shipped, retrained now, or the worst of several seeds."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import dss_tf
from dss_tf._support.files.documents import read_json

Train = Annotated[bool, typer.Option("--train", help="Train the models now, not the shipped ones.")]
Seeds = Annotated[
    int | None,
    typer.Option(min=1, help="Train this many seeds of each model, and report the worst."),
]
Minutes = Annotated[
    float, typer.Option(help="Each run's budget with --train or --seeds, in CPU time.")
]
DEFAULT_MINUTES = 5.0
REFINER = "Refiner (ours)"
REFINER_NOTE = (
    "The Refiner is not in the paper: it is our shipped model, repeated to its tolerance."
)
SHIPPED = Path(dss_tf.__file__).with_name("pretrained")


@dataclass(frozen=True)
class Candidate:
    model: Any
    cpu_minutes: float


@dataclass(frozen=True)
class Training:
    """With no `seeds`, the shipped weights are used."""

    seeds: int
    cpu_minutes: float
    out: Path

    @classmethod
    def from_flags(cls, train: bool, seeds: int | None, minutes: float, out: Path) -> "Training":
        return cls(seeds or int(train), minutes, out)

    def candidates(
        self, names: Mapping[str, str], write_data: Callable[[Path], object]
    ) -> dict[str, list[Candidate]]:
        """For each method, a shipped model by name, or new ones with that model's settings."""
        if not self.seeds:
            return {method: shipped(name) for method, name in names.items()}
        with tempfile.TemporaryDirectory() as scratch:
            write_data(data := Path(scratch) / "data")
            return {
                method: [self._trained(name, data, seed) for seed in range(self.seeds)]
                for method, name in names.items()
            }

    def _trained(self, name: str, data: Path, seed: int) -> Candidate:
        model = dss_tf.train(
            data,
            self.out / "runs" / f"{name}-seed{seed}",
            overwrite=True,
            threads=1,
            proxy=card(name)["saw_labels"],
            start=dss_tf.load(name).settings.start,
            cpu_minutes=self.cpu_minutes,
            seed=seed,
        )
        return Candidate(model, self.cpu_minutes)

    def sentence(self) -> str:
        if self.seeds > 1:
            return f"Each network is the worst of {self.seeds} newly trained seeds, by NRMSE."
        return (
            "The networks were trained for this table."
            if self.seeds
            else "The networks are the shipped ones."
        )


def shipped(name: str) -> list[Candidate]:
    stages = [*card(name).get("earlier_stages", []), card(name)]
    return [Candidate(dss_tf.load(name), sum(x["cost"]["cpu_minutes"] for x in stages))]


def card(name: str) -> dict[str, Any]:
    return read_json(SHIPPED / f"{name}.json")
