"""python -m repro.ship RUN DATA NAME: make a finished run a shipped model, with its card."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import dss_tf
from dss_tf.console import run_script
from dss_tf.errors import InputError
from dss_tf.io.documents import write_json
from dss_tf.startup import start_keras
from repro.models import SHIPPED
from repro.timing import processor_name

FLAGS = ("cpu_minutes", "minutes", "updates", "learning_rate", "batch_size", "discount", "seed")


def data_command(manifest: dict[str, Any]) -> str:
    settings = manifest["settings"]
    which = (
        f"acpf --case {settings['case']}" if "case" in settings else f"poisson --n {settings['n']}"
    )
    count = sum(manifest["counts"].values())
    return f"python -m data_gen.{which} --count {count} --seed {manifest['seed']} --out DATA"


def train_command(plan: dict[str, Any]) -> str:
    recipe, start = plan["recipe"], plan["settings"]["start"]
    flags = [
        f"--{name.replace('_', '-')} {recipe[name]:g}" for name in FLAGS if recipe[name] is not None
    ]
    flags += ["--proxy"] * recipe["proxy"] + [f"--start {start}"] * bool(start)
    return f"dss train DATA --out RUN --threads 1 {' '.join(flags)}"


def main(
    run: Annotated[Path, typer.Argument(help="A run of the fast preset, on one thread.")],
    data: Annotated[Path, typer.Argument(help="The generated dataset that it trained on.")],
    name: Annotated[str, typer.Argument(help="The name to load it by.")],
) -> None:
    """For maintainers: write a model and its card into dss_tf/pretrained."""
    start_keras()
    from dss_tf.io.models import save
    from dss_tf.training.checkpoints import HISTORY, read_plan

    plan, model, test = read_plan(run), dss_tf.load(run), dss_tf.read_dataset(data, "test")
    last = np.atleast_1d(np.genfromtxt(run / HISTORY, delimiter=",", names=True))[-1]
    if last["budget_spent"] < 1:
        raise InputError(f"{run} has not finished.")
    card = {
        "problem": plan["problem"],
        "weights": model.count_params(),
        "saw_labels": plan["recipe"]["proxy"],
        "data": data_command(test.manifest),
        "command": train_command(plan),
        "recipe": plan["recipe"],
        "cost": {
            "cpu_minutes": round(last["cpu_seconds"] / 60, 1),
            "updates": int(last["updates"]),
            "samples": int(last["samples"]),
            "processor": processor_name(),
        },
        "test_instances": len(test),
        "metrics": {key: float(f"{x:.9g}") for key, x in dss_tf.evaluate(model, test).items()},
    }
    save(model, SHIPPED / f"{name}.keras")
    write_json(SHIPPED / f"{name}.json", card)
    print(f"Shipped {name}: {card['metrics']}")


if __name__ == "__main__":
    run_script(main)
