"""A radial 20 kV grid with hours of load, for pandapower and for power-grid-model alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dss_tf.errors import require_extra

if TYPE_CHECKING:
    from pandapower import pandapowerNet

KV, PEAK_MW, OHM_PER_KM, NF_PER_KM, AMPERES = 20.0, 12.0, 0.16 + 0.12j, 270.0, 360.0
FEEDERS, REACH = 4, 6  # A bus hangs on one of the last few of its own feeder.


@dataclass(frozen=True)
class Feeder:
    parents: np.ndarray  # Of bus 1 and on.
    lengths: np.ndarray  # In km.
    loads: np.ndarray  # [hours, buses − 1], complex, in MVA.

    @classmethod
    def draw(cls, buses: int, hours: int, seed: int) -> "Feeder":
        rng, own = np.random.default_rng(seed), np.arange(1, buses)
        parents = np.maximum(own - FEEDERS * rng.integers(1, REACH, buses - 1), 0)
        day = 0.65 + 0.35 * np.sin(2 * np.pi * np.arange(hours) / 24)
        active = PEAK_MW / buses * day[:, None] * rng.uniform(0.7, 1.3, (hours, buses - 1))
        loads = active * (1 + 1j * rng.uniform(0.2, 0.4, active.shape))
        return cls(parents, rng.uniform(100, 500, buses - 1) / buses, loads)

    def net(self) -> "pandapowerNet":
        import pandapower as pp

        net, own = pp.create_empty_network(), np.arange(1, len(self.parents) + 1)
        pp.create_buses(net, len(own) + 1, KV, min_vm_pu=0.9, max_vm_pu=1.1)
        pp.create_ext_grid(net, 0)
        line = OHM_PER_KM.real, OHM_PER_KM.imag, NF_PER_KM, AMPERES / 1e3
        pp.create_lines_from_parameters(net, self.parents, own, self.lengths, *line)
        mean = self.loads.mean(axis=0)
        pp.create_loads(net, own, mean.real, mean.imag)
        return net

    def table(self) -> pd.DataFrame:
        names = [
            f"load.{x}.{name}" for name in ("p_mw", "q_mvar") for x in range(len(self.parents))
        ]
        return pd.DataFrame(np.hstack([self.loads.real, self.loads.imag]), columns=names)

    def power_grid_model(
        self, method: str, tolerance: float
    ) -> Callable[[], dict[str, np.ndarray]]:
        """One batch, with columnar input and only the voltages as output, which is its fastest."""
        require_extra("power_grid_model", "benchmark")
        from power_grid_model import CalculationMethod, PowerGridModel, initialize_array

        def component(kind: str, ids: np.ndarray, **fields: object) -> np.ndarray:
            rows = initialize_array("input", kind, len(ids))
            for name, values in (fields | {"id": ids}).items():
                rows[name] = values
            return rows

        size, ohms = len(self.parents) + 1, OHM_PER_KM * self.lengths
        own, ends = np.arange(1, size), {"from_status": 1, "to_status": 1}
        line = {"r1": ohms.real, "x1": ohms.imag, "c1": NF_PER_KM * 1e-9 * self.lengths, "tan1": 0}
        model = PowerGridModel(
            {
                "node": component("node", np.arange(size), u_rated=KV * 1e3),
                "line": component(
                    "line", size + own, from_node=self.parents, to_node=own, **ends, **line
                ),
                "sym_load": component("sym_load", 2 * size + own, node=own, status=1, type=0),
                "source": component("source", np.array([size]), node=0, status=1, u_ref=1, sk=1e20),
            }
        )
        update = {"p_specified": self.loads.real * 1e6, "q_specified": self.loads.imag * 1e6}
        return lambda: model.calculate_power_flow(
            update_data={"sym_load": update},
            calculation_method=CalculationMethod[method],
            error_tolerance=tolerance,
            output_component_types={"node": ["u_pu", "u_angle"]},
        )["node"]
