"""Hold pypowsybl's tables to what a PSS/E file itself says, since it drops or misreads some."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from dss_tf.errors import InputError, some_of
from dss_tf.power.model.grid import require
from dss_tf.power.read.powsybl.model import UNREAD, Tables

VERSIONS, FEWEST_SECTIONS = (32, 33, 35), 18
# By their names in a .rawx file, in the order of a .raw file. Version 35 added those with a +.
SECTIONS = """+system bus load fixshunt generator acline +sysswd transformer area twotermdc vscdc
    impcor ntermdc msline zone iatrans owner facts swshunt gne indmach"""
# Where the fields that are needed stand: before version 35 and in it, if that differs.
LINE = 100  # Added for each further line of a record.
FIELDS: dict[str, dict[str, int | tuple[int, int]]] = {
    "bus": dict(ibus=0, baskv=2, ide=3),
    "load": dict(
        ibus=0, loadid=1, stat=2, pl=5, ql=6, ip=7, iq=8, yp=9, yq=10, dgenp=14, dgenq=15, dgenm=16
    ),
    "fixshunt": dict(ibus=0, shntid=1, stat=2, gl=3, bl=4),
    "generator": dict(ibus=0, machid=1, stat=(14, 15), wmod=(26, 28), wpf=(27, 29)),
    "acline": dict(ibus=0, jbus=1, ckt=2, stat=(13, 23)),
    "sysswd": dict(ibus=0, jbus=1, ckt=2, stat=16),
    "transformer": dict(ibus=0, jbus=1, kbus=2, ckt=3, stat=11)
    | {f"tab{x}": ((x + 1) * LINE + 13, (x + 1) * LINE + 23) for x in (1, 2, 3)},
    "twotermdc": dict(name=0, mdc=1, setvl=3),
    "vscdc": dict(
        name=0, mdc=1, type1=LINE + 1, dcset1=LINE + 3, type2=2 * LINE + 1, dcset2=2 * LINE + 3
    ),
    "ntermdc": dict(name=0, mdc=4),
    "facts": dict(name=0, mode=3),
    "swshunt": dict(ibus=0, shntid=(-1, 1), stat=(3, 4), binit=(9, 11)),
    "gne": dict(name=0, stat=LINE),
    "indmach": dict(ibus=0, imid=1, stat=2),
}
# What a message calls a record, and the id that pypowsybl gives it, if it reads such records.
NAMES = {
    "load": ("load", "B{ibus}-L{loadid}"),
    "fixshunt": ("shunt", "B{ibus}-SH{shntid}"),
    "generator": ("gen", "B{ibus}-G{machid}"),
    "acline": ("line", "L-{ibus}-{jbus}-{ckt}"),
    "sysswd": ("system switching device", "{ibus}-{jbus}-{ckt}"),
    "transformer": ("trafo", "T-{ibus}-{jbus}-{kbus}-{ckt}"),
    "twotermdc": ("dcline", "TwoTerminalDc-{name}"),
    "vscdc": ("dcline", "VscDcTransmissionLine-{name}"),
    "ntermdc": ("multi-terminal DC line", "{name}"),
    "facts": ("FACTS device", "FactsDevice-{name}"),
    "swshunt": ("shunt", "B{ibus}-SwSH{shntid}"),
    "gne": ("GNE device", "{name}"),
    "indmach": ("induction machine", "{ibus}-{imid}"),
}
TEXTS = ("ibus", "jbus", "kbus", "name", "ckt", "loadid", "shntid", "machid", "imid")
FIELD = re.compile(r"""\s*('[^']*'|"[^"]*"|[^,\s/]*)\s*(?:,|/.*)?""")
LAST_LINE = re.compile(r"\s*(Q|0)\s*(?:/.*)?$")
SWING, ISOLATED = 3, 4


