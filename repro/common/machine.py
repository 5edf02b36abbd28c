"""A core's peak arithmetic rate, and a call's peak memory."""

import ctypes
import math
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from dss_tf._support.simd import LANES, aligned_zeros, entry, kernel, load, store, view

STATUS, CLEAR = Path("/proc/self/status"), Path("/proc/self/clear_refs")
# Independent sums hide a multiply-add's latency. How many fit the registers depends on the core.
FEW, MANY = 6 * LANES, 12 * LANES


@kernel
def _multiply_add(buffer: np.ndarray, repeats: int, many: bool) -> None:
    memory = view(buffer, 0, LANES)
    factor, few_sums, many_sums = entry(memory, 0, 0), load(memory, 0, FEW), load(memory, 0, MANY)
    for _ in range(0 if many else repeats):
        few_sums = few_sums * factor + factor
    store(memory, 0, few_sums)
    for _ in range(repeats if many else 0):
        many_sums = many_sums * factor + factor
    store(memory, FEW // LANES, many_sums)


def peak_gflops(repeats: int = 500_000) -> float:
    """In float32, from a loop of nothing but multiply-adds in registers: the best of 100 runs."""
    buffer, best = aligned_zeros(FEW + MANY), 0.0
    for many in (False, True) * 50:
        buffer[:] = 0.5
        start = time.perf_counter()
        _multiply_add(buffer, repeats, many)
        best = max(best, 2e-9 * repeats * (MANY if many else FEW) / (time.perf_counter() - start))
    return best


def first_call(call: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    """Its result, its time, and how far it raises resident memory (NaN except on Linux)."""
    before = _reset_peak()
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    return result, {"first call ms": 1e3 * seconds, "memory mb": _peak_megabytes() - before}


def _reset_peak() -> float:
    try:
        ctypes.CDLL(None).malloc_trim(0)  # Or the call would reuse freed pages unseen.
        CLEAR.write_text("5")
    except (OSError, AttributeError, TypeError):
        return math.nan
    return _peak_megabytes()


def _peak_megabytes() -> float:
    found = re.search(r"VmHWM:\s*(\d+)", STATUS.read_text()) if STATUS.exists() else None
    return int(found[1]) * 1024e-6 if found else math.nan
