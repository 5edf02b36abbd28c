"""The kernels against SciPy and dense algebra, on one thread and on several."""

import numpy as np
import pyamg
import pytest
import scipy.sparse as sp

from dss_tf.linear.levels import blocks
from dss_tf.linear.levels.blocks import Blocks, inverses
from dss_tf.linear.levels.coarsening import coarsen
from dss_tf.linear.levels.gauss_seidel import GaussSeidel
from dss_tf.linear.multigrid import VCycle
from tests.helpers import assert_close

GRID = sp.csr_array(pyamg.gallery.poisson((60, 6)))


@pytest.fixture(params=[1, 3], autouse=True)
def threads(request, monkeypatch):
    monkeypatch.setattr(blocks, "ENTRIES_A_THREAD", 10)
    monkeypatch.setattr(blocks, "PIECE", 20)
    monkeypatch.setattr(blocks, "thread_count", lambda _: request.param)
    return request.param


@pytest.mark.parametrize("size", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_products_transposes_and_orders(size):
    rng = np.random.default_rng(0)
    left, right = (sp.random_array((60, 60), density=0.05, rng=rng).tocsr() for _ in range(2))
    ours, dense, vector = Blocks.of(left, size), left.toarray(), rng.normal(size=60)
    assert_close(ours @ vector, dense @ vector, 1e-14)
    assert_close(ours.times(Blocks.of(right, size)).to_scipy().toarray(), dense @ right, 1e-14)
    assert (ours.transposed().to_scipy().toarray() == dense.T).all()
    order = rng.permutation(60 // size).astype(np.uint32)
    lines = np.arange(60).reshape(-1, size)[order].ravel()
    assert (ours.renumbered(order, 2.0).to_scipy().toarray() == 2 * dense[lines][:, lines]).all()


def test_a_sweep_is_exact_in_some_order(threads):
    sweeps = GaussSeidel(Blocks.of(GRID), 1 / GRID.diagonal())
    solutions = np.array(list(map(sweeps.presmooth, np.eye(360))))
    residuals = np.array(list(map(sweeps.residual, solutions, np.eye(360))))
    assert_close(residuals, np.eye(360) - solutions @ GRID, 1e-14)
    half = np.linalg.inv(solutions.T)
    assert_close(half + half.T - 4 * np.eye(360), GRID.toarray(), 1e-12)
    assert (np.abs(np.triu(half, 1)).max() < 1e-12) == (threads == 1)


def test_a_cycle_is_symmetric_and_contracts():
    cycle = np.array(list(map(VCycle(coarsen(Blocks.of(GRID), True)), np.eye(360))))
    assert_close(cycle, cycle.T, 1e-12)
    assert np.abs(np.linalg.eigvals(np.eye(360) - cycle @ GRID)).max() < 0.5


def test_a_singular_block_gets_a_generalised_inverse():
    factor = np.random.default_rng(0).normal(size=(2, 6, 4))
    matrices = factor @ factor.mT
    assert_close(matrices @ inverses(matrices, np.full((2, 6), 1e-10)) @ matrices, matrices, 1e-9)
