import json
from itertools import islice

import keras
import numpy as np
import pytest
import tensorflow as tf

import dss_tf
from data_gen import alignment as generator
from dss_tf._support.networks import PRETRAINED
from dss_tf.cli.main import app
from dss_tf.io.graph_pairs import PairSplit, write_pairs
from dss_tf.matching.networks import open_networks
from dss_tf.matching.random_pairs import PairKind
from dss_tf.training.alignment import evaluate_aligner, measure, train_aligner
from tests.helpers import assert_close, run_command

SETTINGS = {"family": ["erdos-renyi"], "n": [12], "degree": [4], "noise": [0.0, 0.02]}


def pairs(count, **kind):
    rng = np.random.default_rng(0)
    return [PairKind(**kind).draw(rng) for _ in range(count)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "pairs"
    generator.write(folder, SETTINGS, {"train": 60, "val": 10, "test": 10}, jobs=1)
    return folder


@pytest.mark.parametrize("family", ["regular", "erdos-renyi"])
def test_the_noise_is_as_stated_and_the_copy_is_shuffled(family):
    drawn, lost, gained = pairs(40, family=family, noise=0.2), [], []
    for pair in drawn:
        copy = pair.second[np.ix_(pair.truth, pair.truth)]
        assert np.array_equal(copy, copy.T) and not copy.diagonal().any()
        assert family != "regular" or set(pair.first.sum(1)) == {10}
        lost.append(1 - copy[pair.first].mean())
        gained.append(copy[~pair.first & ~np.eye(50, dtype=bool)].mean())
    assert np.mean(lost) == pytest.approx(0.2, abs=0.015)
    assert np.mean(gained) == pytest.approx(0.2 * 0.2 / 0.8, abs=0.004)
    assert np.mean([pair.accuracy(np.arange(50)) for pair in drawn]) < 0.04


@pytest.mark.parametrize(
    "kind", [{"family": "tree"}, {"n": 1}, {"degree": 26}, {"noise": 2}, {"n": 9, "degree": 3}]
)
def test_impossible_pairs_are_refused(kind):
    with pytest.raises(dss_tf.InputError):
        PairKind(**kind)


def test_a_folder_holds_what_the_seed_gives_and_no_pair_twice(folder):
    kinds = [PairKind("erdos-renyi", 12, 4, noise) for noise in SETTINGS["noise"]]
    expected = generator.draw((0, 0, 0, 60), kinds)
    for stored, pair in zip(PairSplit(folder, "train"), expected, strict=True):
        assert all(np.array_equal(x, vars(stored)[name]) for name, x in vars(pair).items())
    splits = [PairSplit(folder, split) for split in ("train", "val", "test")]
    assert len({pair.first.tobytes() for split in splits for pair in split}) == 80


def test_damaged_pairs_are_refused(tmp_path):
    write_pairs(tmp_path, {"test": pairs(2, n=6, degree=2)})
    arrays, path = dict(np.load(tmp_path / "test.npz")), tmp_path / "test.npz"
    for change, message in (
        ({"edges": arrays["edges"] + 1}, "outside its graph"),
        ({"truth": arrays["truth"][1:]}, "lengths"),
    ):
        np.savez(path, **arrays | change)
        with pytest.raises(dss_tf.InputError, match=message):
            PairSplit(tmp_path, "test")
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(dss_tf.InputError, match="damaged"):
        PairSplit(tmp_path, "test")


@pytest.mark.parametrize(("network", "steps"), [("fgnn", 1), ("feedback", 2)])
@pytest.mark.slow
def test_training_learns(folder, tmp_path, capsys, network, steps):
    flags = f"--network {network} --steps {steps} --width 8 --depth 1 --updates 200".split()
    flags += ["--validate-every", 200, "--learning-rate", 0.02, "--out", tmp_path]
    assert run_command(app, "train", folder, *flags) == 0
    history = np.genfromtxt(tmp_path / "history.csv", delimiter=",", names=True)
    assert history["validation_loss"][-1] < 0.7 * history["validation_loss"][0]
    assert evaluate_aligner(dss_tf.load(tmp_path), folder)["accuracy"] > 0.5
    assert run_command(app, "evaluate", tmp_path, folder) == 0
    assert "accuracy" in capsys.readouterr().out
    with pytest.raises(dss_tf.InputError, match="has width = 8"):
        train_aligner(folder, tmp_path, resume=True, width=9)


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"network": "cnn"}, "Unknown network"),
        ({"proxy": True}, "do not apply"),
        ({"width": 0}, "from 1 to"),
        ({"initial_model": "case14"}, "need an aligner"),
    ],
)
def test_bad_settings_write_nothing(folder, tmp_path, choices, message):
    with pytest.raises(dss_tf.InputError, match=message):
        train_aligner(folder, tmp_path / "run", **choices)
    assert not (tmp_path / "run").exists()


