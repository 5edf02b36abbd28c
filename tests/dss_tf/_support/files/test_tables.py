import csv
import re
import warnings

import numpy as np
import openpyxl
import pytest

from dss_tf import InputError
from dss_tf._support.files.numbers import read_numbers
from dss_tf._support.files.tables import open_table, text_lines


@pytest.mark.parametrize("separator", "\t;,|")
def test_what_pythons_writer_wrote_comes_back(tmp_path, separator):
    rng, path = np.random.default_rng(0), tmp_path / "table.csv"
    pieces = ["a", "é", "7", '"', " b", *"\t;,|"]
    rows = [["x" + "".join(rng.choice(pieces, 3)) for _ in range(3)] for _ in range(30)]
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        file.write(f"sep={separator}\r\n# a comment\r\n{separator}\r\n")
        csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL).writerows(rows)
    stripped = [[cell.strip() for cell in row] for row in rows]
    lines = list(text_lines(path, re.compile("#")))
    assert list(open_table(path, lines).rows()) == list(enumerate(stripped, 4))


def numbers(separator, text):
    return read_numbers(text.split(), separator, "cell {}".format).tolist()


@pytest.mark.parametrize(
    ("separator", "text", "expected"),
    [
        (",", "250.000 1.200", [250, 1.2]),
        (";", "250.000 0.125", [250, 0.125]),
        (";", "1.25 7 1.200", [1.25, 7, 1.2]),
        (";", "250,000 1.200,5", [250, 1200.5]),
        (";", "1.200.000 30", [1.2e6, 30]),
    ],
)
def test_a_mark_whose_meaning_the_table_shows(separator, text, expected):
    assert numbers(separator, text) == expected


@pytest.mark.parametrize(
    ("separator", "text", "message"),
    [
        (";", "30 250.000 -1.200", "cell 1 holds '250.000'.*decimals or thousands"),
        (";", "30 40 1.200", "decimals or thousands"),
        (";", "250.000 1.200.000", "one decimal mark"),
        ("\t", "1.200.000 250.000", "one decimal mark"),
        (";", "250,000 1,200,000", "one decimal mark"),
    ],
)
def test_a_mark_that_may_separate_thousands_is_refused(separator, text, message):
    with pytest.raises(InputError, match=message):
        numbers(separator, text)


def test_a_workbook_is_read_without_touching_the_warning_filters(tmp_path, monkeypatch):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["Read me"])
    sheet = book.create_sheet("Scenario")
    for row in (["A title"], [], ["name", "load"], ["two\nlines", 2.5], [None, None], [None, 3]):
        sheet.append(row)
    book.save(path)
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        table = open_table(path, is_heading="load".__eq__, sheet="scenarios")
        rows = list(table.rows())
    assert table.header == ["name", "load"]
    assert rows == [(4, ["two\nlines", "2.5"]), (6, ["", "3"])]
    with pytest.raises(InputError, match=r"the sheets Sheet, Scenario. Name one 'outages'"):
        open_table(path, sheet="outages")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="cannot be read as an Excel workbook"):
        open_table(path, sheet="scenarios")
