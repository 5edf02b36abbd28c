import csv
import re
import warnings

import numpy as np
import openpyxl
import pytest

from dss_tf import InputError
from dss_tf._support.files.delimited import find_separator, split_rows, text_lines
from dss_tf._support.files.text_tables import NumberReader, open_table


@pytest.mark.parametrize("separator", "\t;,|")
def test_what_pythons_writer_wrote_comes_back(tmp_path, separator):
    rng, path = np.random.default_rng(0), tmp_path / "table.csv"
    pieces = ["a", "é", "7", '"', " b", *"\t;,|"]
    rows = [["x" + "".join(rng.choice(pieces, 3)) for _ in range(3)] for _ in range(30)]
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        file.write(f"sep={separator}\r\n# a comment\r\n{separator}\r\n")
        csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL).writerows(rows)
    lines = list(text_lines(path, re.compile("#")))
    assert list(split_rows(path, lines, find_separator(lines))) == list(enumerate(rows, 4))


def numbers(separator, *blocks):
    reader = NumberReader(separator)
    return [x for block in blocks for x in reader.read(block.split(), "cell {}".format)]


@pytest.mark.parametrize(
    ("separator", "blocks", "expected"),
    [
        (",", ["250.000 1.200"], [250, 1.2]),
        (";", ["250.000 0.125"], [250, 0.125]),
        (";", ["1.25", "7", "1.200"], [1.25, 7, 1.2]),
        (";", ["250,000 1.200,5"], [250, 1200.5]),
        (";", ["1.200.000 30"], [1.2e6, 30]),
    ],
)
def test_a_mark_whose_meaning_the_table_shows(separator, blocks, expected):
    assert numbers(separator, *blocks) == expected


@pytest.mark.parametrize(
    ("separator", "blocks", "message"),
    [
        (";", ["30 250.000 -1.200"], "cell 1 holds '250.000'.*decimals or thousands"),
        (";", ["30 40", "1.200"], "decimals or thousands"),
        (";", ["250.000 1.200.000"], "one decimal mark"),
        ("\t", ["1.200.000 250.000"], "one decimal mark"),
        (";", ["250,000 1,200,000"], "one decimal mark"),
    ],
)
def test_a_mark_that_may_separate_thousands_is_refused(separator, blocks, message):
    with pytest.raises(InputError, match=message):
        numbers(separator, *blocks)


def test_a_workbook_is_read_without_touching_the_warning_filters(tmp_path, monkeypatch):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["Read me"])
    sheet = book.create_sheet("Scenario")
    for row in (["A title"], [], ["name", "load"], ["two\nlines", 2.5], [None, None], [None, 3]):
        sheet.append(row)
    book.save(path)
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        table = open_table(path, "load".__eq__, "scenarios")
        rows = list(table.rows())
    assert (table.sheet, table.header, table.count) == ("Scenario", ["name", "load"], 2)
    assert rows == [(4, ["two\nlines", "2.5"]), (6, ["", "3"])]
    with pytest.raises(InputError, match=r"the sheets Sheet, Scenario. Name one 'outages'"):
        open_table(path, bool, "outages")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="cannot be read as an Excel workbook"):
        open_table(path, bool, "scenarios")
