"""One real use of each dependency. `.ci/lowest` runs these on the oldest versions allowed."""

import meshio
import networkx as nx
import numpy as np
import pandapower as pp
import pandapower.networks
import pyamg
import pytest
import scipy.io
import skfem
from threadpoolctl import threadpool_info

import dss_tf
from dss_tf.cli.main import app
from tests.helpers import run_command


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", ["solve", "powerflow", "align", "train", "evaluate", "export"])
def test_help_and_a_wrong_flag(command, capsys):
    assert run_command(app, command, "--help") == 0
    assert "Usage:" in capsys.readouterr().out
    assert run_command(app, command, "--nothing") == 2


def test_the_threads_of_numpys_blas_can_be_limited():
    if np.show_config("dicts")["Build Dependencies"]["blas"]["name"] == "accelerate":
        pytest.skip("Apple's BLAS has no such control")
    assert any(pool["user_api"] == "blas" for pool in threadpool_info())


def test_a_matrix_file_is_solved_by_multigrid(capsys):
    matrix = pyamg.gallery.poisson((60, 60))
    scipy.io.mmwrite("A.mtx", matrix)
    assert run_command(app, "solve", "A.mtx", "--out", "x.npy", "--no-fallback") == 0
    np.testing.assert_allclose(matrix @ np.load("x.npy"), 1, atol=1e-5)


def test_a_mesh_file_is_solved_with_a_formula():
    square = skfem.MeshTri().refined(3)
    points = np.pad(square.p.T, [(0, 0), (0, 1)])
    meshio.write("square.msh", meshio.Mesh(points, [("triangle", square.t.T)]), "gmsh22")
    flags = ("--source", "2*pi**2*sin(pi*x)*sin(pi*y)", "--out", "u.vtu", "--plot")
    assert run_command(app, "solve", "square.msh", *flags) == 0
    exact = np.sin(np.pi * square.p).prod(0)
    np.testing.assert_allclose(meshio.read("u.vtu").point_data["u"], exact, atol=0.05)


def test_a_pandapower_file_gives_pandapowers_voltages():
    net = pandapower.networks.case9()
    pp.to_json(net, "case9.json")
    pp.runpp(net, numba=False)
    assert run_command(app, "powerflow", "case9.json", "--n-1", "--out", "study") == 0
    voltages = dss_tf.solve_power_flow("case9.json").vm_pu.to_numpy()[0]
    np.testing.assert_allclose(voltages, net.res_bus.vm_pu, atol=1e-7)


def test_a_graphml_file_is_aligned_and_drawn():
    graph = nx.frucht_graph()  # It has no symmetry.
    nx.write_graphml(graph, "graph.graphml")
    alignment = dss_tf.align("graph.graphml", graph, model=None, feedback=None)
    assert alignment.mapping == {str(node): node for node in graph}
    alignment.save_picture("graphs.png")
