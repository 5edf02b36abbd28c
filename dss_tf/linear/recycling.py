"""Start from the best combination of the earlier solutions (Fischer 1998)."""

import numpy as np
import scipy.sparse as sp

KEPT = 12  # Solutions. After that it begins again from the last one.
NEW = 1e-10  # The least share of a solution's image that the earlier ones must lack.


class Recycler:
    """The steps of a transient lie nearly in a small space, so this saves most iterations."""

    def __init__(self, matrix: sp.csr_array) -> None:
        self._matrix = matrix
        #: Orthonormal vectors A x, each with its x. It is replaced whole, so threads may share it.
        self._pairs: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
        self.last: np.ndarray | None = None  # It costs nothing until another solve needs it.

    def improved(self, guess: np.ndarray, right: np.ndarray) -> np.ndarray | None:
        """A guess with the least residual, or None if there is no earlier solution."""
        last, self.last = self.last, None
        if last is not None:
            pairs = self._pairs if len(self._pairs) < KEPT else ()
            image, source = self._matrix @ last, last.copy()
            size = np.linalg.norm(image)
            for earlier, its_source in pairs:
                image -= (share := earlier @ image) * earlier
                source -= share * its_source
            if NEW * size < (left := np.linalg.norm(image)) < np.inf:
                self._pairs = (*pairs, (image / left, source / left))
        if not (pairs := self._pairs):
            return None
        residual, guess = right - self._matrix @ guess, guess.copy()
        for image, source in pairs:
            residual -= (share := image @ residual) * image
            guess += share * source
        return guess
