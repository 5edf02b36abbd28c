"""python -m repro.opf: what each start saves in optimal power flow, beside Ipopt and pandapower."""

from typing import Annotated

import numpy as np
import typer
from threadpoolctl import threadpool_limits

from dss_tf.console import notes, run_script
from dss_tf.errors import require_extra
from repro.common.results import DEFAULT_OUT, Out, Results, formatter, markdown_table
from repro.common.timing import processor_name

COUNTS = {"pglib_opf_case118_ieee": 2048, "pglib_opf_case1354_pegase": 192}
KNOWN = {"pglib_opf_case1354_pegase": 1024}  # Solved scenarios for the nearest, if not as many.
COLUMNS = {
    "iterations": "Iterations",
    "time ms": "ms a scenario",
    "converged percent": "Converged, %",
    "learning cpu seconds": "Learning, CPU-s",
    "repaid after": "Repaid after",
    "own gap percent": "Own gap, %",
    "own violation mva": "Own violation, MVA",
}
PUBLISHED = (
    "Published, on other scenarios and machines: unchecked networks (CANOS, FSNet, HH-MPNN) reach "
    "gaps of 0.02% to 1%. WARP takes Ipopt from 22.6 iterations to 5.4 on case118, with 5,000 "
    "labels and 3 hours of an A100.\n"
)


def main(
    out: Out = DEFAULT_OUT,
    case: Annotated[
        str | None, typer.Option(help="Only this PGLib case or MATPOWER file. [default: two]")
    ] = None,
    count: Annotated[int | None, typer.Option(min=2, help="Test scenarios.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the scenarios.")] = 2026,
    runopp: Annotated[
        int, typer.Option(help="Run pandapower on grids up to this many buses. It is slow.")
    ] = 500,
    pglib: Annotated[
        int | None, typer.Option(help="Instead, solve every PGLib case up to this many buses.")
    ] = None,
) -> None:
    """Time optimal power flows on unseen scenarios, on one core."""
    require_extra("casadi", "benchmark")
    results, sections = (
        Results("opf"),
        [f"## Optimal power flow\n\nOne core of: {processor_name()}\n"],
    )
    if pglib:
        return results.write(out, "\n".join([*sections, _sweep(results, pglib)]))
    with threadpool_limits(1):
        for name in [case] if case else COUNTS:
            own = count or COUNTS.get(name, 256)
            known = count or KNOWN.get(name, own)
            for share in (0, 1):
                sections.append(_section(results, name, share, own, known, seed, runopp))
                results.write(out)
    results.write(out, "\n".join([*sections, PUBLISHED]))


def _section(
    results: Results, case: str, share: int, count: int, known: int, seed: int, runopp: int
) -> str:
    from dss_tf.power.opf.sampling import Sampler, Spread
    from dss_tf.power.opf.solver import OpfSolver
    from dss_tf.power.read.opf.grids import open_economics
    from repro.benchmark import opf

    sampler = Sampler(solver := OpfSolver(open_economics(case)), Spread(outages=share))
    dataset = f"{solver.economics.grid.name}, {'one branch out' if share else 'intact'}"
    notes.print(dataset)
    test = opf.feasible(sampler, count, [seed, 0])
    rows = dict(opf.peers(sampler, test, runopp))
    rows["cold, not steered"] = opf.ours(solver, test, None, False)
    rows["cold"] = cold = opf.ours(solver, test, None)
    for name, candidate, seconds in opf.starts(sampler, known, seed):
        row = rows[name] = opf.ours(solver, test, candidate)
        if seconds:
            saved = cold["time ms"] - row["time ms"]
            row["learning cpu seconds"] = seconds
            row["repaid after"] = 1e3 * seconds / saved if saved > 0 else np.nan
        if "network" in name:
            row |= opf.unchecked(solver, test, candidate)
    for name, row in rows.items():
        results.add(dataset, name, {metric: x for metric, x in row.items() if np.isfinite(x)})

    def cell(name: str, metric: str) -> str:
        value = results.values.get((dataset, name, metric))
        return "–" if value is None else formatter(metric)(value)

    lines = [[name, *(cell(name, metric) for metric in COLUMNS)] for name in rows]
    table = markdown_table([["Method", *COLUMNS.values()], *lines])
    return f"### {dataset}: {count:,} feasible scenarios\n\n{table}"


def _sweep(results: Results, most_buses: int) -> str:
    from repro.benchmark.pglib import sweep

    excess = {}
    for name, figures in sweep(most_buses):
        results.add(name, "cold", figures)
        excess[name] = figures["relative excess"]
        notes.print(f"{name}: {figures['iterations']} iterations, {excess[name]:+.1e}")
    others = [name for name, value in excess.items() if not value <= 1e-4]
    return (
        f"{len(excess) - len(others)} of {len(excess)} PGLib cases converge within 1e-4 of the "
        f"published cost, or below it. The others: {', '.join(others) or 'none'}.\n"
    )


if __name__ == "__main__":
    run_script(main)
