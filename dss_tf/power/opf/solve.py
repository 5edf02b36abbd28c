"""Optimal power flow on a user's grid: in memory, or streamed to a folder."""

import os
import warnings
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from dss_tf.errors import InputError
from dss_tf.power.model.economics import Economics
from dss_tf.power.opf.result import TABLES, OpfResult
from dss_tf.power.opf.starts.selection import StartSource
from dss_tf.power.opf.study import OpfStudy
from dss_tf.power.read.case_table import OutageSource, ScenarioSource
from dss_tf.power.read.grids import GridLike
from dss_tf.power.study.opf_folder import MARKER, OpfFolder, OpfReport
from dss_tf.power.study.table_folder import BYTES_A_NUMBER, check_out, table_folder

MAX_NUMBERS = 100_000_000  # Cases × unknowns, in memory.


def solve_opf(
    grid: GridLike | Economics,
    scenarios: ScenarioSource = None,
    outages: OutageSource = None,
    tol: float = 1e-6,
    start: StartSource = "auto",
    *,
    threads: int | None = None,
) -> OpfResult:
    """Find the cheapest dispatch that keeps every limit, for each scenario and outage.

    The problem is not convex, so an optimum is a local one. Each case is dispatched on its own.

    Parameters:
        grid: a MATPOWER `.m` or `.mat` file with costs, a pandapower net or JSON file, or the
            name of one of pandapower's or PGLib's cases.
        scenarios: a DataFrame, CSV or Excel file, as for `solve_power_flow`.
        outages: "n-1" for each branch in turn, a file, or a list such as `["line 3"]`.
        tol: on the balances and limits, per unit, and on the conditions of optimality.
        start: "auto" tries the starts that need no set-up, and keeps the fastest. The others are
            "cold", "nearest", and a trained network: a name, a path or the model.
        threads: by default, every core.

    Returns:
        Tables with a row for each case: `status`, `cost`, `iterations`, `gen_p_mw`, `gen_q_mvar`,
        `vm_pu`, `va_degree` and `price_p`. `binding` lists the limits that hold each case back,
        `shortfall` says why a case is infeasible, and `stats` what the start saved.

    Example:
        >>> import dss_tf
        >>> result = dss_tf.solve_opf("case14")
        >>> print(result.status.iloc[0], round(result.cost.iloc[0]))
        converged 8082
    """
    study = OpfStudy(grid, scenarios, outages, tol, start, threads)
    if study.count * study.solver.program.unknowns > MAX_NUMBERS:
        raise InputError(
            f"{study.count:,} cases of {study.solver.program.unknowns:,} unknowns are past the "
            f"limit of {MAX_NUMBERS:,} numbers in memory. Use write_opf or `dss opf`."
        )
    parts = list(study)
    for note in study.notes:
        warnings.warn(note, stacklevel=2)
    return OpfResult.joined(parts, study.notes)


def write_opf(
    out: str | os.PathLike[str],
    grid: GridLike,
    scenarios: ScenarioSource = None,
    outages: OutageSource = None,
    tol: float = 1e-6,
    start: StartSource = "auto",
    *,
    threads: int | None = None,
    brief: bool = False,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> OpfReport:
    """`solve_opf`, written to a folder batch by batch, in memory that does not grow.

    Parameters:
        out: the folder. It appears only when it is whole.
        brief: leave out the tables by bus and by generator, and each case's binding limits.
        overwrite: replace an earlier study's files there.
        progress: called after each batch, with the cases done and the cases in all.
        The others are those of `solve_opf`.

    Returns:
        The `details` that study.json holds, the `limits` that bind, the largest `shortfall`s and
        the first `failed` cases.

    Example:
        >>> import tempfile, dss_tf
        >>> with tempfile.TemporaryDirectory() as out:
        ...     report = dss_tf.write_opf(out, "case14", outages="n-1", brief=True)
        >>> report.details["cases"]
        21
    """
    out = Path(out)
    check_out(out, overwrite, MARKER, (grid, scenarios, outages, start))
    study = OpfStudy(grid, scenarios, outages, tol, start, threads)
    numbers = 12 + (0 if brief else 2 * study.solver.program.unknowns)
    with table_folder(out, overwrite, MARKER, study.count * numbers * BYTES_A_NUMBER) as tables:
        folder = OpfFolder(tables, study.solver, study.count)
        for part in study:
            folder.add(part, () if brief else (*TABLES, "binding"))
            if progress:
                progress(study.stats.cases, study.count)
        return folder.finish(
            {"tolerance": study.solver.tol, "notes": study.notes} | asdict(study.stats)
        )
