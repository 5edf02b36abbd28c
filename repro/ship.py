"""python -m repro.ship RUN DATA NAME: make a finished run a shipped model, with its card."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import dss_tf
from dss_tf._support.files.documents import read_json, write_json
from dss_tf.console import run_script
from dss_tf.errors import InputError
from dss_tf.io.datasets import MANIFEST
from dss_tf.startup import start_keras
from repro.common.models import SHIPPED
from repro.common.timing import processor_name

GENERATORS = {"power_flow": "acpf", "linear_system": "linear"}
OF_GENERATOR = ("case", "family", "n", "degree", "noise")
OF_RECIPE = ("cpu_minutes", "minutes", "updates", "learning_rate", "batch_size", "seed")
SCORED_PAIRS, SCORED_NODES = 500, 2**17


def flags(values: dict[str, Any]) -> str:
    lists = {name: x if isinstance(x, list) else [x] for name, x in values.items() if x is not None}
    return " ".join(f"--{name.replace('_', '-')} {x}" for name in lists for x in lists[name])


def data_command(manifest: dict[str, Any]) -> str:
    settings = {name: x for name, x in manifest["settings"].items() if name in OF_GENERATOR}
    settings |= {"count": sum(manifest["counts"].values()), "seed": manifest["seed"]}
    generator = GENERATORS.get(manifest["problem"], manifest["problem"])
    return f"python -m data_gen.{generator} {flags(settings)} --out DATA"


def train_command(model: Any, recipe: dict[str, Any], grids: list[str], initial: Any) -> str:
    from dss_tf.training.presets import network_of
    from dss_tf.training.run import settings_of

    settings = settings_of(model)
    chosen = {name: settings.get(name) for name in ("network", "steps", "width", "start")}
    if hasattr(model, "problem"):
        chosen |= {
            "network": network_of(model),
        }
        chosen |= {name: recipe[name] for name in ("discount", "logarithm")}
    chosen |= {name: recipe[name] for name in OF_RECIPE} | {"from": initial}
    data = flags({"grid": grids}) or "DATA"
    return f"dss train {data} --out RUN --threads 1 {flags(chosen)}" + " --proxy" * recipe["proxy"]


def scores(model: Any, data: Path) -> tuple[int, dict[str, float]]:
    if hasattr(model, "problem"):
        test = dss_tf.read_dataset(data, "test")
        return len(test), dss_tf.evaluate(model, test)
    from dss_tf.io.graph_pairs import PairSplit
    from dss_tf.training.alignment import measure

    pairs = list(islice(PairSplit(data, "test"), SCORED_PAIRS))
    return len(pairs), measure(model, pairs)


def typical_nodes(data: Path) -> int:
    return int(np.median(next(dss_tf.read_dataset(data, "train").chunks()).graph.sizes))


def start_card(run: Path, grid: str, plan: dict[str, Any]) -> tuple[int, dict[str, Any]]:
    """What is particular to an optimal power flow's start. It is scored on new scenarios."""
    from dss_tf.power.opf.sampling import Sampler, Spread
    from dss_tf.power.opf.solver import OpfSolver
    from dss_tf.power.read.opf.grids import open_economics
    from repro.benchmark.opf import feasible

    recipe, spread, settings = plan["recipe"], Spread(**plan["spread"]), plan["config"]["settings"]
    economics = open_economics(grid)
    count = min(512, SCORED_NODES // economics.grid.nodes)
    table = feasible(Sampler(OpfSolver(economics), spread), count, [recipe["seed"], 3]).table
    warm, cold = (dss_tf.solve_opf(economics, table, start=x).iterations for x in (run, "cold"))
    chosen = {name: settings[name] for name in ("network", "steps", "width")}
    chosen |= {"load_factors": f"{spread.low} {spread.high}", "load_noise": spread.noise}
    chosen |= {"outage_share": spread.outages} | {name: recipe[name] for name in OF_RECIPE}
    command = f"dss train --opf {grid} --out RUN --threads 1 {flags(chosen)}"
    return count, {
        "grid": grid,
        "fingerprint": plan["config"]["fingerprint"],
        "network": settings["network"],
        "command": command + " --proxy" * recipe["proxy"],
        "metrics": {"iterations": warm.mean(), "cold iterations": cold.mean()},
    }


def dataset_card(model: Any, data: Path, command: str) -> tuple[int, dict[str, Any]]:
    count, metrics = scores(model, data)
    nodes = {"graph_nodes": typical_nodes(data)} if hasattr(model, "problem") else {}
    made = {"data": data_command(read_json(data / MANIFEST)), "command": command}
    return count, nodes | made | {"metrics": metrics}


def stages_before(initial: str | None) -> list[dict[str, Any]]:
    """How a shipped model that a run continued was made, since shipping may replace its card."""
    if initial is None or not (path := SHIPPED / f"{initial}.json").exists():
        return []
    card = read_json(path)
    return [*card.get("earlier_stages", []), {key: card[key] for key in ("command", "cost")}]


def main(
    run: Annotated[Path, typer.Argument(help="A run of the fast preset, on one thread.")],
    data: Annotated[
        Path, typer.Argument(help="Its dataset, or the grid of `--opf`, to score it on.")
    ],
    name: Annotated[str, typer.Argument(help="The name to load it by.")],
    grid: Annotated[list[str] | None, typer.Option(help="As given to dss train.")] = None,
    initial: Annotated[str | None, typer.Option("--from", help="As given to dss train.")] = None,
) -> None:
    """For maintainers: write a model and its card into dss_tf/pretrained."""
    start_keras(threads=1)
    from dss_tf.io.models import save
    from dss_tf.training.checkpoints import HISTORY, read_plan

    plan, model = read_plan(run), dss_tf.load(run)
    recipe = plan["recipe"]
    last = np.atleast_1d(np.genfromtxt(run / HISTORY, delimiter=",", names=True))[-1]
    if last["budget_spent"] < 1:
        raise InputError(f"{run} has not finished.")
    if "spread" in plan:
        count, own = start_card(run, str(data), plan)
    else:
        count, own = dataset_card(model, data, train_command(model, recipe, grid or [], initial))
    metrics = own.pop("metrics")
    problem = getattr(model, "problem", None)
    card = {
        "problem": problem.name if problem else "alignment",
        "weights": model.count_params(),
        "saw_labels": recipe["proxy"] or problem is None,  # An aligner learns from true matches.
        **own,
        "recipe": recipe,
        "cost": {
            "cpu_minutes": round(last["cpu_seconds"] / 60, 1),
            "updates": int(last["updates"]),
            "samples": int(last["samples"]),
            "processor": processor_name(),
        },
        "test_instances": count,
        "metrics": {key: float(f"{x:.9g}") for key, x in metrics.items()},
    }
    if stages := stages_before(initial):
        card["earlier_stages"] = stages
    save(model, SHIPPED / f"{name}.keras")
    write_json(SHIPPED / f"{name}.json", card)
    print(f"Shipped {name}: {card['metrics']}")


if __name__ == "__main__":
    run_script(main)
