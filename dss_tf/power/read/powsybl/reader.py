"""A grid from pypowsybl's bus-breaker view, as its own load flow models it."""

import io
import re
import tempfile
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from dss_tf._support.files.foreign import read_isolated, reading
from dss_tf.errors import InputError, require_extra
from dss_tf.power.model.grid import Grid, check_size, require, some_of
from dss_tf.power.read.powsybl.branches import read_branches
from dss_tf.power.read.powsybl.devices import read_banks, read_devices
from dss_tf.power.read.powsybl.model import BASE_MVA, Model

SUFFIXES = (".raw", ".rawx", ".zip")
RAW_VERSIONS, RAW_SECTIONS = (32, 33, 35), 18
CGMES, MAX_DEPTH = "a CGMES model", 5
MAX_BYTES, START_UP_BYTES = 1_000_000_000, 10_000_000  # The second buys the runtime some seconds.
# Named, and not imported, so that this process never loads pypowsybl.
CHILD: Any = SimpleNamespace(__module__=f"{__package__}.child", __qualname__="read_tables")
MODELLED = """NETWORK SUBSTATION VOLTAGE_LEVEL AREA BUS BUSBAR_SECTION SWITCH LINE TIE_LINE LOAD
    BOUNDARY_LINE TWO_WINDINGS_TRANSFORMER THREE_WINDINGS_TRANSFORMER GENERATOR BATTERY HVDC_LINE
    GROUND SHUNT_COMPENSATOR STATIC_VAR_COMPENSATOR HVDC_CONVERTER_STATION
    OVERLOAD_MANAGEMENT_SYSTEM"""


def read_powsybl(path: Path) -> Grid:
    require_extra("pypowsybl", "powsybl")
    if path.is_file() and path.suffix.lower() != ".zip":
        if path.suffix.lower() == ".raw":
            _check_raw(path)
        return layout_of_tables(path.stem, _read(path, "a PSS/E case", path.stat().st_size))
    with tempfile.TemporaryDirectory() as scratch:
        packed, name = Path(scratch) / "model.zip", path.resolve().stem
        packed.touch()
        try:
            with reading(packed, CGMES), zipfile.ZipFile(packed, "w") as archive:
                size = sum(
                    _gather(x, archive) for x in (path.iterdir() if path.is_dir() else [path])
                )
            return layout_of_tables(name, _read(packed, CGMES, size))
        except InputError as error:
            raise InputError(f"{path}: {str(error).replace(str(packed), 'It')}") from error


def _gather(file: Path | zipfile.Path, archive: zipfile.ZipFile, depth: int = 0) -> int:
    """Put a model's profiles side by side, since each often comes in an archive of its own."""
    if file.name.startswith((".", "__")) or depth > MAX_DEPTH:
        return 0
    if isinstance(file, zipfile.Path) and file.is_dir():
        return sum(_gather(member, archive, depth + 1) for member in file.iterdir())
    if file.suffix.lower() not in (".zip", ".xml"):
        return 0
    with file.open("rb") as stream:
        content = stream.read(MAX_BYTES + 1)
    if len(content) + sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise InputError(f"It unpacks to more than the limit of {MAX_BYTES // 10**6:,} MB.")
    if file.suffix.lower() == ".zip":
        members = zipfile.Path(io.BytesIO(content)).iterdir()
        return sum(_gather(member, archive, depth + 1) for member in members)
    if file.name in archive.namelist():
        raise InputError(f"It holds {file.name} twice. Keep one model alone.")
    archive.writestr(file.stem + ".xml", content)
    return len(content)


def _read(path: Path, kind: str, size: int) -> dict[str, pd.DataFrame]:
    tables = read_isolated(CHILD, path, kind, size=size + START_UP_BYTES)
    return {name: pd.DataFrame(columns) for name, columns in tables.items()}


def _check_raw(path: Path) -> None:
    """pypowsybl says only "invalid" of an old version, and nothing of a file that is cut short."""
    text = path.read_text(encoding="latin-1")
    line = next((line for line in text[:10_000].splitlines() if not line.startswith("@!")), "")
    fields = line.partition("/")[0].replace(",", " ").split()
    stated = fields[2:3] or re.findall(r"PSS\S*E-(\d+)", line)
    if stated and stated[0].isdecimal() and int(stated[0]) not in RAW_VERSIONS:
        raise InputError(
            f"It is of PSS/E version {stated[0]}, and pypowsybl reads versions "
            f"{some_of(list(RAW_VERSIONS))}. Save it in one of those."
        )
    ends = re.findall(r"^[ \t]*(Q|0)[ \t]*(?:/.*)?$", text, re.MULTILINE)
    if "Q" not in ends and len(ends) < RAW_SECTIONS:
        raise InputError("It is cut short, or is no PSS/E case: it does not end with a line Q.")


def layout_of_tables(name: str, tables: dict[str, pd.DataFrame]) -> Grid:
    every = tables["identifiables"]
    labels = every.type.astype(str).str.lower() + " " + every.id.astype(str)
    require(every.type.isin(MODELLED.split()), labels, "not supported")
    check_size(len(tables["bus_breaker_view_buses"]))
    model = Model(tables)
    with np.errstate(all="ignore"):
        branches, admittances, taps = read_branches(model)
        devices, dc_lines = read_devices(model)
        banks = read_banks(model)
    return Grid(
        name,
        BASE_MVA,
        model.buses,
        branches,
        admittances,
        np.zeros(model.points, complex),
        devices,
        switches=pd.concat([x for x in model.switches if len(x)] or model.switches[:1]),
        banks=banks,
        taps=taps,
        dc_lines=dc_lines,
        notes=(*model.notes, *_held_controls(tables)),
        first_holds=True,
    )


def _held_controls(tables: dict[str, pd.DataFrame]) -> list[str]:
    names = ("ratio_tap_changers", "phase_tap_changers", "shunt_compensators")
    ids = [x for name in names for x in tables[name].id[tables[name].regulating.astype(bool)]]
    note = "taps and shunts stay at the file's positions, as in pypowsybl by default, though"
    return [f"The {note} these could regulate: {some_of(ids)}."] * bool(ids)
