"""What a pandapower net must not hold, and what its owner should know about how it is read."""

import re
from typing import Any

import numpy as np
import pandas as pd

from dss_tf.errors import InputError, some_of
from dss_tf.power.model.grid import require

LARGEST_ID = 100_000_000  # pandapower allocates arrays as long as the largest id.
PHASES = ("asymmetric_load", "asymmetric_sgen")
INJECTIONS = ("load", "sgen", "storage", "motor", "ward", "xward", *PHASES)
BRANCHES = ("line", "trafo", "trafo3w", "impedance")
SUPPORTED = ("bus", "switch", "shunt", "gen", "ext_grid", "dcline", *INJECTIONS, *BRANCHES)
BUS_COLUMNS = ("bus", "from_bus", "to_bus", "hv_bus", "mv_bus", "lv_bus")
REFUSED_OPTIONS = ("tdpf", "enforce_p_lims")
DEFAULT_OPTIONS = {
    "trafo_model": "t",
    "trafo3w_losses": "hv",
    "switch_rx_ratio": 2,
    "consider_line_temperature": False,
    "neglect_open_switch_branches": False,
    "calculate_voltage_angles": True,
    "trafo_loading": "current",
    "delta_q": 0,
    "voltage_depend_loads": True,
    "distributed_slack": False,
}
MODEL_OPTIONS = [*DEFAULT_OPTIONS, "delta", "run_control"]
CHOICES = {"trafo_model": ("t", "pi"), "trafo_loading": ("current", "power")}
# These are read elsewhere, or only steer pandapower's own iteration.
OTHER_OPTIONS = re.compile(
    r"enforce_q_lims|algorithm|init.*|max_iteration|tolerance_mva|numba|"
    r"check_connectivity|lightsim2grid|recycle|use_umfpack|permc_spec|v_debug|only_v_results|tdpf.*"
)
NEEDED = {  # The columns that an element in service cannot leave blank.
    "ext_grid": r"vm_pu|va_degree",
    "gen": r"vm_pu",
    "dcline": r"p_mw|loss_percent|loss_mw|vm_(from|to)_pu",
    "xward": r"vm_pu|[rx]_ohm",
    "line": r"length_km|[rx]_ohm_per_km|c_nf_per_km|g_us_per_km",
    "trafo": r"sn_mva|vn_.v_kv|vkr?_percent|pfe_kw|i0_percent|shift_degree",
    "trafo3w": r"sn_.v_mva|vn_.v_kv|vkr?_.v_percent|pfe_kw|i0_percent|shift_.v_degree",
    "impedance": r"[rx](ft|tf)_pu|sn_mva",
}
TAP_CHANGERS = ("Ratio", "Symmetrical", "Ideal")


def labels_of(kind: str, table: pd.DataFrame) -> list[str]:
    return [f"{kind} {number}" for number in table.index]


def flag(table: pd.DataFrame, column: str) -> np.ndarray:
    return numbers(table, column, 0.0) != 0


def numbers(table: pd.DataFrame, column: str, default: float = np.nan) -> np.ndarray:
    if column not in table:
        return np.full(len(table), default)
    values = table[column].to_numpy()
    values = np.where(pd.isna(values), default, values) if values.dtype.kind in "Of" else values
    return values.astype(float)


def names_of(table: pd.DataFrame) -> np.ndarray:
    names = table["name"].to_numpy(object)
    return np.array(list(map(str, np.where(pd.isna(names), "", names))), object)


def option(net: Any, name: str) -> Any:
    """The net's saved options count as they would in `runpp`."""
    return net.user_pf_options.get(name, DEFAULT_OPTIONS[name])


def check_net(net: Any) -> tuple[str, ...]:
    """Returns the notes."""
    _refuse_unsupported(net)
    _check_references(net)
    _check_parameters(net)
    return (*_option_notes(net.user_pf_options), *_tap_notes(net))


