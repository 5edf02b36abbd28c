"""python -m repro.planning: steering on unseen grids, security, switching, and RTS-GMLC."""

import runpy
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from typer import Option

import dss_tf
from dss_tf.console import notes, run_script
from dss_tf.power.opf.sampling import Sampler, Spread
from dss_tf.power.opf.solver import OpfSolver
from dss_tf.power.opf.steering import SteeringSource, open_steering
from dss_tf.power.read.opf.grids import open_economics
from repro.benchmark.opf import Figures, feasible
from repro.common.results import DEFAULT_OUT, Out, Results, markdown_table
from repro.common.timing import processor_name
from repro.peers.opf import GEN_STATUS, PD, PMAX, PMIN, QD, Ipopt, Store

Rows = Iterator[tuple[str, Figures]]
UNSEEN = """118_ieee 179_goc 1354_pegase 1888_rte 2000_goc 2383wp_k 2869_pegase 3012wp_k 4917_goc
    6468_rte 9241_pegase 13659_pegase"""
# The emergency rating, and the branches whose outage no dispatch survives.
SECURED = [
    ("5_pjm", 100, ()),
    ("30_as", 130, ()),
    ("30_as", 100, (25, 36)),
    ("24_ieee_rts", 100, (5, 10)),
]
SECURED += [
    ("57_ieee", 100, (48,)),
    ("118_ieee", 150, ()),
    ("118_ieee", 100, ()),
    ("1354_pegase", 100, ()),
]
# The better of Juniper and Knitro on PGLib v20.07, published in INFORMSJoC/2023.0236.
SWITCHED = {"57_ieee": 37559, "57_ieee__api": 49272, "73_ieee_rts__api": 385277}
SWITCHED |= {"73_ieee_rts__sad": 221250, "89_pegase": 106623, "118_ieee": 96731}
SWITCHED |= {"118_ieee__api": 181536, "162_ieee_dtc": 105162, "300_ieee": 556087}


