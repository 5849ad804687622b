"""sureset demo"""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from sureset._base.errors import require
from sureset.cli import options as o
from sureset.cli.console import running


def demo(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FOLDER", help="Keep its files in this new folder."),
    ] = None,
    details: o.Details = False,
    as_json: o.Json = False,
) -> None:
    """Do the whole job on a real data set, offline."""
    with running(as_json, details) as console, tempfile.TemporaryDirectory() as scratch:
        from sureset.jobs import demo

        if output is not None:
            require(
                output.parent.is_dir() and not output.exists(),
                f"{output} must be a new folder, inside one that exists.",
            )
            output.mkdir()
        console.show(demo.demo(output or Path(scratch), console.progress))
