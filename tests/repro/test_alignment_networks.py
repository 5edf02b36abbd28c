import json
from functools import partial

import pytest

from dss_tf.matching.confidence import WEIGHTS
from dss_tf.matching.random_pairs import with_hubs
from repro import alignment_networks
from repro.common.results import Results
from repro.invariants import confidence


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
