"""python -m data_gen.poisson: Poisson systems on random domains (appendix C.1)."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from data_gen import generation
from data_gen.poisson_instances import random_instance
from dss_tf.console import notes
from dss_tf.errors import InputError
from dss_tf.fem.assembly import default_assembler
from dss_tf.instances import Instances
from dss_tf.io.datasets import SPLITS, write_dataset

NODE_RANGE = (10, 1_000_000)
DEFAULT_COUNT = 1000
DEFAULT_NODES = 500


def generate(
    nodes: int, counts: Mapping[str, int], seed: int, jobs: int | None = None
) -> AbstractContextManager[Iterator[Instances]]:
    """The instances of each split in turn. No two splits, sizes or seeds share a mesh."""
    if not NODE_RANGE[0] <= nodes <= NODE_RANGE[1]:
        raise InputError(f"--n must be from {NODE_RANGE[0]} to {NODE_RANGE[1]:,}, not {nodes}.")
    assembler = default_assembler()
    if assembler != "fenicsx":
        notes.print("FEniCSx is not installed: assembling with scikit-fem.")
    seeds = [
        (seed, nodes, SPLITS.index(split), index)
        for split, count in counts.items()
        for index in range(count)
    ]
    make = partial(random_instance, nodes=nodes, assembler=assembler)
    return generation.parallel_map(make, seeds, jobs, f"Meshing {len(seeds)} domains, n = {nodes}")


def write(
    out: Path,
    nodes: int,
    counts: Mapping[str, int],
    seed: int,
    jobs: int | None = None,
    overwrite: bool = False,
    tfrecords: bool = False,
) -> None:
    details = {"seed": seed, "settings": {"n": nodes, "assembler": default_assembler()}}
    with generate(nodes, counts, seed, jobs) as instances:
        splits = {split: islice(instances, count) for split, count in counts.items()}
        write_dataset(out, "poisson", splits, details, overwrite, tfrecords)


def main(
    n: Annotated[
        int, typer.Option("--n", help="Nodes a mesh. As in the paper, 500 gives a median of 555.")
    ] = DEFAULT_NODES,
    count: Annotated[
        int | None,
        typer.Option(help="Instances, split 60/20/20. [default: 1000; fewer for --n above 500]"),
    ] = None,
    seed: generation.Seed = 0,
    jobs: generation.Jobs = None,
    out: generation.Out = None,
    overwrite: generation.Overwrite = False,
    tfrecords: generation.TfRecords = False,
) -> None:
    """Generate Poisson systems on random domains, with their LU solutions."""
    if count is None:
        count = max(3, DEFAULT_COUNT * DEFAULT_NODES // max(n, DEFAULT_NODES))
    counts = generation.split_counts(count, held_out=0.2)
    out = out or Path("data") / f"poisson{n}"
    write(out, n, counts, seed, jobs, overwrite, tfrecords)
    print(f"Wrote {out}: " + ", ".join(f"{size} {split}" for split, size in counts.items()))


if __name__ == "__main__":
    generation.run(main)
