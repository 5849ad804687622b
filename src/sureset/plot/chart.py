"""What all figures share: the look, the legend, and users' labels as plain text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import ArrayLike

from sureset._base.display import level, printable
from sureset._base.errors import require
from sureset._base.inputs import Floats, Ints

# Colours and markers change together, so that lines differ in grey print too.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#b5549b", "#c98a00", "#4aa3d8", "#6b4c9a")
MARKERS = "os^Dv*"
INK, GREY, FAINT = "#1f2933", "#7b8794", "#e4e7eb"
MOST_NAMED, NAMED_AMONG_MANY = 6, 4
LEVEL_MARK_WIDTH = 0.8
_LONGEST_LABEL = 60


class Chart:
    """Axes, and what goes in their legend. Artists and legend handles keep labels as typed."""

    def __init__(self, ax: Axes | None, x_label: str, y_label: str) -> None:
        require(ax is None or isinstance(ax, Axes), "ax must be one matplotlib Axes, or None.")
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(layout="constrained")[1]
        self.ax, self._keyed, self._is_blank = ax, list[Artist](), True
        ax.set_xlabel(x_label)
        ax.set_ylabel(y_label)
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(GREY)
        ax.tick_params(length=0, pad=5)
        ax.grid(axis="y", color=FAINT)
        ax.set_axisbelow(True)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(FuncFormatter(lambda share, _: level(round(share, 8) + 0)))

    def line(
        self, x: ArrayLike, y: ArrayLike, label: str | None, series: int = 0, **style: Any
    ) -> None:
        """A line in the colour and marker of the `series`-th, with gaps where `y` isn't finite."""
        is_finite = np.isfinite(y)
        if not is_finite.any():
            return
        self._is_blank = False
        look: dict[str, Any] = {
            "color": COLOURS[series % len(COLOURS)],
            "marker": MARKERS[series % len(MARKERS)],
            "markersize": 3.5,
            "linewidth": 1.6,
        }
        self.key(self.ax.plot(x, np.where(is_finite, y, np.nan), **look | style)[0], label)

    def band(
        self, x: ArrayLike, low: ArrayLike, high: ArrayLike, label: str, colour: str = GREY
    ) -> None:
        if np.isfinite(low).any():
            self.key(self.ax.fill_between(x, low, high, color=colour, alpha=0.2, lw=0), label)

    def guide(self, x: ArrayLike, y: ArrayLike, label: str) -> None:
        """What the lines are to be compared with."""
        self.key(self.ax.plot(x, y, color=INK, linestyle="--", linewidth=1, zorder=1.5)[0], label)

    def key(self, artist: Artist, label: str | None) -> None:
        if label is not None:
            artist.set_label(label)
            self._keyed.append(artist)

    def count_on(self, axis: Axis) -> None:
        """Show plain numbers on this axis, and not percentages."""
        axis.set_major_formatter(FuncFormatter(lambda value, _: _compact(value)))

    def finish(self, if_blank: str = "No rows to show") -> Axes:
        ax = self.ax
        if self._is_blank:
            ax.text(0.5, 0.5, if_blank, transform=ax.transAxes, ha="center", color=GREY)
        if self._keyed:
            labels = [drawable(str(artist.get_label())) for artist in self._keyed]
            legend = ax.legend(self._keyed, labels, fontsize="small", edgecolor="none")
            for handle, artist in zip(legend.legend_handles, self._keyed, strict=True):
                if handle is not None:
                    handle.set_label(artist.get_label())
            for text in legend.get_texts():
                text.set(parse_math=False, usetex=False)
        return ax


def drawable(label: str) -> str:
    r"""A label of a length that fits, with escapes for what the chosen fonts can't draw.

    >>> print(drawable("caf\xe9\n\U0010fffd"))
    café\n\U0010fffd
    """
    families = [FontProperties(family=[name]) for name in FontProperties().get_family()]
    fonts = [get_font(findfont(family)) for family in families]
    spelled = (
        char if any(font.get_char_index(ord(char)) for font in fonts) else ascii(char)[1:-1]
        for char in printable(shortened(label))
    )
    return shortened("".join(spelled))


def shortened(label: str) -> str:
    """A long label loses its middle, since labels tend to differ at one end or the other."""
    half = _LONGEST_LABEL // 2 - 2
    return label if len(label) <= _LONGEST_LABEL else f"{label[:half]}...{label[-half:]}"


def _compact(value: float) -> str:
    """
    >>> [_compact(value) for value in (-0.0, 1.25, 2_500, 120_000, 3e9, 0.00002)]
    ['0', '1.25', '2,500', '120k', '3bn', '2e-05']
    """
    for least, unit, name in ((1e9, 1e9, "bn"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if least <= abs(value) < 1e12:
            return f"{value / unit:.5g}{name}"
    return f"{value + 0:,.5g}"


def named(badness: Floats) -> Ints:
    """Which series get a name: all of a few, in their order, or else the worst."""
    if len(badness) <= MOST_NAMED:
        return np.arange(len(badness))
    return np.argsort(-badness, kind="stable")[:NAMED_AMONG_MANY]


def column_means(values: Floats) -> Floats:
    """Over the defined values, and NaN where there are none."""
    return np.asarray(np.ma.masked_invalid(values).mean(axis=0).filled(np.nan))


def highest(*series: Sequence[float] | Floats | Ints) -> float:
    values = np.concatenate([np.ravel(line) for line in series])
    return float(values[np.isfinite(values)].max(initial=0))
