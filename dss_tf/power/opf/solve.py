"""Optimal power flow on a user's grid: in memory, or streamed to a folder."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path

from dss_tf.errors import InputError
from dss_tf.power.model.economics import Economics
from dss_tf.power.opf.batches import OpfBatchSolver
from dss_tf.power.opf.report import OpfReport, OpfReporter
from dss_tf.power.opf.result import OpfResult
from dss_tf.power.opf.settings import OpfSettings
from dss_tf.power.opf.starts.selection import StartSource
from dss_tf.power.opf.steering import SteeringSource
from dss_tf.power.read.case_table import CaseTable, OutageSource, ScenarioSource
from dss_tf.power.read.grids import GridLike
from dss_tf.power.read.opf.grids import open_economics
from dss_tf.power.read.opf.storage import StorageSource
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
    steering: SteeringSource = True,
    also: Iterable[str] = (),
    shed_cost: float | None = None,
    storage: StorageSource = None,
    secure: OutageSource = None,
    emergency_rating: str | float | None = None,
    voltage_limits: tuple[float, float] | None = None,
    switching: bool | int = False,
    threads: int | None = None,
) -> OpfResult:
    """Find the cheapest dispatch that keeps every limit, for each scenario and outage.

    The problem is not convex, so an optimum is a local one.

    Parameters:
        grid: a MATPOWER `.m` or `.mat` file with costs, a pandapower net or JSON file, or the
            name of one of pandapower's or PGLib's cases.
        scenarios: a DataFrame, CSV or Excel file, as for `solve_power_flow`. A unit also has
            the columns `max_p_mw`, `min_p_mw` and `cost_per_mwh`.
        outages: "n-1" for each branch in turn, a file, or a list such as `["line 3"]`. Each is
            dispatched anew.
        tol: on the balances and limits, per unit, and on the conditions of optimality.
        start: "auto" tries the starts that need no set-up, and keeps the fastest. The others are
            "cold", "nearest", and a trained network: a name, a path or the model.
        steering: False for plain Mehrotra steps, or a steering network of your own.
        also: more kinds to take out one by one, such as `["gen", "bus"]`.
        shed_cost: the price of a MWh of load that is not served.
        storage: a table that names the units that store energy, if the grid does not.
        secure: outages, written like `outages`, that one dispatch must survive unchanged.
        emergency_rating: the limit after those: the grid's rating "B" or "C", or a percentage.
        voltage_limits: (low, high) per unit, for every bus, before and after those.
        switching: True, or the most branches that may be opened to lower the cost.
        threads: by default, every core.

    Returns:
        Tables with a row for each case, such as `status`, `cost`, `gen_p_mw`, `price_p` and
        `loading_percent`. `binding` lists the limits that hold each case back, `shortfall` and
        `blocking` say why a case is infeasible, and `unsecured` what no dispatch protects.

    Example:
        >>> import dss_tf
        >>> result = dss_tf.solve_opf("case14")
        >>> print(result.status.iloc[0], round(result.cost.iloc[0]))
        converged 8082
    """
    security = secure, emergency_rating, voltage_limits
    settings = OpfSettings(tol, start, steering, also, shed_cost, storage, *security, switching)
    study, solve = _study(grid, scenarios, outages, settings, threads)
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
    steering: SteeringSource = True,
    also: Iterable[str] = (),
    shed_cost: float | None = None,
    storage: StorageSource = None,
    secure: OutageSource = None,
    emergency_rating: str | float | None = None,
    voltage_limits: tuple[float, float] | None = None,
    switching: bool | int = False,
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
    output.check((grid, scenarios, outages, start, steering, storage, secure))
    security = secure, emergency_rating, voltage_limits
    settings = OpfSettings(tol, start, steering, also, shed_cost, storage, *security, switching)
    study, solve = _study(grid, scenarios, outages, settings, threads)
    if solve.horizon:  # Each batch goes on from the last.
        output = replace(output, helpers=())
    return study.write(output, OpfReporter(solve, study.cases, brief))


def _study(
    grid: GridLike | Economics,
    scenarios: ScenarioSource,
    outages: OutageSource,
    settings: OpfSettings,
    threads: int | None,
) -> tuple[Study[OpfResult], OpfBatchSolver]:
    economics = open_economics(grid)
    cases = CaseTable(economics.grid, scenarios, outages, settings.also)
    solve = OpfBatchSolver(economics, cases, settings, threads)
    # One batch at a time, since each learns from the last, and has threads of its own.
    return Study(cases, solve, solve.batch_size, 1, (solve.solver.economics, settings)), solve
