"""`predict` and `evaluate` over partitioned Parquet, on a dask.distributed cluster.

Workers run the same chunk code as one machine, and their counts are added up here. They must
see the data under the same path. The model is sent to them, and the output is written here.
"""

import pickle
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial, reduce
from pathlib import Path
from typing import Any

import pyarrow as pa

from sureset.errors import InputError
from sureset.tables.layout import Input
from sureset.tables.parquet import ParquetPiece
from sureset.tables.reading import TableSource, parquet_pieces
from sureset.workflows import applying
from sureset.workflows.job import Job
from sureset.workflows.summary import Summary
from sureset.workflows.tasks.task import Request, Tally, add_tallies

_CONNECT_SECONDS = 10


def predict(
    model: Path | str, data: Path | str, output: Path | str, *, client: Any = None, **options: Any
) -> Summary:
    """As `sureset predict`, whose options these are: `alpha`, `ids`, `p_values`, `audit`...

    `client` is a `distributed.Client` or a scheduler's address; by default, the current client.
    """
    with cluster_runner(client) as run:
        return applying.predict(model, Input(data), output, _request(options), run=run)


def evaluate(model: Path | str, data: Path | str, *, client: Any = None, **options: Any) -> Summary:
    """As `sureset evaluate`. The result has the fields of an evaluation: `result["coverage"]`."""
    with cluster_runner(client) as run:
        return applying.evaluate(model, Input(data), _request(options), run=run)


def _request(options: dict[str, Any]) -> Request:
    ids = options.get("ids", ())
    return Request(**{**options, "ids": (ids,) if isinstance(ids, str) else tuple(ids)})


@contextmanager
def cluster_runner(client: Any) -> Iterator[applying.Runner]:
    try:
        import distributed
    except ImportError:
        raise InputError("Install sureset with its 'dask' extra to run on a cluster.") from None
    try:
        is_own = isinstance(client, str)
        if is_own:
            client = distributed.Client(client, timeout=_CONNECT_SECONDS, set_as_default=False)
        client = client or distributed.get_client()
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler ({error}). Check its address, and that it is running."
        ) from error
    try:
        yield partial(_run, client)
    finally:
        if is_own:
            client.close()


def _run(client: Any, job: Job, method: str, _: TableSource) -> Iterator[tuple[Any, Tally]]:
    pieces = parquet_pieces(job.data.path)
    # A task's result, unlike scattered data, is made again if the worker that holds it dies.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(bytes, pickle.dumps(job), pure=False)
    # Results are taken in order, so only so many may wait in memory.
    most_waiting = 2 * max(sum(client.nthreads().values()), 1)
    waiting: deque[Any] = deque()
    for piece in pieces:
        waiting.append(client.submit(_work, shared, method, piece, pure=False))
        if len(waiting) > most_waiting:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


@lru_cache(maxsize=1)
def _unpickled(job: bytes) -> Any:
    """Once for each worker, which then keeps the tables that the model builds on first use."""
    return pickle.loads(job)


def _work(pickled: bytes, method: str, piece: ParquetPiece) -> tuple[Any, Tally]:
    job = _unpickled(pickled)
    tables, tallies = zip(*map(getattr(job, method), piece.chunks(job.chunk_rows)), strict=True)
    table = None if tables[0] is None else pa.concat_tables(tables)
    return table, reduce(add_tallies, tallies)
