"""The measurements of Table 1."""

from functools import partial
from typing import Any

import numpy as np

from data_gen import poisson
from dss_tf.instances import Instances
from dss_tf.problems import Poisson
from dss_tf.training.evaluation import Scores, score
from repro.common import uncertainty
from repro.common.models import REFINER, REFINER_NOTE, Training, shipped
from repro.common.network_column import add_network, seed_table
from repro.common.results import Results
from repro.common.timing import interleaved, processor_name
from repro.paper.correlation import NETWORKS
from repro.paper.poisson_sets import as_batch
from repro.peers import lbfgs
from repro.peers import linear as linear_peers

SOLVERS = {"LU": linear_peers.lu, "BiCGSTAB": linear_peers.bicgstab}
LABELS = {
    "correlation u": "Correlation with LU",
    "nrmse u": "NRMSE",
    "relative error p50 u": "Relative error, median",
    "relative error p90 u": "Relative error, 90th percentile",
    "time ms": "Time an instance (ms)",
    "loss p10": "Loss, 10th percentile",
    "loss p50": "Loss, median",
    "loss p90": "Loss, 90th percentile",
    "training cpu minutes": "Training (CPU-minutes)",
}
TRAINING_COUNTS = {"train": 600, "val": 100}
TIMED, OPTIMISED = 200, 5  # Instances.


def measure(instances: list[Instances], training: Training) -> tuple[Results, str]:
    results, batch = Results("table1"), as_batch(instances)
    graphs = [instance.graph for instance in instances]
    systems = [linear_peers.System.of(graph) for graph in graphs]

    def scores(state: np.ndarray) -> Scores:
        return score(Poisson(), [(batch, state)])

    write_data = partial(poisson.write, nodes=500, counts=TRAINING_COUNTS, seed=0)
    candidates = training.candidates(NETWORKS, write_data) | {REFINER: shipped("linear")}
    networks = {
        method: add_network(
            results,
            "poisson",
            method,
            own,
            lambda model: scores(model.infer(batch.graph, check=False)),
        )
        for method, own in candidates.items()
    }
    for method, solve in SOLVERS.items():
        figures = uncertainty.with_intervals(
            scores(np.concatenate(list(map(solve, systems)))[:, None])
        )
        is_reference = method == "LU"
        results.add(
            "poisson", method, {k: x for k, x in figures.items() if "loss" in k or not is_reference}
        )

    def on_each(function: Any, inputs: list[Any]) -> Any:
        return lambda number: function(inputs[number % len(inputs)])

    contenders = {
        name: on_each(partial(m.infer, threads=1), graphs) for name, m in networks.items()
    }
    contenders |= {name: on_each(solve, systems) for name, solve in SOLVERS.items()}
    for method, times in interleaved(contenders, rounds=TIMED // 10, burst=10).items():
        results.add("poisson", method, {"time ms": float(np.median(times))})
    cost = lbfgs.cost_to_match(networks["DSS"], graphs[:OPTIMISED])
    results.add("poisson", "L-BFGS", cost)

    return results, (
        "## Table 1: linear systems from the Poisson equation\n\n"
        + results.table("poisson", LABELS, list(networks))
        + "\n"
        + seed_table(results, "poisson", LABELS)
        + results.table("poisson", dict(list(LABELS.items())[:-1]), list(SOLVERS))
        + f"\n{len(graphs):,} new meshes, median {np.median(batch.graph.sizes):.0f} nodes. "
        f"{training.sentence()} {REFINER_NOTE} {uncertainty.NOTE}\n\n"
        f"Times are medians for one instance at a time on one core of {processor_name()}; ours "
        "include the graph's preparation. The paper trained each network for 48 GPU-hours, and "
        "timed it on a GPU. BiCGSTAB stops at a relative residual of 1e-3. Our losses are all "
        "means over nodes; the paper's LU and BiCGSTAB losses look like sums.\n\n"
        + lbfgs.sentence(cost, len(graphs[:OPTIMISED]))
        + "\n"
    )
