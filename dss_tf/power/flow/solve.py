"""Contingency studies on a user's grid: in memory, or streamed to a folder."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from pathlib import Path

from dss_tf._support.simd.threads import thread_count
from dss_tf.errors import InputError
from dss_tf.power.flow.batches import BatchSolver, ModelSource, SolvedBatch
from dss_tf.power.flow.report import FlowReport, FlowReporter
from dss_tf.power.flow.result import PowerFlowResult
from dss_tf.power.flow.settings import FlowSettings
from dss_tf.power.model.cases import Quantity
from dss_tf.power.model.grid import require
from dss_tf.power.read.case_table import CaseTable, OutageSource, ScenarioSource
from dss_tf.power.read.grids import GridLike, open_network
from dss_tf.power.study.driver import Study
from dss_tf.power.study.folder import Output

MAX_VOLTAGES = 100_000_000  # Cases × nodes, in memory.
BATCH_VOLTAGES = 2**18  # Cases × nodes in a batch, which sets the memory of a streamed study.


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
    limits = voltage_limits, rating, max_loading, emergency_rating
    settings = FlowSettings(tol, model, q_limits, *limits, also, slack, fixed_taps)
    study, solver = _study(grid, scenarios, outages, settings, threads)
    if study.cases.count * solver.grid.nodes > MAX_VOLTAGES:
        raise InputError(
            f"{study.cases.count:,} cases of {solver.grid.nodes:,} buses are past the limit of "
            f"{MAX_VOLTAGES:,} voltages in memory. Use write_power_flow or `dss powerflow`."
        )
    result = PowerFlowResult(study.results(), study.threads)
    result.notes = (*study.cases.notes, *solver.limits.notes(lambda: result.vm_pu.to_numpy()))
    for note in result.notes:
        warnings.warn(note, stacklevel=2)
    return result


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
    resume: bool = False,
) -> FlowReport:
    """`solve_power_flow`, written to a folder batch by batch, in memory that does not grow.

    Parameters:
        out: the folder. It appears only when it is whole.
        brief: leave out the tables by bus and by branch.
        overwrite: replace an earlier study's files there.
        progress: called after each batch, with the cases done and the cases in all.
        table_format: "csv" or "parquet".
        helpers: executors of other processes, each of which takes a batch in its turn.
        resume: go on with a study that was cut short there, if there is one.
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
    output = Output(Path(out), brief, overwrite, resume, table_format, progress, helpers)
    output.check((grid, scenarios, outages, model))
    limits = voltage_limits, rating, max_loading, emergency_rating
    settings = FlowSettings(tol, model, q_limits, *limits, also, slack, fixed_taps)
    study, solver = _study(grid, scenarios, outages, settings, threads, len(helpers))
    return study.write(output, FlowReporter(solver, study.cases, settings, brief))


def _study(
    source: GridLike,
    scenarios: ScenarioSource,
    outages: OutageSource,
    settings: FlowSettings,
    threads: int | None,
    helpers: int = 0,
) -> tuple[Study[SolvedBatch], BatchSolver]:
    threads = thread_count(threads) if settings.model is None else 1  # A model has its own.
    grid = settings.applied_to(open_network(source))
    cases = CaseTable(grid, scenarios, outages, settings.also)
    columns = cases.table.columns
    fault = "only an optimal power flow has bounds and costs. For its dispatch, use `as_scenarios`"
    require(columns.targets[:, 1] < Quantity.MIN_P, columns.names, fault)
    solver = BatchSolver(grid, cases.table.targets, float(settings.tol), settings.model)
    # Their refusals should come before any output, and threads must not race to build them.
    _ = solver.predictor, solver.limits
    workers, largest = threads + helpers, max(64, BATCH_VOLTAGES // grid.nodes)
    rounds = -(-cases.count // (workers * largest))
    size = max(64, -(-cases.count // (workers * rounds)))
    return Study(cases, solver, size, threads, (solver.tol, settings.model)), solver
