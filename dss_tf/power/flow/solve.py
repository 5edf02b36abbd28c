"""Contingency studies on a user's grid: in memory, or streamed to a folder."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dss_tf.errors import InputError, require_extra
from dss_tf.power.flow.batches import ModelSource
from dss_tf.power.flow.result import TABLES, PowerFlowResult
from dss_tf.power.flow.study import Study
from dss_tf.power.flow.table_solver import stacked
from dss_tf.power.read.case_table import OutageSource, ScenarioSource
from dss_tf.power.read.grids import GridLike
from dss_tf.power.study.flow_folder import Digest, FlowReport, check_folder, flow_folder
from dss_tf.power.study.table_folder import BYTES_A_NUMBER, TABLE_FORMATS

MAX_VOLTAGES = 100_000_000  # Cases × nodes, in memory.


def solve_power_flow(
    grid: GridLike,
    scenarios: ScenarioSource = None,
    outages: OutageSource = None,
    tol: float = 1e-8,
    *,
    model: ModelSource = None,
    q_limits: bool = False,
    voltage_limits: tuple[float, float] | None = None,
    rating: str | None = None,
    also: Iterable[str] = (),
    slack: str | None = None,
    max_loading: float | None = None,
    emergency_rating: str | float | None = None,
    fixed_taps: bool = False,
    threads: int | None = None,
) -> PowerFlowResult:
    """Solve the AC power flow of each scenario, intact and with each outage.

    Parameters:
        grid: a MATPOWER `.m` or `.mat` file, a pandapower net or JSON file, the name of one of
            pandapower's cases, a PSS/E `.raw` file, a CGMES `.zip`, or what `open_network` gives.
        scenarios: a DataFrame, or a CSV, Excel or Parquet file, with a row a scenario and columns
            such as `load.3.p_mw`, `load.*.scaling`, `trafo.0.tap_pos` or `line.2.in_service`.
            Without it, the grid's own loads are the one scenario, "base".
        outages: "n-1" for each branch in turn, a file, or a list such as
            `["line 3", "line 4 + gen 1", "bus 4", "switch 2", "line 5 circuit 1"]`.
        tol: the largest mismatch that is accepted, per unit on the grid's own base.
        model: a trained network (a name, a path or the model) whose prediction is the start.
        q_limits: hold a generator at its reactive limit, instead of at its voltage.
        voltage_limits: (low, high) per unit, for every bus, in place of the grid's own.
        rating: load the branches by "current" or by "power", in place of the grid's own way.
        also: more kinds to take out one by one, such as `["gen", "bus", "switch", "circuit"]`.
        slack: "single", or "distributed" over the generators by their weights.
        max_loading: the limit in percent, for every branch, in place of the grid's own.
        emergency_rating: the limit after an outage: the grid's rating "B" or "C", or a percentage.
        fixed_taps: keep the taps where they are, and run none of their controllers.
        threads: by default, one for each core.

    Returns:
        `worst`, with a row an element, `by_outage`, and tables with a row for each case, such as
        `status`, `vm_pu` and `loading_percent`. A case that fails has a status, and raises nothing.

    Example:
        >>> import dss_tf
        >>> result = dss_tf.solve_power_flow("case14", outages=["line 3"])
        >>> result
        PowerFlowResult(case14: 2 cases, 2 converged)
        >>> print(result.vm_pu.loc[("base", "line 3")].min().round(2))
        1.01
    """
    study = Study(
        grid,
        scenarios,
        outages,
        tol,
        model=model,
        q_limits=q_limits,
        voltage_limits=voltage_limits,
        rating=rating,
        also=also,
        slack=slack,
        max_loading=max_loading,
        emergency_rating=emergency_rating,
        fixed_taps=fixed_taps,
        threads=threads,
    )
    if study.count * study.grid.nodes > MAX_VOLTAGES:
        raise InputError(
            f"{study.count:,} cases of {study.grid.nodes:,} buses are past the limit of "
            f"{MAX_VOLTAGES:,} voltages in memory. Use write_power_flow or `dss powerflow`."
        )
    voltages = np.empty((study.count, study.grid.nodes), complex)
    parts, patches, done = list[Any](), [], 0
    for part in study.map(lambda result: result):
        voltages[done : done + len(part.index)] = part.solved.voltages
        patches += [patch._replace(rows=patch.rows + done) for patch in part.patches]
        parts.append(replace(part, solved=replace(part.solved, voltages=np.zeros(0))))
        done += len(part.index)
    for note in study.notes:
        warnings.warn(note, stacklevel=2)
    return PowerFlowResult(
        study.grid,
        parts[0].index.append([part.index for part in parts[1:]]),
        np.concatenate([part.outage_labels for part in parts]),
        replace(stacked([part.solved for part in parts]), voltages=voltages),
        study.stats,
        study.notes,
        patches,
        study.headings,
        np.concatenate([part.scenarios for part in parts]),
        partial(
            study.solver.solve_intact, [x for part in parts for x in part.solve_intact.args[0]]
        ),
        study.threads,
    )


def write_power_flow(
    out: str | os.PathLike[str],
    grid: GridLike,
    scenarios: ScenarioSource = None,
    outages: OutageSource = None,
    tol: float = 1e-8,
    *,
    brief: bool = False,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
    model: ModelSource = None,
    q_limits: bool = False,
    voltage_limits: tuple[float, float] | None = None,
    rating: str | None = None,
    also: Iterable[str] = (),
    slack: str | None = None,
    max_loading: float | None = None,
    emergency_rating: str | float | None = None,
    fixed_taps: bool = False,
    threads: int | None = None,
    table_format: str = "csv",
    helpers: Sequence[Executor] = (),
) -> FlowReport:
    """`solve_power_flow`, written to a folder batch by batch, in memory that does not grow.

    Parameters:
        out: the folder. It appears only when it is whole.
        brief: leave out the tables by bus and by branch.
        overwrite: replace an earlier study's files there.
        progress: called after each batch, with the cases done and the cases in all.
        table_format: "csv" or "parquet".
        helpers: executors of other processes, each of which takes a batch in its turn.
        The others are those of `solve_power_flow`.

    Returns:
        The `details` that study.json holds, the tables `worst` and `by_outage`, and the first
        `failed` cases.

    Example:
        >>> import tempfile, dss_tf
        >>> with tempfile.TemporaryDirectory() as out:
        ...     report = dss_tf.write_power_flow(out, "case14", outages="n-1", brief=True)
        >>> report.details["cases"]
        21
    """
    out = Path(out)
    if table_format not in TABLE_FORMATS:
        raise InputError(f"The format must be {' or '.join(TABLE_FORMATS)}: {table_format!r}.")
    if table_format == "parquet":
        require_extra("pyarrow", "parquet")
    check_folder(out, overwrite, (grid, scenarios, outages, model))
    study = Study(
        grid,
        scenarios,
        outages,
        tol,
        model=model,
        q_limits=q_limits,
        voltage_limits=voltage_limits,
        rating=rating,
        also=also,
        slack=slack,
        max_loading=max_loading,
        emergency_rating=emergency_rating,
        fixed_taps=fixed_taps,
        threads=threads,
    )
    grid, headings = study.grid, study.headings
    tables = TABLES + ["balancing_mw"] * grid.distributed + ["tap_pos"] * bool(len(headings.taps))
    numbers = 15 + (0 if brief else 2 * len(grid.buses) + 5 * len(grid.branches))
    size, digest = (
        study.count * numbers * BYTES_A_NUMBER,
        partial(_digest, () if brief else tables, table_format),
    )
    with flow_folder(out, overwrite, grid, size, table_format) as folder:
        for part in study.map(digest, helpers):
            folder.add_digest(part)
            if progress:
                progress(study.stats.cases, study.count)
        settings = {
            "tolerance_pu": study.tol,
            "q_limits": study.q_limits,
            "slack": "distributed" if grid.distributed else "single",
            "max_loading": max_loading and str(max_loading),
            "emergency_rating": emergency_rating and str(emergency_rating),
            "fixed_taps": fixed_taps,
            "table_format": table_format,
            "notes": study.notes,
        }
        return folder.finish(settings | asdict(study.stats))


def _digest(tables: Sequence[str], table_format: str, result: PowerFlowResult) -> Digest:
    return Digest.of(result, {name: getattr(result, name) for name in tables}, table_format)
