"""One Poisson instance from a seed: a domain, its mesh, the assembled system and its solution."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from data_gen import domains
from data_gen.meshing import triangulate
from dss_tf.fem.assembly import assemble, boundary_nodes
from dss_tf.fem.random_fields import QuadraticFields
from dss_tf.graph import InteractionGraph
from dss_tf.instances import Instances
from dss_tf.linear.graphs import poisson_graph, solve_by_lu

# The authors' meshes of "about 500" nodes have a median of 555 and at most 599.
MEDIAN_NODES = 555 / 500
MAX_NODES = 599 / 500
# Thin domains are easy, since every node is near the boundary. The bound is on the interior
# block's smallest eigenvalue times the node count, which is nearly independent of the mesh size.
MAX_SCALED_EIGENVALUE = 0.054 * 555
JUDGED_NODES = 10_000  # A larger mesh's domain is judged at this size, since many are refused.
NODES_PER_SQUARE_SPACING = 1.33  # Interior nodes in an area of spacing², as gmsh places them.


def random_instance(seed: tuple[int, ...], nodes: int, assembler: str) -> Instances:
    """The same seed gives the same instance in any process."""
    rng = np.random.default_rng(seed)
    fields = QuadraticFields.draw(rng)
    while True:
        outline, judged = domains.random_outline(rng), min(nodes, JUDGED_NODES)
        points, triangles = mesh_outline(outline, judged * MEDIAN_NODES)
        if len(points) > judged * MAX_NODES:
            continue
        instance = solved_instance(points, triangles, fields, assembler)
        if smallest_eigenvalue(instance.graph) * len(points) > MAX_SCALED_EIGENVALUE:
            continue
        if judged == nodes:
            return instance
        return solved_instance(*mesh_outline(outline, nodes * MEDIAN_NODES), fields, assembler)


def mesh_outline(outline: np.ndarray, nodes: float) -> tuple[np.ndarray, np.ndarray]:
    """A mesh of about `nodes` nodes."""
    perimeter = domains.perimeter(outline)
    interior = NODES_PER_SQUARE_SPACING * domains.area(outline)
    density = np.roots([interior, perimeter / 2, -nodes]).max()
    polygon = domains.evenly_spaced(outline, round(perimeter * density))
    # A spacing above every side's length keeps gmsh from splitting the sides.
    return triangulate(polygon, 1.5 / density)


def solved_instance(
    points: np.ndarray, triangles: np.ndarray, fields: QuadraticFields, assembler: str
) -> Instances:
    stiffness, load = assemble(points, triangles, fields.source, assembler)
    graph = poisson_graph(stiffness, load, boundary_nodes(triangles), fields.boundary(*points.T))
    mesh = {"coord": points[None], "triangles": triangles[None]}
    return Instances(graph, solve_by_lu(graph), mesh)


def smallest_eigenvalue(graph: InteractionGraph) -> float:
    """Of the interior block, by inverse iteration from a constant vector."""
    count = len(graph.nodes)
    coupling = sp.csr_array((graph.edges[:, 0], (graph.senders, graph.receivers)), (count, count))
    free = np.flatnonzero(graph.nodes[:, 1] == 0)
    if len(free) == 0:
        return np.inf
    block = (coupling - sp.diags_array(coupling.sum(1)))[free][:, free].tocsc()
    solve, vector = splu(block).solve, np.ones(len(free))
    for _ in range(12):
        vector = solve(vector)
        vector /= np.linalg.norm(vector)
    return float(vector @ (block @ vector))