def steering(rivals: list[Path]) -> Rows:
    """From cold, with every retry counted. The time is the least of three runs, taken in turn."""
    methods: dict[str, SteeringSource] = {
        "plain": False,
        "constants": "steering-constants",
        "network": True,
    }
    methods |= {path.parent.name: path for path in rivals}
    for name in UNSEEN.split():
        solver = OpfSolver(open_economics(f"pglib_opf_case{name}"), steering=False)
        count, row = 8 * max(1, 4000 // solver.nodes), dict[str, float]()
        demands = feasible(Sampler(solver, Spread(0.97, 1.0, 0.02)), count, [2026, 0]).demands
        for method, source in list(methods.items()) * 3:
            solver.weights, began = open_steering(source), time.process_time()
            row[f"{method} iterations"] = solver.solve(demands).attempts.iterations.mean()
            spent = 1e3 * (time.process_time() - began) / count
            row[f"{method} time ms"] = min(spent, row.get(f"{method} time ms", np.inf))
        yield name, row


def security() -> Rows:
    for name, rating, hopeless in SECURED:
        branches = open_economics(grid := f"pglib_opf_case{name}").grid.branches
        outages, began = branches.index[~branches.id.isin(hopeless)].tolist(), time.process_time()
        result = dss_tf.solve_opf(grid, secure=outages, emergency_rating=rating, threads=1)
        row = result.summary.iloc[0][["cost", "security_cost"]].to_dict()
        row |= {"unsecured": len(result.unsecured), "splitting": len(result.splitting)}
        yield f"{name} at {rating}%", row | {"cpu seconds": time.process_time() - began}


def switching(folder: Path) -> Rows:
    for name, published in SWITCHED.items():
        grid, began = folder / f"pglib_opf_case{name}.m", time.process_time()
        result = dss_tf.solve_opf(grid, switching=True, threads=1)
        seconds, closed = time.process_time() - began, dss_tf.solve_opf(grid).cost.iloc[0]
        own, cost = result.conditions.grid, result.cost.iloc[0]
        peer = Ipopt(own.source, 1e-8).solve(
            out=own.branches.index.get_indexer(result.opened.element)
        )
        row = {
            "saving percent": 100 - 100 * cost / closed,
            "published percent": 100 - 100 * published / closed,
        }
        yield (
            name,
            row
            | {
                "opened": len(result.opened),
                "cpu seconds": seconds,
                "off Ipopt": abs(cost / peer.cost - 1),
            },
        )


def rts_gmlc(folder: Path) -> Rows:
    """Twenty hours spread over the year, and a spring day with the battery, beside Ipopt."""
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "rts_gmlc.py"))
    year = example["scenarios"](folder)
    battery = example["battery"](folder)
    path = folder / "RTS_GMLC.m"
    grid = dss_tf.open_network(path)
    case, names = dict(grid.source), grid.devices["name"][grid.devices.kind == "gen"].to_numpy()
    is_on = (case["gen"][:, GEN_STATUS] > 0) | np.isin(names, battery.index)
    is_on |= np.isin([f"gen.{x}.in_service" for x in names], year.columns)
    case["gen"] = np.c_[case["gen"][:, :GEN_STATUS], is_on, case["gen"][:, GEN_STATUS + 1 :]]
    peer = Ipopt(case, 1e-8)
    unit = names[is_on].tolist().index(battery.index[0])
    own = battery.iloc[0]
    store = Store(
        unit,
        own.max_e_mwh,
        own.max_e_mwh * own.soc_percent / 100,
        (own.efficiency_percent / 100) ** 0.5,
    )

    def by_ipopt(table: pd.DataFrame, store: Store | None) -> float:
        factors = table.reindex(
            columns=[f"load.{x:.0f}.scaling" for x in case["bus"][:, 0]]
        ).fillna(1)
        highs = table.reindex(columns=[f"gen.{x}.max_p_mw" for x in names[is_on]]).to_numpy()
        bounds = np.tile(case["gen"][is_on][:, [PMIN, PMAX]] * [0, 1], (len(table), 1, 1))
        bounds[..., 1] = np.where(np.isnan(highs), bounds[..., 1], highs)
        bounds[:, unit] = bounds[0, unit, 1] * np.array([-1, 1]) * bool(store)
        return peer.solve_hours(
            factors.to_numpy()[..., None] * case["bus"][:, [PD, QD]], bounds, store
        )

    hours, day = year[:: len(year) // 20 + 1], year.loc["2020-04-11"]
    costs = [by_ipopt(hours[x : x + 1], None) for x in range(len(hours))]
    yield (
        "twenty hours",
        {"off Ipopt": abs(dss_tf.solve_opf(path, hours).cost / costs - 1).max(skipna=False)},
    )
    cost = dss_tf.solve_opf(path, day, storage=battery).cost.sum()
    yield "a day with the battery", {"off Ipopt": abs(cost / by_ipopt(day, store) - 1)}


def main(
    out: Out = DEFAULT_OUT,
    only: Annotated[str | None, Option(help="steering, security, switching or rts.")] = None,
    rival: Annotated[list[Path] | None, Option(help="Another steering.keras to time.")] = None,
    pglib_20: Annotated[Path | None, Option(help="A folder of PGLib v20.07, to switch.")] = None,
    rts: Annotated[Path | None, Option(help="A folder of NREL's RTS-GMLC files.")] = None,
) -> None:
    """Measure what planners ask of the optimal power flow, on one core."""
    results, sections = Results("planning"), [f"One core of: {processor_name()}\n"]
    parts = {"steering": steering(rival or []), "security": security()}
    parts |= ({"switching": switching(pglib_20)} if pglib_20 else {}) | (
        {"rts": rts_gmlc(rts)} if rts else {}
    )
    dss_tf.solve_opf("pglib_opf_case5_pjm", secure="n-1", switching=1)  # It loads compiled code.
    for part in [only] if only in parts else parts:
        notes.print(part)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            table = pd.DataFrame(dict(parts[part])).T
        if part == "steering":
            table.loc["geometric mean"] = np.exp(np.log(table).mean())
        for name, row in table.iterrows():
            results.add(name, part, row.to_dict())
        cells = (
            table.map(lambda x: f"{x:,.2f}" if x > 500 else f"{x:.3g}")
            .reset_index()
            .values.tolist()
        )
        sections.append(f"### {part}\n\n{markdown_table([['Case', *table], *cells])}")
    results.write(out, "\n".join(sections))


if __name__ == "__main__":
    run_script(main)
