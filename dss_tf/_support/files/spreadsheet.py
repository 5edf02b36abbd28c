"""Keep users' text from running as a formula when a spreadsheet opens our CSV files."""

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
QUOTED = frozenset(',;"\t\r\n')  # Semicolons are the separator of many people's spreadsheets.


def as_text(cell: str) -> str:
    """A spreadsheet shows a cell that starts with an apostrophe as it is."""
    return "'" + cell if cell.lstrip(" ").startswith(FORMULA_STARTS) else cell


def csv_cell(value: object) -> str:
    text = as_text(value) if isinstance(value, str) else str(value)
    return text if QUOTED.isdisjoint(text) else '"' + text.replace('"', '""') + '"'
