"""A `Network` from a pandapower net, with pandapower's own models of branches and switches."""

import copy
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from dss_tf.errors import InputError
from dss_tf.power.formats.pandapower_checks import (
    INJECTIONS,
    MODEL_OPTIONS,
    PHASES,
    check_net,
    flag,
    labels_of,
)
from dss_tf.power.network import (
    NOWHERE,
    Network,
    check_size,
    device_table,
    supplied_part,
)

WINDINGS = ("hv", "mv", "lv")
_FILTERS = threading.RLock()  # Two threads that swapped the filters would leave them swapped.


@contextmanager
def quietly() -> Iterator[None]:
    """pandapower warns about its own deprecations, which a user of ours cannot act on."""
    logger = logging.getLogger("pandapower")
    with _FILTERS, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            logger.setLevel(level)


def network_from_pandapower(original: Any, name: str) -> Network:
    try:
        check_size(len(original.bus))
        net = copy.deepcopy(original)
        with quietly():
            notes = check_net(net)
            return supplied_part(_convert(net, name, notes))
    except InputError:
        raise
    except (UserWarning, ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as e:
        raise InputError(f"pandapower cannot model this net: {type(e).__name__}: {e}") from e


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


def _convert(net: Any, name: str, notes: tuple[str, ...]) -> Network:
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
        notes=notes,
        source=net,
        shares_q=True,
    )


def _devices(net: Any, kind: str, nodes_of: Any) -> pd.DataFrame:
    table, columns = net[kind], dict[str, Any]()
    counts = bool(net._options["calculate_voltage_angles"])  # Or else every slack is at 0°.
    if kind == "ext_grid":
        columns = {"vm_pu": table.vm_pu, "va_degree": table.va_degree * counts}
    elif kind == "gen":
        # A slack gen has the angle of an ext_grid on its node, or else 0.
        feeds = net.ext_grid[net.ext_grid.in_service]
        angles = dict(zip(nodes_of(feeds.bus), feeds.va_degree * counts, strict=True))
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
        curved = flag(table, "reactive_capability_curve")
        margin = net._options["delta"] * (kind == "gen")
        low, high = _numbers(table, "min_q_mvar", -np.inf), _numbers(table, "max_q_mvar", np.inf)
        columns["min_q_mvar"] = np.where(curved, np.nan, low - margin)
        columns["max_q_mvar"] = np.where(curved, np.nan, high + margin)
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
            labels += [label + suffix for label in labels_of(kind, table)]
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
