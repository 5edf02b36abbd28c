"""From a grid's layout and the state of its switches to the `Grid` that is solved.

A *layout* is a `Grid` whose nodes are *points*: the buses, in their order, and then the inner
points of equipment. It holds every element as if it were in service, with a flag that says
whether it is.

Its `switches` have kind, id, name, closed and point. A coupler joins that point to its `other`.
Any other switch has a `branch` and a `side`, and opens that end, or both if the side is `BOTH`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dss_tf.errors import InputError, some_of
from dss_tf.power.model import grid as grids
from dss_tf.power.model.grid import BOTH, ENDS, MIX, NOWHERE, DcLine, Grid, device_table, require

BRANCH, DEVICE, BUS, SWITCH, BANK, CIRCUIT = range(6)


class NoSlackError(InputError):
    pass


def dc_terminals(lines: Sequence[DcLine], ids: np.ndarray, **columns: np.ndarray) -> pd.DataFrame:
    """Two devices for each line. `columns` are `[lines, 1 or 2]`."""
    power = np.ravel([line.injections(np.array(line.sent_mw)) for line in lines])
    flat = {name: np.broadcast_to(x, (len(ids), 2)).ravel() for name, x in columns.items()}
    table = device_table("dcline", np.repeat(ids, 2), p_mw=power.real, q_mvar=power.imag, **flat)
    return table.set_axis(table.index + np.tile([" from", " to"], len(ids)))


def first_codes(grid: Grid) -> np.ndarray:
    """An element's *code* is its row, plus the first code of its table: BRANCH, DEVICE and so on.

    Circuit k of a branch, from 0, has the code first[CIRCUIT] + k × branches + its row.
    """
    tables = grid.branches, grid.devices, grid.buses, grid.switches, grid.banks
    return np.cumsum([0, *map(len, tables)])


def file_states(layout: Grid) -> np.ndarray:
    """By code: whether an element is in service, or closed."""
    tables = (layout.branches, layout.devices, layout.buses)
    flags = [*(table.in_service for table in tables), layout.switches.closed]
    flags.append([bank.in_service for bank in layout.banks])
    return np.concatenate([np.asarray(flag, bool) for flag in flags])


def as_in_file(layout: Grid) -> Grid:
    """`connect` a reader's layout for a power flow, and note what is not as its tables say."""
    devices, buses, notes = layout.devices, layout.buses, []
    slacks = buses.index[devices.node[devices.va_degree.notna() & devices.in_service]]
    if "is_slack" in buses and (idle := buses.index[buses.is_slack].difference(slacks).tolist()):
        if slacks.empty:
            raise InputError(
                f"The slack (bus {some_of(idle)}) has no generator in service. "
                "Switch one on, or give type 3 to a bus that has one."
            )
        notes.append(f"Slack bus {some_of(idle)} has no generator in service, and is a PQ bus.")
    grid = with_slack(connect(layout), True) if layout.distributed else connect(layout)
    is_on = (grid.devices.node != NOWHERE).to_numpy()
    is_overridden = is_on & (abs(grid.devices.vm_pu - devices.vm_pu) > 1e-5)
    if disputed := buses.index[np.unique(devices.node[is_overridden])].tolist():
        winner, tool = ("first", "pypowsybl") if layout.first_holds else ("last", "MATPOWER")
        notes.append(
            f"The generators or DC lines of bus {some_of(disputed)} have different setpoints. "
            f"The {winner} one's holds, as in {tool}."
        )
    differs = is_on & ~np.isclose(grid.devices[MIX], devices[MIX]).all(axis=1)
    if layout.pools_loads and differs.any():
        notes.append(
            f"{some_of(devices.index[differs].tolist())}: as in pandapower, all that is on a bus "
            "depends on the voltage by the mean percentages of the bus's loads."
        )
    return replace(grid, notes=(*grid.notes, *notes))


