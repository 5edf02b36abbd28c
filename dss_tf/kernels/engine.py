"""Inference with the fused kernels, on NumPy arrays."""

import numpy as np

from dss_tf._support.simd import Constants
from dss_tf._support.simd.threads import run_tasks, thread_count
from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.kernels.forward import forward
from dss_tf.kernels.groups import Grouped, group
from dss_tf.kernels.layout import EngineSettings, layout_of
from dss_tf.kernels.packing import Blocks, pack
from dss_tf.kernels.side_by_side import decode_across_lanes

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
        grouped = group(graph.senders, graph.receivers, graph.edges, graph.nodes, graph.sizes)
        layout, packed = self._weights(grouped.has_loops)
        steps = len(packed) if all_steps else 1
        scaling, count = self.network.scaling, thread_count(threads)
        states = decode_across_lanes(layout, packed, scaling, graph, steps, count)
        if states is None:
            return run_forward(self.network, layout, packed, grouped, steps, NO_HISTORY, count)
        return states

    def _weights(self, loops: bool) -> tuple[Constants, np.ndarray]:
        network = self.network
        layout = layout_of(network.architecture, loops)
        if loops not in self._packed:
            self._packed[loops] = pack(layout, self.blocks, network)
        return layout, self._packed[loops]


def run_forward(
    network: EngineSettings,
    layout: Constants,
    packed: np.ndarray,
    grouped: Grouped,
    decoded_steps: int,
    history: np.ndarray,
    threads: int | None,
) -> np.ndarray:
    count = thread_count(threads)
    if grouped.bounds[-1, 2] * layout.far_stride > 2**32:
        _refuse_unaddressable(layout, grouped)
    states = np.zeros((len(grouped.arrays[-1]), decoded_steps, layout.state_features), np.float32)
    run_tasks(
        lambda task: forward(
            layout, packed, network.scaling, *grouped.arrays, task, history, states
        ),
        grouped.tasks(count),
        count,
    )
    return states


def _refuse_unaddressable(layout: Constants, grouped: Grouped) -> None:
    """An edge finds its far end by a 32-bit offset."""
    most = 2**32 // layout.far_stride
    if np.diff(grouped.bounds[:, 2]).max() > most:
        raise InputError(f"At this width the fused engine takes graphs of up to {most:,} nodes.")