def _refuse_unsupported(net: Any) -> None:
    """An element is any row with an `in_service` flag, whatever its table."""
    for kind, table in list(net.items()):
        is_known = kind in (*SUPPORTED, "controller")
        if isinstance(table, pd.DataFrame) and "in_service" in table and not is_known:
            fault = "not supported. Take it out of service to study the grid without it"
            require(~flag(table, "in_service"), labels_of(kind, table), fault)
    for kind in ("trafo", "trafo3w"):
        require(
            ~flag(net[kind], "tap_dependent_impedance"),
            labels_of(kind, net[kind]),
            "tap_dependent_impedance is not supported. Use a tap_dependency_table",
        )
    for name in REFUSED_OPTIONS:
        if net.user_pf_options.get(name):
            raise InputError(f"The net's user_pf_options ask for {name}, which is not supported.")
    for name, choices in CHOICES.items():
        if option(net, name) not in choices:
            raise InputError(f"The net's option {name} must be {' or '.join(choices)}.")
    if not net.ext_grid.in_service.any() and not (net.gen.in_service & net.gen.slack).any():
        raise InputError(
            "The grid has no slack in service: no ext_grid, and no gen with slack=True."
        )


def _check_references(net: Any) -> None:
    for kind in (kind for kind in SUPPORTED if len(net[kind])):
        table, labels = net[kind], labels_of(kind, net[kind])
        require(~table.index.duplicated(), labels, "the id is used twice")
        fits = (table.index >= 0) & (table.index <= LARGEST_ID)
        require(fits, labels, f"an id must be from 0 to {LARGEST_ID:,}")
        for column in table.columns.intersection(BUS_COLUMNS):
            require(table[column].isin(net.bus.index), labels, f"its {column} does not exist")
    require(net.bus.vn_kv > 0, labels_of("bus", net.bus), "vn_kv must be positive")
    for code, kind in {"b": "bus", "l": "line", "t": "trafo", "t3": "trafo3w"}.items():
        known = (net.switch.et != code) | net.switch.element.isin(net[kind].index)
        require(known, labels_of("switch", net.switch), f"its {kind} does not exist")
    fault = "et must be b, l, t or t3"
    require(net.switch.et.isin(["b", "l", "t", "t3"]), labels_of("switch", net.switch), fault)


def _check_parameters(net: Any) -> None:
    for kind, pattern in NEEDED.items():
        table = net[kind]
        if table.empty:
            continue
        is_off, labels = ~flag(table, "in_service"), labels_of(kind, table)
        for column in filter(re.compile(pattern).fullmatch, table.columns):
            require(np.isfinite(numbers(table, column)) | is_off, labels, f"{column} is missing")
    for power in "pq":
        total = sum(numbers(net.load, f"const_{x}_{power}_percent", 0.0) for x in "zi")
        fault = f"const_z_{power}_percent and const_i_{power}_percent add up to more than 100"
        require(total <= 100, labels_of("load", net.load), fault)
    fault = "df must be positive"
    require(numbers(net.trafo, "df", 1.0) > 0, labels_of("trafo", net.trafo), fault)


def _option_notes(options: dict[str, Any]) -> list[str]:
    known = (*MODEL_OPTIONS, *REFUSED_OPTIONS)
    unused = [key for key in options if key not in known and not OTHER_OPTIONS.fullmatch(key)]
    notes = [f"The net's user_pf_options hold {some_of(unused)}, which is not used."] * bool(unused)
    if options.get("enforce_q_lims") == 2:
        notes.append("enforce_q_lims=2 is read as True: generators reach their limits together.")
    return notes


def _tap_notes(net: Any) -> list[str]:
    notes = []
    for kind, tap in (("trafo", "tap"), ("trafo", "tap2"), ("trafo3w", "tap")):
        if net[kind].empty or f"{tap}_pos" not in net[kind]:
            continue
        names = ["pos", "neutral", "changer_type", "side", "step_percent", "step_degree"]
        taps = net[kind].reindex(columns=[f"{tap}_{x}" for x in names]).set_axis(names, axis=1)
        is_set = (taps.pos.astype(float) - taps.neutral.astype(float).fillna(0)).abs() > 0
        is_set &= flag(net[kind], "in_service") & ~flag(net[kind], f"{tap}_dependency_table")
        lacks = {
            "changer_type": ~taps.changer_type.isin(TAP_CHANGERS),
            "side": ~taps.side.isin(["hv", "mv", "lv"]),
            "neutral": taps.neutral.isna(),
            "step_percent": taps.step_percent.isna() & taps.step_degree.isna(),
            "step_degree": taps.step_degree.isna() & flag(net[kind], "tap_at_star_point"),
        }
        for column, is_lacking in lacks.items():
            if len(idle := taps[is_set & is_lacking]):
                notes.append(
                    f"{some_of(labels_of(kind, idle))}: {tap}_pos is ignored, as in pandapower, "
                    f"because there is no valid {tap}_{column}."
                )
            is_set &= ~is_lacking
    return notes
