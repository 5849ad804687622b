"""One-row requests a second: `sureset serve`, with its ledger, beside LightGBM and MAPIE.

Every server is one process on loopback, and has the same rows from the same clients. The peers
keep no record. With --memory, it sends many rows to sureset alone, and shows what it holds.
"""

import argparse
import asyncio
import itertools
import json
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.timing import duration, times

HOST, COLUMNS, ROUNDS = "127.0.0.1", [f"x{at}" for at in range(20)], 2
OURS = "sureset serve"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


def examples(rows):
    from sklearn.datasets import make_classification

    X, y = make_classification(
        rows + 20_000, len(COLUMNS), n_informative=8, n_classes=3, class_sep=2, random_state=0
    )
    return X[:rows].round(4), y[:rows], X[rows:].round(4)


def save_ours(folder, X, y, model):
    import pandas as pd

    import sureset

    fitted = sureset.ConformalClassifier(model, max_error=0.1, random_state=0)
    sureset.save(fitted.fit(pd.DataFrame(X, columns=COLUMNS), y), folder / "model.sureset")


def save_peer(folder, X, y):
    from lightgbm import LGBMClassifier
    from mapie.classification import SplitConformalClassifier

    half = len(X) // 2
    booster = LGBMClassifier(n_jobs=1, verbose=-1).fit(X[:half], y[:half])
    peer = SplitConformalClassifier(booster, confidence_level=0.9)
    (folder / "peer.pickle").write_bytes(pickle.dumps(peer.conformalize(X[half:], y[half:])))
    return peer


def peer_answers(peer, X):
    tops, sets = peer.predict_set(X)
    pairs = zip(tops.tolist(), sets[:, :, 0], strict=True)
    return [{"top": top, "set": np.flatnonzero(own).tolist()} for top, own in pairs]


def peer_app():
    """At its quickest: on the event loop, with an array and no data frame."""
    import warnings

    from fastapi import FastAPI
    from pydantic import create_model

    warnings.simplefilter("ignore")
    peer, app = pickle.loads(Path(os.environ["PEER"]).read_bytes()), FastAPI()
    Row = create_model("Row", **dict.fromkeys(COLUMNS, (float, ...)))

    @app.post("/decide")
    async def decide(row: Row):
        return peer_answers(peer, np.array([list(vars(row).values())]))[0]

    return app


def save_for_mlflow(folder, peer):
    import mlflow.pyfunc

    class Sets(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return peer_answers(peer, model_input.drop(columns="id").to_numpy())

    mlflow.pyfunc.save_model(folder / "mlflow", python_model=Sets(), pip_requirements=[])


@contextmanager
def server(folder, *line):
    """Start a server on a free port, and give the port and the process once it answers."""
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    line = [sys.executable, "-m", *map(str, line), "--host", HOST, "--port", str(port)]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PEER": str(folder / "peer.pickle"), "PATH": path}
    with (log := folder / f"{port}.log").open("w") as output:
        process = subprocess.Popen(
            line, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        for _ in range(3_000):
            assert process.poll() is None, log.read_text()
            with suppress(OSError), socket.create_connection((HOST, port)):
                break
            time.sleep(0.1)
        yield port, process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)  # MLflow's server is a child of its command
        process.wait()


async def load(port, path, bodies, clients, seconds):
    """Each client sends its next request as soon as it has an answer. Give every wait."""
    waits, start = [], time.perf_counter()

    async def client():
        reader, writer = await asyncio.open_connection(HOST, port)
        for body in bodies:
            sent = time.perf_counter()
            writer.write(
                f"POST {path} HTTP/1.1\r\nHost: {HOST}:{port}\r\nContent-Type: application/json\r\n"
                f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            head = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(
                int(re.search(rb"(?i)content-length: (\d+)", head)[1])
            )
            assert head.startswith(b"HTTP/1.1 200"), answer
            waits.append(time.perf_counter() - sent)
            if sent > start + seconds:
                break
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return waits, time.perf_counter() - start


def rows_of(X):
    """Every row has an id of its own, so that none is answered from the ledger."""
    texts = [json.dumps(dict(zip(COLUMNS, row, strict=True)))[1:] for row in X.tolist()]
    return (f'{{"id": {at}, {text}' for at, text in enumerate(itertools.cycle(texts)))


def speed(folder, X, y, new, seconds):
    peer = save_peer(folder, X, y)
    quiet = "--factory", "--no-access-log"
    lines = {
        OURS: ("sureset", "serve", folder / "model.sureset"),
        "FastAPI, LightGBM and MAPIE": ("uvicorn", "benchmarks.serving:peer_app", *quiet),
    }
    requests = {name: ("/decide", rows_of(new)) for name in lines}
    if find_spec("mlflow"):
        save_for_mlflow(folder, peer)
        name = "mlflow models serve, with the same"
        lines[name] = "mlflow", "models", "serve", "-m", folder / "mlflow", "--env-manager", "local"
        requests[name] = "/invocations", (f'{{"dataframe_records": [{r}]}}' for r in rows_of(new))
    print("| Clients | Server | Requests a second | Median | 99th percentile | sureset's lead |")
    print("|--:|---|--:|--:|--:|--:|")
    with ExitStack() as running:
        ports = {name: running.enter_context(server(folder, *lines[name]))[0] for name in lines}
        for name, port in ports.items():
            asyncio.run(load(port, *requests[name], 50, seconds / 10))
        for clients in (50, 1):
            runs = {name: [] for name in ports}
            for _, name in itertools.product(range(ROUNDS), ports):  # in turns, to share any noise
                one = load(ports[name], *requests[name], clients, seconds / ROUNDS)
                runs[name].append(asyncio.run(one))
            waits = {name: np.concatenate([w for w, _ in own]) for name, own in runs.items()}
            rates = {name: len(waits[name]) / sum(t for _, t in runs[name]) for name in runs}
            for name, rate in rates.items():
                middle, slow = map(duration, np.quantile(waits[name], [0.5, 0.99]))
                lead = "" if name == OURS else times(rates[OURS] / rate)
                print(f"| {clients} | {name} | {rate:,.0f} | {middle} | {slow} | {lead} |")


def memory(folder, new, rows):
    each, source = 500, rows_of(new)
    print("| Rows | Memory | Ledger |\n|--:|--:|--:|")
    with server(folder, "sureset", "serve", folder / "model.sureset") as (port, process):
        for tenth in range(1, 11):
            bodies = (
                f"[{','.join(itertools.islice(source, each))}]" for _ in range(rows // 10 // each)
            )
            asyncio.run(load(port, "/decide", bodies, 2, 600))
            held = int(
                re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
            )
            size = (folder / "model.ledger").stat().st_size
            print(
                f"| {rows * tenth // 10:,} | {held / 1e3:.0f} MB | {size / 1e6:.0f} MB |",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="for each server and load")
    parser.add_argument("--rows", type=int, default=3_000, help="to fit on")
    parser.add_argument("--model", default="auto")
    parser.add_argument("--memory", type=int, metavar="ROWS")
    options = parser.parse_args()
    X, y, new = examples(options.rows)
    # Not the system's temporary folder, which may be in memory and so make the ledger free.
    with tempfile.TemporaryDirectory(dir=".") as name:
        save_ours(folder := Path(name).absolute(), X, y, options.model)
        if options.memory:
            memory(folder, new, options.memory)
        else:
            speed(folder, X, y, new, options.seconds)


if __name__ == "__main__":
    main()
