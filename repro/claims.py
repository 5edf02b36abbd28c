"""The paper's claims, each with the rule by which our figures reproduce it or do not."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from repro.correlation import METRIC
from repro.depth import STEPS, TRAINED
from repro.figure5 import PAPER_SIZES
from repro.results import Results, formatter, plain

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
        ours, theirs = results.values[key], float(results.published(*key).removeprefix(">"))
        met = ours >= theirs if key[2].startswith("correlation") else ours <= theirs
        show, label = formatter(key[2]), key[0] if key[2] == METRIC else key[2]
        cells.append((met, f"{label} {show(ours)} against {show(theirs)}"))
    missed = [text for met, text in cells if not met]
    return "; ".join(missed or [text for _, text in cells]), not missed


def _faster(results: Results, dataset: str, peer: str, factor: float) -> tuple[str, bool]:
    ours, theirs = (results.values[dataset, method, "time ms"] for method in ("DSS", peer))
    return f"{plain(ours)} ms against {plain(theirs)} ms", theirs >= factor * ours


def claims(results: Mapping[str, Results]) -> Iterator[Claim]:
    yield from _on_poisson(results["table1"])
    yield from _on_figures(results)
    for case in ("case14", "case118"):
        yield from _on_grid(results["table2"], case)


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


def _on_figures(results: Mapping[str, Results]) -> Iterator[Claim]:
    losses = [x for key, x in results["figure4"].values.items() if key[2] == "loss"]
    yield Claim(
        "Figure 4",
        "The loss falls along the steps.",
        "The last step's is the lowest, and under a thousandth of the first's.",
        f"from {losses[0]:.1e} to {losses[-1]:.1e}",
        losses[-1] == min(losses) and losses[-1] < losses[0] / 1000,
    )
    yield Claim(
        "Figure 5",
        "The DSS generalises to meshes of 100 to 1,000 nodes.",
        "1 − correlation is no worse than published at each of the five sizes.",
        *_as_published(results["figure5"], [(f"n={n}", "DSS", METRIC) for n in PAPER_SIZES]),
    )
    curve = [x for key, x in results["figure8"].values.items() if key[1:] == ("DSS", METRIC)]
    yield Claim(
        "Figure 8",
        "The DSS stands small noise, and fails under large noise.",
        "The correlation is above 99.9% at τ = 0.001 and 0.01, and not above 50% at τ = 10.",
        "1 − correlation: " + ", ".join(f"{x:.1e}" for x in curve),
        max(curve[:2]) < 1e-3 and not curve[-1] < 0.5,
    )
    errors = [results["depth"].values[f"steps={steps}", TRAINED, "nrmse"] for steps in STEPS]
    yield Claim(
        "Corollary 1",
        "A DSS about as deep as the diameter can approximate the solution.",
        "At equal updates, the deepest's NRMSE is under 1e-2 and a tenth of the shallowest's.",
        ", ".join(
            f"{error:.1e} at {steps} steps" for steps, error in zip(STEPS, errors, strict=True)
        ),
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
