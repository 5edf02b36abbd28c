"""Contingency studies on a user's grid: in memory, or streamed to a folder."""

import os
import warnings
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from dss_tf.errors import InputError
from dss_tf.power.flow.solver import Solved
from dss_tf.power.formats.flow_folder import FlowReport, check_folder, flow_folder
from dss_tf.power.formats.table_folder import BYTES_A_NUMBER
from dss_tf.solvers.flow_result import TABLES, PowerFlowResult
from dss_tf.solvers.flow_study import Study

MAX_VOLTAGES = 100_000_000  # Cases × nodes, in memory.


def solve_power_flow(
    grid: Any, scenarios: Any = None, outages: Any = None, tol: float = 1e-8, **options: Any
) -> PowerFlowResult:
    """Solve the AC power flow of each scenario, intact and with each outage.

    `grid`: a MATPOWER `.m` or `.mat` file, a pandapower net or JSON file, the name of one of
    pandapower's cases, or the result of `open_network`.
    `scenarios`: a DataFrame, CSV or Excel file, with columns such as `load.3.p_mw`.
    `outages`: "n-1", a file, or a list such as `["line 3", "line 4 + trafo 0"]`.
    `tol`: the largest mismatch that is accepted, per unit on the grid's own base.

    The options are `q_limits=True`, `voltage_limits=(low, high)` for every bus,
    `rating="power"` to load branches by MVA instead of current, and `model`, a trained network
    (a name, a path or the model) whose prediction the solver starts from.
    """
    study = Study(grid, scenarios, outages, tol, **options)
    if study.count * study.network.nodes > MAX_VOLTAGES:
        raise InputError(
            f"{study.count:,} cases of {study.network.nodes:,} buses are past the limit of "
            f"{MAX_VOLTAGES:,} voltages in memory. Use write_power_flow or `dss powerflow`."
        )
    for note in study.notes:
        warnings.warn(note, stacklevel=2)
    voltages, parts, done = np.empty((study.count, study.network.nodes), complex), [], 0
    for part in study:
        voltages[done : done + len(part.index)] = part.solved.voltages
        parts.append((part.index, part.outage_labels, vars(part.solved) | {"voltages": None}))
        done += len(part.index)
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
    grid: Any,
    scenarios: Any = None,
    outages: Any = None,
    tol: float = 1e-8,
    *,
    brief: bool = False,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> FlowReport:
    """`solve_power_flow`, written to a folder batch by batch, in memory that does not grow.

    `brief` leaves out the tables by bus and by branch. `progress` gets cases done and in all.
    """
    out, inputs = Path(out), (grid, scenarios, outages, options.get("model"))
    check_folder(out, overwrite, inputs)
    study = Study(grid, scenarios, outages, tol, **options)
    network, tables = study.network, () if brief else TABLES
    numbers = 12 + (0 if brief else 2 * len(network.buses) + 5 * len(network.branches))
    with flow_folder(out, overwrite, network, study.count * numbers * BYTES_A_NUMBER) as folder:
        for part in study:
            folder.add(part, {name: getattr(part, name) for name in tables})
            if progress:
                progress(study.stats.cases, study.count)
        settings = {"tolerance_pu": study.tol, "q_limits": study.q_limits, "notes": study.notes}
        return folder.finish(settings | asdict(study.stats))
