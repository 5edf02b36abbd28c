"""The paper's claims, each with the rule by which our figures reproduce it or do not."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from repro.common.results import Results, formatter, percent, plain, published_cell, scientific
from repro.depth import STEPS, TRAINED
from repro.figure5 import PAPER_SIZES
from repro.figure8 import NOISE_LEVELS
from repro.paper.correlation import METRIC, NETWORKS

GRID_QUANTITIES = ("|V|", "angle", "P flows", "Q flows", "P terms", "Q terms")


@dataclass(frozen=True)
class Claim:
    source: str
    statement: str
    rule: str
    evidence: str
    reproduced: bool


def _as_published(results: Results, keys: list[tuple[str, str, str]]) -> tuple[str, bool]:
    """Ours is no worse in every cell. The evidence is the cells that miss, or else all of them."""
    cells = []
    for key in keys:
        printed = results.published(*key)
        ours, theirs = results.values[key], float(printed.removeprefix(">"))
        met = ours >= theirs if key[2].startswith("correlation") else ours <= theirs
        show, label = formatter(key[2]), key[0] if key[2] == METRIC else key[2]
        cells.append((met, f"{label} {show(ours)} against {published_cell(key[2], printed)}"))
    missed = [text for met, text in cells if not met]
    return "; ".join(missed or [text for _, text in cells]), not missed


def _faster(results: Results, dataset: str, peer: str, factor: float) -> tuple[str, bool]:
    ours, theirs = (results.values[dataset, method, "time ms"] for method in ("DSS", peer))
    return f"{plain(ours)} ms against {plain(theirs)} ms", theirs >= factor * ours


def _listed(values: list[float]) -> str:
    return ", ".join(map(scientific, values))


def claims(results: Mapping[str, Results]) -> Iterator[Claim]:
    yield from _on_poisson(results["table1"])
    for case in ("case14", "case118"):
        yield from _on_grid(results["table2"], case)
    yield from _on_steps(results["figure4"])
    yield from _on_sizes(results["figure5"])
    yield from _on_noise(results["figure8"])
    yield from _on_depth(results["depth"])


def _on_poisson(table: Results) -> Iterator[Claim]:
    for method, metrics in (
        ("DSS", ("correlation u", "nrmse u", "loss p50")),
        ("Proxy", ("correlation u", "nrmse u")),
    ):
        yield Claim(
            "Table 1",
            f"The {method} solves Poisson systems accurately.",
            "These figures are no worse than published.",
            *_as_published(table, [("poisson", method, metric) for metric in metrics]),
        )
    for peer in ("BiCGSTAB", "LU"):
        yield Claim(
            "Table 1",
            f"The DSS is faster than {peer}.",
            "Its median time is lower, with both on the same core.",
            *_faster(table, "poisson", peer, 1),
        )


def _on_steps(figure: Results) -> Iterator[Claim]:
    losses = [x for key, x in figure.values.items() if key[2] == "loss"]
    yield Claim(
        "Figure 4",
        "The loss falls along the steps.",
        "The last step's is the lowest, and under a thousandth of the first's.",
        f"from {scientific(losses[0])} to {scientific(losses[-1])}, which is "
        f"{losses[-1] / min(losses):.2f} times the lowest",
        losses[-1] == min(losses) and losses[-1] < losses[0] / 1000,
    )


def _on_sizes(figure: Results) -> Iterator[Claim]:
    keys = {method: [(f"n={n}", method, METRIC) for n in PAPER_SIZES] for method in NETWORKS}
    for method in NETWORKS:
        yield Claim(
            "Figure 5",
            f"The {method} generalises to meshes of 100 to 1,000 nodes.",
            "1 − correlation is no worse than published at each of the five sizes.",
            *_as_published(figure, keys[method]),
        )
    dss, proxy = ([figure.values[key] for key in keys[method]] for method in ("DSS", "Proxy"))
    bounds = [max(1e-4, float(figure.published(*key))) for key in keys["DSS"]]
    yield Claim(
        "Figure 5",
        "The DSS's correlation is 99.99% at all five sizes.",
        "The text's claim. The paper's figure is lower at 750 and 1,000, and is the rule there.",
        ", ".join(percent(1 - value) for value in dss),
        all(value <= bound for value, bound in zip(dss, bounds, strict=True)),
    )
    trained = PAPER_SIZES.index(500)
    yield Claim(
        "Figure 5",
        "Smaller meshes are easier for the DSS, while the proxy is best at its training size.",
        "1 − correlation is lower at 100 and 250 than at 500, and for the proxy lowest at 500.",
        f"DSS {_listed(dss)}; Proxy {_listed(proxy)}",
        max(dss[:trained]) < dss[trained] and proxy[trained] == min(proxy),
    )


def _on_noise(figure: Results) -> Iterator[Claim]:
    keys = [(f"tau={tau:g}", "DSS", METRIC) for tau in NOISE_LEVELS]
    curve = [figure.values[key] for key in keys]
    yield Claim(
        "Figure 8",
        "The DSS stands small noise, and fails under large noise.",
        "The correlation is above 99.9% at τ = 0.001 and 0.01, and not above 50% at τ = 10.",
        f"1 − correlation: {_listed(curve)}",
        max(curve[:2]) < 1e-3 and not curve[-1] < 0.5,
    )
    yield Claim(
        "Figure 8",
        "The DSS stands as much noise as published.",
        "1 − correlation is no worse than published up to τ = 1.",
        *_as_published(figure, keys[:-1]),
    )


def _on_depth(study: Results) -> Iterator[Claim]:
    errors = [study.values[f"steps={steps}", TRAINED, "nrmse"] for steps in STEPS]
    yield Claim(
        "Corollary 1",
        "A DSS about as deep as the diameter can approximate the solution.",
        "At equal updates, the deepest's NRMSE is under 1e-2 and a tenth of the shallowest's.",
        f"{_listed(errors)} at {', '.join(map(str, STEPS))} steps",
        errors[-1] < min(1e-2, errors[0] / 10),
    )


def _on_grid(table: Results, case: str) -> Iterator[Claim]:
    yield Claim(
        "Table 2",
        f"On {case}, the DSS's flows correlate above 99.99% with Newton-Raphson's.",
        "Under both readings of P and Q.",
        *_as_published(
            table, [(case, "DSS", f"correlation {name}") for name in GRID_QUANTITIES[2:]]
        ),
    )
    yield Claim(
        "Table 2",
        f"On {case}, the Proxy's voltages and flows correlate above 99.99%.",
        "For |V|, the angle, and P and Q under both readings.",
        *_as_published(table, [(case, "Proxy", f"correlation {name}") for name in GRID_QUANTITIES]),
    )
    loss, angle = (
        [table.values[case, method, metric] for method in ("DSS", "Proxy")]
        for metric in ("loss p50", "nrmse angle")
    )
    yield Claim(
        "Table 2",
        f"On {case}, each network is the better at what it minimises.",
        "The DSS has the lower median loss, and the Proxy the lower NRMSE of the angles.",
        f"losses {_listed(loss)}; angles {_listed(angle)}",
        loss[0] < loss[1] and angle[1] < angle[0],
    )
    for method in ("DSS", "Proxy"):
        yield Claim(
            "Table 2",
            f"On {case}, the {method} has the published NRMSE.",
            "No worse for |V|, the angle, and P and Q under both readings.",
            *_as_published(table, [(case, method, f"nrmse {name}") for name in GRID_QUANTITIES]),
        )
    yield Claim(
        "Table 2",
        f"On {case}, the DSS is two orders of magnitude faster than Newton-Raphson.",
        "At least 100 times faster than pandapower, the paper's baseline, on the same core.",
        *_faster(table, case, "pandapower", 100),
    )
