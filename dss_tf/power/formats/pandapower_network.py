"""A `Network` from a pandapower net, with pandapower's own models of branches and switches."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from dss_tf.errors import InputError
from dss_tf.power.network import (
    NOWHERE,
    Network,
    check_size,
    device_table,
    require,
    supplied_part,
)

LARGEST_ID = 100_000_000  # pandapower allocates arrays as long as the largest id.
PHASES = ("asymmetric_load", "asymmetric_sgen")
INJECTIONS = ("load", "sgen", "storage", "motor", "ward", "xward", *PHASES)
BRANCHES = ("line", "trafo", "trafo3w", "impedance")
SUPPORTED = ("bus", "switch", "shunt", "gen", "ext_grid", *INJECTIONS, *BRANCHES)
BUS_COLUMNS = ("bus", "from_bus", "to_bus", "hv_bus", "mv_bus", "lv_bus")
WINDINGS = ("hv", "mv", "lv")
REFUSED_OPTIONS = ("distributed_slack", "tdpf", "enforce_p_lims", "run_control")
MODEL_OPTIONS = ["trafo_model", "trafo3w_losses", "switch_rx_ratio", "consider_line_temperature"]
MODEL_OPTIONS += ["neglect_open_switch_branches", "calculate_voltage_angles", "trafo_loading"]


@contextmanager
def quietly() -> Iterator[None]:
    """pandapower warns about its own deprecations, which a user of ours cannot act on."""
    logger = logging.getLogger("pandapower")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            yield
    finally:
        logger.setLevel(level)


def network_from_pandapower(original: Any, name: str) -> Network:
    try:
        check_size(len(original.bus))
        net = copy.deepcopy(original)
        with quietly():
            _refuse_unsupported(net)
            _check_references(net)
            return supplied_part(_convert(net, name))
    except InputError:
        raise
    except (UserWarning, ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as e:
        raise InputError(f"pandapower cannot model this net: {type(e).__name__}: {e}") from e


def _labels(kind: str, table: pd.DataFrame) -> list[str]:
    return [f"{kind} {number}" for number in table.index]


def _refuse_unsupported(net: Any) -> None:
    """An element is any row with an `in_service` flag, whatever its table."""
    for kind, table in list(net.items()):
        if isinstance(table, pd.DataFrame) and "in_service" in table and kind not in SUPPORTED:
            fault = "not supported. Take it out of service to study the grid without it"
            require(~table.in_service.astype(bool), _labels(kind, table), fault)
            net[kind] = table[:0]
    loads = net.load[net.load.in_service]
    constant = (loads.filter(regex="^const_[zi]_").fillna(0) == 0).all(axis=1)
    require(constant, _labels("load", loads), "voltage-dependent loads are not supported")
    for kind in ("trafo", "trafo3w"):
        require(
            ~_flag(net[kind], "tap_dependent_impedance"),
            _labels(kind, net[kind]),
            "tap_dependent_impedance is not supported. Use a tap_dependency_table",
        )
    for option in REFUSED_OPTIONS:
        if net.user_pf_options.get(option):
            raise InputError(f"The net's user_pf_options ask for {option}, which is not supported.")
    if not net.ext_grid.in_service.any() and not (net.gen.in_service & net.gen.slack).any():
        raise InputError(
            "The grid has no slack in service: no ext_grid, and no gen with slack=True."
        )


def _check_references(net: Any) -> None:
    for kind in SUPPORTED:
        table, labels = net[kind], _labels(kind, net[kind])
        require(~table.index.duplicated(), labels, "the id is used twice")
        fits = (table.index >= 0) & (table.index <= LARGEST_ID)
        require(fits, labels, f"an id must be from 0 to {LARGEST_ID:,}")
        for column in table.columns.intersection(BUS_COLUMNS):
            require(table[column].isin(net.bus.index), labels, f"its {column} does not exist")
    require(net.bus.vn_kv > 0, _labels("bus", net.bus), "vn_kv must be positive")
    for code, kind in {"b": "bus", "l": "line", "t": "trafo", "t3": "trafo3w"}.items():
        known = (net.switch.et != code) | net.switch.element.isin(net[kind].index)
        require(known, _labels("switch", net.switch), f"its {kind} does not exist")
    for kind, column in [("gen", "vm_pu"), ("xward", "vm_pu"), ("ext_grid", "vm_pu")]:
        given = net[kind][column].notna() | ~net[kind].in_service
        require(given, _labels(kind, net[kind]), f"{column} is missing")
    require(net.ext_grid.va_degree.notna(), _labels("ext_grid", net.ext_grid), "it has no angle")


def _flag(table: pd.DataFrame, column: str) -> np.ndarray:
    return table.get(column, pd.Series(False, table.index)).fillna(False).to_numpy(bool)


def _numbers(table: pd.DataFrame, column: str, default: float) -> np.ndarray:
    return table.get(column, pd.Series(default, table.index)).astype(float).fillna(default).values


def _names(table: pd.DataFrame) -> np.ndarray:
    return table["name"].fillna("").astype(str).to_numpy()


def _build_case(net: Any) -> dict[str, Any]:
    """What `runpp` does before it solves. The net's saved options count as they would there."""
    from pandapower.auxiliary import _init_runpp_options
    from pandapower.pd2ppc import _pd2ppc

    net.user_pf_options = {key: x for key, x in net.user_pf_options.items() if key in MODEL_OPTIONS}
    fixed = ("nr", True, "flat", 10, 1e-8, "t", "current", False, False, True, False)
    _init_runpp_options(net, *fixed, passed_parameters={}, numba=False, lightsim2grid=False)
    net._pd2ppc_lookups = dict.fromkeys(("bus", "bus_dc", "ext_grid", "gen", "branch", "branch_dc"))
    return _pd2ppc(net)[0]


