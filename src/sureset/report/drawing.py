"""A figure as inline SVG, with its legend apart.

The legend holds all the users' text. As HTML it wraps, and the browser has fonts for any script.
"""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sureset.plot.chart import INK, LEVEL_MARK_WIDTH, shortened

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


@dataclass(frozen=True)
class Key:
    label: str
    colour: str
    stroke: str
    mark: str = ""


@dataclass(frozen=True)
class Drawing:
    svg: str
    keys: list[Key]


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


def _key(handle: Any) -> Key:
    label = shortened(handle.get_label())
    if not isinstance(handle, Line2D):
        return Key(label, to_hex(handle.get_facecolor(), keep_alpha=True), "band")
    is_upright = handle.get_linewidth() == LEVEL_MARK_WIDTH
    stroke = "upright" if is_upright else _STROKES[str(handle.get_linestyle())]
    mark = _MARKS.get(str(handle.get_marker()), "")
    return Key(label, to_hex(handle.get_color()), stroke, mark)


def _inline(document: str, prefix: str) -> str:
    box = re.findall(r'viewBox="[^"]*"', document)[0]
    body = document[document.index("</defs>") + len("</defs>") :]
    body = re.sub(r'<g id="[^"]*"', "<g", body)
    body = re.sub(r'( id="|href="#|url\(#)', rf"\1{prefix}", body)
    body = re.sub(r"font-family: [^;\"]*;? ?", "", body)
    body = re.sub(r"(\.\d\d)\d{3,}", r"\1", body)
    return f'<svg {box} aria-hidden="true">' + re.sub(r"\s+", " ", body).replace("> <", "><")
