"""A `Grid` from a pandapower net, as `runpp` would read it."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dss_tf.errors import InputError
from dss_tf.power.model import grid as grids
from dss_tf.power.model.grid import BOTH, MIX, NOWHERE, DcLine, Grid, Stepped, device_table, require
from dss_tf.power.model.wiring import dc_terminals
from dss_tf.power.read import pandapower_branches as models
from dss_tf.power.read.pandapower_checks import (
    INJECTIONS,
    PHASES,
    check_net,
    flag,
    labels_of,
    names_of,
    numbers,
    option,
)
from dss_tf.power.read.pandapower_controls import tap_controls

SWITCHED = {
    "l": ("line", "from", "to"),
    "t": ("trafo", "hv", "lv"),
    "t3": ("trafo3w", "hv", "mv", "lv"),
}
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


class Tables(dict):
    """A net's tables and settings, by key or by attribute."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"it has no {name}")
        return self[name]


def layout_of_net(original: Any, name: str) -> Grid:
    try:
        grids.bus_table(original.bus.index)  # Too many are refused at once.
        own = {key: x for key, x in original.items() if not key.startswith(("_", "res_"))}
        net = Tables({k: x.copy() if isinstance(x, pd.DataFrame) else x for k, x in own.items()})
        with np.errstate(all="ignore"):  # `connect` names an element that has no admittance.
            return _layout(net, name, check_net(net))
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise InputError(f"This net cannot be modelled: {type(error).__name__}: {error}") from error


def _layout(net: Any, name: str, notes: tuple[str, ...]) -> Grid:
    limits = {x: numbers(net.bus, x) for x in ("min_vm_pu", "max_vm_pu")}
    ids, is_on = net.bus.index.to_numpy(np.int64), flag(net.bus, "in_service")
    buses = grids.bus_table(ids, name=names_of(net.bus), **limits, in_service=is_on)
    sources = len(buses) + np.arange(len(net.xward))
    stars = len(buses) + len(sources) + np.arange(len(net.trafo3w))
    has_impedance = (net.switch.et == "b").to_numpy() & (numbers(net.switch, "z_ohm") > 0)
    parts = [models.lines(net)]
    parts += [models.transformers(net, x, stars) for x in ("trafo", "trafo3w") if len(net[x])]
    parts += [models.impedances(net)] if len(net.impedance) else []
    parts += [models.xwards(net, sources)] if len(sources) else []
    parts += [models.switches(net, net.switch[has_impedance])] if has_impedance.any() else []
    branches, taps = _branches(net, parts)

    kinds = [kind for kind in ("ext_grid", "gen", *INJECTIONS) if len(net[kind])]
    tables = [_devices(net, kind) for kind in kinds]
    if len(sources):
        on, setpoints = flag(net.xward, "in_service"), numbers(net.xward, "vm_pu", 0.0)
        ids = net.xward.index.to_numpy()
        tables.append(
            device_table("xward source", ids, node=sources, in_service=on, vm_pu=setpoints)
        )
    terminals, dc_lines = _dc_lines(net)
    devices = pd.concat([*tables, *terminals])
    banks = [
        x for kind in ("shunt", "ward", "xward") if len(net[kind]) for x in models.banks(net, kind)
    ]
    return Grid(
        name,
        float(net.sn_mva),
        buses,
        branches,
        np.concatenate([part.admittances for part in parts]),
        np.r_[np.zeros(len(buses) + len(sources), complex), models.star_shunts(net)],
        devices,
        q_limits=bool(net.user_pf_options.get("enforce_q_lims")),
        notes=notes,
        source=net,
        shares_q=True,
        switches=_switches(net, net.switch[~has_impedance], branches),
        banks=tuple(banks),
        taps=taps,
        tap_controls=tap_controls(net, taps),
        dc_lines=dc_lines,
        distributed=bool(option(net, "distributed_slack")),
        pools_loads=bool(devices[MIX].to_numpy().any()),
    )


def _branches(net: Any, parts: list[models.Branches]) -> tuple[pd.DataFrame, tuple[Stepped, ...]]:
    """In the order of pandapower's case, with the ratings that its `loading_percent` uses."""
    tables, taps, first = [], list[Stepped](), 0
    for part in parts:
        table, copies = part.table, 3 if part.kind == "trafo3w" else 1
        limit, emergency = (numbers(table, f"max_loading_percent{x}") for x in ("", "_nminus1"))
        by_element = {
            "id": table.index.to_numpy(np.int64),
            "name": names_of(table),
            "limit_percent": np.where(limit > 0, limit, 100),
            "limit_b_percent": np.where(emergency > 0, emergency, np.nan),
            "limit_c_percent": np.where(emergency > 0, emergency, np.nan),
            "in_service": flag(table, "closed" if part.kind == "switch" else "in_service"),
            "circuits": numbers(table, "parallel", 1.0).astype(int),
        }
        ratings = np.where(part.ratings > 0, part.ratings / net.sn_mva, np.inf)
        columns = {
            "kind": part.kind,
            **{key: np.tile(values, copies) for key, values in by_element.items()},
            "by_current": "trafo" not in part.kind or option(net, "trafo_loading") == "current",
            "from_rating": ratings[:, 0],
            "to_rating": ratings[:, 1],
            "from_node": part.points[:, 0],
            "to_node": part.points[:, 1],
            "shift": part.shifts,
            "stays_live": part.kind == "line",
        }
        tables.append(pd.DataFrame(columns, pd.Index(models.branch_labels(part), dtype=object)))
        taps += [x._replace(places=tuple(first + row for row in x.places)) for x in part.taps]
        first += len(part.points)
    return grids.joined(tables), tuple(taps)


