"""python -m repro.recipes: validation loss against time, for the authors' settings and ours."""

import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import dss_tf
from data_gen import poisson
from dss_tf.console import run_script
from dss_tf.startup import start_keras
from repro.common import plotting
from repro.common.results import DEFAULT_OUT, Out, Results, published

LABELS = {"paper": "The authors' settings (--preset paper)", "fast": "Our recipe (--preset fast)"}


def main(
    out: Out = DEFAULT_OUT,
    cpu_minutes: Annotated[float, typer.Option(help="Each run's budget.")] = 10.0,
    data: Annotated[
        Path | None, typer.Option(help="A Poisson dataset. [default: a new one]")
    ] = None,
) -> None:
    """Train the Poisson model with both presets, on the fused engine and one core."""
    results, figure = Results("recipes"), plotting.new_figure()
    axes = figure.subplots()
    with tempfile.TemporaryDirectory() as scratch:
        if data is None:
            poisson.write(data := Path(scratch) / "data", 500, {"train": 300, "val": 50}, seed=0)
        start_keras(threads=1)
        for preset, label in LABELS.items():
            run = Path(scratch) / preset
            dss_tf.train(data, run, preset, cpu_minutes=cpu_minutes, threads=1)
            history = np.genfromtxt(run / "history.csv", delimiter=",", names=True)
            axes.plot(history["cpu_seconds"] / 60, history["validation_loss"], ".-", label=label)
            for row in history:
                results.add(
                    f"cpu_seconds={row['cpu_seconds']:.1f}",
                    preset,
                    {"loss": row["validation_loss"]},
                )
    reached = float(published("table1")["poisson", "DSS", "loss p50"])
    axes.axhline(reached, color="0.4", linestyle="--", label="Published median, after 48 GPU-hours")
    plotting.log_axes(
        axes, "CPU time (minutes)", "Mean validation loss", "Training on Poisson systems", "linear"
    )
    results.write(out)
    plotting.save(figure, out / "recipes.png")


if __name__ == "__main__":
    run_script(main)
