"""`dss powerflow`."""

import atexit
import gc
import os
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dss_tf.console import notes, progress_bar
from dss_tf.errors import DssError, InputError, require_extra
from dss_tf.startup import start_keras

if TYPE_CHECKING:
    from dss_tf.power.study.flow_folder import FlowReport

RANK_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")  # Open MPI's; MPICH's, Intel's and Slurm's.
BRANCHES_SHOWN, BUSES_SHOWN = 7, 3


def powerflow(
    grid: Annotated[
        str, typer.Argument(help="MATPOWER, pandapower, PSS/E or CGMES, or a built-in case.")
    ],
    scenarios: Annotated[
        Path | None, typer.Option(help="CSV, Excel or Parquet, with columns such as load.3.p_mw.")
    ] = None,
    n_1: Annotated[bool, typer.Option("--n-1", help="Take each branch out in turn.")] = False,
    outages: Annotated[
        Path | None, typer.Option(help='A file with an outage a row: "line 3 + gen 0".')
    ] = None,
    q_limits: Annotated[
        bool, typer.Option("--q-limits", help="Enforce the generators' reactive limits.")
    ] = False,
    voltage_limits: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="Per unit, for every bus. [default: the grid's]"),
    ] = None,
    rating: Annotated[
        str | None, typer.Option(help="Load branches by current or power. [default: the grid's]")
    ] = None,
    tol: Annotated[float, typer.Option(help="The largest mismatch, per unit.")] = 1e-8,
    model: Annotated[
        str | None, typer.Option(help="Start from this network. [default: none, which is faster]")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The results' folder. [default: under results/]")
    ] = None,
    brief: Annotated[
        bool, typer.Option("--brief", help="Leave out the tables by bus and by branch.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a study there.")] = False,
    template: Annotated[
        Path | None, typer.Option(help="Only write the base case as a scenario table to edit.")
    ] = None,
    also: Annotated[
        list[str] | None,
        typer.Option(help="Also take out each gen, bus, switch, coupler, circuit, ... in turn."),
    ] = None,
    slack: Annotated[
        str | None, typer.Option(help="single or distributed. [default: the grid's]")
    ] = None,
    max_loading: Annotated[
        float | None, typer.Option(help="Percent, for every branch. [default: the grid's]")
    ] = None,
    emergency_rating: Annotated[
        str | None, typer.Option(help="The limit after an outage: B, C, or a percentage.")
    ] = None,
    fixed_taps: Annotated[
        bool, typer.Option("--fixed-taps", help="Run none of the taps' controllers.")
    ] = False,
    table_format: Annotated[str, typer.Option("--format", help="csv or parquet.")] = "csv",
    threads: Annotated[
        int | None, typer.Option(min=1, help="[default: all cores, or 1 a rank under mpirun]")
    ] = None,
) -> None:
    """Solve a grid's scenarios and outages, and report each element's worst case."""
    with _rare_collections(), _other_ranks() as helpers:
        if helpers is None:
            return
        if template is not None:
            return _write_template(grid, template)
        if n_1 and outages is not None:
            raise InputError("Pass --n-1 or --outages, not both.")
        if model is not None:
            start_keras()
        from dss_tf.power.flow.solve import write_power_flow

        out = out or Path("results") / f"powerflow-{Path(grid).stem}"
        bar = progress_bar()
        bar.live.transient, bar.disable = True, not notes.is_terminal
        with bar:
            task = bar.add_task("Solving", total=None)
            report = write_power_flow(
                out,
                grid,
                scenarios,
                "n-1" if n_1 else outages,
                tol,
                brief=brief,
                overwrite=overwrite,
                progress=lambda done, total: bar.update(task, completed=done, total=total),
                model=model,
                q_limits=q_limits,
                voltage_limits=voltage_limits,
                rating=rating,
                also=also or (),
                slack=slack,
                max_loading=max_loading,
                emergency_rating=emergency_rating,
                fixed_taps=fixed_taps,
                threads=threads or (1 if helpers else None),
                table_format=table_format,
                helpers=helpers,
            )
    _print_report(report, out)


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Searching the libraries' objects for garbage would take a fifth of a short study's time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def _other_ranks() -> Iterator[list[Executor] | None]:
    """Under `mpirun`, rank 0 runs the command. The others serve it, and then get None."""
    if all(os.environ.get(name, "1") == "1" for name in RANK_COUNTS):
        yield []
        return
    require_extra("mpi4py", "mpi")
    from mpi4py import MPI
    from mpi4py.futures import MPICommExecutor

    with MPICommExecutor(MPI.COMM_WORLD) as ranks:
        yield None if ranks is None else [ranks] * (MPI.COMM_WORLD.size - 1)


def _write_template(grid: str, path: Path) -> None:
    from dss_tf._support.files.atomic import write_text
    from dss_tf.power.read.grids import open_network
    from dss_tf.power.read.scenario_columns import scenario_template

    if path.suffix.lower() != ".csv" or path.exists():
        raise InputError(f"The template must be a new .csv file: {path}.")
    write_text(path, scenario_template(open_network(grid)).to_csv(lineterminator="\n"))
    print(f"Wrote {path}")


def _print_report(report: "FlowReport", out: Path) -> None:
    from dss_tf.power.study import wording
    from dss_tf.power.study.charts import is_bus, short

    details, worst = report.details, report.worst
    for note in details["notes"]:
        notes.print(f"Note: {note}")
    print(wording.counts(details), *wording.outage_lines(report.by_outage), sep="\n")
    branches, buses = worst[~is_bus(worst)], worst[is_bus(worst)]
    total = BRANCHES_SHOWN + BUSES_SHOWN
    buses = buses[: max(BUSES_SHOWN, total - min(BRANCHES_SHOWN, (branches.violation != "").sum()))]
    buses = buses[: max(BUSES_SHOWN, (buses.violation != "").sum(), total - len(branches))]
    for own, unit in ((branches[: total - len(buses)], "Loading %"), (buses, "|V| pu")):
        if len(own):
            table = wording.element_rows(own, unit).map(lambda text: short(text, 24))
            print("\n" + table.loc[:, (table != "").any()].to_string(index=False))
    print("", *wording.losses(details), f"Wrote {out}. Open {out / 'report.html'}.", sep="\n")
    if report.by_outage.diverged.any():
        advice = "The grid may not be able to carry that load; check the units too."
        if report.by_outage.diverged.sum() == details["cases"]:
            raise DssError(f"No case converged. {advice}")
        listed = ", ".join(short(case, 60) for case in report.failed[:3])
        notes.print(f"The first cases that failed: {listed}. {advice}")
    elif details["finished_by"]["failed"] == details["cases"]:
        raise DssError("No case converged. summary.csv has each one's status.")
