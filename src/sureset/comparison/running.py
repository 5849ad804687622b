"""Sharing an experiment's runs among processes, where that pays."""

import os
import time
from collections.abc import Callable, Iterator

from sureset.comparison.protocol import Run
from sureset.estimators.learners import Progress, no_progress
from sureset.parallel import THREADS_VARIABLE, Outcome, thread_count

# A new process spends a few seconds on imports before it does anything.
_SECONDS_WORTH_PROCESSES = 8.0
_BUSY = 0.75


def each_run(
    work: Callable[[Run], Outcome],
    runs: Iterator[Run],
    total: int,
    on_progress: Progress = no_progress,
) -> list[Outcome]:
    """What `work` makes of each run, in order, however many cores share them.

    The first run is done here: it meets any bad input, compiles the kernels, and shows whether
    the others are worth processes. A small tree's growth is mostly Python, which leaves threads
    idle; a large table keeps them busy, and then processes would only multiply the memory.
    """
    on_progress("Comparing", 0, total)
    started, cpu_started = time.perf_counter(), time.process_time()
    outcomes = [work(next(runs))]
    seconds = time.perf_counter() - started
    has_idle_cores = time.process_time() - cpu_started < _BUSY * seconds * thread_count()
    workers = min(thread_count(), total - 1)
    others: Iterator[Outcome] = map(work, runs)
    if workers > 1 and has_idle_cores and seconds * (total - 1) >= _SECONDS_WORTH_PROCESSES:
        from joblib import Parallel, delayed

        threads = thread_count() // workers
        pool = Parallel(
            workers, backend="loky", return_as="generator", batch_size=1, max_nbytes=None
        )
        others = pool(delayed(_in_worker)(work, run, threads, os.getpid()) for run in runs)
    on_progress("Comparing", 1, total)
    for outcome in others:
        outcomes.append(outcome)
        on_progress("Comparing", len(outcomes), total)
    return outcomes


def _in_worker(work: Callable[[Run], Outcome], run: Run, threads: int, parent: int) -> Outcome:
    if os.getpid() == parent:  # joblib stays in this process where it may not start others
        return work(run)
    before = os.environ.get(THREADS_VARIABLE, "")
    os.environ[THREADS_VARIABLE] = str(threads)
    try:
        return work(run)
    finally:  # joblib lends its workers to the user's next job too
        os.environ[THREADS_VARIABLE] = before
