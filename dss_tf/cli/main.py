"""The `dss` command. Each subcommand imports what it needs, so that `--help` answers at once."""

from pathlib import Path
from typing import Annotated

import typer

from dss_tf.cli.align import align
from dss_tf.cli.opf import opf
from dss_tf.cli.own_problem import ProblemFlag, import_problem
from dss_tf.cli.powerflow import powerflow
from dss_tf.cli.solve import solve
from dss_tf.cli.solve_dataset import solve_dataset
from dss_tf.cli.train import train
from dss_tf.console import new_app, run_app
from dss_tf.startup import start_keras

app = new_app("Deep Statistical Solvers: checked answers on your own files, and their training.")
for command in (solve, solve_dataset, powerflow, opf, align, train):
    app.command()(command)

Model = Annotated[
    str,
    typer.Argument(help="A shipped name, a .keras file, a run, or an original checkpoint folder."),
]


@app.command()
def evaluate(
    model: Model,
    data: Annotated[Path, typer.Argument(help="A dataset folder.")],
    split: Annotated[str, typer.Option(help="train, val or test.")] = "test",
    engine: Annotated[str, typer.Option(help="fused, keras or unfactored.")] = "fused",
    problem: ProblemFlag = None,
) -> None:
    """Print a model's loss and, if the data has references, its accuracy."""
    start_keras()
    import dss_tf
    from dss_tf.io.datasets import problem_of

    own = import_problem(problem)
    if problem_of(data) == "alignment":
        from dss_tf.training.alignment import evaluate_aligner

        figures = evaluate_aligner(dss_tf.load(model), data, split)
    else:
        dataset = dss_tf.read_dataset(data, split, problem=own)
        figures = dss_tf.evaluate(dss_tf.load(model), dataset, engine)
        print(f"{len(dataset)} {split} instances of {dataset.problem}")
    for name, value in figures.items():
        print(
            f"{name:<28}{value:.8f}"
            if name.startswith(("correlation", "accuracy"))
            else f"{name:<28}{value:.3e}"
        )


@app.command()
def export(
    model: Model,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the SavedModel.")],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a SavedModel there.")
    ] = False,
    problem: ProblemFlag = None,
) -> None:
    """Write a SavedModel that needs only TensorFlow to run."""
    start_keras()
    import dss_tf

    import_problem(problem)
    dss_tf.export(dss_tf.load(model), folder, overwrite)
    print(f"Wrote {folder}")


def main() -> None:
    run_app(app)