def read_records(path: Path) -> Tables:
    """The `FIELDS` of each section. It refuses a .raw file that is too old, or cut short."""
    text = path.read_text(encoding="latin-1")
    if path.suffix.lower() == ".raw":
        sections = dict(_raw_sections(text))
    else:
        stored = json.loads(text)["network"]
        sections = {
            x: pd.DataFrame(stored[x]["data"], columns=stored[x]["fields"], dtype=object)
            for x in FIELDS
            if x in stored
        }
    return {name: _typed(sections.get(name, pd.DataFrame()), name) for name in FIELDS}


def _raw_sections(text: str) -> Iterator[tuple[str, pd.DataFrame]]:
    lines = [line for line in text.split("\n") if not line.startswith("@!")] or [""]
    stated = FIELD.findall(lines[0])[2:3]
    stated = [x for x in stated if x.isdecimal()] or re.findall(r"PSS\S*E-(\d+)", lines[0])
    if stated and int(stated[0]) not in VERSIONS:
        raise InputError(
            f"It is of PSS/E version {stated[0]}, and pypowsybl reads versions "
            f"{some_of(list(VERSIONS))}. Save it in one of those."
        )
    ends = [at for at, line in enumerate(lines) if at > 2 and LAST_LINE.match(line)]
    if len(ends) < FEWEST_SECTIONS and not any("Q" in lines[at].partition("/")[0] for at in ends):
        raise InputError("It is cut short, or is no PSS/E case: it does not end with a line Q.")
    is_new = stated == ["35"]
    names = [name.lstrip("+") for name in SECTIONS.split() if is_new or "+" not in name]
    for name, first, last in zip(names, [2, *ends], ends, strict=False):
        if name in FIELDS:
            places = [x if isinstance(x, int) else x[is_new] for x in FIELDS[name].values()]
            rows = [FIELD.findall(line) for line in lines[first + 1 : last] if line.strip()]
            cells = [[record.get(x) for x in places] for record in _records(name, rows)]
            yield name, pd.DataFrame(cells, columns=list(FIELDS[name]), dtype=object)


def _records(section: str, rows: list[list[str]]) -> Iterator[dict[int, str]]:
    at = 0
    while at < len(rows):
        length = 3 if section in ("twotermdc", "vscdc") else 1
        if section == "transformer":
            length = 4 if rows[at][2] in ("0", "") else 5
        elif section in ("ntermdc", "gne"):  # Up to the next name.
            length = next(
                (k for k, x in enumerate(rows[at + 1 :], 1) if x[0][:1] in "'\""), len(rows)
            )
        own, at = rows[at : at + length], at + length
        yield {line * LINE + k: x for line, row in enumerate(own) for k, x in enumerate(row)}


def _typed(cells: pd.DataFrame, section: str) -> pd.DataFrame:
    """Indexed by pypowsybl's ids, less their blanks. A status is 1 by default, and all else 0."""
    table = pd.DataFrame(index=cells.index)
    for name, column in cells.reindex(columns=list(FIELDS[section])).astype(object).items():
        if name in TEXTS:
            blank = "1" if section == "swshunt" else "0" * (name == "kbus")
            table[name] = (
                column.where(column.notna(), blank)
                .astype(str)
                .str.replace(r"""[\s'"]""", "", regex=True)
            )
        else:
            is_status = name in ("stat", "mode", "wpf") or (section, name) == ("vscdc", "mdc")
            table[name] = pd.to_numeric(column, errors="coerce").fillna(float(is_status))
    pattern = NAMES.get(section, ("", "{ibus}"))[1]
    ids = [pattern.format(**row) for row in table.to_dict("records")]
    return table.set_axis(pd.Index([re.sub(r"^(T-\d+-\d+)-0-", r"\1-", x) for x in ids], object))