def connect(
    layout: Grid, states: np.ndarray | None = None, failed: np.ndarray | None = None
) -> Grid:
    """`states` and `failed` are by code. What a failure cuts off still counts, as lost."""
    states = file_states(layout) if states is None else states
    borders, switches = first_codes(layout)[1:CIRCUIT], layout.switches
    planned = np.split(states, borders)
    working = np.split(states if failed is None else states & ~failed, borders)
    inner = np.ones(layout.nodes - len(layout.buses), bool)
    is_live = np.append(working[BUS], inner)

    couplers = switches[["point", "other"]].to_numpy(np.int64)[working[SWITCH]]
    couplers = couplers[(couplers[:, 1] != NOWHERE) & is_live[couplers].all(axis=1)]
    parts = grids.parts_of(layout.nodes, couplers)
    nodes, size = np.where(is_live, parts, NOWHERE), parts.max() + 1

    points = layout.branches[ENDS].to_numpy(np.int64)
    is_open = np.zeros((len(points), 3), bool)
    opened = switches[["branch", "side"]].to_numpy(np.int64)[~working[SWITCH]]
    is_open[tuple(opened[opened[:, 0] >= 0].T)] = True
    hangs = layout.branches.stays_live.to_numpy(bool)[:, None] & ~is_live[points]
    is_on, is_open = working[BRANCH] & ~is_open[:, BOTH], is_open[:, :BOTH] | hangs
    ends = np.where(is_on[:, None], nodes[points], NOWHERE)
    is_open &= is_on[:, None]
    ends[is_open] = size + np.arange(is_open.sum())  # An open end is a node of its own.

    shunts, by_point = np.zeros(size + is_open.sum(), complex), layout.shunts.copy()
    banks = [x._replace(in_service=on) for x, on in zip(layout.banks, working[BANK], strict=True)]
    for bank in (x for x in banks if x.in_service):
        by_point[bank.places[0]] += bank.admittance(np.array([bank.position]))[0]
    np.add.at(shunts, parts[is_live], by_point[is_live])
    if (stored := layout.stored_voltages) is not None:
        by_point, stored = stored, np.ones(len(shunts), complex)
        stored[parts], stored[size:] = by_point, by_point[points[is_open]]

    hosts = layout.devices.node.to_numpy(np.int64)
    devices = layout.devices.assign(
        node=np.where(working[DEVICE], nodes[hosts], NOWHERE),
        in_service=planned[DEVICE] & np.append(planned[BUS], inner)[hosts],
    )
    grid = replace(
        layout,
        buses=layout.buses.assign(node=nodes[: len(layout.buses)]),
        branches=layout.branches.assign(from_node=ends[:, 0], to_node=ends[:, 1]),
        shunts=shunts,
        devices=_pooled(layout, _agreed(layout, devices, nodes)),
        stored_voltages=stored,
        layout=layout,
        banks=tuple(banks),
    )
    return _supplied_part(_with_reference(grid) if grid.slacks.empty else grid)


def _supplied_part(grid: Grid) -> Grid:
    """Check a reader's grid, and keep only the nodes that a slack supplies."""
    devices, branches, stored = grid.devices, grid.branches, grid.stored_voltages
    on = devices[devices.in_service]
    finite = np.isfinite(on[["p_mw", "q_mvar", "scaling"]].to_numpy(float)).all(axis=1)
    require(finite, on.index, "the power is missing or not finite")
    plausible = on.vm_pu.isna() | on.vm_pu.between(grids.LOWEST_SETPOINT, grids.HIGHEST_SETPOINT)
    require(plausible, on.index, "the voltage setpoint is missing, or not per unit")

    kept = np.isin(grid.islands, grid.islands[grid.is_slack])
    number = np.append(np.where(kept, np.cumsum(kept) - 1, NOWHERE), NOWHERE)
    ends = number[branches[ENDS].to_numpy(np.int64)]
    ends[(ends == NOWHERE).any(axis=1)] = NOWHERE
    admittances = np.where(ends[:, :1, None] != NOWHERE, grid.admittances, 0)
    finite = np.isfinite(admittances).all(axis=(1, 2))
    require(finite, branches.index, "the impedance is zero, or a parameter is missing")
    buses = grid.buses.assign(node=number[grid.buses.node])
    finite = np.append(np.isfinite(grid.shunts[kept]), True)
    require(finite[buses.node], "bus " + buses.index.astype(str), "a shunt is not finite")
    return replace(
        grid,
        buses=buses,
        branches=branches.assign(from_node=ends[:, 0], to_node=ends[:, 1]),
        admittances=np.ascontiguousarray(admittances),
        shunts=grid.shunts[kept],
        devices=devices.assign(node=number[devices.node]),
        stored_voltages=None if stored is None else stored[kept],
    )


