"""What a network is trained towards: one Newton step from its own prediction, or the optimum."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from dss_tf.errors import InputError
from dss_tf.power.opf.lanes import COLD, SLACK, Demands
from dss_tf.power.opf.sampling import Sampler
from dss_tf.power.opf.solver import QUICK, WARM
from dss_tf.power.opf.starts.encoding import network_inputs
from dss_tf.power.opf.starts.solved import Nearest, SolvedCases
from dss_tf.power.opf.starts.trained import fill_points
from dss_tf.power.opf.steps import Options

FIRST_BARRIER, LAST_BARRIER = 1e-2, 5e-6
SHARPENING = 0.7  # The share of the training over which the barrier falls.
LONGEST_STEP = 1.0  # Of one number, in units of its scale.
LOST = 3.0  # A mean step this long comes from a case that is infeasible, or far from its optimum.
NEIGHBOURS = 512  # A label is solved from the nearest of the latest ones.
BASIS, BASIS_CASES = 96, 1536
SAMPLE_NODES = 2**15  # Cases × nodes, at a time and for validation.
LABELS_KEPT = 2**27  # Numbers. A label stays right, while a Newton step is soon outdated.
STEPS_KEPT = 8  # Batches.
Inputs = dict[str, np.ndarray]
Predict = Callable[[Inputs], np.ndarray]


class Targets:
    def __init__(self, sampler: Sampler, constants: dict[str, np.ndarray], labels: bool) -> None:
        self.sampler, self.solver = sampler, sampler.solver
        self.constants, self.labels = constants, labels
        self.solved = SolvedCases(self.solver, NEIGHBOURS)
        self.nearest = Nearest(self.solved)
        self.count = int(np.clip(SAMPLE_NODES // self.solver.nodes, 64, 256))

    @property
    def ceilings(self) -> np.ndarray:
        """In the network's units: past these, one prediction is as good as another."""
        is_margin = self.constants["kept"] >= self.solver.program.unknowns
        return self._in_units(np.where(is_margin, 2 * SLACK, 1e9)).astype(np.float32)

    def _in_units(self, kept: np.ndarray) -> np.ndarray:
        return (kept - self.constants["centre"]) / self.constants["scales"]

    def _predicted(self, demands: Demands, predict: Predict) -> tuple[np.ndarray, np.ndarray]:
        predicted = predict(network_inputs(self.solver, demands))
        points = np.empty((len(predicted), self.solver.program.point_size), np.float32)
        fill_points(self.solver, self.constants, predicted, points)
        return predicted, points

    def draw(self, predict: Predict, progress: float, rng: np.random.Generator) -> Inputs:
        """New cases, with their `targets` in the network's units. NaN is no target.

        Without labels no case is solved. The Newton step is the residual of the optimality
        conditions, preconditioned by their Jacobian, so it vanishes only at their solution.
        """
        demands = self.sampler.demands(self.count, rng)
        if self.labels:
            targets = self._optima(demands)
        else:
            targets = self._newton_targets(demands, predict, progress)
        targets[~demands.supplied[:, self.constants["homes"]]] = np.nan
        return network_inputs(self.solver, demands) | {"targets": targets}

    def _optima(self, demands: Demands) -> np.ndarray:
        if self.solved.seen:
            self.nearest.fit()
            starts = self.nearest.predict(demands)
            found = self.solver.attempt_all(WARM._replace(barrier=1e-3), demands, starts)
        else:
            found = self.solver.attempt_all(QUICK, demands, COLD)
        self.solved.add(demands.of(found.converged), found.points[found.converged])
        targets = self._in_units(found.points[:, self.constants["kept"]])
        return np.where(found.converged[:, None], targets, np.nan)

    def _newton_targets(self, demands: Demands, predict: Predict, progress: float) -> np.ndarray:
        predicted, points = self._predicted(demands, predict)
        barrier = FIRST_BARRIER * (LAST_BARRIER / FIRST_BARRIER) ** min(1.0, progress / SHARPENING)
        options = Options(iterations=1, barrier=barrier, pure_newton=True, highest_price=np.inf)
        stepped = self.solver.attempt_all(options, demands, points).points
        steps = self._in_units(stepped[:, self.constants["kept"]]) - predicted
        targets = predicted + steps.clip(-LONGEST_STEP, LONGEST_STEP)
        steps[~demands.supplied[:, self.constants["homes"]]] = 0
        # Following such a step would lead further off. The base case is a safer guide.
        targets[~(abs(steps[:, : self.solver.program.unknowns]).mean(axis=1) < LOST)] = 0
        return targets

    def add_basis(self, rng: np.random.Generator) -> None:
        """Confine the predictions to the main directions in which optima differ.

        A free output for each bus carries its own noise from training, and a branch of tiny
        impedance turns that into a large flow. A mixture of true optima has no such noise.
        """
        parts = [self._optima(self.sampler.demands(64, rng)) for _ in range(BASIS_CASES // 64)]
        optima = np.minimum(np.concatenate(parts), self.ceilings + 1)
        optima = optima[np.isfinite(optima).all(axis=1)]
        if len(optima) < BASIS:
            raise InputError("Almost no scenario is feasible. Narrow --load-factors.")
        mean = optima.mean(axis=0)
        _, sizes, directions = np.linalg.svd(optima - mean, full_matrices=False)
        lengths = np.sqrt(sizes[:BASIS] * sizes[BASIS // 2] / len(optima))
        self.constants["basis"] = (lengths[:, None] * directions[:BASIS]).astype(np.float32)
        self.constants["centre"] += mean * self.constants["scales"]

    def feasible_cases(self, rng: np.random.Generator) -> tuple[Demands, float]:
        """Cases to validate on, and their mean iterations from a cold start."""
        demands = self.sampler.demands(self.count, rng)
        found = self.solver.attempt_all(QUICK, demands, COLD)
        if not found.converged.any():
            raise InputError("Almost no scenario is feasible. Narrow --load-factors.")
        return demands.of(found.converged), float(found.iterations[found.converged].mean())

    def iterations(self, demands: Demands, predict: Predict, barrier: float) -> float:
        points = self._predicted(demands, predict)[1]
        found = self.solver.attempt_all(WARM._replace(barrier=barrier), demands, points)
        return float(np.where(found.converged, found.iterations, WARM.iterations).mean())


@dataclass(frozen=True)
class TargetStream:
    """Batches from a buffer of the latest targets, each of which is used a few times."""

    targets: Targets
    predict: Predict
    progress: Callable[[], float]  # The share of the budget that is spent.
    batch_size: int
    seed: int

    def starting_at(self, number: int, shard: slice = slice(None)) -> Iterator[Inputs]:
        targets, rng = self.targets, np.random.default_rng([self.seed, number, 2])
        kept, uses = STEPS_KEPT * self.batch_size, 2.0
        if targets.labels:  # A label costs several factorisations, and more so on a large grid.
            kept, uses = LABELS_KEPT // len(targets.ceilings), max(4.0, targets.solver.nodes / 40)
        kept, buffer, seen, used = max(kept, targets.count), Inputs(), 0, 0
        while True:
            while uses * seen < used + self.batch_size:
                for name, rows in targets.draw(self.predict, self.progress(), rng).items():
                    if not seen:
                        buffer[name] = np.empty((kept, rows.shape[1]), np.float32)
                    buffer[name][(seen + np.arange(len(rows))) % kept] = rows
                seen += targets.count
            chosen = rng.integers(min(seen, kept), size=self.batch_size)[shard]
            used += self.batch_size
            yield {name: rows[chosen] for name, rows in buffer.items()}
