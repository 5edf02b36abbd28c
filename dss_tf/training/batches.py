"""An endless stream of padded training batches."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from dss_tf.errors import InputError
from dss_tf.io.datasets import Dataset
from dss_tf.layers.buckets import pad_to_bucket
from dss_tf.models import backend
from dss_tf.models.solver import DeepStatisticalSolver
from dss_tf.problems.tensors import as_inputs

Batch = dict[str, np.ndarray]
BLOCK_NODES = 60_000  # Read and drawn at once, to spread the cost over many small batches.


class BatchStream:
    """Batch number n depends on the seed and on n alone, so a resumed run sees the same data.

    Only a proxy reads the references, and it never draws fresh instances, which have none.
    """

    def __init__(
        self,
        model: DeepStatisticalSolver,
        data: Dataset,
        batch_size: int,
        seed: int = 0,
        fresh: bool = True,
    ) -> None:
        self.model, self.data, self.batch_size, self.seed = model, data, batch_size, seed
        self.proxy = model.objective.proxy
        data.require(model.problem.name, references_for="--proxy" if self.proxy else None)
        if batch_size < 1:
            raise InputError(f"A batch holds at least one graph, not {batch_size}.")
        use_fresh = fresh and not self.proxy
        self.resample = model.problem.resampler(data.folder, data.extras) if use_fresh else None
        nodes = len(data.take([0], references=False).graph.nodes)
        self.block_batches = max(1, BLOCK_NODES // (nodes * batch_size))

    def starting_at(self, number: int) -> Iterator[Batch]:
        block, skipped = divmod(number, self.block_batches)
        batches = itertools.chain.from_iterable(map(self._block, itertools.count(block)))
        return itertools.islice(batches, skipped, None)

    def _block(self, number: int) -> Iterator[Batch]:
        rng = np.random.default_rng([self.seed, number])
        indices = rng.integers(len(self.data), size=self.block_batches * self.batch_size)
        stored = self.data.take(indices, references=self.proxy)
        graph = self.resample(stored, rng) if self.resample else stored.graph
        start = self.model.inputs_for(graph).get("start")
        by_node = {"start": start, "references": stored.states}
        first = 0
        for part in graph.split(self.batch_size):
            own = slice(first, first := first + len(part.nodes))
            extras = {
                name: rows[own].astype(np.float32)
                for name, rows in by_node.items()
                if rows is not None
            }
            yield pad_to_bucket(as_inputs(part) | extras)


def batches(
    model: DeepStatisticalSolver,
    data: Dataset,
    batch_size: int = 2,
    seed: int = 0,
    fresh: bool = True,
) -> Any:
    """Endless input for a compiled model's `fit`, which then needs `steps_per_epoch`."""
    stream = BatchStream(model, data, batch_size, seed, fresh)
    if not backend.ON_TENSORFLOW:
        return ((batch,) for batch in stream.starting_at(0))
    import tensorflow as tf

    signature = backend.signature_of(next(stream.starting_at(0)))
    return tf.data.Dataset.from_generator(lambda: stream.starting_at(0), output_signature=signature)
