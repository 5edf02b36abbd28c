"""A power-flow study's settings, and what they do to its grid."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from dss_tf.errors import InputError, some_of
from dss_tf.power.flow.batches import ModelSource
from dss_tf.power.model.grid import RATINGS, Grid
from dss_tf.power.model.wiring import with_slack

RATED_BY, SLACKS = ("current", "power"), ("single", "distributed")


@dataclass(frozen=True)
class FlowSettings:
    """`solve_power_flow` explains each field."""

    tol: float
    model: ModelSource = None
    q_limits: bool = False
    voltage_limits: tuple[float, float] | None = None
    rating: str | None = None
    max_loading: float | None = None
    emergency_rating: str | float | None = None
    also: Iterable[str] = ()
    slack: str | None = None
    fixed_taps: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.tol, float | np.floating) or not 0 < self.tol < 1:
            raise InputError(
                f"The tolerance is per unit, and must be between 0 and 1: {self.tol!r}."
            )

    def applied_to(self, grid: Grid) -> Grid:
        grid = _with_limits(_choose_slack(grid, self.slack), self)
        controls = () if self.fixed_taps else grid.tap_controls
        return replace(grid, tap_controls=controls, q_limits=self.q_limits or grid.q_limits)


def _choose_slack(grid: Grid, slack: str | None) -> Grid:
    if slack not in (None, *SLACKS):
        raise InputError(f"The slack must be {' or '.join(SLACKS)}: {slack!r}.")
    if slack is not None and (slack == "distributed") != grid.distributed:
        grid = replace(with_slack(grid, slack == "distributed"), notes=grid.notes)
    if grid.distributed and np.count_nonzero(grid.devices.slack_weight) == 1:
        note = "Only one generator has a slack_weight, so it takes the whole balance."
        grid = replace(grid, notes=(*grid.notes, note))
    return grid


def _with_limits(grid: Grid, settings: FlowSettings) -> Grid:
    rating, voltage_limits = settings.rating, settings.voltage_limits
    max_loading, emergency_rating = settings.max_loading, settings.emergency_rating
    branches, buses, notes = grid.branches.copy(), grid.buses, list[str]()
    if rating is not None:
        if rating not in RATED_BY:
            raise InputError(f"The rating must be {' or '.join(RATED_BY)}: {rating!r}.")
        branches["by_current"] = rating == "current"
    if voltage_limits is not None:
        if np.shape(voltage_limits) != (2,) or not 0 <= voltage_limits[0] < voltage_limits[1] <= 2:
            raise InputError(f"Voltage limits are per unit, such as 0.9 1.1: {voltage_limits}.")
        buses = buses.assign(min_vm_pu=float(voltage_limits[0]), max_vm_pu=float(voltage_limits[1]))
    if max_loading is not None:
        max_loading = _percent(max_loading, "The highest loading must be")
        branches["limit_percent"] = max_loading
    is_rated = np.isfinite(branches[RATINGS].to_numpy(float)).any(axis=1)
    if str(emergency_rating).upper() in ("B", "C"):
        own = (
            branches[f"limit_{str(emergency_rating).lower()}_percent"] * (max_loading or 100) / 100
        )
        if own[is_rated].isna().all():
            raise InputError(
                f"No branch has an emergency rating {emergency_rating}. "
                "Give a percentage of the normal rating instead, such as 120."
            )
        if lacking := branches.index[is_rated & grid.live & own.isna()].tolist():
            notes.append(f"No emergency rating, so the normal one holds: {some_of(lacking)}.")
        branches["outage_limit_percent"] = own.fillna(branches.limit_percent)
    elif emergency_rating is not None:
        subject = "The emergency rating must be B, C or"
        branches["outage_limit_percent"] = _percent(emergency_rating, subject)
    if grid.live.any() and not is_rated.any():
        notes.append("No branch has a rating, so no loading is checked.")
    return replace(grid, branches=branches, buses=buses, notes=(*grid.notes, *notes))


def _percent(value: object, subject: str) -> float:
    """0.8 is more likely a share than a limit of 0.8%."""
    text = str(value).removesuffix("%").strip()
    is_number = isinstance(value, Real) or text.replace(".", "", 1).isdecimal()
    if isinstance(value, bool) or not is_number or not 2 < float(text) < np.inf:
        raise InputError(f"{subject} a percentage above 2, such as 90: {value!r}.")
    return float(text)
