"""A trained network as a start. It runs in NumPy, so that a study starts no TensorFlow."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
import scipy.sparse as sp

from dss_tf._support.files.documents import check_version, read_json
from dss_tf._support.files.keras_weights import read_weights
from dss_tf._support.networks import PRETRAINED, model_file
from dss_tf.errors import InputError
from dss_tf.power.opf.lanes import SLACK, Demands
from dss_tf.power.opf.solver import OpfSolver
from dss_tf.power.opf.starts.encoding import fingerprint, network_inputs
from dss_tf.power.opf.starts.network import FORMAT_VERSION, forward

SHIPPED = "opf-*"
WORTH_USING = 8  # Iterations from a network's start. A steered cold start needs few more.
GRAPH_NODES = 2048  # Cases × nodes at a time, so that the buses' states stay in the cache.


@runtime_checkable
class TrainedModel(Protocol):
    """As `dss_tf.load` and `dss_tf.train_opf` return it."""

    grid: str
    fingerprint: str

    def arrays(self) -> dict[str, np.ndarray]: ...


class NetworkStart:
    name = "network"

    def __init__(self, solver: OpfSolver, arrays: dict[str, np.ndarray]) -> None:
        self.solver, self.arrays, self.barrier = solver, arrays, float(arrays["barrier"][0])
        self.is_graph = "own" in arrays
        self.cost = 10.0 if self.is_graph else 0.5

    @classmethod
    def open(
        cls, solver: OpfSolver, source: str | os.PathLike[str] | TrainedModel
    ) -> "NetworkStart":
        if isinstance(source, TrainedModel):
            grid, mark, arrays = source.grid, source.fingerprint, source.arrays()
        else:
            grid, mark, arrays = _read(_path_of(source))
        if mark != fingerprint(solver):
            raise InputError(
                f"The network was trained on {grid}, whose branches, generators or limits are not "
                f"those of {solver.economics.grid.name}. Train one with `dss train --opf`."
            )
        return cls(solver, arrays)

    def fit(self) -> None:
        """It has learned all that it will."""

    def predict(self, demands: Demands) -> np.ndarray:
        power, off = network_inputs(self.solver, demands).values()
        size = max(1, GRAPH_NODES // self.solver.nodes) if self.is_graph else 256
        points = np.empty((len(power), self.solver.program.point_size), np.float32)
        with np.errstate(all="ignore"):
            for first in range(0, len(power), size):
                own = slice(first, first + size)
                predicted = forward(np, _sum_at, self.arrays, power[own], off[own])
                fill_points(self.solver, self.arrays, predicted, points[own])
        return points


def fill_points(
    solver: OpfSolver, constants: dict[str, np.ndarray], predicted: np.ndarray, points: np.ndarray
) -> None:
    values = predicted * constants["scales"] + constants["centre"]
    unknowns = solver.program.unknowns
    points[:, :unknowns], points[:, unknowns:] = values[:, :unknowns], 2 * SLACK
    points[:, constants["kept"][unknowns:]] = values[:, unknowns:]


def _sum_at(values: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    ones, firsts = np.ones(len(rows), values.dtype), np.arange(len(rows) + 1)
    sums = sp.csc_array((ones, rows, firsts), (count, len(rows))) @ values.reshape(len(rows), -1)
    return sums.reshape(count, *values.shape[1:])


def shipped_for(solver: OpfSolver) -> list[NetworkStart]:
    """The fastest shipped network for this very grid, if there is one."""
    mark, cards = fingerprint(solver), sorted(PRETRAINED.glob(f"{SHIPPED}.json"))
    fitting = [(x.stem, card) for x in cards if (card := read_json(x))["fingerprint"] == mark]
    dense = [
        (card["metrics"]["iterations"], x) for x, card in fitting if card["network"] == "dense"
    ]
    return (
        [NetworkStart.open(solver, min(dense)[1])] if dense and min(dense)[0] < WORTH_USING else []
    )


def _path_of(source: object) -> Path:
    if isinstance(source, str | os.PathLike):
        with suppress(InputError):
            return model_file(source)
    shipped = [path.stem for path in sorted(PRETRAINED.glob(f"{SHIPPED}.keras"))]
    shown = str(source) if isinstance(source, str | os.PathLike) else type(source).__name__
    raise InputError(
        f"The start must be auto, cold, nearest, a run of `dss train --opf`, its model, or a "
        f"shipped network ({', '.join(shipped)}), and not {shown!r}."
    )


def _read(path: Path) -> tuple[str, str, dict[str, np.ndarray]]:
    stored = read_weights(path)
    if stored.class_name != "OpfStart":
        raise InputError(f"{path} holds a {stored.class_name}, not a run of `dss train --opf`.")
    check_version(path, stored.config, FORMAT_VERSION)
    names = [name for name, *_ in stored.config["arrays"]]
    arrays = dict(zip(names, stored.of_layer(""), strict=True))
    return stored.config["grid"], stored.config["fingerprint"], arrays
