"""python -m repro.invariants.confidence: fit the confidence of `align`, or check it."""

import json
from dataclasses import replace
from itertools import pairwise
from typing import Annotated

import numpy as np
import typer
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import xlog1py, xlogy

from dss_tf._support.files.atomic import write_text
from dss_tf.console import run_script
from dss_tf.matching.confidence import WEIGHTS, Evidence
from dss_tf.matching.random_pairs import FAMILIES, PairKind
from dss_tf.matching.search import Search
from dss_tf.matching.sparse_matching import SparseMatching, tidy
from repro.common.results import DEFAULT_OUT, Out, Results, markdown_table

FIT_SEED, CHECK_SEED = 31, 32
BINS = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1)
EFFORT = 0.25  # And no networks, so that some searches fail.
UNRELATED = 0.1  # The share of pairs that have no true mapping.
Outcome = tuple[Evidence, np.ndarray]


def outcome(seed: int, number: int) -> Outcome:
    """Align a random pair, of any family, size and noise, and see which nodes are right."""
    rng = np.random.default_rng([seed, number])
    noise = rng.choice([0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4])
    n, degree = int(rng.choice([30, 60, 160, 200, 300])), int(rng.choice([3, 4, 6, 10]))
    gained, missing = rng.choice([noise, noise, 0.25, 0]), rng.choice([0, 0, 0, 0.15])
    kind = PairKind(FAMILIES[number % len(FAMILIES)], n, degree, noise, gained, missing)
    pair = kind.draw(rng)
    if rng.random() < UNRELATED:
        pair = replace(pair, first=kind.draw(rng).first)
    first, second = (tidy(csr_array(x)) for x in (pair.first, pair.second))
    problem = SparseMatching(first, second, np.zeros((0, 2), int), tidy(csr_array((n, n))))
    search = Search(problem, None, None, EFFORT)
    match = search.run()
    return Evidence.of(problem, match, search.witnesses()), match == pair.truth


def fit(outcomes: list[Outcome]) -> np.ndarray:
    def loss(weights: np.ndarray) -> float:
        total = 0.002 * float(weights @ weights)
        for evidence, right in outcomes:
            chances = np.clip(evidence.probabilities(weights), 1e-9, 1 - 1e-9)
            total -= np.mean(xlogy(right, chances) + xlog1py(~right, -chances))
        return total

    evidence = outcomes[0][0]
    start = np.zeros(len(evidence.overall) + evidence.by_node.shape[1])
    return minimize(loss, start, method="BFGS", tol=1e-2).x


def calibration(chances: np.ndarray, right: np.ndarray, results: Results, dataset: str) -> str:
    """In each band of confidence, its mean beside the share of matches that are right."""
    rows, bands = (
        [["Confidence", "Nodes", "Mean confidence", "Right"]],
        np.digitize(chances, BINS[1:-1]),
    )
    for band, (low, high) in enumerate(pairwise(BINS)):
        if (inside := bands == band).any():
            said, found = chances[inside].mean(), right[inside].mean()
            figures = {"nodes": inside.sum(), "confidence": said, "accuracy": found}
            results.add(dataset, f"{low:g} to {high:g}", figures)
            rows.append(
                [f"{low:g} to {high:g}", f"{inside.sum():,}", f"{said:.3f}", f"{found:.3f}"]
            )
    return markdown_table(rows)


def main(
    out: Out = DEFAULT_OUT,
    count: Annotated[int, typer.Option(min=1, help="Pairs.")] = 100,
    refit: Annotated[bool, typer.Option("--fit", help="Write new weights into --out.")] = False,
) -> None:
    """The pairs that check the confidence are not those that it was fitted on."""
    outcomes = [outcome(FIT_SEED if refit else CHECK_SEED, number) for number in range(count)]
    weights = fit(outcomes) if refit else None
    if weights is not None:
        command = f"python -m repro.invariants.confidence --fit --count {count}"
        card = {"saw_labels": True, "command": command, "weights": weights.round(4).tolist()}
        write_text(out / WEIGHTS.name, json.dumps(card, indent=2) + "\n")
    results = Results("confidence")
    chances = np.concatenate([evidence.probabilities(weights) for evidence, _ in outcomes])
    right = np.concatenate([right for _, right in outcomes])
    results.write(out, calibration(chances, right, results, "fitted" if refit else "unseen"))


if __name__ == "__main__":
    run_script(main)
