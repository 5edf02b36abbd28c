"""Matrices, similarities, confidence and large graphs."""

import csv
import warnings

import networkx as nx
import numpy as np
import pytest
from scipy import sparse

from dss_tf import InputError
from dss_tf.cli.main import app
from dss_tf.matching.align import align
from dss_tf.matching.random_pairs import PairKind, noisy_copy, uniform, with_hubs
from tests.helpers import ROOT, run_command, run_python

STAR, OTHER_STAR = nx.Graph(["ha", "hb", "hc"]), nx.Graph(["HA", "HB", "HC"])
BY_SIMILARITY = {"h": "H", "a": "B", "b": "C", "c": "A"}


def matches(result):
    return np.array(list(result.mapping.values()))


@pytest.mark.parametrize(
    "form", [np.array, np.triu, np.int8, sparse.csr_array, sparse.coo_matrix, sparse.lil_array]
)
def test_an_adjacency_matrix_in_any_form(form):
    first = nx.to_numpy_array(nx.frucht_graph())  # It has no symmetry.
    order = np.random.default_rng(0).permutation(12)
    result = align(form(first[np.ix_(order, order)]), nx.frucht_graph())
    assert result.mapping == dict(enumerate(order)) and result.edges == (18, 18)


def test_a_matrix_that_is_not_symmetric_is_directed_unless_it_is_one_triangle():
    cycle = np.roll(np.eye(4), 1, 1)
    assert align(cycle, cycle.T).directed and not align(np.triu(cycle), np.tril(cycle.T)).directed


def test_similarity_decides_what_the_edges_cannot_in_any_form_and_unit():
    assert align(STAR, OTHER_STAR).interchangeable == {"a", "b", "c"}
    matrix = np.zeros((4, 4))
    matrix[[1, 2, 3, 1], [2, 3, 1, 1]] = 9, 8, 7, 1
    pairs = {("a", "B"): 9e-9, ("b", "C"): 8e-9, ("c", "A"): 7e-9, ("a", "A"): 1e-9}
    for similarity in (matrix, sparse.csr_array(1e200 * matrix), pairs):
        result = align(STAR, OTHER_STAR, similarity=similarity)
        assert result.mapping == BY_SIMILARITY and not result.interchangeable


def test_noisy_similarity_aligns_a_ring_lattice():
    """Each node has five candidates, of which the true one scores no higher than the others."""
    rng, n = np.random.default_rng(0), 400
    graph = sparse.csr_array(nx.to_scipy_sparse_array(nx.watts_strogatz_graph(n, 6, 0)))
    copy, truth = noisy_copy(graph, 0.1, 0.1, rng)
    columns = np.c_[truth, rng.integers(n, size=(n, 4))].ravel()
    similarity = sparse.coo_array((1 + rng.random(5 * n), (np.arange(5 * n) // 5, columns)), (n, n))
    assert np.mean(matches(align(graph, copy, similarity=similarity, effort=0.25)) == truth) > 0.97


@pytest.mark.parametrize(
    "text",
    [
        "a,B,9\nb,C,8\nc,A,7\n",
        "first;second;score\r\na;B;0,9\r\nb;C;0,8\r\nc;A;0,7\r\n",
        "BLAST scores,,\n,,\nfirst,second,score\na,B,9\nb,C,8\nc,A,7\n",
        "bits,target,source\n9,B,a\n8,C,b\n7,A,c\n",
        "# scores\na\tB\t9\na\tB\t1\nb\tC\t8\nc\tA\t7\nz\tA\t99\n",
    ],
)
def test_a_similarity_file(tmp_path, text):
    (tmp_path / "scores.txt").write_text(text)
    result = align(STAR, OTHER_STAR, similarity=tmp_path / "scores.txt")
    assert result.mapping == BY_SIMILARITY
    assert ("z\t" in text) == any("skipped 1 of 5 rows" in note for note in result.notes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,B\n", "line 1 has 2 field"),
        ("a,B,high\n", "line 1 holds 'high'"),
        ("B,a,1\n", "no row with a node of the first"),
        ("a,B,-1\n", "0 or more"),
    ],
)
def test_a_bad_similarity_file(tmp_path, text, message):
    (tmp_path / "scores.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        align(STAR, OTHER_STAR, similarity=tmp_path / "scores.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"first": np.ones((5, 2))}, "is square"),
        ({"first": np.ones(4)}, "matrix of real numbers"),
        ({"first": np.full((2, 2), np.nan)}, "not finite"),
        ({"first": np.zeros((2, 2))}, "is empty"),
        ({"similarity": np.ones((4, 3))}, r"needs \(4, 4\)"),
        ({"similarity": {("a", "z"): 1}}, "second graph has no node 'z'"),
        ({"similarity": {("a", "A"): "1"}}, "not a finite number"),
        ({"similarity": {"a": 1}}, "pair of nodes"),
        ({"similarity": {}}, "some above 0"),
        ({"similarity": 3}, "a dict, a matrix or a path"),
    ],
)
def test_bad_matrices_and_similarities(arguments, message):
    with pytest.raises(InputError, match=message):
        align(**{"first": STAR, "second": OTHER_STAR} | arguments)


