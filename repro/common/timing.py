"""Time contenders in turn, so that a machine's slow spells fall on all of them alike."""

import platform
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

PATIENCE = 5.0
Contender = Callable[[int], object]  # Called with the number of the repetition.


def interleaved(
    contenders: Mapping[str, Contender], rounds: int, burst: int = 1, warm_up: bool = True
) -> dict[str, np.ndarray]:
    """Milliseconds for each call: `rounds` turns of `burst` calls, after one call to warm up.

    A contender that has used `PATIENCE` seconds sits out the remaining turns.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for contender in contenders.values() if warm_up else ():
        contender(0)
    for first in range(0, rounds * burst, burst):
        for name, contender in contenders.items():
            for repetition in range(first, first + burst) if sum(times[name]) < PATIENCE else ():
                start = time.perf_counter()
                contender(repetition)
                times[name].append(time.perf_counter() - start)
    return {name: 1e3 * np.array(seconds) for name, seconds in times.items()}


def spread(milliseconds: np.ndarray) -> dict[str, float]:
    names = ("time ms low", "time ms", "time ms high")
    return dict(zip(names, np.percentile(milliseconds, [25, 50, 75]), strict=True))


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text(encoding="utf-8").splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()
