"""What an optimal power flow adds to a grid: the units that it may dispatch, costs and limits."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from dss_tf.errors import InputError
from dss_tf.power.model.grid import NOWHERE, Grid, require

P, Q = 0, 1
BOUNDS = (["min_p_mw", "max_p_mw"], ["min_q_mvar", "max_q_mvar"])
CONVEX_WITHIN = 1e-4  # Of the steepest slope. Files round their points.


@dataclass(frozen=True)
class Polynomial:
    coefficients: np.ndarray  # Of the MW or Mvar injected, the constant first.

    def __call__(self, power: np.ndarray | float) -> np.ndarray:
        return np.polynomial.polynomial.polyval(power, self.coefficients)


@dataclass(frozen=True)
class Piecewise:
    """Straight between its points. The first and last pieces go on for ever."""

    powers: np.ndarray
    costs: np.ndarray

    @property
    def slopes(self) -> np.ndarray:
        return np.diff(self.costs) / np.diff(self.powers)

    def __call__(self, power: np.ndarray | float) -> np.ndarray:
        piece = np.searchsorted(self.powers[1:-1], power)
        return self.costs[piece] + self.slopes[piece] * (power - self.powers[piece])


Curve = Polynomial | Piecewise


def store_table(
    units: Sequence[int], low: np.ndarray, high: np.ndarray, soc: np.ndarray, efficiency: np.ndarray
) -> pd.DataFrame:
    """`soc` and the round trip's `efficiency` are in percent. NaN is empty, and with no loss."""
    low, efficiency = np.nan_to_num(low), np.nan_to_num(efficiency, nan=100)
    first = np.where(np.isnan(soc), low, high * soc / 100)
    columns = {"min_e_mwh": low, "max_e_mwh": high, "e_mwh": first, "is_known": ~np.isnan(soc)}
    return pd.DataFrame(
        columns | {"efficiency": np.sqrt(efficiency.clip(0) / 100)}, pd.Index(units, int)
    )


@dataclass(frozen=True)
class Economics:
    """Powers are injections: a controllable load's are negative.

    `units` is indexed by label, and has device (a row of the grid's devices), the `BOUNDS`,
    is_scheduled, for a unit whose active power is the scenario's and not ours to choose, and holds,
    for one that keeps its voltage.
    """

    grid: Grid
    units: pd.DataFrame
    curves: dict[tuple[int, int], Curve]  # By row of `units`, and P or Q.
    voltage_bounds: np.ndarray  # [nodes, 2]
    ratings: np.ndarray  # [branches, 2], per unit at each end; infinite if there is none.
    angle_bounds: np.ndarray  # [branches, 2], in radians.
    reference_angles: np.ndarray  # [nodes], in radians: NaN except where the file gives a slack's.
    notes: tuple[str, ...] = ()
    # Indexed by row of `units`: min_e_mwh, max_e_mwh, e_mwh at first, and efficiency each way.
    stores: pd.DataFrame = field(default_factory=lambda: store_table([], *np.zeros((4, 0))))
    # [ties, 3]: a unit, and another whose P or Q gets `gains` times the first one's P.
    ties: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), int))
    gains: np.ndarray = field(default_factory=lambda: np.zeros(0))
    shed: Sequence[int] = ()  # The units that stand for shedding a load.
    shed_cost: float = 0.0
    may_float: Sequence[int] = ()  # The held nodes whose holders may all be out.

    @property
    def unit_nodes(self) -> np.ndarray:
        return self.grid.devices.node.to_numpy(np.int64)[self.units.device]

    @property
    def is_held(self) -> np.ndarray:
        """`[nodes]`: at the scenario's setpoint."""
        return np.isin(np.arange(self.grid.nodes), self.unit_nodes[self.units.holds])

    def __post_init__(self) -> None:
        on = self.unit_nodes != NOWHERE
        for low, high in BOUNDS:
            lows, highs = self.units[low], self.units[high]
            sound = (lows <= highs) & (lows < np.inf) & (highs > -np.inf)
            require(sound | ~on, self.units.index, f"{low} is missing, or above {high}")
        buses = self.grid.buses[self.grid.buses.node != NOWHERE]
        low, high = self.voltage_bounds[buses.node].T
        sound = (low <= high) & (low < 2) & (high > 0.5) | self.is_held[buses.node]
        fault = "the voltage limits are the wrong way round, or not per unit"
        require(sound, "bus " + buses.index.astype(str), fault)
        low, high = self.angle_bounds.T
        fault = "the lower limit of the angle difference is not below the upper one"
        require((low < high) | ~self.grid.live, self.grid.branches.index, fault)
        stores, labels = self.stores, self.units.index[self.stores.index]
        is_within = stores.e_mwh.between(0, stores.max_e_mwh) & (
            stores.min_e_mwh < stores.max_e_mwh
        )
        require(is_within, labels, "soc_percent must be 0 to 100, and max_e_mwh above min_e_mwh")
        require(stores.efficiency.between(0.15, 1), labels, "efficiency_percent must be 3 to 100")
        for (unit, _), curve in self.curves.items():
            _check_curve(self.units.index[unit], curve)


def can_supply(grid: Grid, units: pd.DataFrame) -> np.ndarray:
    """The units that can balance an island: the slacks, and those that are free to generate."""
    devices = grid.devices.iloc[units.device]
    is_free = (units.min_p_mw != units.max_p_mw) & ~(units.max_p_mw <= 0)
    balances = is_free.to_numpy() | devices.va_degree.notna() | (devices.kind == "dcline")
    return (
        balances & devices.in_service & ~(devices.is_load & (units.max_p_mw > 0).values)
    ).to_numpy(bool)


def _check_curve(label: str, curve: Curve) -> None:
    if not all(np.isfinite(numbers).all() for numbers in vars(curve).values()):
        raise InputError(f"{label}: a number of its cost is missing or not finite.")
    if isinstance(curve, Piecewise):
        if len(curve.powers) < 2 or (np.diff(curve.powers) <= 0).any():
            raise InputError(f"{label}: a piecewise cost needs two or more points, left to right.")
        if (np.diff(curve.slopes) < -CONVEX_WITHIN * abs(curve.slopes).max()).any():
            raise InputError(f"{label}: a piecewise cost that is not convex is not modelled.")
