"""A confidence threshold with a certified error rate. Nothing here knows about classes."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from sureset.certification.boundary import fewest_rows, last_passed
from sureset.certification.cuts import Cuts
from sureset.display import level
from sureset.errors import require
from sureset.inputs.arrays import Array, Bools, Floats, Ints, as_floats, require_same_length
from sureset.inputs.options import check_choice, check_count, check_share
from sureset.stats import upper_bound

NO_ROWS, TOO_FEW_ROWS, TOO_MANY_ERRORS = "no rows", "too few rows", "too many errors"
_ROUND_ERRORS = (0.1, 0.2, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50)


@dataclass(frozen=True)
class Certificate:
    """Rows whose confidence reaches `threshold` are wrong at most `max_error` of the time.

    That fails for at most a share `risk` of calibration sets.
    """

    max_error: float
    risk: float
    rows: int
    """The candidate rows, of which the threshold accepts `accepted`, with `wrong` mistakes."""
    threshold: float = math.inf
    accepted: int = 0
    wrong: int = 0
    error_bound: float | None = None
    """The exact binomial bound from those counts. Only `max_error` allows for the search."""
    reason: str | None = None
    """Why nothing is certified."""
    certifiable_error: float | None = None
    """The smallest round `max_error`, up to a half, that these rows would have passed."""
    more_rows: int | None = None
    """Roughly how many more labelled rows it would take, or None if no number would do."""

    def __post_init__(self) -> None:
        check_share(self.max_error, "max_error")
        check_share(self.risk, "risk")
        check_count(self.wrong, "wrong", least=0)
        check_count(self.accepted, "accepted", least=self.wrong)
        check_count(self.rows, "rows", least=self.accepted)
        check_count(self.more_rows or 0, "more_rows", least=0)
        check_choice(self.reason, "reason", (None, NO_ROWS, TOO_FEW_ROWS, TOO_MANY_ERRORS))
        numbers = (self.threshold, self.error_bound or 0, self.certifiable_error or 0)
        require(
            all(isinstance(value, Real) and not math.isnan(value) for value in numbers)
            and self.is_certified == (self.reason is None) == (self.error_bound is not None),
            "A certificate needs a threshold and a bound, or else a reason.",
        )

    @property
    def is_certified(self) -> bool:
        return self.threshold < math.inf

    def explanation(self) -> str:
        """What is certified; or why nothing is, and what would help."""
        target = level(self.max_error)
        if self.is_certified:
            return (
                f"At most {target} of accepted rows are wrong, with {level(1 - self.risk)} "
                f"assurance: {self.wrong:,} of {self.accepted:,} were in calibration."
            )
        if self.reason == NO_ROWS:
            return "No calibration row could be accepted, so there is nothing to test."
        why = f"Its {self.rows:,} rows have too many errors, at any threshold, to certify {target}."
        if self.reason == TOO_FEW_ROWS:
            least = fewest_rows(self.max_error, self.risk)
            why = f"Certifying {target} takes at least {least:,} rows, and it has {self.rows:,}."
        could = "No error rate up to 50% could be certified."
        if self.certifiable_error is not None:
            could = f"These rows could certify {level(self.certifiable_error)}."
        more = "At the error seen so far, no number of labelled rows would do."
        if self.more_rows is not None:
            more = (
                f"At the error seen so far, {target} would take roughly {self.more_rows:,} more "
                "labelled rows in all."
            )
        return f"{why} {could} {more}"


def certify_threshold(
    confidence: Any,
    wrong: Any,
    *,
    max_error: float,
    risk: float,
    total_rows: int,
    guide: tuple[Any, Any] | None = None,
) -> Certificate:
    """The lowest threshold that passes an exact binomial test of all thresholds at once.

    `confidence` and `wrong` describe the candidates among `total_rows` labelled rows. `guide` is
    the same pair for other rows. It only says where to spend the risk, so a poor one costs
    accepted rows and not validity.

    >>> wrong = np.arange(200) < 40
    >>> found = certify_threshold(np.arange(200), wrong, max_error=0.05, risk=0.1, total_rows=200)
    >>> found.accepted, found.wrong
    (163, 3)
    """
    max_error, risk = check_share(max_error, "max_error"), check_share(risk, "risk")
    cuts = Cuts.of(*_checked(confidence, wrong))
    hints = None if guide is None else Cuts.of(*_checked(*guide))
    check_count(total_rows, "total_rows", least=cuts.size)
    if not cuts.size:
        return Certificate(max_error, risk, 0, reason=NO_ROWS)
    if (at := last_passed(cuts, max_error, risk, hints)) is not None:
        accepted, mistakes = int(cuts.rows[at]), int(cuts.wrong[at])
        bound = float(upper_bound(mistakes, accepted, risk))
        return Certificate(
            max_error, risk, cuts.size, cuts.threshold(at), accepted, mistakes, bound
        )
    looser = (share / 100 for share in _ROUND_ERRORS if share / 100 > max_error)
    certifiable = (error for error in looser if last_passed(cuts, error, risk, hints) is not None)
    return Certificate(
        max_error,
        risk,
        cuts.size,
        reason=TOO_FEW_ROWS if cuts.size < fewest_rows(max_error, risk) else TOO_MANY_ERRORS,
        certifiable_error=next(certifiable, None),
        more_rows=_more_rows(cuts, max_error, risk, total_rows),
    )


def _checked(confidence: Any, wrong: Any) -> tuple[Array, Bools]:
    confidence, wrong = as_floats(confidence, "confidence"), np.asarray(wrong, np.bool_)
    require(confidence.ndim == wrong.ndim == 1, "confidence and wrong need one value to a row.")
    require_same_length(len(confidence), "confidence", wrong=wrong)
    require((confidence < np.inf).all(), "confidence must not be NaN or infinitely high.")
    return confidence, wrong


def _more_rows(cuts: Cuts, max_error: float, risk: float, total_rows: int) -> int | None:
    """The further rows with which the best cut would pass, if its error stayed as it is."""
    # A handful of right answers at the very top says nothing of the error there.
    is_telling = cuts.rows >= min(cuts.size / 2, max(cuts.size / 20, 20))
    is_promising = is_telling & (cuts.wrong < max_error * cuts.rows)
    if not is_promising.any():
        return None
    rows, wrong = cuts.rows[is_promising], cuts.wrong[is_promising]
    growth = max(float((_rows_to_pass(wrong, rows, max_error, risk) / rows).min()), 1.1)
    return int(float(f"{math.ceil(total_rows * (growth - 1)):.2g}"))


def _rows_to_pass(wrong: Ints, rows: Ints, max_error: float, risk: float) -> Floats:
    """From the Chernoff bound, which is exact with no errors and a little cautious with some."""
    from scipy.special import rel_entr

    seen = wrong / rows
    divergence = rel_entr(seen, max_error) + rel_entr(1 - seen, 1 - max_error)
    return np.asarray(np.ceil(-math.log(risk) / np.maximum(divergence, 1e-12)))