def _convert(net: Any, name: str) -> Network:
    from pandapower.pypower import idx_brch, idx_bus
    from pandapower.pypower.makeYbus import branch_vectors

    q_limits = bool(net.user_pf_options.get("enforce_q_lims"))
    case = _build_case(net)
    bus, branch = case["bus"], case["branch"].real
    numbers = np.where(bus[:, idx_bus.BUS_TYPE] == idx_bus.NONE, NOWHERE, np.arange(len(bus)))

    def nodes_of(ids: Any) -> np.ndarray:
        return numbers[net._pd2ppc_lookups["bus"][np.asarray(ids, np.int64)]]

    buses = pd.DataFrame(
        {
            "name": _names(net.bus),
            "node": nodes_of(net.bus.index),
            "min_vm_pu": _numbers(net.bus, "min_vm_pu", np.nan),
            "max_vm_pu": _numbers(net.bus, "max_vm_pu", np.nan),
        },
        index=pd.Index(net.bus.index.to_numpy(np.int64), name="bus"),
    )
    ends = branch[:, [idx_brch.F_BUS, idx_brch.T_BUS]].astype(np.int64)
    branches = _branches(net, bus[ends, idx_bus.BASE_KV]).assign(
        from_node=np.where(branch[:, idx_brch.BR_STATUS] > 0, numbers[ends[:, 0]], NOWHERE),
        to_node=numbers[ends[:, 1]],
        shift=np.radians(branch[:, idx_brch.SHIFT]),
    )
    # `branch_vectors` stops at a faulty branch without naming it; `supplied_part` names it.
    sound = np.isfinite(branch[:, [idx_brch.BR_R, idx_brch.BR_X, idx_brch.BR_B, idx_brch.TAP]])
    sound = sound.all(axis=1) & branch[:, [idx_brch.BR_R, idx_brch.BR_X]].any(axis=1)
    to_to, from_from, from_to, to_from = branch_vectors(branch[sound], sound.sum())
    admittances = np.full((len(branch), 4), np.nan, complex)
    admittances[sound] = np.stack([from_from, from_to, to_from, to_to], axis=1)

    devices = [_devices(net, kind, nodes_of) for kind in ("ext_grid", "gen", *INJECTIONS)]
    if len(net.xward):
        sources = nodes_of(net._pd2ppc_lookups["aux"]["xward"])
        on, setpoints = net.xward.in_service.to_numpy(), net.xward.vm_pu.to_numpy(float)
        ids = net.xward.index.to_numpy()
        devices.append(
            device_table("xward source", ids, node=sources, in_service=on, vm_pu=setpoints)
        )
    return Network(
        name,
        float(net.sn_mva),
        buses,
        branches,
        admittances.reshape(-1, 2, 2),
        (bus[:, idx_bus.GS] + 1j * bus[:, idx_bus.BS]) / net.sn_mva,
        pd.concat([table for table in devices if len(table)]),
        q_limits=q_limits,
        source=net,
    )


