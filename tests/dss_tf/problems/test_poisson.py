import numpy as np
import pytest

import dss_tf
from dss_tf.fem.assembly import assemble, boundary_nodes, default_assembler
from dss_tf.fem.random_fields import QuadraticFields, fresh_fields
from dss_tf.linear.graphs import poisson_system
from tests.helpers import assert_close, run_python

# FEniCSx cannot load after TensorFlow, so it runs in a process of its own.
ASSEMBLY_SCRIPT = """
import sys, numpy as np
from data_gen.meshing import triangulate
from dss_tf.fem.assembly import assemble, boundary_nodes
from dss_tf.linear.graphs import poisson_graph, solve_by_lu
from dss_tf.fem.random_fields import QuadraticFields
polygon = np.array([(1, 1), (2, 1), (1.7, 1.5), (2, 2), (1, 2)])
points, triangles = triangulate(polygon, 0.1)
source = QuadraticFields(np.arange(1.0, 10)).source
first, second = (assemble(points, triangles, source, name) for name in (sys.argv[1], "scikit-fem"))
print(max(abs(a - b).max() for a, b in zip(first, second)))
for spacing in (0.08, 0.04, 0.02):
    points, triangles = triangulate(polygon, spacing)
    exact = np.sin(3 * points[:, 0]) * np.cos(2 * points[:, 1])
    source = lambda x, y: 13 * np.sin(3 * x) * np.cos(2 * y)
    system = assemble(points, triangles, source, sys.argv[1])
    state = solve_by_lu(poisson_graph(*system, boundary_nodes(triangles), exact))[:, 0]
    print(len(points), np.sqrt(np.mean((state - exact) ** 2)))
"""


@pytest.mark.parametrize("assembler", ["fenicsx", "scikit-fem"])
def test_assemblers_agree_and_converge_at_second_order(assembler):
    if assembler == "fenicsx" != default_assembler():
        pytest.skip("needs FEniCSx")
    result = run_python("-c", ASSEMBLY_SCRIPT, assembler)
    assert result.returncode == 0, result.stderr
    difference, *levels = result.stdout.splitlines()
    nodes, errors = np.loadtxt(levels).T
    assert float(difference) < 1e-10
    assert np.polyfit(np.log(nodes**-0.5), np.log(errors), 1)[0] == pytest.approx(2, abs=0.25)


def test_the_loss_is_the_mean_squared_residual(poisson_folder):
    data = dss_tf.read_dataset(poisson_folder)
    graph, state = data.graph, np.random.default_rng(0).normal(size=data.states.shape)
    matrix, right = poisson_system(graph)
    expected = np.bincount(graph.graph_of_node, (matrix @ state[:, 0] - right) ** 2) / graph.sizes
    assert_close(dss_tf.Poisson().losses(state, graph), expected, 1e-12)
    assert dss_tf.Poisson().losses(data.states, graph).max() < 1e-24


def test_fresh_fields_are_what_an_assembler_gives(poisson_folder):
    stored = dss_tf.read_dataset(poisson_folder).take([0, 1, 2])
    fresh, rng = fresh_fields(stored, np.random.default_rng(5)), np.random.default_rng(5)
    for number, graph in enumerate(fresh.split()):
        points = stored.extras["coord"][number, : len(graph.nodes)]
        triangles = stored.extras["triangles"][number]
        triangles, fields = triangles[triangles.any(axis=1)], QuadraticFields.draw(rng)
        _, load = assemble(points, triangles, fields.source, "scikit-fem")
        fixed = graph.nodes[:, 1] == 1
        assert np.flatnonzero(fixed).tolist() == boundary_nodes(triangles).tolist()
        assert_close(graph.nodes[~fixed, 0], load[~fixed], 1e-12)
        assert_close(graph.nodes[fixed, 2], fields.boundary(*points[fixed].T), 1e-12)