def test_the_shipped_fgnn_does_on_new_pairs_what_its_card_says():
    model, card = dss_tf.load("aligner"), json.loads((PRETRAINED / "aligner.json").read_text())
    assert measure(model, pairs(20, noise=0.05))["accuracy"] >= 0.97
    found = measure(model, pairs(100, noise=0.1))
    assert found["accuracy"] == pytest.approx(card["metrics"]["accuracy"], abs=0.05)
    assert found["loss"] == pytest.approx(card["metrics"]["loss"], abs=0.15)
    assert found["accuracy"] > 0.7  # Azizian and Lelarge's plot shows 0.61.


def test_the_numpy_networks_give_what_keras_gives():
    pair = pairs(1, family="hubs", n=25, degree=4)[0]
    graphs, rng = (pair.first, pair.second), np.random.default_rng(0)
    aligner, feedback = open_networks("aligner", "aligner-feedback")
    ours = aligner.scores(*graphs)
    assert_close(ours, dss_tf.load("aligner").scores(*graphs), 1e-3)
    hint, forbidden = np.float32([rng.normal(size=(25, 25)), 50 * (rng.random((25, 25)) < 0.1)])
    networks = feedback, dss_tf.load("aligner-feedback")
    ours, theirs = (list(islice(x.rounds(*graphs, hint, forbidden), 6)) for x in networks)
    assert_close(np.exp(ours), np.exp(theirs), 1e-3)


@pytest.mark.parametrize(("role", "name"), [("model", "aligner"), ("feedback", "aligner-feedback")])
def test_keras_opens_an_aligner_and_align_uses_it(role, name):
    model = keras.saving.load_model(PRETRAINED / f"{name}.keras")
    pair = pairs(1, family="regular" if role == "model" else "erdos-renyi", noise=0.15)[0]
    assert all(map(np.array_equal, model.get_weights(), dss_tf.load(name).get_weights()))
    networks = {"model": None, "feedback": None, role: model}
    result = dss_tf.align(pair.first, pair.second, effort=0, **networks)
    assert role == "feedback" or result.method.startswith("FGNN")
    assert list(result.mapping.values()) == pair.truth.tolist()


def test_feedback_is_equivariant_in_each_graph():
    model, pair = dss_tf.load("aligner-feedback"), pairs(1, family="erdos-renyi", n=20, degree=4)[0]
    rows, columns = pair.truth, pair.truth[::-1]
    moved = model.scores(pair.first[np.ix_(rows, rows)], pair.second[np.ix_(columns, columns)])
    assert_close(moved, model.scores(pair.first, pair.second)[np.ix_(rows, columns)], 1e-3)


@pytest.mark.parametrize("name", ["aligner", "aligner-feedback"])
@pytest.mark.slow
def test_an_export_gives_the_same_scores_at_any_size(tmp_path, name):
    model = dss_tf.load(name)
    dss_tf.export(model, tmp_path)
    serve = tf.saved_model.load(tmp_path).signatures["serving_default"]
    for n in (9, 14):
        pair = pairs(1, family="erdos-renyi", n=n, degree=3)[0]
        both = tf.constant(np.float32([pair.first, pair.second]))
        if name == "aligner":
            first, second = serve(adjacency=both)["embeddings"].numpy()
            scores = first @ second.T
        else:
            scores = serve(first=both[:1], second=both[1:], hint=0 * both[:1])["scores"][0]
        assert_close(scores, model.scores(pair.first, pair.second), 1e-3)
