"""The random source f and boundary value g of equations 59 and 60."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dss_tf.graph import InteractionGraph
from dss_tf.instances import Instances, filled_rows
from dss_tf.linear.graphs import poisson_nodes


@dataclass(frozen=True)
class QuadraticFields:
    """f and g for the coefficients r₁ to r₉, which are numbers or one array of them each."""

    r: np.ndarray

    @classmethod
    def draw(cls, rng: np.random.Generator, *shape: int) -> "QuadraticFields":
        return cls(rng.uniform(-10, 10, (9, *shape)))

    def source(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        r = self.r
        return r[0] * (x - 1) ** 2 + r[1] * y**2 + r[2]

    def boundary(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        r = self.r
        return r[3] * x**2 + r[4] * y**2 + r[5] * x * y + r[6] * x + r[7] * y + r[8]


def load_vector(
    points: np.ndarray,
    triangles: np.ndarray,
    source: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """∫ f φ_i for each hat function, exact for a quadratic f, and far cheaper than an assembler.

    `source` is called on `[3, triangles]` arrays.
    """
    corners = np.ascontiguousarray(triangles.T)
    x, y = points[:, 0][corners], points[:, 1][corners]
    area = np.abs((x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0])) / 2
    at_corner = source(x, y)
    opposite = source((x.sum(0) - x) / 2, (y.sum(0) - y) / 2)  # The opposite side's midpoint.
    share = (3 * at_corner - at_corner.sum(0)) / 60 + (2 * opposite.sum(0) - opposite) / 15
    return np.bincount(corners.ravel(), (share * area).ravel(), len(points))


def fresh_fields(meshes: Instances, rng: np.random.Generator) -> InteractionGraph:
    """The same meshes and matrices, each with a new f and g."""
    graph, coordinates, corners = meshes.graph, meshes.extras["coord"], meshes.extras["triangles"]
    points = coordinates[filled_rows(graph.sizes, coordinates.shape[1])]
    load, values = np.empty(len(points)), np.empty(len(points))
    for triangles, low, high in zip(corners, graph.offsets, graph.offsets[1:], strict=False):
        fields = QuadraticFields.draw(rng)
        # A padding triangle has no area, and so adds nothing.
        load[low:high] = load_vector(points[low:high], triangles, fields.source)
        values[low:high] = fields.boundary(*points[low:high].T)
    return graph.with_nodes(poisson_nodes(load, graph.nodes[:, 1] == 1, values))
