"""Random domains bounded by Bézier arcs (appendix C.1)."""

import numpy as np

CORNERS = 10
HANDLE = 0.2  # Of an arc's chord. Short handles keep the corners fairly sharp.
SAMPLES_PER_ARC = 40
# Perimeter² / area, which is 12.6 for a disc. Rounder shapes have fewer boundary nodes than the
# authors' domains; thinner ones would fail the eigenvalue test after the cost of meshing.
THINNESS = (18.0, 26.0)


def random_outline(rng: np.random.Generator) -> np.ndarray:
    """A fat, closed curve that fills [1, 2]², as finely spaced points in anticlockwise order."""
    while True:
        corners = rng.random((CORNERS, 2))
        corners = (corners - corners.min(0)) / np.ptp(corners, axis=0)
        centre = corners.mean(0)
        outline = _bezier_through(corners[np.argsort(_angles(corners - centre))])
        # A curve that always turns one way about a point cannot cross itself.
        turns = np.diff(np.unwrap(_angles(outline - centre)))
        thinness = perimeter(outline) ** 2 / area(outline)
        if (turns > 0).all() and THINNESS[0] < thinness < THINNESS[1]:
            return outline + 1


def area(outline: np.ndarray) -> float:
    x, y = outline.T
    return float(abs(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2)


def perimeter(outline: np.ndarray) -> float:
    return float(_side_lengths(outline).sum())


def evenly_spaced(outline: np.ndarray, count: int) -> np.ndarray:
    """`count` points along the outline, equally far apart."""
    distance = np.concatenate([[0], np.cumsum(_side_lengths(outline))])
    wanted = np.linspace(0, distance[-1], count, endpoint=False)
    closed = np.vstack([outline, outline[:1]])
    return np.stack([np.interp(wanted, distance, axis) for axis in closed.T], axis=1)


def _side_lengths(outline: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.roll(outline, -1, axis=0) - outline, axis=1)


def _angles(vectors: np.ndarray) -> np.ndarray:
    return np.arctan2(vectors[:, 1], vectors[:, 0])


def _bezier_through(corners: np.ndarray) -> np.ndarray:
    following = np.roll(corners, -1, axis=0)
    lengths = _side_lengths(corners)[:, None]
    directions = (following - corners) / lengths
    tangents = directions + np.roll(directions, 1, axis=0)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    leaving = corners + HANDLE * lengths * tangents
    arriving = following - HANDLE * lengths * np.roll(tangents, -1, axis=0)
    t = np.linspace(0, 1, SAMPLES_PER_ARC, endpoint=False)
    bernstein = np.stack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    controls = np.stack([corners, leaving, arriving, following])
    return np.einsum("kt,kad->atd", bernstein, controls).reshape(-1, 2)
