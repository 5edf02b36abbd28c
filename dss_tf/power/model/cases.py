"""A batch of cases to solve: a scenario's injections and setpoints, with some branches out."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dss_tf._support.simd import kernel
from dss_tf.power.model.grid import MIX, NO_OUTAGE, NOWHERE, Grid

QUANTITIES = ("p_mw", "q_mvar", "scaling", "vm_pu")  # Of a device.
P, Q, SCALING, SETPOINT = range(len(QUANTITIES))
# All that a scenario can set. After those of a device: of a code, a tap, a bank and a DC line;
# and then, of a device again, those that only an optimal power flow has.
Quantity = IntEnum(
    "Quantity", "P Q SCALING SETPOINT IN_SERVICE TAP STEP TRANSFER MIN_P MAX_P COST", start=0
)
RUNNING, IDLE, LOST = range(3)  # A device's state. What an idle one would have drawn is not lost.


class BranchChanges(NamedTuple):
    """What is taken from the intact branches: by an outage, an open end or a moved tap."""

    branches: np.ndarray  # [S, any], with NO_OUTAGE in an unused place.
    removed: np.ndarray  # [S, any, 2, 2], complex.
    shares: np.ndarray  # [S, any]: of the rating, what is left.

    def of(self, chosen: np.ndarray) -> "BranchChanges":
        return BranchChanges(*(rows[chosen] for rows in self)) if len(self.branches) else self


NO_CHANGES = BranchChanges(np.zeros((0, 0), int), np.zeros((0, 0, 2, 2), complex), np.zeros((0, 0)))
NO_STATES = np.zeros((0, 0), np.int8)


class Cases(NamedTuple):
    """The fields with a default have no rows unless some case needs them."""

    power: np.ndarray  # [S, nodes], complex, per unit: the net injection that is asked for.
    setpoints: np.ndarray  # [S, nodes]; 0 at PQ nodes.
    supplied: np.ndarray  # [S, nodes]: whether a slack still reaches the node.
    outages: np.ndarray  # [S, any]: distinct branches, then NO_OUTAGE.
    lost_load: np.ndarray = np.zeros(0)  # [S], in MW.
    lost_generation: np.ndarray = np.zeros(0)  # [S], in MW.
    # [S, units], complex, in MVA: what each is asked for. NaN if it is not running, or cut off.
    outputs: np.ndarray = np.zeros((0, 0), complex)
    # [S, nodes, 2], complex: the parts of `power`, which is at |V| = 1, that go with |V| and |V|².
    by_voltage: np.ndarray = np.zeros((0, 0, 2), complex)
    changes: BranchChanges = NO_CHANGES  # If it has rows, it includes the outages.

    def of(self, chosen: np.ndarray) -> "Cases":
        own = [rows[chosen] if len(rows) else rows for rows in self[:-1]]
        return Cases._make([*own, self.changes.of(chosen)])

    def scaled(self, factor: float) -> "Cases":
        return self._replace(power=self.power * factor, by_voltage=self.by_voltage * factor)


class _Devices(NamedTuple):
    defaults: np.ndarray  # [devices, QUANTITIES]; 0 if it is out of service.
    nodes: np.ndarray
    signs: np.ndarray  # From MW to an injection, per unit.
    is_load: np.ndarray
    bounds: np.ndarray  # [devices, 2]: of a Q that is given.
    mix: np.ndarray  # [devices, MIX], or no rows.
    holders: np.ndarray  # Those that hold a voltage. A later one's setpoint overrides.
    regulated: np.ndarray  # [devices]: the node whose voltage it holds.
    setpoints: np.ndarray  # [devices]
    units: np.ndarray


class Links(NamedTuple):
    """Node k has the `sides[first[k] : first[k + 1]]`, each 2 × branch + end."""

    first: np.ndarray
    sides: np.ndarray
    far: np.ndarray  # The node across each side.


class CaseBuilder:
    """Makes cases from a table whose columns each set one of the `QUANTITIES` of one device."""

    def __init__(self, grid: Grid, q_limits: bool = False) -> None:
        def columns(names: Sequence[str]) -> np.ndarray:
            return np.stack([grid.devices[x].to_numpy(float) for x in names], axis=1)

        devices, on = grid.devices, grid.devices.in_service.to_numpy(bool)
        self.grid, self.sources = grid, np.flatnonzero(grid.is_slack)
        self.defaults = np.where(on[:, None], columns(QUANTITIES), 0)
        self.nodes = devices.node.to_numpy(np.int64, copy=True)
        self.is_load = devices.is_load.to_numpy(bool) & on
        self.links = links_of(grid.ends, grid.nodes)
        setpoints, mix = devices.vm_pu.to_numpy(float, copy=True), columns(MIX) * on[:, None]
        clipped = np.isnan(setpoints)[:, None] & q_limits
        holders = np.flatnonzero(~np.isnan(setpoints) & (self.nodes != NOWHERE))
        self._devices = _Devices(
            self.defaults,
            self.nodes,
            devices.sign.to_numpy(float) / grid.base_mva,
            self.is_load,
            np.where(clipped, columns(["min_q_mvar", "max_q_mvar"]), [-np.inf, np.inf]),
            mix if mix.any() else mix[:0],
            holders[::-1].copy() if grid.first_holds else holders,
            grid.regulated_nodes,
            setpoints,
            grid.unit_rows,
        )

    def base_case(self) -> Cases:
        return self.build(np.zeros((0, 2), int), np.zeros((1, 0)), np.full((1, 1), NO_OUTAGE))

    def supplied(self, outages: np.ndarray) -> np.ndarray:
        return _reached(self.links, self.sources, np.ascontiguousarray(outages, np.int64))

    def build(
        self,
        targets: np.ndarray,
        values: np.ndarray,
        outages: np.ndarray,
        states: np.ndarray = NO_STATES,
    ) -> Cases:
        """`targets` is `[columns, 2]`, a device and a quantity, and `values` is `[S, columns]`.

        A device whose `states` is not RUNNING injects nothing, and holds no voltage.
        """
        supplied, outages = self.supplied(outages), np.ascontiguousarray(outages, np.int64)
        devices, base = self._devices, self.grid.base_mva
        if len(states) and self.grid.layout is not None:  # A setpoint may be overridden no more.
            devices = devices._replace(setpoints=self.grid.layout.devices.vm_pu.to_numpy(copy=True))
        table = np.ascontiguousarray(targets, np.int64), np.require(values, float, ["C", "W"])
        power, setpoints, lost, outputs, by_voltage = _injections(devices, *table, supplied, states)
        outputs.view(float)[:] *= base
        lost[1] *= base
        return Cases(power, setpoints, supplied, outages, lost[0], lost[1], outputs, by_voltage)


def distinct(outages: np.ndarray) -> np.ndarray:
    """Each row's branches once, and then NO_OUTAGE."""
    outages = -np.sort(-outages)
    outages[:, 1:][outages[:, 1:] == outages[:, :-1]] = NO_OUTAGE
    return -np.sort(-outages)


