"""Decisive intervals, the counterpart of singletons: narrow enough, or on one side of a cut-off."""

import re
from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np

from sureset._base.display import Block, Result, Table, columns_of, level, percent, quantity
from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.inputs import Floats, Ints, check_number
from sureset._base.rates import Count, Rate, Sample, counted, counted_hits, labelled, ratio
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.regression.intervals import PredictionIntervals
from sureset.evaluation.coverage import EvaluationCounts
from sureset.evaluation.strata import rates_by

_LARGEST = 1e150


@dataclass(frozen=True)
class Decisive:
    """What makes an interval good enough to act on. A value on the cut-off counts as below."""

    tolerance: float | str | None = None
    """A width, or one in percent of the interval's centre, such as "20%"."""
    cutoff: float | None = None

    def __post_init__(self) -> None:
        require(
            (self.tolerance is None) != (self.cutoff is None),
            "Say what makes an interval decisive, with just one of these: tolerance (--tolerance) "
            "is the most that it may be wide, and cutoff (--cutoff) is a value that it must lie "
            "wholly to one side of.",
        )
        if self.cutoff is None:
            check_number(self._size, "tolerance", most=_LARGEST)
        else:
            check_number(self.cutoff, "cutoff", least=-_LARGEST, most=_LARGEST)

    @property
    def answers(self) -> tuple[str, ...]:
        return ("within",) if self.cutoff is None else ("below", "above")

    @property
    def is_relative(self) -> bool:
        return isinstance(self.tolerance, str)

    @property
    def _size(self) -> float:
        assert self.tolerance is not None
        if not isinstance(self.tolerance, str):
            return self.tolerance
        require(
            re.fullmatch(r"\s*\d*\.?\d+\s*%\s*", self.tolerance),
            f"tolerance must be a number, or a percentage such as '20%', not {self.tolerance!r}.",
        )
        return float(self.tolerance.replace("%", "")) / 100

    def widest(self, centre: Floats) -> Floats | float:
        """The tolerance for intervals with these centres."""
        return self._size * np.abs(centre) if self.is_relative else self._size

    def spelled(self, part: float = 1) -> str:
        """This part of the tolerance, in the user's terms."""
        return level(self._size * part) if self.is_relative else quantity(self._size * part)

    def __str__(self) -> str:
        if self.cutoff is None:
            of = " of their centre" if self.is_relative else ""
            return f"at most {self.spelled()}{of} wide (±{self.spelled(0.5)})"
        return f"wholly below or above {quantity(self.cutoff)}"

    def answer(self, intervals: PredictionIntervals) -> Ints:
        """Each row's place in `answers`, or -1 where its interval is not decisive."""
        if self.tolerance is not None:
            width = intervals.high - intervals.low
            centre = intervals.low + np.minimum(width, _LARGEST) / 2
            return np.where((width <= self.widest(centre)) & (width < np.inf), 0, -1)
        assert self.cutoff is not None
        return np.select([intervals.high <= self.cutoff, intervals.low > self.cutoff], [0, 1], -1)


@dataclass(frozen=True, eq=False)
class DecisiveCounts(EvaluationCounts):
    """`given` counts every row. `checked` and `wrong` count those with a known value."""

    rows: int
    given: Ints
    wrong: Count | None = None
    checked: Count | None = None
    _: KW_ONLY
    rule: Decisive
    alpha: float

    @classmethod
    def of(
        cls,
        rule: Decisive,
        intervals: PredictionIntervals,
        y: Floats | None = None,
        sample: Sample | None = None,
    ) -> Self:
        """A narrow interval is wrong if it misses the value; a one-sided one, if its side is."""
        answers, length = rule.answer(intervals), len(rule.answers)
        every = len(answers), counted(answers, length)
        if y is None:
            return cls(*every, rule=rule, alpha=intervals.alpha)
        answers, intervals = labelled(answers, sample), labelled(intervals, sample)
        is_wrong = ~intervals.contains(y) if rule.cutoff is None else (y > rule.cutoff) != answers
        checks = counted_hits(answers, is_wrong, length, sample)
        return cls(*every, *checks, rule=rule, alpha=intervals.alpha)

    def evaluation(self) -> "DecisiveError":
        assert self.wrong is not None
        assert self.checked is not None
        answers = self.rule.answers
        return DecisiveError(
            self.alpha,
            self.rule,
            Rate.of(self.given.sum(), self.rows),
            Rate.of(self.wrong.sum(), self.checked.sum()),
            rates_by(answers, self.wrong, self.checked),
            {
                name: ratio(given, self.rows)
                for name, given in zip(answers, self.given, strict=True)
            },
        )


@dataclass(frozen=True, repr=False, eq=False)
class DecisiveError(Result):
    """How often decisive intervals are wrong. This is an estimate: neither alpha nor a guarantee.

    Attributes
    ----------
    alpha : float
        The level of the intervals.
    rule : Decisive
        The tolerance or the cut-off.
    decisive_rate : Rate
        The share of intervals that are decisive.
    overall : Rate
        How often those are wrong.
    by_predicted : dict of Rate
        The same for each answer: "within", or "below" and "above".
    share_by_predicted : dict of float
        The share of all rows that get each answer.

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate_regression([0] * 19, range(1, 20))
    >>> sureset.decisive_error(cal, cutoff=50).by_predicted["below"].value
    0.0
    """

    alpha: float
    rule: Decisive
    decisive_rate: Rate
    overall: Rate
    by_predicted: dict[str, Rate]
    share_by_predicted: dict[str, float]

    def _columns(self) -> Frame:
        pairs = zip(self.by_predicted.items(), self.share_by_predicted.values(), strict=True)
        return columns_of([{"answer": k, "share": share, "error": e} for (k, e), share in pairs])

    def _blocks(self) -> list[Block]:
        rows = [
            (name, percent(self.share_by_predicted[name]), rate.described("never given"))
            for name, rate in self.by_predicted.items()
        ]
        share = self.decisive_rate.value
        return [
            f"Of the {level(1 - self.alpha)} intervals, {percent(share, 0)} are decisive: "
            f"{self.rule}. How often those are wrong is measured, not guaranteed:",
            Table("", ("answer", "of all rows", "wrong (95% interval)"), rows),
        ]


def decisive_error(
    cal: RegressionCalibration,
    alpha: float = 0.1,
    *,
    tolerance: float | str | None = None,
    cutoff: float | None = None,
) -> DecisiveError:
    """Estimate how often decisive intervals are wrong, with 95% intervals.

    Each calibration row gets the interval that the other rows give it.

    Parameters
    ----------
    cal : RegressionCalibration
        What `calibrate_regression` returned, or an estimator's `calibration_`.
    alpha : float, default 0.1
        The level of the intervals.
    tolerance : float, optional
        An interval is decisive if it is at most this wide, and wrong if it misses the value.
    cutoff : float, optional
        An interval is decisive if it lies wholly on one side of this, and wrong if the value is on
        the other. Give one of the two.

    Returns
    -------
    DecisiveError

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate_regression(np.zeros(20), np.arange(1, 21))
    >>> decisive_error(cal, tolerance=40).overall.value
    0.1
    """
    require(
        isinstance(cal, RegressionCalibration),
        f"Pass a regression calibration, not a {type(cal).__name__}.",
    )
    rule = Decisive(tolerance, cutoff)
    return DecisiveCounts.of(rule, cal._left_out_intervals(alpha), cal.y).evaluation()
