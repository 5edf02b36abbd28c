"""A heap of sand slumps until no slope is much over 1: the p-Laplacian at p = 64.

The height u minimises ∫ |∇u|ᵖ / p + Σ (u − heap)² / 2. Newton's method is slow on so stiff an
energy unless it starts close. `python examples/sandpile.py` trains a network to give that start,
and `python examples/sandpile_race.py` times it against classical starts and SciPy.
"""

import sys
from pathlib import Path

import numpy as np
import skfem

import dss_tf

dss_tf.start_keras()

P = 64
STEEPEST = 1.08  # A squared slope that no solution here reaches.


class Sandpile(dss_tf.Problem):
    """B is the heap's height. A is an edge's x, y and rise on the heap, and its weight."""

    edge_features = 4
    elements = {"cells": dss_tf.ElementKind(corners=3, dimension=2)}
    starts = {"heap": lambda graph: graph.nodes}
    discount = 0.7

    def loss(self, state, graph):
        return energy(state, graph, lambda squared: squared ** (P / 2) / P)

    def balanced_loss(self, state, graph):
        """For training, the power goes on as its tangent: float32 cannot hold a cliff's energy."""

        def density(squared):
            held = graph.xp.minimum(squared, STEEPEST)
            return held ** (P / 2) / P + STEEPEST ** (P / 2 - 1) / 2 * (squared - held)

        return energy(state, graph, density)

    def output_scale(self, sample, start):
        return (0.5,)


def energy(state, graph, density):
    cells, u, heap = graph.elements("cells"), state[..., 0], graph.nodes[..., 0]
    squared_slope = graph.xp.sum(cells.gradient(u) ** 2, axis=-1)
    return cells.integral(density(squared_slope)) + (u - heap) ** 2 / 2


def random_heap(rng: np.random.Generator, side: int) -> dss_tf.InteractionGraph:
    """Random waves, with slopes of up to about 4, on a square of `side` by `side` nodes."""
    mesh = skfem.MeshTri.init_tensor(np.arange(side), np.arange(side))
    waves = np.sin(mesh.p.T @ rng.normal(0, 0.6, (2, 12)) + rng.uniform(0, 2 * np.pi, 12))
    heap = rng.uniform(0.4, 0.8) * waves.sum(axis=1)
    plain = dss_tf.InteractionGraph.from_mesh(mesh.p.T, mesh.t.T, heap)
    # The network sees only edges and nodes, so tell it which way each edge runs.
    surface = np.column_stack([mesh.p.T, heap])
    edges = np.hstack([surface[plain.receivers] - surface[plain.senders], plain.edges])
    return dss_tf.InteractionGraph(
        plain.senders, plain.receivers, edges, plain.nodes, elements=plain.elements
    )


def main(out: Path = Path("results/sandpile"), updates: int = 18_000, count: int = 4000) -> None:
    rng = np.random.default_rng(0)
    counts = {"train": count, "val": count // 100}
    splits = {name: [random_heap(rng, 12) for _ in range(n)] for name, n in counts.items()}
    dss_tf.write_dataset(out / "data", Sandpile, splits, overwrite=True)
    settings = dict(start="heap", steps=16, width=16, batch_size=8, updates=updates, threads=1)
    model = dss_tf.train(out / "data", out / "run", problem=Sandpile, overwrite=True, **settings)

    solution = dss_tf.solve(Sandpile, random_heap(rng, 32), model)
    print(f"An unseen heap: {solution.status[0]} after {solution.iterations[0]} iterations")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
