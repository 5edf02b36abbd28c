import json
import shutil
import zipfile

import numpy as np
import pytest
import tensorflow as tf

import dss_tf
from dss_tf import InputError
from dss_tf.io.models import save
from tests.helpers import ENGINES, assert_close, random_graph, random_model, run_python


@pytest.mark.parametrize("name", ["poisson", "acpf14"])
@pytest.mark.slow
def test_the_originals_states_and_losses(original, name, tmp_path):
    model = dss_tf.load(original / name / "model")
    shutil.copy(original / name / "data" / "test.tfrecords", tmp_path)
    expected = np.load(original / name / "expected_state.npy")
    for folder in (original / name / "data", tmp_path):
        graph = dss_tf.read_dataset(folder, keep_padding=True).graph
        for engine in ("fused", "keras"):
            state = model.infer(graph, engine, check=False)
            assert_close(state.reshape(expected.shape), expected)
            losses = model.problem.losses(state, graph)
            np.testing.assert_allclose(
                losses, np.load(original / name / "expected_loss.npy"), rtol=1e-4
            )


def write_original(folder, width, depth, steps):
    """A checkpoint in the original's layout, and its forward pass in plain NumPy."""
    rng, weights = np.random.default_rng(0), {}
    inputs = {"phi_from": 2 * width + 1, "phi_to": 2 * width + 1, "phi_loop": 2 * width + 1}
    for block, count in (inputs | {"correction_block": 4 * width + 3, "D": width}).items():
        sizes = [count] + [width] * (depth - 1) + [1 if block == "D" else width]
        for step, layer in np.ndindex(steps + (block == "D"), depth):
            for part, rows in (("W", sizes[layer]), ("b", 1)):
                values = rng.normal(0, 0.3, (rows, sizes[layer + 1]))
                weights[f"{part}_gns_{block}_{step}_{layer}"] = values.astype(np.float32)
    tf.raw_ops.SaveV2(
        prefix=str(folder / "model.ckpt"),
        tensor_names=list(weights),
        shape_and_slices=[""] * len(weights),
        tensors=list(weights.values()),
    )
    config = dict(latent_dimension=width, hidden_layers=depth, correction_updates=steps, alpha=0.5)
    config |= dict(non_lin="tanh", d_in_A=1, d_in_B=3, d_out=1, name="gns", initial_U=[2.0])
    config |= dict(A_mean=[0, 0, 1], A_std=[1, 1, 2], B_mean=[0, 0, 0], B_std=[1, 1, 1])
    (folder / "config.json").write_text(json.dumps(config))

    def block(name, step, *parts):
        x = np.hstack(parts)
        for layer in range(depth):
            key = f"gns_{name}_{step}_{layer}"
            x = (np.tanh(x) if layer else x) @ weights[f"W_{key}"] + weights[f"b_{key}"]
        return x

    def forward(graph):
        i, j, h = graph.senders, graph.receivers, np.zeros((len(graph.nodes), width))
        for step in range(steps):
            sums = np.zeros((3, *h.shape))
            for total, name, at, used in zip(
                sums, inputs, (i, j, i), (i != j, i != j, i == j), strict=True
            ):
                np.add.at(
                    total, at[used], block(name, step, h[i], h[j], (graph.edges - 1) / 2)[used]
                )
            h = h + 0.5 * block("correction_block", step, h, *sums, graph.nodes)
        return 2 + block("D", steps, h)

    return forward


@pytest.mark.parametrize("engine", ENGINES)
def test_an_original_checkpoint_of_another_shape(engine, tmp_path):
    forward, graph = write_original(tmp_path, 4, 3, 2), random_graph(np.random.default_rng(1), [30])
    assert_close(dss_tf.load(tmp_path).infer(graph, engine, check=False), forward(graph))


@pytest.mark.parametrize(
    "change",
    [
        {"latent_dimension": 5},
        {"hidden_layers": 2},
        {"correction_updates": 1},
        {"correction_updates": 3},
    ],
)
def test_a_checkpoint_that_disagrees_with_its_config(tmp_path, change):
    write_original(tmp_path, 4, 3, 2)
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=r"model.ckpt disagrees with its config.json: W_gns"):
        dss_tf.load(tmp_path)


def test_damaged_and_newer_model_files(tmp_path):
    write_original(tmp_path, 4, 3, 2)
    (tmp_path / "model.ckpt.data-00000-of-00001").write_bytes(b"short")
    with pytest.raises(InputError, match=r"model.ckpt is missing or damaged"):
        dss_tf.load(tmp_path)
    save(random_model(), path := tmp_path / "good.keras")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "newer.keras", "w") as new:
        for name in old.namelist():
            new.writestr(
                name, old.read(name).replace(b'"format_version": 2', b'"format_version": 3')
            )
    with pytest.raises(InputError, match=r"newer.keras has format version 3"):
        dss_tf.load(tmp_path / "newer.keras")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"good.keras is truncated"):
        dss_tf.load(path)
    with pytest.raises(InputError, match=r"does not exist. The shipped models are .*poisson"):
        dss_tf.load("poison")


SERVE_SCRIPT = """
import pathlib, sys
sys.modules["dss_tf"] = None
import numpy as np, tensorflow as tf
for folder in map(pathlib.Path, sys.argv[1:]):
    model = tf.saved_model.load(str(folder / "exported"))
    for path in folder.glob("*.npz"):
        arrays = np.load(path).items()
        inputs = {name: tf.cast(x, "float32" if x.ndim == 2 else "int32") for name, x in arrays}
        np.save(path.with_suffix(".npy"), model.signatures["serving_default"](**inputs)["state"])
"""


@pytest.mark.slow
def test_saved_models_run_without_this_package(poisson_folder, grid_folder, tmp_path):
    expected = {}
    for name, data in (("poisson", poisson_folder), ("case14", grid_folder)):
        model = dss_tf.load(name)
        dss_tf.export(model, tmp_path / name / "exported")
        for count in (1, 3):
            graph = dss_tf.read_dataset(data).take(range(count)).graph
            np.savez(tmp_path / name / f"{count}.npz", **model.inputs_for(graph))
            expected[tmp_path / name / f"{count}.npy"] = model.infer(graph)
    result = run_python("-c", SERVE_SCRIPT, tmp_path / "poisson", tmp_path / "case14", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    for path, state in expected.items():
        assert_close(np.load(path), state)
    with pytest.raises(InputError, match="not empty"):
        dss_tf.export(model, tmp_path / "case14" / "exported")
