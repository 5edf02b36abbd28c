import gzip

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

from dss_tf import InputError
from dss_tf._support.files.foreign import reading
from dss_tf.linear import matrix_market
from dss_tf.linear.matrix_files import read_right_side, read_system

BANNER = "%%MatrixMarket matrix coordinate "


@pytest.fixture
def save(tmp_path):
    def write(text, name="a.mtx"):
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        return tmp_path / name

    return write


def dense(path):
    """In this process, which is quicker."""
    with reading(path, "a matrix"):
        found = matrix_market.read(path, 100, 1000)
    return found if isinstance(found, np.ndarray) else sp.coo_array(found[:2], found[2]).toarray()


@pytest.mark.parametrize("form", [np.asarray, sp.coo_array])
@pytest.mark.parametrize("kind", [int, float, complex])
def test_every_kind_that_scipy_writes(tmp_path, form, kind):
    real, imaginary = np.random.default_rng(0).normal(0, 2, size=(2, 5, 5))
    a = real + 1j * imaginary if kind is complex else real.astype(kind)
    for matrix in (a, a[:, :2], a + a.T, a - a.T, a + a.conj().T):
        scipy.io.mmwrite(tmp_path / "a.mtx", form(matrix), comment="A comment\nof two lines")
        np.testing.assert_array_equal(dense(tmp_path / "a.mtx"), matrix)


@pytest.mark.parametrize(
    "text",
    [
        BANNER + "real general\n2 2 3\n1 1 0.4D+03\n2 1 0.1d1\n1 2 0.1D+01\n",
        "\ufeff" + BANNER + "real general\r\n%\r\n\r\n 2\t2 3 \r\n1 1 +400\r\n\r\n2 1 1.\r\n1 2 +1",
        BANNER.upper() + "INTEGER SYMMETRIC\n2 2 2\n1 1 4e2\n% Upper.\n1 2 1\n",
        BANNER + "real symmetric\n2 2 3\n1 1 150\n1 1 250\n2 1 1\n",
    ],
)
def test_numbers_as_other_programs_write_them(save, text):
    assert dense(save(text)).tolist() == [[400, 1], [1, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("real general\n2 2 2\n1 1 2\n\n2 2 1,75\n", "line 5 holds '2 2 1,75'"),
        ("real general\n2 2 1\n1 1 0.4+103\n", "line 3"),
        ("real general\n2 2 1\n1 1 1_0\n", "line 3"),
        ("real general\n2 2 1\n1 1 2 3\n", "line 3.*two indices and one number"),
        ("real general\n2 2 1\n1.5 1 2\n", "line 3"),
        ("integer general\n%\n2 2 2\n1 1 1\n2 2 2.5\n", "line 5.*the banner says integer"),
        ("real general\n2 2 1\n0 0 1\n", "indices run from 1"),
        ("real general\n2 2 2\n1 1 1\n", "declares 2 entries, and holds 1"),
        ("real general\n2 2 1\n1 1 1\n2 2 1\n", "declares 1 entries, and holds 2"),
        ("real symmetric\n2 2 4\n1 1 4\n2 2 4\n1 2 1\n2 1 1\n", "line 5.*holds both"),
        ("real skew-symmetric\n2 2 1\n1 1 4\n", "no skew-symmetric diagonal"),
        ("pattern general\n2 2 1\n1 1\n", "only a pattern"),
        ("real general\n2000 2000 1\n1 1 1\n", "The limits"),
        ("real general\n", "a line of sizes"),
    ],
)
def test_what_is_not_a_matrix_is_refused_by_its_line(save, text, message):
    with pytest.raises(InputError, match=message):
        dense(save(BANNER + text))


def test_compressed_text(tmp_path):
    path = tmp_path / "a.mtx.gz"
    path.write_bytes(gzip.compress((BANNER + "real general\n2 2 1\n2 1 0.4D+03\n").encode()))
    assert read_system(path)[0].toarray().tolist() == [[0, 0], [400, 0]]


@pytest.mark.slow
def test_what_unpacks_without_end_is_refused(tmp_path):
    path, head = tmp_path / "a.mtx.gz", (BANNER + "real general\n2 2 1\n2 1 4\n").encode()
    path.write_bytes(gzip.compress(head) + gzip.compress(b" " * 10**7) * 300)
    with pytest.raises(InputError, match=r"unpacks to more data|did not finish"):
        read_system(path)


def test_two_structures_with_the_same_fields_stay_apart(tmp_path):
    systems = {name: {"A": k * sp.eye_array(2), "b": [k, k]} for name, k in (("p", 1), ("q", 2))}
    scipy.io.savemat(tmp_path / "a.mat", systems)
    with pytest.raises(InputError, match=r"p.A, p.b, q.A, q.b. Name the matrix"):
        read_system(tmp_path / "a.mat")
    matrix, right = read_system(tmp_path / "a.mat", "q.A")
    assert (matrix.diagonal().tolist(), right.tolist()) == ([2, 2], [2, 2])


def test_an_archive_of_objects_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", A=np.array([{}], object))
    with pytest.raises(InputError, match="cannot be read as a matrix"):
        read_system(tmp_path / "a.npz")


@pytest.mark.parametrize(
    "text",
    [
        "b,c\n1.5,2\n-3,4\n",
        "\ufeffLoads\r\n\r\nB;C\r\n1,5;2\r\n;\r\n-3;4\r\n",
        ",b,c\n0,1.5,2\n1,-3,4",
        "1.5\t2\n-3\t4",
        "# By Fortran\n  0.15D+01   2\n -0.30D+01   4\n",
        '"","V1","V2"\n"1",1.5,2\n"2",-3,4\n',  # R's write.csv, write.csv2 and write.table.
        '"";"V1";"V2"\n"1";1,5;2\n"2";-3;4\n',
        '"V1" "V2"\n"1" 1.5 2\n"2" -3 4\n',
        "Node,b,c\n1,1.5,2\n2,-3,4\n",
    ],
)
def test_right_sides_as_people_save_them(save, text):
    assert read_right_side(save(text, "b.csv"), 2).tolist() == [[1.5, 2], [-3, 4]]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("name", [None, "b"])
@pytest.mark.parametrize("index", [None, [3, 5, 9], ["p", "q", "r"]])
def test_an_index_by_pandas_is_no_right_side(save, separator, name, index):
    text = pd.Series([1.5, 2, -3], index, name=name).to_csv(sep=separator)
    assert read_right_side(save(text, "b.csv"), 3).tolist() == [1.5, 2, -3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1.5\n1,2.5\n2,3.5\n", "may be an index or a right-hand side"),
        ("1 1.5\n2 2.5\n3 3.5\n", "may be an index or a right-hand side"),
        ("node,b\n2,1.5\n1,2.5\n3,3.5\n", "line 3: the index does not rise"),
        ("0\n1.5\n2.5\n3.5\n", "If the first is a heading"),
        ("1,5\n2,5\n3,5\n", "may be one number or two"),
        ("1\n2,5\n3\n4,5\n5,5\n", "line 2"),
    ],
)
def test_ambiguous_right_sides(save, text, message):
    with pytest.raises(InputError, match=message):
        read_right_side(save(text, "b.csv"), 3)
