"""Look on both sides of a solution. On a kink, automatic differentiation sees one side or none."""

import numpy as np

from dss_tf.newton.inverse import Jacobian
from dss_tf.newton.lockstep import Solving
from dss_tf.newton.system import Point, System

ROUNDS = 8


def way_down(
    system: System, point: Point, jacobian: Jacobian, distance: float
) -> Solving[np.ndarray | None]:
    """A short move along which the loss falls, though its Hessian is positive, if there is one.

    All the unknowns move, and then only those that gain from a kink.
    """
    moves, sizes = _both_ways(system, point, distance), abs(jacobian.sparse)
    changes = yield from system.changes(point, moves)
    is_kink = np.abs(changes - jacobian.sparse @ moves) > 1e-3 * (sizes @ np.abs(moves))
    for _ in range(ROUNDS):
        if not (moves := moves * (is_kink & (moves * changes < 0))).any():
            break
        changes = yield from system.changes(point, moves)
        slopes = (moves * changes + 1e-6 * np.abs(moves) * (sizes @ np.abs(moves))).sum(axis=0)
        if (slopes < 0).any():
            return moves[:, np.nanargmin(slopes)]
    return None


def jumps(system: System, point: Point, jacobian: Jacobian, distance: float) -> Solving[bool]:
    """Whether an equation leaves its tangent by as much within this distance as far beyond it."""
    moves = _both_ways(system, point, distance) * ~system.blocked[:, None]
    both = np.hstack([moves, 30 * moves])
    changes = yield from system.changes(point, both)
    near, far = np.hsplit(np.abs(changes - jacobian.sparse @ both), 2)
    is_jump = near > np.maximum(far / 2, abs(jacobian.sparse) @ np.abs(moves) / 10)
    return bool(is_jump[~system.blocked].any())


def _both_ways(system: System, point: Point, distance: float) -> np.ndarray:
    """Unequal, so that differences of unknowns change too."""
    sizes = system.sizes(point, otherwise=1)
    return np.outer(distance * sizes * system.rng.uniform(1, 1.1, len(sizes)), [1, -1])
