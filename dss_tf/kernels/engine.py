"""The fused kernels on NumPy arrays: inference, and the two passes of training."""

from collections.abc import Sequence

import numpy as np

from dss_tf._support.simd import Constants, aligned_empty
from dss_tf._support.simd.threads import run_tasks, shares, thread_count
from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.kernels.backward import backward
from dss_tf.kernels.forward import forward
from dss_tf.kernels.layout import EngineSettings, layout_of
from dss_tf.kernels.packing import Blocks, pack, unpack_gradient
from dss_tf.kernels.prepare import Groups, group

GRAPH = ("senders", "receivers", "edges", "nodes", "sizes")
PADDING = ("edge_weights", "graph_weights")
NO_HISTORY = np.empty(0, np.float32)


class FusedEngine:
    """A network with fixed weights, as the blocks that `pack` takes."""

    def __init__(self, network: EngineSettings, blocks: Blocks) -> None:
        self.network, self.blocks = network, blocks
        self._packed: dict[bool, np.ndarray] = {}

    def decode(
        self, graph: InteractionGraph, all_steps: bool = False, threads: int | None = None
    ) -> np.ndarray:
        """The scaled decoder outputs, `[N, steps or 1, d_U]`, with no start added."""
        network, threads = self.network, thread_count(threads)
        groups, loops = group([getattr(graph, name) for name in GRAPH], network.scaling)
        layout = layout_of(network.architecture, loops)
        if loops not in self._packed:
            self._packed[loops] = pack(layout, self.blocks, network)
        packed = self._packed[loops]
        steps = len(packed) if all_steps else 1
        return _run_forward(layout, packed, groups, steps, NO_HISTORY, threads)


class TrainingPasses:
    """Both take the layers' weights, and then the arrays that `GRAPH` and `PADDING` name."""

    def __init__(self, network: EngineSettings, layer_count: int, threads: int | None) -> None:
        self.network, self.layer_count, self.threads = network, layer_count, thread_count(threads)

    def forward(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        """Every step's output, and then the two arrays that `backward` needs."""
        layout, blocks, groups = self._arguments(arrays)
        packed = pack(layout, blocks, self.network)
        history = aligned_empty(groups.bounds[-1, 2] * (len(packed) + 1) * layout.kept)
        states = _run_forward(layout, packed, groups, len(packed), history, self.threads)
        return states, packed, history

    def backward(
        self, d_states: np.ndarray, packed: np.ndarray, history: np.ndarray, *arrays: np.ndarray
    ) -> list[np.ndarray]:
        layout, blocks, groups = self._arguments(arrays)
        first, *others = run_tasks(
            lambda task: backward(layout, packed, task, history, d_states),
            _tasks(groups, self.threads),
            self.threads,
        )
        return unpack_gradient(layout, sum(others, first), blocks, self.network)

    def _arguments(self, arrays: Sequence[np.ndarray]) -> tuple[Constants, Blocks, Groups]:
        depth = self.network.architecture.depth
        blocks = [arrays[first : first + depth] for first in range(0, self.layer_count, depth)]
        senders, receivers, edges, nodes, sizes, *padding = arrays[self.layer_count :]
        if padding:
            edge_count, graph_count = map(np.count_nonzero, padding)
            senders, receivers, edges = (x[:edge_count] for x in (senders, receivers, edges))
            sizes = sizes[:graph_count]
        groups, loops = group([senders, receivers, edges, nodes, sizes], self.network.scaling)
        return layout_of(self.network.architecture, loops), blocks, groups


def _run_forward(
    layout: Constants,
    packed: np.ndarray,
    groups: Groups,
    decoded_steps: int,
    history: np.ndarray,
    threads: int,
) -> np.ndarray:
    most, rows = 2**32 // layout.project.stride, groups.bounds[:, 2]
    if rows[-1] > most and np.diff(rows).max() > most:  # An edge's far end is a 32-bit offset.
        raise InputError(f"At this width the fused engine takes graphs of up to {most:,} nodes.")
    states = np.zeros((len(groups.nodes), decoded_steps, layout.state.rows), np.float32)
    tasks = _tasks(groups, threads)
    run_tasks(lambda task: forward(layout, packed, task, history, states), tasks, threads)
    return states


def _tasks(groups: Groups, threads: int) -> list[Groups]:
    parts = shares(len(groups.bounds) - 1, threads)
    return [groups._replace(bounds=groups.bounds[x.start : x.stop + 1]) for x in parts]
