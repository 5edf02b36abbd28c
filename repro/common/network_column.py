"""A network's column of a table, and the columns of the seeds behind it."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from dss_tf.training.evaluation import Scores
from repro.common.models import Candidate
from repro.common.results import Results
from repro.common.uncertainty import with_intervals

SEED = " seed "


def add_network(
    results: Results,
    dataset: str,
    method: str,
    candidates: list[Candidate],
    score: Callable[[Any], Scores],
) -> Any:
    """Report and return the worst candidate, by the product of its NRMSE figures."""
    scores = [score(candidate.model) for candidate in candidates]
    summaries = [own.summary() for own in scores]
    products = [
        math.prod(x for name, x in s.items() if name.startswith("nrmse")) for s in summaries
    ]
    worst = products.index(max(products))
    budget = {"training cpu minutes": candidates[worst].cpu_minutes}
    results.add(dataset, method, with_intervals(scores[worst]) | budget)
    for seed, summary in enumerate(summaries if len(summaries) > 1 else []):
        results.add(dataset, f"{method}{SEED}{seed}", summary)
    return candidates[worst].model


def seed_table(results: Results, dataset: str, labels: Mapping[str, str]) -> str:
    """Every seed's accuracy, or nothing if each network had one candidate."""
    runs = [method for method in results.methods(dataset) if SEED in method]
    if not runs:
        return ""
    scored = {x: label for x, label in labels.items() if (dataset, runs[0], x) in results.values}
    return results.table(dataset, scored, runs) + "\n"
