import json
from functools import partial

import pytest

from dss_tf.matching.confidence import WEIGHTS
from dss_tf.matching.random_pairs import with_hubs
from repro import alignment_networks
from repro.common.results import Results
from repro.invariants import confidence
from tests.conftest import SHARED


@pytest.mark.slow
def test_the_network_benchmark_and_the_fit_of_the_confidence(tmp_path, monkeypatch):
    monkeypatch.setitem(
        alignment_networks.PARTS,
        "hubs",
        partial(alignment_networks.copied, with_hubs, 160, 8, 0, 0.25),
    )
    alignment_networks.main(None, tmp_path, 2, 1, ["hubs"])
    values = Results.read(tmp_path, "alignment_networks").values
    assert values["hubs", "align", "fewest edges kept"] == 1
    assert values["hubs", alignment_networks.RIVAL, "pairs"] == 1
    confidence.main(None, tmp_path, 2, refit=True)
    fitted, shipped = (json.loads(path.read_text()) for path in (tmp_path / WEIGHTS.name, WEIGHTS))
    assert len(fitted["weights"]) == len(shipped["weights"]) and any(fitted["weights"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["davis", "air-routes-small.graphml", "herm_chem_edgelist.csv"])
def test_a_middling_confidence_is_not_too_high_on_real_graphs(name):
    graph = confidence.REAL[-1]() if name == "davis" else SHARED / "inputs" / "graphs" / name
    if name != "davis" and not graph.exists():
        pytest.skip("The real input files are absent.")
    chances, right = confidence.rated(confidence.plain(graph), 4 if "herm" in name else 8)
    middling = (chances > 0.5) & (chances <= 0.9)
    assert middling.sum() > 30 and chances[middling].mean() <= right[middling].mean() + 0.15
