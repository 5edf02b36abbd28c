"""A grid from pypowsybl's bus-breaker view, as its own load flow models it."""

import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import cast

import numpy as np
import pandas as pd

from dss_tf._support.files.foreign import read_isolated, reading
from dss_tf.errors import InputError, require_extra, some_of
from dss_tf.power.model.grid import Grid, joined, require
from dss_tf.power.read.powsybl import cgmes, psse
from dss_tf.power.read.powsybl.branches import read_branches
from dss_tf.power.read.powsybl.devices import read_banks, read_devices
from dss_tf.power.read.powsybl.model import BASE_MVA, Model, Tables

SUFFIXES = (".raw", ".rawx", ".zip")
CGMES, PSSE = "a CGMES model", "a PSS/E case"
START_UP_BYTES = 10_000_000  # They buy the runtime some seconds.
# Named, and not imported, so that this process never loads pypowsybl.
CHILD = SimpleNamespace(__module__=f"{__package__}.child", __qualname__="read_tables")
MODELLED = """NETWORK SUBSTATION VOLTAGE_LEVEL AREA BUS BUSBAR_SECTION SWITCH LINE TIE_LINE LOAD
    BOUNDARY_LINE TWO_WINDINGS_TRANSFORMER THREE_WINDINGS_TRANSFORMER GENERATOR BATTERY HVDC_LINE
    GROUND SHUNT_COMPENSATOR STATIC_VAR_COMPENSATOR HVDC_CONVERTER_STATION
    OVERLOAD_MANAGEMENT_SYSTEM"""


def read_powsybl(path: Path) -> Grid:
    require_extra("pypowsybl", "powsybl")
    if path.is_file() and path.suffix.lower() != ".zip":
        with reading(path, PSSE):
            records = psse.read_records(path)
        psse.correct(tables := _read(path, PSSE, path.stat().st_size), records)
        return layout_of_tables(path.stem, tables)
    with tempfile.TemporaryDirectory() as scratch:
        packed, name = Path(scratch) / "model.zip", path.resolve().stem
        packed.touch()
        try:
            with reading(packed, CGMES), zipfile.ZipFile(packed, "w") as archive:
                files = path.iterdir() if path.is_dir() else [path]
                size = sum(cgmes.gather(file, archive) for file in files)
            return layout_of_tables(name, _read(packed, CGMES, size))
        except InputError as error:
            raise InputError(f"{path}: {str(error).replace(str(packed), 'It')}") from error


def _read(path: Path, kind: str, size: int) -> Tables:
    tables = read_isolated(cast(Callable, CHILD), path, kind, size=size + START_UP_BYTES)
    return {name: pd.DataFrame(columns) for name, columns in tables.items()}


def layout_of_tables(name: str, tables: Tables) -> Grid:
    every = tables["identifiables"]
    labels = every.type.astype(str).str.lower() + " " + every.id.astype(str)
    require(every.type.isin(MODELLED.split()), labels, "not supported")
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
        switches=joined(model.switches),
        banks=banks,
        taps=taps,
        dc_lines=dc_lines,
        notes=(*model.notes, *_held_controls(tables)),
        first_holds=True,
    )


def _held_controls(tables: Tables) -> list[str]:
    names = ("ratio_tap_changers", "phase_tap_changers", "shunt_compensators")
    ids = [x for name in names for x in tables[name].id[tables[name].regulating.astype(bool)]]
    note = "taps and shunts stay at the file's positions, as in pypowsybl by default, though"
    return [f"The {note} these could regulate: {some_of(ids)}."] * bool(ids)
