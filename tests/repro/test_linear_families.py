import numpy as np
import pytest

from repro.benchmark import families
from repro.common.results import Results


@pytest.mark.slow
def test_every_contender_meets_the_tolerance_and_is_tabled(monkeypatch):
    monkeypatch.setattr(families.peers, "find_spec", lambda _: None)  # No PETSc after TensorFlow.
    monkeypatch.setattr(families, "ROUNDS", 1)
    monkeypatch.setattr(families, "UNSEEN", ["fibres"])
    results = Results("speed")
    for family in ("diffusion 2-D", "convection", "hubs", "Helmholtz"):
        families.families(results, 1, family, [900, 2500])
    families.transient(results, 1, 400)
    families.smoothers(results, 1, 900)
    assert np.isfinite(list(results.values.values())).all()
    assert results.methods("hubs, 2,500, set-up included") == ["dss_tf", "pyamg", "Jacobi-CG"]
    assert families.markdown(results).count("###") == 3
