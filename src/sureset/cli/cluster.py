"""Where a command's chunks run: here, or on the cluster that --scheduler names."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def runner(scheduler: str | None) -> Iterator[Any]:
    if scheduler is None:
        from sureset.jobs.job import run_here

        yield run_here
    else:
        from sureset.dask import cluster_runner

        with cluster_runner(scheduler) as run:
            yield run
