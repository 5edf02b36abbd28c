"""MATPOWER cases, `.m` and `.mat`, read from their own tables (MATPOWER User's Manual, B and 3)."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from dss_tf.errors import InputError, some_of
from dss_tf.power.model.grid import DcLine, Grid, branch_table, bus_table, device_table, require
from dss_tf.power.model.wiring import as_in_file, dc_terminals
from dss_tf.power.read.mat_files import read_variables
from dss_tf.power.read.matlab_script import run_script


def _numbered(names: str, first: int = 1) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split(), first)}


# In the order that MATPOWER's functions return them, which is not always the columns' order.
BUS = _numbered("BUS_I BUS_TYPE PD QD GS BS BUS_AREA VM VA BASE_KV ZONE VMAX VMIN")
GEN = _numbered("GEN_BUS PG QG QMAX QMIN VG MBASE GEN_STATUS")
BRANCH = _numbered("F_BUS T_BUS BR_R BR_X BR_B RATE_A RATE_B RATE_C TAP SHIFT BR_STATUS")
HELPERS = {
    "idx_bus": _numbered("PQ PV REF NONE") | BUS | _numbered("LAM_P LAM_Q MU_VMAX MU_VMIN", 14),
    "idx_gen": GEN
    | _numbered("PMAX PMIN", 9)
    | _numbered("MU_PMAX MU_PMIN MU_QMAX MU_QMIN", 22)
    | _numbered("PC1 PC2 QC1MIN QC1MAX QC2MIN QC2MAX RAMP_AGC RAMP_10 RAMP_30 RAMP_Q APF", 11),
    "idx_brch": BRANCH
    | _numbered("PF QF PT QT MU_SF MU_ST", 14)
    | _numbered("ANGMIN ANGMAX", 12)
    | _numbered("MU_ANGMIN MU_ANGMAX", 20),
}
DCLINE = _numbered(
    "F_BUS T_BUS BR_STATUS PF PT QF QT VF VT PMIN PMAX QMINF QMAXF QMINT QMAXT LOSS0 LOSS1"
)
PQ, PV, SLACK, ISOLATED = 1, 2, 3, 4
# Tables of equipment that MATPOWER and its relatives add, and that this model has no place for.
FOREIGN = ["busdc", "convdc", "branchdc", "bus3p", "storage", "switch", "svc", "tcsc"]
FOREIGN += ["ssc", "vsc", "branch_r_asym", "branch_x_asym", "branch_g_asym", "branch_b_asym"]
Case = Mapping[str, object]


def read_m_file(path: Path) -> Grid:
    # Only comments and names can hold bytes that are not UTF-8.
    variables = run_script(path.read_text(encoding="utf-8-sig", errors="replace"), HELPERS)
    prefix = f"{variables.get('output', 'mpc')}."
    fields = {key.removeprefix(prefix): x for key, x in variables.items() if key.startswith(prefix)}
    return layout_of_case(path.stem, fields or variables)  # Version 1 has no struct.


def read_mat_file(path: Path) -> Grid:
    stored = read_variables(path)
    cases = {key: x for key, x in stored.items() if isinstance(x, dict) and "bus" in x}
    if len(cases) > 1:
        raise InputError(f"It holds several cases ({some_of(list(cases))}). Save one alone.")
    return layout_of_case(path.stem, next(iter(cases.values()), stored))


def grid_from_tables(name: str, case: Case) -> Grid:
    return as_in_file(layout_of_case(name, case))


def layout_of_case(name: str, case: Case) -> Grid:
    base = _numbers(case, "baseMVA")
    if base.size != 1 or not 0 < base.item() < np.inf:
        raise InputError("baseMVA must be one positive number.")
    _refuse_foreign(case)
    bus, branch = _table(case, "bus", BUS), _table(case, "branch", BRANCH)
    labels = [f"bus {number:.15g}" for number in bus.BUS_I]
    require(bus.BUS_I % 1 == 0, labels, "an id must be a whole number")
    require(~bus.BUS_I.duplicated(), labels, "the id is used twice")
    require(bus.BUS_TYPE.isin([PQ, PV, SLACK, ISOLATED]), labels, "the type must be 1 to 4")
    if not (bus.BUS_TYPE == SLACK).any():
        raise InputError("The grid has no slack: no bus is of type 3.")

    names = np.asarray(case.get("bus_name", [])).ravel()
    buses = bus_table(
        bus.BUS_I.to_numpy(np.int64),
        name=names.astype(str) if len(names) == len(bus) else "",
        min_vm_pu=bus.VMIN,
        max_vm_pu=bus.VMAX.where(bus.VMAX > 0),
        in_service=bus.BUS_TYPE != ISOLATED,
        is_slack=bus.BUS_TYPE == SLACK,
    )
    drawn = {"is_load": True, "sign": -1.0, "p_mw": bus.PD, "q_mvar": bus.QD}
    loads = device_table("load", buses.index.values, name=buses["name"], node=buses.node, **drawn)
    generators, (terminals, dc_lines) = _generators(case, bus, buses), _dc_lines(case, buses)
    return Grid(
        name,
        base.item(),
        buses,
        _branches(branch, buses, base.item()),
        _admittances(branch, _numbers({"branch_g": 0, **case}, "branch_g")),
        (bus.GS + 1j * bus.BS).to_numpy() / base.item(),
        pd.concat([loads, generators, *terminals]),
        stored_voltages=(bus.VM * np.exp(1j * np.radians(bus.VA))).to_numpy(),
        source=case,
        dc_lines=dc_lines,
    )


def _dc_lines(case: Case, buses: pd.DataFrame) -> tuple[list[pd.DataFrame], tuple[DcLine, ...]]:
    """As after MATPOWER's toggle_dcline: each end is a generator that holds its voltage."""
    if not np.asarray(case.get("dcline", [])).size:
        return [], ()
    table = _table(case, "dcline", DCLINE)
    lines = tuple(
        DcLine(sent, a, b, False) for sent, a, b in table[["PF", "LOSS0", "LOSS1"]].values
    )
    terminals = dc_terminals(
        lines,
        np.arange(1, len(table) + 1),
        node=np.stack([_rows_of(table[x], buses, "dcline") for x in ("F_BUS", "T_BUS")], axis=1),
        in_service=table[["BR_STATUS"]].to_numpy() > 0,
        vm_pu=table[["VF", "VT"]].fillna(0).to_numpy(),
        min_q_mvar=table[["QMINF", "QMINT"]].fillna(-np.inf).to_numpy(),
        max_q_mvar=table[["QMAXF", "QMAXT"]].fillna(np.inf).to_numpy(),
    )
    return [terminals], lines


