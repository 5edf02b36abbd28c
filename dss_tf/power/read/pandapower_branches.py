"""The admittances of a pandapower net's branches and shunts, by pandapower's element models.

They follow its manual, and the tests hold them to its own matrices. Calling pandapower would cost
seconds to import, and would give neither a tap's other positions nor what is out of service.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dss_tf.power.model.grid import Stepped
from dss_tf.power.read.pandapower_checks import flag, labels_of, names_of, numbers, option

WINDINGS = ("hv", "mv", "lv")
Arrays = dict[str, np.ndarray]
TAP_FIELDS = ("pos", "neutral", "step_percent", "step_degree")


class Branches(NamedTuple):
    """Of one kind. A three-winding transformer has three, winding after winding."""

    kind: str
    table: pd.DataFrame
    points: np.ndarray  # [branches, 2]
    admittances: np.ndarray
    ratings: np.ndarray  # [branches, 2], in MVA.
    shifts: np.ndarray | float = 0.0
    taps: tuple[Stepped, ...] = ()  # Their places count from this kind's first branch.


def two_by_two(*entries: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*entries), axis=-1).reshape(-1, 2, 2)


def ends_of(net: Any, table: pd.DataFrame, *columns: str) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the buses, and their kV."""
    points = np.stack([net.bus.index.get_indexer(table[column]) for column in columns], axis=1)
    return points, net.bus.vn_kv.to_numpy(float)[points]


def lines(net: Any) -> Branches:
    get = partial(numbers, net.line)
    points, kv = ends_of(net, net.line, "from_bus", "to_bus")
    ohms, resistance = kv[:, 0] ** 2 / net.sn_mva, get("r_ohm_per_km")
    if option(net, "consider_line_temperature"):
        alpha = get("alpha", 0.0 if "alpha" in net.line else 4e-3)
        resistance = resistance * (1 + alpha * (get("temperature_degree_celsius") - 20))
    length, circuits = get("length_km"), get("parallel")
    series = ohms * circuits / ((resistance + 1j * get("x_ohm_per_km")) * length)
    across = get("g_us_per_km") * 1e-6 + 2e-9j * np.pi * net.f_hz * get("c_nf_per_km")
    own = series + across * ohms * length * circuits / 2
    ratings = np.sqrt(3) * (get("max_i_ka") * get("df") * circuits)[:, None] * kv
    return Branches("line", net.line, points, two_by_two(own, -series, -series, own), ratings)


def impedances(net: Any) -> Branches:
    get = partial(numbers, net.impedance)
    points, size = ends_of(net, net.impedance, "from_bus", "to_bus")[0], get("sn_mva") / net.sn_mva
    there, back = (size / (get(f"r{x}_pu") + 1j * get(f"x{x}_pu")) for x in ("ft", "tf"))
    near, far = (size * (get(f"g{x}_pu", 0.0) + 1j * get(f"b{x}_pu", 0.0)) for x in "ft")
    admittances = two_by_two(there + near, -there, -back, back + far)
    return Branches("impedance", net.impedance, points, admittances, np.full(points.shape, np.inf))


def xwards(net: Any, inner: np.ndarray) -> Branches:
    (points, kv), get = ends_of(net, net.xward, "bus"), partial(numbers, net.xward)
    series = kv[:, 0] ** 2 / net.sn_mva / (get("r_ohm") + 1j * get("x_ohm"))
    points, admittances = np.c_[points, inner], two_by_two(series, -series, -series, series)
    return Branches("xward", net.xward, points, admittances, np.full(points.shape, np.inf))


def switches(net: Any, table: pd.DataFrame) -> Branches:
    """Those between buses that have an impedance."""
    points, kv = ends_of(net, table, "bus", "element")
    turn = option(net, "switch_rx_ratio") + 1j
    series = kv[:, 0] ** 2 / net.sn_mva / (numbers(table, "z_ohm") * turn / abs(turn))
    ratings = np.sqrt(3) * numbers(table, "in_ka")[:, None] * kv
    return Branches("switch", table, points, two_by_two(series, -series, -series, series), ratings)


