"""Run one solve a graph, and answer their requests for derivatives in batches.

A solve is a generator. It yields the name of a `Derivatives` method with its arrays, and gets the
results for its own graph. So each graph has its own steps and its own end, and spoils no other.
"""

from collections.abc import Generator, Iterator, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.newton.derivatives import Derivatives, Method, NotInvertible, as_tensors
from dss_tf.tensor import Inputs

PART_NODES = 3000

T = TypeVar("T")
Request = tuple[Method, *tuple[np.ndarray, ...]]
Solving = Generator[Request, list[np.ndarray], T]


def parts(graphs: Sequence[InteractionGraph]) -> Iterator[range]:
    """The graphs that run together."""
    first = nodes = 0
    for number, graph in enumerate(graphs, 1):
        nodes += len(graph.nodes)
        if nodes >= PART_NODES or number == len(graphs):
            yield range(first, number)
            first, nodes = number, 0


def run_in_lockstep(
    derivatives: Derivatives, graphs: Sequence[InteractionGraph], solves: Sequence[Solving[T]]
) -> list[T]:
    @lru_cache(maxsize=2)
    def batch_of(numbers: tuple[int, ...]) -> Inputs:
        return as_tensors(
            InteractionGraph.concatenate(own)
            if len(own := [graphs[x] for x in numbers]) > 1
            else own[0]
        )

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

    for part in parts(graphs):
        for number in part:
            advance(number, None)
        while requests:
            # The cheap requests come first, so that the graphs reach the dear one together.
            name = min((own[0] for own in requests.values()), key=lambda x: x == "products")
            serve(name, tuple(x for x, own in requests.items() if own[0] == name))
    return [results[number] for number in range(len(solves))]


def require_apart(
    derivatives: Derivatives, graphs: Sequence[InteractionGraph], starts: Sequence[np.ndarray]
) -> None:
    """With a mean or a maximum over all nodes, a graph's answer would depend on the others."""

    def near(start: np.ndarray) -> Solving[list[np.ndarray]]:
        noise = 1e-2 * np.sin(np.arange(1, len(start) + 1))[:, None]
        return (yield "evaluate", (start + noise * np.where(start == 0, 1, start))[:, None])

    together = run_in_lockstep(derivatives, graphs, list(map(near, starts)))
    for end in {x for part in parts(graphs) if len(part) > 1 for x in (part[0], part[-1])}:
        (alone,) = run_in_lockstep(derivatives, [graphs[end]], [near(starts[end])])
        for own, shared in zip(alone, together[end], strict=True):
            size = np.abs(own).max(where=np.isfinite(own), initial=0)
            if not np.allclose(own, shared, rtol=0, atol=1e-9 * size, equal_nan=True):
                raise InputError(
                    f"The {derivatives.problem.name} problem changes with the other graphs of a "
                    "batch: sum over a graph with `graph.total`."
                )


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Graphs that ask for fewer columns than the others get zeros."""
    joined = np.zeros((sum(map(len, arrays)), max(x.shape[1] for x in arrays), arrays[0].shape[2]))
    first = 0
    for own in arrays:
        joined[first : first + len(own), : own.shape[1]] = own
        first += len(own)
    return joined
