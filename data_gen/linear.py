"""python -m data_gen.linear: varied meshes, coefficients and coarse levels, for the Refiner."""

from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from data_gen import generation
from data_gen.linear_instances import random_system
from dss_tf.io.datasets import SPLITS, write_dataset


def main(
    n: Annotated[
        int, typer.Option("--n", min=100, max=10_000, help="Unknowns a system, on average.")
    ] = 500,
    count: Annotated[int, typer.Option(help="Instances, split 80/10/10.")] = 1000,
    seed: generation.Seed = 0,
    jobs: generation.Jobs = None,
    out: generation.Out = None,
    overwrite: generation.Overwrite = False,
    hard: Annotated[bool, typer.Option(help="Add anisotropy, convection and jumps.")] = False,
) -> None:
    """Generate sparse linear systems, with their LU solutions."""
    counts, out = generation.split_counts(count, held_out=0.1), out or Path("data") / f"linear{n}"
    seeds = [(seed, n, SPLITS.index(x), index) for x in counts for index in range(counts[x])]
    make = partial(random_system, nodes=n, hard=hard)
    settings = {"n": n} | ({"hard": True} if hard else {})
    with generation.parallel_map(make, seeds, jobs, f"Making {count} systems") as instances:
        splits = {split: islice(instances, size) for split, size in counts.items()}
        write_dataset(out, "linear_system", splits, {"seed": seed, "settings": settings}, overwrite)
    print(f"Wrote {out}: " + ", ".join(f"{size} {split}" for split, size in counts.items()))


if __name__ == "__main__":
    generation.run(main)
