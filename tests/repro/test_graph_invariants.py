import networkx as nx
import numpy as np
import pytest

from repro import alignment, alignment_files
from repro.common.results import Results
from repro.invariants import separation, symmetries
from tests.conftest import SHARED

GRAPHS = SHARED / "inputs" / "graphs"


@pytest.mark.parametrize(
    ("family", "weak", "strong"),
    [("path and star", 1, 1), ("circular skip links", 0, 45), ("Shrikhande and rook", 0, 0)],
)
def test_each_network_separates_what_its_wl_test_does(family, weak, strong):
    graphs = separation.families()[family]
    assert [separation.separated_by_test(x, graphs) for x in ("1-WL", "3-WL")] == [weak, strong]
    for network, expected in (("MGNN", weak), ("LGNN", weak), ("FGNN", strong)):
        between, rounding = separation.distances(network, graphs)
        assert (between > separation.THRESHOLD).sum() == expected
        assert rounding < separation.THRESHOLD / 10


def test_shrikhande_and_rook_are_strongly_regular_and_differ():
    graphs = list(map(nx.from_numpy_array, separation.families()["Shrikhande and rook"]))
    assert all(map(nx.is_strongly_regular, graphs))
    assert [max(map(len, nx.find_cliques(graph))) for graph in graphs] == [3, 4]


def test_the_linear_layers_span_every_symmetric_map():
    assert [value for *_, value in symmetries.linear_layers((4,))] == [1, 1, 2, 2, 2, 2, 15, 15]


def test_pooling_and_positions_break_equivariance():
    rng = np.random.default_rng(0)
    whole, spanned, exact, pooled = (value for *_, value in symmetries.convolution(rng))
    plain, encoded = (value for *_, value in symmetries.attention(rng))
    assert whole == spanned == 8 and max(exact, plain) < 1e-5 and min(pooled, encoded) > 0.05


@pytest.mark.slow
def test_deep_sets_fit_the_mean_and_point_net_cannot():
    point_net, deep_sets = (value for *_, value in symmetries.sets(np.random.default_rng(0), 10))
    assert point_net > 0.65 and deep_sets < 0.1


@pytest.mark.slow
def test_the_alignment_script(tmp_path, monkeypatch):
    monkeypatch.setattr(alignment, "NOISES", (0.05,))
    alignment.main(tmp_path, 1, ["regular"])
    values = Results.read(tmp_path, "alignment").values
    assert values["regular noise=0.05", "align", "accuracy"] == 1
    assert values["regular noise=0.05", "MGNN", "accuracy"] < 0.15
    assert "FGNN, published" in (tmp_path / "alignment.md").read_text()
    assert (tmp_path / "alignment.png").stat().st_size > 10_000


@pytest.mark.skipif(not GRAPHS.is_dir(), reason="needs ../shared/inputs/graphs")
def test_align_is_not_behind_faq_on_two_editions_of_air_routes():
    paths = [GRAPHS / f"air-routes-small{edition}.graphml" for edition in ("-edition-1", "")]
    figures = alignment_files.compare(*paths, "code", seed=0)
    assert figures["align"]["common edges"] >= figures["FAQ, 20 starts"]["common edges"]
