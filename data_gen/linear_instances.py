"""One linear system from a seed, of the kinds that a multigrid smoother meets."""

from itertools import product

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve
from scipy.spatial import Delaunay

from data_gen import domains
from data_gen.poisson_instances import mesh_outline
from dss_tf.fem.assembly import boundary_nodes
from dss_tf.fem.finite_elements import stiffness_matrix
from dss_tf.graph import InteractionGraph
from dss_tf.instances import Instances
from dss_tf.linear.hierarchy import coarse_matrix
from dss_tf.linear.right_sides import fresh_right_sides

DEPTH_ODDS = (0.72, 0.23, 0.05)  # Of the finest level, the next, and the one below.
COARSENING = 7  # About how many unknowns become one.
Operator = tuple[sp.csr_array, np.ndarray, np.ndarray]  # A matrix, its points and its boundary.


def random_system(seed: tuple[int, ...], nodes: int, hard: bool = False) -> Instances:
    """`hard` gives most systems anisotropy, convection or jumps, all on triangles."""
    rng = np.random.default_rng(seed)
    depth = rng.choice(len(DEPTH_ODDS), p=DEPTH_ODDS)
    size = int(nodes * rng.uniform(0.6, 1.4) * COARSENING**depth)
    make = _hard if hard else _on_mesh if depth == 2 or rng.random() < 0.8 else _on_lattice
    matrix, points, boundary = make(rng, size)
    if rng.random() < 0.15:  # A reaction term, or an implicit time step.
        matrix = matrix + sp.diags_array(matrix.diagonal() * 10 ** rng.uniform(-3, 0))
    if rng.random() < 0.4:  # The rest of the boundary is insulated.
        along = points[boundary, 0]
        boundary = boundary[along <= np.quantile(along, rng.uniform(0.05, 0.7))]
    free = np.isin(np.arange(len(points)), boundary, invert=True)
    if depth == 0 and rng.random() < 0.6:
        matrix = sp.diags_array(free * 1.0) @ matrix + sp.diags_array(~free * 1.0)
    else:
        matrix = matrix[free][:, free]
    matrix = coarse_matrix(matrix, depth) if depth else matrix
    graph = fresh_right_sides(InteractionGraph.from_scipy(matrix, np.zeros(matrix.shape[0])), rng)
    return Instances(graph, spsolve(matrix.tocsc(), graph.nodes[:, 0])[:, None])


def _coefficient(rng: np.random.Generator, points: np.ndarray) -> np.ndarray:
    """Constant, smooth, or with jumps of up to a thousand."""
    waves = rng.normal(0, 6, (points.shape[1], 4))
    field = np.cos(points @ waves + rng.uniform(0, 7, 4)).sum(axis=1)
    kinds = (np.ones(len(points)), np.exp(field), np.where(field > 1, 10 ** rng.uniform(-3, 3), 1))
    return kinds[rng.choice(3, p=(0.55, 0.15, 0.3))]


def _on_mesh(rng: np.random.Generator, nodes: int) -> Operator:
    if rng.random() < 0.75:
        points, triangles = mesh_outline(domains.random_outline(rng), nodes)
    else:
        side = round(nodes**0.5)
        points = np.indices((side, side), float).reshape(2, -1).T
        inside = ((points > 0) & (points < side - 1)).all(axis=1, keepdims=True)
        points = (points + inside * rng.uniform(-1, 1, points.shape) * rng.uniform(0, 0.4)) / side
        triangles = Delaunay(points).simplices
    stretched = points * [1, rng.uniform(1, 2) if rng.random() < 0.15 else 1]
    coefficient = _coefficient(rng, points[triangles].mean(axis=1))
    return stiffness_matrix(stretched, triangles, coefficient), points, boundary_nodes(triangles)


def _hard(rng: np.random.Generator, nodes: int) -> Operator:
    points, triangles = mesh_outline(domains.random_outline(rng), nodes)
    kind, angle = rng.integers(4), rng.uniform(0, 2 * np.pi)
    turned = points @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    field = np.cos(turned[triangles].mean(axis=1) @ rng.normal(0, 6, (2, 4))).sum(axis=1)
    stretch = 10 ** rng.uniform(0, 1) if kind == 1 else 1  # An anisotropy of up to 100.
    jump = 10 ** rng.uniform(-4, 4) if kind == 2 else 1
    matrix = stiffness_matrix(turned * [1, stretch], triangles, np.where(field > 0.5, jump, 1))
    if kind == 3:  # A meandering flow, from its stream function, upwinded where it is fast.
        stream = turned[:, 0] + 0.15 * np.sin(rng.normal(0, 5) * turned[:, 1])
        ends = np.column_stack([triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()]).T
        third = np.roll(triangles, 2, axis=1).ravel()
        turning = np.sign(np.linalg.det(points[triangles[:, 1:]] - points[triangles[:, :1]]))
        half = sp.csr_array((stream[third] * np.repeat(turning, 3), tuple(ends)), matrix.shape)
        flow = (half - half.T) * (10 ** rng.uniform(-1, 0.7) / abs(half - half.T).mean() / nodes)
        links = sp.triu(matrix, 1) + sp.tril(matrix, -1)
        links = flow - abs(flow).maximum(-links)
        matrix = links - sp.diags_array(links.sum(axis=1))
    return sp.csr_array(matrix), points, boundary_nodes(triangles)


def _on_lattice(rng: np.random.Generator, nodes: int) -> Operator:
    """The stencils of 5 and 9 points in a plane, and of 7 in space."""
    dimensions, reach = ((2, 1), (2, 2), (3, 1))[rng.choice(3, p=(0.5, 0.2, 0.3))]
    shape = (round(nodes ** (1 / dimensions)),) * dimensions
    places = np.indices(shape).reshape(dimensions, -1).T
    pairs = []
    for shift in product((-1, 0, 1), repeat=dimensions):
        if 0 < np.abs(shift).sum() <= reach:
            (near,) = np.nonzero(((places + shift >= 0) & (places + shift < shape)).all(axis=1))
            pairs.append([near, np.ravel_multi_index(tuple((places[near] + shift).T), shape)])
    (i, j), points = np.concatenate(pairs, axis=1).astype(np.int32), places / shape[0]
    links = sp.csr_array((_coefficient(rng, (points[i] + points[j]) / 2), (i, j)))
    (boundary,) = np.nonzero(((places == 0) | (places == shape[0] - 1)).any(axis=1))
    return sp.csr_array(sp.diags_array(links.sum(axis=1)) - links), points, boundary
