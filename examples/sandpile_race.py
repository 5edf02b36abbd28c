"""Time the network of `sandpile.py` against classical methods, on heaps that it has not seen.

Every time is CPU time on one thread, includes making the start, and leaves out compilation.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sandpile import P, Sandpile, random_heap
from scipy.optimize import minimize
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import splu

import dss_tf


class Heap:
    """One heap, with the classical methods. Their derivatives are written by hand."""

    def __init__(self, graph: dss_tf.InteractionGraph) -> None:
        cells = graph.elements["cells"]
        self.graph, self.heap, self.area = graph, graph.nodes[:, 0], cells.geometry[:, 0]
        entries = cells.geometry[:, 1:].reshape(-1, 3, 2).swapaxes(1, 2).ravel()
        places = np.arange(2 * len(cells)).repeat(3), cells.corners.repeat(2, axis=0).ravel()
        self.gradient = sp.csr_array((entries, places))
        self.divergence = (self.gradient.T * self.area.repeat(2)).tocsr()

    def slopes(self, u):
        return (self.gradient @ u).reshape(-1, 2)

    def diffusion(self, strength):
        """Solves the linear problem of p = 2."""
        laplacian = self.divergence @ self.gradient
        return splu((sp.eye_array(len(self.heap)) + strength * laplacian).tocsc()).solve

    def flattened(self, u):
        """Scaled about its mean, until no slope is steeper than a solution's."""
        return u.mean() + (u - u.mean()) / max(1, np.hypot(*self.slopes(u).T).max() / 1.03)

    def flat(self):
        return np.full_like(self.heap, self.heap.mean())

    def diffused(self):
        return self.flattened(self.diffusion(1)(self.heap))

    def envelopes(self):
        """Midway between the surfaces of slope 1 that lie just under and just over the heap."""
        graph, count = self.graph, len(self.heap)
        ends = np.r_[graph.senders, [count] * count], np.r_[graph.receivers, :count]

        def under(heights):
            lengths = np.r_[np.hypot(*graph.edges[:, :2].T), heights - heights.min() + 1]
            paths = dijkstra(sp.csr_array((lengths, ends), (count + 1,) * 2), indices=count)
            return paths[:count] + heights.min() - 1

        return self.flattened((under(self.heap) - under(-self.heap)) / 2)

    def admm(self, rounds, penalty=3.0):
        """The augmented Lagrangian method, which splits the slopes from the heights."""
        solve, table = self.diffusion(penalty), np.linspace(0, 1.2, 500)
        stretched = table + table ** (P - 1) / penalty
        slopes = excess = np.zeros((len(self.area), 2))
        for _ in range(rounds):
            u = solve(self.heap + penalty * (self.divergence @ (slopes - excess).ravel()))
            wanted = self.slopes(u) + excess
            size = np.hypot(*wanted.T) + 1e-300
            slopes = wanted * (np.interp(size, stretched, table) / size)[:, None]
            excess = wanted - slopes
        return u

    def energy_and_gradient(self, u):
        slopes = self.slopes(u)
        squared = (slopes**2).sum(axis=1)
        weight, change = squared ** (P / 2 - 1), u - self.heap
        energy = self.area @ (weight * squared) / P + change @ change / 2
        return energy, self.divergence @ (weight[:, None] * slopes).ravel() + change

    def scipy(self):
        """L-BFGS, for as long as the energy falls."""
        options = {"ftol": 0, "gtol": 1e-9}
        start = self.envelopes()
        return minimize(
            self.energy_and_gradient, start, jac=True, method="L-BFGS-B", options=options
        )


CLASSICAL_STARTS = {
    "flat": Heap.flat,
    "linear diffusion": Heap.diffused,
    "envelopes": Heap.envelopes,
    "10 rounds of ADMM": partial(Heap.admm, rounds=10),
    "50 rounds of ADMM": partial(Heap.admm, rounds=50),
}


def main(out: Path = Path("results/sandpile"), count: int = 10, side: int = 32) -> None:
    rng, model = np.random.default_rng(1), dss_tf.load(out / "run")
    graphs = [random_heap(rng, side) for _ in range(count)]
    batch = dss_tf.InteractionGraph.concatenate(graphs)
    exact = dss_tf.solve(Sandpile, batch, model).value[:, 0]  # Compiles, too.

    def error(state):
        return np.abs(state.ravel() - exact).max() / np.abs(exact).max()

    def classical(method):
        return np.concatenate([method(Heap(graph)) for graph in graphs])

    print(f"{count} heaps of {side**2} nodes")
    print(f"{'':32}{'converged':>10}{'iterations':>12}{'ms a heap':>11}{'error':>9}")
    starts = {name: partial(classical, method) for name, method in CLASSICAL_STARTS.items()}
    for name, start in (
        {"the network": partial(model.infer, batch, threads=1, check=False)} | starts
    ).items():
        begun = time.process_time()
        found = dss_tf.solve(Sandpile, batch, start=start())
        spent = 1000 * (time.process_time() - begun) / count
        print(
            f"Newton from {name:20}{found.converged.sum():10}{found.iterations.mean():12.1f}"
            f"{spent:11.0f}{error(found.value):9.0e}"
        )

    begun, results = time.process_time(), [Heap(graph).scipy() for graph in graphs]
    spent = 1000 * (time.process_time() - begun) / count
    print(
        f"{'L-BFGS-B of SciPy':42}{np.mean([x.nit for x in results]):12.1f}"
        f"{spent:11.0f}{error(np.concatenate([x.x for x in results])):9.0e}"
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
