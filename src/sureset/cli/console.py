"""Around every command: progress, warnings, the summary and the exit code."""

import io
import json
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from sureset._base.errors import DriftError, InputError, SuresetWarning, require
from sureset.data.formats.atomic import printing, refuse_overwriting

if TYPE_CHECKING:
    from rich.progress import Progress

    from sureset.jobs.summary import Summary

BAD_INPUT, DRIFT = 2, 3


class Console:
    """Only the summary goes to standard output."""

    def __init__(self, as_json: bool, details: bool, closing: ExitStack) -> None:
        self._as_json, self._details, self._closing = as_json, details, closing
        self._warnings: dict[str, None] = {}
        self._bar: Progress | None = None

    def progress(self, doing: str, done: int, total: int | None) -> None:
        if not sys.stderr.isatty():
            return
        if self._bar is None:
            from rich import console, progress

            self._bar = progress.Progress(
                "{task.description}",
                progress.BarColumn(),
                "{task.completed:,.0f}",
                progress.TimeElapsedColumn(),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._closing.enter_context(self._bar).add_task(doing)
        self._bar.update(self._bar.task_ids[0], description=doing, completed=done, total=total)

    def show(
        self,
        result: "Summary",
        *,
        report: Path | None = None,
        title: str = "",
        beside_table: bool = False,
    ) -> None:
        """Print the summary. A table on standard output moves it to standard error."""
        from sureset._base.display import as_text

        if report is not None:
            from sureset.jobs.summary import Summary
            from sureset.report.page import write_report

            write_report(report, result, title=title)
            result += Summary(facts={"report": str(report)}, closing=[f"The report is {report}."])
        blocks = result._blocks() if self._details else result.brief()
        self.flush(but=[] if self._as_json else [b for b in blocks if isinstance(b, str)])
        text = json.dumps(result.to_dict(), allow_nan=False) if self._as_json else as_text(blocks)
        with printing():
            print(text, file=sys.stderr if beside_table else sys.stdout)

    def collect(self, message: Warning | str, *_: object, **__: object) -> None:
        self._warnings[str(message)] = None

    def flush(self, but: Sequence[str] = ()) -> None:
        """End the progress bar, and print each warning once, unless the summary says the same."""
        if self._bar is not None:
            self._bar.stop()
        for message in self._warnings:
            if message not in but:
                _tell(f"Warning: {message}")
        self._warnings.clear()


def _tell(text: str) -> None:
    from sureset._base.display import printable

    print(printable(text), file=sys.stderr)


@contextmanager
def running(as_json: bool, details: bool = False) -> Iterator[Console]:
    """Turn bad input into a message and an exit code. Anything else is our fault, and exits 1."""
    with ExitStack() as closing, warnings.catch_warnings():
        console = Console(as_json, details, closing)
        warnings.simplefilter("always", SuresetWarning)
        warnings.showwarning = console.collect
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        if threading.current_thread() is threading.main_thread():
            # An orderly exit removes half-written files.
            before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            closing.callback(signal.signal, signal.SIGTERM, before)
        closing.enter_context(_announcing_compilation())
        try:
            yield console
        except InputError as error:
            console.flush()
            _tell(f"Error: {error}")
            raise typer.Exit(DRIFT if isinstance(error, DriftError) else BAD_INPUT) from None


@contextmanager
def _announcing_compilation() -> Iterator[None]:
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        is_said = False

        def on_start(self, _: object) -> None:
            if not self.is_said:
                self.is_said = True
                _tell("Compiling steps that this machine has not run before. They are kept.")

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:run_pass", Announcer()):
        yield


def check_outputs(
    inputs: Sequence[Path],
    *,
    model: Path | None = None,
    report: Path | None = None,
    others: Sequence[Path | None] = (),
) -> None:
    """Refuse at once what would destroy a file, or fail only after the long part of a job."""
    from sureset.store.files import holds_model

    paths = [path for path in (model, report, *others) if path is not None]
    require(
        len({path.resolve() for path in paths}) == len(paths),
        "Two outputs have the same name. Give each its own.",
    )
    for path in paths:
        require(str(path) != "-", "Only a table can go to standard output. Give a file name.")
        require(path.parent.is_dir(), f"Cannot write {path}: there is no folder {path.parent}.")
        require(not path.is_dir(), f"{path} is a folder. Give the output a file name.")
        refuse_overwriting(path, inputs)
    for output, kind, is_kind in ((model, "model", holds_model), (report, "web page", _is_page)):
        if output is not None and output.is_file() and output.stat().st_size:
            require(
                is_kind(output),
                f"{output} is not a {kind}, and would be lost. Give the output another name, or "
                "delete that file first.",
            )


def _is_page(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as page:
        return page.read(14).lower().startswith((b"<!doctype html", b"<html"))
    return False
