"""Keep users' text from running as a formula when a spreadsheet opens our CSV files."""

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(cell: str) -> str:
    """A spreadsheet shows a cell that starts with an apostrophe as it is."""
    return "'" + cell if cell.lstrip(" ").startswith(FORMULA_STARTS) else cell
