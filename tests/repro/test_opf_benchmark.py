import pytest

from repro import opf
from repro.common.results import Results


@pytest.mark.slow
def test_every_method_is_timed_on_the_same_optima(tmp_path):
    opf.main(tmp_path, "pglib_opf_case14_ieee", count=4)
    results, dataset = Results.read(tmp_path, "opf"), "pglib_opf_case14_ieee, intact"
    assert len(results.methods(dataset)) == 6
    assert results.values[dataset, "Ipopt", "relative cost difference"] < 2e-6
    assert results.values[dataset, "cold", "converged percent"] == 100


def test_the_sweep_compares_with_the_published_costs(tmp_path, capsys):
    opf.main(tmp_path, pglib=5)
    assert "6 of 6 PGLib cases converge" in capsys.readouterr().out
