"""A converged answer is right in whatever units the rows and the unknowns come."""

from collections import Counter

import numpy as np
import pyamg
import pytest
import scipy.sparse as sp
import skfem
from scipy.sparse.linalg import spsolve
from skfem.models import laplace, unit_load

from dss_tf import solve_linear
from tests.helpers import assert_close

SIDE = 40
GRID = sp.csr_array(pyamg.gallery.poisson((SIDE, SIDE)))
NEUMANN = GRID - sp.diags_array(GRID.sum(axis=1))
ACROSS, ALONG = np.indices((SIDE, SIDE)).reshape(2, -1)
PLANTED = np.random.default_rng(0).normal(size=SIDE**2)


def rescaled(matrix, rows, columns):
    return sp.diags_array(rows * 1.0) @ matrix @ sp.diags_array(columns * 1.0)


def convection(side, speed):
    upwind = sp.diags_array([1.0, -1], offsets=[0, -1], shape=(side, side))
    return sp.csr_array(
        pyamg.gallery.poisson((side, side)) + speed * sp.kron(upwind, sp.eye_array(side))
    )


@pytest.mark.parametrize("conductivity", [1e-15, 1e-9, 1e-7, 1, 1e4])
def test_identity_rows_beside_rows_of_another_size(conductivity):
    rim = (np.minimum(ACROSS, ALONG) == 0) | (np.maximum(ACROSS, ALONG) == SIDE - 1)
    matrix = sp.diags_array(conductivity * ~rim * 1.0) @ GRID + sp.diags_array(rim * 1.0)
    found = solve_linear(matrix, ACROSS == 0, fallback=False)
    assert found.status == "converged"
    assert_close(found.value, spsolve(matrix.tocsc(), (ACROSS == 0) * 1.0), 1e-6)


@pytest.mark.parametrize("epsilon", [None, 1e-16, 1e-30])
def test_boundary_values_by_penalty(epsilon):
    basis = skfem.Basis(skfem.MeshTri().refined(5), skfem.ElementTriP1())
    system = laplace.assemble(basis), 10 * unit_load.assemble(basis)
    given = dict(x=basis.doflocs[0].copy(), D=basis.get_dofs())
    found = solve_linear(*skfem.penalize(*system, **given, epsilon=epsilon), fallback=False)
    assert found.status == "converged"
    assert_close(found.value, skfem.solve(*skfem.condense(*system, **given)), 1e-6)


