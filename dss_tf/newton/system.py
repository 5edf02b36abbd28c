"""One graph's equations, as a function of the unknowns that `constrain` leaves free."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.newton.colouring import Colouring, neighbours
from dss_tf.newton.derivatives import Derivatives, as_tensors
from dss_tf.newton.inverse import Jacobian
from dss_tf.newton.lockstep import Solving
from dss_tf.newton.terms.energy import Energy
from dss_tf.status import Status

AGREEMENT = 1e-9  # Between the coloured matrix and a product, for the pattern to be right.
MOST_ENTRIES = 200_000_000  # Of one graph's Jacobian.
CALL_ENTRIES = 500_000  # Nodes times directions in one call, which bounds its memory.
FAR = 1e30  # Beyond any bound that `constrain` may set.


class Stopped(Exception):
    """Ends one graph's solve. It holds the `Status`, and the reason."""


@dataclass(frozen=True)
class Point:
    z: np.ndarray  # [n, d_U], before `constrain`.
    state: np.ndarray  # [n, d_U], after it.
    equations: np.ndarray  # One for each unknown.
    raw_slope: np.ndarray  # [n, d_U]: of the loss, before `constrain`.
    loss: float
    loss_size: float  # The sum of the shares' sizes, which sets the rounding of `loss`.
    models: list[np.ndarray]  # Of its terms, if it is a sum.

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.loss + self.equations.sum() + self.state.sum()))


