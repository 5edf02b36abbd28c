"""python -m repro.ship RUN DATA NAME: make a finished run a shipped model, with its card."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer

import dss_tf
from dss_tf._support.files.documents import read_json, write_json
from dss_tf._support.networks import PRETRAINED
from dss_tf.console import run_script
from dss_tf.errors import InputError
from dss_tf.io.datasets import MANIFEST
from repro.common.timing import processor_name

GENERATORS = {"power_flow": "acpf", "linear_system": "linear"}
DERIVED = ("assembler", "lowest_voltage")  # The settings of a dataset that no flag gives.
OF_NETWORK = ("network", "steps", "width", "start")
OF_RECIPE = ("cpu_minutes", "minutes", "updates", "learning_rate", "batch_size", "seed", "proxy")
SCORED_PAIRS, SCORED_SCENARIOS, SCORED_NODES = 500, 512, 2**17


def flags(values: Mapping[str, object]) -> str:
    words = []
    for name, value in values.items():
        flag = "--" + name.replace("_", "-")
        for x in value if isinstance(value, list) else [value]:
            if x is not None and x is not False:
                words.append(flag if x is True else f"{flag} {x}")
    return " ".join(words)


def data_command(data: Path) -> str:
    manifest = read_json(data / MANIFEST)
    settings = {name: x for name, x in manifest["settings"].items() if name not in DERIVED}
    settings |= {"count": sum(manifest["counts"].values()), "seed": manifest["seed"]}
    generator = GENERATORS.get(manifest["problem"], manifest["problem"])
    return f"python -m data_gen.{generator} {flags(settings)} --out DATA"


def score_start(run: Path, grid: str, plan: Mapping[str, Any]) -> tuple[int, dict[str, float]]:
    """An optimal power flow's start is scored on new scenarios."""
    from dss_tf.power.opf.sampling import Sampler, Spread
    from dss_tf.power.opf.solver import OpfSolver
    from dss_tf.power.read.opf.grids import open_economics
    from repro.benchmark.opf import feasible

    economics = open_economics(grid)
    count = min(SCORED_SCENARIOS, SCORED_NODES // economics.grid.nodes)
    sampler = Sampler(OpfSolver(economics), Spread(**plan["spread"]))
    table = feasible(sampler, count, [plan["recipe"]["seed"], 3]).table
    warm, cold = (dss_tf.solve_opf(economics, table, start=x).iterations for x in (run, "cold"))
    return count, {"iterations": warm.mean(), "cold iterations": cold.mean()}


def main(
    run: Annotated[Path, typer.Argument(help="A run of the fast preset, on one thread.")],
    data: Annotated[Path, typer.Argument(help="Its dataset, or its `--opf` grid, to score it on.")],
    name: Annotated[str, typer.Argument(help="The name to load it by.")],
    grid: Annotated[list[str] | None, typer.Option(help="As given to dss train.")] = None,
    initial: Annotated[str | None, typer.Option("--from", help="As given to dss train.")] = None,
) -> None:
    """For maintainers: write a model and its card into dss_tf/pretrained."""
    dss_tf.start_keras(threads=1)
    from dss_tf.io.graph_pairs import PairSplit
    from dss_tf.io.models import save
    from dss_tf.training.alignment import measure
    from dss_tf.training.checkpoints import HISTORY, read_plan
    from dss_tf.training.presets import network_of
    from dss_tf.training.run import settings_of

    plan, model, last = read_plan(run), dss_tf.load(run), pd.read_csv(run / HISTORY).iloc[-1]
    if last["budget_spent"] < 1:
        raise InputError(f"{run} has not finished.")
    recipe, problem = plan["recipe"], getattr(model, "problem", None)  # An aligner has none.
    chosen = {key: settings_of(model).get(key) for key in OF_NETWORK}
    source = flags({"opf": str(data)} if "spread" in plan else {"grid": grid}) or "DATA"
    if spread := plan.get("spread"):
        count, metrics = score_start(run, str(data), plan)
        origin = {"grid": str(data), "fingerprint": plan["config"]["fingerprint"]}
        origin["network"] = chosen["network"]
        chosen["load_factors"] = f"{spread['low']} {spread['high']}"
        chosen |= {"load_noise": spread["noise"], "outage_share": spread["outages"]}
    elif problem:
        test, origin = dss_tf.read_dataset(data), {"data": data_command(data)}
        count, metrics = len(test), dss_tf.evaluate(model, test)
        chosen["network"] = network_of(model)
        chosen |= {key: recipe[key] for key in ("discount", "logarithm")}
    else:
        pairs = list(islice(PairSplit(data, "test"), SCORED_PAIRS))
        count, metrics, origin = len(pairs), measure(model, pairs), {"data": data_command(data)}
    chosen |= {key: recipe[key] for key in OF_RECIPE} | {"from": initial}
    card = {
        "problem": problem.name if problem else "alignment",
        "weights": model.count_params(),
        "saw_labels": recipe["proxy"] or problem is None,  # An aligner learns from true matches.
        **origin,
        "command": f"dss train {source} --out RUN --threads 1 {flags(chosen)}",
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
    if initial and (path := PRETRAINED / f"{initial}.json").exists():  # It may be replaced below.
        earlier = read_json(path)
        stage = {key: earlier[key] for key in ("command", "cost")}
        card["earlier_stages"] = [*earlier.get("earlier_stages", []), stage]
    save(model, PRETRAINED / f"{name}.keras")
    write_json(PRETRAINED / f"{name}.json", card)
    print(f"Shipped {name}: {card['metrics']}")


if __name__ == "__main__":
    run_script(main)
