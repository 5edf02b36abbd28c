"""Run one solve a graph, and answer their requests for derivatives in batches.

A solve is a generator. It yields the name of a `Derivatives` method with its arrays, and gets the
results for its own graph. So each graph has its own steps and its own end, and spoils no other.
"""

from collections.abc import Generator, Iterator, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np

from dss_tf.graph import InteractionGraph
from dss_tf.newton.derivatives import Derivatives, Inputs, Method, NotInvertible, as_tensors

PART_NODES = 3000

T = TypeVar("T")
Request = tuple[Method, *tuple[np.ndarray, ...]]
Solving = Generator[Request, list[np.ndarray], T]


def parts(graphs: Sequence[InteractionGraph]) -> Iterator[slice]:
    """The graphs that run together."""
    first = nodes = 0
    for number, graph in enumerate(graphs, 1):
        nodes += len(graph.nodes)
        if nodes >= PART_NODES or number == len(graphs):
            yield slice(first, number)
            first, nodes = number, 0


def run_in_lockstep(
    derivatives: Derivatives, graphs: Sequence[InteractionGraph], solves: Sequence[Solving[T]]
) -> list[T]:
    @lru_cache(maxsize=2)
    def batch_of(numbers: tuple[int, ...]) -> Inputs:
        return as_tensors(InteractionGraph.concatenate([graphs[x] for x in numbers]))

    requests: dict[int, Request] = {}
    results: dict[int, T] = {}

    def advance(number: int, answer: list[np.ndarray] | None) -> None:
        try:
            with np.errstate(all="ignore"):  # An overflow is one of the outcomes.
                requests[number] = solves[number].send(answer) if answer else next(solves[number])
        except StopIteration as stop:
            requests.pop(number, None)
            results[number] = stop.value

    def serve(name: Method, numbers: tuple[int, ...]) -> None:
        arguments = [requests[x][1:] for x in numbers]
        joined = [_joined(arrays) for arrays in zip(*arguments, strict=True)]
        try:
            answers, first = derivatives.run(name, batch_of(numbers), *joined), 0
        except NotInvertible:
            for number in numbers:
                serve(name, (number,))
            return
        for number, own in zip(numbers, arguments, strict=True):
            count, columns = own[-1].shape[:2]
            advance(number, [x[first : first + count, :columns] for x in answers])
            first += count

    for number in range(len(solves)):
        advance(number, None)
    while requests:
        # The cheap requests come first, so that the graphs reach the dear one together.
        name = min((own[0] for own in requests.values()), key=lambda x: x == "products")
        serve(name, tuple(x for x, own in requests.items() if own[0] == name))
    return [results[number] for number in range(len(solves))]


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Graphs that ask for fewer columns than the others get zeros."""
    joined = np.zeros((sum(map(len, arrays)), max(x.shape[1] for x in arrays), arrays[0].shape[2]))
    first = 0
    for own in arrays:
        joined[first : first + len(own), : own.shape[1]] = own
        first += len(own)
    return joined
