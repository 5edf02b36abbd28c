"""Loads, generators, compensators and converters, as pypowsybl's load flow treats them."""

from functools import partial

import numpy as np
import pandas as pd

from dss_tf.errors import InputError, some_of
from dss_tf.power.model.grid import NOWHERE, DcLine, Stepped, device_table, joined, require
from dss_tf.power.model.wiring import dc_terminals
from dss_tf.power.read.pandapower_branches import look_up
from dss_tf.power.read.powsybl.model import BASE_MVA, Model

LARGEST_PLAUSIBLE = 10_000  # MW or Mvar. Files write more for "unlimited".


def read_devices(model: Model) -> tuple[pd.DataFrame, tuple[DcLine, ...]]:
    tables = model.tables
    loads, batteries, buses = tables["loads"], tables["batteries"], tables["bus_breaker_view_buses"]
    own = buses[(buses.fictitious_p0.fillna(0) != 0) | (buses.fictitious_q0.fillna(0) != 0)]
    require(own.id.isna(), "bus " + own.id.astype(str), "a fictitious injection is not supported")
    parts = [
        _table(model, "load", loads, is_load=True, sign=-1.0, p_mw=loads.p0, q_mvar=loads.q0),
        _generators(model),
        _table(model, "storage", batteries, p_mw=batteries.target_p, **_control(model, batteries)),
        _compensators(model),
        _boundaries(model),
    ]
    terminals, dc_lines = _dc_lines(model)
    return joined([*parts, *terminals]), dc_lines


def _table(model: Model, kind: str, table: pd.DataFrame, **columns: object) -> pd.DataFrame:
    points, _, is_on = model.terminals(table)
    own = {"name": table["name"], "node": points, "in_service": is_on} | columns
    return device_table(kind, table.id.to_numpy(), **own)


def _control(
    model: Model, table: pd.DataFrame, allowed: np.ndarray | bool = True
) -> dict[str, np.ndarray]:
    """A device holds the voltage of its own bus or of another, or else gives a fixed Q."""
    holds = table.regulating.astype(bool) & (table.regulation_mode == "VOLTAGE") & allowed
    points, kv, _ = model.terminals(table)
    there = model.buses.index.get_indexer(table.get("regulated_bus_breaker_bus_id", table.id))
    is_remote = holds & (there >= 0) & (there != points)
    target = table.regulation_value.where(
        is_remote | table.local_target_v.isna(), table.local_target_v
    )
    low, high = (table.get(f"{x}_q_at_target_p", np.nan + 0 * kv) for x in ("min", "max"))
    return {
        "vm_pu": np.where(holds, target / np.where(is_remote, model.kv[there], kv), np.nan),
        "q_mvar": np.where(holds, 0, table.target_q.fillna(0)),
        "regulated_bus": np.where(is_remote, there, NOWHERE),
        "min_q_mvar": np.where(holds & (low > -1e30), low, -np.inf),
        "max_q_mvar": np.where(holds & (high < 1e30), high, np.inf),
    }


def _generators(model: Model) -> pd.DataFrame:
    own = model.tables["generators"]
    priorities = model.tables["referencePriorities"].set_index("id").priority
    own = own.assign(
        is_named=own.bus_id.isin(model.tables["slackTerminal"].bus_id),
        rank=-own.id.map(priorities[priorities > 0]).fillna(np.inf),
    )
    is_stopped = (own.target_p == 0) & (own.min_p > 0) & ~own.condenser.astype(bool)
    is_stopped &= ~own.is_named & np.isinf(own["rank"])  # A slack's schedule says nothing.
    if len(idle := own.id[is_stopped & own.voltage_regulator_on & own.connected]):
        note = "At 0 MW and below their minimum, and so holding no voltage, as in pypowsybl"
        model.notes.append(f"{note}: {some_of(idle.tolist())}.")
    control = _control(model, own, ~is_stopped.to_numpy())
    is_slack = _slacks(model, own, np.isfinite(control["vm_pu"]) & own.connected.to_numpy(bool))
    takes_part = (own.target_p != 0) & (own.max_p > 0) & (own.max_p <= LARGEST_PLAUSIBLE)
    return _table(
        model,
        "gen",
        own,
        p_mw=np.where(is_slack, 0, own.target_p),
        scheduled_mw=np.where(is_slack, own.target_p, 0),
        va_degree=np.where(is_slack, 0, np.nan),
        slack_weight=np.where(takes_part, own.max_p, 0),
        min_p_mw=own.min_p,
        max_p_mw=own.max_p,
        q_weight=_reactive_weights(model, own, control["regulated_bus"]),
        **control,
    )


def _reactive_weights(model: Model, own: pd.DataFrame, there: np.ndarray) -> np.ndarray:
    """Those that hold one bus share by the file's percentages, by their ranges, or equally."""
    points = model.tables["reactive_capability_curve_points"]
    widest = (points.max_q - points.min_q).groupby(points.id).max()
    ranges = (own.max_q - own.min_q).fillna(own.id.map(widest)).astype(float)
    given = own.id.map(
        model.tables["coordinatedReactiveControl"].set_index("generator_id").q_percent
    )
    groups = np.where(there == NOWHERE, model.terminals(own)[0], there)
    weights, is_idle = np.ones(len(own)), ~(own.voltage_regulator_on & own.connected).astype(bool)
    for values, valid in ((ranges, ranges.between(1, LARGEST_PLAUSIBLE)), (given, given > 0)):
        weights = np.where(
            valid & (valid | is_idle).groupby(groups).transform("all"), values, weights
        )
    return weights.astype(float)


