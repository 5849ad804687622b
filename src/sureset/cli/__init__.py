"""The command line. Nothing here imports a numeric library until a command runs."""

import gc
import sys
from typing import Annotated

import typer

from sureset import __version__
from sureset.cli.applying import encoder, evaluate, info, monitor, predict, recalibrate
from sureset.cli.compiling import compile
from sureset.cli.fitting import calibrate, compare, demo, fit
from sureset.cli.options import with_groups_spelled_out
from sureset.cli.reviewing import review
from sureset.cli.serving import serve

_APPLYING = {"predict", "evaluate", "monitor", "info"}

app = typer.Typer(
    name="sureset",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
for command in (
    demo,
    review,
    fit,
    calibrate,
    predict,
    evaluate,
    compare,
    monitor,
    recalibrate,
    serve,
    info,
    encoder,
    compile,
):
    app.command()(with_groups_spelled_out(command))


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"sureset {__version__}")
        raise typer.Exit


@app.callback()
def _sureset(
    version: Annotated[
        bool,
        typer.Option("--version", metavar=" ", callback=_show_version, help="Show the version."),
    ] = False,
) -> None:
    """Find which of a model's answers need no person, with a promise on how often they are wrong.

    Exit codes: 0 done, 1 a fault in sureset, 2 bad input,
    3 the data is unlike the model's, 4 a review has rows for people.
    """


def main() -> None:
    # Imports make many objects and no garbage, and nothing needs collecting on the way out.
    gc.set_threshold(100_000)
    if _APPLYING.intersection(sys.argv[1:2]) and "pandas" not in sys.modules:
        _keep_pandas_out()
    try:
        app()
    finally:
        gc.freeze()


def _keep_pandas_out() -> None:
    """pyarrow imports pandas to see if its first array is a Series, and remembers a failure."""
    import pyarrow as pa

    class NoPandas:
        def find_spec(self, name: str, *_: object) -> None:
            if name == "pandas":
                raise ImportError(name)

    sys.meta_path.insert(0, finder := NoPandas())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)
