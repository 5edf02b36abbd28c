"""Score states against a problem's loss and against references."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dss_tf.errors import InputError
from dss_tf.instances import Instances
from dss_tf.io.datasets import Dataset
from dss_tf.metrics import Agreement
from dss_tf.models.stored import StoredModel
from dss_tf.problems import Problem, problem_named

PERCENTILES = (10, 50, 90)


@dataclass(frozen=True)
class Scores:
    losses: np.ndarray  # [G]
    agreements: dict[str, Agreement]  # By quantity; empty without references.

    def of(self, instances: np.ndarray) -> "Scores":
        agreements = {name: value.of(instances) for name, value in self.agreements.items()}
        return Scores(self.losses[instances], agreements)

    def summary(self) -> dict[str, float]:
        figures = {}
        for name, agreement in self.agreements.items():
            figures[f"correlation {name}"] = agreement.correlation()
            figures[f"nrmse {name}"] = agreement.nrmse()
            errors = _percentiles(agreement.relative_errors(), PERCENTILES[1:])
            figures |= {f"relative error p{rank} {name}": x for rank, x in errors}
        return figures | {f"loss p{rank}": x for rank, x in _percentiles(self.losses, PERCENTILES)}


def _percentiles(values: np.ndarray, ranks: tuple[int, ...]) -> Iterable[tuple[int, float]]:
    return zip(ranks, np.percentile(values, ranks).tolist(), strict=True)


def score(problem: Problem, predictions: Iterable[tuple[Instances, np.ndarray]]) -> Scores:
    losses, parts = [], defaultdict(list)
    for instances, state in predictions:
        graph = instances.graph
        losses.append(problem.losses(state, graph))
        if instances.states is not None:
            references = problem.quantities(instances.states, graph)
            for name, (values, owner) in problem.quantities(state, graph).items():
                parts[name].append(Agreement.between(values, references[name][0], owner))
    return Scores(np.concatenate(losses), {name: Agreement.join(x) for name, x in parts.items()})


def require_solves(model: StoredModel, problem: str, holder: object) -> None:
    """Refuse another problem's data."""
    own = getattr(model, "problem", None)  # An aligner has none.
    if own is None or problem not in [own.name, *(kind.name for kind in own.converters)]:
        name = own.name if own else "alignment"
        raise InputError(f"The model is for the {name} problem, but {holder} holds {problem}.")


def evaluate(model: StoredModel, data: Dataset, engine: str = "fused") -> dict[str, float]:
    """Score a model on a split of a dataset.

    Parameters:
        model: from `load` or `train`.
        data: a split, from `read_dataset`.
        engine: as in the model's `infer`.

    Returns:
        By name, percentiles of the loss and, if the split has references, the paper's
        correlation and NRMSE, and percentiles of each instance's relative error.

    Example:
        >>> data = dss_tf.read_dataset("data/poisson500")
        >>> dss_tf.evaluate(dss_tf.load("poisson"), data)["correlation u"] > 0.999
        True
    """
    require_solves(model, data.problem, data.folder)
    predictions = ((x, model.infer(x.graph, engine, check=False)) for x in data.chunks())
    return score(problem_named(data.problem), predictions).summary()
