"""The forward pass. All the steps of one group of graphs run before the next, in cache."""

import numpy as np

from dss_tf._support.simd import Constants, kernel, routine
from dss_tf._support.simd.views import load, store, view
from dss_tf.kernels import blocks
from dss_tf.kernels.blocks import Scratch, Step, dense
from dss_tf.kernels.layout import CHUNK
from dss_tf.kernels.messages import add_messages
from dss_tf.kernels.prepare import Groups, Prepared, prepare


@kernel
def forward(
    layout: Constants, packed: np.ndarray, groups: Groups, history: np.ndarray, states: np.ndarray
) -> None:
    """Write the last `states.shape[1]` steps' decoded states.

    A non-empty `history` receives each step's first tiles, and then each chunk's work.
    """
    for number in range(len(groups.bounds) - 1):
        graph, (low, _, first_row) = prepare(layout, groups, number), groups.bounds[number]
        scratch = blocks.new_scratch(layout, graph.rows)
        own = history[first_row * (len(packed) + 1) * layout.kept :]
        for place in range(len(graph.tiles) if len(history) else 0):
            own[place] = graph.tiles[place]
        _run_steps(layout, packed, graph, scratch, own, states[low:])


@routine
def _run_steps(
    layout: Constants,
    packed: np.ndarray,
    graph: Prepared,
    scratch: Scratch,
    history: np.ndarray,
    states: np.ndarray,
) -> None:
    """Without a history, H is updated in place."""
    first_decoded, before, after = len(packed) - states.shape[1], graph.tiles, graph.tiles
    for number in range(len(packed)):
        step, work = Step(packed[number], graph, scratch), scratch.work
        if len(history):
            before = history[number * graph.rows * layout.kept :]
            after = before[graph.rows * layout.kept :]
        blocks.project(layout, step, before)
        for chunk in range(graph.rows // CHUNK):
            old = view(before, chunk * layout.tile_size, CHUNK)
            new = view(after, chunk * layout.tile_size, CHUNK)
            if len(history):
                work = before[len(graph.tiles) + chunk * layout.work_size :]
                for row in range(layout.width, layout.first.stride):
                    store(new, row, load(old, row, CHUNK))
            hidden = view(work, layout.hidden_at, CHUNK)
            dense(step, layout.first, 0, hidden, None, old)
            add_messages(layout, layout.links, step, chunk * CHUNK, work)
            add_messages(layout, layout.loops, step, chunk * CHUNK, work)
            dense(
                step, layout.update, 0, new, old, blocks.finish(layout, step, blocks.UPDATE, hidden)
            )
            if number >= first_decoded:
                hidden = blocks.decoder_hidden(layout, step, new)
                dense(step, layout.state, 0, view(scratch.state, 0, CHUNK), None, hidden)
                for row, node in enumerate(graph.order[chunk * CHUNK :][:CHUNK]):
                    for feature in range(layout.state.rows):
                        value = scratch.state[feature * CHUNK + row]
                        states[node, np.uint64(number - first_decoded), feature] = value
