"""Water in looped pipe networks: the head lost between the reservoirs and each junction.

A pipe of resistance r that carries the flow q loses the head r q |q| (Darcy–Weisbach).
`python examples/pipes.py` trains without labels, compares with SciPy, and exports a SavedModel.
"""

import sys
from pathlib import Path

import networkx as nx
import numpy as np
import scipy.sparse as sp
from scipy.optimize import root
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import factorized

import dss_tf

dss_tf.start_keras()


def linear_guess(graph: dss_tf.InteractionGraph) -> np.ndarray:
    """Share the flows as in a linear network, and fit heads to the losses that they cause."""
    demand, is_reservoir = graph.nodes.T
    rows = sp.diags_array(1 - is_reservoir) @ laplacian(graph.to_scipy())
    solve = factorized((rows + sp.diags_array(is_reservoir)).tocsc())
    potential = solve(demand * (1 - is_reservoir))
    gaps = potential[graph.senders] - potential[graph.receivers]
    drops = np.bincount(graph.senders, graph.edges[:, 0] * gaps * np.abs(gaps))
    return solve(drops * (1 - is_reservoir))[:, None]


class Pipes(dss_tf.Problem):
    """A is a pipe's 1 / √r. B is a junction's demand, and a flag on reservoirs. U is head lost.

    The loss is the network's energy, whose slope at a junction is its inflow less its demand.
    """

    node_features = 2
    logarithm = "none"  # An energy's minimum is not zero.
    discount = 0.6
    starts = {"linear": linear_guess}

    def loss(self, state, graph):
        lost = state[..., 0]
        drop = graph.xp.abs(graph.at_senders(lost) - graph.at_receivers(lost))
        friction = graph.edges[..., 0] * graph.xp.power(drop, 1.5) / 3  # Each pipe has two entries.
        return graph.sum_at_senders(friction) - graph.nodes[..., 0] * lost

    def constrain(self, state, graph):
        return state * (1 - graph.nodes[..., 1:])

    def output_scale(self, sample, start):
        return (0.01 if start else 0.1,)


def random_network(rng: np.random.Generator) -> nx.Graph:
    """A street grid with a few pipes missing, fed from reservoirs at two opposite corners."""
    while True:
        streets = nx.grid_2d_graph(*rng.integers(4, 6, 2))
        streets.remove_edges_from([pipe for pipe in streets.edges if rng.random() < 0.05])
        if nx.is_biconnected(streets):
            break
    for *_, pipe in streets.edges(data=True):
        pipe["conductance"] = rng.uniform(0.7, 1.4)
    reservoirs = (0, len(streets) - 1)
    for number, (_, junction) in enumerate(streets.nodes(data=True)):
        junction.update(demand=rng.uniform(0.02, 0.1), reservoir=number in reservoirs)
    return streets


def encode(streets: nx.Graph) -> dss_tf.InteractionGraph:
    return dss_tf.InteractionGraph.from_networkx(streets, "conductance", ["demand", "reservoir"])


def reference(streets: nx.Graph) -> np.ndarray:
    """In other unknowns than the loss: the flows and the heads together."""
    incidence = nx.incidence_matrix(streets, oriented=True).toarray()
    conductance = np.array([value for *_, value in streets.edges(data="conductance")])
    demand, is_reservoir = encode(streets).nodes.T

    def equations(unknowns):
        lost, flow = np.split(unknowns, [len(streets)])
        friction = incidence.T @ lost * conductance**2 - flow * np.abs(flow)
        return np.r_[np.where(is_reservoir, lost, incidence @ flow - demand), friction]

    found = root(equations, np.full(sum(incidence.shape), 0.1), method="lm")
    assert np.abs(found.fun).max() < 1e-7
    return found.x[: len(streets)]


def main(out: Path = Path("results/pipes"), updates: int = 6000) -> float:
    rng = np.random.default_rng(0)
    counts = {"train": 5000, "val": 300}
    splits = {name: [encode(random_network(rng)) for _ in range(n)] for name, n in counts.items()}
    dss_tf.write_dataset(out / "data", Pipes, splits, overwrite=True)
    settings = dict(start="linear", steps=16, batch_size=32, updates=updates)
    model = dss_tf.train(out / "data", out / "run", problem=Pipes, overwrite=True, **settings)
    dss_tf.export(model, out / "exported", overwrite=True)

    unseen = [random_network(rng) for _ in range(100)]
    exact = np.concatenate([reference(streets) for streets in unseen])
    graph = dss_tf.InteractionGraph.concatenate(list(map(encode, unseen)))
    guess, ours = (np.linalg.norm(x(graph)[:, 0] - exact) for x in (linear_guess, model.infer))
    print(f"Relative error of the linear guess alone: {guess / np.linalg.norm(exact):.2%}")
    return float(ours / np.linalg.norm(exact))


if __name__ == "__main__":
    print(f"Relative error on 100 unseen networks: {main(*map(Path, sys.argv[1:])):.2%}")
