"""python -m repro.table2: the paper's Table 2, on AC power flow."""

from typing import Annotated

import typer

from dss_tf.console import run_script
from dss_tf.power.read.grids import CASES, check_case
from dss_tf.startup import start_keras
from repro.common import models
from repro.common.results import DEFAULT_OUT, Out, Results
from repro.paper.poisson_sets import TEST_SEED


def main(
    out: Out = DEFAULT_OUT,
    case: Annotated[str | None, typer.Option(help="Only this grid. [default: both]")] = None,
    count: Annotated[
        int | None, typer.Option(min=2, help="Test scenarios. [default: the paper's]")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the test scenarios.")] = TEST_SEED,
    train: models.Train = False,
    seeds: models.Seeds = None,
    cpu_minutes: models.Minutes = models.DEFAULT_MINUTES,
) -> None:
    """Reproduce Table 2 on new scenarios, with the published figures beside ours."""
    if case is not None:
        check_case(case)
    start_keras(threads=1)
    from repro.paper import grid_table

    results = Results("table2")
    training = models.Training.from_flags(train, seeds, cpu_minutes, out)
    sections = [
        grid_table.measure(results, name, count, seed, training)
        for name in ([case] if case else CASES)
    ]
    results.write(
        out, "\n".join(["## Table 2: AC power flow\n", *sections, grid_table.notes(training)])
    )


if __name__ == "__main__":
    run_script(main)
