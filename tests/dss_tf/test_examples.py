"""The scripts in examples/."""

import runpy
from importlib import import_module

import numpy as np
import pytest
import skfem
from scipy.optimize import minimize
from scipy.sparse.linalg import spsolve
from skfem.helpers import dot

import dss_tf
from tests.helpers import ROOT, assert_close, run_python

pytestmark = pytest.mark.filterwarnings("ignore::dss_tf.errors.SlowPathWarning")


@pytest.fixture(autouse=True)
def examples_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


def least_area(mesh, height):
    """With scikit-fem's assembly, by reweighted least squares, which only ever lowers the area."""
    basis, u = skfem.Basis(mesh, skfem.ElementTriP1(), intorder=1), height(*mesh.p)
    form = skfem.BilinearForm(
        lambda v, w, x: dot(v.grad, w.grad) / np.sqrt(1 + dot(x.u.grad, x.u.grad))
    )
    for _ in range(2000):
        system = skfem.condense(form.assemble(basis, u=u), x=u, D=mesh.boundary_nodes())
        before, u = u, skfem.solve(*system, solver=spsolve)
        if np.abs(u - before).max() < 1e-13:
            return u
    raise AssertionError("The reference did not converge.")


@pytest.mark.parametrize("refinements", [2, 4])  # 41 and 545 nodes.
def test_the_minimal_surface_matches_an_independent_minimiser(refinements):
    example, mesh = import_module("minimal_surface"), skfem.MeshTri.init_circle(refinements)

    def height(x, y):
        return x * y + x**3

    solution = dss_tf.solve(example.Film, example.wire(mesh, height))
    assert solution.converged.all()
    assert_close(solution.value[:, 0], least_area(mesh, height), 1e-9)


def test_the_inverse_problem_finds_the_wire():
    found = runpy.run_path(ROOT / "examples" / "inverse.py")["found"]
    assert_close(found.x, [0.9, -0.5, 0.2], 1e-4)


def test_the_sandpile_matches_its_classical_methods():
    example, race = import_module("sandpile"), import_module("sandpile_race")
    graph = example.random_heap(np.random.default_rng(0), 8)
    heap, problem = race.Heap(graph), example.Sandpile()
    solution = dss_tf.solve(problem, graph)
    exact = solution.value[:, 0]
    assert solution.converged.all() and np.abs(exact - heap.heap).max() > 0.1
    assert (heap.slopes(exact) ** 2).sum(axis=1).max() < example.STEEPEST
    assert_close(exact, minimize(heap.energy_and_gradient, heap.flat(), jac=True, tol=1e-9).x, 1e-6)
    assert_close(heap.admm(300), exact, 1e-3)


@pytest.mark.slow
def test_the_sandpile_trains_and_races(tmp_path, capsys):
    import_module("sandpile").main(tmp_path, updates=300, count=200)
    assert "An unseen heap: converged" in capsys.readouterr().out
    import_module("sandpile_race").main(tmp_path, count=2, side=10)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[-4] for row in rows[:-1]] == ["2"] * 6
    assert max(float(row[-1]) for row in rows) < 1e-5


@pytest.mark.slow
def test_a_changed_architecture_learns(tmp_path, capsys):
    assert import_module("mean_aggregation").main(tmp_path) < 0.2
    assert capsys.readouterr().out.count("20 of 20 checked solves converged") == 2


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(path.stem for path in ROOT.glob("examples/*.py")))
def test_no_start_up_lines(script, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    result = run_python("-c", f"import {script}", cwd=ROOT / "examples", PYTHONPATH=str(ROOT))
    assert (result.returncode, result.stderr) == (0, "")
