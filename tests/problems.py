"""Small problems and meshes for the tests of `solve`."""

import numpy as np
import skfem
from keras import ops
from scipy.spatial import Delaunay

import dss_tf
from dss_tf import InteractionGraph


def square_mesh(side, rng, dimension=2):
    """Jittered points, their cells, and a flag on the rim."""
    points = np.indices((side,) * dimension).reshape(dimension, -1).T / (side - 1)
    rim = ((points == 0) | (points == 1)).any(axis=1)
    points = points + ~rim[:, None] * rng.uniform(-0.2, 0.2, points.shape) / side
    cells = Delaunay(points).simplices
    return points, cells[np.abs(np.linalg.det(np.diff(points[cells], axis=1))) > 1e-12], rim


def membrane(side, seed=0, dimension=2):
    """B is the rim's flag, its height and a load. Each cell has a stiffness."""
    rng = np.random.default_rng(seed)
    points, cells, rim = square_mesh(side, rng, dimension)
    height = np.sin(points @ rng.normal(0, 3, dimension)) / 3
    nodes = np.column_stack([rim, height, rng.normal(size=len(rim))])
    return InteractionGraph.from_mesh(points, cells, nodes, rng.uniform(1, 2, len(cells)))


class Membrane(dss_tf.Problem):
    node_features = 3
    elements = {"cells": dss_tf.ElementKind(corners=3, features=1, dimension=2)}  # noqa: RUF012

    def loss(self, state, graph):
        cells, u = graph.elements("cells"), state[..., 0]
        area = cells.features[..., 0] * ops.sqrt(1 + ops.sum(cells.gradient(u) ** 2, axis=-1))
        return cells.integral(area - cells.mean(graph.nodes[..., 2] * u))

    def constrain(self, state, graph):
        return graph.xp.where(graph.nodes[..., :1] > 0.5, graph.nodes[..., 1:2], state)


AIR, K1, K2, K3 = 1 / (4e-7 * np.pi), 3.8, 2.17, 396.2


class Magnet(dss_tf.Problem):
    """Brauer's steel. A cell holds a flag for iron, and its current density."""

    elements = {"cells": dss_tf.ElementKind(corners=3, dimension=2, features=2)}  # noqa: RUF012

    def loss(self, state, graph):
        cells, xp, potential = graph.elements("cells"), graph.xp, state[..., 0]
        b2 = xp.sum(cells.gradient(potential) ** 2, axis=-1)
        iron, current = cells.features[..., 0], cells.features[..., 1]
        steel = K1 / (2 * K2) * (xp.exp(K2 * b2 * iron) - 1) + K3 * b2 / 2
        return cells.integral(
            iron * steel + (1 - iron) * AIR * b2 / 2 - current * cells.mean(potential)
        )

    def constrain(self, state, graph):
        return state * (1 - graph.nodes)

    def output_scale(self, sample, start):
        return (0.005,)


def magnet(side, current):
    mesh = skfem.MeshTri.init_tensor(*[np.linspace(-0.05, 0.05, side)] * 2)
    r = abs(mesh.p[:, mesh.t].mean(1)).max(0)
    rim = np.isin(np.arange(mesh.nvertices), mesh.boundary_nodes())
    features = np.c_[(r > 0.02) & (r < 0.04), current * (r < 0.01)]
    return InteractionGraph.from_mesh(mesh.p.T, mesh.t.T, rim[:, None], features)


def chain(*columns):
    """A path with an edge each way, and these columns as B."""
    nodes = np.column_stack(columns)
    first = np.arange(len(nodes) - 1)
    ends = np.r_[first, first + 1], np.r_[first + 1, first]
    return InteractionGraph(*ends, np.ones((2 * len(first), 1)), nodes)


def gaps(u, graph):
    return graph.at_senders(u) - graph.at_receivers(u)


def springs(u, graph):
    """½ uᵀ L u, for the graph's Laplacian L."""
    return graph.sum_at_senders(graph.edges[..., 0] * gaps(u, graph) ** 2) / 4


def load(graph, column=0):
    return graph.nodes[..., column]


def quadratic(u, graph):
    return springs(u, graph) + u**2 / 20 - load(graph) * u


def energy(loss, **members):
    """A problem from `loss(u, graph)`, for a state of one column."""
    own = {"loss": lambda _, state, graph: loss(state[..., 0], graph)}
    return type("Energy", (dss_tf.Problem,), own | members)


def equations(residual, **members):
    own = {
        "residual": lambda _, state, graph: residual(state[..., 0], graph)[..., None],
        "diagonal": lambda _, graph: graph.xp.ones_like(graph.nodes[..., 0]),
    }
    return type("Equations", (dss_tf.ResidualProblem,), own | members)
