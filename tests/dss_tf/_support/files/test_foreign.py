import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dss_tf._support.files.foreign import read_isolated
from dss_tf.errors import InputError
from tests.dss_tf._support.files import readers


@pytest.fixture
def numbers(tmp_path):
    (tmp_path / "numbers.txt").write_text("1 2\n3 4\n")
    return tmp_path / "numbers.txt"


def test_values_come_back_to_each_thread_and_nothing_else_does(numbers, capfd):
    before = sys.stdout, sys.stderr, list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda k: read_isolated(readers.noisy, numbers, "text", k), (1, 2)))
    for factor, value in enumerate(found, 1):
        np.testing.assert_array_equal(value["numbers"], factor * np.array([[1, 2], [3, 4]]))
        half, nothing, (pair, word), imaginary = value["more"]
        assert (half, nothing, pair.tolist(), word) == (0.5, None, [0, 1], "é")
        np.testing.assert_array_equal(imaginary, 1j * value["numbers"])
    assert (sys.stdout, sys.stderr, warnings.filters) == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("loop", "numbers.txt cannot be read as text: its reader crashed or did not finish"),
        ("crash", "crashed or did not finish"),
        ("memory", "memory limit"),
        ("exit", "no such format"),
        ("refuse", "^Our own words.$"),
        ("object", "unsupported value: object"),
    ],
)
def test_a_reader_that_fails_in_any_way_gives_one_message(numbers, how, message):
    with pytest.raises(InputError, match=message):
        read_isolated(readers.failing, numbers, "text", how)
