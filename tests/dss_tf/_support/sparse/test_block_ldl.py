import numpy as np
import pytest

from dss_tf._support.simd import kernel
from dss_tf._support.simd.doubles import WIDTH, put
from dss_tf._support.sparse.block_ldl import (
    entries_of,
    entry_count,
    factorise,
    plan_in_order,
    substitute,
)


@kernel
def solve(plan, factors, vector, excess):
    put(excess, 0, factorise(plan, factors))
    substitute(plan, factors, vector)


@pytest.mark.parametrize("seed", range(5))
def test_the_factors_solve_and_count_the_negative_eigenvalues(seed):
    rng, pivots = np.random.default_rng(seed), 12
    pairs = rng.integers(pivots, size=(20, 2))
    joined = np.eye(pivots)
    joined[tuple(pairs.T)] = joined[tuple(pairs.T[::-1])] = 1
    pattern = np.kron(joined, np.ones((2, 2)))
    matrices = rng.standard_normal((WIDTH, *pattern.shape)) * pattern
    # The shifts take the lanes from negative definite to positive definite.
    shifts = np.array([-30, -3, -1, 0, 0, 1, 3, 30])[:, None, None] * np.eye(2 * pivots)
    matrices = matrices + matrices.transpose(0, 2, 1) + shifts

    plan, (rows, columns) = plan_in_order(pivots, pairs), np.nonzero(np.triu(pattern))
    factors, excess = np.zeros((entry_count(plan), WIDTH)), np.zeros((1, WIDTH))
    factors[entries_of(plan, rows, columns)] = matrices[:, rows, columns].T
    sides = rng.standard_normal((2 * pivots, WIDTH))
    solve(plan, factors, solutions := sides.copy(), excess)

    negative = (np.linalg.eigvalsh(matrices) < 0).sum(axis=1)
    assert excess[0].tolist() == (negative - pivots).tolist()
    assert (excess[0, 0], excess[0, -1]) == (pivots, -pivots)
    expected = np.linalg.solve(matrices, sides.T[..., None])[..., 0]
    np.testing.assert_allclose(solutions.T, expected, rtol=1e-6, atol=1e-8)
