"""`dss powerflow`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dss_tf.console import notes, progress_bar
from dss_tf.errors import DssError, InputError
from dss_tf.startup import start_keras

if TYPE_CHECKING:
    from dss_tf.power.formats.flow_folder import FlowReport


def powerflow(
    grid: Annotated[
        str, typer.Argument(help="A MATPOWER .m or .mat, a pandapower .json, or a built-in case.")
    ],
    scenarios: Annotated[
        Path | None, typer.Option(help="CSV or Excel, with columns such as load.3.p_mw.")
    ] = None,
    n_1: Annotated[bool, typer.Option("--n-1", help="Take each branch out in turn.")] = False,
    outages: Annotated[
        Path | None, typer.Option(help='A file with an outage a row: "line 3 + trafo 0".')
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
        bool, typer.Option("--brief", help="Write only the summary, violations and picture.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a study there.")] = False,
    template: Annotated[
        Path | None, typer.Option(help="Only write the base case as a scenario table to edit.")
    ] = None,
) -> None:
    """Solve a grid's scenarios and outages, and rank what overloads."""
    if template is not None:
        return _write_template(grid, template)
    if n_1 and outages is not None:
        raise InputError("Pass --n-1 or --outages, not both.")
    if model is not None:
        start_keras()
    from dss_tf.solvers.power_flow import write_power_flow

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
        )
    _print_report(report, out)


def _write_template(grid: str, path: Path) -> None:
    from dss_tf.files.atomic import write_text
    from dss_tf.power.formats.grids import open_network
    from dss_tf.power.formats.scenario_columns import scenario_template

    if path.suffix.lower() != ".csv" or path.exists():
        raise InputError(f"The template must be a new .csv file: {path}.")
    write_text(path, scenario_template(open_network(grid)).to_csv(lineterminator="\n"))
    print(f"Wrote {path}")


def _print_report(report: "FlowReport", out: Path) -> None:
    details = report.details
    cases, failed = details["cases"], details["finished_by"]["failed"]
    for note in details["notes"]:
        notes.print(f"Note: {note}")
    print(
        f"{cases - failed:,} of {cases:,} cases converged; "
        f"{details['cases_with_violations']:,} with violations ({details['violations']:,} in all), "
        f"{details['cases_with_lost_load']:,} with lost load"
    )
    if len(report.worst):
        worst = report.worst.drop(columns="excess_percent")
        print(worst.to_string(index=False, float_format="{:.4g}".format, max_colwidth=40))
    print(f"Wrote {out}")
    if failed:
        listed = ", ".join(report.failed) + ", …" * (failed > len(report.failed))
        advice = "The grid may not be able to carry that load; check the units too."
        if failed == cases:
            raise DssError(f"No case converged. {advice}")
        notes.print(f"Not converged, and so not checked for violations: {listed}. {advice}")
