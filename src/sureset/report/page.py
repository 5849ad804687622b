"""The page: the answer and its few large numbers, then the figures, then the details."""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from sureset import __version__
from sureset._base.display import Block, Table, level, percent, printable
from sureset._base.rates import Rate
from sureset.certification.outcomes import DecisionSummary, decision_summary
from sureset.certification.policy import Policy
from sureset.data.formats.atomic import replacing
from sureset.evaluation.singletons import SingletonError
from sureset.jobs.summary import Summary
from sureset.plot.chart import INK, LEVEL_MARK_WIDTH, shortened
from sureset.report.sections import sections

_MOST_HIGHLIGHTS = 4
_LEAD_IN = re.compile(r"^(Promised:|Not promised:|Next:|Verdict: [a-z ]+[.:])")
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "sureset",
    "font.size": 10,
    "text.color": INK,
    "axes.labelcolor": INK,
    "xtick.color": INK,
    "ytick.color": INK,
}
_STROKES = {"-": "solid", "--": "dashed", ":": "dotted", "-.": "dashdot", "None": "bare"}
_MARKS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼", "*": "★"}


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
    # A page has room for the choice of limits, even where the screen has none.
    answer += [block for block in _choice_of_limits(summary) if block not in answer]
    return template.render(
        title=title,
        style=folder.joinpath("page.css").read_text(encoding="utf-8"),
        answer=answer,
        leading=_leading(answer, len(summary.alerts)),
        lead_in=_LEAD_IN.split,
        highlights=highlights(summary.facts),
        sections=sections(summary),
        drawn=drawn,
        blocks=[block for block in summary._blocks() if block not in answer],
        version=__version__,
    )


def _leading(answer: list[Block], alerts: int) -> int:
    """How many blocks come before the large numbers: the opening, and what it promises."""
    following = answer[alerts + 1 : alerts + 2]
    return alerts + 1 + any(str(block).startswith("Promised:") for block in following)


def _choice_of_limits(summary: Summary) -> list[Block]:
    """The table of other limits, and the sentence after it on how to take one."""
    blocks = summary._blocks()
    for at, block in enumerate(blocks):
        if isinstance(block, Table) and block.title.startswith("Other limits"):
            return blocks[at : at + 2]
    return []


@dataclass(frozen=True)
class Highlight:
    """One of the few large numbers at the top."""

    value: str
    meaning: str
    basis: str


def highlights(facts: Mapping[str, object]) -> list[Highlight]:
    return [
        Highlight(
            percent(rate.value),
            meaning,
            f"{percent(rate.low)} to {percent(rate.high)}, on {rate.rows:,} {rows}",
        )
        for rate, meaning, rows in _rates(facts)
        if isinstance(rate, Rate) and rate.rows
    ][:_MOST_HIGHLIGHTS]


def _rates(facts: Mapping[str, Any]) -> Iterator[tuple[object, str, str]]:
    rows = "calibration rows" if "calibration" in facts else "evaluated rows"
    rule = facts.get("decisions") or facts.get("policy")
    if isinstance(rule, Policy):
        rule = decision_summary(rule.counts, rule)
    if not (isinstance(rule, DecisionSummary) and rule.accepted):
        rule = None
    if rule:
        yield rule.automated, "of rows are automated", rows
        yield rule.error, "of those are wrong", rows
        whose = shortened(repr(rule.most_missed))
        yield rule.missed, f"of the true {whose} rows are missed", rows
    if "coverage" in facts and "alpha" in facts:
        yield facts["coverage"], f"coverage ({level(1 - facts['alpha'])} promised)", rows
    if rule:
        return
    share, error = facts.get("singleton_rate"), facts.get("singleton_error")
    if isinstance(error, SingletonError):
        share, error = error.singleton_rate, error.overall
    yield share, "of rows get a one-label set", rows
    yield error, "of one-label sets are wrong", rows
    yield getattr(facts.get("sets"), "all_labels", None), "of sets hold all true labels", rows


@dataclass(frozen=True)
class LegendKey:
    label: str
    colour: str
    stroke: str
    mark: str = ""


@dataclass(frozen=True)
class Drawing:
    """A figure as inline SVG, with its legend apart.

    The legend holds all the users' text. As HTML it wraps, and browsers have fonts for any script.
    """

    svg: str
    keys: list[LegendKey]


def drawn(plot: Callable[..., Axes], prefix: str) -> Drawing:
    """Draw in a style that no matplotlibrc changes. `prefix` keeps ids apart within a page."""
    with style.context(["default", _STYLE]):
        figure, text = Figure(figsize=(4.6, 3)), io.StringIO()
        legend = plot(ax=figure.add_axes((0.155, 0.15, 0.81, 0.82))).get_legend()
        keys = [_key(handle) for handle in legend.legend_handles] if legend else []
        if legend:
            legend.remove()
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=metadata)
    return Drawing(_inline(text.getvalue(), prefix), keys)


def _key(handle: Artist | None) -> LegendKey:
    assert isinstance(handle, Line2D | Patch)
    label = shortened(str(handle.get_label()))
    if isinstance(handle, Patch):
        return LegendKey(label, to_hex(handle.get_facecolor(), keep_alpha=True), "band")
    is_upright = handle.get_linewidth() == LEVEL_MARK_WIDTH
    stroke = "upright" if is_upright else _STROKES[str(handle.get_linestyle())]
    mark = _MARKS.get(str(handle.get_marker()), "")
    return LegendKey(label, to_hex(handle.get_color()), stroke, mark)


def _inline(document: str, prefix: str) -> str:
    box = re.findall(r'viewBox="[^"]*"', document)[0]
    body = document[document.index("</defs>") + len("</defs>") :]
    body = re.sub(r'<g id="[^"]*"', "<g", body)
    body = re.sub(r'( id="|href="#|url\(#)', rf"\1{prefix}", body)
    body = re.sub(r"font-family: [^;\"]*;? ?", "", body)
    body = re.sub(r"(\.\d\d)\d{3,}", r"\1", body)
    return f'<svg {box} aria-hidden="true">' + re.sub(r"\s+", " ", body).replace("> <", "><")
