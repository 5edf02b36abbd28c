"""How the solver sees a grid: its order of nodes, its unit of power and its cold start."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from dss_tf._support.sparse.block_ldl import plan_in_order
from dss_tf._support.sparse.block_lu import Elimination, plan_elimination
from dss_tf.power.model.economics import Economics
from dss_tf.power.model.grid import NOWHERE, Grid

ANGLE, PRICE_P, MAGNITUDE, PRICE_Q = range(4)
PULL = 30.0  # Of a cold |V| to the middle of its limits, as an admittance.


class Indexing(NamedTuple):
    order: np.ndarray  # [nodes]: the grid's node at each place. All else is by place.
    place: np.ndarray  # [nodes]: the inverse.
    plan: Elimination
    references: np.ndarray  # The places whose angle is pinned in the intact grid: one an island.
    is_pinned: np.ndarray  # [nodes]: whether |V| is.
    base: float  # Our unit of power, in the grid's per unit.
    cold: np.ndarray  # [nodes, 4]


def indexing_of(economics: Economics) -> Indexing:
    grid, references = economics.grid, _references(economics)
    tied = economics.unit_nodes[economics.ties[:, :2]]
    ends = np.r_[grid.ends[grid.live], tied[(tied[:, 0] != tied[:, 1]) & (tied != NOWHERE).all(1)]]
    order = plan_elimination(grid.nodes, ends)[0]
    # A pinned angle cannot decide its node's balance, so all the others must have had their say.
    order = order[np.argsort(np.isin(order, references), kind="stable")]
    place = np.argsort(order)
    pairs = np.r_[place[ends], np.stack([place, place], axis=1)]
    halves = np.concatenate([2 * pairs + offsets for offsets in ([0, 0], [0, 1], [1, 0], [1, 1])])
    bounds = np.where(economics.is_held[:, None], grid.setpoints[:, None], economics.voltage_bounds)
    base = _base(grid)
    return Indexing(
        order,
        place,
        plan_in_order(2 * grid.nodes, halves),
        place[references],
        (bounds[:, 0] == bounds[:, 1])[order],
        base,
        _cold(economics, references, bounds, base)[order],
    )


def _base(grid: Grid) -> float:
    """A power of ten near the typical load, so that no answer depends on the file's own base."""
    devices = grid.devices[grid.devices.node != NOWHERE]
    powers = abs(devices.p_mw * devices.scaling)
    powers = powers[devices.is_load] if powers[devices.is_load].any() else powers
    if not powers.any():
        return 1.0
    return float(10 ** np.ceil(np.log10(powers[powers > 0].mean() / 2)) / grid.base_mva)


def _references(economics: Economics) -> np.ndarray:
    """Each island's first slack, or any of its nodes. A grid that can do without its only slack
    uses its best-connected node. Stored networks predict angles from it, so this cannot change."""
    grid, nodes = economics.grid, economics.unit_nodes
    slacks = np.flatnonzero(~np.isnan(economics.reference_angles))
    preferred = np.r_[slacks, np.arange(grid.nodes)]
    references = preferred[np.unique(grid.islands[preferred], return_index=True)[1]]
    others = (nodes != NOWHERE) & (nodes != references[0])
    loads = grid.devices[grid.devices.is_load & (grid.devices.node != NOWHERE)]
    spare = economics.units.max_p_mw[others].clip(lower=0).sum()
    if len(slacks) > 1 or len(references) > 1 or spare <= (loads.p_mw * loads.scaling).sum():
        return references
    return np.array([np.bincount(grid.ends[grid.live].ravel(), minlength=1).argmax()])


def _cold(
    economics: Economics, references: np.ndarray, bounds: np.ndarray, base: float
) -> np.ndarray:
    """Voltages that drive the least current. Flat ones short a transformer of tiny impedance."""
    grid = economics.grid
    ends, own = grid.ends[grid.live], grid.admittances[grid.live] / base
    count, weights = len(ends), abs(own[:, 0, 1])
    places = np.repeat(np.arange(count), 2), ends.ravel()
    incidence = sp.csr_array((np.tile([1.0, -1.0], count), places), (count, grid.nodes))
    laplacian = incidence.T @ sp.diags_array(weights) @ incidence
    firm = 1e6 * weights.max(initial=1)

    def fitted(differences: np.ndarray, pull: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        side = incidence.T @ (weights * differences) + pull * wanted
        return np.atleast_1d(spsolve(sp.csc_array(laplacian + sp.diags_array(pull)), side))

    cold, pull = np.zeros((grid.nodes, 4)), np.zeros(grid.nodes)
    pull[references] = firm
    wanted = np.nan_to_num(economics.reference_angles)
    cold[:, ANGLE] = fitted(grid.branches["shift"].to_numpy()[grid.live], pull, wanted)
    cold[references, ANGLE], cold[:, PRICE_P] = wanted[references], 1.0

    margin = 0.1 * (bounds[:, 1] - bounds[:, 0])
    low, high = bounds[:, 0] + margin, bounds[:, 1] - margin
    ratios = np.log(abs(own[:, 1, 1] / own[:, 0, 0])) / 2
    wanted = np.clip(np.clip(bounds, 0.8, 1.2).mean(axis=1), low, high)
    pull = np.full_like(low, PULL)
    for _ in range(3):
        voltages = np.exp(fitted(ratios, pull, np.log(wanted)))
        cold[:, MAGNITUDE] = np.clip(voltages, low, high)
        outside = cold[:, MAGNITUDE] != voltages
        wanted[outside], pull[outside] = cold[outside, MAGNITUDE], firm
    return cold
