"""The original implementation's `config.json` and TensorFlow 1 checkpoint."""

from pathlib import Path

import numpy as np

from dss_tf._support.files.documents import read_json
from dss_tf.errors import InputError
from dss_tf.models.settings import Settings
from dss_tf.models.solver import DeepStatisticalSolver
from dss_tf.models.stored import Config
from dss_tf.problems.base import problems_with

CONFIG = "config.json"
# In the order of our model's blocks, with the number of each one's first step.
BLOCKS = (("phi_from", 0), ("phi_to", 0), ("phi_loop", 0), ("correction_block", 0), ("D", 1))


def load_original(folder: Path) -> DeepStatisticalSolver:
    import tensorflow as tf

    config = read_json(folder / CONFIG)
    try:
        model, name = _model_of(config), config["name"]
    except KeyError as error:
        raise InputError(f"{folder / CONFIG} lacks the key {error}.") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{folder / CONFIG}: {error}") from error
    # The `checkpoint` file holds a path from the machine that trained, so it is not followed.
    prefix = folder / "model.ckpt"
    try:
        reader = tf.train.load_checkpoint(str(prefix))
        _check_shapes(prefix, reader.get_variable_to_shape_map(), _expected_shapes(model, name))
        for block, (label, first) in zip(model.blocks, BLOCKS, strict=True):
            for layer, stack in enumerate(block.stacks):
                keys = [f"{name}_{label}_{first + step}_{layer}" for step in range(block.steps)]
                steps = [
                    np.vstack([reader.get_tensor(f"{part}_{key}") for part in "Wb"]) for key in keys
                ]
                stack.assign(np.stack(steps))
    except InputError:
        raise
    except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"The checkpoint {prefix} is missing or damaged: {cause}") from error
    return model


def _model_of(config: Config) -> DeepStatisticalSolver:
    counts = [config[key] for key in ("d_in_A", "d_in_B", "d_out")]
    problems = problems_with(*counts)
    if not problems:
        raise InputError(f"no known problem has (d_in_A, d_in_B, d_out) = {tuple(counts)}.")
    settings = Settings(
        steps=config["correction_updates"],
        width=config["latent_dimension"],
        depth=config["hidden_layers"],
        activation=config["non_lin"],
        alpha=config["alpha"],
        constrain=False,
        rescale=False,
        edge_mean=config["A_mean"][2:],  # The first two entries are for the index columns.
        edge_std=config["A_std"][2:],
        node_mean=config["B_mean"],
        node_std=config["B_std"],
        offset=config["initial_U"],
    )
    model = DeepStatisticalSolver(problems[0], settings)
    model.validation_residual = model.problem.assumed_residual
    return model


def _expected_shapes(model: DeepStatisticalSolver, name: str) -> dict[str, list[int] | None]:
    """None marks the variables that a deeper model would have, and this one must not."""
    shapes: dict[str, list[int] | None] = {}
    for block, (label, first) in zip(model.blocks, BLOCKS, strict=True):
        for layer, stack in enumerate(block.stacks):
            steps, rows, outputs = stack.shape
            for step in range(first, first + steps):
                shapes[f"W_{name}_{label}_{step}_{layer}"] = [rows - 1, outputs]
                shapes[f"b_{name}_{label}_{step}_{layer}"] = [1, outputs]
        shapes[f"W_{name}_{label}_{first + block.steps}_0"] = None
        shapes[f"W_{name}_{label}_{first}_{len(block.stacks)}"] = None
    return shapes


def _check_shapes(
    prefix: Path, stored: dict[str, list[int]], expected: dict[str, list[int] | None]
) -> None:
    for key, shape in expected.items():
        if stored.get(key) != shape:
            raise InputError(
                f"The checkpoint {prefix} disagrees with its {CONFIG}: {key} is "
                f"{stored.get(key, 'absent')} in the first, and {shape or 'absent'} by the second."
            )
