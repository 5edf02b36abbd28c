"""The two front doors: what they assume, what they take, and that they pose one problem."""

import numpy as np
import pytest
import skfem
from skfem.models import laplace, unit_load

from dss_tf import InputError, solve_mesh
from dss_tf.fem.mesh import Mesh, in_space
from dss_tf.fem.mesh_files import read_mesh
from dss_tf.fem.solve import mesh_graph
from dss_tf.linear.graphs import solve_by_lu
from tests.helpers import ROOT, assert_close

SQUARE = skfem.MeshTri().refined(3)
POINTS, TRIANGLES = SQUARE.p.T, SQUARE.t.T
X = POINTS[:, 0]
SIDES = {"a": [np.flatnonzero(X == 0)[:, None]], "b": [np.flatnonzero(X == 1)[:, None]]}
NAMED = Mesh(in_space(POINTS), TRIANGLES, SIDES)


@pytest.mark.parametrize(
    "conditions",
    [
        dict(dirichlet={"a": 1, "b": 0}),
        dict(dirichlet={"b": 0}, neumann={"a": 1}),
        dict(dirichlet={"b": 0}, robin={"a": (2, 1.5)}),
    ],
)
def test_no_source_is_added_where_the_boundary_drives_the_problem(conditions):
    found = solve_mesh(NAMED, **conditions)
    assert_close(found.value, 1 - X, 1e-12)
    assert [found.flux["a"], found.flux["b"]] == pytest.approx([-1, 1])
    assert not found.stats["assumed_source"]


def test_a_source_is_assumed_where_nothing_else_drives_the_problem():
    found = solve_mesh(NAMED, dirichlet={"a": 0, "b": 0})
    assert [found.flux["a"], found.flux["b"]] == pytest.approx([0.5, 0.5])
    assert found.stats["assumed_source"]
    assert not solve_mesh(NAMED, 0).value.any()


@pytest.mark.parametrize(
    "conditions",
    [
        dict(dirichlet={"a": 1000.001, "b": 1000}),
        dict(robin={"a": (2, 1000.0015), "b": (2, 999.9995)}),
    ],
)
def test_a_small_rise_on_a_large_temperature_keeps_its_digits(conditions):
    found = solve_mesh(NAMED, **conditions, fallback=False)
    assert_close(1000 * (found.value - 1000), 1 - X, 1e-7)
    assert [found.flux["a"], found.flux["b"]] == pytest.approx([-1e-3, 1e-3], rel=1e-6)
    assert solve_mesh(NAMED, **conditions, fallback=False, x0=found.value).iterations == 0


def test_parts_that_touch_without_sharing_nodes_are_refused():
    count, points = len(X), in_space(np.vstack([POINTS, POINTS + np.array([1, 0])]))
    groups = {"a": SIDES["a"], "joint": SIDES["b"], "b": [SIDES["b"][0] + count]}
    mesh = Mesh(points, np.vstack([TRIANGLES, TRIANGLES + count]), groups)
    for conditions in ({}, dict(dirichlet={"a": 1, "b": 0}), dict(robin={"boundary": (1, 1)})):
        with pytest.raises(InputError, match=r"touch at \(1.0, "):
            solve_mesh(mesh, **conditions)
    insulated = solve_mesh(mesh, dirichlet={"a": 1, "b": 0}, neumann={"joint": 0})
    assert_close(insulated.value, np.repeat([1, 0], count), 1e-12)


@pytest.mark.parametrize("kind", [skfem.MeshLine, skfem.MeshTri, skfem.MeshQuad, skfem.MeshTet])
def test_a_pair_of_arrays_is_a_mesh(kind):
    mesh = kind().refined(2)
    basis = skfem.Basis(mesh, mesh.elem())
    system = skfem.condense(laplace.assemble(basis), unit_load.assemble(basis), D=basis.get_dofs())
    assert_close(solve_mesh((mesh.p.T, mesh.t.T)).value, skfem.solve(*system), 1e-12)


def test_the_graph_poses_the_problem_that_solve_mesh_solves():
    plate = read_mesh(ROOT / "examples" / "plate.msh")
    given = dict(source=4e4, coefficient="45 + 9*x", dirichlet={"edge": 293}, neumann={"notch": 50})
    graph = mesh_graph(plate, **given)
    assert_close(solve_by_lu(graph)[:, 0] - 293, solve_mesh(plate, **given).value - 293, 1e-4)


def test_a_point_in_no_cell_keeps_its_place_in_the_graph():
    mesh = np.vstack([[9, 9], POINTS]), TRIANGLES + 1
    found = solve_by_lu(mesh_graph(mesh, dirichlet={"boundary": "x"}))[:, 0]
    assert_close(found, np.r_[0.5, X], 1e-6)


@pytest.mark.parametrize(
    ("mesh", "conditions", "message"),
    [
        (NAMED, dict(robin={"a": (1, 2)}), "Robin condition.*Call solve_mesh"),
        (NAMED, dict(dirichlet=20), "by group"),
        (NAMED, dict(dirichlet={"a": 1}, neumann={"A": 1}), "both a Dirichlet and a Neumann"),
        (NAMED, dict(dirichlet={"boundary": 1}, neumann={"a": 1}), "All of the group 'a'"),
        ((POINTS, TRIANGLES + 1), {}, "count from 0"),
        ((POINTS.T, TRIANGLES.T), {}, "The points must be"),
        ((POINTS, 1.0 * TRIANGLES), {}, "rows of integers"),
        (SQUARE, {}, "a file or a pair"),
    ],
)
def test_refusals(mesh, conditions, message):
    with pytest.raises(InputError, match=message):
        mesh_graph(mesh, **conditions)