def _slacks(model: Model, own: pd.DataFrame, holds: np.ndarray) -> np.ndarray:
    """The file's choice for each synchronous part, or else the main grid's largest generator."""
    buses = model.tables["bus_breaker_view_buses"].iloc[model.terminals(own)[0]]
    units = own.assign(
        part=buses.synchronous_component.to_numpy(),
        is_main=buses.connected_component.to_numpy() == 0,
    )[holds]
    units = units[units.is_main | units.is_named]
    chosen = units.sort_values(["is_named", "rank", "max_p"], ascending=False, kind="stable")
    chosen = chosen.drop_duplicates("part")
    if chosen.empty:
        raise InputError("The grid has no slack: no generator in service holds a voltage.")
    if len(guessed := chosen.id[~chosen.is_named & np.isinf(chosen["rank"])]):
        note = "The file names no generator as its slack, so the largest is"
        model.notes.append(f"{note}: gen {some_of(guessed.tolist())}.")
    return own.id.isin(chosen.id).to_numpy()


def _compensators(model: Model) -> pd.DataFrame:
    own = model.tables["static_var_compensators"]
    control, square = _control(model, own), model.terminals(own)[1] ** 2
    holds = np.isfinite(control["vm_pu"])
    control["q_mvar"] = np.where(own.regulating.astype(bool), -control["q_mvar"], 0)
    square = square * control["vm_pu"] ** 2  # Its limits are of susceptance.
    control["min_q_mvar"] = np.where(holds, own.b_min * square, -np.inf)
    control["max_q_mvar"] = np.where(holds, own.b_max * square, np.inf)
    return _table(model, "svc", own, **control)


def _boundaries(model: Model) -> pd.DataFrame:
    """What the neighbour takes at the far end of a boundary line that has no other half."""
    own = model.tables["boundary_lines"]
    made = model.tables["boundary_lines_generation"].set_index("id").reindex(own.id)
    holds, kv = (made.voltage_regulator_on == 1).to_numpy(), model.terminals(own)[1]
    return _table(
        model,
        "boundary",
        own,
        node=model.boundaries,
        in_service=~own.paired.to_numpy(bool) & own.connected.to_numpy(bool),
        is_load=True,
        sign=-1.0,
        p_mw=own.p0 - made.target_p.fillna(0).to_numpy(float),
        q_mvar=own.q0 - np.where(holds, 0, made.target_q.fillna(0)),
        vm_pu=np.where(holds, made.target_v / kv, np.nan),
    )


def _dc_lines(model: Model) -> tuple[list[pd.DataFrame], tuple[DcLine, ...]]:
    """From the rectifier to the inverter."""
    tables = model.tables
    if (own := tables["hvdc_lines"]).empty:
        return [], ()
    droops = tables["hvdcAngleDroopActivePowerControl"]
    emulated = own.id.isin(droops.id[droops.enabled.astype(bool)])
    require(~emulated, "dcline " + own.id, "the emulation of an AC line is not supported")
    sources, currents = tables["vsc_converter_stations"], tables["lcc_converter_stations"]
    parts = (
        _table(model, "", sources, **_control(model, sources), tangent=0.0),
        # A thyristor converter draws Q, whichever sign the file gives its power factor.
        _table(model, "", currents, tangent=np.tan(np.arccos(abs(currents.power_factor)))),
    )
    stations = joined(parts).set_index("id")
    stations["kept"] = 1 - np.r_[sources.loss_factor, currents.loss_factor] / 100
    ids = own[["converter_station1_id", "converter_station2_id"]].to_numpy()
    ids = np.where(
        own.converters_mode.str.startswith("SIDE_1_RECT").values[:, None], ids, ids[:, ::-1]
    )
    ends = {key: x.to_numpy().reshape(-1, 2) for key, x in stations.loc[ids.ravel()].items()}
    rectifier, inverter = ends["kept"].T
    share, sent = rectifier * inverter, own.target_p.to_numpy(float)
    resistance = inverter * (rectifier / own.nominal_v) ** 2 * own.r
    needed = 2 * sent / (share + np.sqrt(share**2 - 4 * resistance * sent))  # To deliver as much.
    sent = np.where(own.get("is_delivered", False), needed, sent)
    by_end = [map(tuple, ends[x]) for x in ("q_mvar", "tangent")]
    lines = tuple(
        DcLine(power, 0.0, 1 - kept, True, ohms, fixed, tangents)
        for power, kept, ohms, fixed, tangents in zip(sent, share, resistance, *by_end, strict=True)
    )
    used = ("node", "in_service", "vm_pu", "min_q_mvar", "max_q_mvar", "regulated_bus")
    columns = {key: ends[key] for key in used} | {"name": own[["name"]].to_numpy()}
    return [dc_terminals(lines, own.id.to_numpy(), **columns)], lines


def read_banks(model: Model) -> tuple[Stepped, ...]:
    own = model.tables["shunt_compensators"]
    even = model.tables["linear_shunt_compensator_sections"].set_index("id").fillna(0)
    uneven, banks = model.tables["non_linear_shunt_compensator_sections"], []
    for row, point, kv, is_on in zip(own.to_dict("records"), *model.terminals(own), strict=True):
        number, scale = row["id"], kv**2 / BASE_MVA
        if number in even.index:
            each = complex(even.g_per_section[number], even.b_per_section[number])
            admittance = partial(np.multiply, each * scale)
        else:
            steps = uneven[uneven.id == number].sort_values("section")
            values = np.r_[0, steps.g.fillna(0) + 1j * steps.b] * scale
            if np.isfinite(present := row.get("present_b", np.nan)):
                values[row["section_count"]] = 1j * present * scale
            admittance = partial(look_up, np.arange(len(values), dtype=float), values)
        span = float(row["section_count"]), 0, row["max_section_count"]
        banks.append(Stepped("shunt", number, row["name"], (point,), *span, admittance, is_on))
    return tuple(banks)