def _switches(net: Any, table: pd.DataFrame, branches: pd.DataFrame) -> pd.DataFrame:
    buses, elements, codes = (table[x].to_numpy() for x in ("bus", "element", "et"))
    rows, sides = np.full(len(table), -1), np.zeros(len(table), int)
    for code, (kind, *ends) in SWITCHED.items():
        if not (own := codes == code).any():
            continue
        places = net[kind].index.get_indexer(elements[own])
        is_at = net[kind][[f"{end}_bus" for end in ends]].to_numpy()[places] == buses[own, None]
        require(is_at.any(axis=1), labels_of("switch", table[own]), f"its {kind} is not at its bus")
        end = is_at.argmax(axis=1)
        winding = end * len(net[kind]) * (kind == "trafo3w")
        rows[own], sides[own] = (branches.kind == kind).argmax() + winding + places, end > 0
    return grids.switch_table(
        table.index.to_numpy(np.int64),
        name=names_of(table),
        closed=flag(table, "closed"),
        point=net.bus.index.get_indexer(buses),
        other=np.where(codes == "b", net.bus.index.get_indexer(elements), NOWHERE),
        branch=rows,
        side=BOTH if option(net, "neglect_open_switch_branches") else sides,
    )


def _devices(net: Any, kind: str) -> pd.DataFrame:
    """A blank setpoint is 0, which is refused if a scenario puts the device in service."""
    table, get, counts = net[kind], partial(numbers, net[kind]), models.has_angles(net)
    if kind == "ext_grid":
        setpoints = np.nan_to_num(get("vm_pu") + 0 * get("va_degree"))
        columns = {"vm_pu": setpoints, "va_degree": get("va_degree", 0.0) * counts}
    elif kind == "gen":
        # A slack gen has the angle of an ext_grid on its bus, or else 0.
        feeds, is_slack = net.ext_grid[flag(net.ext_grid, "in_service")], flag(table, "slack")
        angles = dict(zip(feeds.bus, numbers(feeds, "va_degree") * counts, strict=True))
        columns = {
            "p_mw": np.where(is_slack, 0, get("p_mw")),
            "scheduled_mw": np.where(is_slack, get("p_mw", 0.0), 0),
            "vm_pu": get("vm_pu", 0.0),
            "va_degree": np.where(is_slack, [angles.get(bus, 0.0) for bus in table.bus], np.nan),
        }
    elif kind == "motor":
        active = get("pn_mech_mw") * get("loading_percent") / get("efficiency_percent")
        columns = {"p_mw": active, "q_mvar": abs(active) * np.sqrt(1 / get("cos_phi") ** 2 - 1)}
    elif kind in ("ward", "xward"):
        columns = {"p_mw": get("ps_mw"), "q_mvar": get("qs_mvar")}
    elif kind in PHASES:
        columns = {
            f"{power}_{unit}": np.sum([get(f"{power}_{phase}_{unit}") for phase in "abc"], axis=0)
            for power, unit in (("p", "mw"), ("q", "mvar"))
        }
    else:
        columns = {"p_mw": get("p_mw"), "q_mvar": get("q_mvar")}
    if kind in ("ext_grid", "gen", "sgen"):  # A capability curve is marked by limits that are NaN.
        curved, margin = flag(table, "reactive_capability_curve"), _margin(net) * (kind == "gen")
        columns["min_q_mvar"] = np.where(curved, np.nan, get("min_q_mvar", -np.inf) - margin)
        columns["max_q_mvar"] = np.where(curved, np.nan, get("max_q_mvar", np.inf) + margin)
        columns |= {"min_p_mw": get("min_p_mw", -np.inf), "max_p_mw": get("max_p_mw", np.inf)}
    if kind in ("ext_grid", "gen", "xward"):
        columns["slack_weight"] = get("slack_weight", float(kind == "ext_grid"))
    if kind == "load" and option(net, "voltage_depend_loads"):
        columns |= {name: get(f"{name}_percent", 0.0) / 100 for name in MIX}
    if kind not in ("ext_grid", "ward", "xward"):
        columns["scaling"] = get("scaling")
    produces = kind.endswith(("gen", "ext_grid"))
    return device_table(
        kind,
        table.index.to_numpy(),
        name=names_of(table),
        node=net.bus.index.get_indexer(table.bus),
        in_service=flag(table, "in_service"),
        is_load=not produces and kind != "storage",
        sign=1.0 if produces else -1.0,
        **columns,
    )


def _margin(net: Any) -> float:
    return net.user_pf_options.get("delta", option(net, "delta_q"))


def _dc_lines(net: Any) -> tuple[list[pd.DataFrame], tuple[DcLine, ...]]:
    def both(pattern: str, default: float) -> np.ndarray:
        return np.transpose([numbers(table, pattern.format(x), default) for x in ("from", "to")])

    if (table := net.dcline).empty:
        return [], ()
    rows = table[["p_mw", "loss_mw", "loss_percent"]].to_numpy(float)
    lines = tuple(DcLine(sent, fixed, percent / 100) for sent, fixed, percent in rows)
    terminals = dc_terminals(
        lines,
        table.index.to_numpy(),
        name=names_of(table)[:, None],
        node=models.ends_of(net, table, "from_bus", "to_bus")[0],
        in_service=flag(table, "in_service")[:, None],
        vm_pu=both("vm_{}_pu", 0.0),
        min_q_mvar=both("min_q_{}_mvar", -np.inf) - _margin(net),
        max_q_mvar=both("max_q_{}_mvar", np.inf) + _margin(net),
    )
    return [terminals], lines
