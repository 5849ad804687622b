"""The page: the answer, then the figures, then the details."""

from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from sureset import __version__
from sureset._base.display import printable
from sureset.data.formats.atomic import replacing
from sureset.jobs.summary import Summary
from sureset.report.drawing import drawn
from sureset.report.highlights import highlights
from sureset.report.sections import sections


def write_report(path: Path | str, summary: Summary, *, title: str) -> None:
    """Write the summary as one HTML file, whole or not at all."""
    page = render(summary, title=title)
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def render(summary: Summary, *, title: str) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["printable"] = printable
    folder = files("sureset.report")
    template = environment.from_string(folder.joinpath("page.html").read_text(encoding="utf-8"))
    answer = summary.answer
    return template.render(
        title=title,
        style=folder.joinpath("page.css").read_text(encoding="utf-8"),
        answer=answer,
        leading=len(set(summary.alerts)) + 1,
        highlights=highlights(summary.facts),
        sections=sections(summary),
        drawn=drawn,
        blocks=summary.blocks()[len(answer) :],
        version=__version__,
    )
