"""python -m repro.invariants.confidence: fit the confidence of `align`, or check it.

It is fitted on generated graphs, and checked on real ones under other kinds of noise.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from pathlib import Path
from typing import Annotated

import networkx as nx
import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from scipy.special import xlog1py, xlogy
from typer import Argument, Option

from dss_tf._support.files.documents import write_json
from dss_tf.console import run_script
from dss_tf.matching.align import align
from dss_tf.matching.confidence import WEIGHTS, Evidence
from dss_tf.matching.networks import ALIGNER, FEEDBACK, open_networks
from dss_tf.matching.problem import reordered
from dss_tf.matching.random_pairs import CLOSING, FAMILIES, PairKind, noisy_copy
from dss_tf.matching.search import Search
from repro.common.results import DEFAULT_OUT, Out, Results, markdown_table
from repro.peers.alignment import Pair, plain

FIT_SEED, CHECK_SEED = 31, 32
BANDS = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)
CAUTION = 2  # A wrong match weighs this much in the fit, as real errors are less random.
NOISES = (0.05, 0.1, 0.2, 0.3)
REAL = nx.karate_club_graph, nx.les_miserables_graph, nx.davis_southern_women_graph


def siblings(n: int, degree: float, noise: float, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Two graphs from one set of hubs, places and groups. Some have weights and directions."""
    hubs, near, groups = rng.uniform(0, (2, 4, 8)) * (rng.random(3) < 0.55)
    size, group = rng.normal(size=n), rng.integers(max(int(n / degree / 1.5), 2), size=n)
    places = rng.random((n, dimensions := rng.integers(1, 3))) * (n / degree) ** (1 / dimensions)
    affinity = hubs * (size + size[:, None]) - 3 * near * cdist(places, places)
    shared, is_directed = rng.gumbel(size=(n, n)), rng.random() < 0.2
    allowed = ~np.eye(n, dtype=bool) if is_directed else np.tri(n, k=-1, dtype=bool)
    for _ in range(2):
        luck = np.where(rng.random((n, n)) < 1.2 * noise, rng.gumbel(size=(n, n)), shared)
        strength = np.where(allowed, affinity + groups * (group == group[:, None]) + luck, -np.inf)
        graph, strongest = np.zeros((n, n)), np.argsort(strength, None)[-round(n * degree / 2) :]
        graph.flat[strongest] = np.linspace(0.75, 1.25, len(strongest)) if is_directed else 1
        yield graph if is_directed else graph + graph.T


def generated(rng: np.random.Generator) -> Pair:
    """Siblings, or a graph and a copy with uniform errors. One pair in twenty is unrelated."""
    n = int(rng.choice([16, 24, 32, 40, 48, 64, 160, 200]))
    degree = rng.choice([3, 4, 6, 8] + [n // 4, n // 2] * (n < 100))
    noise, truth = rng.choice([0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4]), rng.permutation(n)
    first, second = map(csr_array, siblings(n, degree, noise, rng))
    if rng.random() < 0.5:
        return Pair.of(first, reordered(second, np.argsort(truth)), truth)
    kind = PairKind(str(rng.choice(FAMILIES)), n, degree)
    first = csr_array(kind.draw(rng).first if rng.random() < 0.6 else first + first.T > 0)
    source = csr_array(kind.draw(rng).first) if rng.random() < 0.1 else first
    gained, missing = rng.choice([noise, noise, 0.25, 0]), rng.choice([0, 0, 0, 0.15])
    return Pair.of(first, *noisy_copy(source, noise, gained, rng, 0, missing))


def outcome(number: int) -> tuple[Evidence, np.ndarray]:
    """Most searches get little effort, so that some fail."""
    problem, truth = generated(rng := np.random.default_rng([FIT_SEED, number]))
    search = Search(problem, open_networks(ALIGNER, FEEDBACK), rng.choice([0, 0.25, 0.25, 1]), 0)
    return Evidence.of(problem, search.run(), search.found), search.best == truth


def fit(outcomes: Sequence[tuple[Evidence, np.ndarray]]) -> np.ndarray:
    def loss(weights: np.ndarray) -> float:
        total = 0.002 * float(weights @ weights)
        for evidence, right in outcomes:
            chances = np.clip(evidence.probabilities(weights), 1e-9, 1 - 1e-9)
            total -= np.mean(xlogy(right, chances) + CAUTION * xlog1py(~right, -chances))
        return total

    start = np.zeros(len(outcomes[0][0].overall) + outcomes[0][0].by_node.shape[1])
    return minimize(loss, start, method="BFGS", tol=1e-2).x


def rated(graph: csr_array, count: int, effort: float = 1) -> np.ndarray:
    """The confidence of each match, and whether it is right, for `count` noisy copies.

    Half or all of their new edges close triangles.
    """
    kinds, found = list(product((CLOSING, 1), NOISES)), []
    for number in range(count):
        (closing, noise), rng = kinds[number % 8], np.random.default_rng([CHECK_SEED, number])
        copy, truth = noisy_copy(graph, noise, noise, rng, closing)
        result = align(graph, copy, effort=effort)
        right = np.array(list(result.mapping.values())) == truth
        found.append(np.stack([list(result.confidence.values()), right]))
    return np.concatenate(found, 1)


def bands(chances: np.ndarray, right: np.ndarray) -> Iterator[tuple[str, dict[str, float]]]:
    for low, high in pairwise(BANDS):
        if (inside := (low < chances) & (chances <= high)).any():
            means = {"confidence": chances[inside].mean(), "accuracy": right[inside].mean()}
            yield f"{low:g} to {high:g}", {"nodes": inside.sum(), **means}


def main(
    files: Annotated[list[Path] | None, Argument(help="More graphs to check it on.")] = None,
    out: Out = DEFAULT_OUT,
    count: Annotated[int, Option(min=1, help="Copies of each graph, or pairs to fit on.")] = 8,
    refit: Annotated[bool, Option("--fit", help="Write new weights into --out.")] = False,
) -> None:
    """In each band of confidence, its mean beside the share of matches that are right."""
    if refit:
        weights = fit([outcome(number) for number in range(count)]).round(4).tolist()
        command = f"python -m repro.invariants.confidence --fit --count {count}"
        out.mkdir(parents=True, exist_ok=True)
        write_json(out / WEIGHTS.name, {"saw_labels": True, "command": command, "weights": weights})
        return
    graphs = {make.__name__: make() for make in REAL} | {path.name: path for path in files or []}
    found = {name: rated(plain(graph), count) for name, graph in graphs.items()}
    results, rows = Results("confidence"), [["Graph", "Band", "Nodes", "Confidence", "Right"]]
    for name, matches in (found | {"all": np.concatenate([*found.values()], 1)}).items():
        for band, figures in bands(*matches):
            results.add(name, band, figures)
            rows.append([name, band, *(f"{round(x, 3):g}" for x in figures.values())])
    results.write(out, markdown_table(rows))


if __name__ == "__main__":
    run_script(main)
