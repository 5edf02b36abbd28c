"""python -m repro.alignment_networks: `align` on clustered, large and real networks."""

import resource
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.random import Generator, default_rng
from scipy.sparse import csr_array
from typer import Argument, Option

from dss_tf.console import notes, run_script
from dss_tf.matching import random_pairs as graphs
from dss_tf.matching.problem import reordered
from dss_tf.matching.random_pairs import CLOSING, Family, PairKind, noisy_copy
from repro.common.results import DEFAULT_OUT, Out, Results
from repro.peers import alignment as peers
from repro.peers.alignment import OURS, Pair, drawn, measure, ours

RIVAL = "convex relaxation and FAQ"
RIVAL_NODES = 2000
REAL_NOISE = 0.2
SEED = 2026  # The search was developed on other pairs.
SHOWN = ("pairs", "accuracy", "accuracy on distinct nodes", "common edges", "edges kept", "seconds")


def copied(family: Family, n: int, degree: int, lost: float, gained: float, rng: Generator) -> Pair:
    graph, closing = family(n, degree, rng), CLOSING * (family is not graphs.uniform)
    return Pair.of(graph, *noisy_copy(graph, lost, gained, rng, closing))


def with_weaker_edges(rng: Generator) -> Pair:
    """The copy has the next 25% of edges by strength, which mostly fall inside the clusters."""
    seed, truth = rng.integers(2**63), rng.permutation(1000)
    first, second = (graphs.with_complexes(1000, 16, default_rng(seed), x) for x in (1, 1.25))
    return Pair.of(first, reordered(second, np.argsort(truth)), truth)


def of_real(graph: csr_array, rng: Generator) -> Pair:
    return Pair.of(graph, *noisy_copy(graph, REAL_NOISE, REAL_NOISE, rng, CLOSING))


PARTS: dict[str, Callable[[Generator], Pair]] = {
    "hubs": partial(copied, graphs.with_hubs, 1000, 16, 0, 0.25),
    "complexes": with_weaker_edges,
    "10000": partial(copied, graphs.uniform, 10_000, 4, 0.05, 0.05),
    "10000-hubs": partial(copied, graphs.with_hubs, 10_000, 10, 0.05, 0.05),
    "20000": partial(copied, graphs.uniform, 20_000, 4, 0.05, 0.05),
    "regular-50": partial(drawn, PairKind("regular", 50, 10, 0.1)),
    "regular-120": partial(drawn, PairKind("regular", 120, 8, 0.12)),
    "erdos-renyi-50": partial(drawn, PairKind("erdos-renyi", 50, 10, 0.15)),
    "dense-100": partial(drawn, PairKind("erdos-renyi", 100, 50, 0.1)),
}


def main(
    files: Annotated[list[Path] | None, Argument(help="Graphs to align with noisy copies.")] = None,
    out: Out = DEFAULT_OUT,
    count: Annotated[int, Option(min=1, help="Pairs of each kind.")] = 20,
    rivals: Annotated[int, Option(min=0, help="How many of them the rival gets.")] = 20,
    part: Annotated[list[str] | None, Option(help=f"Only some of: {', '.join(PARTS)}.")] = None,
    ablate: Annotated[bool, Option("--ablate", help="Also run without the networks.")] = False,
) -> None:
    """Against FAQ from the convex relaxation, which gets no less time than `align` takes."""
    draws = {name: PARTS[name] for name in peers.chosen(part, PARTS) if part or not files}
    draws |= {path.name: partial(of_real, peers.plain(path)) for path in files or []}
    results, method, tables = Results("alignment_networks"), ours(), []
    for name, draw in draws.items():
        notes.print(name)
        pairs = [draw(default_rng([SEED, at, *name.encode()])) for at in range(count)]
        figures = measure(method, pairs)
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        results.add(name, OURS, figures | {"peak MB so far": megabytes})
        if ablate:
            results.add(name, f"{OURS}, no networks", measure(ours(networks=False), pairs))
        if rivals and len(pairs[0].truth) <= RIVAL_NODES:
            rival = peers.best_of(peers.convex_start, 1, figures["seconds"])
            results.add(name, RIVAL, measure(rival, pairs[:rivals]))
        tables += [name, results.table(name, {x: x for x in SHOWN}, results.methods(name))]
        results.write(out)
    results.write(out, "\n\n".join(tables))


if __name__ == "__main__":
    run_script(main)
