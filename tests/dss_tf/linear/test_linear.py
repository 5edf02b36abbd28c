import doctest

import numpy as np
import pyamg
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import gcrotmk, spsolve

import dss_tf.fem.solve
import dss_tf.linear.modes
import dss_tf.linear.solve
from dss_tf import InputError, solve_linear
from dss_tf.linear.graphs import poisson_system
from repro.peers.chebyshev import Chebyshev, SymmetricSweeps
from tests.helpers import assert_close

GRID = sp.csr_array(pyamg.gallery.poisson((60, 60)))
RIGHT = np.random.default_rng(0).normal(size=3600)


def residual(matrix, solution, right):
    return np.linalg.norm(right - matrix @ solution) / np.linalg.norm(right)


def test_the_count_is_small_and_ignores_scale_and_numbering():
    order = np.random.default_rng(1).permutation(3600)
    systems = [(GRID * a, RIGHT * b) for a, b in ((1, 1), (1e8, 1), (1e-8, 1), (1, 1e8), (1, 1e-8))]
    counts = []
    for matrix, right in [*systems, (GRID[order][:, order], RIGHT[order])]:
        found = solve_linear(matrix, right, fallback=False)
        assert found.status == "converged"
        assert found.residual == pytest.approx(residual(matrix, found.value, right))
        assert_close(found.value, spsolve(matrix, right), 1e-6)
        assert found.stats["levels"][-1] <= 200
        counts.append(found.stats["iterations"])
    assert max(counts) <= min(min(counts) + 2, 15)


def test_the_papers_systems_with_their_dirichlet_rows(poisson_folder):
    instance = dss_tf.read_dataset(poisson_folder).take([0])
    found = solve_linear(*poisson_system(instance.graph), rtol=1e-12, fallback=False)
    assert_close(found.value, instance.states[:, 0], 1e-9)


@pytest.mark.parametrize("form", ["csc", "coo", "lil", "dok", "dia", "bsr", "dense", "list"])
def test_any_format(form):
    matrix = sp.csr_matrix(pyamg.gallery.poisson((30,)), dtype=int)
    dense = {"dense": matrix.toarray(), "list": matrix.toarray().tolist()}
    given = dense[form] if form in dense else matrix.asformat(form)
    assert_close(solve_linear(given, matrix @ np.arange(30)).value, np.arange(30), 1e-6)


def test_several_right_sides_and_a_guess():
    rights = np.column_stack([RIGHT, 0 * RIGHT, 1j * RIGHT + 1])
    found = solve_linear(GRID, rights, fallback=False)
    assert_close(found.value, spsolve(GRID.astype(complex), rights), 1e-6)
    assert solve_linear(GRID, rights, x0=found.value).stats["iterations"] == 0


def test_the_preconditioner_serves_scipy():
    found, info = gcrotmk(GRID, RIGHT, M=dss_tf.preconditioner(GRID), rtol=1e-8, m=15, maxiter=2)
    assert info == 0
    assert residual(GRID, found, RIGHT) <= 1e-8


def test_the_preconditioner_takes_the_parts_of_a_complex_vector():
    cycle = dss_tf.preconditioner(GRID)
    np.testing.assert_array_equal(cycle @ (RIGHT + 1j), cycle @ RIGHT + 1j * (cycle @ RIGHT**0))


@pytest.mark.parametrize("module", [dss_tf.linear.solve, dss_tf.fem.solve, dss_tf.linear.modes])
def test_the_examples_in_the_docstrings(module):
    outcome = doctest.testmod(module)
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("rival", [Chebyshev(3), SymmetricSweeps(2)])
def test_a_classical_rival_converges_on_the_same_hierarchy(rival):
    found = solve_linear(GRID, RIGHT, fallback=False, model=rival)
    assert found.status == "converged" and found.stats["iterations"] <= 10


def test_the_fallback_is_reported_or_forbidden():
    swap = np.array([[0.0, 1], [1, 0]])
    found = solve_linear(swap, [1, 2])
    assert (found.status, found.value.tolist()) == ("converged", [2, 1])
    assert (found.stats["solver"], found.stats["fallback"]) == ("superlu", True)
    assert solve_linear(swap, [1, 2], fallback=False).status == "not_converged"


def test_an_inconsistent_system_fails():
    laplacian = GRID - sp.diags_array(GRID.sum(axis=1))
    assert solve_linear(laplacian, np.ones(3600)).status == "singular"


def hard_system(rng):
    n = int(rng.integers(1, 120))
    links = sp.random_array((n, n), density=min(1, 4 / n), rng=rng, data_sampler=rng.normal)
    laplacian = sp.csgraph.laplacian(abs(links + links.T))
    scales = sp.diags_array(10 ** rng.uniform(-8, 8, n))
    matrix = [
        links,
        links + sp.eye_array(n) * 10 ** rng.uniform(-12, 1),
        laplacian,
        laplacian + sp.eye_array(n) * rng.choice([-1, 1]) * 10 ** rng.uniform(-14, 0),
        scales @ (laplacian + sp.eye_array(n)) @ scales,
        sp.csr_array(1 / np.add.outer(np.arange(n), np.arange(n) + 1)),  # Hilbert's.
    ][rng.integers(6)]
    right = matrix @ rng.normal(size=n) if rng.random() < 0.5 else rng.normal(size=n)
    return matrix * 10 ** rng.uniform(-20, 20), right


def test_converged_always_means_the_true_residual():
    rng, converged = np.random.default_rng(0), 0
    for _ in range(200):
        (matrix, right), rtol = hard_system(rng), 10 ** rng.uniform(-14, -2)
        found = solve_linear(matrix, right, rtol, fallback=bool(rng.integers(2)))
        if found.status == "converged" and right.any():
            converged += 1
            assert residual(matrix, found.value, right) <= rtol
    assert 40 < converged < 180


@pytest.mark.parametrize(
    ("matrix", "right", "message"),
    [
        (np.ones((2, 3)), [1, 1], "must be square"),
        ([[1, np.nan], [0, 1]], [1, 1], r"nan at \[0, 1\]"),
        (np.eye(2), [1, np.inf], "holds inf"),
        (np.eye(2), [1, 1, 1], "the matrix has 2 rows"),
        ("A.mtx", [1], "array of numbers"),
        (sp.coo_array((10**9, 10**9)), [1], "The limits"),
    ],
)
def test_bad_input(matrix, right, message):
    with pytest.raises(InputError, match=message):
        solve_linear(matrix, right)
