"""One graph's loss as a sum of terms: its value, gradient, and Hessian in a fixed pattern."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dss_tf._support.simd import kernel
from dss_tf._support.sparse.cholesky import Plan, plan_cholesky
from dss_tf.newton.terms import kernels
from dss_tf.newton.terms.groups import Split


class Evaluation(NamedTuple):
    loss: float
    size: float  # The sum of the terms' sizes.
    gradient: np.ndarray  # Of the whole flat state.
    models: list[np.ndarray]  # A group each.


class Energy:
    def __init__(self, split: Split, free: np.ndarray) -> None:
        self.split, self.groups, self.free = split, split.groups, np.flatnonzero(free)
        count, unknowns = len(self.free), np.full(free.size, -1, np.int32)
        unknowns[self.free] = own = np.arange(count, dtype=np.int32)
        touched = [unknowns[x.places] for x in self.groups]
        pattern = sp.eye_array(count, dtype=bool, format="csr")
        for places in touched:
            term, entry = np.nonzero(places >= 0)
            incidence = sp.csr_array(
                (np.ones(len(term), bool), (term, places[term, entry])), (len(places), len(own))
            )
            pattern = pattern + incidence.T @ incidence
        self.pattern = sp.csc_array(pattern).sorted_indices()
        self.slots = [_slots(x, self.pattern.indptr, self.pattern.indices) for x in touched]

    @cached_property
    def plan(self) -> Plan:
        return plan_cholesky(self.pattern)

    def at(self, state: np.ndarray) -> Evaluation:
        load, state = self.split.load, np.ascontiguousarray(state).ravel()
        gradient, models = load.copy(), list[np.ndarray]()
        loss, size = float(load @ state) + self.split.constant, float(abs(load) @ abs(state))
        for group in self.groups:
            own, total, absolute = kernels.tangents(group, state, gradient)
            loss, size, models = loss + total, size + absolute, [*models, own]
        return Evaluation(loss, size + abs(self.split.constant), gradient, models)

    def linearised(
        self, models: list[np.ndarray], true: list[np.ndarray]
    ) -> tuple[sp.csc_array, np.ndarray]:
        """The matrix of the `models`, and their gradient where the `true` ones are."""
        entries, gradient = np.zeros(self.pattern.nnz + 1), self.split.load.copy()
        for parts in zip(self.groups, self.slots, models, true, strict=True):
            kernels.assemble(*parts, entries, gradient)
        matrix = sp.csc_array(
            (entries[:-1], self.pattern.indices, self.pattern.indptr), self.pattern.shape
        )
        return matrix, gradient[self.free]

    def pushes(self, models: list[np.ndarray]) -> np.ndarray:
        """For each unknown, the sum of the sizes of what adds up to its slope."""
        total = abs(self.split.load)
        for group, own in zip(self.groups, models, strict=True):
            sizes = np.einsum(
                "tie,ti->te", abs(group.maps), abs(own[:, 1 : 1 + group.maps.shape[1]])
            )
            total += np.bincount(group.places.ravel(), sizes.ravel(), len(total))
        return total[self.free]

    @cached_property
    def origins(self) -> list[np.ndarray]:
        """The models at y = 0."""
        zeros = np.zeros(len(self.split.load))
        return [
            kernels.tangents(x._replace(offsets=0 * x.offsets), zeros, zeros.copy())[0]
            for x in self.groups
        ]


@kernel
def _slots(unknowns: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each pair of a term's entries, its place in the pattern, or else the one after it."""
    count, entries = unknowns.shape
    slots = np.full((count, entries, entries), len(rows), np.uint32)
    for term in range(count):
        for i, column in enumerate(unknowns[term]):
            for j, row in enumerate(unknowns[term]):
                if column >= 0 and row >= 0:
                    slots[term, i, j] = starts[column] + np.searchsorted(
                        rows[starts[column] : starts[column + 1]], row
                    )
    return slots
