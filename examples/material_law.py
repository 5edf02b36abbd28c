"""Calibration: fit a steel's saturation curve to noisy probes of a magnet, with Keras's `fit`."""

import numpy as np
import skfem

import dss_tf

dss_tf.start_keras()
import keras  # noqa: E402

AIR = 1 / (4e-7 * np.pi)


class Magnet(dss_tf.Problem):
    """Brauer's reluctivity, k1 exp(k2 B²) + k3. A cell holds a flag for steel, and its current."""

    logarithm = "none"
    elements = {"cells": dss_tf.ElementKind(corners=3, dimension=2, features=2)}

    def __init__(self, log_k):
        self.log_k = log_k

    def loss(self, state, graph):
        cells, xp, potential = graph.elements("cells"), graph.xp, state[..., 0]
        k1, k2, k3 = (xp.exp(self.log_k[n]) for n in range(3))
        b2 = xp.sum(cells.gradient(potential) ** 2, axis=-1)
        is_steel, current = cells.features[..., 0], cells.features[..., 1]
        steel = k1 / k2 * (xp.exp(k2 * b2 * is_steel) - 1) + k3 * b2
        stored = (is_steel * steel + (1 - is_steel) * AIR * b2) / 2
        return cells.integral(stored - current * cells.mean(potential))

    def constrain(self, state, graph):
        return state * (1 - graph.nodes)


def experiments(side, currents):
    """A coil inside a steel frame, once for each current density."""
    mesh = skfem.MeshTri.init_tensor(*[np.linspace(-0.05, 0.05, side)] * 2)
    radius = abs(mesh.p[:, mesh.t].mean(axis=1)).max(axis=0)
    rim = np.isin(np.arange(mesh.nvertices), mesh.boundary_nodes())[:, None]
    cells = [np.c_[(radius > 0.02) & (radius < 0.04), x * (radius < 0.01)] for x in currents]
    graphs = [dss_tf.InteractionGraph.from_mesh(mesh.p.T, mesh.t.T, rim, x) for x in cells]
    return dss_tf.InteractionGraph.concatenate(graphs)


class Probes(keras.Model):
    """From the numbers of some nodes to the logarithm of the potential there."""

    def __init__(self, graph, k):
        super().__init__()
        self.log_k = self.add_weight((3,), keras.initializers.Constant(np.log(k)))
        self.solve = lambda: dss_tf.differentiable_solve(Magnet(self.log_k), graph)

    def call(self, nodes):
        return keras.ops.log(keras.ops.take(self.solve()[:, 0], nodes))


def main(side=21, updates=150):
    graph, rng = experiments(side, [1e5, 6e5, 1e7]), np.random.default_rng(0)
    truth = dss_tf.solve(Magnet(np.log([3.8, 2.17, 396.2])), graph).value[:, 0]
    nodes = rng.choice(np.flatnonzero(truth > 1e-4), 200)
    measured = np.log(truth[nodes]) + rng.normal(0, 0.002, len(nodes))
    model = Probes(graph, [10.0, 1.5, 300.0])
    model.compile(keras.optimizers.Adam(0.1, beta_2=0.9), "mse", jit_compile=False)
    model.fit(nodes, measured, batch_size=len(nodes), epochs=updates, verbose=0)
    return np.exp(model.log_k.numpy())


if __name__ == "__main__":
    print("Fitted k1 = {:.2f}, k2 = {:.3f}, k3 = {:.1f}".format(*main()))
    print("The measurements came from 3.80, 2.170 and 396.2.")
