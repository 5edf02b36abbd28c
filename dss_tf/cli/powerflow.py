"""`dss powerflow`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dss_tf.cli import studies
from dss_tf.console import notes
from dss_tf.errors import DssError, InputError
from dss_tf.startup import start_keras

if TYPE_CHECKING:
    from dss_tf.power.flow.report import FlowReport

SHOWN, FEWEST_SHOWN = 10, 2  # Elements: in all, and of each kind.


def powerflow(
    grid: Annotated[
        str, typer.Argument(help="MATPOWER, pandapower, PSS/E or CGMES, or a built-in case.")
    ],
    scenarios: studies.Scenarios = None,
    n_1: studies.EachBranch = False,
    outages: studies.Outages = None,
    q_limits: Annotated[
        bool, typer.Option("--q-limits", help="Enforce the generators' reactive limits.")
    ] = False,
    voltage_limits: studies.VoltageLimits = None,
    rating: Annotated[
        str | None, typer.Option(help="Load branches by current or power. [default: the grid's]")
    ] = None,
    tol: Annotated[float, typer.Option(help="The largest mismatch, per unit.")] = 1e-8,
    model: Annotated[
        str | None, typer.Option(help="Start from this network. [default: none, which is faster]")
    ] = None,
    out: studies.Out = None,
    brief: studies.Brief = False,
    overwrite: studies.Overwrite = False,
    resume: studies.Resume = False,
    template: Annotated[
        Path | None, typer.Option(help="Only write the base case as a scenario table to edit.")
    ] = None,
    also: studies.Also = None,
    slack: Annotated[
        str | None, typer.Option(help="single or distributed. [default: the grid's]")
    ] = None,
    max_loading: Annotated[
        float | None, typer.Option(help="Percent, for every branch. [default: the grid's]")
    ] = None,
    emergency_rating: studies.EmergencyRating = None,
    fixed_taps: Annotated[
        bool, typer.Option("--fixed-taps", help="Run none of the taps' controllers.")
    ] = False,
    table_format: studies.Format = "csv",
    threads: studies.Threads = None,
) -> None:
    """Solve a grid's scenarios and outages, and report each element's worst case."""
    with studies.running() as run:
        if run is None:
            return
        if template is not None:
            return _write_template(grid, template)
        if model is not None:
            start_keras()
        from dss_tf.power.flow.solve import write_power_flow

        report = write_power_flow(
            out := out or Path("results") / f"powerflow-{Path(grid).stem}",
            grid,
            scenarios,
            studies.chosen_outages(n_1, outages),
            tol,
            brief=brief,
            overwrite=overwrite,
            progress=run.progress,
            model=model,
            q_limits=q_limits,
            voltage_limits=voltage_limits,
            rating=rating,
            also=also or (),
            slack=slack,
            max_loading=max_loading,
            emergency_rating=emergency_rating,
            fixed_taps=fixed_taps,
            threads=threads or run.threads,
            table_format=table_format,
            helpers=run.helpers,
            resume=resume,
        )
    _print_report(report, out)


def _write_template(grid: str, path: Path) -> None:
    from dss_tf._support.files.atomic import write_text
    from dss_tf.power.read.grids import open_network
    from dss_tf.power.read.scenario_columns import scenario_template

    if path.suffix.lower() != ".csv" or path.exists():
        raise InputError(f"The template must be a new .csv file: {path}.")
    write_text(path, scenario_template(open_network(grid)).to_csv(lineterminator="\n"))
    print(f"Wrote {path}")


def _print_report(report: "FlowReport", out: Path) -> None:
    from dss_tf.power.flow.report import element_tables
    from dss_tf.power.study.wording import short

    details, tables = report.details, element_tables(report.worst).values()
    studies.print_headlines(report.headlines, details["notes"])
    # Each kind has its few rows. The rest go first to violations, and then to whatever is left.
    counts = [min(FEWEST_SHOWN, len(table)) for table in tables]
    for wanted in ([(x.Violation != "").sum() for x in tables], list(map(len, tables))):
        for kind, count in enumerate(wanted):
            counts[kind] += max(0, min(count - counts[kind], SHOWN - sum(counts)))
    for table, count in zip(tables, counts, strict=True):
        studies.print_table("", table[:count].drop(columns="Violation"))
    print(f"\nWrote {out}. Open {out / 'report.html'}.")
    if report.by_outage.diverged.any():
        advice = "The grid may not be able to carry that load; check the units too."
        if report.by_outage.diverged.sum() == details["cases"]:
            raise DssError(f"No case converged. {advice}")
        listed = ", ".join(short(case, 60) for case in report.failed[:3])
        notes.print(f"The first cases that failed: {listed}. {advice}")
    elif details["finished_by"]["failed"] == details["cases"]:
        raise DssError("No case converged. The summary has each one's status.")
