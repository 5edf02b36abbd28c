"""Lines and transformers, by the models of PowSyBl's grid format."""

from functools import partial

import numpy as np
import pandas as pd

from dss_tf.errors import some_of
from dss_tf.power.model.grid import LOADING_LIMITS, RATINGS, Stepped, joined, switch_table
from dss_tf.power.read.pandapower_branches import look_up, two_by_two
from dss_tf.power.read.powsybl.model import BASE_MVA, Model

SIDES = ("ONE", "TWO", "THREE")
NO_IMPEDANCE = 1e-8  # Per unit: below it, pypowsybl joins a line's buses.
PARTS = ("r", "x", "g", "b")


def read_branches(model: Model) -> tuple[pd.DataFrame, np.ndarray, tuple[Stepped, ...]]:
    """Each branch is first a row of ohms and siemens, with a ratio at its from end."""
    rows = [_lines(model), *_transformers(model), _boundary_lines(model)]
    own = joined(rows).reset_index(drop=True)
    is_link = (own.kind == "line") & (
        np.hypot(own.r, own.x) * BASE_MVA < NO_IMPEDANCE * own.to_kv**2
    )
    if len(links := own[is_link]):
        closed = (links.from_on & links.to_on).to_numpy()
        ends = {"point": links.from_node.to_numpy(), "other": links.to_node.to_numpy()}
        model.switches.append(switch_table(links.id.to_numpy(), closed=closed, **ends))
        model.notes.append(f"Read as switches, having no impedance: {some_of(links.id.tolist())}.")
    own = own[~is_link].reset_index(drop=True)
    labels = pd.Index(own.kind + " " + own.id + own.winding, dtype=object)
    for side, is_on in enumerate((own.from_on, own.to_on)):
        opened = np.flatnonzero(~is_on.to_numpy(bool) & (own.from_on | own.to_on))
        ids = (labels[opened] + f" end {side + 1}").to_numpy()
        model.switches.append(switch_table(ids, closed=False, branch=opened, side=side))
    branches = own[["kind", "id", "name", "from_node", "to_node"]].assign(
        shift=-np.radians(own.alpha),
        in_service=own.from_on | own.to_on,
        circuits=1,
        stays_live=True,
        **_limits(model, own),
    )
    return branches.set_axis(labels), _admittances(own), _taps(model, own)


def _admittances(own: pd.DataFrame) -> np.ndarray:
    r, x, g, b, rho, alpha, *kv = (
        own[[*PARTS, "rho", "alpha", "from_kv", "to_kv"]].to_numpy(float).T
    )
    series, far = 1 / (r + 1j * x), own.far_shunt.to_numpy(complex)
    matrix = two_by_two(series + g + 1j * b, -series, -series, series + far)
    scales = np.stack([kv[0] * rho * np.exp(1j * np.radians(alpha)), kv[1]], axis=1)
    return matrix * scales.conj()[:, :, None] * scales[:, None] / BASE_MVA


def _rows(
    kind: str, table: pd.DataFrame, near: tuple, far: tuple, **columns: object
) -> pd.DataFrame:
    ends = {
        f"{end}_{name}": values
        for end, terminal in (("from", near), ("to", far))
        for name, values in zip(("node", "kv", "on"), terminal, strict=True)
    }
    defaults = {"rho": 1.0, "alpha": 0.0, "far_shunt": 0j, "winding": "", "tap_side": ""}
    defaults |= {"from_side": SIDES[0], "to_side": SIDES[1]}
    return table[["id", "name"]].assign(kind=kind, **ends, **(defaults | columns))


def _lines(model: Model) -> pd.DataFrame:
    own = model.tables["lines"]
    ends = model.terminals(own, "1"), model.terminals(own, "2")
    parts = {"r": own.r, "x": own.x, "g": own.g1, "b": own.b1, "far_shunt": own.g2 + 1j * own.b2}
    return _rows("line", own, *ends, **parts)


def _boundary_lines(model: Model) -> pd.DataFrame:
    """The two halves of a tie line meet at one point."""
    own = model.tables["boundary_lines"]
    meetings, distinct = pd.factorize(own.tie_line_id.where(own.paired.astype(bool), own.id))
    model.boundaries, near = model.new_points(len(distinct))[meetings], model.terminals(own)
    kv = pd.Series(near[1]).groupby(meetings).transform("first").to_numpy()
    parts = {name: own[name] for name in PARTS}
    far = model.boundaries, kv, np.ones(len(own), bool)
    return _rows("line", own, near, far, **parts, from_side="NONE", to_side="")


