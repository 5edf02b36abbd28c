"""Optimal power flow on a user's grid: in memory, or streamed to a folder."""

import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from pathlib import Path

from dss_tf.errors import InputError
from dss_tf.power.model.economics import Economics
from dss_tf.power.opf.batches import OpfBatchSolver
from dss_tf.power.opf.report import OpfReport, OpfReporter
from dss_tf.power.opf.result import OpfResult
from dss_tf.power.opf.starts.selection import StartSource
from dss_tf.power.read.case_table import CaseTable, OutageSource, ScenarioSource
from dss_tf.power.read.grids import GridLike
from dss_tf.power.read.opf.grids import open_economics
from dss_tf.power.study.driver import Study
from dss_tf.power.study.folder import Output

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
    study, solve = _study(grid, scenarios, outages, tol, start, threads)
    if study.cases.count * solve.numbers_a_case > MAX_NUMBERS:
        raise InputError(
            f"{study.cases.count:,} cases of {solve.numbers_a_case:,} unknowns are past the "
            f"limit of {MAX_NUMBERS:,} numbers in memory. Use write_opf or `dss opf`."
        )
    for note in (notes := (*study.cases.notes, *solve.notes)):
        warnings.warn(note, stacklevel=2)
    return OpfResult.joined(study.results(), notes)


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
    table_format: str = "csv",
    helpers: Sequence[Executor] = (),
    resume: bool = False,
) -> OpfReport:
    """`solve_opf`, written to a folder batch by batch, in memory that does not grow.

    Parameters:
        out: the folder. It appears only when it is whole.
        brief: leave out the tables by bus and by generator, and each case's binding limits.
        overwrite: replace an earlier study's files there.
        progress: called after each batch, with the cases done and the cases in all.
        table_format: "csv" or "parquet".
        helpers: executors of other processes, each of which takes a batch in its turn.
        resume: go on with a study that was cut short there, if there is one.
        The others are those of `solve_opf`.

    Returns:
        The `details` that study.json holds, the `limits` that bind, the largest `shortfall`s,
        the first `failed` cases, and the table `by_outage`.

    Example:
        >>> import tempfile, dss_tf
        >>> with tempfile.TemporaryDirectory() as out:
        ...     report = dss_tf.write_opf(out, "case14", outages="n-1", brief=True)
        >>> report.details["cases"]
        21
    """
    output = Output(Path(out), brief, overwrite, resume, table_format, progress, helpers)
    output.check((grid, scenarios, outages, start))
    study, solve = _study(grid, scenarios, outages, tol, start, threads)
    return study.write(output, OpfReporter(solve, study.cases, brief))


def _study(
    grid: GridLike | Economics,
    scenarios: ScenarioSource,
    outages: OutageSource,
    tol: float,
    start: StartSource,
    threads: int | None,
) -> tuple[Study[OpfResult], OpfBatchSolver]:
    economics = open_economics(grid)
    cases = CaseTable(economics.grid, scenarios, outages)
    solve = OpfBatchSolver(economics, cases, tol, start, threads)
    # One batch at a time, since each learns from the last, and has threads of its own.
    return Study(cases, solve, solve.batch_size, 1, (economics, tol, start)), solve