def _agreed(layout: Grid, devices: pd.DataFrame, nodes: np.ndarray) -> pd.DataFrame:
    """A node has one setpoint: the last, or the first. pandapower refuses two that differ."""

    def agree(column: str, groups: np.ndarray, holds: np.ndarray) -> None:
        values, rows = devices[column].to_numpy(), np.flatnonzero(holds)
        rows = rows[::-1] if layout.first_holds else rows
        chosen = np.zeros(groups.max(initial=0) + 2, values.dtype)
        chosen[groups[rows]] = values[rows]
        if layout.shares_q:
            disputed = np.isin(groups, groups[holds & ~np.isclose(values, chosen[groups])])
            require(~(disputed & holds), devices.index, f"on one bus, but their {column} differ")
        devices[column] = np.where(holds, chosen[groups], values)

    own = devices.node.to_numpy()
    holds = devices.vm_pu.notna().to_numpy() & (own != NOWHERE)
    if (devices.regulated_bus != NOWHERE).any():
        agree("regulated_bus", own, holds)
    far = np.append(nodes, NOWHERE)[devices.regulated_bus]
    agree("vm_pu", np.where(far == NOWHERE, own, far), holds)
    if layout.shares_q:
        agree("va_degree", own, holds & devices.va_degree.notna().to_numpy())
    return devices


def _pooled(layout: Grid, devices: pd.DataFrame) -> pd.DataFrame:
    if not layout.pools_loads:
        return devices
    is_load = (devices.kind == "load").to_numpy()
    ids = layout.buses.index[layout.devices.node[is_load]]
    loads = devices.loc[is_load, ["node", *MIX]].set_axis(ids)
    means = loads[loads.node != NOWHERE].groupby(level=0).mean()
    # Of joined buses, pandapower takes the one that comes last in a set of their ids.
    means = means.reindex(list(set(ids.tolist()))).dropna().groupby("node").last()
    mix = means.reindex(devices.node.astype(float), fill_value=0.0).to_numpy()
    devices[MIX] = np.where(devices.vm_pu.isna().to_numpy()[:, None], mix, 0)
    return devices


def _with_reference(grid: Grid) -> Grid:
    """A distributed slack outlives its reference: the heaviest part's heaviest unit takes over."""
    units = grid.regulators[grid.regulators.slack_weight > 0]
    if not grid.distributed or units.empty:
        raise NoSlackError("The grid has no slack in service.")
    islands = grid.islands[units.node]
    heaviest = np.bincount(islands, units.slack_weight).argmax()
    devices = grid.devices.copy()
    angles = [*devices.va_degree.dropna(), 0.0]
    devices.loc[units.slack_weight[islands == heaviest].idxmax(), "va_degree"] = angles[0]
    return replace(grid, devices=devices)


def with_slack(grid: Grid, distributed: bool) -> Grid:
    """Slacks that share the balance have a schedule, like the other generators."""
    devices = (layout := grid.layout or grid).devices
    schedule = devices.p_mw.where(devices.va_degree.isna(), devices.scheduled_mw * distributed)
    if distributed:
        require(devices.slack_weight >= 0, devices.index, "the slack weight is negative")
    grid = connect(replace(layout, devices=devices.assign(p_mw=schedule), distributed=distributed))
    on, slacks = grid.devices[grid.devices.node != NOWHERE], grid.slacks
    weights = np.bincount(grid.islands[on.node], on.slack_weight)
    fault = "nothing in its part of the grid has a weight for a distributed slack"
    require((weights[grid.islands[slacks.node]] > 0) | (not distributed), slacks.index, fault)
    return grid


def require_plain(grid: Grid, dc_lines: bool = False) -> None:
    """Refuse what only the power flow models."""
    devices, advice = grid.devices[grid.devices.node != NOWHERE], "only in a power flow"
    lines = "dcline " + devices.id.astype(str)
    require((devices.kind != "dcline") | dc_lines, lines, f"a DC line is supported {advice}")
    constant = ~devices[MIX].to_numpy().any(axis=1)
    require(constant, devices.index, f"voltage-dependent loads are supported {advice}")
    is_local = devices.regulated_bus == NOWHERE
    require(is_local, devices.index, f"holding another bus's voltage is supported {advice}")
    taps = [f"{(tap := grid.taps[x.tap]).kind} {tap.id}" for x in grid.tap_controls]
    require(np.zeros(len(taps)), taps, f"a controller of taps is supported {advice}")
    if grid.distributed:
        raise InputError(f"The grid asks for distributed_slack, which is supported {advice}.")
