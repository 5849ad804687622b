"""The command that compiles the kernels ahead of time, by rehearsing the usual jobs."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from sureset._base.errors import require
from sureset.cli.console import running

_FITS = (
    "--target label --max-error 0.2",
    "--target label --max-error 0.2 --model forest --trees 20",
    "--target pair --max-error 0.2 --nonconformity aps",
    "--target value --task regression --tolerance 2 --max-error 0.2",
)
# Kernels are compiled for each type and layout of their arrays, which vary with the rows.
_ROWS = {"known.csv": 1_500, "one.csv": 1, "some.csv": 300, "many.csv": 20_000}
_USES = (
    *(f"predict model {name} --audit 0.1 -o out.csv" for name in list(_ROWS)[1:]),
    "predict model one.csv --explain -o out.csv",
    "evaluate model some.csv",
    "monitor model some.csv --state state",
)


def compile() -> None:
    """Compile the usual jobs' kernels into this installation, so that no first run waits for them.

    It is meant for building an image. The code runs on other processors of the same kind.
    """
    with running(as_json=False):
        from numba.core.codegen import get_host_cpu_features

        from sureset._base.parallel import processor_kinds

        package, kind = Path(__file__).parents[1], processor_kinds(get_host_cpu_features())[0]
        require(
            os.access(package, os.W_OK),
            f"Cannot write to {package}. Run this as the user who installed sureset.",
        )
        print("Compiling, which takes about a minute.", file=sys.stderr)
        # Numba settles its target once in a process, so the work goes to a new one.
        settings = {"NUMBA_CPU_NAME": kind, "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": ""}
        command = [sys.executable, "-c", f"from {__name__} import rehearse; rehearse()"]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"Compiling failed.\n{done.stderr}")
        print(f"The kernels are in {package}, for processors of the kind {kind}.")


def rehearse() -> None:
    """Fit each kind of model on made-up rows, and use it in each way."""
    from contextlib import chdir

    from sureset.cli import app

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for seed, (name, rows) in enumerate(_ROWS.items()):
            _write_table(name, rows, seed)
        for options in _FITS:
            Path("state").unlink(missing_ok=True)
            for line in (f"fit known.csv --features u,v,kind,note {options} -o model", *_USES):
                code = app(line.split(), standalone_mode=False)
                assert not code, f"sureset {line} gave the exit code {code}."


def _write_table(name: str, rows: int, seed: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    random = np.random.default_rng(seed)
    u, v, noise = random.normal(size=(3, rows)).round(3)
    value = np.sin(2 * u) + u * v + 2 * (v > 0) + noise / 4
    label = np.digitize(value, [0, 2])
    words = random.choice([f"word{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"], (rows, 8))
    columns = {
        "u": u,
        "v": v,
        "kind": random.choice(["red", "green", "blue"], rows),
        "note": [" ".join(row) for row in words],
        "value": value,
        "label": np.array(["low", "middle", "high"])[label],
        "pair": np.where(value > 1, "yes", "no"),
    }
    pyarrow.csv.write_csv(pa.table(columns), name)
