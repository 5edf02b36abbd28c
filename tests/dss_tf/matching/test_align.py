import csv
import doctest
from itertools import permutations

import networkx as nx
import numpy as np
import pytest

from dss_tf import InputError
from dss_tf.cli.main import app
from dss_tf.matching.align import align
from dss_tf.matching.random_pairs import PairKind
from tests.helpers import run_command

CLASSICAL = {"model": None, "feedback": None, "effort": 0.25}


def common(first, second, mapping):
    return sum(
        u in mapping and v in mapping and second.has_edge(mapping[u], mapping[v])
        for u, v in first.edges
    )


def planted(kind, seed=0):
    pair = kind.draw(np.random.default_rng(seed))
    return nx.from_numpy_array(pair.first), nx.from_numpy_array(pair.second), pair


@pytest.mark.parametrize(
    ("kind", "least"),
    [(PairKind("regular", 50, 10, 0.1), 0.95), (PairKind("erdos-renyi", 200, 4, 0.15), 0.85)],
)
def test_the_starts_find_a_planted_matching_without_annealing(kind, least):
    first, second, pair = planted(kind)
    result = align(first, second, effort=0)
    assert pair.accuracy(np.array(list(result.mapping.values()))) >= least
    assert result.method.startswith(("FGNN", "feedback", "growth"))
    assert result.common_edges == common(first, second, result.mapping)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("sizes", [(4, 6), (6, 4), (5, 5)])
def test_the_counts_against_every_mapping(sizes, directed):
    """With loops, nodes that are any objects, and a known pair."""
    rng, graphs = np.random.default_rng(sum(sizes) + directed), []
    for size in sizes:
        graph = nx.from_numpy_array(rng.random((size, size)) < 0.4, create_using=nx.DiGraph)
        graph = nx.relabel_nodes(graph, {i: frozenset([i]) if i % 2 else (i,) for i in graph})
        graphs.append(graph if directed else graph.to_undirected())
    first, second = graphs
    slots = list(second) + [None] * (len(first) - len(second))
    counts = [
        common(first, second, dict(zip(first, order, strict=False)))
        for order in permutations(slots)
        if order[0] == (2,)
    ]
    result = align(first, second, {(0,): (2,)})
    assert result.common_edges == common(first, second, result.mapping) == max(counts)
    assert result.chance == pytest.approx(np.mean(counts))
    assert result.mapping[(0,)] == (2,) and len(set(result.mapping.values())) == min(sizes)
    assert result.edges == (first.number_of_edges(), second.number_of_edges())


def test_the_status_says_whether_a_second_search_agrees():
    first, second, _ = planted(PairKind("regular", 50, 10, 0.05))
    noisy, equal = align(first, second), align(first, first)
    unrelated = align(first, planted(PairKind(), seed=1)[0], effort=0)
    assert noisy.converged and equal.converged and unrelated.status == "not_converged"
    assert unrelated.stats["agreement"] < 0.5 and unrelated.iterations > equal.iterations == 1


def test_directions_and_loops_break_symmetries():
    first, second = nx.DiGraph(["ab", "bc"]), nx.DiGraph([(2, 1), (1, 0)])
    assert align(first, second).mapping == {"a": 2, "b": 1, "c": 0}
    for end, other in ((0, 2), (2, 0)):
        looped = nx.Graph([(0, 1), (1, 2), (end, end)])
        assert align(nx.Graph(["ab", "bc", "aa"]), looped).mapping == {"a": end, "b": 1, "c": other}
    mixed = align(first, second.to_undirected())
    assert not mixed.directed and "directions are ignored" in mixed.notes[0]


def test_the_docstrings_example():
    (example,) = doctest.DocTestFinder().find(align)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_weights_align_complete_graphs_in_any_unit():
    rng = np.random.default_rng(0)
    weights, order = np.triu(rng.normal(size=(20, 20)), 1), rng.permutation(20)
    noisy = np.triu(1e3 * (weights + rng.normal(0, 0.3, weights.shape)), 1)
    first = nx.from_numpy_array(weights)
    second = nx.from_numpy_array((noisy + noisy.T)[np.ix_(order, order)])
    assert list(align(first, second).mapping.values()) == np.argsort(order).tolist()


def test_a_seed_fixes_the_result_and_the_graphs_are_untouched():
    first, second, _ = planted(PairKind("erdos-renyi", 20, 5, 0.9))
    before = first.copy()
    assert align(first, second, **CLASSICAL) == align(first, second, **CLASSICAL)
    assert nx.utils.graphs_equal(first, before)


def test_an_edge_list_is_directed_only_if_it_shows_it(tmp_path):
    path = tmp_path / "graph.txt"
    for text, directed, edges in (
        ("a b\nb c\na b", False, 2),
        ("a b\nb a\nb c\nc b", False, 2),
        ("a b\nb a\nb c", True, 3),
    ):
        path.write_text(text)
        result = align(path, path, **CLASSICAL)
        assert (result.directed, result.common_edges) == (directed, edges)
        assert any("directed" in note for note in result.notes)
    assert align(path, path, directed=False, **CLASSICAL).common_edges == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"first": nx.Graph()}, "first graph is empty"),
        ({"second": nx.empty_graph(3)}, "second graph is empty"),
        ({"second": nx.path_graph(20_001)}, "more than 20,000 nodes"),
        ({"first": [(0, 1)]}, "an adjacency matrix or a path"),
        ({"first": "missing.csv"}, "no file missing.csv"),
        ({"first": nx.Graph([(0, 1, {"weight": np.inf})])}, r"edge \(0, 1\) has the weight inf"),
        ({"weight": "cost"}, "weight called 'cost'"),
        ({"known": {0: "0"}}, "second graph has no node '0'"),
        ({"known": {0: 1, 2: 1}}, "in two known pairs"),
        ({"known": [0, 1]}, "pairs of two nodes"),
        ({"effort": np.nan}, "effort"),
        ({"model": nx.Graph()}, "must be of class Aligner"),
        ({"feedback": nx.Graph()}, "must be a FeedbackAligner"),
        ({"model": "no-such-run"}, "does not exist"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        align(**{"first": nx.path_graph(4), "second": nx.star_graph(3)} | arguments)


def test_the_command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("source,target\n=x,$\\y$\n$\\y$,007\n007,007\n007,東京\n")
    nx.write_graphml(nx.Graph([(1, 2), (2, 3), (3, 3)]), "b.graphml")
    assert run_command(app, "align", "a.csv", "b.graphml") == 0
    table = tmp_path / "results" / "a-b.csv"
    rows = list(csv.reader(table.read_text().splitlines()))
    assert rows == [["first", "second"], ["'=x", "1"], ["$\\y$", "2"], ["007", "3"]]
    assert table.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    printed = capsys.readouterr()
    assert "common edges  3 " in printed.out and "by chance     1.2 " in printed.out
    assert "line 1 is a header" in printed.err

    for flags, message in (([], "pass --overwrite"), (["--out=a.csv", "--overwrite"], "an input")):
        assert run_command(app, "align", "a.csv", "b.graphml", *flags) == 1
        assert message in capsys.readouterr().err
    assert run_command(app, "align", "a.csv", "b.graphml", "--known", table, "--out", "again") == 0
    assert (tmp_path / "again" / "a-b.csv").read_text() == table.read_text()