def transformers(net: Any, kind: str, stars: np.ndarray) -> Branches:
    table, sides = net[kind], ("hv", "lv") if kind == "trafo" else WINDINGS
    points, kv = ends_of(net, table, *(f"{side}_bus" for side in sides))
    own = _parameters(net, kind, table) | {"kv": kv}
    settings = net.sn_mva, option(net, "trafo_model") == "t", net.get("trafo_characteristic_table")
    model = partial(_two_windings if kind == "trafo" else _three_windings, *settings)
    admittances, shifts = model(own)
    nominal, power = own["vn_kv"], own["sn_mva"] * (own["parallel"] * own["df"])[:, None]
    ratings = power * (
        kv / nominal if option(net, "trafo_loading") == "current" else np.ones(kv.shape)
    )
    if kind == "trafo3w":  # A winding is rated at its terminal, and not at the star point.
        unrated = np.full(len(table), np.inf)
        points, ratings = (
            np.r_[np.c_[x[:, 0], star], np.c_[star, x[:, 1]], np.c_[star, x[:, 2]]]
            for x, star in ((points, stars), (ratings, unrated))
        )
    has_tap = np.isin(own["tap_side"], sides) & ~np.isnan(own["tap_pos"])
    has_steps = np.nan_to_num(np.c_[own["tap_step_percent"], own["tap_step_degree"]]).any(axis=1)
    is_typed = np.isin(own["tap_type"], ["Ratio", "Symmetrical", "Ideal"])
    has_tap &= own["is_tabled"] | (has_steps & is_typed & ~np.isnan(own["tap_neutral"]))
    ranges = np.c_[own["tap_pos"], numbers(table, "tap_min"), numbers(table, "tap_max")].tolist()
    ids, names, every = table.index.tolist(), names_of(table), range(len(shifts))
    taps = []
    for row in np.flatnonzero(has_tap).tolist():
        (position, low, high), at = ranges[row], partial(_at_positions, model, own, row)
        places = tuple(every[row :: len(table)])
        taps.append(Stepped(kind, ids[row], names[row], places, position, low, high, at))
    return Branches(kind, table, points, admittances, ratings, shifts, tuple(taps))


def _at_positions(model: Any, parameters: Arrays, row: int, positions: np.ndarray) -> np.ndarray:
    distinct, which = np.unique(positions, return_inverse=True)
    own = {name: values[[row] * len(distinct)] for name, values in parameters.items()}
    with np.errstate(all="ignore"):
        admittances = model(own | {"tap_pos": distinct})[0]
    return admittances.reshape(-1, len(distinct), 2, 2).swapaxes(0, 1)[which]


def _parameters(net: Any, kind: str, table: pd.DataFrame) -> Arrays:
    """A parameter that each winding has gets a column for each."""

    def text(column: str, default: str = "") -> np.ndarray:
        return (
            table[column].astype(str).to_numpy(str) if column in table else np.full(size, default)
        )

    get, size, is_three = partial(numbers, table), len(table), kind == "trafo3w"
    parts = [f"_{side}" for side in WINDINGS] if is_three else [""]
    own = {f"{tap}_{x}": get(f"{tap}_{x}") for tap in ("tap", "tap2") for x in TAP_FIELDS}
    own |= {x: get(x) for x in ("pfe_kw", "i0_percent", "id_characteristic_table")}
    own |= {x: get(x, 1.0) for x in ("parallel", "df")}
    for name, unit in (("sn", "mva"), ("vk", "percent"), ("vkr", "percent")):
        own[f"{name}_{unit}"] = np.stack([get(f"{name}{x}_{unit}") for x in parts], axis=1)
    own["vn_kv"] = np.stack([get(f"vn_{x}_kv") for x in WINDINGS[:: 2 - is_three]], axis=1)
    shifts = [np.zeros(size), *(get(f"shift{x}_degree") for x in parts[is_three:])]
    own["shift"] = np.radians(np.stack(shifts, axis=1)) * has_angles(net)
    for part in ("resistance", "reactance"):
        own[part] = get(f"leakage_{part}_ratio_hv", 0.5)
    for tap in ("tap", "tap2"):
        own[f"{tap}_side"], own[f"{tap}_type"] = text(f"{tap}_side"), text(f"{tap}_changer_type")
    own["loss_side"] = text("loss_side", option(net, "trafo3w_losses").lower())
    own["is_tabled"] = flag(table, "tap_dependency_table")
    own["at_star"] = flag(table, "tap_at_star_point")
    return own


