"""`dss opf`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dss_tf.cli import studies
from dss_tf.console import notes
from dss_tf.errors import DssError, InputError
from dss_tf.startup import start_keras

if TYPE_CHECKING:
    from dss_tf.power.opf.report import OpfReport

SHOWN = 5
TRAINING_FLAGS = {
    *("minutes", "cpu_minutes", "updates", "network", "steps", "width", "proxy", "threads", "seed"),
    *("learning_rate", "batch_size", "load_factors", "load_noise", "outage_share"),
}


def opf(
    grid: Annotated[
        str, typer.Argument(help="A MATPOWER .m or .mat, a pandapower .json, or a built-in case.")
    ],
    scenarios: studies.Scenarios = None,
    n_1: studies.EachBranch = False,
    outages: studies.Outages = None,
    also: studies.Also = None,
    shed_cost: Annotated[
        float | None, typer.Option(help="The price of a MWh of lost load.")
    ] = None,
    storage: Annotated[
        Path | None, typer.Option(help="A table with the columns unit and max_e_mwh.")
    ] = None,
    secure: Annotated[
        str | None, typer.Option(help="Survive these outages unchanged: n-1, or a file.")
    ] = None,
    emergency_rating: studies.EmergencyRating = None,
    voltage_limits: studies.VoltageLimits = None,
    switching: Annotated[
        str | None, typer.Option(metavar="N|any", help="Open up to so many branches, to save cost.")
    ] = None,
    steering: Annotated[bool, typer.Option(help="Let the trained weights steer each step.")] = True,
    start: Annotated[
        str, typer.Option(help="auto, cold, nearest, or a trained network's name or path.")
    ] = "auto",
    tol: Annotated[float, typer.Option(help="On feasibility, per unit, and optimality.")] = 1e-6,
    threads: studies.Threads = None,
    out: studies.Out = None,
    brief: studies.Brief = False,
    overwrite: studies.Overwrite = False,
    resume: studies.Resume = False,
    table_format: studies.Format = "csv",
) -> None:
    """Find the cheapest dispatch of a grid's scenarios and outages, with its prices."""
    if (
        switching is not None
        and not switching.isdecimal()
        and switching.lower() not in ("any", "true")
    ):
        raise InputError(f"--switching is the most branches that may open, or any: {switching!r}.")
    with studies.running() as run:
        if run is None:
            return
        from dss_tf.power.opf.solve import write_opf

        report = write_opf(
            out := out or Path("results") / f"opf-{Path(grid).stem}",
            grid,
            scenarios,
            studies.chosen_outages(n_1, outages),
            tol,
            start,
            steering=steering,
            also=also or (),
            shed_cost=shed_cost,
            storage=storage,
            secure=secure,
            emergency_rating=emergency_rating,
            voltage_limits=voltage_limits,
            switching=switching is not None and (int(switching) if switching.isdecimal() else True),
            threads=threads or run.threads,
            brief=brief,
            overwrite=overwrite,
            progress=run.progress,
            table_format=table_format,
            helpers=run.helpers,
            resume=resume,
        )
    _print_report(report, out)


def train_start(
    grid: str, out: Path | None, resume: bool, overwrite: bool, flags: dict[str, Any]
) -> None:
    """`dss train --opf`. A flag that was not given is None."""
    given = {name: value for name, value in flags.items() if value is not None}
    if others := sorted(given.keys() - TRAINING_FLAGS):
        raise InputError(f"--{others[0].replace('_', '-')} has no meaning with --opf.")
    start_keras(flags["threads"])
    from dss_tf.opf_training import train_opf

    out, labels = out or Path("results") / f"start-{Path(grid).stem}", given.pop("proxy", None)
    train_opf(grid, out, labels=labels, resume=resume, overwrite=overwrite, **given)
    print(f"Wrote {out}. Try it with: dss opf {grid} --n-1 --start {out}")


def _print_report(report: "OpfReport", out: Path) -> None:
    ends, branches = report.details["finished_by"], report.limits[report.limits.unit == "MVA"]
    studies.print_headlines(report.headlines, report.details["notes"])
    studies.print_table("Branches at their rating:\n", branches[:SHOWN])
    studies.print_table(
        "The largest need of the worst infeasible cases:\n", report.shortfall[:SHOWN]
    )
    for title, table in report.planning.items():
        studies.print_table(f"{title}:\n", table[:SHOWN])
    print(f"\nWrote {out}. Open {out / 'report.html'}.")
    if ends["failed"]:
        listed = ", ".join(report.failed) + ", …" * (ends["failed"] > len(report.failed))
        notes.print(f"Neither solved nor shown to be infeasible: {listed}.")
    if ends["infeasible"] + ends["failed"] == report.details["cases"]:
        lacking = f"shortfall.{report.details['table_format']} says what is lacking, and where"
        advice = lacking if ends["infeasible"] else "check the units of the grid and loads"
        raise DssError(f"No case converged: {advice}.")
