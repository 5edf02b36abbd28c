"""The side table that says which units store energy, since a MATPOWER case cannot."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from dss_tf._support.files.numbers import read_numbers
from dss_tf._support.files.tables import open_table
from dss_tf.errors import InputError, some_of
from dss_tf.power.model.economics import Economics, store_table
from dss_tf.power.model.grid import Grid, require
from dss_tf.power.read.element_names import ElementFinder, plain

COLUMNS = ("min_e_mwh", "max_e_mwh", "soc_percent", "efficiency_percent")
HEADINGS = {plain(x): x for x in ("unit", *COLUMNS)}
StorageSource: TypeAlias = pd.DataFrame | str | os.PathLike[str] | None


def read_storage(source: StorageSource, grid: Grid) -> pd.DataFrame:
    """The `COLUMNS`, indexed by row of the devices. A blank is NaN."""
    if source is None:
        return pd.DataFrame(columns=COLUMNS, index=pd.Index([], int), dtype=float)
    if isinstance(source, pd.DataFrame):
        name, separator = "The storage table", ","
        own = source if "unit" in map(plain, map(str, source)) else source.reset_index(names="unit")
        header, rows = list(map(str, own)), own.map(str).where(own.notna(), "").values.tolist()
    else:
        table = open_table(Path(source), is_heading=lambda x: plain(x) in HEADINGS, sheet="storage")
        name, separator, header = str(source), table.separator, list(table.header)
        rows = [cells for _, cells in table.rows()]
    width = max([len(header), *map(len, rows)])
    header = [HEADINGS.get(plain(x), x) for x in [*header, *[""] * width][:width]]
    cells = pd.DataFrame(
        [[*row, *[""] * width][:width] for row in rows], columns=header, dtype=object
    )
    cells = cells.loc[:, (cells.columns != "") | (cells != "").any()]
    unknown = [
        repr(x)
        for x in cells.columns[~cells.columns.isin(HEADINGS.values()) | cells.columns.duplicated()]
    ]
    if unknown or not {"unit", "max_e_mwh"} <= {*cells} or cells.empty:
        raise InputError(
            f"{name} needs a row a unit, under the headings unit and max_e_mwh. It may also have "
            "min_e_mwh, soc_percent and efficiency_percent"
            + f", and not {some_of(unknown)}" * bool(unknown)
            + "."
        )
    finder = ElementFinder(grid.devices)
    try:
        devices = [
            finder.find(x if finder.knows(x) and not x.isdecimal() else f"gen {x}")[1][0]
            for x in cells.unit.str.replace(r"^(\d+)\.0+$", r"\1", regex=True)
        ]
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    require(~pd.Index(devices).duplicated(), grid.devices.index[devices], f"twice in {name}")
    texts = cells.reindex(columns=COLUMNS, fill_value="").to_numpy()
    given = np.nonzero((texts != "") | (np.array(COLUMNS) == "max_e_mwh"))
    values = np.full(texts.shape, np.nan)
    values[given] = read_numbers(
        texts[given].tolist(),
        separator,
        lambda x: f"{name}, {cells.unit[given[0][x]]}, {COLUMNS[given[1][x]]}",
    )
    return pd.DataFrame(values, devices, COLUMNS)


def with_storage(economics: Economics, storage: pd.DataFrame) -> Economics:
    """A unit that cannot take power in may now take as much as it can give."""
    units, labels = economics.units.copy(), economics.grid.devices.index[storage.index]
    rows = pd.Index(units.device.mask(units.is_scheduled, -1 - units.device)).get_indexer(
        storage.index
    )
    require(rows >= 0, labels, "a store must be a unit whose power the optimum decides")
    low, high = units.loc[labels, ["min_p_mw", "max_p_mw"]].to_numpy().T
    units.loc[labels, "min_p_mw"] = np.where(low >= 0, -high, low)
    stores = store_table(rows.tolist(), *storage.to_numpy().T)
    return replace(
        economics, units=units, stores=stores.combine_first(economics.stores).astype(stores.dtypes)
    )
