"""The report's rules, tried on the paper's own figures."""

import pytest

from repro.common.results import Results, published
from repro.depth import STEPS, TRAINED
from repro.paper.claims import claims


def the_papers_results():
    results = {name: Results(name) for name in ("table1", "table2", "figure5", "figure8")}
    for name, own in results.items():
        for (dataset, method, metric), text in published(name).items():
            method = "pandapower" if method == "Newton-Raphson" else method
            for reading in (" flows", " terms") if metric[-1] in "PQ" else ("",):
                own.add(dataset, method, {metric + reading: text.removeprefix(">")})
    # The paper has no numbers for these two.
    losses = {(f"step={k}", "DSS", "loss"): 0.5**k for k in range(1, 31)}
    errors = {(f"steps={k}", TRAINED, "nrmse"): 0.1 / k for k in STEPS}
    return results | {"figure4": Results("figure4", losses), "depth": Results("depth", errors)}


def missed(results):
    return {claim.statement for claim in claims(results) if not claim.reproduced}


def test_the_paper_meets_every_rule():
    assert not missed(the_papers_results())


@pytest.mark.parametrize(("size", "value"), [("n=500", 1.1e-4), ("n=1000", 3.8e-3)])
def test_the_figure_is_the_rule_only_where_it_is_below_the_text(size, value):
    results = the_papers_results()
    results["figure5"].values[size, "DSS", "1 - correlation"] = value
    assert "The DSS's correlation is 99.99% at all five sizes." in missed(results)


@pytest.mark.parametrize(
    ("script", "key", "value", "statement"),
    [
        ("table1", ("poisson", "DSS", "nrmse u"), 1.7e-3, "The DSS solves Poisson"),
        ("table1", ("poisson", "LU", "time ms"), 1.7, "faster than LU"),
        ("table2", ("case14", "DSS", "nrmse Q flows"), float("nan"), "case14, the DSS has"),
        ("table2", ("case118", "Proxy", "correlation |V|"), 0.9998, "case118, the Proxy's"),
        ("table2", ("case14", "Proxy", "loss p50"), 1e-6, "what it minimises"),
        ("table2", ("case118", "DSS", "time ms"), 0.21, "two orders of magnitude"),
        ("figure4", ("step=30", "DSS", "loss"), 1e-8, "The loss falls"),
        ("figure5", ("n=1000", "Proxy", "1 - correlation"), 2e-3, "The Proxy generalises"),
        ("figure5", ("n=250", "Proxy", "1 - correlation"), 1e-6, "Smaller meshes"),
        ("figure8", ("tau=0.1", "DSS", "1 - correlation"), 1e-3, "as much noise"),
        ("figure8", ("tau=10", "DSS", "1 - correlation"), 0.1, "fails under large noise"),
        ("depth", ("steps=35", TRAINED, "nrmse"), 0.02, "as deep as the diameter"),
    ],
)
def test_one_changed_figure_fails_its_own_claim(script, key, value, statement):
    results = the_papers_results()
    assert key in results[script].values
    results[script].values[key] = value
    (failed,) = missed(results)
    assert statement in failed
