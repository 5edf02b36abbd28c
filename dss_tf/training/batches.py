"""An endless stream of padded training batches."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.instances import Instances, Source
from dss_tf.io.datasets import Dataset
from dss_tf.layers.buckets import pad_to_bucket
from dss_tf.models import backend
from dss_tf.models.refiner import Refiner
from dss_tf.models.stored import StoredModel
from dss_tf.models.two_grid import coarse_correction
from dss_tf.problems.tensors import as_inputs
from dss_tf.training.evaluation import require_solves
from dss_tf.training.sources import DatasetSource

Batch = dict[str, np.ndarray]
WHOLE = slice(None)
BLOCK_NODES = 60_000  # Read and drawn at once, to spread the cost over many small batches.


class BatchStream:
    """Batch number n depends on the seed and on n alone, so a resumed run sees the same data."""

    def __init__(self, model: StoredModel, source: Source, batch_size: int, seed: int = 0) -> None:
        require_solves(model, source.problem, "the training data")
        if batch_size < 1:
            raise InputError(f"A batch holds at least one graph, not {batch_size}.")
        self.model, self.source, self.batch_size, self.seed = model, source, batch_size, seed
        self.block_batches = max(1, BLOCK_NODES // (source.nodes * batch_size))

    def starting_at(self, number: int, shard: slice = WHOLE) -> Iterator[Batch]:
        block, skipped = divmod(number, self.block_batches)
        blocks = (self._block(later, shard) for later in itertools.count(block))
        return itertools.islice(itertools.chain.from_iterable(blocks), skipped, None)

    def _block(self, number: int, shard: slice) -> Iterator[Batch]:
        rng = np.random.default_rng([self.seed, number])
        drawn = self.source.draw(self.block_batches * self.batch_size, rng)
        return as_batches(self.model, drawn, self.batch_size, shard)


def as_batches(
    model: StoredModel, instances: Instances, batch_size: int, shard: slice = WHOLE
) -> Iterator[Batch]:
    graph = model.problem.adopt(instances.graph)
    by_node = {"start": model.inputs_for(graph).get("start"), "references": instances.states}
    for whole, first in zip(graph.split(batch_size), graph.offsets[::batch_size], strict=False):
        part = whole if shard.indices(batch_size) == (0, batch_size, 1) else _shard(whole, shard)
        first += whole.offsets[shard.start or 0]
        own = slice(first, first + len(part.nodes))
        extras = {
            name: rows[own].astype(model.variable_dtype)
            for name, rows in by_node.items()
            if rows is not None
        }
        if isinstance(model, Refiner) and model.settings.two_grid:
            extras |= coarse_correction(part)
        yield pad_to_bucket(as_inputs(part) | extras)


def _shard(batch: InteractionGraph, graphs: slice) -> InteractionGraph:
    return InteractionGraph.concatenate(batch.split()[graphs])


def batches(
    model: StoredModel,
    data: Dataset,
    batch_size: int = 2,
    seed: int = 0,
    fresh: bool = True,
) -> Any:
    """Endless input for a compiled model's `fit`, which then needs `steps_per_epoch`.

    Parameters:
        model: a `DeepStatisticalSolver` or a `Refiner`.
        data: a split, from `read_dataset`.
        batch_size: graphs in a batch. Batches are padded to a few shapes.
        seed: of the order, and of any fresh instances.
        fresh: draw new instances from the stored ones, where the problem can. A model that
            is compiled with metrics or a proxy objective needs references, so it gets the stored
            ones unless the problem can solve new ones, as the power flow can.

    Returns:
        A `tf.data.Dataset`, or on JAX a generator.

    Example:
        >>> model = dss_tf.load("poisson")
        >>> model.compile(dss_tf.Soap(1e-4))
        >>> stream = dss_tf.batches(model, dss_tf.read_dataset("data/poisson500", "train"))
        >>> history = model.fit(stream, steps_per_epoch=5, shuffle=False, verbose=0)
    """
    stream = BatchStream(
        model, DatasetSource(data, fresh, model.needs_references), batch_size, seed
    )
    if not backend.ON_TENSORFLOW:
        return ((batch,) for batch in stream.starting_at(0))
    import tensorflow as tf

    signature = backend.signature_of(next(stream.starting_at(0)))
    return tf.data.Dataset.from_generator(
        lambda: stream.starting_at(0), output_signature=signature
    ).repeat()
