"""Worker processes that end with their parent, however it ends."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from typing import TypeVar

from threadpoolctl import threadpool_limits

Task = TypeVar("Task")
Result = TypeVar("Result")
_between_tasks = threading.Lock()  # In a worker.


@contextmanager
def worker_pool(count: int) -> Iterator[ProcessPoolExecutor]:
    """Submit `run_task` to it. Leaving abandons the tasks that are still running."""
    context = multiprocessing.get_context("spawn")
    lifeline, parents_end = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(count, context, _start_worker, (lifeline,))
    try:
        yield pool
    finally:
        parents_end.close()
        pool.shutdown(cancel_futures=True)
        lifeline.close()


def run_task(make: Callable[[Task], Result], task: Task) -> Result:
    _between_tasks.release()
    try:
        return make(task)
    finally:
        _between_tasks.acquire()


def use_one_thread() -> None:
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    threadpool_limits(1)


def _start_worker(lifeline: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets Ctrl-C too, and ends us.
    use_one_thread()
    _between_tasks.acquire()
    threading.Thread(target=_exit_when_cut, args=[lifeline], daemon=True).start()


def _exit_when_cut(lifeline: Connection) -> None:
    wait([lifeline])
    # A living parent would wait for ever for the rest of a result that was half sent.
    parent = multiprocessing.parent_process()
    while parent and parent.is_alive() and not _between_tasks.acquire(timeout=0.1):
        pass
    os._exit(1)
