"""The paper's accuracy figures, from sums over each instance.

Sums can be added over chunks of a large dataset, and resampled for a bootstrap.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Agreement:
    """Row g holds instance g's count, sums and extremes, for a prediction p and a reference r."""

    sums: np.ndarray  # [G, 6]: Σ of 1, r, e, r², e² and r·e, where e = p − r.
    extremes: np.ndarray  # [G, 2]: the least and the greatest r.

    @classmethod
    def between(
        cls, predicted: np.ndarray, reference: np.ndarray, owner: np.ndarray
    ) -> "Agreement":
        """`owner` is the instance of each value."""
        error, count = predicted - reference, owner.max() + 1
        terms = (None, reference, error, reference**2, error**2, reference * error)
        extremes = np.tile([np.inf, -np.inf], (count, 1))
        np.minimum.at(extremes[:, 0], owner, reference)
        np.maximum.at(extremes[:, 1], owner, reference)
        return cls(np.stack([np.bincount(owner, term, count) for term in terms], axis=1), extremes)

    @classmethod
    def join(cls, parts: list["Agreement"]) -> "Agreement":
        return cls(np.vstack([p.sums for p in parts]), np.vstack([p.extremes for p in parts]))

    def of(self, instances: np.ndarray) -> "Agreement":
        return Agreement(self.sums.take(instances, 0), self.extremes.take(instances, 0))

    def correlation(self) -> float:
        """Pearson's, pooled over all nodes of all instances, as in the paper."""
        count, *totals = self._totals()
        r, e, rr, ee, re = np.divide(totals, count)
        reference, error, shared = rr - r * r, ee - e * e, re - r * e
        with np.errstate(invalid="ignore", divide="ignore"):  # NaN when either side is constant.
            return float(
                (reference + shared) / np.sqrt(reference * (reference + 2 * shared + error))
            )

    def nrmse(self) -> float:
        """The pooled root mean square error over the references' range, as in the paper."""
        totals = self._totals()
        return float(
            np.sqrt(totals[4] / totals[0]) / (self.extremes[:, 1].max() - self.extremes[:, 0].min())
        )

    def relative_errors(self) -> np.ndarray:
        """‖p − r‖ / ‖r‖ for each instance. Pooling hides the instances whose values are small."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.sqrt(self.sums[:, 4] / self.sums[:, 3])

    def _totals(self) -> np.ndarray:
        return np.einsum("gc->c", self.sums)  # Several times faster than `sum` on so few columns.
