"""The powers that the solver chooses. Each has bounds and a polynomial cost, and feeds one balance.

A unit has one output for P and one for Q, or one for each piece of a piecewise cost, or none where
its bounds are equal. A *transfer* also feeds a second balance: the far end of a DC line, or the Q
of a load that is shed.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dss_tf.errors import InputError
from dss_tf.power.model.economics import BOUNDS, Curve, Economics, P, Piecewise, Polynomial, Q
from dss_tf.power.model.grid import NOWHERE
from dss_tf.power.opf.indexing import PRICE_P, PRICE_Q, Indexing

FREE = Polynomial(np.zeros(1))
# What a diagnosis may do at each node: the balance, and whether it adds power or takes it.
REMEDIES = {
    "shed_mw": (PRICE_P, 1),
    "absorb_mw": (PRICE_P, -1),
    "supply_mvar": (PRICE_Q, 1),
    "absorb_mvar": (PRICE_Q, -1),
}
FAR_OFF = 30.0  # Prices that differ by more than this factor need their own unit.
WEAR = 1e-3  # Of the unit of cost. It keeps a lossy store from charging and discharging at once.
LAST_RESORT = 10.0  # The price of shedding where there is no load, which is to add generation.


class Outputs(NamedTuple):
    rows: np.ndarray  # [outputs]: a balance.
    bounds: np.ndarray  # [outputs, 2], in the internal unit.
    costs: np.ndarray  # [outputs, degree + 1], in units of `price`.
    marginal: np.ndarray  # [outputs]: the cost of one more MW, midway between the bounds.
    owners: np.ndarray  # [outputs]: 2 × unit + P or Q, or NOWHERE for a remedy.
    cold: np.ndarray  # [outputs]
    cold_slacks: np.ndarray  # [outputs]: a factor on those of its bounds.
    fixed: np.ndarray  # [2 × units]: what each injects besides its outputs.
    starts: np.ndarray  # [outputs]: the unit's power at which this output is 0.
    transfers: np.ndarray  # [transfers, 3]: an output, its second balance, and its row of the ties.
    gains: np.ndarray  # [transfers]
    price: float  # The unit of cost, in currency a MWh. Stored networks predict in it.


def outputs_of(economics: Economics, indexing: Indexing) -> Outputs:
    megawatts, nodes = indexing.base * economics.grid.base_mva, economics.unit_nodes
    found, fixed = [], np.zeros(2 * len(nodes))
    lossy = (2 * economics.stores.index[economics.stores.efficiency < 1]).tolist()
    for side, balance in ((P, PRICE_P), (Q, PRICE_Q)):
        for unit, (low, high) in enumerate(economics.units[BOUNDS[side]].to_numpy(float).tolist()):
            if nodes[unit] == NOWHERE:
                continue
            owner, row = 2 * unit + side, 4 * indexing.place[nodes[unit]] + balance
            if low == high:
                fixed[owner] = low / megawatts
            else:
                curve = economics.curves.get((unit, side), FREE)
                found += [
                    (row, owner, *piece) for piece in _pieces(curve, low, high, owner in lossy)
                ]
    if not any(owner % 2 == P for _, owner, *_ in found):
        raise InputError("No generator in service is free to change its active power.")
    *columns, polynomials = zip(*found, strict=True)
    rows, owners, starts, lows, highs = map(np.array, columns)
    costs = np.zeros((len(rows), max(3, *map(len, polynomials))))
    for own, polynomial in zip(costs, polynomials, strict=True):
        own[1 : len(polynomial)] = polynomial[1:]
    costs = np.ascontiguousarray(costs[:, : 1 + np.nonzero(costs)[1].max(initial=2)])
    costs *= megawatts ** (np.arange(costs.shape[1]) - 1.0)
    bounds = np.stack([lows, highs], axis=1) / megawatts
    # Files write 9999 or 1e9 for no limit, and the middle of that is nowhere near an answer.
    nearest = np.clip(0, *bounds.T)[:, None]
    cold = np.clip(bounds, nearest - 20, nearest + 20).mean(axis=1)
    powers = np.arange(1, costs.shape[1])
    marginal = (costs[:, 1:] * powers * cold[:, None] ** (powers - 1)).sum(axis=1)
    marginal = marginal if marginal.any() else abs(costs).sum(axis=1)
    typical = abs(marginal[(marginal != 0) & ~np.isin(owners // 2, economics.shed)])
    price = float(np.median(typical)) if len(typical) else 1.0
    worn = np.isin(owners, lossy)
    costs[worn, 1] += WEAR * price * np.where((starts + highs)[worn] > 0, 1, -1)
    tied, ties = np.nonzero(owners[:, None] == 2 * economics.ties[:, 0])
    _, others, sides = economics.ties[ties].T
    return Outputs(
        rows=rows,
        bounds=bounds,
        costs=costs / price,
        marginal=marginal,
        owners=owners,
        cold=cold,
        cold_slacks=np.ones(len(rows)),
        fixed=fixed,
        starts=starts / megawatts,
        transfers=np.c_[tied, 4 * indexing.place[nodes[others]] + PRICE_P + 2 * sides, ties],
        gains=economics.gains[ties],
        price=price,
    )


def at_price(outputs: Outputs, price: float) -> Outputs:
    """In another unit of cost. A far dearer output starts at its cheap bound, so close to it that
    the bound's first multiplier is about its cost."""
    ratios, (low, high) = outputs.marginal / price, outputs.bounds.T
    cheapest = np.where(ratios > 0, low, high)
    is_dear = (abs(ratios) > FAR_OFF) & np.isfinite(cheapest)
    steps = np.divide(1, ratios, out=np.ones(len(ratios)), where=is_dear)
    return outputs._replace(
        costs=outputs.costs * (outputs.price / price),
        cold=np.where(is_dear, np.clip(cheapest + 0.3 * steps, low, high), outputs.cold),
        cold_slacks=abs(steps),
        price=price,
    )


