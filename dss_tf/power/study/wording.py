"""A study's findings in words, for the terminal and the page alike."""

from typing import Any

import pandas as pd

from dss_tf.power.read.outage_lists import INTACT
from dss_tf.power.study.charts import short

TEXTS = ("Element", "Name", "Scenario", "Outage")
FAILURES = {
    "diverged": "Not converged, and so not checked",
    "hunting": "Taps hunt, and so not checked",
    "no_slack": "No slack is left, and so not checked",
}
OUTAGE_COLUMNS = {
    "failures": ("Failed cases", ",.0f"),
    "new_violations": ("New violations", ",.0f"),
    "lost_load_mw": ("Lost load MW", ",.4g"),
    "lost_generation_mw": ("Lost generation MW", ",.4g"),
    "max_loading_percent": ("Highest loading %", ".1f"),
    "min_vm_pu": ("Lowest |V|", ".4f"),
    "losses_mw": ("Losses MW", ",.4g"),
}


def number(value: float, form: str = ",.4g") -> str:
    form = ",.0f" if form == ",.4g" and abs(value) >= 1000 else form
    return "" if pd.isna(value) else format(value, form)


def counts(details: dict[str, Any]) -> str:
    cases, new = details["cases"], details["new_violations"]
    return (
        f"{cases - details['finished_by']['failed']:,} of {cases:,} cases converged; "
        f"{details['cases_with_violations']:,} with violations ({details['violations']:,} in all"
        + f", {new:,} new" * bool(new)
        + f"), {details['cases_with_lost_load']:,} with lost load"
    )


def losses(details: dict[str, Any]) -> list[str]:
    if (mean := details["mean_losses_mw"]) is None:
        return []
    most = f" on average, {number(details['max_losses_mw'])} MW at most"
    return [f"Losses of the intact grid: {number(mean)} MW" + most * (details["scenarios"] > 1)]


def outage_lines(outages: pd.DataFrame) -> list[str]:
    def line(title: str, own: pd.DataFrame, column: str, form: str, shown: int) -> list[str]:
        own = own[own[column] > 0].sort_values(column, ascending=False, kind="stable")
        items = [
            f"{short(label, 48)} ({form.format(number(value), cases)})"
            for label, value, cases in zip(own.index[:shown], own[column], own.cases, strict=False)
        ]
        more = f" and {len(own) - shown:,} more" * (len(own) > shown)
        return [f"{title}: {', '.join(items)}{more}"] * bool(items)

    lines = [x for key, text in FAILURES.items() for x in line(text, outages, key, "{} of {:,}", 8)]
    solved = outages[outages.no_slack == 0]
    lines += line("Most lost load", solved, "lost_load_mw", "{} MW", 3)
    lines += line("Most lost generation", solved, "lost_generation_mw", "{} MW", 3)
    after = outages[outages.index != INTACT]
    return lines + line("Most new violations", after, "new_violations", "{}", 3)


def element_rows(worst: pd.DataFrame, unit: str) -> pd.DataFrame:
    form = ".1f" if "%" in unit else ".4f"
    columns = {
        "Element": worst.element,
        "Name": worst["name"],
        unit: [number(x, form) for x in worst.value],
        "Limit": [number(x) for x in worst.limit],
        "Intact": [number(x, form) for x in worst.intact_value],
        "Scenario": list(map(str, worst.scenario)),
        "Outage": worst.outage,
        "Scenarios": [f"{x:,}" for x in worst.scenarios],
    }
    return pd.DataFrame(columns)


def outage_rows(outages: pd.DataFrame) -> pd.DataFrame:
    columns = {
        title: [number(x, form) for x in outages[key]]
        for key, (title, form) in OUTAGE_COLUMNS.items()
    }
    return pd.DataFrame({"Outage": outages.index} | columns)
