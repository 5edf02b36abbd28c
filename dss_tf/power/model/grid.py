"""A user's grid: its electrical model, and the ids and units that results are reported in.

A *bus* is the user's. A *node* is a point of the model: buses joined by closed switches share
one, and a three-winding transformer or an open switch adds one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from dss_tf.errors import InputError, some_of

NOWHERE = -1  # The node of whatever is out of service, or cut off from every slack.
NO_OUTAGE = -1  # In a list of the branches that are out.
MAX_BUSES = 100_000
LOWEST_SETPOINT, HIGHEST_SETPOINT = 0.5, 1.5  # Anything else is in other units, or a slip.
ENDS, RATINGS = ["from_node", "to_node"], ["from_rating", "to_rating"]
LOADING_LIMITS = ["limit_percent", "limit_b_percent", "limit_c_percent"]  # Normal, and emergency.
MIX = ["const_i_p", "const_i_q", "const_z_p", "const_z_q"]  # Shares that go with |V|, and |V|².
DEVICE_DEFAULTS = {
    "name": "",
    "in_service": True,
    "is_load": False,  # Counts as lost load when it is cut off.
    "sign": 1.0,  # 1 if p_mw is produced, −1 if it is consumed.
    "p_mw": 0.0,
    "q_mvar": 0.0,
    "scaling": 1.0,
    "vm_pu": np.nan,  # Of a device that holds its node's voltage.
    "va_degree": np.nan,  # Of a slack.
    "min_p_mw": -np.inf,  # Of what it injects.
    "max_p_mw": np.inf,
    "min_q_mvar": -np.inf,
    "max_q_mvar": np.inf,
    "slack_weight": 0.0,  # Its part in a distributed slack.
    "scheduled_mw": 0.0,  # Of a slack: its p_mw when the slack is distributed.
    "regulated_bus": NOWHERE,  # A row of the buses, if vm_pu is for another bus than its own.
    "q_weight": 1.0,  # Its part in the reactive power, among those that hold one bus.
    **dict.fromkeys(MIX, 0.0),
}
BRANCH_DEFAULTS = {
    "name": "",
    "in_service": True,
    **dict.fromkeys(RATINGS, np.inf),
    "by_current": False,  # Or else it is loaded by its apparent power.
    "shift": 0.0,  # In radians.
    **dict(zip(LOADING_LIMITS, (100.0, np.nan, np.nan), strict=True)),
    "circuits": 1,  # In parallel.
    "stays_live": False,  # Whether it stays energised from its far end when a bus is out.
}
SWITCH_DEFAULTS = dict(name="", closed=True, point=0, other=NOWHERE, branch=-1, side=0)
BOTH = 2  # The side of a switch that opens both ends of its branch.


def _table(defaults: dict, kind: str, ids: Sequence | np.ndarray, **given: object) -> pd.DataFrame:
    """Indexed by label, such as "load 3"."""
    labels = pd.Index([f"{kind} {number}" for number in ids], dtype=object)
    columns = {"kind": kind, "id": ids} | defaults | given
    return pd.DataFrame({key: getattr(x, "values", x) for key, x in columns.items()}, labels)


device_table, branch_table = partial(_table, DEVICE_DEFAULTS), partial(_table, BRANCH_DEFAULTS)
switch_table = partial(_table, SWITCH_DEFAULTS, "switch")


def bus_table(ids: pd.Series | np.ndarray, **given: object) -> pd.DataFrame:
    if not 0 < len(ids) <= MAX_BUSES:
        raise InputError(f"The grid has {len(ids):,} buses, and must have 1 to {MAX_BUSES:,}.")
    columns = {key: getattr(x, "values", x) for key, x in given.items()}
    return pd.DataFrame({"node": np.arange(len(ids))} | columns, pd.Index(ids, name="bus"))


def joined(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """An empty table would spoil the types of the columns."""
    return pd.concat([table for table in tables if len(table)] or tables[:1])


class Stepped(NamedTuple):
    """A tap changer or a switched shunt."""

    kind: str
    id: int | str
    name: str
    places: tuple[int, ...]  # A transformer's rows of the branches, or a shunt's row of the buses.
    position: float
    lowest: float
    highest: float
    # From [S] positions, a transformer's [S, places, 2, 2] or a shunt's [S]. NaN if there is none.
    admittance: Callable[[np.ndarray], np.ndarray]
    in_service: bool = True


class TapControl(NamedTuple):
    """Steps a tap while a bus is outside its band, or slides it towards the band's middle."""

    tap: int  # Of the grid's taps.
    bus: int  # A row of the buses.
    low: float
    high: float
    direction: float  # 1 if a higher position raises the voltage, or else −1.
    gain: float = 0.0  # Of one that slides: positions for an error of 1 per unit.
    is_bounded: bool = True
    group: int = 0  # The taps of a group slide until all of them are within their bands.
    level: float = 0.0  # Lower levels settle first.


