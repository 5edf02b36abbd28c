"""Run one solve a graph, and answer their requests for derivatives in batches.

A solve is a generator. It yields the name of a `Derivatives` method with its arrays, and gets the
results for its own graph. So each graph has its own steps and its own end, and spoils no other.
"""

from collections.abc import Callable, Generator, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from dss_tf.graph import InteractionGraph
from dss_tf.newton.derivatives import Derivatives, Inputs
from dss_tf.problems.tensors import as_inputs

T = TypeVar("T")
Solving = Generator[tuple[Any, ...], list[np.ndarray], T]


def run_in_lockstep(
    derivatives: Derivatives, graphs: Sequence[InteractionGraph], solves: Sequence[Solving[T]]
) -> list[T]:
    @lru_cache(maxsize=2)
    def batch_of(numbers: tuple[int, ...]) -> Inputs:
        return _tensors(InteractionGraph.concatenate([graphs[x] for x in numbers]))

    requests: dict[int, tuple[Any, ...]] = {}
    results: dict[int, T] = {}

    def advance(number: int, answer: Any) -> None:
        try:
            with np.errstate(all="ignore"):  # An overflow is one of the outcomes.
                requests[number] = solves[number].send(answer)
        except StopIteration as stop:
            requests.pop(number, None)
            results[number] = stop.value

    for number in range(len(solves)):
        advance(number, None)
    while requests:
        # The cheap requests come first, so that the graphs reach the dear one together.
        name = min((own[0] for own in requests.values()), key=lambda x: x == "products")
        numbers = tuple(x for x, own in requests.items() if own[0] == name)
        arguments = [requests[x][1:] for x in numbers]
        joined = [_joined(parts) for parts in zip(*arguments, strict=True)]
        answers, first = derivatives.run(name, batch_of(numbers), *joined), 0
        for number, own in zip(numbers, arguments, strict=True):
            count, columns = own[-1].shape[:2]
            advance(number, [x[first : first + count, :columns] for x in answers])
            first += count
    return [results[number] for number in range(len(solves))]


def run_alone(derivatives: Derivatives, graph: InteractionGraph) -> Callable[..., list[np.ndarray]]:
    """Answers one graph's requests at once, for a caller that is no generator."""
    inputs = _tensors(graph)
    return lambda name, *arrays: derivatives.run(name, inputs, *arrays)


def _tensors(graph: InteractionGraph) -> Inputs:
    return {name: tf.constant(array) for name, array in as_inputs(graph).items()}


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Graphs that ask for fewer columns than the others get zeros."""
    joined = np.zeros((sum(map(len, parts)), max(x.shape[1] for x in parts), parts[0].shape[2]))
    first = 0
    for part in parts:
        joined[first : first + len(part), : part.shape[1]] = part
        first += len(part)
    return joined