def has_angles(net: Any) -> bool:
    """Or else no winding shifts the phase, and every slack is at 0°."""
    if (asked := option(net, "calculate_voltage_angles")) != "auto":
        return bool(asked)
    passed = list(set(net.line.from_bus) & set(net.line.to_bus))
    return bool((net.bus.vn_kv[passed] > 70).any())


def _from_table(own: Arrays, table: Any, column: str, otherwise: np.ndarray) -> np.ndarray:
    if not own["is_tabled"].any():
        return otherwise
    keys = pd.MultiIndex.from_frame(table[["id_characteristic", "step"]].astype(float))
    values = pd.Series(numbers(table, column), keys)[~keys.duplicated(keep="last")]
    wanted = pd.MultiIndex.from_arrays([own["id_characteristic_table"], own["tap_pos"]])
    return np.where(own["is_tabled"], values.reindex(wanted), otherwise)


def _tap_ratio(own: Arrays, table: Any, tap: str = "tap") -> np.ndarray:
    """The complex factor of the voltage of the tap's winding."""
    steps, share = own[f"{tap}_pos"] - own[f"{tap}_neutral"], own[f"{tap}_step_percent"] / 100
    angle, kinds = np.radians(own[f"{tap}_step_degree"]), own[f"{tap}_type"]
    turn = np.where(np.nan_to_num(angle) != 0, steps * angle, 2 * np.arcsin(steps * share / 2))
    # At a star point, pandapower drops a tap that has no angle.
    added = steps * share * np.exp(1j * np.where(own["at_star"], angle, np.nan_to_num(angle)))
    ratio = np.select(
        [kinds == "Ideal", np.isin(kinds, ["Ratio", "Symmetrical"])],
        [np.exp(1j * np.nan_to_num(turn)), 1 + np.nan_to_num(added)],
        1,
    )
    if tap != "tap" or not own["is_tabled"].any():
        return ratio
    size = _from_table(own, table, "voltage_ratio", abs(ratio))
    degrees = _from_table(own, table, "angle_deg", np.angle(ratio, deg=True))
    return size * np.exp(1j * np.radians(degrees))


def _short_circuit(own: Arrays, table: Any, parts: list[str]) -> np.ndarray:
    """`[transformers, parts]`: the impedances, per unit of their ratings."""
    whole, real = (
        np.stack(
            [
                _from_table(own, table, f"{name}{part}_percent", own[f"{name}_percent"][:, at])
                for at, part in enumerate(parts)
            ],
            axis=1,
        )
        for name in ("vk", "vkr")
    )
    return (real + 1j * np.sign(whole) * np.sqrt(whole**2 - real**2)) / 100


def magnetising(own: Arrays) -> np.ndarray:
    """In MVA."""
    iron, whole = own["pfe_kw"] / 1e3, own["i0_percent"] / 100 * own["sn_mva"][:, 0]
    return iron - 1j * np.sqrt(np.maximum(whole**2 - iron**2, 0))


def _between_ratios(
    near: np.ndarray, far: np.ndarray, core: np.ndarray, ratios: np.ndarray, is_t: bool
) -> np.ndarray:
    """The halves of the leakage and the core, as a T or a π, between two ideal transformers."""
    series = 1 / (near + far + near * far * core * is_t)
    first, second = (series * (1 + x * core) if is_t else series + core / 2 for x in (far, near))
    inverse = 1 / ratios
    return (
        two_by_two(first, -series, -series, second) * inverse.conj()[:, :, None] * inverse[:, None]
    )


def _two_windings(
    base: float, is_t: bool, table: Any, own: Arrays
) -> tuple[np.ndarray, np.ndarray]:
    factors = np.ones((len(own["kv"]), 2), complex)
    for tap in ("tap", "tap2"):
        is_there = own[f"{tap}_side"][:, None] == np.array(["hv", "lv"])
        factors *= np.where(is_there, _tap_ratio(own, table, tap)[:, None], 1)
    leakage = (_short_circuit(own, table, [""]) * base / own["sn_mva"])[:, 0] / own["parallel"]
    near = leakage.real * own["resistance"] + 1j * leakage.imag * own["reactance"]
    ratios = own["vn_kv"] / own["kv"] * factors * np.exp(1j * own["shift"][:, ::-1])
    core = magnetising(own) * own["parallel"] / base
    shifts = own["shift"][:, 1] + np.angle(factors[:, 0] / factors[:, 1])
    return _between_ratios(near, leakage - near, core, ratios, is_t), shifts


