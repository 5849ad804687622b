import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from sureset.cli import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command line in an empty folder. With --json, it gives the parsed object."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, code=0, stdin=None):
        arguments = [*line.split(), *map(str, more)]
        result = CliRunner().invoke(app, arguments, input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in arguments else result

    return run


@pytest.fixture
def loans():
    def loans(name, rows=800, seed=0, **changes):
        random = np.random.default_rng(seed)
        income, region = (
            random.normal(50, 10, rows).round(2),
            random.choice(["north", "south"], rows),
        )
        merit = (income - 50) / 3 + (region == "north") + random.logistic(size=rows)
        table = pd.DataFrame(
            {
                "id": [f"{seed}{at:05}" for at in range(rows)],
                "income": income,
                "region": region,
                "opened": pd.Timestamp(2020 + seed, 1, 1)
                + pd.to_timedelta(random.integers(360, size=rows), "D"),
                "outcome": np.where(merit > 0, "good", "bad"),
            }
        ).assign(**changes)
        table = table.drop(columns=[key for key, value in changes.items() if value is None])
        table.to_parquet(name) if name.endswith(".parquet") else table.to_csv(name, index=False)
        return table

    return loans


@pytest.fixture
def model(run, loans):
    loans("loans.csv", 1200)
    run("fit loans.csv --target outcome --id id --trees 20 --max-error 0.15 -o model")
    return loans("new.csv", 400, seed=1)


@pytest.fixture(scope="module")
def client():
    """A real local cluster, with worker processes on loopback."""
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client
