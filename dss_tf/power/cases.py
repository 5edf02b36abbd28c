"""A batch of cases to solve: a scenario's injections and setpoints, with some branches out."""

from typing import NamedTuple

import numpy as np

from dss_tf.power.network import NO_OUTAGE, NOWHERE, Network
from dss_tf.simd import kernel

QUANTITIES = ("p_mw", "q_mvar", "scaling", "vm_pu")
P, Q, SCALING, SETPOINT = range(len(QUANTITIES))


class Cases(NamedTuple):
    power: np.ndarray  # [S, nodes], complex, per unit: the net injection that is asked for.
    setpoints: np.ndarray  # [S, nodes]; 0 at PQ nodes.
    supplied: np.ndarray  # [S, nodes]: whether a slack still reaches the node.
    outages: np.ndarray  # [S, any]: distinct branches, then NO_OUTAGE.
    lost_load: np.ndarray  # [S], in MW.

    def of(self, chosen: np.ndarray) -> "Cases":
        return Cases(*(rows[chosen] for rows in self))


class CaseBuilder:
    """Makes cases from a table whose columns each set one of the `QUANTITIES` of one device."""

    def __init__(self, network: Network, q_limits: bool = False) -> None:
        devices = network.devices
        self.network, self.sources = network, np.flatnonzero(network.is_slack)
        self.defaults = np.ascontiguousarray(devices[list(QUANTITIES)].to_numpy(float))
        self.defaults[~devices.in_service.to_numpy(bool)] = 0
        self.nodes = devices.node.to_numpy(np.int64)
        self.signs = devices.sign.to_numpy(float) / network.base_mva
        self.is_load = (devices.is_load & devices.in_service).to_numpy(bool)
        clipped = (devices.vm_pu.isna() & q_limits).to_numpy()[:, None]
        bounds = np.where(clipped, devices[["min_q_mvar", "max_q_mvar"]], [-np.inf, np.inf])
        self.bounds = np.ascontiguousarray(bounds)

    def base_case(self) -> Cases:
        return self.build(np.zeros((0, 2), int), np.zeros((1, 0)), np.full((1, 1), NO_OUTAGE))

    def supplied(self, outages: np.ndarray) -> np.ndarray:
        return supplied_nodes(self.network.ends, self.network.nodes, self.sources, outages)

    def build(self, targets: np.ndarray, values: np.ndarray, outages: np.ndarray) -> Cases:
        """`targets` is `[columns, 2]`, a device and a quantity, and `values` is `[S, columns]`."""
        supplied = self.supplied(outages)
        power, setpoints, lost = _injections(
            (self.defaults, self.nodes, self.signs, self.is_load, self.bounds),
            self.network.setpoints,
            np.ascontiguousarray(targets, np.int64),
            np.ascontiguousarray(values, float),
            supplied,
        )
        return Cases(power, setpoints, supplied, np.ascontiguousarray(outages, np.int64), lost)


def links_of(ends: np.ndarray, nodes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Node k has `sides[first[k] : first[k + 1]]`, each 2 × branch + end, and their `far` nodes."""
    sides = np.argsort(ends.ravel().astype(np.min_scalar_type(nodes)), kind="stable")
    first = np.append(0, np.bincount(ends.ravel(), minlength=nodes).cumsum())
    return first.astype(np.uint32), sides.astype(np.uint32), ends.flat[sides ^ 1].astype(np.uint32)


def supplied_nodes(
    ends: np.ndarray, nodes: int, slacks: np.ndarray, outages: np.ndarray
) -> np.ndarray:
    """`[S, nodes]`: whether a slack still reaches the node, if it does in the intact grid."""
    first, sides, far = links_of(ends, nodes)
    return _reached(first, sides // 2, far, slacks, np.ascontiguousarray(outages, np.int64))


@kernel
def _reached(
    first: np.ndarray,
    branches: np.ndarray,
    far: np.ndarray,
    slacks: np.ndarray,
    outages: np.ndarray,
) -> np.ndarray:
    size = len(first) - 1
    supplied = np.ones((len(outages), size), np.bool_)
    is_out, queue = np.zeros(len(far) // 2 + 1, np.bool_), np.empty(size + 1, np.uint32)
    for case in range(len(outages)):
        if outages[case].max() == NO_OUTAGE:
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
                new = ~reached[other] & ~is_out[branches[place]]
                reached[other] |= new
                queue[tail], tail = other, tail + np.uint64(new)
        for branch in outages[case]:
            is_out[branch] = False
    return supplied


@kernel
def _injections(
    devices: tuple[np.ndarray, ...],
    base_setpoints: np.ndarray,
    targets: np.ndarray,
    values: np.ndarray,
    supplied: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    defaults, nodes, signs, is_load, bounds = devices
    power, setpoints = np.zeros(supplied.shape, np.complex128), np.empty(supplied.shape)
    lost, own = np.zeros(len(values)), defaults.copy()
    for case in range(len(values)):
        for node in range(len(base_setpoints)):
            setpoints[case, node] = base_setpoints[node]
        for column in range(len(targets)):
            target, quantity = np.uint64(targets[column, 0]), np.uint64(targets[column, 1])
            own[target, quantity] = values[case, column]
            if quantity == SETPOINT and nodes[target] != NOWHERE:
                setpoints[case, np.uint64(nodes[target])] = values[case, column]
        for device in range(len(nodes)):
            scaling, host = own[device, SCALING], np.uint64(nodes[device])
            active = own[device, P] * scaling
            if nodes[device] != NOWHERE and supplied[case, host]:
                reactive = min(max(own[device, Q], bounds[device, 0]), bounds[device, 1]) * scaling
                power[case, host] += complex(signs[device] * active, signs[device] * reactive)
            elif is_load[device]:
                lost[case] += active
    return power, setpoints, lost
