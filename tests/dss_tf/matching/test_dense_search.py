from dataclasses import replace
from itertools import combinations, permutations

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import quadratic_assignment

from dss_tf.matching.annealing import anneal
from dss_tf.matching.problem import Matching
from dss_tf.matching.random_pairs import PairKind
from dss_tf.matching.relaxations import faq, grampa
from dss_tf.matching.weisfeiler_lehman import wl1, wl3


def small_problem(seed, symmetric, known=0):
    """With weights and loops."""
    rng = np.random.default_rng(seed)
    matrices = rng.random((2, 6, 6)) * (rng.random((2, 6, 6)) < 0.5)
    matrices += matrices.swapaxes(1, 2) * symmetric
    pairs = np.transpose([rng.permutation(6)[:known] for _ in range(2)])
    return replace(Matching.of(*matrices), known=pairs)


@pytest.mark.parametrize("known", [0, 2, 5, 6])
@pytest.mark.parametrize("symmetric", [False, True])
def test_annealing_finds_what_trying_every_permutation_finds(symmetric, known):
    for seed in range(4):
        problem = small_problem(seed, symmetric, known)
        allowed = [
            order
            for order in map(np.array, permutations(range(6)))
            if np.array_equal(order[problem.known[:, 0]], problem.known[:, 1])
        ]
        first, second = problem.dense
        best = max((first * second[np.ix_(x, x)]).sum() for x in allowed)
        found = anneal(problem, allowed[-1], 0.2, (3, 0.3), seed)
        assert problem.score(found) == pytest.approx(best) and best <= problem.bound + 1e-5
        for result in (found, faq(problem, allowed[0]), problem.assign(first)):
            assert any(np.array_equal(result, order) for order in allowed)


def test_faq_is_scipys():
    pair = PairKind("erdos-renyi", 20, 5).draw(np.random.default_rng(0))
    first, second = pair.first.astype(float), pair.second.astype(float)
    reference = quadratic_assignment(first, second, options={"maximize": True})
    problem = Matching.of(first, second)
    assert problem.score(faq(problem)) == reference.fun


def test_grampa_solves_its_regularised_relaxation():
    """Fan et al.: it minimises |AX − XB|² + η²|X|² − 2 Σ X."""
    pair = PairKind("erdos-renyi", 9, 4).draw(np.random.default_rng(0))
    a, b = ((x - x.mean()) / (3 * x.std()) for x in (pair.first, pair.second))
    operator = np.kron(a, np.eye(9)) - np.kron(np.eye(9), b)
    expected = np.linalg.solve(operator @ operator + 0.04 * np.eye(81), np.ones(81))
    np.testing.assert_allclose(grampa(pair.first, pair.second).ravel(), expected, atol=1e-9)


@pytest.mark.filterwarnings("ignore:The hashes produced")
def test_the_wl_tests_against_networkx_on_all_graphs_of_six_nodes():
    graphs = [graph for graph in nx.graph_atlas_g() if len(graph) == 6]
    matrices = [nx.to_numpy_array(graph) for graph in graphs]
    hashes = [nx.weisfeiler_lehman_graph_hash(graph, iterations=6) for graph in graphs]
    for (a, b), (c, d) in zip(combinations(wl1(matrices), 2), combinations(hashes, 2), strict=True):
        assert (a == b) == (c == d)
    assert len(set(hashes)) < len(graphs)
    order = np.random.default_rng(0).permutation(6)
    shuffled = [matrix[np.ix_(order, order)] for matrix in matrices]
    assert wl3(matrices + shuffled) == 2 * list(range(len(graphs)))