def _numbers(case: Case, field: str) -> np.ndarray:
    if field not in case:
        raise InputError(f"It is not a MATPOWER case: it has no {field}.")
    values = np.atleast_2d(np.asarray(case[field]))
    if values.dtype.kind not in "iufb" or values.ndim != 2:
        raise InputError(f"{field} must be a table of real numbers.")
    return values.astype(float)


def _table(case: Case, field: str, columns: dict[str, int]) -> pd.DataFrame:
    values = _numbers(case, field)
    values = values if values.size else np.zeros((0, len(columns)))
    if values.shape[1] < len(columns):
        raise InputError(f"{field} has {values.shape[1]} columns, and needs {len(columns)}.")
    return pd.DataFrame(values[:, : len(columns)], columns=list(columns))


def _refuse_foreign(case: Case) -> None:
    for field in FOREIGN:
        if np.asarray(case.get(field, [])).size and _numbers(case, field).any():
            raise InputError(f"The grid has elements that are not supported: {field}.")


def _rows_of(ids: pd.Series, buses: pd.DataFrame, kind: str) -> np.ndarray:
    rows = buses.index.get_indexer(ids)
    labels = [f"{kind} {row} (at bus {number:.15g})" for row, number in enumerate(ids, 1)]
    require(rows >= 0, labels, "there is no such bus")
    return rows