def test_confidence_separates_right_matches_from_wrong_ones():
    rng = np.random.default_rng(5)
    pair = PairKind("erdos-renyi", 300, 3, 0.1).draw(rng)
    result = align(pair.first, pair.second, {0: pair.truth[0]}, effort=0.25)
    chances, right = np.array(list(result.confidence.values())), matches(result) == pair.truth
    assert chances[0] == 1 and chances.mean() == pytest.approx(right.mean(), abs=0.07)
    assert right[chances > 0.9].mean() > 0.97 and right[chances < 0.3].mean() < 0.35
    assert result.interchangeable and chances[list(result.interchangeable)].max() <= 0.5
    unrelated = align(uniform(60, 5, rng), uniform(60, 5, rng), effort=0.25)
    assert np.mean(list(unrelated.confidence.values())) < 0.15


def test_the_command_writes_confidence_that_reads_back_as_known_pairs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, graph in (("a.graphml", STAR), ("b.graphml", OTHER_STAR)):
        nx.write_graphml(graph, name)
    (tmp_path / "s.csv").write_text("a,B,1\n")
    command = ("align", "a.graphml", "b.graphml", "--confidence", "--out")
    assert run_command(app, *command, "one.csv", "--similarity", "s.csv") == 0
    rows = list(csv.DictReader((tmp_path / "one.csv").read_text().splitlines()))
    assert [row["interchangeable"] for row in rows] == ["no", "no", "yes", "yes"]
    assert rows[1]["second"] == "B" and float(rows[2]["confidence"]) <= 0.5
    assert run_command(app, *command, "two.csv", "--known", "one.csv") == 0
    assert (tmp_path / "two.csv").read_text().count("1.000,no") == 4
    assert run_command(app, *command, "s.csv", "--similarity", "s.csv", "--overwrite") == 1


def test_a_picture_neither_warns_nor_touches_the_warning_filters(tmp_path, monkeypatch):
    from matplotlib.figure import Figure

    graph, save, seen = nx.Graph([("東京", "é"), ("é", "c")]), Figure.savefig, []

    def watched(*arguments, **options):
        seen.append(list(warnings.filters))
        save(*arguments, **options)

    monkeypatch.setattr(Figure, "savefig", watched)
    result = align(graph, graph)
    with warnings.catch_warnings(action="error"):
        result.save_picture(tmp_path / "a.png")
        assert seen == [warnings.filters]


@pytest.mark.slow
def test_the_command_starts_no_tensorflow(tmp_path):
    pair = PairKind("regular", 30, 6, 0.1).draw(np.random.default_rng(0))
    for name, matrix in (("a", pair.first), ("b", pair.second)):
        nx.write_edgelist(nx.from_numpy_array(matrix), tmp_path / name, data=False)
    code = (
        "import sys; from pathlib import Path; from dss_tf.cli.align import align\n"
        "align(Path('a'), Path('b')); assert not {'keras', 'tensorflow'} & set(sys.modules)"
    )
    done = run_python("-c", code, cwd=tmp_path, PYTHONPATH=str(ROOT))
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_a_graph_past_the_dense_methods_is_aligned_and_drawn(tmp_path):
    rng = np.random.default_rng(0)
    graph = with_hubs(2500, 8, rng)
    copy, truth = noisy_copy(graph, 0, 0.25, rng, closing=0.5)
    result = align(graph, copy)
    assert result.common_edges >= 0.99 * result.edges[0]
    assert np.mean(matches(result) == truth) > 0.95
    result.save_picture(tmp_path / "large.png")
    assert (tmp_path / "large.png").stat().st_size > 50_000
