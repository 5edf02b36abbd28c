"""A converged answer is near the true one, however ill-conditioned the matrix.

Matrices and solutions hold small integers or binary fractions, so b = A x is exact.
"""

import networkx as nx
import numpy as np
import pyamg
import pytest
import scipy.sparse as sp

from dss_tf import LinearSolver, solve_linear


def poisson(*shape):
    return sp.csr_array(pyamg.gallery.poisson(shape))


def inclusion(contrast):
    """A stiff square that floats in a soft one."""
    links = abs(sp.triu(GRID, 1)).tocoo()
    is_inside = (np.abs(np.indices((48, 48)) - 24) < 8).all(axis=0).ravel()
    links.data *= is_inside[links.row] & is_inside[links.col]
    return GRID + contrast * sp.csgraph.laplacian(links + links.T)


def planted(count, seed=0):
    return np.random.default_rng(seed).integers(-8, 9, count).astype(float)


def error(found, wanted):
    return np.linalg.norm(found.value - wanted) / np.linalg.norm(wanted)


GRID, ONE = poisson(48, 48), sp.eye_array(48**2)
FLOATING = GRID - sp.diags_array(GRID.sum(axis=1))
UPWIND = sp.kron(sp.diags_array([1.0, -1], offsets=[0, -1], shape=(48, 48)), sp.eye_array(48))
HUBS = nx.laplacian_matrix(nx.barabasi_albert_graph(48**2, 3, seed=0))
LOWEST = 8 * np.sin(np.pi / 98) ** 2
ILL_CONDITIONED = {
    "plate": GRID @ GRID,
    "plate in a flow": GRID @ GRID + UPWIND / 1024,
    "beam": poisson(2100) @ poisson(2100),
    "inclusion": inclusion(2**33),
    "barely grounded": FLOATING + 2.0**-36 * ONE,
    "barely grounded hubs": HUBS + 2.0**-24 * ONE,
    "near resonance": GRID - np.floor(LOWEST * (1 - 1e-6) * 2**40) / 2**40 * ONE,
}


@pytest.mark.parametrize("fallback", [True, False])
def test_the_biharmonic_matrix_is_solved_to_its_tolerance(fallback):
    matrix, wanted = ILL_CONDITIONED["plate"], planted(48**2)
    found = solve_linear(matrix, matrix @ wanted, fallback=fallback)
    assert found.converged and found.iterations == found.stats["iterations"]
    assert error(found, wanted) <= 1e-7 and found.stats["error"] <= 1e-7


@pytest.mark.parametrize("name", ILL_CONDITIONED)
@pytest.mark.parametrize("rtol", [1e-8, 1e-4])
def test_converged_means_a_small_error(name, rtol):
    matrix = ILL_CONDITIONED[name]
    wanted = planted(matrix.shape[0])
    for options in ({}, {"fallback": False}, {"small": 10_000}):
        found = solve_linear(matrix, matrix @ wanted, rtol, **options)
        assert not found.converged or error(found, wanted) <= 10 * rtol
        assert found.converged or rtol < 1e-4 or "fallback" in options


@pytest.mark.parametrize("name", ["plate", "beam", "inclusion", "barely grounded"])
def test_a_guess_with_a_small_residual_and_a_large_error_is_not_accepted(name):
    matrix = sp.csc_array(ILL_CONDITIONED[name])
    wanted = planted(matrix.shape[0])
    smooth = sp.linalg.spsolve(matrix, sp.linalg.spsolve(matrix, np.ones(len(wanted))))
    guess, right = wanted + 1e-3 * smooth / smooth.max(), matrix @ wanted
    assert np.linalg.norm(right - matrix @ guess) < 1e-8 * np.linalg.norm(right)
    found = solve_linear(matrix, right, x0=guess)
    assert not found.converged or error(found, wanted) <= 1e-7


def test_later_solves_of_one_matrix_are_held_to_the_same_error():
    matrix = ILL_CONDITIONED["plate"]
    solver = LinearSolver(matrix, fallback=False)
    for step in range(4):
        wanted = planted(48**2) + planted(48**2, seed=step) / 4096
        found = solver.solve(matrix @ wanted)
        assert found.converged and error(found, wanted) <= 1e-7


def test_what_float64_cannot_resolve_is_not_converged():
    matrix = np.linalg.matrix_power(poisson(200).toarray(), 5)
    found = solve_linear(matrix, matrix @ planted(200))
    assert not found.converged and "estimated error" in found.stats["reason"]


def test_a_singular_saddle_point_system_gets_one_of_its_solutions():
    """As with Stokes's pressure, the multipliers are known only up to a constant."""
    steps = 0.3 * (sp.eye_array(100) - sp.eye_array(100, k=1) - sp.eye_array(100, k=-99))
    matrix = sp.block_array([[poisson(10, 10), steps.T], [steps, None]])
    found = solve_linear(matrix, matrix @ (wanted := planted(200)))
    assert found.converged
    np.testing.assert_allclose(found.value[:100], wanted[:100], atol=1e-9)
    np.testing.assert_allclose(np.diff(found.value[100:]), np.diff(wanted[100:]), atol=1e-8)
