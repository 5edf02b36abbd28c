"""`dss opf`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dss_tf.console import notes, progress_bar
from dss_tf.errors import DssError, InputError
from dss_tf.startup import start_keras

if TYPE_CHECKING:
    from dss_tf.power.study.opf_folder import OpfReport

SHOWN = 5
TRAINING_FLAGS = {
    *("minutes", "cpu_minutes", "updates", "network", "steps", "width", "proxy", "threads", "seed"),
    *("learning_rate", "batch_size", "load_factors", "load_noise", "outage_share"),
}


def opf(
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
    start: Annotated[
        str, typer.Option(help="auto, cold, nearest, or a trained network's name or path.")
    ] = "auto",
    tol: Annotated[float, typer.Option(help="On feasibility, per unit, and optimality.")] = 1e-6,
    threads: Annotated[int | None, typer.Option(min=1, help="[default: all cores]")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The results' folder. [default: under results/]")
    ] = None,
    brief: Annotated[
        bool, typer.Option("--brief", help="Write only the summaries and the picture.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a study there.")] = False,
) -> None:
    """Find the cheapest dispatch of a grid's scenarios and outages, with its prices."""
    if n_1 and outages is not None:
        raise InputError("Pass --n-1 or --outages, not both.")
    from dss_tf.power.opf.solve import write_opf

    out = out or Path("results") / f"opf-{Path(grid).stem}"
    bar = progress_bar()
    bar.live.transient, bar.disable = True, not notes.is_terminal
    with bar:
        task = bar.add_task("Solving", total=None)
        report = write_opf(
            out,
            grid,
            scenarios,
            "n-1" if n_1 else outages,
            tol,
            start,
            threads=threads,
            brief=brief,
            overwrite=overwrite,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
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
    from dss_tf.training.opf import train_opf

    out, labels = out or Path("results") / f"start-{Path(grid).stem}", given.pop("proxy", False)
    train_opf(grid, out, labels=labels, resume=resume, overwrite=overwrite, **given)
    print(f"Wrote {out}. Try it with: dss opf {grid} --n-1 --start {out}")


def _print_report(report: "OpfReport", out: Path) -> None:
    details = report.details
    cases, ends = details["cases"], details["finished_by"]
    solved = cases - ends["infeasible"] - ends["failed"]
    for note in details["notes"]:
        notes.print(f"Note: {note}")
    print(
        f"{solved:,} of {cases:,} cases converged to a local optimum; {ends['infeasible']:,} "
        f"infeasible, {details['cases_with_lost_load']:,} with lost load"
    )
    if solved:
        title = "Cost" if cases == 1 else "Mean cost"
        print(f"{title}: {details['total_cost'] / solved:,.2f} an hour")
    if set(details["started_from"]) != {"cold"}:
        starts = ", ".join(f"{name} {count:,}" for name, count in details["started_from"].items())
        saved = details["seconds_saved"]
        saving = "" if saved is None else f"; about {saved:,.1f} s saved against cold starts"
        print(f"Starts: {starts}; {details['iterations'] / cases:.1f} iterations a case{saving}")
    _print_table("Branches at their rating", report.limits[report.limits.unit == "MVA"])
    _print_table("The largest need of the worst infeasible cases", report.shortfall)
    print(f"Wrote {out}")
    if ends["failed"]:
        listed = ", ".join(report.failed) + ", …" * (ends["failed"] > len(report.failed))
        notes.print(f"Neither solved nor shown to be infeasible: {listed}.")
    if not solved:
        advice = "shortfall.csv says what is lacking, and where" * bool(ends["infeasible"])
        raise DssError(f"No case converged: {advice or 'check the units of the grid and loads'}.")


def _print_table(title: str, table: Any) -> None:
    if len(table):
        table = table[:SHOWN].loc[:, (table != "").any()]
        print(
            f"{title}:\n"
            + table.to_string(index=False, float_format="{:.4g}".format, max_colwidth=40)
        )
