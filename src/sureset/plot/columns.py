"""Which columns the model relies on."""

from matplotlib.axes import Axes

from sureset.errors import require
from sureset.models.reliance import Reliance
from sureset.plot.chart import COLOURS, FAINT, Chart, drawable

MOST_BARS = 8


def reliance(result: Reliance, *, ax: Axes | None = None) -> Axes:
    """Draw a bar for each of the columns that the model relies on most.

    Parameters
    ----------
    result : Reliance
        A fitted estimator's ``reliance_``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> ax = reliance(Reliance({"age": 0.7, "area": 0.3}), ax=Figure().subplots())
    >>> [text.get_text() for text in ax.texts]
    ['age', 'area']
    """
    require(isinstance(result, Reliance), "Pass the reliance_ of an estimator that uses the blend.")
    shown = list(result.shares.items())[:MOST_BARS]
    ax = Chart(ax, "Share of the model's reliance", "").ax
    ax.barh(range(len(shown)), [share for _, share in shown], 0.3, color=COLOURS[0])
    # Names go above their bars, where a long one has room.
    for place, (name, _) in enumerate(shown):
        ax.text(0, place - 0.22, drawable(name), size="small", parse_math=False, usetex=False)
    ax.set(yticks=[], xlim=(0, shown[0][1] * 1.05 or 1), ylim=(max(len(shown), 4) - 0.5, -0.8))
    ax.spines["left"].set_visible(False)
    ax.grid(axis="x", color=FAINT)
    return ax
