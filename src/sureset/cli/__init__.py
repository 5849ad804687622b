"""The command line. Nothing here imports a numeric library until a command runs."""

from typing import Annotated

import typer

from sureset import __version__
from sureset.cli import calibrate, compare, demo, evaluate, fit, info, monitor, predict

app = typer.Typer(
    name="sureset",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
for command in (
    demo.demo,
    fit.fit,
    calibrate.calibrate,
    predict.predict,
    evaluate.evaluate,
    compare.compare,
    monitor.monitor,
    info.info,
):
    app.command()(command)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"sureset {__version__}")
        raise typer.Exit


@app.callback()
def _sureset(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Prediction sets, the error of their one-label answers, and certified decisions.

    Exit codes: 0 done, 1 a fault in sureset, 2 bad input, 3 the data is unlike the model's.
    """


def main() -> None:
    app()
