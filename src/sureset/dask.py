"""`predict` and `evaluate` over partitioned Parquet, on a dask.distributed cluster.

Workers run the same chunk code as one machine, and their counts are added up here. They must
see the data under the same path. The model is sent to them, and the output is written here.
"""

import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sureset._base.errors import InputError, how_to_install
from sureset.data.formats.chunks import OPENING_ROWS, Chunk
from sureset.data.formats.parquet import ParquetPiece
from sureset.data.formats.reading import TableSource, parquet_pieces
from sureset.data.layout import Input
from sureset.jobs.evaluate import evaluate as evaluate_table
from sureset.jobs.job import Job, ResultT, Runner
from sureset.jobs.predict import predict as predict_table
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Request

if TYPE_CHECKING:
    from distributed import Client, Future

__all__ = ["evaluate", "predict"]

_CONNECT_SECONDS = 10


def predict(
    model: Path | str,
    data: Path | str,
    output: Path | str,
    *,
    client: "Client | str | None" = None,
    **options: object,
) -> Summary:
    """Answer every row of a Parquet table on a cluster, exactly as `sureset predict` would.

    Parameters
    ----------
    model : path
        A file from `sureset fit`, `sureset calibrate` or `sureset.save`.
    data : path
        A Parquet file or folder, which every worker sees under this path.
    output : path
        The table that this process writes, in the format that its suffix names.
    client : distributed.Client or str, optional
        A client or a scheduler's address. By default, the current client.
    **options
        The command's options, such as `alpha`, `ids`, `p_values`, `audit` and `allow_drift`.

    Returns
    -------
    Summary
        What the command prints. `summary[name]` gives a field of its `--json` output.

    Examples
    --------
    >>> import tempfile, distributed, pandas as pd, sureset
    >>> rows = pd.DataFrame({"no": [0.9, 0.2] * 10, "yes": [0.1, 0.8] * 10})
    >>> local = {"processes": False, "host": "tcp://127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    >>> with tempfile.TemporaryDirectory() as at, distributed.Client(**local):
    ...     sureset.save(sureset.calibrate(rows, ["no", "yes"] * 10), f"{at}/model")
    ...     rows.to_parquet(f"{at}/new.parquet")
    ...     predict(f"{at}/model", f"{at}/new.parquet", f"{at}/out.csv")["rows"]
    20
    """
    with cluster_runner(client) as run:
        return predict_table(model, Input(data), output, _request(options), run=run)


def evaluate(
    model: Path | str,
    data: Path | str,
    *,
    client: "Client | str | None" = None,
    **options: object,
) -> Summary:
    """Check a model's promises on a labelled Parquet table, exactly as `sureset evaluate` would.

    Parameters
    ----------
    model, data, client
        As in `predict`.
    **options
        The command's options, such as `target`, `alpha` and `strata`.

    Returns
    -------
    Summary
        What the command prints. It has the fields of an evaluation, as in `summary["coverage"]`.

    Examples
    --------
    >>> import tempfile, distributed, pandas as pd, sureset
    >>> rows, y = pd.DataFrame({"no": [0.9, 0.2] * 10, "yes": [0.1, 0.8] * 10}), ["no", "yes"] * 10
    >>> local = {"processes": False, "host": "tcp://127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    >>> with tempfile.TemporaryDirectory() as at, distributed.Client(**local):
    ...     sureset.save(sureset.calibrate(rows, y), f"{at}/model")
    ...     rows.assign(y=y).to_parquet(f"{at}/new.parquet")
    ...     evaluate(f"{at}/model", f"{at}/new.parquet", target="y")["coverage"].value
    1.0
    """
    with cluster_runner(client) as run:
        return evaluate_table(model, Input(data), _request(options), run=run)


def _request(options: Mapping[str, Any]) -> Request:
    """The options are the fields of a `Request`, and one id column may be given as text."""
    ids = options.get("ids", ())
    return Request(**{**options, "ids": (ids,) if isinstance(ids, str) else tuple(ids)})


@contextmanager
def cluster_runner(client: "Client | str | None") -> Iterator[Runner]:
    """What runs a job's chunks on the cluster. A client that is made here is closed again."""
    try:
        import distributed
    except ImportError:
        raise InputError(f"Dask is not installed. {how_to_install('dask')}") from None
    try:
        is_made_here = isinstance(client, str)
        if isinstance(client, str):
            client = distributed.Client(client, timeout=_CONNECT_SECONDS, set_as_default=False)
        client = client or distributed.get_client()
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler ({error}). Check its address, and that it is running."
        ) from error
    try:
        yield partial(_run, client)
    finally:
        if is_made_here:
            client.close()


def _run(
    client: "Client", work: Callable[[Chunk], ResultT], job: Job, _: TableSource
) -> Iterator[ResultT]:
    pieces = parquet_pieces(job.data.path)
    # A saved model has only digests of its categories, and the summary takes their text from rows.
    job.schema.read(job.data.parse(job.schema, next(pieces[0].chunks(OPENING_ROWS))))
    # A task's result, unlike scattered data, is made again if the worker that holds it dies.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(bytes, pickle.dumps(work), pure=False)
    # Results are taken in order, so only so many may wait in memory.
    most_waiting = 2 * max(sum(client.nthreads().values()), 1)
    waiting: deque[Future[list[Any]]] = deque()
    for piece in pieces:
        waiting.append(client.submit(_work, shared, piece, job.chunk_rows, pure=False))
        if len(waiting) > most_waiting:
            yield from waiting.popleft().result()
    while waiting:
        yield from waiting.popleft().result()


@lru_cache(maxsize=1)
def _unpickled(work: bytes) -> Callable[[Chunk], object]:
    """Once for each worker, which then keeps the tables that the model builds on first use."""
    function: Callable[[Chunk], object] = pickle.loads(work)
    return function


def _work(work: bytes, piece: ParquetPiece, chunk_rows: int) -> list[object]:
    return list(map(_unpickled(work), piece.chunks(chunk_rows)))
