"""Group the nodes that are strongly tied to each other. Each group is one coarse node."""

import numpy as np
from numpy import uint64

from dss_tf._support.simd import kernel
from dss_tf.linear.levels.blocks import Blocks, Rows, places, starts_of

STRENGTH = 0.3  # Of a row's strongest tie. Stretched quadrilaterals need more than 0.25.
HUB = 10  # A row of this many times the mean length.
LAST_RESORT = 1e-3  # A tie to a hub counts this much, or its aggregate would swallow the graph.
DOMINANT = 5  # A diagonal of this many times the rest of its row needs no coarse level.
LEFT_OUT, WAITING = -1, -2
DEPENDENT = 1e-8  # What is left of a mode in an aggregate, after the earlier modes.


def strong_part(matrix: Blocks) -> tuple[Blocks, np.ndarray]:
    """A scalar matrix with its weak ties moved onto the diagonal, which comes first in each row,
    and which rows take part in the coarse level.

    A tie is strong if it opposes the diagonal, by `STRENGTH` times the row's strongest or more.
    """
    (starts, columns, values), takes_part = _strong_part(matrix.rows, matrix.diagonal.ravel())
    return Blocks(starts, columns, values, matrix.width), takes_part


@kernel
def _strong_part(rows: Rows, diagonal: np.ndarray) -> tuple[Rows, np.ndarray]:
    starts, columns, values = rows
    count, hub = len(diagonal), HUB * (2 + len(columns) / len(diagonal))
    new_starts, takes_part = np.zeros(count + 1, np.uint32), np.empty(count, np.bool_)
    new_columns = np.empty(len(columns) + count + 1, np.uint32)
    new_values, weights, kept = np.empty(len(new_columns)), np.empty(count), 0
    for row in range(count):
        weight = LAST_RESORT if starts[row + 1] - starts[row] > hub else 1.0
        weights[row] = weight / np.sqrt(abs(diagonal[row])) if diagonal[row] else 0
    for row in range(count):
        sign, strongest, absolute = -np.sign(diagonal[row]), 0.0, 0.0
        for place in places(starts, row):
            strongest = max(strongest, sign * values[place] * weights[columns[place]])
            absolute += abs(values[place])
        takes_part[row] = (DOMINANT + 1) * abs(diagonal[row]) < DOMINANT * absolute
        is_plain = takes_part[row] and starts[row + 1] - starts[row] <= hub
        least = STRENGTH * strongest if is_plain else np.inf
        own, lumped = kept, 0.0
        kept += 1
        for place in places(starts, row):
            is_strong = sign * values[place] * weights[columns[place]] > least
            new_columns[uint64(kept)], new_values[uint64(kept)] = columns[place], values[place]
            kept += is_strong
            lumped += values[place] * (not is_strong)
        new_columns[own], new_values[own], new_starts[row + 1] = row, lumped, kept
    return (new_starts, new_columns[:kept], new_values[:kept]), takes_part


@kernel
def aggregates(ties: Rows, takes_part: np.ndarray) -> tuple[np.ndarray, int]:
    """Each node's aggregate or `LEFT_OUT`, and their number (Vaněk, Mandel and Brezina 1996).

    A node whose neighbours are all free founds one with them. The others join the first-round
    aggregate to which they are tied most strongly.
    """
    starts, columns, values = ties
    area, count = len(values) // max(len(columns), 1), 0
    founded = np.where(takes_part, np.int32(WAITING), np.int32(LEFT_OUT))
    for row in range(len(founded)):
        if founded[row] != WAITING:
            continue
        for place in places(starts, row):
            if founded[columns[place]] >= 0:
                break
        else:
            for place in places(starts, row):
                if founded[columns[place]] == WAITING:
                    founded[columns[place]] = count
            founded[row] = count
            count += 1
    joined = founded.copy()
    for row in range(len(founded)):
        if founded[row] == WAITING:
            strongest = -1.0
            for place in places(starts, row):
                size = 0.0
                for k in range(area):
                    size += abs(values[uint64(place * area + k)])
                if founded[columns[place]] >= 0 and not size <= strongest:
                    strongest, joined[row] = size, founded[columns[place]]
    return joined, count


def tentative(
    aggregate: np.ndarray, count: int, modes: np.ndarray | None
) -> tuple[Blocks, np.ndarray | None]:
    """The prolongation that gives each aggregate its own copy of the modes, and the coarse modes.

    `modes` is `[nodes, unknowns of a node, modes]`, or None for a constant.
    """
    starts, columns = starts_of(aggregate >= 0), aggregate[aggregate >= 0].view(np.uint32)
    constant = Blocks(starts, columns, np.ones(len(columns)), count)
    if modes is None or not count:
        return constant, None
    from pyamg.aggregation import fit_candidates

    fitted, coarse = fit_candidates(constant.view(), modes.reshape(-1, modes.shape[2]), DEPENDENT)
    prolongation = Blocks(starts, columns, fitted.data.ravel(), count, *modes.shape[1:])
    return prolongation, coarse.reshape(count, modes.shape[2], -1)
