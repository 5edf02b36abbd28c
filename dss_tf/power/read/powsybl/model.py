"""The buses and switches of pypowsybl's tables, which the other elements are attached to."""

import numpy as np
import pandas as pd

from dss_tf.power.model.grid import bus_table, switch_table

BASE_MVA = 100.0
UNREAD = "pypowsybl does not read it. Take it out of service to study the grid without it"
Tables = dict[str, pd.DataFrame]


class Model:
    def __init__(self, tables: Tables) -> None:
        self.tables, self.notes = tables, list[str]()
        self.levels = tables["voltage_levels"].set_index("id")
        own = tables["bus_breaker_view_buses"]
        levels = self.levels.loc[own.voltage_level_id]
        self.kv = levels.nominal_v.to_numpy(float)
        self.buses = bus_table(
            own.id,
            name=own["name"].str.strip(),
            min_vm_pu=levels.low_voltage_limit.to_numpy(float) / self.kv,
            max_vm_pu=levels.high_voltage_limit.to_numpy(float) / self.kv,
            in_service=own.get("in_service", True),
        )
        self.points = len(own)
        self.boundaries = np.zeros(0, int)  # The outer point of each boundary line.
        kept = tables["switches"][tables["switches"].bus_breaker_bus1_id != ""]
        self.switches = [
            switch_table(
                kept.id.to_numpy(),
                name=kept["name"].to_numpy(),
                closed=~kept.open.to_numpy(bool),
                point=self.buses.index.get_indexer(kept.bus_breaker_bus1_id),
                other=self.buses.index.get_indexer(kept.bus_breaker_bus2_id),
            )
        ]

    def new_points(self, count: int) -> np.ndarray:
        self.points += count
        return np.arange(self.points - count, self.points)

    def terminals(self, table: pd.DataFrame, side: str = "") -> tuple[np.ndarray, ...]:
        """Their points, their kV, and whether they are attached.

        In a node-breaker substation, the switches alone tell what is connected.
        """
        points = self.buses.index.get_indexer(table[f"bus_breaker_bus{side}_id"])
        levels = self.levels.loc[table[f"voltage_level{side}_id"]]
        is_switched = (levels.topology_kind == "NODE_BREAKER").to_numpy()
        is_on = (points >= 0) & (table[f"connected{side}"].to_numpy(bool) | is_switched)
        return np.maximum(points, 0), levels.nominal_v.to_numpy(float), is_on
