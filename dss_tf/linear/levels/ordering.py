"""Number the nodes along a front, so that neighbours lie side by side in memory."""

import numpy as np

from dss_tf._support.simd import kernel
from dss_tf.linear.levels.blocks import Rows, places


@kernel
def breadth_first(pattern: Rows, root: int) -> tuple[np.ndarray, int, int]:
    """The nodes in the order of a search from `root`, and then from each node that is left.

    Also the number of fronts in the deepest search, and the bandwidth of the given order. SciPy's
    Cuthill–McKee sorts each node's neighbours by insertion, which takes minutes around a hub.
    """
    starts, columns = pattern[:2]
    count = len(starts) - 1
    order, is_seen = np.empty(count + 1, np.uint32), np.zeros(count, np.bool_)
    done = found = deepest = band = 0
    for turn in range(-1, count):
        start = root if turn < 0 else turn
        if is_seen[start]:
            continue
        order[found], is_seen[start], depth = start, True, 0
        found += 1
        while done < found:
            front, depth = found, depth + 1
            for number in range(done, front):
                row = np.int64(order[number])
                for place in places(starts, row):
                    order[np.uint64(found)] = column = columns[place]
                    found += not is_seen[column]
                    is_seen[column], band = True, max(band, abs(column - row))
            done = front
        deepest = max(deepest, depth)
    return order[:count], deepest, band
