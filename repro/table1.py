"""python -m repro.table1: the paper's Table 1, on Poisson systems."""

from typing import Annotated

import typer

from dss_tf.console import run_script
from dss_tf.startup import start_keras
from repro.common import models
from repro.common.results import DEFAULT_OUT, Out
from repro.paper.poisson_sets import TEST_SEED, unseen_meshes


def main(
    out: Out = DEFAULT_OUT,
    count: Annotated[int, typer.Option(min=2, help="Test meshes.")] = 1000,
    seed: Annotated[int, typer.Option(min=0, help="Of the test meshes.")] = TEST_SEED,
    train: models.Train = False,
    seeds: models.Seeds = None,
    cpu_minutes: models.Minutes = models.DEFAULT_MINUTES,
) -> None:
    """Reproduce Table 1 on new meshes, with the published figures beside ours."""
    instances = unseen_meshes(500, count, seed)
    start_keras(threads=1)
    from repro.paper.poisson_table import measure

    results, markdown = measure(
        instances, models.Training.from_flags(train, seeds, cpu_minutes, out)
    )
    results.write(out, markdown)


if __name__ == "__main__":
    run_script(main)
