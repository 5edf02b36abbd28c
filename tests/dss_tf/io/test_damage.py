import shutil

import pytest
import tensorflow as tf

import dss_tf
from dss_tf import InputError
from dss_tf._support.networks import PRETRAINED
from dss_tf.io.graph_pairs import PairSplit
from tests.helpers import ROOT

STORED = ROOT / "tests/stored/version1"


def damaged(path, width, count):
    """Zero `width` bytes of the file at each of `count` places in turn."""
    whole = path.read_bytes()
    for place in range(count):
        start = place * (len(whole) - width) // (count - 1)
        path.write_bytes(whole[:start] + bytes(width) + whole[start + width :])
        if any(whole[start : start + width]):
            yield


def test_a_model_with_a_block_of_zeros_is_refused(tmp_path):
    path = shutil.copyfile(PRETRAINED / "poisson.keras", tmp_path / "model.keras")
    for _ in damaged(path, 4096, 40):
        with pytest.raises(InputError, match=r"model.keras is .*damaged"):
            dss_tf.load(path)


def test_damaged_pairs_are_refused(tmp_path):
    folder = shutil.copytree(STORED / "alignment", tmp_path / "pairs")
    for _ in damaged(folder / "test.npz", 100, 20):
        with pytest.raises(InputError, match=r"test.npz is .*damaged"):
            PairSplit(folder, "test")


def test_a_run_keeps_its_model_when_it_cannot_go_on(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    with pytest.raises(InputError, match="is an input"):
        dss_tf.train(STORED / "poisson", run, initial_model=run, overwrite=True, updates=1)
    for _ in damaged(run / "checkpoint.npz", 4096, 3):
        with pytest.raises(InputError, match=r"checkpoint.npz is .*damaged"):
            dss_tf.train(STORED / "poisson", run, resume=True)
    (run / "checkpoint.npz").unlink()
    with pytest.raises(InputError, match=r"checkpoint.npz is missing"):
        dss_tf.train(STORED / "poisson", run, resume=True)
    assert (run / "model.keras").read_bytes() == (STORED / "run/model.keras").read_bytes()


@pytest.mark.parametrize("name", ["run", "aligner.keras", "feedback.keras"])
def test_our_saved_model_is_replaced_and_a_note_in_it_is_not(tmp_path, name):
    model = dss_tf.load(STORED / name)
    dss_tf.export(model, tmp_path)
    (note := tmp_path / "assets" / "note.txt").write_text("mine")
    dss_tf.export(model, tmp_path, overwrite=True)
    assert note.read_text() == "mine"
    assert "serving_default" in tf.saved_model.load(str(tmp_path)).signatures


def test_a_strangers_saved_model_is_not_replaced(tmp_path):
    tf.saved_model.save(tf.Module(), str(tmp_path))
    with pytest.raises(InputError, match="did not write its saved_model"):
        dss_tf.export(dss_tf.load(STORED / "run"), tmp_path, overwrite=True)
