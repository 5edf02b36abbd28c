"""python -m data_gen.alignment: random graphs, each with a noisy and shuffled copy."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from data_gen import generation
from dss_tf._support.files.atomic import require_free
from dss_tf.io.datasets import MANIFEST, SPLITS
from dss_tf.io.graph_pairs import write_pairs
from dss_tf.matching.random_pairs import GraphPair, PairKind

DEFAULT = PairKind()
DEFAULT_COUNT = 22_000
CHUNK = 50  # Pairs a task.


def draw(task: tuple[int, int, int, int], kinds: Sequence[PairKind]) -> list[GraphPair]:
    """Each pair has its own stream, so neither the count nor the workers change it."""
    seed, split, start, stop = task
    streams = (np.random.default_rng([seed, split, index]) for index in range(start, stop))
    return [kinds[int(rng.integers(len(kinds)))].draw(rng) for rng in streams]


def write(
    out: Path,
    settings: Mapping[str, Sequence],
    counts: Mapping[str, int],
    seed: int = 0,
    jobs: int | None = None,
    overwrite: bool = False,
) -> None:
    """`settings` lists values for fields of `PairKind`, and each pair draws one of each."""
    kinds = [PairKind(**dict(zip(settings, x, strict=True))) for x in product(*settings.values())]
    require_free(out, overwrite, MANIFEST)
    step = max(1, CHUNK * DEFAULT.n**2 // max(DEFAULT.n, *(kind.n for kind in kinds)) ** 2)
    tasks = [
        (seed, SPLITS.index(split), start, min(start + step, count))
        for split, count in counts.items()
        for start in range(0, count, step)
    ]
    make, label = partial(draw, kinds=kinds), f"Drawing {sum(counts.values())} pairs"
    with generation.parallel_map(make, tasks, jobs, label) as chunks:
        pairs = (pair for chunk in chunks for pair in chunk)
        splits = {split: islice(pairs, count) for split, count in counts.items()}
        write_pairs(out, splits, {"seed": seed, "settings": dict(settings)}, overwrite)


def main(
    family: Annotated[
        list[str] | None, Option(help="regular, erdos-renyi, hubs or complexes. [default: regular]")
    ] = None,
    n: Annotated[list[int] | None, Option("--n", help="Nodes a graph. [default: 50]")] = None,
    degree: Annotated[list[float] | None, Option(help="Density times n. [default: 10]")] = None,
    noise: Annotated[
        list[float] | None, Option(help="The share of edges that the copy loses. [default: 0.1]")
    ] = None,
    count: Annotated[int, Option(help="Pairs, split 20/1/1.")] = DEFAULT_COUNT,
    seed: generation.Seed = 0,
    jobs: generation.Jobs = None,
    out: generation.Out = None,
    overwrite: generation.Overwrite = False,
    gained: Annotated[
        list[float] | None, Option(help="The share of edges that the copy gains. [default: noise]")
    ] = None,
    missing: Annotated[
        list[float] | None, Option(help="The share of nodes that the copy lacks. [default: 0]")
    ] = None,
) -> None:
    """Generate pairs of graphs to align. Repeat a flag that describes a pair to get a mixture."""
    given = {"family": family, "n": n, "degree": degree, "noise": noise}
    settings: dict[str, Sequence] = {
        name: values or [getattr(DEFAULT, name)] for name, values in given.items()
    }
    settings |= {name: x for name, x in (("gained", gained), ("missing", missing)) if x}
    counts = generation.split_counts(count, held_out=1 / 22)
    out = out or Path("data") / f"alignment-{settings['family'][0]}{settings['n'][0]}"
    write(out, settings, counts, seed, jobs, overwrite)
    print(f"Wrote {out}: " + ", ".join(f"{size} {split}" for split, size in counts.items()))


if __name__ == "__main__":
    generation.run(main)
