"""The prepared solver, the preconditioner's transpose, and matrices beyond Poisson's."""

import networkx as nx
import numpy as np
import pyamg
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import bicg, cg, factorized, spsolve

from data_gen.linear_families import FAMILIES, upwind
from dss_tf import InputError, LinearSolver, load, preconditioner, rigid_body_modes, solve_linear
from dss_tf.linear import iterative
from tests.helpers import assert_close, run_python

GRID = sp.csr_array(pyamg.gallery.poisson((50, 50)))
STEP = GRID + 0.05 * sp.eye_array(2500)
FLOW = upwind(5, 2500).matrix
RIGHT, OTHER = np.random.default_rng(0).normal(size=(2, 2500))
RIM = np.arange(2500) < 50
WITH_RIM = sp.diags_array(~RIM * 1.0) @ FLOW + sp.diags_array(RIM * 2.0)


def solved(matrix, right, **options):
    found = solve_linear(matrix, right, 1e-9, fallback=False, **options)
    assert found.status == "converged"
    assert_close(found.value, spsolve(sp.csc_array(matrix), right), 1e-6)
    return found.stats


@pytest.mark.parametrize("matrix", [GRID, FLOW, WITH_RIM])
def test_it_sets_up_once_for_each_direction(matrix, monkeypatch):
    calls, coarsen = [], iterative.coarsen
    monkeypatch.setattr(iterative, "coarsen", lambda *x: calls.append(1) or coarsen(*x))
    solver = LinearSolver(matrix, fallback=False)
    for right in (RIGHT, OTHER):
        assert_close(solver.solve(right).value, spsolve(matrix, right), 1e-6)
        assert_close(solver.solve(right, transpose=True).value, spsolve(matrix.T, right), 1e-6)
    assert len(calls) == (1 if matrix is GRID else 2) and solver.T.T is solver


def test_a_later_change_to_the_users_matrix_is_not_seen():
    solver = LinearSolver(matrix := GRID.copy())
    matrix.data *= 2
    assert_close(solver.solve(GRID @ RIGHT).value, RIGHT, 1e-5)


@pytest.mark.parametrize("matrix", [GRID, FLOW, WITH_RIM])
def test_the_preconditioners_transpose_is_exact(matrix):
    cycle = preconditioner(matrix)
    assert OTHER @ (cycle @ RIGHT) == pytest.approx((cycle.T @ OTHER) @ RIGHT, rel=1e-10)
    found, failed = bicg(matrix, RIGHT, M=cycle, rtol=1e-9, maxiter=40)
    assert not failed
    assert_close(found, spsolve(matrix, RIGHT), 1e-6)


def test_the_preconditioner_of_a_symmetric_matrix_suits_cg():
    cycle = preconditioner(GRID[:300, :300]) @ np.eye(300)
    assert_close(cycle, cycle.T, 1e-12)
    assert np.linalg.eigvalsh(cycle).min() > 0
    assert cg(GRID, RIGHT, M=preconditioner(GRID), rtol=1e-8, maxiter=15)[1] == 0