def _generators(case: Case, bus: pd.DataFrame, buses: pd.DataFrame) -> pd.DataFrame:
    """A generator on a PQ bus is a fixed injection, and the first on a slack bus is the slack."""
    gen, every = _table(case, "gen", GEN), pd.DataFrame(_numbers(case, "gen"))
    places = [HELPERS["idx_gen"][x] - 1 for x in ("PMIN", "PMAX", "APF")]  # Any may be absent.
    lowest, highest, factors = every.reindex(gen.index, columns=places).to_numpy().T
    weights = np.nan_to_num([factors, highest], posinf=0).clip(0)
    rows, numbers = _rows_of(gen.GEN_BUS, buses, "gen"), np.arange(1, len(gen) + 1)
    types, labels = bus.BUS_TYPE.to_numpy()[rows], [f"gen {number}" for number in numbers]
    require(gen.GEN_STATUS.notna(), labels, "the status is missing")
    on = (gen.GEN_STATUS.to_numpy() > 0) & (types != ISOLATED)
    holds, names = types != PQ, np.array(case.get("gen_name", []), object)
    is_slack = on & (types == SLACK) & ~gen.GEN_BUS.where(on).duplicated().to_numpy()
    require(~is_slack | np.isfinite(bus.VA.to_numpy()[rows]), labels, "its bus has no angle VA")
    return device_table(
        "gen",
        numbers,
        name=names.reshape(len(gen), -1)[:, 0]
        if len(gen) and names.size and not names.size % len(gen)
        else "",
        node=rows,
        in_service=gen.GEN_STATUS.to_numpy() > 0,
        p_mw=np.where(is_slack, 0, gen.PG),
        scheduled_mw=np.where(is_slack, gen.PG.fillna(0), 0),
        slack_weight=weights[0 if weights[0].any() else 1],
        min_p_mw=np.where(np.isnan(lowest), -np.inf, lowest),
        max_p_mw=np.where(np.isnan(highest), np.inf, highest),
        q_mvar=np.where(holds, 0, gen.QG),
        vm_pu=np.where(holds, gen.VG.fillna(0), np.nan),
        va_degree=np.where(is_slack, bus.VA.to_numpy()[rows], np.nan),
        min_q_mvar=np.where(holds & gen.QMIN.notna(), gen.QMIN, -np.inf),
        max_q_mvar=np.where(holds & gen.QMAX.notna(), gen.QMAX, np.inf),
    )


def _branches(branch: pd.DataFrame, buses: pd.DataFrame, base: float) -> pd.DataFrame:
    numbers = np.arange(1, len(branch) + 1)
    labels = [f"branch {number}" for number in numbers]
    require(branch.BR_STATUS.isin([0, 1]), labels, "the status must be 0 or 1")
    first, second = (_rows_of(branch[end], buses, "branch") for end in ("F_BUS", "T_BUS"))
    ids, rates = buses.index, branch[["RATE_A", "RATE_B", "RATE_C"]]
    limits = (100 * rates.where(rates > 0).div(rates.RATE_A.where(rates.RATE_A > 0), axis=0)).values
    rating = np.where(branch.RATE_A > 0, branch.RATE_A / base, np.inf)
    return branch_table(
        "branch",
        numbers,
        name=[f"{a} to {b}" for a, b in zip(ids[first], ids[second], strict=True)],
        from_node=first,
        to_node=second,
        from_rating=rating,
        to_rating=rating,
        shift=np.radians(branch.SHIFT),
        limit_b_percent=limits[:, 1],
        limit_c_percent=limits[:, 2],
        in_service=branch.BR_STATUS == 1,
    )


def _admittances(branch: pd.DataFrame, conductances: np.ndarray) -> np.ndarray:
    """Equation 3.2 of the manual. pandapower's exports keep iron losses in `branch_g`."""
    r, x, b, ratio, shift = branch[["BR_R", "BR_X", "BR_B", "TAP", "SHIFT"]].to_numpy().T
    if np.size(conductances) not in (1, len(branch)):
        raise InputError("branch_g must have one value for each branch.")
    tap = np.where(ratio == 0, 1, ratio) * np.exp(1j * np.radians(shift))
    with np.errstate(all="ignore"):  # `supplied_part` names a branch with no impedance.
        series = 1 / (r + 1j * x)
        own = series + (np.ravel(conductances) + 1j * b) / 2
        entries = [own / abs(tap) ** 2, -series / tap.conj(), -series / tap, own]
    return np.stack(entries, axis=1).reshape(-1, 2, 2)
