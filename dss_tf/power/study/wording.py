"""Names and figures in words, for the terminal, the charts and the page alike."""

import pandas as pd


def short(text: object, width: int) -> str:
    text = "".join(letter for letter in " ".join(str(text).split()) if letter.isprintable())
    return text if len(text) <= width else text[: width - 1] + "…"


def number(value: float) -> str:
    return "" if pd.isna(value) else format(value, ",.0f" if abs(value) >= 1000 else ".4g")


def named(elements: pd.DataFrame) -> list[str]:
    pairs = zip(elements.element, elements["name"], strict=True)
    return [f"{short(x, 14)} ({name})" if name and name not in x else x for x, name in pairs]


def as_words(table: pd.DataFrame) -> pd.DataFrame:
    """Without the columns that are blank."""
    words = table.apply(lambda own: own.map(number if own.dtype.kind in "fi" else str))
    return words.loc[:, (words != "").any()]


def gravest(outages: pd.DataFrame, column: str) -> pd.DataFrame:
    return outages[outages[column] > 0].sort_values(column, ascending=False, kind="stable")


def outage_line(title: str, outages: pd.DataFrame, column: str, form: str, shown: int) -> list[str]:
    """A line that names the gravest by `column`, if any. `form` takes its value, and the cases."""
    own = gravest(outages, column)
    rows = zip(own.index[:shown], own[column], own.cases, strict=False)
    items = ", ".join(f"{short(x, 48)} ({form.format(number(y), cases)})" for x, y, cases in rows)
    return [f"{title}: {items}" + f" and {len(own) - shown:,} more" * (len(own) > shown)] * bool(
        items
    )