@pytest.mark.parametrize(
    ("family", "most"),
    [("hexahedra", 12), ("convection", 20), ("upwind", 22), ("checkers", 22), ("fibres", 35)],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_harder_families_need_no_fallback(family, most, sign):
    system = FAMILIES[family](3000)
    stats = solved(sign * system.matrix, system.right)
    assert stats["iterations"] <= most and stats["levels"][-1] <= 200


@pytest.mark.slow
@pytest.mark.parametrize("family", ["elasticity 2-D", "elasticity 3-D"])
@pytest.mark.parametrize("layout", ["by node", "shuffled", "with rollers"])
def test_elasticity_in_any_order_of_its_unknowns(family, layout):
    system, rng = FAMILIES[family](4000), np.random.default_rng(0)
    count = len(system.right)
    kept = {
        "by node": np.arange(count),
        "shuffled": rng.permutation(count),
        "with rollers": np.flatnonzero(rng.random(count) > 0.01),
    }[layout]
    stats = solved(
        system.matrix[kept][:, kept], system.right[kept], near_null=system.near_null[kept]
    )
    assert stats["iterations"] <= 40


def test_rigid_body_modes_are_annulled_by_a_free_body():
    _, theirs = pyamg.gallery.linear_elasticity((4, 4))
    ours = rigid_body_modes(np.column_stack([theirs[1::2, 2], -theirs[::2, 2]]))
    assert np.linalg.matrix_rank(np.hstack([ours, theirs])) == np.linalg.matrix_rank(ours) == 3
    points = np.random.default_rng(0).normal(size=(5, 3))
    moves = rigid_body_modes(points).reshape(5, 3, 6)
    stretches = np.einsum("ijk,ijkm->ijm", points[:, None] - points, moves[:, None] - moves)
    assert np.abs(stretches).max() < 1e-12 and np.linalg.matrix_rank(moves.reshape(15, 6)) == 6


def graph_with_hubs(kind):
    if kind == "lattice":  # One node is tied weakly to all the others.
        ties = sp.csr_array(np.full((1, 2500), 1e-4))
        return sp.block_array([[abs(sp.triu(GRID, 1) + sp.tril(GRID, -1)), ties.T], [ties, None]])
    graph = {
        "scale-free": nx.barabasi_albert_graph(3000, 2, seed=0),
        "tree": nx.barabasi_albert_graph(3000, 1, seed=0),
        "star": nx.star_graph(3000),
    }[kind]
    return nx.to_scipy_sparse_array(graph, dtype=float)


@pytest.mark.parametrize("kind", ["scale-free", "tree", "star", "lattice"])
def test_graphs_with_hubs(kind):
    laplacian = sp.csr_array(sp.csgraph.laplacian(graph_with_hubs(kind)))
    right = np.random.default_rng(0).normal(size=laplacian.shape[0])
    assert solved(laplacian[1:, 1:], right[1:])["iterations"] <= 100
    whole = solve_linear(laplacian, right - right.mean(), fallback=False)  # Singular.
    assert whole.status == "converged"


def test_a_small_system_is_factored_at_once_unless_that_is_forbidden():
    matrix, right = GRID[:1000, :1000], RIGHT[:1000]
    stats = solve_linear(matrix, right).stats
    assert (stats["solver"], stats["fallback"], stats["iterations"]) == ("superlu", False, 0)
    assert solved(matrix, right)["solver"] == "refiner"


def test_a_small_singular_system_with_a_solution_is_solved():
    path = sp.csgraph.laplacian(sp.eye_array(9, k=1) + sp.eye_array(9, k=-1))
    found = solve_linear(path, path @ np.arange(9.0))
    assert found.status == "converged"
    assert_close(np.diff(found.value), np.ones(8), 1e-6)


@pytest.mark.parametrize("family", ["Helmholtz", "SUPG"])
def test_a_hopeless_matrix_is_given_up_early_and_only_once(family):
    system = FAMILIES[family](4000)
    solver = LinearSolver(system.matrix)
    first, second = (solver.solve(system.right * k) for k in (1, 2))
    assert first.stats["fallback"] and first.stats["iterations"] <= 12
    assert (second.status, second.stats["iterations"]) == ("converged", 0)
    assert_close(first.value, spsolve(system.matrix, system.right), 1e-6)


@pytest.mark.parametrize(
    ("modes", "message"),
    [(np.ones(3), "has the shape"), (np.zeros(2500), "all zero"), (RIGHT * np.nan, "holds nan")],
)
def test_bad_near_null(modes, message):
    with pytest.raises(InputError, match=message):
        LinearSolver(GRID, modes)


@pytest.mark.parametrize(
    ("model", "message"),
    [("poisson", "needs a Refiner"), ("grid", "for linear"), ("no", "does not exist")],
)
def test_a_model_of_another_kind_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        LinearSolver(GRID, model=model)


def test_nothing_heavy_is_loaded():
    program = """
import sys, numpy as np, scipy.sparse as sp, dss_tf
A = sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(500, 500))
assert dss_tf.solve_linear(A, np.ones(500)).status == "converged" and "numba" not in sys.modules
assert dss_tf.solve_linear(A, np.ones(500), fallback=False).stats["iterations"] > 0
assert dss_tf.solve_linear(A, np.ones(500), model="linear-smoother").status == "converged"
assert not {"keras", "tensorflow"} & set(sys.modules)
"""
    result = run_python("-c", program)
    assert result.returncode == 0, result.stderr


def transient(solver, steps):
    """Implicit steps under a source that swells and fades, each checked by SuperLU."""
    state, exact, stats = np.zeros(2500), factorized(sp.csc_array(STEP)), []
    for step in range(steps):
        found = solver.solve(right := 0.05 * state + RIGHT * np.sin(step / 5 + 1))
        assert found.status == "converged"
        assert_close(state := found.value, exact(right), 1e-6)
        stats.append(found.stats)
    return stats


def test_a_transient_starts_from_its_earlier_steps():
    counts = [x["iterations"] for x in transient(LinearSolver(STEP, fallback=False), 40)]
    assert np.mean(counts[1:]) < 0.6 * counts[0]


def test_many_solves_on_a_plane_earn_the_factors():
    solver, rights = LinearSolver(GRID), np.random.default_rng(0).normal(size=(15, 2500))
    found = list(map(solver.solve, rights))
    assert [found[k].stats["solver"] for k in (0, 1, -1)] == ["refiner", "refiner", "superlu"]
    assert not found[-1].stats["fallback"]
    assert_close(np.array([x.value for x in found]), spsolve(GRID, rights.T).T, 1e-6)


def test_stored_weights_smooth_as_the_keras_model_does():
    stored, model = (preconditioner(GRID, x) for x in ("linear-smoother", load("linear-smoother")))
    np.testing.assert_array_equal(stored @ RIGHT, model @ RIGHT)
    assert solved(GRID, RIGHT, model="linear-smoother")["iterations"] <= 10
