"""The workers of a run: a `tf.distribute` strategy, or this process alone."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from dss_tf.errors import DssError, InputError


class Workers:
    """Every worker runs the same program, so each must call these methods in the same order.

    Attributes:
        replicas: devices over all workers. Each takes one shard of every batch.
        own: the numbers of this worker's replicas.
    """

    def __init__(self, strategy: Any = None) -> None:
        self.strategy, self.replicas, self.own = strategy, 1, [0]
        if strategy is not None:
            self.replicas = strategy.num_replicas_in_sync
            numbers = strategy.experimental_distribute_values_from_function(
                lambda context: context.replica_id_in_sync_group
            )
            self.own = [int(x) for x in strategy.experimental_local_results(numbers)]
        self.is_chief = 0 in self.own

    def batch_size(self, size: int, chosen: bool) -> int:
        """A default grows to give each replica a graph."""
        if chosen and size < self.replicas:
            raise InputError(f"{self.replicas} replicas need a batch of as many, not of {size}.")
        return max(size, self.replicas)

    def shards(self, batch_size: int) -> list[slice]:
        """The graphs of a batch that each of this worker's replicas takes."""
        bounds = np.arange(self.replicas + 1) * self.batch_size(batch_size, True) // self.replicas
        return [slice(bounds[number], bounds[number + 1]) for number in self.own]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Variables made in it have a copy on every replica."""
        if self.strategy is None:
            yield
        else:
            with self.strategy.scope():
                yield

    @contextmanager
    def watch(self) -> Iterator[None]:
        """Report the loss of another worker as one line."""
        lost: tuple[type[Exception], ...] = ()
        if len(self.own) < self.replicas:
            from tensorflow import errors

            lost = (errors.UnavailableError, errors.AbortedError, errors.CancelledError)
        try:
            yield
        except lost as error:
            raise DssError("Another worker stopped. Start them all again with --resume.") from error

    def of_each(self, *values: float) -> np.ndarray:
        """`[replicas, len(values)]`, with the chief's row first. It waits for every worker."""
        rows = np.zeros((self.replicas, len(values)))
        rows[self.own] = values
        return rows if len(self.own) == self.replicas else self._sum(rows / len(self.own)).numpy()

    @cached_property
    def _sum(self) -> Callable[[np.ndarray], Any]:
        import tensorflow as tf

        def total(rows: Any) -> Any:
            return self.strategy.reduce("SUM", self.strategy.run(tf.identity, [rows]), None)

        spec = tf.TensorSpec((None, None), tf.float64)
        return tf.function(total, input_signature=[spec], autograph=False)

    def step(self, train_step: Callable[..., Any], signature: Mapping[str, Any]) -> Callable:
        """`train_step` on every replica, as a function of this worker's shards."""
        import tensorflow as tf

        def on_all(*shards: Any) -> Any:
            values = self.strategy.experimental_distribute_values_from_function(
                lambda context: shards[self.own.index(context.replica_id_in_sync_group)]
            )
            results = self.strategy.run(train_step, [values])
            return self.strategy.experimental_local_results(results)[0]

        return tf.function(on_all, input_signature=[signature] * len(self.own), autograph=False)


ALONE = Workers()
