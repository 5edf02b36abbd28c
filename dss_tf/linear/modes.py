"""The near-null vectors of elasticity."""

from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from dss_tf.errors import InputError


def rigid_body_modes(points: ArrayLike) -> np.ndarray:
    """The translations and rotations of a body, as the `near_null` of its stiffness matrix.

    Parameters:
        points: `[nodes, 2]` or `[nodes, 3]`.

    Returns:
        `[2 × nodes, 3]` or `[3 × nodes, 6]`, for unknowns in the order x₁, y₁, z₁, x₂, …
        If you have taken the fixed unknowns out of the matrix, take the same rows out of these.

    Example:
        >>> rigid_body_modes([[0, 0], [2, 0]])[:, 2] + 0  # The rotation about the centre.
        array([ 0., -1.,  0.,  1.])
    """
    arms = np.asarray(points, float)
    if arms.ndim != 2 or arms.shape[1] not in (2, 3) or not np.isfinite(arms).all():
        raise InputError(f"The points must be finite, [nodes, 2] or [nodes, 3], not {arms.shape}.")
    arms, axes = arms - arms.mean(axis=0), np.eye(arms.shape[1])
    shifts = [np.broadcast_to(axis, arms.shape) for axis in axes]
    turns = [np.outer(arms @ a, b) - np.outer(arms @ b, a) for a, b in combinations(axes, 2)]
    return np.stack([*shifts, *turns], axis=-1).reshape(arms.size, -1)
