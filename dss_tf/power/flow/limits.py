"""The limits that a power flow is judged by, and what one batch does to them."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from dss_tf.power.flow.severity import HIGH, LOW, scan
from dss_tf.power.model.grid import Grid

VIOLATIONS = {  # For each quantity, below and above.
    "loading_percent": ("", "overload"),
    "vm_pu": ("undervoltage", "overvoltage"),
    "q_mvar": ("q_below_min", "q_above_max"),
    "p_mw": ("p_below_min", "p_above_max"),
}
VOLTAGE_SCALE = 0.1  # Per unit past a limit that ranks with an overload of 100%.
# An optimum sits on its limits, to a tolerance. So little past one is no violation:
SEVERITY_MARGIN, POWER_MARGIN = 1e-4, 1e-5  # The second is per unit, for a unit's power.
# `scenario` and `outage` hold a case's row of its batch, until the study numbers them.
_PLACE = [("scenario", "i4"), ("outage", "i4"), ("value", "f8"), ("limit", "f8")]
BREACH = np.dtype([*_PLACE, ("excess", "f8"), ("check", "i4"), ("side", "i1"), ("is_new", "?")])
PEAK = np.dtype([*_PLACE, ("excess", "f8"), ("severity", "f8"), ("intact_value", "f8")])


class Limits:
    """A *check* is one quantity of one element: each loading, each voltage, each unit's Q and P.

    Its *severity* is 1 at a limit, and 2 at one of its `scales` beyond. Arrays are by state
    (intact, or after an outage), side and check, in that order.
    """

    def __init__(self, grid: Grid, units: pd.Index, balancing: pd.Index, tol: float) -> None:
        """The solve decides the Q of the `units`, and the P of those that are `balancing`."""
        branches, buses = grid.branches[grid.branches.kind != "xward"], grid.buses
        devices = grid.devices.loc[units]
        active = devices[["min_p_mw", "max_p_mw"]][units.isin(balancing)].reindex(units)
        low_vm = buses.min_vm_pu.where(buses.min_vm_pu > 0)
        high_vm = buses.max_vm_pu.where(buses.max_vm_pu != 2)  # 2 means none.
        normal = branches.limit_percent
        lows = np.concatenate([normal * np.nan, low_vm, devices.min_q_mvar, active.min_p_mw])
        limits = [
            (lows, np.concatenate([own, high_vm, devices.max_q_mvar, active.max_p_mw]))
            for own in (normal, branches.get("outage_limit_percent", normal))
        ]
        self.limits = np.where(np.isfinite(own := np.array(limits, float)), own, np.nan)

        tables = branches, buses.set_axis("bus " + buses.index.astype(str)), devices, devices
        kinds = np.repeat(np.arange(len(tables)), list(map(len, tables)))
        self.elements = pd.Categorical(np.concatenate([table.index for table in tables]))
        self.names = pd.Categorical(np.concatenate([table["name"] for table in tables]))
        self.quantities = np.array(list(VIOLATIONS), object)[kinds]
        self.violations = pd.Categorical(np.array(list(VIOLATIONS.values()))[kinds].T.ravel())
        self.is_bus, self.is_unit = kinds == 1, kinds > 1

        self.sizes = np.fmax.reduce(abs(self.limits), axis=1)  # A unit's limit may be 0.
        self.sizes[self.sizes == 0] = 1
        self.scales = np.where(self.is_bus, VOLTAGE_SCALE, self.sizes)
        power = max(POWER_MARGIN, 10 * tol) * grid.base_mva * self.is_unit / self.scales[0]
        margins = np.maximum(SEVERITY_MARGIN, power)
        self.thresholds = np.where(np.isnan(self.limits[0]), np.inf, 1 + margins)
        # A bus with no limit is still ranked, as if it had these.
        self.bounds = np.where(self.is_bus & np.isnan(self.limits), [[0.9], [1.1]], self.limits)

    def notes(self, voltages: Callable[[], np.ndarray]) -> list[str]:
        """The study's `voltages` are asked for only if none is checked."""
        if np.isfinite(self.limits[0][:, self.is_bus]).any() or np.isnan(own := voltages()).all():
            return []
        return [
            "No bus has a voltage limit, so none is checked. The voltages range from "
            f"{np.nanmin(own):.3f} to {np.nanmax(own):.3f} per unit. "
            "Set limits with --voltage-limits, or voltage_limits in Python."
        ]

    def judge(
        self, values: np.ndarray, has_outage: np.ndarray, intact: np.ndarray, twins: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The breaches, by case and then check, and `[sides, checks]` of peaks.

        `twins` is each case's row of `intact`, which has the values with nothing out.
        """
        rules = self.bounds, self.scales, self.thresholds
        passed, severity, worst = scan(values, has_outage, *rules)
        before = scan(intact, np.zeros(len(intact), bool), *rules)[0]

        def records(
            kind: np.dtype, case: np.ndarray, side: np.ndarray, check: np.ndarray
        ) -> np.ndarray:
            own, state = np.empty(case.shape, kind), has_outage[case].astype(int)
            value, limit = values[case, check], self.limits[state, side, check]
            size = np.where(self.is_unit[check], self.sizes[state, check], limit)
            own["scenario"], own["outage"], own["value"], own["limit"] = case, case, value, limit
            own["excess"] = np.where(side == HIGH, 100, -100) * (value - limit) / size
            return own

        case, check = np.divmod(np.flatnonzero(passed != 0), values.shape[1])
        breaches = records(BREACH, case, side := passed[case, check] >> 1, check)
        breaches["check"], breaches["side"] = check, side
        breaches["is_new"] = before[twins[case], check] != passed[case, check]
        every = np.arange(values.shape[1])
        peaks = records(PEAK, worst, np.array([[LOW], [HIGH]]), every)
        peaks["severity"], peaks["intact_value"] = severity, intact[twins[worst], every]
        return breaches, peaks
