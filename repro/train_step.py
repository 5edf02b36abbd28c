"""python -m repro.train_step: the shipped step, trained on the first eight families of energies."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import dss_tf
from dss_tf._support.files.documents import write_json
from dss_tf.console import run_script
from dss_tf.startup import start_keras
from repro.common.results import DEFAULT_OUT, Out, Results
from repro.common.timing import processor_name

if TYPE_CHECKING:
    from dss_tf.training.presets import Choices

SIDES = (8, 8, 12, 12, 12, 16, 16, 16, 24, 24, 36)


def _fit_one(name: str, out: Path, cpu_minutes: float, hidden: int) -> None:
    """As a user would, on at most 1,296 free nodes. It is then tried on three of 19,881."""
    from repro.benchmark.energies import SEED, compare
    from repro.benchmark.energy_families import instance, problem_of

    graphs = [instance(name, x, n).graph for n, x in enumerate((*SIDES * 3, *[36] * 6))]
    problem = problem_of(name)
    dss_tf.write_dataset(
        out / "data", problem, {"train": graphs[:-6], "val": graphs[-6:]}, overwrite=True
    )
    settings: Choices = {"network": "step", "cpu_minutes": cpu_minutes, "width": hidden}
    model = dss_tf.train(out / "data", out / "run", problem=problem, overwrite=True, **settings)
    results = Results("train_step")
    for seed in range(SEED, SEED + 3):
        compare(
            results,
            f"{name}, seed {seed}",
            instance(name, 141, seed),
            {"auto": {}, "own": {"model": model}},
        )
    results.write(out)


def main(
    out: Out = DEFAULT_OUT,
    cpu_minutes: Annotated[float, Option(min=0.001, help="The budget.")] = 3.0,
    hidden: Annotated[int, Option(min=0, max=64, help="With 0, only the constants.")] = 0,
    family: Annotated[str | None, Option(help="Instead, fit this family, and time it.")] = None,
) -> None:
    """Write step.keras and its card, for `solve(problem, graph, model)`."""
    start_keras(1)
    if family:
        return _fit_one(family, out, cpu_minutes, hidden)
    from dss_tf.io.models import save
    from dss_tf.models.step import Weights
    from dss_tf.training.step import Task, fit, tasks_of
    from repro.benchmark.energy_families import SEEN, instance, problem_of

    def tasks(sides: tuple[int, ...], first: int) -> list[Task]:
        graphs = {
            x: [instance(x, side, n).graph for n, side in enumerate(sides, first)] for x in SEEN
        }
        return [task for x in SEEN for task in tasks_of(problem_of(x), graphs[x])]

    model = fit(
        tasks(SIDES * 3, 0),
        tasks((36,) * 3, 100),
        Weights.zeros(0),
        {"cpu_minutes": cpu_minutes, "width": hidden},
    )
    out.mkdir(parents=True, exist_ok=True)
    save(model, out / "step.keras")
    command = f"python -m repro.train_step --cpu-minutes {cpu_minutes:g} --hidden {hidden}"
    card = {"problem": "any sum of terms", "weights": model.count_params(), "saw_labels": False}
    cost = {"cpu_minutes": cpu_minutes, "processor": processor_name()}
    write_json(out / "step.json", card | {"families": SEEN, "command": command, "cost": cost})


if __name__ == "__main__":
    run_script(main)
