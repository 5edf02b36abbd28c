"""The Bratu equation −Δu = λ eᵘ on random plates, with u = 0 on the rim.

`python examples/bratu.py` trains without labels, compares with SciPy, and exports a SavedModel.
"""

import sys
from pathlib import Path

import numpy as np
import skfem
from scipy.optimize import root
from skfem.models import laplace, unit_load

import dss_tf

dss_tf.start_keras()


class Bratu(dss_tf.Problem):
    """A is the stiffness matrix. B is λ times a node's area, and a flag on the rim."""

    node_features = 2

    def loss(self, state, graph):
        u, source, on_rim = state[..., 0], graph.nodes[..., 0], graph.nodes[..., 1]
        diffusion = graph.sum_at_senders(graph.edges[..., 0] * graph.at_receivers(u))
        return (1 - on_rim) * graph.xp.square(diffusion - source * graph.xp.exp(u))

    def constrain(self, state, graph):
        return state * (1 - graph.nodes[..., 1:])

    def output_scale(self, sample, start):
        return (0.2,)


def random_plate(rng: np.random.Generator) -> dss_tf.InteractionGraph:
    """A sheared and stretched square with jittered nodes, and λ well below the turning point."""
    square = skfem.MeshTri.init_tensor(*(np.linspace(0, 1, n) for n in rng.integers(7, 10, 2)))
    shape = np.array([[rng.uniform(0.8, 1.1), rng.uniform(-0.2, 0.2)], [0, rng.uniform(0.8, 1.1)]])
    mesh = skfem.MeshTri(shape @ square.p + rng.uniform(-0.015, 0.015, square.p.shape), square.t)
    basis = skfem.Basis(mesh, skfem.ElementTriP1())
    on_rim = np.isin(np.arange(basis.N), mesh.boundary_nodes())
    nodes = np.column_stack([rng.uniform(1, 4) * unit_load.assemble(basis), on_rim])
    return dss_tf.InteractionGraph.from_scipy(laplace.assemble(basis), nodes)


def reference(graph: dss_tf.InteractionGraph) -> np.ndarray:
    matrix, (source, on_rim) = graph.to_scipy(), graph.nodes.T
    found = root(lambda u: np.where(on_rim, u, matrix @ u - source * np.exp(u)), 0 * source)
    assert np.abs(found.fun).max() < 1e-7
    return found.x


def main(out: Path = Path("results/bratu"), updates: int = 8000) -> float:
    rng = np.random.default_rng(0)
    counts = {"train": 2000, "val": 100}
    splits = {name: [random_plate(rng) for _ in range(count)] for name, count in counts.items()}
    dss_tf.write_dataset(out / "data", Bratu, splits, overwrite=True)
    model = dss_tf.train(
        out / "data", out / "run", problem=Bratu, steps=12, updates=updates, overwrite=True
    )
    dss_tf.export(model, out / "exported", overwrite=True)

    unseen = [random_plate(rng) for _ in range(100)]
    exact = np.concatenate([reference(graph) for graph in unseen])
    ours = model.infer(dss_tf.InteractionGraph.concatenate(unseen))[:, 0]
    return float(np.linalg.norm(ours - exact) / np.linalg.norm(exact))


if __name__ == "__main__":
    print(f"Relative error on 100 unseen plates: {main(*map(Path, sys.argv[1:])):.2%}")