def correct(tables: Tables, records: Tables) -> None:
    """Refuse what is in service and missing from `tables`, and mend what is misread there."""
    read = _bare(tables["identifiables"].id)
    for section, (kind, _) in NAMES.items():
        own = records[section]
        is_on = own.filter(["stat", "mdc", "mode"]).to_numpy().any(axis=1)
        is_on &= section != "fixshunt" or own[["gl", "bl"]].to_numpy().any(axis=1)
        labels = f"{kind} " + own.index
        require(own.index.isin(read) | ~is_on, labels, UNREAD)
        require(~own.index.duplicated() | ~is_on, labels, "the id is used twice")
        fault = "an impedance correction table is not supported. Put the factor into its R and X"
        require(~(is_on & own.filter(like="tab").to_numpy().any(axis=1)), labels, fault)

    def of(section: str, table: pd.DataFrame) -> pd.DataFrame:
        own = records[section]
        return own[~own.index.duplicated()].reindex(_bare(table.id)).set_axis(table.index)

    buses, loads, banks = records["bus"], tables["loads"], tables["shunt_compensators"]
    points = tables["bus_breaker_view_buses"]
    points["in_service"] = ~points.id.isin("B" + buses.index[buses.ide == ISOLATED])
    own = of("load", loads)  # YQ is negative for an inductive load, and DGEN is generated.
    loads["p0"] = own.pl + own.ip + own.yp - own.dgenp * (own.dgenm != 0)
    loads["q0"] = own.ql + own.iq - own.yq - own.dgenq * (own.dgenm != 0)
    own = of("swshunt", banks)  # pypowsybl rounds BINIT to a step.
    banks["present_b"] = own.binit / own.ibus.map(buses.baskv.replace(0, 1)) ** 2
    _correct_generators(tables["generators"], of("generator", tables["generators"]), buses)
    _correct_dc_lines(lines := tables["hvdc_lines"], of("twotermdc", lines), of("vscdc", lines))


def _correct_generators(units: pd.DataFrame, own: pd.DataFrame, buses: pd.DataFrame) -> None:
    """A unit holds its voltage at 0 MW too, and a swing unit whatever its limits.

    A wind unit's WMOD takes its reactive limits (2), or its Q (3), from its power factor.
    """
    kinds, by_factor = own.ibus.map(buses.ide), units.target_p * np.tan(np.arccos(own.wpf))
    low = units.min_q.mask(own.wmod == 2, -abs(by_factor)).mask(own.wmod == 3, by_factor)
    high = units.max_q.mask(own.wmod == 2, abs(by_factor)).mask(own.wmod == 3, by_factor)
    is_fixed = (low == high) & (kinds == 2)
    units["target_q"], units["condenser"] = units.target_q.mask(is_fixed, low), True
    units["min_q_at_target_p"], units["max_q_at_target_p"] = low, high
    units["regulating"] = (units.regulating.astype(bool) & ~is_fixed) | (kinds == SWING)
    units["regulation_mode"] = units.regulation_mode.mask(kinds == SWING, "VOLTAGE")


def _correct_dc_lines(lines: pd.DataFrame, thyristors: pd.DataFrame, sources: pd.DataFrame) -> None:
    """The power may be that which the inverter delivers, and DCSET's sign is its direction."""
    first_sets, second_sets = (sources[f"type{x}"] == 2 for x in "12")
    injected = sources.dcset1.where(first_sets, sources.dcset2.where(second_sets))
    is_reversed = (first_sets & (injected > 0)) | (second_sets & (injected < 0))
    lines["converters_mode"] = np.where(is_reversed, "SIDE_1_INVERTER", "SIDE_1_RECTIFIER")
    lines["is_delivered"] = (injected > 0) | ((thyristors.mdc == 1) & (thyristors.setvl < 0))
    kv = sources.dcset2.where(first_sets, sources.dcset1)
    lines["nominal_v"] = lines.nominal_v.mask(injected.notna() & (kv > 0), kv)


def _bare(ids: pd.Series) -> pd.Index:
    return pd.Index(["".join(x.split()) for x in ids], object)
