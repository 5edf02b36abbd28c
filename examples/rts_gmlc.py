"""A year of NREL's RTS-GMLC system, with curtailable renewables, its DC line and its battery.

`python examples/rts_gmlc.py FOLDER` reads RTS_GMLC.m, storage.csv and the five DAY_AHEAD series
from anywhere under that folder, as github.com/GridMod/RTS-GMLC has them, and writes a study.
"""

import argparse
from pathlib import Path

import pandas as pd

import dss_tf

BATTERY, ROUND_TRIP_PERCENT = "313_STORAGE_1", 85  # The efficiency is from NREL's gen.csv.


def series(folder: Path, name: str) -> pd.DataFrame:
    table = pd.read_csv(next(folder.rglob(f"DAY_AHEAD_{name}.csv*")))
    days = pd.to_datetime(table[["Year", "Month", "Day"]])
    return table.iloc[:, 4:].set_index(days + pd.to_timedelta(table.Period - 1, "h"))


def scenarios(folder: Path) -> pd.DataFrame:
    """A row an hour. There is no unit commitment, so every unit may go down to nothing."""
    available = pd.concat([series(folder, x) for x in ("wind", "pv", "rtpv", "hydro")], axis=1)
    columns = {"gen.*.min_p_mw": 0.0}
    for name, power in available.items():
        columns |= {f"gen.{name}.max_p_mw": power, f"gen.{name}.in_service": 1}
    buses = pd.DataFrame(dss_tf.open_network(next(folder.rglob("RTS_GMLC.m"))).source["bus"])
    regions = series(folder, "regional_Load")
    for area, own in buses.groupby(6):  # The columns are BUS_I, BUS_TYPE, PD, QD, GS, BS, BUS_AREA.
        for bus in own[own[2] > 0][0]:
            columns[f"load.{bus:.0f}.scaling"] = regions[f"{area:.0f}"] / own[2].sum()
    return pd.DataFrame(columns)


def battery(folder: Path) -> pd.DataFrame:
    table = pd.read_csv(next(folder.rglob("storage.csv")))
    row = table[(table["GEN UID"] == BATTERY) & (table.position == "head")].iloc[0]
    most, first = 1000 * row["Max Volume GWh"], 1000 * row["Initial Volume GWh"]
    columns = {"max_e_mwh": most, "soc_percent": 100 * first / most}
    return pd.DataFrame(columns | {"efficiency_percent": ROUND_TRIP_PERCENT}, [BATTERY])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("results/rts-gmlc"))
    parser.add_argument("--hours", type=int, help="Only the first so many.")
    parser.add_argument("--secure", action="store_true", help="Against each branch's outage.")
    given = parser.parse_args()
    report = dss_tf.write_opf(
        given.out,
        next(given.folder.rglob("RTS_GMLC.m")),
        scenarios(given.folder)[: given.hours],
        storage=battery(given.folder),
        secure="n-1" if given.secure else None,
        brief=True,
        overwrite=True,
    )
    print(*report.headlines, f"Open {given.out / 'report.html'}.", sep="\n")
