"""python -m data_gen.opf: feasible optimal power flow scenarios on a grid, with their optima."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from data_gen import generation
from dss_tf._support.simd.threads import thread_count
from dss_tf.console import run_script
from dss_tf.instances import Instances
from dss_tf.io.datasets import SPLITS, write_dataset
from dss_tf.power.opf.graph_view import encode, states_of
from dss_tf.power.opf.sampling import Sampler, Spread
from dss_tf.power.opf.solver import OpfSolver
from dss_tf.power.read.opf.grids import open_economics


def write(
    out: Path, sampler: Sampler, counts: dict[str, int], seed: int, overwrite: bool = False
) -> int:
    """Write a dataset, and each split as a table for `dss opf`. Returns the scenarios dropped."""
    solver = sampler.solver
    tables = {split: list[pd.DataFrame]() for split in counts}
    tally = {"count": 0}

    def instances(split: str) -> Iterator[Instances]:
        rng = np.random.default_rng([seed, SPLITS.index(split)])
        for block in sampler.feasible(counts[split], rng):
            tables[split].append(block.table)
            tally["count"] += block.dropped
            graph = encode(solver, block.demands)
            yield Instances(graph, states_of(solver, graph, block.points))

    def write_tables(folder: Path) -> None:
        for split, parts in tables.items():
            table = pd.concat(parts, ignore_index=True).rename_axis("scenario")
            table.to_csv(folder / f"scenarios_{split}.csv", lineterminator="\n")

    settings = {"case": solver.economics.grid.name} | vars(sampler.spread)
    details = {"seed": seed, "settings": settings, "dropped": tally}
    splits = {split: instances(split) for split in counts}
    write_dataset(out, "optimal_power_flow", splits, details, overwrite, beside=write_tables)
    return tally["count"]


def main(
    case: Annotated[
        str, typer.Option(help="A MATPOWER or pandapower file, or a built-in or PGLib case.")
    ] = "case118",
    count: Annotated[int, typer.Option(help="Scenarios, split 80/10/10.")] = 1000,
    load_factors: Annotated[
        tuple[float, float], typer.Option(metavar="LOW HIGH", help="Of all the loads together.")
    ] = (Spread.low, Spread.high),
    load_noise: Annotated[float, typer.Option(help="Of each P and Q on its own.")] = Spread.noise,
    outage_share: Annotated[float, typer.Option(help="Of scenarios with a branch out.")] = 0.0,
    seed: generation.Seed = 0,
    jobs: generation.Jobs = None,
    out: generation.Out = None,
    overwrite: generation.Overwrite = False,
) -> None:
    """Generate optimal power flow scenarios, and their optima."""
    counts = generation.split_counts(count, held_out=0.1)
    spread = Spread(*load_factors, load_noise, outage_share)
    sampler = Sampler(OpfSolver(open_economics(case), threads=thread_count(jobs)), spread)
    out = out or Path("data") / f"opf-{Path(case).stem}"
    dropped = write(out, sampler, counts, seed, overwrite)
    print(f"Wrote {out}: " + ", ".join(f"{size} {split}" for split, size in counts.items()))
    print(f"Dropped {dropped} scenarios that did not converge; most such are infeasible")


if __name__ == "__main__":
    run_script(main)
