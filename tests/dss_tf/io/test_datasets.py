import json
import shutil

import numpy as np
import pytest

import dss_tf
from dss_tf import InputError, Instances
from dss_tf._support.files.atomic import atomic_folder
from tests.helpers import assert_close, random_graph


@pytest.fixture
def stored(tmp_path):
    rng = np.random.default_rng(0)
    graphs = [random_graph(rng, sizes) for sizes in ([5, 12], [30], [3, 3])]
    parts = [Instances(graph, rng.normal(size=(len(graph.nodes), 1))) for graph in graphs]
    dss_tf.write_dataset(tmp_path / "data", "poisson", {"test": parts}, tfrecords=True)
    return tmp_path / "data", parts


def only_records(folder):
    for path in [*folder.glob("*.npy"), folder / "manifest.json"]:
        path.unlink()
    (folder / "problem.py").write_text("raise SystemExit('a dataset must never be run')")


@pytest.mark.parametrize("records", [False, True])
def test_a_dataset_comes_back_without_its_padding(stored, records):
    folder, parts = stored
    if records:
        only_records(folder)
    data = dss_tf.read_dataset(folder)
    expected = [graph for part in parts for graph in part.graph.split()]
    assert (data.problem, len(data)) == ("poisson", 5)
    assert_close(data.states, np.concatenate([part.states for part in parts]), 1e-7 * records)
    for actual, graph in zip(data.graph.split(), expected, strict=True):
        for name in ("senders", "receivers", "edges", "nodes"):
            assert_close(getattr(actual, name), getattr(graph, name), 1e-7 * records)
    assert data.take([4, 1]).graph.sizes.tolist() == [3, 12]


def test_a_last_node_of_zeros_is_kept_if_an_edge_names_it(tmp_path):
    graph = dss_tf.InteractionGraph([1], [0], [[-1]], [[0, 1, 5], [0, 0, 0]])
    dss_tf.write_dataset(tmp_path, "poisson", {"test": [Instances(graph)]})
    data = dss_tf.read_dataset(tmp_path)
    assert (data.graph.sizes.tolist(), data.states) == ([2], None)


def truncate(path, size):
    path.write_bytes(path.read_bytes()[:size])


def blank(path, start, stop):
    content = bytearray(path.read_bytes())
    content[start:stop] = bytes(len(content[start:stop]))
    path.write_bytes(content)


def edit_array(path, change):
    np.save(path, change(np.load(path)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "no dataset folder"),
        (lambda f: (f / "B_test.npy").unlink(), "B_test.npy is missing"),
        (lambda f: truncate(f / "A_test.npy", 500), "A_test.npy is truncated"),
        (lambda f: blank(f / "A_test.npy", 4096, 8192), "A_test.npy is damaged: the checksum"),
        (lambda f: blank(f / "U_test.npy", -600, None), "U_test.npy is damaged: the checksum"),
        (lambda f: blank(f / "B_test.npy", 30, 60), "B_test.npy is truncated or not"),
        (lambda f: truncate(f / "B_test.npy", -1), "B_test.npy is truncated"),
        (lambda f: (f / "manifest.json").write_text("[" * 200_000), "nested too deeply"),
        (lambda f: truncate(f / "U_test.npy", 0), "U_test.npy is truncated"),
        (lambda f: edit_array(f / "U_test.npy", lambda u: u[:2]), "U_test.npy has the shape"),
        (lambda f: edit_array(f / "U_test.npy", lambda u: u * np.nan), "U holds NaN"),
        (lambda f: edit_array(f / "A_test.npy", lambda a: a + 100), "A names node"),
        (lambda f: edit_array(f / "B_test.npy", lambda b: b.astype(object)), "B_test.npy"),
        (lambda f: truncate(f / "manifest.json", 10), "manifest.json is not valid JSON"),
        (
            lambda f: (f / "manifest.json").write_text(json.dumps({"format_version": 2})),
            "manifest.json has format version 2",
        ),
        (
            lambda f: (only_records(f), truncate(f / "test.tfrecords", -9)),
            "test.tfrecords: record 4 is corrupt",
        ),
    ],
)
def test_damage_names_the_file_and_the_cause(stored, damage, message):
    damage(stored[0])
    with pytest.raises(InputError, match=message):
        _ = dss_tf.read_dataset(stored[0]).graph


def test_numpy_reads_an_array_and_may_save_it_again(stored):
    before = dss_tf.read_dataset(stored[0]).states
    edit_array(stored[0] / "U_test.npy", lambda u: 2 * u)
    np.testing.assert_array_equal(dss_tf.read_dataset(stored[0]).states, 2 * before)


def test_a_failed_write_loses_nothing(stored):
    folder, parts = stored

    def failing():
        yield parts[0]
        raise OSError("disk full")

    with pytest.raises(InputError, match="--overwrite"):
        dss_tf.write_dataset(folder, "poisson", {"test": parts[:1]})
    with pytest.raises(OSError, match="disk full"):
        dss_tf.write_dataset(folder, "poisson", {"test": failing()}, overwrite=True)
    assert len(dss_tf.read_dataset(folder)) == 5
    assert list(folder.parent.iterdir()) == [folder]
    (folder / "notes.txt").write_text("mine")
    dss_tf.write_dataset(folder, "poisson", {"test": parts[:1]}, overwrite=True)
    assert len(dss_tf.read_dataset(folder)) == 2
    assert (folder / "notes.txt").exists() and not (folder / "test.tfrecords").exists()


def test_a_folder_of_another_kind_is_never_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with (
        pytest.raises(InputError, match="never overwritten"),
        atomic_folder(tmp_path, True, "manifest.json"),
    ):
        pass
    assert (tmp_path / "thesis.tex").read_text() == "years of work"