def _pieces(
    curve: Curve, low: float, high: float, splits_at_zero: bool
) -> Iterator[tuple[float, float, float, np.ndarray]]:
    """Starts, bounds and costs. The first piece holds the power up to its end; the others add."""
    corners = curve.powers[1:-1] if isinstance(curve, Piecewise) else np.zeros(0)
    edges = np.unique(np.clip(np.r_[low, corners, [0.0] * splits_at_zero, high], low, high))
    for number, (first, last) in enumerate(pairwise(edges)):
        start, piece = first if number else 0.0, np.searchsorted(corners, first, "right")
        costs = [0, curve.slopes[piece]] if isinstance(curve, Piecewise) else curve.coefficients
        yield start, first - start, last - start, np.array(costs)


def with_remedies(outputs: Outputs, has_load: np.ndarray) -> Outputs:
    """Every node may use each of the `REMEDIES`, and nothing else has a cost."""
    balances, directions = np.repeat(list(REMEDIES.values()), len(has_load), axis=0).T
    costs = np.zeros((len(directions), outputs.costs.shape[1]))
    costs[:, 1] = directions
    costs[np.flatnonzero(~has_load), 1] = LAST_RESORT
    places = np.tile(np.arange(len(has_load)), len(REMEDIES))
    return outputs._replace(
        rows=np.r_[outputs.rows, 4 * places + balances],
        bounds=np.r_[outputs.bounds, np.where(directions[:, None] > 0, [0, np.inf], [-np.inf, 0])],
        costs=np.r_[0 * outputs.costs, costs],
        owners=np.r_[outputs.owners, np.full(len(places), NOWHERE)],
        cold=np.r_[outputs.cold, 0.1 * directions],
        cold_slacks=np.ones(len(outputs.rows) + len(places)),
        price=np.inf,
    )
