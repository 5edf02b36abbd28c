"""Solve a study batch by batch, on threads and in other processes: in memory, or to a folder."""

import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import Generic, Protocol, TypeVar

import pandas as pd

from dss_tf._support.simd.blas import one_blas_thread
from dss_tf.power.read.case_table import CaseBatch, CaseTable
from dss_tf.power.study.folder import Folder, Output, open_folder
from dss_tf.power.study.stats import StudyStats
from dss_tf.power.study.tables import Rows, encode
from dss_tf.power.study.totals import Totals

AHEAD = 2  # Tasks that wait, for each worker.
CHECKPOINT_SECONDS = 10.0


class BatchResult(Protocol):
    @property
    def stats(self) -> StudyStats: ...


Result = TypeVar("Result", bound=BatchResult)
Tally = TypeVar("Tally")
Report = TypeVar("Report", covariant=True)
Task = TypeVar("Task")
Answer = TypeVar("Answer")
Digest = Callable[[Result], tuple[Mapping[str, pd.DataFrame], Tally]]


class Reporter(Protocol[Result, Tally, Report]):
    """What one kind of study makes of its batches' results."""

    # A batch's tables, by file, and what `add` needs of it. It runs in any thread or process.
    digest: Digest[Result, Tally]
    numbers_a_case: int  # In those tables.
    totals: Totals  # All that `add` remembers, so that the study can resume.

    def add(self, tally: Tally, folder: Folder) -> None:
        """Called for each batch, in order."""

    def finish(self, folder: Folder, threads: int) -> Report: ...


@dataclass(frozen=True)
class Study(Generic[Result]):
    """`solve` can be pickled. Another process, or a study that resumes, has a fresh copy of it."""

    cases: CaseTable
    solve: Callable[[CaseBatch], Result]
    batch_size: int
    threads: int  # That call `solve` at once.
    settings: object  # All that decides the results, besides the cases.

    def results(self) -> list[Result]:
        with one_blas_thread():
            return list(in_order(self.solve, self.cases.batches(self.batch_size), self.threads))

    def write(self, output: Output, reporter: Reporter[Result, Tally, Report]) -> Report:
        cases, totals = self.cases, reporter.totals
        work = partial(_digest, self.solve, reporter.digest, output.table_format)
        inputs = cases.grid, cases.table, cases.listed, self.settings
        with open_folder(output, inputs, self.batch_size, totals) as folder, one_blas_thread():
            folder.require_room((cases.count - totals.stats.cases) * reporter.numbers_a_case)
            done, saved_at = -(-totals.stats.cases // folder.batch_size), time.monotonic()
            batches = islice(cases.batches(folder.batch_size), done, None)
            with closing(in_order(work, batches, self.threads, output.helpers)) as digests:
                for stats, tables, tally in digests:
                    for name, rows in tables.items():
                        folder.append(name, rows)
                    totals.stats += stats
                    reporter.add(tally, folder)
                    if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                        folder.save(totals)
                        saved_at = time.monotonic()
                    if output.progress:
                        output.progress(totals.stats.cases, cases.count)
            return reporter.finish(folder, self.threads)


def _digest(
    solve: Callable[[CaseBatch], Result],
    digest: Digest[Result, Tally],
    table_format: str,
    batch: CaseBatch,
) -> tuple[StudyStats, dict[str, Rows], Tally]:
    tables, tally = digest(result := solve(batch))
    return result.stats, {name: encode(x, table_format) for name, x in tables.items()}, tally


def in_order(
    work: Callable[[Task], Answer],
    tasks: Iterable[Task],
    threads: int,
    helpers: Sequence[Executor] = (),
) -> Generator[Answer, None, None]:
    """`work` of each task. The threads and the helpers' processes take them in turn."""
    if threads == 1 and not helpers:
        yield from map(work, tasks)
        return
    pool, waiting = ThreadPoolExecutor(threads, "dss_tf"), deque[Future[Answer]]()
    remote = partial(_work_elsewhere, uuid.uuid4().hex, deepcopy(work) if helpers else work)
    turns = [(helper, remote) for helper in helpers] + [(pool, work)] * threads
    try:
        for task, (executor, function) in zip(tasks, cycle(turns)):
            waiting.append(executor.submit(function, task))
            if len(waiting) > AHEAD * len(turns):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


_kept: dict[str, Callable] = {}


def _work_elsewhere(token: str, work: Callable[[Task], Answer], task: Task) -> Answer:
    """Each task brings a bare copy of `work`. The first is kept, with all that it has built."""
    if token not in _kept:
        _kept.clear()
    with one_blas_thread():
        return _kept.setdefault(token, work)(task)
