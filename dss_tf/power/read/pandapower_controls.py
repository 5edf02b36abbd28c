"""pandapower's controllers of taps, as `runpp(net, run_control=True)` runs them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dss_tf.errors import InputError
from dss_tf.power.model.grid import Stepped, TapControl

STEPPING, SLIDING = "DiscreteTapControl", "ContinuousTapControl"


def tap_controls(net: Any, taps: Sequence[Stepped]) -> tuple[TapControl, ...]:
    places = {(tap.kind, tap.id): at for at, tap in enumerate(taps)}
    controls: dict[int, TapControl] = {}
    table = net.controller[net.controller.in_service.astype(bool)]
    for number, stored, levels in zip(table.index, table["object"], table["level"], strict=True):
        label, fields = f"controller {number}", _fields(stored)
        if fields.get("class") not in (STEPPING, SLIDING) or np.size(levels) != 1:
            raise InputError(
                f"{label}: not supported. Only a {STEPPING} or a {SLIDING} on one level is run. "
                "Take it out of service to study the grid without it."
            )
        kind = fields.get("element") or fields.get("trafotable") or "trafo"
        ids = np.atleast_1d(fields.get("element_index", fields.get("tid", -1))).tolist()
        for at, element in enumerate(ids):
            if (tap := places.get((kind, element))) is None:
                raise InputError(f"{label}: {kind} {element} has no tap changer that works.")
            if tap in controls:
                raise InputError(f"{label}: another controller moves the tap of {kind} {element}.")
            own = {key: x[at] if np.shape(x) == (len(ids),) else x for key, x in fields.items()}
            control = _control(net, taps[tap], own)._replace(
                tap=tap, group=int(number), level=float(np.ravel(levels)[0])
            )
            ranges = [taps[tap].lowest, taps[tap].highest] * control.is_bounded
            if not np.isfinite([*control, *ranges]).all() or control.low > control.high:
                raise InputError(
                    f"{label}: its band, or the tap_min, tap_max or tap_step_percent of "
                    f"{kind} {element}, is missing or wrong."
                )
            controls[tap] = control
    fed = net.bus.index.get_indexer(net.ext_grid.bus[net.ext_grid.in_service.astype(bool)])
    return tuple(control for control in controls.values() if control.bus not in fed)


def _fields(stored: Any) -> dict[str, Any]:
    """Of a controller in memory, or of one that a file describes."""
    if not isinstance(stored, dict):
        is_known = type(stored).__module__.startswith("pandapower.control.")
        stored = vars(stored) | {"class": type(stored).__name__} if is_known else {}
    return {key: x for key, x in stored.items() if not isinstance(x, dict) and "hunting" not in key}


def _control(net: Any, tap: Stepped, fields: dict[str, Any]) -> TapControl:
    row, side = net[tap.kind].loc[tap.id], fields["side"]
    step, angle = float(row.tap_step_percent), np.nan_to_num(float(row.tap_step_degree))
    reversals = [row.tap_side == "hv", side == "hv", step < 0, np.cos(np.radians(angle)) < 0]
    bus, direction = net.bus.index.get_loc(row[f"{side}_bus"]), (-1.0) ** sum(reversals)
    if fields["class"] == STEPPING:
        low, high = (np.float64(fields[f"vm_{end}_pu"]) for end in ("lower", "upper"))
        return TapControl(0, bus, low, high, direction)
    far = "mv" if side == "mv" else "lv"
    kv = net.bus.vn_kv[row.hv_bus] / net.bus.vn_kv[row[f"{far}_bus"]]
    gain = 100 / np.float64(step * row[f"vn_{far}_kv"] / row.vn_hv_kv * kv)
    low, high = np.float64(fields["vm_set_pu"]) / (1 + fields["tol"] * np.array([1, -1]))
    return TapControl(0, bus, low, high, direction, gain, bool(fields["check_tap_bounds"]))