ONE, HALF = np.where(np.arange(SIDE**2) == 700, 1e12, 1), np.where(ACROSS < SIDE // 2, 1e12, 1)
RAMP = np.logspace(-6, 6, SIDE**2)


@pytest.mark.parametrize(
    ("rows", "columns"),
    [(ONE, ONE**0), (HALF, HALF**0), (HALF, HALF), (HALF**0, HALF), (RAMP, RAMP), (RAMP, 1 / RAMP)],
)
def test_rescaled_systems_need_no_fallback(rows, columns):
    matrix, right = rescaled(GRID, rows, columns), rows * (GRID @ PLANTED)
    found = solve_linear(matrix, right, fallback=False)
    assert found.status == "converged"
    assert_close(found.value * columns, PLANTED, 1e-6)
    true = np.linalg.norm(right - matrix @ found.value) / np.linalg.norm(right)
    assert found.residual == pytest.approx(true, rel=0.1, abs=1e-15)


@pytest.mark.parametrize("factor", [1e-9, 1, 1e9, 1e15])
@pytest.mark.parametrize("load", [np.ones(SIDE**2), PLANTED + 1, 1.0 * (ONE > 1)])
def test_an_inconsistent_block_is_singular_beside_any_other(factor, load):
    matrix = sp.block_diag([NEUMANN, factor * GRID])
    assert solve_linear(matrix, np.r_[load, factor * PLANTED]).status == "singular"


def test_a_guess_that_fits_only_the_large_rows_is_not_accepted():
    guess = np.where(ACROSS < SIDE - 5, PLANTED, 0)
    found = solve_linear(rescaled(GRID, HALF, HALF**0), HALF * (GRID @ PLANTED), x0=guess)
    assert_close(found.value, PLANTED, 1e-6)


@pytest.mark.parametrize(
    ("matrix", "right"),
    [
        (GRID + 10 * sp.eye_array(SIDE**2), ONE > 1),
        (GRID + sp.eye_array(SIDE**2), np.exp(-(ACROSS**2.0) - ALONG**2)),
        (convection(SIDE, 1), ACROSS == SIDE - 1),
        (sp.block_diag([GRID, GRID]), np.r_[PLANTED, 0 * PLANTED]),
        (GRID, GRID @ (PLANTED * (ACROSS < 5))),
    ],
)
def test_a_solution_that_dies_away_costs_nothing_more(matrix, right):
    found = solve_linear(matrix, right, fallback=False)
    assert (found.status, found.stats["iterations"] <= 20) == ("converged", True)
    assert_close(found.value, spsolve(sp.csc_array(matrix), right * 1.0), 1e-6)


def well_conditioned(rng):
    side = int(rng.integers(3, 22))
    n, grid = side**2, sp.csr_array(pyamg.gallery.poisson((side, side)))
    links = sp.random_array((n, n), density=4 / n, rng=rng, data_sampler=rng.normal).tocsr()
    dominant = links + sp.diags_array(abs(links).sum(axis=1) + 1)
    pairs = sp.eye_array(n, format="csr")[:: side + 1]
    return [
        grid,
        grid + sp.eye_array(n) * rng.uniform(0, 5),
        convection(side, rng.uniform(0, 5)),
        dominant,
        dominant[rng.permutation(n)],
        sp.tril(dominant),
        dominant + dominant.T + sp.diags_array(abs(links).sum(axis=0)),
        sp.block_diag([grid, dominant]),
        sp.block_array([[grid, pairs.T], [pairs, None]]),
        grid + 1j * sp.eye_array(n),
    ][rng.integers(10)]


def factors(rng, n):
    powers = [
        np.zeros(n),
        rng.uniform(-1, 1, n),
        rng.choice([-1, 1]) * (rng.random(n) < rng.choice([0.01, 0.5])),
        rng.choice([-1, 1]) * (np.arange(n) < rng.integers(n)),
        rng.choice([-1, 1]) * np.linspace(-1, 1, n),
    ][rng.integers(5)]
    return 10 ** (powers * rng.choice([3.0, 6, 12, 12]))


def rescaled_trials(seed, count):
    """For each, the status, the error in the first units, and whether SuperLU was allowed."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        matrix = sp.csr_array(well_conditioned(rng))
        n, fallback = matrix.shape[0], bool(rng.integers(3))
        noise = rng.normal(size=n)
        planted = [noise, np.ones(n), noise * (np.arange(n) < n // 2)][rng.integers(3)]
        rows, columns = factors(rng, n), factors(rng, n)
        system = rescaled(matrix, rows, columns), rows * (matrix @ planted)
        found = solve_linear(*system, fallback=fallback)
        error = np.abs(found.value * columns - planted).max() / np.abs(planted).max()
        yield str(found.status), error, fallback


def test_rescaling_by_up_to_1e12_never_gives_a_wrong_converged_answer():
    trials = list(rescaled_trials(seed=0, count=150))
    assert max(error for status, error, _ in trials if status == "converged") <= 1e-5
    # Rounding in a huge row with no load can keep ‖b − Ax‖ / ‖b‖ up, but x is right even then.
    assert max(error for _, error, fallback in trials if fallback) <= 1e-5
    statuses = Counter(status for status, _, fallback in trials if fallback)
    assert statuses["singular"] == 0 and statuses["converged"] > 0.85 * statuses.total()
