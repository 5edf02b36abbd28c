from itertools import permutations

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import minimize

from dss_tf.matching.all_pairs import AllPairs
from dss_tf.matching.growth import first_chances, grown
from dss_tf.matching.local_search import Annealer, Schedule, merge
from dss_tf.matching.problem import Matching, reordered, tidy
from dss_tf.matching.random_pairs import PairKind, noisy_copy, uniform, with_complexes, with_hubs
from dss_tf.matching.relaxations import convex_relaxation
from dss_tf.matching.signatures import triangles
from dss_tf.matching.symmetry import interchangeable, isomorphism


def general_problem(rng, n, symmetric, density):
    """With weights, loops, similarities and a known pair."""
    first, second, alike = rng.random((3, n, n)) * (rng.random((3, n, n)) < density)
    graphs = (tidy(x + symmetric * x.T) for x in (first, second))
    return Matching(*graphs, np.array([[0, 0]]), tidy(alike))


@pytest.mark.parametrize("symmetric", [False, True])
def test_sparse_annealing_finds_what_trying_every_permutation_finds(symmetric):
    for seed in range(4):
        problem = general_problem(np.random.default_rng(seed), 6, symmetric, 0.4)
        (first, second), alike = problem.dense, problem.similarity.toarray()
        orders = ([0, *rest] for rest in permutations(range(1, 6)))
        best = max((first * second[np.ix_(x, x)]).sum() + alike[:, x].trace() for x in orders)
        found = [
            Annealer(problem).cool(np.arange(6), Schedule(1.0, 0.02, 3e5, run)) for run in range(4)
        ]
        assert max(map(problem.score, found)) == pytest.approx(best)
        assert best <= problem.bound and all(match[0] == 0 for match in found)


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_merged_mapping_is_no_worse_than_either(symmetric):
    rng, gains = np.random.default_rng(0), 0
    for _ in range(30):
        problem = general_problem(rng, 24, symmetric, 0.06)
        ours = rng.permutation(24)
        theirs = rng.permuted(ours.reshape(-1, 3), axis=1).ravel()
        merged = merge(problem, ours, theirs)
        gain = problem.score(merged) - max(problem.score(ours), problem.score(theirs))
        assert sorted(merged) == list(range(24)) and gain > -1e-5
        gains += gain > 1e-3
    assert gains >= 5


def test_the_convex_relaxation_against_a_general_optimizer():
    pair = PairKind("erdos-renyi", 6, 3, 0.3).draw(np.random.default_rng(1))
    first, second = pair.first.astype(float), pair.second.astype(float)

    def loss(soft):
        return np.sum((first @ soft.reshape(6, 6) - soft.reshape(6, 6) @ second) ** 2)

    def sums(soft):
        return np.r_[soft.reshape(6, 6).sum(0), soft.reshape(6, 6).sum(1)[1:]] - 1

    rules = {"bounds": [(0, 1)] * 36, "constraints": {"type": "eq", "fun": sums}}
    least = minimize(loss, np.full(36, 1 / 6), method="SLSQP", **rules).fun
    soft = convex_relaxation(Matching.of(first, second), 1000)
    assert loss(soft) == pytest.approx(least, abs=0.01) and np.allclose(sums(soft), 0)


def test_belief_propagation_finds_a_noisy_sparse_pair_and_knows_how_well():
    rng = np.random.default_rng(0)
    pair = PairKind("erdos-renyi", 200, 4, 0.25).draw(rng)
    beliefs = AllPairs(*Matching.of(pair.first, pair.second).plain, np.zeros((200, 200)), 0.75)
    for _ in range(25):
        beliefs.advance(rng)
    accuracy = pair.accuracy(beliefs.chances.argmax(1))
    assert accuracy > 0.8 and beliefs.chances.max(1).mean() == pytest.approx(accuracy, abs=0.06)
    np.testing.assert_allclose(beliefs.chances.sum(0), 1, atol=0.1)


@pytest.mark.parametrize("family", [uniform, with_hubs, with_complexes])
def test_growth_keeps_nearly_the_edges_that_the_truth_keeps(family):
    rng = np.random.default_rng(0)
    graph = family(400, 8, rng)
    copy, truth = noisy_copy(graph, 0.05, 0.1, rng)
    problem = Matching.of(graph, copy)
    match = problem.assign_greedily(grown(problem, first_chances(problem, 10, rng), 10, 0.9))
    assert problem.score(match) > 0.95 * problem.score(truth) and np.mean(match == truth) > 0.6


def test_a_noisy_copy_loses_and_gains_what_it_should():
    rng = np.random.default_rng(0)
    graph = with_hubs(1000, 16, rng)
    copy, truth = noisy_copy(graph, 0.1, 0.25, rng, closing=0.5)
    kept = (graph * reordered(copy, truth)).nnz
    assert kept / graph.nnz == pytest.approx(0.9, abs=0.015)
    assert (copy.nnz - kept) / graph.nnz == pytest.approx(0.25, abs=0.001)
    by_networkx = nx.triangles(nx.from_scipy_sparse_array(graph))
    assert triangles(graph.indptr, graph.indices).tolist() == list(by_networkx.values())
    pair = PairKind("complexes", 300, 12, 0, gained=0, missing=0.3).draw(rng)
    assert np.mean(~pair.second.any(1)[pair.truth][pair.first.any(1)]) == pytest.approx(
        0.3, abs=0.1
    )
    assert np.all(pair.second[np.ix_(pair.truth, pair.truth)] <= pair.first)


def test_classes_are_the_orbits_of_networkxs_automorphisms():
    graphs = [*nx.graph_atlas_g()[60:209:4], nx.frucht_graph(), nx.DiGraph(["ab", "cb", "bd"])]
    for graph in graphs:
        maps = list(nx.vf2pp_all_isomorphisms(graph, graph))
        orbits = [len({mapping[node] for mapping in maps}) for node in graph]
        problem = Matching.of(*[nx.to_scipy_sparse_array(graph)] * 2)
        assert interchangeable(problem, np.arange(len(graph))).tolist() == orbits


@pytest.mark.parametrize(
    "graph", [nx.grid_2d_graph(12, 12), nx.cycle_graph(99), nx.balanced_tree(3, 4)]
)
def test_equal_graphs_are_matched_exactly_for_all_their_symmetry(graph):
    first = tidy(nx.to_scipy_sparse_array(graph))
    second = reordered(first, np.random.default_rng(0).permutation(len(graph)))
    assert (reordered(second, isomorphism(Matching.of(first, second))) != first).nnz == 0
    other = nx.to_scipy_sparse_array(nx.path_graph(len(graph)))
    assert isomorphism(Matching.of(first, other)) is None
