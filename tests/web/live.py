"""What the tests of the service share: made-up claims, a client, and the real command."""

import http.client
import json
import re
import subprocess
import sys
from contextlib import closing, contextmanager

import numpy as np
import pandas as pd

from sureset.jobs.tasks.task import Request
from sureset.web.access import serving
from sureset.web.api import OPEN_PATHS, service_app
from sureset.web.service import Service

FIT = "--target outcome --id id --model forest --trees 15 --max-error 0.1"


def claims(rows, seed, border=0.0):
    """A claim is paid if its merit is over the border. No column shows that the border moved."""
    random = np.random.default_rng(seed)
    merit, amount = random.normal(size=rows), random.lognormal(6, 0.3, rows).round(2)
    is_paid = merit + random.logistic(0, 0.15, rows) > border
    return pd.DataFrame(
        {
            "id": [f"c{seed}-{at}" for at in range(rows)],
            "merit": merit.round(4),
            "amount": amount,
            "region": random.choice(["north", "south"], rows),
            "outcome": np.where(is_paid, "pay", "refuse"),
        }
    )


def records(table, *names):
    return json.loads((table[list(names)] if names else table).to_json(orient="records"))


def sent(table):
    return records(table.drop(columns="outcome"))


class Client:
    def __init__(self, address, **headers):
        self.address, self.headers = address, headers
        self.port = int(address.rpartition(":")[2])

    def __call__(self, path, body=None, code=200, **headers):
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(
                "GET" if body is None else "POST", path, data, self.headers | headers
            )
            response = connection.getresponse()
            text = response.read().decode()
        assert code in (None, response.status), text
        answer = json.loads(text) if "json" in response.getheader("content-type") else text
        return answer if code else (response.status, answer)


@contextmanager
def in_process(model, ledger, audit=0.02, token=None, keep_days=None, **columns):
    """A real server on loopback. The client has the service as an attribute."""
    service = Service(model, ledger, Request(**columns), audit, keep_days)
    app = service_app(service)
    with closing(service.ledger), serving(app, token=token, open_paths=OPEN_PATHS) as address:
        client = Client(address)
        client.service = service
        yield client


@contextmanager
def command(model, *options):
    """`sureset serve` on a free port of loopback. The client has the process as an attribute."""
    line = [sys.executable, "-m", "sureset", "serve", str(model), "--port", "0", *options]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            client = Client(re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0])
            client.process = process
            yield client
        finally:
            process.terminate()
