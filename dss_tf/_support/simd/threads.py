"""Threads for kernels, which release the interpreter's lock."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numba

from dss_tf.errors import InputError

TASKS_A_THREAD = 16  # Enough that a slow thread delays the others little.

Task = TypeVar("Task")
Result = TypeVar("Result")


def thread_count(threads: int | None) -> int:
    """By default every usable core, or `NUMBA_NUM_THREADS`."""
    if threads is not None and threads < 1:
        raise InputError(f"`threads` must be at least 1, not {threads}.")
    return threads or numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def shares(count: int, threads: int) -> list[range]:
    """`range(count)`, cut into tasks for `run_tasks`."""
    size = count if threads == 1 else -(-count // (threads * TASKS_A_THREAD))
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


@cache
def _pool(helpers: int, process: int) -> ThreadPoolExecutor:
    """A pool a process, since a forked child inherits no threads."""
    return ThreadPoolExecutor(helpers, thread_name_prefix="dss_tf")


def run_tasks(work: Callable[[Task], Result], tasks: Sequence[Task], threads: int) -> list[Result]:
    """The results in order. The caller works too, and each thread takes the next free task."""
    if threads == 1 or len(tasks) == 1:
        return [work(task) for task in tasks]
    results: dict[int, Result] = {}
    waiting = enumerate(tasks)

    def drain() -> None:
        for number, task in waiting:
            results[number] = work(task)

    pool = _pool(threads - 1, os.getpid())
    helpers = [pool.submit(drain) for _ in range(min(threads, len(tasks)) - 1)]
    drain()
    for helper in helpers:
        helper.result()
    return [results[number] for number in range(len(tasks))]
