"""1 − correlation with LU for shipped models, as Figures 5 and 8 plot it."""

import numpy as np

import dss_tf
from dss_tf.instances import Instances
from dss_tf.metrics import Agreement
from repro.common.results import Results

METRIC = "1 - correlation"
NETWORKS = {"DSS": "poisson", "Proxy": "poisson-proxy"}


def correlations(
    name: str, datasets: dict[str, Instances], networks: dict[str, str] = NETWORKS
) -> Results:
    results = Results(name)
    for method, shipped in networks.items():
        model = dss_tf.load(shipped)
        for dataset, batch in datasets.items():
            state = model.infer(batch.graph, check=False)[:, 0]
            reference = np.ravel(np.asarray(batch.states))
            with np.errstate(all="ignore"):  # Far from its training data a model may overflow.
                agreement = Agreement.between(state, reference, batch.graph.graph_of_node)
            error = float(np.median(agreement.relative_errors()))
            results.add(
                dataset, method, {METRIC: 1 - agreement.correlation(), "relative error p50": error}
            )
    return results
