"""What a researcher writes by hand for a sum of terms: Newton's method with SciPy, and L-BFGS-B."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.sparse.linalg import splu


class Part(NamedTuple):
    """Terms of y = maps · u[nodes] + offsets, which is `[inputs, terms]`."""

    nodes: np.ndarray  # [corners, terms]
    maps: np.ndarray  # [inputs, corners, terms]
    offsets: np.ndarray | float
    energy: Callable[[np.ndarray], np.ndarray]
    law: Callable[
        [np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]
    ]  # Flux; s and k of s·I + k·yyᵀ.

    def at(self, u: np.ndarray) -> np.ndarray:
        return np.einsum("ict,ct->it", self.maps, u[self.nodes]) + self.offsets


class ByHand(NamedTuple):
    parts: list[Part]
    load: np.ndarray
    free: np.ndarray
    start: np.ndarray

    def gradient(self, u: np.ndarray) -> np.ndarray:
        total = -self.load
        for part in self.parts:
            pushes = np.einsum("ict,it->ct", part.maps, part.law(part.at(u))[0])
            total = total + np.bincount(part.nodes.ravel(), pushes.ravel(), len(u))
        return total[self.free]

    def hessian(self, u: np.ndarray) -> sp.csc_array:
        entries, rows, columns = [], [], []
        for part in self.parts:
            _, s, k = part.law(y := part.at(u))
            along = np.einsum("ict,it->ct", part.maps, y)
            entries.append(
                (
                    s * np.einsum("ict,idt->cdt", part.maps, part.maps) + k * along * along[:, None]
                ).ravel()
            )
            rows.append(np.repeat(part.nodes, len(part.nodes), axis=0).ravel())
            columns.append(np.tile(part.nodes, (len(part.nodes), 1)).ravel())
        places = np.concatenate(rows), np.concatenate(columns)
        return sp.csc_array((np.concatenate(entries), places))[self.free][:, self.free]

    def newton(
        self, longest: float, most: int = 200, tol: float = 1e-8
    ) -> tuple[float, np.ndarray]:
        """Its factorisations, or inf. The line search goes up to `longest`, and 0 is none."""
        u, step = self.start.copy(), np.zeros(len(self.start))
        for count in range(1, most + 1):
            gradient, matrix = self.gradient(u), self.hessian(u)
            if not np.isfinite(matrix.data.sum() + gradient.sum()):
                break
            matrix.setdiag(matrix.diagonal() * (1 + 1e-14) + 1e-300)
            step[self.free] = -splu(
                matrix, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}
            ).solve(gradient)
            if abs(step).max() <= tol * abs(u).max():
                return count, u + step
            u += step * (
                self._length(u, step, gradient @ step[self.free], longest) if longest else 1
            )
        return np.inf, u

    def _length(self, u: np.ndarray, step: np.ndarray, first: float, longest: float) -> float:
        """Where the slope vanishes, to 3%."""
        low, high, length = 0.0, np.inf, 1.0
        for _ in range(60):
            slope = self.gradient(u + length * step) @ step[self.free]
            if abs(slope) < 0.02 * abs(first):
                return length
            low, high = (length, high) if slope < 0 else (low, length)
            if high < 1.03 * low or low >= longest:
                break
            length = 2 * low if high == np.inf else np.sqrt(low * high) if low else high / 4
        return low

    def lbfgs_seconds(self, exact: np.ndarray, tol: float, most_seconds: float) -> float:
        """Until it is within `tol` of the exact answer, or inf if it stops or runs out before."""
        u, began = self.start.copy(), time.process_time()

        def loss(unknowns: np.ndarray) -> tuple[float, np.ndarray]:
            u[self.free] = unknowns
            return sum(x.energy(x.at(u)).sum() for x in self.parts) - self.load @ u, self.gradient(
                u
            )

        def is_near() -> bool:
            return abs(u - exact).max() <= tol * abs(exact).max()

        def watch(_: np.ndarray) -> None:
            if is_near() or time.process_time() - began > most_seconds:
                raise StopIteration

        options = {"ftol": 0, "gtol": 0, "maxiter": 10**6, "maxfun": 10**6}
        minimize(loss, u[self.free], jac=True, method="L-BFGS-B", callback=watch, options=options)
        return time.process_time() - began if is_near() else np.inf
