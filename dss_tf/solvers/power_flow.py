"""Contingency studies on a user's grid: in memory, or streamed to a folder."""

import os
import warnings
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np

from dss_tf.errors import InputError
from dss_tf.power.flow.solver import Solved
from dss_tf.power.formats.case_table import OutageSource, ScenarioSource
from dss_tf.power.formats.flow_folder import FlowReport, check_folder, flow_folder
from dss_tf.power.formats.grids import GridLike
from dss_tf.power.formats.table_folder import BYTES_A_NUMBER
from dss_tf.solvers.flow_result import TABLES, PowerFlowResult
from dss_tf.solvers.flow_study import ModelSource, Study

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
) -> PowerFlowResult:
    """Solve the AC power flow of each scenario, intact and with each outage.

    Parameters:
        grid: a MATPOWER `.m` or `.mat` file, a pandapower net or JSON file, the name of one of
            pandapower's cases, or the result of `open_network`.
        scenarios: a DataFrame, CSV or Excel file, with a row a scenario and columns such as
            `load.3.p_mw`. Without it, the grid's own loads are the one scenario, "base".
        outages: "n-1" for each branch in turn, a file, or a list such as
            `["line 3", "line 4 + trafo 0"]`.
        tol: the largest mismatch that is accepted, per unit on the grid's own base.
        model: a trained network (a name, a path or the model) whose prediction is the start.
        q_limits: hold a generator at its reactive limit, instead of at its voltage.
        voltage_limits: (low, high) per unit, for every bus, in place of the grid's own.
        rating: load the branches by "current" or by "power", in place of the grid's own way.

    Returns:
        Tables with a row for each case, such as `status`, `vm_pu` and `loading_percent`, and the
        `violations`, worst first. A case that fails has a status, and raises nothing.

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
    )
    if study.count * study.network.nodes > MAX_VOLTAGES:
        raise InputError(
            f"{study.count:,} cases of {study.network.nodes:,} buses are past the limit of "
            f"{MAX_VOLTAGES:,} voltages in memory. Use write_power_flow or `dss powerflow`."
        )
    voltages, parts, done = np.empty((study.count, study.network.nodes), complex), [], 0
    for part in study:
        voltages[done : done + len(part.index)] = part.solved.voltages
        parts.append((part.index, part.outage_labels, vars(part.solved) | {"voltages": None}))
        done += len(part.index)
    for note in study.notes:
        warnings.warn(note, stacklevel=2)
    indices, labels, fields = zip(*parts, strict=True)
    others = {key: _stacked([own[key] for own in fields]) for key in fields[0] if key != "voltages"}
    index, solved = indices[0].append(list(indices[1:])), Solved(voltages, **others)
    return PowerFlowResult(
        study.network, index, np.concatenate(labels), solved, study.stats, study.notes
    )


def _stacked(parts: list[np.ndarray]) -> np.ndarray:
    """Only the outages differ in width between batches, and −1 is none."""
    if parts[0].ndim == 2:
        width = max(part.shape[1] for part in parts)
        parts = [np.pad(x, [(0, 0), (0, width - x.shape[1])], constant_values=-1) for x in parts]
    return np.concatenate(parts)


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
) -> FlowReport:
    """`solve_power_flow`, written to a folder batch by batch, in memory that does not grow.

    Parameters:
        out: the folder. It appears only when it is whole.
        brief: leave out the tables by bus and by branch.
        overwrite: replace an earlier study's files there.
        progress: called after each batch, with the cases done and the cases in all.
        The others are those of `solve_power_flow`.

    Returns:
        The `details` that study.json holds, the `worst` violations, and the first `failed` cases.

    Example:
        >>> import tempfile, dss_tf
        >>> with tempfile.TemporaryDirectory() as out:
        ...     report = dss_tf.write_power_flow(out, "case14", outages="n-1", brief=True)
        >>> report.details["cases"]
        21
    """
    out = Path(out)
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
    )
    network, tables = study.network, () if brief else TABLES
    numbers = 12 + (0 if brief else 2 * len(network.buses) + 5 * len(network.branches))
    with flow_folder(out, overwrite, network, study.count * numbers * BYTES_A_NUMBER) as folder:
        for part in study:
            folder.add(part, {name: getattr(part, name) for name in tables})
            if progress:
                progress(study.stats.cases, study.count)
        settings = {"tolerance_pu": study.tol, "q_limits": study.q_limits, "notes": study.notes}
        return folder.finish(settings | asdict(study.stats))
