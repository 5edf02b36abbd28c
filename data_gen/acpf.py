"""python -m data_gen.acpf: AC power-flow scenarios on a grid (section 5.2)."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.markup import escape

from data_gen import generation
from dss_tf.errors import InputError
from dss_tf.instances import Instances
from dss_tf.io.datasets import SPLITS, write_dataset
from dss_tf.power.encoding.grid import PaperGrid, Scenarios, draw_scenarios, write_grid
from dss_tf.power.flow.references import ScenarioSolver, training_grid

PAPER_COUNTS = {"case14": 20_080, "case118": 23_040}
LOWEST_VOLTAGE = {"case14": 0.95, "case118": 0.90}
OTHER_COUNT, VOLTAGE_MARGIN = 2000, 0.1  # On any other grid. The margin is below its base case.
BLOCK = 1024  # Scenarios from one seed.
DRAWS = 256  # At a time.
LEAST_KEPT = 0.05


def solved_scenarios(
    grid: PaperGrid,
    count: int,
    rng: np.random.Generator,
    lowest_voltage: float,
    dc_start: bool = False,
) -> tuple[Scenarios, np.ndarray, Counter[str]]:
    """`count` usable scenarios, their states `[count * buses, 2]`, and the others' faults."""
    parts, states, kept, dropped = [], [], 0, Counter[str]()
    solver = ScenarioSolver(grid, flat=not dc_start)
    while kept < count:
        drawn = draw_scenarios(grid, DRAWS, rng)
        state, converged = solver.solve(drawn)
        state = state.reshape(DRAWS, -1, 2)
        faults = np.select(
            [
                ~grid.is_connected(drawn.outages),
                ~converged,
                state[..., 0].min(1) < lowest_voltage,
            ],
            ["islanded", "did not converge", f"had a voltage under {lowest_voltage}"],
            default="",
        )
        usable = np.flatnonzero(faults == "")
        if len(usable) < LEAST_KEPT * DRAWS:
            causes = describe(Counter(faults[faults != ""].tolist()))
            raise InputError(f"Almost no scenario of this grid is usable. Of {DRAWS}: {causes}.")
        usable = usable[: count - kept]
        seen = faults if kept + len(usable) < count else faults[: usable[-1]]
        dropped.update(seen[seen != ""].tolist())
        parts.append(drawn.of(usable))
        states.append(state[usable].reshape(-1, 2))
        kept += len(usable)
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return Scenarios(*map(np.concatenate, columns)), np.concatenate(states), dropped


def describe(dropped: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {fault}" for fault, count in sorted(dropped.items())) or "none"


def _block(
    task: tuple[tuple[int, ...], int], grid: PaperGrid, lowest_voltage: float, dc_start: bool
) -> tuple[Instances, Counter[str]]:
    seed, count = task
    scenarios, states, dropped = solved_scenarios(
        grid, count, np.random.default_rng(seed), lowest_voltage, dc_start
    )
    return Instances(
        grid.encode(scenarios), states, {"outages": scenarios.outages[..., None]}
    ), dropped


def _lowest_voltage(grid: PaperGrid) -> float:
    state, converged = ScenarioSolver(grid).solve(grid.base_case())
    if not converged.all():
        raise InputError("The grid's base case does not converge, so its scenarios would not.")
    return round(float(state[:, 0].min()) - VOLTAGE_MARGIN, 2)


def write(
    out: Path,
    case: str,
    counts: Mapping[str, int],
    seed: int,
    jobs: int | None = None,
    overwrite: bool = False,
    tfrecords: bool = False,
) -> Counter[str]:
    """Write a dataset, and return how many scenarios were dropped for each cause."""
    grid, dropped = training_grid(case), Counter[str]()
    tasks = {
        split: [
            ((seed, SPLITS.index(split), first), min(BLOCK, count - first))
            for first in range(0, count, BLOCK)
        ]
        for split, count in counts.items()
    }

    def tally(blocks: Iterator[tuple[Instances, Counter[str]]]) -> Iterator[Instances]:
        for instances, faults in blocks:
            dropped.update(faults)
            yield instances

    name, lowest = Path(case).name, LOWEST_VOLTAGE.get(case) or _lowest_voltage(grid)
    # Large grids diverge from the flat start that the paper's two were solved from.
    make = partial(_block, grid=grid, lowest_voltage=lowest, dc_start=case not in PAPER_COUNTS)
    settings = {"case": name, "lowest_voltage": lowest}
    details = {"seed": seed, "settings": settings, "dropped": dropped}
    every_task = [task for own in tasks.values() for task in own]
    with generation.parallel_map(make, every_task, jobs, f"Solving {escape(name)}") as blocks:
        splits = {split: tally(islice(blocks, len(own))) for split, own in tasks.items()}
        beside = partial(write_grid, grid=grid)
        write_dataset(out, "power_flow", splits, details, overwrite, tfrecords, beside)
    return dropped


def main(
    case: Annotated[
        str, typer.Option(help="A built-in case, or a MATPOWER or pandapower file.")
    ] = "case14",
    count: Annotated[
        int | None, typer.Option(help="Scenarios, split 80/10/10. [default: the paper's, or 2000]")
    ] = None,
    seed: generation.Seed = 0,
    jobs: generation.Jobs = None,
    out: generation.Out = None,
    overwrite: generation.Overwrite = False,
    tfrecords: generation.TfRecords = False,
) -> None:
    """Generate power-flow scenarios with outages, and their Newton–Raphson solutions."""
    count = PAPER_COUNTS.get(case, OTHER_COUNT) if count is None else count
    counts = generation.split_counts(count, held_out=0.1)
    out = out or Path("data") / Path(case).stem
    dropped = write(out, case, counts, seed, jobs, overwrite, tfrecords)
    print(f"Wrote {out}: " + ", ".join(f"{size} {split}" for split, size in counts.items()))
    print(f"Dropped {dropped.total()} scenarios: {describe(dropped)}")


if __name__ == "__main__":
    generation.run(main)
