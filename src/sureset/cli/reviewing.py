"""The command that finishes one table with people's help: review."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sureset._base.errors import require
from sureset.cli.console import Console, check_outputs, running
from sureset.cli.options import (
    Data,
    Details,
    Ids,
    Json,
    OptionGroup,
    ReadingOptions,
    Report,
    column,
    option,
)
from sureset.cli.recipes import Texts, read_by_class, read_share

if TYPE_CHECKING:  # --help imports no numeric library
    from sureset.jobs.queue.folder import ReviewFolder

MORE_TO_REVIEW = 4
_start = partial(option, panel="Where the answers come from (with none, a model is trained)")
_limit, _people = partial(option, panel="The limit"), partial(option, panel="Asking people")
Port = Annotated[int | None, _people("N", "The page's port (default: 8000).")]


@dataclass(frozen=True)
class ReviewColumnOptions(OptionGroup):
    """The fields of `ReviewRoles`."""

    using: Annotated[Path | None, _start("MODEL", "A file made by fit or calibrate.")] = None
    answer: Annotated[str | None, _start("COLUMN", "Another system's answers.")] = None
    confidence: Annotated[str | None, _start("COLUMN", "How sure it was of each.")] = None
    ids: Ids = None
    ignore: Annotated[Texts, column("Hide these from people, and from a new model.")] = None
    categories: Annotated[Texts, column("A new model reads these as categories.")] = None
    text: Annotated[Texts, column("A new model reads these as free text.")] = None
    encoder: Annotated[
        str | None,
        _start("NAME", "A new model uses this pretrained reader of text, as in fit. Try auto."),
    ] = None


@dataclass(frozen=True)
class LimitOptions(OptionGroup):
    """The options of `Review`, as they are typed."""

    max_error: Annotated[
        str | None, _limit("SHARE", "At most this share is wrong (default: the model's, or 5%).")
    ] = None
    max_missed: Annotated[
        Texts, _limit("SHARE", "At most this share of a class is missed: 0.02, or yes=0.02.")
    ] = None
    error_of: Annotated[
        str, _limit("accepted|all", "A share of the rows that nobody saw, or of the whole table.")
    ] = "accepted"
    assurance: Annotated[
        str | None, _limit("SHARE", "How sure the result is (default: the model's, or 90%).")
    ] = None
    tolerance: Annotated[
        str | None, _limit("WIDTH", "Regression: answers may be off by half this: 10, or 20%.")
    ] = None
    cutoff: Annotated[
        float | None, _limit("VALUE", "Regression: an answer must be on the right side of this.")
    ] = None
    classes: Annotated[Texts, _people("A,B,...", "The only labels that people may give.")] = None

    def _parsed(self) -> dict[str, object]:
        width, classes = self.tolerance, self.classes
        if classes and len(classes) == 1:
            classes = [name.strip() for name in classes[0].split(",")]
        return {
            "max_error": self.max_error and read_share(self.max_error, "--max-error"),
            "max_missed": read_by_class(self.max_missed, "--max-missed"),
            "assurance": self.assurance and read_share(self.assurance, "--assurance"),
            "tolerance": read_share(width, "--tolerance") if width and "%" not in width else width,
            "classes": classes or None,
        }


def review(
    *,
    data: Data,
    target: Annotated[str, column("The column that people fill in. DATA need not have it.")],
    output: Annotated[Path, option("FINAL", "The finished table to write.", "--output", "-o")],
    columns: ReviewColumnOptions,
    limits: LimitOptions,
    queue: Annotated[
        Path | None, _people("FILE", "The CSV or xlsx file for people (default: beside FINAL).")
    ] = None,
    new_classes: Annotated[
        Texts, _people("LABEL", "This answer in the queue is no slip.", "--new-class")
    ] = None,
    web: Annotated[bool, _people(None, "Ask on a page in the browser.", "--web")] = False,
    port: Port = None,
    host: Annotated[
        str | None, _people("ADDRESS", "Let other machines in. It needs SURESET_TOKEN.")
    ] = None,
    report: Report = None,
    details: Details = False,
    as_json: Json = False,
    reading: ReadingOptions,
) -> None:
    """Finish this very table within a limit on errors, showing people as few rows as it can.

    Exits with 4 while rows wait in the queue. Fill them in, and run the same command again.
    """
    with running(as_json, details) as console:
        from sureset.jobs import review as job
        from sureset.jobs.queue.table import ReviewRoles, ReviewTable

        ask = page_asker(console, web, host, port)
        require(str(output) != "-", "A review takes several runs. Give -o a file name.")
        queue = queue or job.queue_beside(output)
        inputs = [data, *filter(None, [columns.using])]
        check_outputs(inputs, report=report, others=[output, queue])
        roles = ReviewRoles(target=target, **columns.settings())
        table = ReviewTable(reading.table(data), roles, limits.settings())
        summary = job.review(table, output, queue, new_classes=new_classes or (), ask=ask)
        report = report if summary["done"] else None
        console.show(summary, report=report, title=f"The review of {table.name}")
    if not summary["done"]:
        raise typer.Exit(MORE_TO_REVIEW)


def page_asker(
    console: Console, web: bool, host: str | None = None, port: int | None = None
) -> "Callable[[ReviewFolder], None] | None":
    """With --web, what serves a review's rows until it is done or stopped."""
    from sureset.web import require_extra

    if not web:
        require((host, port) == (None, None), "--port and --host are for --web.")
        return None
    require_extra()

    from sureset._base.display import as_text
    from sureset.jobs.queue.rounds import Rounds
    from sureset.web.access import run_server
    from sureset.web.desk import review_app

    def ask(folder: "ReviewFolder") -> None:
        rounds, so_far = Rounds(folder), folder.review.progress._headline()

        def announce(address: str) -> None:
            console.flush()
            advice = "Each answer is saved as it is given. Press Ctrl-C to stop."
            print(as_text([so_far, f"The rows are waiting at {address}", advice]), file=sys.stderr)

        run_server(
            review_app(rounds),
            host or "127.0.0.1",
            8000 if port is None else port,
            os.environ.get("SURESET_TOKEN"),
            on_start=announce,
            until=rounds.is_over,
        )

    return ask