class DcLine(NamedTuple):
    """Its from end and its to end are successive devices."""

    sent_mw: float
    loss_mw: float
    loss_share: float
    is_symmetric: bool = True  # A negative power is what the to end takes, unlike in MATPOWER.
    resistance: float = 0.0  # The MW lost for each MW² that is taken.
    fixed_mvar: tuple[float, float] = (0.0, 0.0)  # What each end injects whatever the power.
    tangents: tuple[float, float] = (0.0, 0.0)  # The Mvar that a thyristor end draws for each MW.

    def injections(self, sent: np.ndarray, runs: np.ndarray | bool = True) -> np.ndarray:
        """`[..., 2]`, in MVA, at the from end and the to end."""
        is_reversed = self.is_symmetric & (sent <= 0)
        taken = np.where(is_reversed, -sent, sent)
        given = taken * (1 - self.loss_share - self.resistance * taken) - self.loss_mw
        active = np.where(runs, np.where(is_reversed, [given, -taken], [-taken, given]), 0).T
        return active + 1j * (self.fixed_mvar - abs(active) * self.tangents)


@dataclass(frozen=True)
class Grid:
    """Admittances and ratings are per unit on `base_mva`.

    `buses` is indexed by the user's id, and has name, node, min_vm_pu, max_vm_pu and in_service.
    `branches` is indexed by label ("line 3", "trafo3w 0 hv"), and has kind, id, the `ENDS` and the
    `BRANCH_DEFAULTS`. `devices` is too, and has kind, id, node and the `DEVICE_DEFAULTS`.
    """

    name: str
    base_mva: float
    buses: pd.DataFrame
    branches: pd.DataFrame
    admittances: np.ndarray  # [branches, 2, 2], complex: each branch's own bus matrix.
    shunts: np.ndarray  # [nodes], complex.
    devices: pd.DataFrame
    stored_voltages: np.ndarray | None = None  # [nodes], complex: a start that came with the file.
    q_limits: bool = False  # The file itself asks for reactive limits.
    notes: tuple[str, ...] = ()
    source: Any = None  # The MATPOWER tables or the pandapower net, for their costs and limits.
    shares_q: bool = False  # A slack reports its share of its node's Q, as in pandapower, not all.
    layout: "Grid | None" = None  # The grid before its switches are read: see `wiring`.
    switches: pd.DataFrame = field(default_factory=lambda: switch_table([]))
    banks: tuple[Stepped, ...] = ()  # The shunts that can be switched. `shunts` includes them.
    taps: tuple[Stepped, ...] = ()
    tap_controls: tuple[TapControl, ...] = ()
    dc_lines: tuple[DcLine, ...] = ()
    first_holds: bool = False  # Of setpoints that differ, as in pypowsybl. Or else the last does.
    distributed: bool = False  # The devices of an island share its balance, by their weights.
    pools_loads: bool = False  # All that is on a node takes its loads' mean MIX, as in pandapower.

    @property
    def nodes(self) -> int:
        return len(self.shunts)

    @cached_property
    def ends(self) -> np.ndarray:
        """`[branches, 2]`. A branch that is off loops on node 0, with no admittance."""
        return np.ascontiguousarray(np.maximum(self.branches[ENDS].to_numpy(np.int64), 0))

    @cached_property
    def live(self) -> np.ndarray:
        return self.branches.from_node.to_numpy() != NOWHERE

    @cached_property
    def shifts(self) -> np.ndarray:
        """`[branches]`, in radians. A shift of 330° is one of −30°."""
        shifts = np.nan_to_num(self.branches["shift"].to_numpy(float) * self.live)
        return shifts - 2 * np.pi * np.round(shifts / (2 * np.pi))

    @cached_property
    def bus_matrix(self) -> sp.csr_array:
        nodes = np.arange(self.nodes)
        rows, columns = np.repeat(self.ends, 2, axis=1).ravel(), np.tile(self.ends, 2).ravel()
        entries = np.append(self.admittances, self.shunts)
        return sp.csr_array((entries, (np.append(rows, nodes), np.append(columns, nodes))))

    @cached_property
    def unit_rows(self) -> np.ndarray:
        """The *units*: those devices, in service or not, whose power a solution decides."""
        shares = (self.devices.slack_weight.to_numpy() != 0) & self.distributed
        return np.flatnonzero(self.devices.vm_pu.notna().to_numpy() | shares)

    @cached_property
    def regulated_nodes(self) -> np.ndarray:
        """`[devices]`: where each holds the voltage, if it does."""
        far = np.append(self.buses.node.to_numpy(np.int64), NOWHERE)[self.devices.regulated_bus]
        own = self.devices.node.to_numpy(np.int64)
        return np.where((far == NOWHERE) | (own == NOWHERE), own, far)

    @cached_property
    def dc_ends(self) -> np.ndarray:
        """`[DC lines, 2]`: rows of the devices."""
        return np.flatnonzero(self.devices.kind == "dcline").reshape(-1, 2)

    @cached_property
    def held_nodes(self) -> np.ndarray:
        """Those that have a regulator."""
        return np.unique(self.regulators.node.to_numpy(np.int64))

    @cached_property
    def regulators(self) -> pd.DataFrame:
        return self.devices[self.devices.vm_pu.notna() & (self.devices.node != NOWHERE)]

    @cached_property
    def slacks(self) -> pd.DataFrame:
        return self.regulators[self.regulators.va_degree.notna()]

    @cached_property
    def setpoints(self) -> np.ndarray:
        """`[nodes]`; 0 at PQ nodes."""
        setpoints = np.zeros(self.nodes)
        setpoints[self.regulators.node] = self.regulators.vm_pu
        return setpoints

    @cached_property
    def slack_angles(self) -> np.ndarray:
        """`[nodes]`, in radians; NaN except at slacks. If `distributed`, an island has one."""
        angles, slacks = np.full(self.nodes, np.nan), self.slacks
        if self.distributed:
            slacks = slacks.iloc[np.unique(self.islands[slacks.node], return_index=True)[1]]
        angles[slacks.node] = np.radians(slacks.va_degree)
        return angles

    @cached_property
    def islands(self) -> np.ndarray:
        """`[nodes]`: the number of each node's connected part."""
        ends = self.branches[ENDS].to_numpy(np.int64)
        return parts_of(self.nodes, ends[(ends != NOWHERE).all(axis=1)])

    @cached_property
    def is_slack(self) -> np.ndarray:
        return ~np.isnan(self.slack_angles)


def parts_of(size: int, links: np.ndarray) -> np.ndarray:
    """Number the connected parts of `size` points, in the order of their first points."""
    graph = sp.coo_array((np.ones(len(links), bool), tuple(links.T)), shape=(size, size))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def require(valid: object, labels: object, fault: str) -> None:
    """Name the first few elements that are not `valid`."""
    wrong = np.asarray(labels)[~np.asarray(valid, bool)]
    if len(wrong):
        raise InputError(f"{some_of(list(dict.fromkeys(wrong)))}: {fault}.")
