"""python -m repro.train_steering: evolution strategies on the count of iterations. No labels."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from typer import Option

from dss_tf._support.files.documents import write_json
from dss_tf._support.simd.doubles import WIDTH
from dss_tf.console import notes, run_script
from dss_tf.power.opf import equations as eq
from dss_tf.power.opf.lanes import COLD, Attempts, Demands
from dss_tf.power.opf.program import Program
from dss_tf.power.opf.sampling import Sampler, Spread
from dss_tf.power.opf.solver import QUICK, WARM, OpfSolver
from dss_tf.power.opf.steering import Weights, open_steering
from dss_tf.power.opf.steps import Options
from dss_tf.power.read.opf.grids import open_economics
from dss_tf.startup import start_keras
from dss_tf.training.evolution import Arrays, Score, evolve
from repro.common.results import DEFAULT_OUT, Out
from repro.common.timing import processor_name

GRIDS = """24_ieee_rts 30_ieee 39_epri 57_ieee 60_c 73_ieee_rts 89_pegase 162_ieee_dtc 197_snem
    200_activ 240_pserc 300_ieee 500_goc 588_sdet 793_goc 73_ieee_rts__api 89_pegase__api 60_c__sad
    162_ieee_dtc__api 200_activ__api 240_pserc__sad 300_ieee__api 588_sdet__api 793_goc__sad"""
SPREADS = Spread(0.85, 1.05, 0.1, 0.4), Spread(0.97, 1.0, 0.02, 0.3), Spread(0.999, 1.0, 0.001)
CASES = 64  # Of a grid.
WARM_ODDS, INFEASIBLE_ODDS = 0.3, 0.1  # Beside a cold start's.


class Task(NamedTuple):
    solver: OpfSolver
    options: Options
    demands: Demands
    starts: np.ndarray
    program: Program
    odds: float
    usual: float = 0.0  # The iterations that it takes unsteered.

    def attempt(self, cases: np.ndarray) -> Attempts:
        starts = self.starts[cases] if len(self.starts) else COLD
        return self.solver.attempt_all(self.options, self.demands.of(cases), starts, self.program)

    def score(self, cases: np.ndarray, weights: Arrays) -> float:
        """The iterations, made smooth by where the error crosses 1, as a share of the usual."""
        self.solver.weights = Weights(*weights)
        found = self.attempt(cases)
        errors = np.nan_to_num(found.figures[:, [eq.ERROR, eq.LAST_ERROR]], nan=1e9)
        error, before = np.log10(errors.clip(1e-9, 1e9)).T
        spare = np.minimum(-error / np.maximum(before - error, 1e-9), 1)
        unsolved = self.options.iterations + 1.5 * error.clip(0)
        counts = np.where(found.converged, found.iterations - spare, unsolved)
        return float((counts + 0.7 * found.figures[:, eq.SHIFTS]).mean() / self.usual)


def tasks_of(name: str, rng: np.random.Generator) -> Iterator[Task]:
    """Cold starts, starts from another case's optimum, and diagnoses of infeasible cases."""
    solver = OpfSolver(open_economics(f"pglib_opf_case{name}"), steering=False)
    odds, program = solver.nodes**-0.5, solver.program
    for spread in SPREADS:
        demands = Sampler(solver, spread).demands(2 * CASES, rng)
        found = solver.attempt_all(QUICK, demands, COLD)
        if len(kept := np.flatnonzero(found.converged)[:CASES]) == CASES:
            break
    kept = kept[np.argsort(demands.power[kept, ::2].sum(axis=1))]
    starts = found.points[np.r_[kept[1:], kept[-2]]]
    heavy = Sampler(solver, Spread(1.2, 1.6, 0.1, 0.5)).demands(2 * WIDTH, rng)
    for task in (
        Task(solver, QUICK, demands.of(kept), COLD, program, odds),
        Task(solver, WARM, demands.of(kept), starts, program, WARM_ODDS * odds),
        Task(solver, QUICK, heavy, COLD, solver.elastic, INFEASIBLE_ODDS * odds),
    ):
        usual = task.attempt(np.arange(len(task.demands.power))).iterations.mean()
        options = task.options._replace(iterations=int(1.4 * usual + 3))
        yield task._replace(options=options, usual=usual)


def main(
    out: Out = DEFAULT_OUT,
    cpu_minutes: Annotated[float, Option(min=0.01, help="The budget.")] = 12.0,
    hidden: Annotated[int, Option(min=0, max=64, help="With 0, only the constants.")] = 8,
    messages: Annotated[bool, Option(help="Let a limit hear those at its bus.")] = True,
    start: Annotated[Path | None, Option("--from", help="Its weights or constants begin.")] = None,
    grid: Annotated[list[str] | None, Option(help="PGLib's, such as 57_ieee.")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Write steering.keras and its card, for `solve_opf(steering=...)`."""
    rng, weights, names = np.random.default_rng(seed), Weights.zeros(hidden), grid or GRIDS.split()
    tasks = [task for name in names for task in tasks_of(name, rng)]
    free, weights.biases[-1] = Weights(*map(np.ones_like, weights)), 0.5
    free.of_limit[:, -2:] = messages
    for own, is_free in zip(weights[:3], free, strict=False):
        own[:] = is_free * rng.normal(0, 0.4, own.shape)
    if start:
        for own, first in zip(weights, open_steering(start), strict=True):
            own[:] = first if first.shape == own.shape else own
    began, odds, scores = time.process_time(), np.array([x.odds for x in tasks]), list[float]()

    def draw() -> Score:
        task = tasks[rng.choice(len(tasks), p=odds / odds.sum())]
        return partial(task.score, rng.choice(len(task.demands.power), WIDTH, replace=False))

    for latest, score in evolve(
        draw, weights, free, lambda _: (time.process_time() - began) / 60 / cpu_minutes, rng
    ):
        weights, scores = Weights(*latest), [*scores[: len(scores) % 300], score]
        if len(scores) == 300:
            notes.print(f"{np.mean(scores):.3f} of the usual iterations")
    start_keras()
    from dss_tf.io.models import save
    from dss_tf.models.steering import Steering

    (model := Steering(hidden)).set_weights(list(weights))
    out.mkdir(parents=True, exist_ok=True)
    save(model, out / "steering.keras")
    flags = f"--cpu-minutes {cpu_minutes:g} --hidden {hidden} --seed {seed}"
    flags += " --no-messages" * (not messages) + " --from EARLIER" * bool(start)
    card = {"problem": "optimal_power_flow", "weights": model.count_params(), "saw_labels": False}
    cost = {"cpu_minutes": cpu_minutes, "processor": processor_name()}
    more = {"grids": names, "command": f"python -m repro.train_steering {flags}", "cost": cost}
    write_json(out / "steering.json", card | more)


if __name__ == "__main__":
    run_script(main)