def padded(outages: np.ndarray, width: int) -> np.ndarray:
    return np.pad(outages, [(0, 0), (0, width - outages.shape[1])], constant_values=NO_OUTAGE)


def links_of(ends: np.ndarray, nodes: int) -> Links:
    sides = np.argsort(ends.ravel().astype(np.min_scalar_type(nodes)), kind="stable")
    first = np.append(0, np.bincount(ends.ravel(), minlength=nodes).cumsum())
    return Links(*(x.astype(np.uint32) for x in (first, sides, ends.flat[sides ^ 1])))


def supplied_nodes(
    ends: np.ndarray, nodes: int, slacks: np.ndarray, outages: np.ndarray
) -> np.ndarray:
    """`[S, nodes]`: whether a slack still reaches the node, if it does in the intact grid."""
    return _reached(links_of(ends, nodes), slacks, np.ascontiguousarray(outages, np.int64))


@kernel
def _loop_marks(links: Links, slacks: np.ndarray) -> np.ndarray:
    """Each loop that a spanning tree leaves gets a number, and a branch the XOR of its loops'.

    A loop crosses a cut an even number of times, so the marks of a cut's branches cancel.
    """
    (first, sides, far), size, tail = links, len(links.first) - 1, len(slacks)
    marks, below = np.zeros(len(far) // 2, np.int64), np.zeros(size, np.int64)
    order, parents, way_up = np.empty(size, np.int64), np.full(size, -1), np.full(size, -1)
    for head in range(tail):
        order[head] = parents[slacks[head]] = slacks[head]
    for head in range(size):
        node = order[min(head, tail - 1)]
        for place in range(first[node], first[node + 1] if head < tail else first[node]):
            other, branch = far[place], np.int64(sides[place] >> 1)
            if parents[other] < 0:
                parents[other], way_up[other], order[tail], tail = node, branch, other, tail + 1
            elif branch != way_up[node]:
                scrambled = (branch + 1) * 0x5851F42D4C957F2D
                marks[branch] = scrambled ^ (scrambled >> 29)
                below[node] ^= marks[branch]
    for head in range(tail - 1, len(slacks) - 1, -1):
        node = order[head]
        marks[way_up[node]] = below[node]
        below[parents[node]] ^= below[node]
    return marks


@kernel
def _reached(links: Links, slacks: np.ndarray, outages: np.ndarray) -> np.ndarray:
    (first, sides, far), size = links, len(links.first) - 1
    supplied = np.ones((len(outages), size), np.bool_)
    is_out, queue = np.zeros(len(far) // 2 + 1, np.bool_), np.empty(size + 1, np.uint32)
    marks = _loop_marks(links, slacks)
    for case in range(len(outages)):
        count, together, is_bridge = 0, 0, False
        for branch in outages[case]:
            if branch != NO_OUTAGE:
                count, together = count + 1, together ^ marks[branch]
                is_bridge |= marks[branch] == 0
        if count == 0 or (count <= 2 and together != 0 and not is_bridge):
            continue
        reached, head, tail = supplied[case], np.uint64(0), np.uint64(0)
        reached[:] = False
        for branch in outages[case]:
            is_out[branch] = True  # NO_OUTAGE lands on the spare last place.
        for slack in slacks:
            reached[slack], queue[tail], tail = True, slack, tail + np.uint64(1)
        while head < tail:
            node, head = queue[head], head + np.uint64(1)
            for place in range(np.uint64(first[node]), np.uint64(first[node + 1])):
                other = far[place]
                new = ~reached[other] & ~is_out[np.uint32(sides[place] >> 1)]
                reached[other] |= new
                queue[tail], tail = other, tail + np.uint64(new)
        for branch in outages[case]:
            is_out[branch] = False
    return supplied


@kernel
def _injections(
    devices: _Devices,
    targets: np.ndarray,
    values: np.ndarray,
    supplied: np.ndarray,
    states: np.ndarray,
) -> tuple[np.ndarray, ...]:
    defaults, nodes, signs, is_load, bounds, mix, holders, regulated, by_device, units = devices
    count, size = supplied.shape
    power, setpoints = np.empty((count, size), np.complex128), np.empty((count, size))
    by_voltage = np.zeros((count if len(mix) else 0, size, 2), np.complex128)
    lost, own, state = np.zeros((2, count)), defaults.copy(), np.zeros(len(nodes), np.int8)
    outputs = np.empty((count, len(units)), np.complex128)
    given, wanted = np.empty(len(nodes), np.complex128), np.empty(size)
    for case in range(count):
        for node in range(size):
            power[case, node], setpoints[case, node] = 0, 0
        for device in range(len(nodes) if len(states) else 0):
            state[device] = states[case, device]
        for device in holders:
            if state[device] == RUNNING:
                wanted[regulated[device]] = by_device[device]
        for column in range(len(targets)):
            target, quantity = np.uint64(targets[column, 0]), np.uint64(targets[column, 1])
            own[target, quantity] = value = values[case, column]
            if quantity == SETPOINT and nodes[target] != NOWHERE and state[target] == RUNNING:
                wanted[np.uint64(regulated[target])] = value
        for device in holders:
            if state[device] == RUNNING:
                setpoints[case, nodes[device]] = wanted[regulated[device]]
        for device in range(len(nodes)):
            scaling, host = own[device, SCALING], np.uint64(nodes[device])
            active, given[device] = own[device, P] * scaling, complex(np.nan, np.nan)
            if nodes[device] != NOWHERE and supplied[case, host] and state[device] == RUNNING:
                reactive, low, high = own[device, Q], bounds[device, 0], bounds[device, 1]
                reactive = low if reactive < low else high if reactive > high else reactive
                p, q = signs[device] * active, signs[device] * (reactive * scaling)
                given[device] = complex(p, q)
                power[case, host] += complex(p, q)
                for part in range(2 if len(mix) else 0):
                    share_p, share_q = mix[device, 2 * part], mix[device, 2 * part + 1]
                    by_voltage[case, host, part] += complex(p * share_p, q * share_q)
            elif state[device] != IDLE and defaults[device, SETPOINT] != 0:  # 0: out of service.
                lost[0, case] += max(active, 0.0) * is_load[device]
                lost[1, case] += max(signs[device] * active, 0.0)
        for unit, device in enumerate(units):
            outputs[case, unit] = given[device]
    return power, setpoints, lost, outputs, by_voltage
