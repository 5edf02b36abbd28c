"""Inference with the fused kernels, on NumPy arrays."""

from dataclasses import dataclass

import numpy as np

from dss_tf.graph import InteractionGraph
from dss_tf.kernels.forward import forward
from dss_tf.kernels.groups import Grouped, group
from dss_tf.kernels.lanes import decode_across_lanes
from dss_tf.kernels.layout import Architecture, layout_of
from dss_tf.kernels.packing import Blocks, pack
from dss_tf.kernels.threads import run_tasks, thread_count
from dss_tf.simd import Constants

NO_HISTORY = np.empty(0, np.float32)


@dataclass(frozen=True)
class Network:
    """All that the engine needs to know besides the weights.

    `scaling` is `[2, d_A + d_B]`: the means and the inverse deviations of equations 70 and 71.
    """

    architecture: Architecture
    alpha: float
    scaling: np.ndarray
    output_scale: np.ndarray


class FusedEngine:
    """A network with fixed weights, as the blocks that `pack` takes."""

    def __init__(self, network: Network, blocks: Blocks) -> None:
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
            self._packed[loops] = pack(layout, self.blocks, network.alpha, network.output_scale)
        return layout, self._packed[loops]


def run_forward(
    network: Network,
    layout: Constants,
    packed: np.ndarray,
    grouped: Grouped,
    decoded_steps: int,
    history: np.ndarray,
    threads: int | None,
) -> np.ndarray:
    count = thread_count(threads)
    states = np.zeros((len(grouped.arrays[-1]), decoded_steps, layout.state_features), np.float32)
    run_tasks(
        lambda task: forward(layout, packed, network.scaling, *grouped.arrays, task, history, states),
        grouped.tasks(count),
        count,
    )
    return states
