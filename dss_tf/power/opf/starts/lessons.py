"""What a network is trained towards: one Newton step from its own prediction, or the optimum."""

from collections.abc import Callable

import numpy as np

from dss_tf.power.opf.lanes import COLD, SLACK, Demands
from dss_tf.power.opf.sampling import Sampler
from dss_tf.power.opf.solver import QUICK, WARM
from dss_tf.power.opf.starts.encoding import switched_off
from dss_tf.power.opf.starts.trained import fill_points
from dss_tf.power.opf.steps import Tactics

FIRST_BARRIER, LAST_BARRIER = 1e-2, 5e-6
SHARPENING = 0.7  # The share of the training over which the barrier falls.
LONGEST_STEP = 1.0  # Of one number, in units of its scale.
LOST = 3.0  # A mean step this long comes from a case that is infeasible, or far from its optimum.
Inputs = dict[str, np.ndarray]
Predict = Callable[[Inputs], np.ndarray]


class Lessons:
    def __init__(self, sampler: Sampler, constants: dict[str, np.ndarray], labels: bool) -> None:
        self.sampler, self.solver = sampler, sampler.solver
        self.constants, self.labels = constants, labels

    @property
    def ceilings(self) -> np.ndarray:
        """In the network's units: past these, one prediction is as good as another."""
        is_margin = self.constants["kept"] >= self.solver.program.unknowns
        return self._in_units(np.where(is_margin, 2 * SLACK, 1e9)).astype(np.float32)

    def _in_units(self, kept: np.ndarray) -> np.ndarray:
        return (kept - self.constants["centre"]) / self.constants["scales"]

    def _predicted(
        self, demands: Demands, predict: Predict
    ) -> tuple[Inputs, np.ndarray, np.ndarray]:
        inputs = {
            "power": demands.power.astype(np.float32),
            "off": switched_off(self.solver, demands),
        }
        predicted = predict(inputs)
        points = np.zeros((len(predicted), self.solver.program.point_size), np.float32)
        fill_points(self.solver, self.constants, predicted, points)
        return inputs, predicted, points

    def draw(
        self, count: int, predict: Predict, progress: float, rng: np.random.Generator
    ) -> tuple[Inputs, np.ndarray]:
        """New cases, and their targets in the network's units. NaN is no target.

        Without labels no case is solved. The Newton step is the residual of the optimality
        conditions, preconditioned by their Jacobian, so it vanishes only at their solution.
        """
        demands, kept = self.sampler.demands(count, rng), self.constants["kept"]
        inputs, predicted, points = self._predicted(demands, predict)
        if self.labels:
            tactics = WARM._replace(barrier=1e-2 if progress < 0.03 else 1e-4)
            found = self.solver.attempt_all(tactics, demands, points)
            targets = np.where(
                found.converged[:, None], self._in_units(found.points[:, kept]), np.nan
            )
        else:
            fallen = min(1.0, progress / SHARPENING)
            barrier = FIRST_BARRIER * (LAST_BARRIER / FIRST_BARRIER) ** fallen
            tactics = Tactics(iterations=1, barrier=barrier, aim_only=True, highest_price=np.inf)
            stepped = self.solver.attempt_all(tactics, demands, points).points
            steps = self._in_units(stepped[:, kept]) - predicted
            targets = predicted + steps.clip(-LONGEST_STEP, LONGEST_STEP)
            steps[~demands.supplied[:, self.constants["homes"]]] = 0
            # Following such a step would lead further off. The base case is a safer guide.
            targets[~(abs(steps[:, : self.solver.program.unknowns]).mean(axis=1) < LOST)] = 0
        targets[~demands.supplied[:, self.constants["homes"]]] = np.nan
        return inputs, targets

    def feasible_cases(self, count: int, rng: np.random.Generator) -> tuple[Demands, float]:
        """Cases to validate on, and their mean iterations from a cold start."""
        demands = self.sampler.demands(count, rng)
        found = self.solver.attempt_all(QUICK, demands, COLD)
        return demands.of(found.converged), float(
            found.iterations[found.converged].sum() / max(1, found.converged.sum())
        )

    def iterations(self, demands: Demands, predict: Predict, barrier: float) -> float:
        points = self._predicted(demands, predict)[2]
        found = self.solver.attempt_all(WARM._replace(barrier=barrier), demands, points)
        return float(np.where(found.converged, found.iterations, WARM.iterations).mean())