def _transformers(model: Model) -> list[pd.DataFrame]:
    def at_tap(table: pd.DataFrame, leg: str) -> dict[str, pd.Series]:
        own = {name: table[f"{name}{leg}_at_current_tap"] for name in PARTS}
        return own | {name: table[name + leg] for name in ("rho", "alpha")}

    two, three = (model.tables[f"{count}_windings_transformers"] for count in (2, 3))
    ends = model.terminals(two, "1"), model.terminals(two, "2")
    rows = [_rows("trafo", two, *ends, **at_tap(two, ""))]
    star = model.new_points(len(three)), three.rated_u0, np.ones(len(three), bool)
    for leg, side in zip("123", SIDES, strict=True):
        names = {"winding": f" {leg}", "tap_side": side, "from_side": side, "to_side": ""}
        near = model.terminals(three, leg)
        rows.append(_rows("trafo3w", three, near, star, **at_tap(three, leg), **names))
    return rows


def _limits(model: Model, own: pd.DataFrame) -> dict[str, np.ndarray]:
    """An end's lowest permanent limit is its rating, among the selected set's or else among all.

    The lowest and highest temporary limits that go with it are B and C.
    """
    limits = model.tables["limits"].astype({"selected": bool, "value": float})
    keys = ["element_id", "side"]
    limits = limits[limits.selected | ~limits.groupby(keys).selected.transform("any").astype(bool)]
    rows = pd.DataFrame({"element_id": own.id, "row": own.index})
    ends = pd.concat(
        rows.assign(side=own[f"{x}_side"], kv=own[f"{x}_kv"], end=end)
        for end, x in enumerate(("from", "to"))
    )
    limits = limits[limits.value.between(0, 1e30, "neither")]
    limits = limits.astype(dict.fromkeys(keys, object)).merge(ends, on=keys)
    limits["mva"] = limits.value * np.where(
        limits.type == "CURRENT", limits.kv * np.sqrt(3) / 1e3, 1
    )
    lasting = (
        limits[limits.acceptable_duration < 0].sort_values("mva").drop_duplicates(["row", "end"])
    )
    for is_meant, note in (
        (~lasting.selected, "Of several sets of limits the file selects none, so the lowest holds"),
        (lasting.type == "ACTIVE_POWER", "A limit in MW is checked as one in MVA"),
    ):
        if ids := lasting.element_id[is_meant].unique().tolist():
            model.notes.append(f"{note}: {some_of(ids)}.")
    ratings = np.full((len(own), 2), np.inf)
    ratings[lasting.row, lasting.end] = lasting.mva / BASE_MVA
    brief = limits[limits.acceptable_duration >= 0].merge(
        lasting, on=["row", "end", "type", "group_name"]
    )
    shares = (100 * brief.mva_x / brief.mva_y).groupby([brief.row, brief.end]).agg(["min", "max"])
    percents = np.c_[np.full(len(own), 100.0), shares.groupby("row").min().reindex(own.index)]
    kinds = lasting.drop_duplicates("row").set_index("row").type.reindex(own.index)
    columns = zip([*RATINGS, *LOADING_LIMITS], np.c_[ratings, percents].T, strict=True)
    return {"by_current": (kinds == "CURRENT").to_numpy(), **dict(columns)}


def _taps(model: Model, own: pd.DataFrame) -> tuple[Stepped, ...]:
    """A transformer's `tap_pos` is of its first changer, and a ratio goes before a phase."""
    taps: dict[str, Stepped] = {}
    rows = {key: row for row, key in enumerate(zip(own.id, own.tap_side, strict=True))}
    for kind in ("ratio", "phase"):
        changers = model.tables[f"{kind}_tap_changers"]
        every = model.tables[f"{kind}_tap_changer_steps"].reindex(
            columns=["id", "side", "position", "rho", "alpha", *PARTS], fill_value=0.0
        )
        groups = every.groupby(["id", "side"]).indices
        for number, side, position in changers[["id", "side", "tap"]].values.tolist():
            if number not in taps and (number, side) in groups:
                row, steps = rows[number, side], every.iloc[groups[number, side]]
                at = partial(_at_positions, own.iloc[[row]], steps, position)
                span = float(position), steps.position.min(), steps.position.max()
                taps[number] = Stepped(own.kind[row], number, own["name"][row], (row,), *span, at)
    return tuple(taps.values())


def _at_positions(
    branch: pd.DataFrame, steps: pd.DataFrame, current: int, positions: np.ndarray
) -> np.ndarray:
    """A step corrects each part by a percentage."""
    now, own = steps[steps.position == current].iloc[0], branch.iloc[[0] * len(steps)]
    changed = {x: own[x].values * (100 + steps[x].values) / (100 + now[x]) for x in PARTS}
    changed["rho"] = own.rho.values * steps.rho.values / now.rho
    changed["alpha"] = own.alpha.values + steps.alpha.values - now.alpha
    known = steps.position.to_numpy(float)
    return look_up(known, _admittances(own.assign(**changed)), positions)[:, None]