def _devices(net: Any, kind: str, nodes_of: Any) -> pd.DataFrame:
    table, columns = net[kind], dict[str, Any]()
    if kind == "ext_grid":
        columns = {"vm_pu": table.vm_pu, "va_degree": table.va_degree}
    elif kind == "gen":
        # A slack gen has the angle of an ext_grid on its node, or else 0.
        feeds = net.ext_grid[net.ext_grid.in_service]
        angles = dict(zip(nodes_of(feeds.bus), feeds.va_degree, strict=True))
        angle = np.array([angles.get(node, 0.0) for node in nodes_of(table.bus)])
        columns = {"p_mw": table.p_mw.where(~table.slack, 0), "vm_pu": table.vm_pu}
        columns["va_degree"] = np.where(table.slack, angle, np.nan)
    elif kind == "motor":
        active = table.pn_mech_mw * table.loading_percent / table.efficiency_percent
        columns = {"p_mw": active, "q_mvar": abs(active) * np.sqrt(1 / table.cos_phi**2 - 1)}
    elif kind in ("ward", "xward"):
        columns = {"p_mw": table.ps_mw, "q_mvar": table.qs_mvar}
    elif kind in PHASES:
        columns = {
            f"{power}_{unit}": sum(table[f"{power}_{phase}_{unit}"] for phase in "abc")
            for power, unit in (("p", "mw"), ("q", "mvar"))
        }
    else:
        columns = {"p_mw": table.p_mw, "q_mvar": table.q_mvar}
    if kind in ("gen", "sgen"):  # A capability curve is marked by limits that are NaN.
        curved = _flag(table, "reactive_capability_curve")
        columns["min_q_mvar"] = np.where(curved, np.nan, _numbers(table, "min_q_mvar", -np.inf))
        columns["max_q_mvar"] = np.where(curved, np.nan, _numbers(table, "max_q_mvar", np.inf))
    if kind not in ("ext_grid", "ward", "xward"):
        columns["scaling"] = table.scaling
    on = table.in_service.to_numpy(bool) & net.bus.in_service.loc[table.bus].to_numpy(bool)
    produces = kind.endswith(("gen", "ext_grid"))
    return device_table(
        kind,
        table.index.to_numpy(),
        name=_names(table),
        node=np.where(on, nodes_of(table.bus), NOWHERE),
        in_service=on,
        is_load=not produces and kind != "storage",
        sign=1.0 if produces else -1.0,
        **{key: np.asarray(values, float) for key, values in columns.items()},
    )


def _branches(net: Any, kv: np.ndarray) -> pd.DataFrame:
    """In the order of pandapower's case, with the ratings that its `loading_percent` uses."""
    kinds, ids, labels, names = [], [], [], []
    ratings, by_current = np.full(kv.shape, np.inf), np.ones(len(kv), bool)
    for kind, (first, last) in net._pd2ppc_lookups["branch"].items():
        table = net.switch[net._impedance_bb_switches] if kind == "switch" else net[kind]
        for suffix in [f" {winding}" for winding in WINDINGS] if kind == "trafo3w" else [""]:
            kinds += [kind] * len(table)
            ids += table.index.tolist()
            labels += [label + suffix for label in _labels(kind, table)]
            names += _names(table).tolist()
        rated, end_kv = ratings[first:last], kv[first:last]
        if kind in ("line", "switch"):
            amps = _numbers(table, "in_ka", np.inf)
            amps = (table.max_i_ka * table.df * table.parallel).values if kind == "line" else amps
            rated[:] = np.sqrt(3) * amps.astype(float)[:, None] * end_kv
        elif kind in ("trafo", "trafo3w"):
            by_current[first:last] = net._options["trafo_loading"] == "current"
            power, nominal_kv = _transformer_ratings(kind, table)
            rated[:] = power * (end_kv / nominal_kv if by_current[first] else 1)
    ratings = np.where(ratings > 0, ratings / net.sn_mva, np.inf)
    columns = {"kind": kinds, "id": ids, "name": names, "by_current": by_current}
    columns |= {"from_rating": ratings[:, 0], "to_rating": ratings[:, 1]}
    return pd.DataFrame(columns, index=pd.Index(labels, dtype=object))


def _transformer_ratings(kind: str, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """MVA and kV at each end. A winding is rated at its terminal, and not at the star point."""
    if kind == "trafo":
        power = (table.sn_mva * table.parallel * table.df).to_numpy(float)
        return power[:, None], table[["vn_hv_kv", "vn_lv_kv"]].to_numpy(float)
    power = np.concatenate([table[f"sn_{winding}_mva"] for winding in WINDINGS])
    kv = np.concatenate([table[f"vn_{winding}_kv"] for winding in WINDINGS])
    terminal = (np.arange(len(power)) >= len(table))[:, None] == np.array([False, True])
    return np.where(terminal, power[:, None], np.inf), kv[:, None]