class System:
    """What `constrain` does is found by probing it. It may overwrite entries, tie them together,
    bound them, discard a direction, as subtracting a mean does, or transform them, as exp does.

    Attributes:
        free: `[n, d_U]`, true for the unknowns.
        component: for each unknown, its column of the state.
        blocked: for each unknown, whether a bound holds it.
    """

    def __init__(self, derivatives: Derivatives, graph: InteractionGraph) -> None:
        self.derivatives, self.graph, self.rng = derivatives, graph, np.random.default_rng(0)
        self.energy: Energy | None = None

    @property
    def is_nonlinear_sum(self) -> bool:
        return self.energy is not None and not all(x.is_quadratic for x in self.energy.groups)

    def begin(self, start: np.ndarray) -> Solving[Point]:
        # The start proves nothing alone: at 0, tanh looks like a projection.
        scattered = (np.abs(start) + 1) * self.rng.uniform(1, 2, start.shape)
        probes = np.stack([start, start + FAR, start - FAR, scattered, -scattered], axis=1)
        state, is_set, is_ignored, fixed = yield from self._effects(probes)
        is_constant = is_set.all(axis=1) & (state == state[:, :1]).all(axis=1)
        self.free = ~(fixed[:, 0] | is_constant | (is_ignored & ~is_set).all(axis=1))
        self.component = np.nonzero(self.free)[1]
        self.blocked = np.zeros(len(self.component), bool)
        only_fixes = np.where(self.free, (state == probes).all(axis=1), is_constant).all()
        if only_fixes and self.free.any() and not self.derivatives.finds_root:
            self._projects, self._is_bounded = True, False
            self.energy = self.derivatives.energy(self.graph, state[:, 0], self.free)
        if self.energy:
            return (yield from self.at(state[:, 0]))
        self._near = self._neighbours = neighbours(self.graph)
        self._colouring = Colouring(self._near, self.free)

        seed = self.spread(self.rng.uniform(1, 2, len(self.component)))[:, None]
        again, moved, *_ = yield "projections", state[:, 3:], seed.repeat(2, axis=1)
        rounding = 1e-12 * np.abs(state[:, 3:]).max(axis=0)
        self._projects = bool((np.abs(again - state[:, 3:]) <= rounding).all())
        is_bounded = bool((is_ignored[:, 1:3].any(axis=1) & self.free).any())
        self._discards = (
            self._projects
            and not is_bounded
            and not np.allclose(moved[:, 0][self.free], seed[:, 0][self.free], rtol=1e-12, atol=0)
        )
        self._is_bounded = self._projects and is_bounded and not self.derivatives.finds_root
        is_usable = self._projects and np.isfinite(state[:, 0]).all()
        point = yield from self.at(state[:, 0] if is_usable else start)
        return (yield from self.settled(point))

    def _effects(self, z: np.ndarray) -> Solving[tuple[np.ndarray, ...]]:
        """The state, and the entries that nothing moves, that move nothing, and that are fixed."""
        state, moved, moving, fixed = yield "projections", z, self.rng.uniform(1, 2, z.shape)
        return state, moved == 0, moving == 0, fixed != 0

    def spread(self, unknowns: np.ndarray) -> np.ndarray:
        """As `[n, d_U]`, with zeros elsewhere."""
        values = np.zeros(self.free.shape)
        values[self.free] = unknowns
        return values

    def at(self, z: np.ndarray) -> Solving[Point]:
        if self.energy:
            loss, size, gradient, models = self.energy.at(z)
            return Point(
                z, z, gradient[self.energy.free], gradient.reshape(z.shape), loss, size, models
            )
        state, equations, slope, shares = (x[:, 0] for x in (yield "evaluate", z[:, None]))
        own = np.where(self.blocked, 0, equations[self.free])
        return Point(z, state, own, slope, shares.sum(), np.abs(shares).sum(), [])

    def beyond(self, point: Point, move: np.ndarray) -> Solving[Point]:
        return self.at(point.z + self.spread(move))

    def changes(self, point: Point, moves: np.ndarray) -> Solving[np.ndarray]:
        """What each column of moves does to the equations. Both are `[unknowns, S]`."""
        if energy := self.energy:
            slopes = [energy.at(point.z + self.spread(x)).gradient[energy.free] for x in moves.T]
            return (slopes - point.equations).T
        z = point.z[:, None] + np.stack([self.spread(move) for move in moves.T], axis=1)
        return (yield "evaluate", z)[1].swapaxes(1, 2)[self.free] - point.equations[:, None]

    def sizes(self, point: Point, otherwise: float = 0) -> np.ndarray:
        """For each unknown, the move that changes the state by as much as its column's size."""
        sizes = np.abs(point.state).max(axis=0)[self.component]
        if not self._projects:  # A transform may be flat here, and not a little further on.
            longest = np.abs(point.z).max(axis=0, initial=1)[self.component]
            sizes = np.fmin(sizes / self._gain, longest)
        return np.where(sizes > 0, sizes, otherwise)

    def settled(self, point: Point) -> Solving[Point]:
        """The same state, ready for a step: z is back on it, and pressed against its bounds."""
        if self._is_bounded:
            nudge = 1e-15 * np.abs(point.state) + 1e-300
            z = point.state - np.where(self.free, np.sign(point.raw_slope) * nudge, 0)
            self.blocked = (yield from self._effects(z[:, None]))[2][:, 0][self.free]
            return (yield from self.at(z))
        if not self._projects:
            seed = self.rng.uniform(1, 2, point.z.shape)[:, None]
            self._gain = np.abs((yield "projections", point.z[:, None], seed)[1][:, 0][self.free])
        elif point.is_finite and (point.z != point.state)[self.free].any():
            return (yield from self.at(point.state))
        return point

    def jacobian(self, point: Point) -> Solving[Jacobian | None]:
        """None if it is not finite. The pattern widens until a random product confirms it."""
        if self.energy:
            matrix = self.energy.linearised(point.models, point.models)[0]
            return (
                Jacobian(matrix, plan=self.energy.plan) if np.isfinite(matrix.data.sum()) else None
            )
        gauge, moves = np.zeros(self.free.shape), ~self.blocked
        probe = self.rng.uniform(1, 2, len(self.component)) * moves
        while True:
            colouring = self._colouring
            coloured, local, whole = yield from self._products(point, gauge, probe)
            entries = colouring.entries(coloured)
            if not moves.all():
                is_live = moves[colouring.rows] & moves[colouring.columns]
                entries = np.where(is_live, entries, colouring.rows == colouring.columns)
            if not np.isfinite(entries.sum() + whole[moves].sum()):
                return None
            matrix, terms = colouring.matrix(entries), entries * probe[colouring.rows]
            sums, sizes = (np.bincount(colouring.columns, x) for x in (terms, np.abs(terms)))
            allowed = AGREEMENT * (sizes + 1e-4 * self.largest(sizes))
            if (np.abs(sums - local) > allowed)[moves].any():
                allowed += 100 * (yield from self._rounding(point, gauge, probe))
            if (np.abs(sums - local) > allowed)[moves].any():
                self._widen()
            elif self._discards and not gauge.any():
                typical = self.largest(matrix.diagonal())
                gauge = self.spread(np.where(typical > 0, typical, 1))
            elif (np.abs(whole - local) > allowed)[moves].any():
                return self._with_totals(matrix, point, gauge)
            else:
                return Jacobian(matrix)

    def largest(self, unknowns: np.ndarray) -> np.ndarray:
        """For each unknown, the largest size in its column of the state."""
        return np.abs(self.spread(unknowns)).max(axis=0)[self.component]

    def _products(
        self, point: Point, gauge: np.ndarray, probe: np.ndarray
    ) -> Solving[tuple[np.ndarray, ...]]:
        """With each colour; and with `probe`, first without the totals and then with them."""
        (count, width), colouring = self.free.shape, self._colouring
        node, columns = np.nonzero(self.free)[0], colouring.count + 2
        seeds, through = np.zeros((count, columns, width)), np.zeros((count, columns, 1))
        seeds[node, colouring.colour, self.component] = 1
        seeds[:, -2:], through[:, -1] = self.spread(probe)[:, None], 1
        at, each = (point.z[:, None], gauge[:, None]), max(1, CALL_ENTRIES // count)
        for own in (slice(first, first + each) for first in range(0, columns, each)):
            (seeds[:, own],) = yield "products", *at, seeds[:, own], through[:, own]
        return seeds, seeds[:, -2][self.free], seeds[:, -1][self.free]

    def _rounding(self, point: Point, gauge: np.ndarray, probe: np.ndarray) -> Solving[np.ndarray]:
        """Of a product. Where a slope's terms cancel, it is far more than the slope suggests."""
        scales = 1 + 1e-6 * np.arange(4)[:, None]
        seeds, at = self.spread(probe)[:, None] * scales, (point.z[:, None], gauge[:, None])
        (products,) = yield "products", *at, seeds, np.zeros_like(seeds[..., :1])
        spread = np.ptp(products / scales, axis=1)[self.free]
        return self.largest(np.where(self.blocked, 0, spread))

    def _widen(self) -> None:
        name, degrees = self.derivatives.problem.name, np.diff(self._neighbours.indptr)
        if degrees[self._near.indices].sum() * self.free.shape[1] ** 2 > MOST_ENTRIES:
            raise Stopped(Status.NOT_CONVERGED, "It links too many nodes to hold its derivatives.")
        wider = self._near @ self._neighbours
        if wider.nnz == self._near.nnz:
            raise InputError(
                f"The {name} problem links nodes that no edges or elements join, or mixes the "
                "steps. Sum over a graph with `graph.total`, and try `check_problem`."
            )
        self._near, self._colouring = wider, Colouring(wider, self.free)

    def _with_totals(self, matrix: sp.csc_array, point: Point, gauge: np.ndarray) -> Jacobian:
        inputs, at = as_tensors(self.graph), (point.z[:, None], gauge[:, None])
        blocked, through = self.blocked, np.ones((len(point.z), 1, 1))

        def times(vector: np.ndarray, transposed: bool) -> np.ndarray:
            seed = self.spread(vector * ~blocked)[:, None]
            if transposed or not self.derivatives.finds_root:  # A Hessian is its own transpose.
                (result,) = self.derivatives.run("products", inputs, *at, seed, through)
            else:
                (result,) = self.derivatives.run("forward_products", inputs, *at, seed)
            return np.where(blocked, vector, result[:, 0][self.free])

        return Jacobian(matrix, times)
