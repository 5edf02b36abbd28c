import numpy as np
import pytest

import dss_tf
from dss_tf._support.files.keras_weights import PRETRAINED, read_weights, shipped_weights


def test_the_weights_are_those_that_keras_loads():
    stored, model = shipped_weights("linear"), dss_tf.load("linear")
    assert (stored.class_name, stored.config["settings"]["steps"]) == ("Refiner", 40)
    for ours, theirs in zip(stored.of_layer("layers/gated_steps"), model.weights, strict=True):
        np.testing.assert_array_equal(ours, theirs.numpy())


def test_a_damaged_file_is_refused(tmp_path):
    data = (PRETRAINED / "linear.keras").read_bytes()
    (path := tmp_path / "model.keras").write_bytes(data[:10_000] + bytes(4096) + data[14_096:])
    with pytest.raises(dss_tf.InputError, match="checksum"):
        read_weights(path)