def _three_windings(
    base: float, is_t: bool, table: Any, own: Arrays
) -> tuple[np.ndarray, np.ndarray]:
    """A star of three two-winding transformers, whose point has the high side's voltage."""
    power, nominal = own["sn_mva"], own["vn_kv"] / own["kv"]
    pairs = _short_circuit(own, table, [f"_{side}" for side in WINDINGS])  # hv-mv, mv-lv, lv-hv.
    pairs *= base / np.minimum(power, np.roll(power, -1, axis=1))
    legs = pairs.sum(axis=1, keepdims=True) / 2 - np.roll(pairs, -1, axis=1)
    admittances, shifts, ratio = [], [], _tap_ratio(own, table)
    for at, side in enumerate(WINDINGS):
        tap = np.where(own["tap_side"] == side, ratio, 1)
        factors: Any = np.where(own["at_star"][:, None], np.c_[1 / tap, tap**0], np.c_[tap**0, tap])
        factors = factors[:, ::-1] if side == "hv" else factors
        ratios = nominal[:, [0, at]] * factors
        ratios[:, 0] *= np.exp(1j * own["shift"][:, at])
        core = magnetising(own | {"sn_mva": power[:, at:]}) * (own["loss_side"] == side) / base
        admittances.append(_between_ratios(legs[:, at] / 2, legs[:, at] / 2, core, ratios, is_t))
        shifts.append(own["shift"][:, at] + np.angle(factors[:, 0] / factors[:, 1]))
    return np.concatenate(admittances), np.concatenate(shifts)


def star_shunts(net: Any) -> np.ndarray:
    """Of the three-winding transformers, if their cores are at their star points."""
    if option(net, "trafo3w_losses").lower() != "star" or net.trafo3w.empty:
        return np.zeros(len(net.trafo3w))
    own, kv = _parameters(net, "trafo3w", net.trafo3w), ends_of(net, net.trafo3w, "hv_bus")[1]
    return magnetising(own) * (kv[:, 0] / own["vn_kv"][:, 0]) ** 2 / net.sn_mva


def banks(net: Any, kind: str) -> list[Stepped]:
    """Shunts, or the constant-impedance parts of wards."""
    table, get = net[kind], partial(numbers, net[kind])
    points, kv = ends_of(net, table, "bus")
    p, q = ("p_mw", "q_mvar") if kind == "shunt" else ("pz_mw", "qz_mvar")
    scale = np.nan_to_num(kv[:, 0] / get("vn_kv"), nan=1) ** 2 / net.sn_mva
    each, steps, highest = (get(p) - 1j * get(q)) * scale, get("step", 1.0), get("max_step", 1.0)
    models: list[Any] = [partial(np.multiply, admittance) for admittance in each]
    for row in np.flatnonzero(flag(table, "step_dependency_table")):
        own = net.shunt_characteristic_table
        own = own[own.id_characteristic == get("id_characteristic_table")[row]]
        values = (numbers(own, "p_mw") - 1j * numbers(own, "q_mvar")) * scale[row]
        models[row] = partial(look_up, numbers(own, "step"), values)
    columns = table.index, names_of(table), points.tolist(), steps, np.fmax(highest, steps), models
    return [
        Stepped(kind, number, name, tuple(point), step, 0, most, model, on)
        for number, name, point, step, most, model, on in zip(
            *columns, flag(table, "in_service"), strict=True
        )
    ]


def look_up(known: np.ndarray, values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    blank = np.full((1, *values.shape[1:]), np.nan)
    return np.concatenate([values, blank])[pd.Index(known).get_indexer(positions)]


def branch_labels(part: Branches) -> list[str]:
    suffixes = [f" {winding}" for winding in WINDINGS] if part.kind == "trafo3w" else [""]
    return [label + suffix for suffix in suffixes for label in labels_of(part.kind, part.table)]
