"""python -m repro.alignment_networks: `align` on clustered, large and real networks."""

import resource
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from scipy.sparse import csr_array

from dss_tf.console import notes, run_script
from dss_tf.errors import InputError
from dss_tf.matching import inputs as alignment_input
from dss_tf.matching import random_networks as networks
from dss_tf.matching.align import align
from dss_tf.matching.random_pairs import CLOSING
from dss_tf.matching.sparse_matching import SparseMatching, neighbours, reordered, tidy
from dss_tf.matching.symmetry import class_sizes
from repro.common.results import DEFAULT_OUT, Out, Results, markdown_table
from repro.invariants.confidence import calibration
from repro.peers.alignment import OURS, best_of, convex_start, ours, summary, warm_up

Pair = tuple[csr_array, csr_array, np.ndarray]
Draw = Callable[[np.random.Generator], Pair]
RIVAL = "convex relaxation and FAQ"
RIVAL_NODES = 2000
REAL_NOISE = 0.2
SEED = 2026  # The search was developed on other pairs.


def copied(
    family: Callable[..., csr_array], n: int, degree: int, lost: float, gained: float
) -> Draw:
    def draw(rng: np.random.Generator) -> Pair:
        graph, closing = family(n, degree, rng), CLOSING * (family is not networks.uniform)
        return graph, *networks.noisy_copy(graph, lost, gained, rng, closing)

    return draw


def with_weaker_edges(rng: np.random.Generator) -> Pair:
    """The copy has the next 25% of edges by strength, which mostly fall inside the clusters."""
    seed, truth = rng.integers(2**63), rng.permutation(1000)
    first, second = (
        networks.with_complexes(1000, 16, np.random.default_rng(seed), depth) for depth in (1, 1.25)
    )
    return first, reordered(second, np.argsort(truth)), truth


def of_file(path: Path, rng: np.random.Generator) -> Pair:
    """The file's graph, without directions or weights, against a noisy copy."""
    graph = alignment_input.open_graph(path, "first", None, None, [])
    plain = neighbours(alignment_input.as_sparse([graph, graph], False, None, [])[0])
    return plain, *networks.noisy_copy(plain, REAL_NOISE, REAL_NOISE, rng, CLOSING)


PARTS: dict[str, Draw] = {
    "hubs": copied(networks.with_hubs, 1000, 16, 0, 0.25),
    "complexes": with_weaker_edges,
    "10000": copied(networks.uniform, 10_000, 4, 0.05, 0.05),
    "10000-hubs": copied(networks.with_hubs, 10_000, 10, 0.05, 0.05),
    "20000": copied(networks.uniform, 20_000, 4, 0.05, 0.05),
}


@dataclass(frozen=True)
class Trial:
    """One method on one pair. Shares of edges are of the true mapping's common edges."""

    accuracy: float
    common: float
    seconds: float
    distinct: float
    share: float

    @classmethod
    def of(
        cls, problem: SparseMatching, truth: np.ndarray, match: np.ndarray, seconds: float
    ) -> "Trial":
        distinct = (class_sizes(problem.first) == 1) & (class_sizes(problem.second)[truth] == 1)
        right, score = match == truth, problem.score(match)
        return cls(
            right.mean(), score / 2, seconds, right[distinct].mean(), score / problem.score(truth)
        )


def figures(trials: list[Trial]) -> dict[str, float]:
    return summary([(x.accuracy, x.common, x.seconds) for x in trials]) | {
        "accuracy on distinct nodes": float(np.mean([x.distinct for x in trials])),
        "edges kept": float(np.mean([x.share for x in trials])),
        "fewest edges kept": min(x.share for x in trials),
    }


def compare(results: Results, name: str, draw: Draw, count: int, rivals: int) -> np.ndarray:
    """The rival runs to its end, and for no less time than ours. Returns confidence and truth."""
    trials: dict[str, list[Trial]] = {OURS: [], RIVAL: []}
    rated = []
    for index in range(count):
        first, second, truth = draw(np.random.default_rng([SEED, index, *name.encode()]))
        empty = tidy(csr_array(first.shape))
        problem = SparseMatching(first, second, np.zeros((0, 2), int), empty)
        before = time.process_time()
        result = align(first, second)
        match, seconds = np.array(list(result.mapping.values())), time.process_time() - before
        trials[OURS].append(Trial.of(problem, truth, match, seconds))
        rated.append([list(result.confidence.values()), match == truth])
        if index < rivals and len(truth) <= RIVAL_NODES:
            before = time.process_time()
            match = best_of(convex_start, 1, seconds)(problem.dense)
            trials[RIVAL].append(Trial.of(problem, truth, match, time.process_time() - before))
    for method, found in trials.items():
        if found:
            results.add(name, method, figures(found))
    behind = sum(a.common < b.common for a, b in zip(*trials.values(), strict=False))
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    results.add(name, OURS, {"pairs behind the rival": behind, "peak MB so far": megabytes})
    return np.concatenate(rated, 1)


def table(results: Results, names: list[str]) -> str:
    rows = [["Pairs", "Method", "Count", "Accuracy", "On distinct nodes", "Common edges"]]
    rows[0] += ["Of the truth's (worst)", "Seconds (most)"]
    for name in names:
        for method in results.methods(name):
            x = {
                key[2]: value for key, value in results.values.items() if key[:2] == (name, method)
            }
            rows.append([
                name, method, f"{x['pairs']:g}",
                f"{x['accuracy']:.3f} [{x['accuracy low']:.3f}, {x['accuracy high']:.3f}]",
                f"{x['accuracy on distinct nodes']:.3f}", f"{x['common edges']:,.0f}",
                f"{x['edges kept']:.2%} ({x['fewest edges kept']:.2%})",
                f"{x['seconds']:.1f} ({x['most seconds']:.1f})",
            ])  # fmt: skip
    return markdown_table(rows)


def main(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Graphs of your own, to align with noisy copies.")
    ] = None,
    out: Out = DEFAULT_OUT,
    count: Annotated[int, typer.Option(min=1, help="Pairs of each kind.")] = 20,
    rivals: Annotated[int, typer.Option(min=0, help="How many of them the rival gets.")] = 20,
    part: Annotated[
        list[str] | None, typer.Option(help=f"Only some of: {', '.join(PARTS)}.")
    ] = None,
) -> None:
    """Accuracy, common edges and time, against FAQ started from the convex relaxation."""
    if unknown := set(part or []) - set(PARTS):
        raise InputError(f"Unknown part {unknown.pop()!r}: the parts are {', '.join(PARTS)}.")
    draws = {name: PARTS[name] for name in part or ([] if files else PARTS)}
    draws |= {path.name: partial(of_file, path) for path in files or []}
    warm_up({OURS: ours()})
    results, rated = Results("alignment_networks"), []
    for name, draw in draws.items():
        notes.print(name)
        rated.append(compare(results, name, draw, count, rivals))
        results.write(out)
    chances, right = np.concatenate(rated, 1)
    calibrated = calibration(chances, right, results, "confidence")
    results.write(out, f"{table(results, list(draws))}\n{calibrated}")


if __name__ == "__main__":
    run_script(main)
