"""python -m repro.ship_aligner RUN DATA NAME: ship a finished alignment run, with its card."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from dss_tf.console import run_script
from dss_tf.errors import InputError
from dss_tf.io.datasets import MANIFEST
from dss_tf.io.documents import read_json, write_json
from dss_tf.io.graph_pairs import PROBLEM, PairSplit
from dss_tf.startup import start_keras
from repro.timing import processor_name


def flags(values: dict[str, Any]) -> str:
    lists = {name: x if isinstance(x, list) else [x] for name, x in values.items() if x is not None}
    return " ".join(f"--{name.replace('_', '-')} {x}" for name in lists for x in lists[name])


def main(
    run: Annotated[Path, typer.Argument(help="A run on one thread.")],
    data: Annotated[Path, typer.Argument(help="The generated pairs that it trained on.")],
    name: Annotated[str, typer.Argument(help="The name to load it by.")],
    initial_model: Annotated[str | None, typer.Option("--from", help="As given to train.")] = None,
    count: Annotated[int, typer.Option(min=1, help="The most test pairs to score.")] = 1000,
) -> None:
    """For maintainers: write a model and its card into dss_tf/pretrained."""
    start_keras(1)
    from dss_tf.io.models import PRETRAINED, load, save
    from dss_tf.training.alignment import OF_MODEL, OF_RECIPE, measure, require_aligner
    from dss_tf.training.checkpoints import HISTORY, read_plan

    plan, model, manifest = read_plan(run), require_aligner(load(run)), read_json(data / MANIFEST)
    last = np.atleast_1d(np.genfromtxt(run / HISTORY, delimiter=",", names=True))[-1]
    if last["budget_spent"] < 1:
        raise InputError(f"{run} has not finished.")
    test = list(islice(PairSplit(data, "test"), count))
    drawn = {"count": sum(manifest["counts"].values()), "seed": manifest["seed"]}
    chosen = {key: (plan["config"] | plan["recipe"])[key] for key in (*OF_MODEL, *OF_RECIPE)}
    card = {
        "problem": PROBLEM,
        "weights": model.count_params(),
        "saw_labels": True,
        "data": f"python -m data_gen.alignment {flags(manifest['settings'] | drawn)} --out DATA",
        "command": f"dss train DATA --out RUN --threads 1 {flags(chosen | {'from': initial_model})}",
        "recipe": {key: plan["recipe"][key] for key in ("optimizer", "warmup", "clip", *OF_RECIPE)},
        "cost": {
            "cpu_minutes": round(last["cpu_seconds"] / 60, 1),
            "updates": int(last["updates"]),
            "samples": int(last["samples"]),
            "processor": processor_name(),
        },
        "test_instances": len(test),
        "metrics": {key: round(value, 4) for key, value in measure(model, test).items()},
    }
    save(model, PRETRAINED / f"{name}.keras")
    write_json(PRETRAINED / f"{name}.json", card)
    print(f"Shipped {name}: {card['metrics']}")


if __name__ == "__main__":
    run_script(main)
