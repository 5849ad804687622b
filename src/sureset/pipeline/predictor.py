"""A fitted model with its promises. It answers without importing a trainer."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from sureset._base.errors import require, warn
from sureset._base.hashing import refuse_reuse, row_hashes
from sureset._base.inputs import Array, Floats, check_count, require_array
from sureset.conformal.cross import CrossCalibration
from sureset.data.layout import Layout
from sureset.guard.model import Guard, Inspection
from sureset.guard.tally import ANY, FAULTS
from sureset.models.base import Model, Output
from sureset.models.fit_params import row_count
from sureset.models.own import ReadyMade
from sureset.pipeline.backtest import Backtest
from sureset.pipeline.recipe import Recipe
from sureset.scores.residuals import Forecast

_MOST_HASHES = 4_096
_USUALLY_DATED = 0.9
_WITHHELD = "the rule failed when tested on later rows"


@dataclass(frozen=True, eq=False)
class Predictor:
    """All that a fit has learnt, for any task. `models` has one model, or one for each fold."""

    recipe: Recipe
    models: tuple[Model, ...]
    calibration: Any
    policy: Any = None
    guard: Guard | None = None
    layout: Layout | None = None
    """The part that each column played, where a command read the table."""
    backtests: tuple[Backtest, ...] = ()
    """The tests on later rows, failures first."""
    copies: int = 0
    seen: Array | None = None
    """The smallest hashes of the training rows, by which to notice those rows again."""
    has_groups: bool = False
    """Whether its rows came in groups, as fresh rows then will."""

    def __post_init__(self) -> None:
        require(
            isinstance(self.recipe, Recipe)
            and isinstance(self.models, tuple)
            and all(hasattr(model, "description") for model in self.models)
            and hasattr(self.calibration, "stratum_names")
            != isinstance(self.calibration, CrossCalibration)
            and len(self.models) == getattr(self.calibration, "fold_count", 1)
            and (self.policy is None or self.policy.calibration is self.calibration)
            and isinstance(self.guard, Guard | None)
            and (self.guard is not None or self.recipe.model is None)
            and isinstance(self.layout, Layout | None)
            and isinstance(self.has_groups, bool)
            and all(isinstance(test, Backtest) for test in self.backtests)
            and all(test.column in self._columns for test in self._expiries),
            "The parts of the model don't fit together.",
        )
        check_count(self.copies, "copies", least=0)
        if self.seen is not None:
            require_array(self.seen, "seen", np.uint64, (None,))

    @property
    def reads_output(self) -> bool:
        """Whether its input is another model's output, and not features."""
        return isinstance(self.models[0], ReadyMade)

    @property
    def description(self) -> str:
        folds = len(self.models)
        return self.models[0].description + f" for each of {folds} folds" * (folds > 1)

    def parsed(self, X: Any) -> Any:
        """A batch, read once for the guard and every built-in model. Others get it untouched."""
        return self.guard.schema.parse(X) if self.guard and self.recipe.model else X

    def ask(self, X: Any) -> Output:
        """What the calibration takes: the model's output, or that of each fold's model."""
        if len(self.models) == 1:
            return self.models[0].predict(X)
        X = self.parsed(X)
        outputs = [model.predict(X) for model in self.models]
        return Forecast.joined(outputs, np.stack) if isinstance(outputs[0], Forecast) else outputs

    def with_features(self, X: Any, options: dict[str, Any]) -> dict[str, Any]:
        """The options for the calibration, with the rows themselves if its score reads them."""
        score = getattr(self.calibration, "nonconformity", None)
        return {**options, "features": X} if getattr(score, "reads_features", False) else options

    @cached_property
    def reasons(self) -> tuple[str, ...]:
        """Why a row may be outside the rule: the guard's reasons, and then a date's."""
        return (*(self.guard.reasons if self.guard else ()), *(t.reason for t in self._expiries))

    def inspected(self, X: Any) -> Inspection | None:
        """Each row's place in `reasons`, or -1, and the guard's counts."""
        if self.guard is None:
            return None
        inspection = self.guard.inspect(X)
        for at, test in enumerate(self._expiries, len(self.guard.reasons)):
            dates = self.dates(test, X)
            inspection.reason_codes[dates > test.latest] = at
            # Where nearly all rows have a date, one without may be just as late.
            known = self.guard.training.above[self._columns.index(test.column), ANY]
            if known >= _USUALLY_DATED * self.guard.training.rows:
                blank = self.reasons.index(f"{FAULTS[0]} in {test.column}")
                inspection.reason_codes[np.isnan(dates)] = blank
        return inspection

    def inspect(self, X: Any, allow_drift: bool) -> Inspection | None:
        """Inspect a whole batch: stop if it is broken, and warn if it has drifted."""
        inspection = self.inspected(X)
        if self.guard is None or inspection is None:
            return None
        report = self.guard.judge(inspection.tally)
        if not allow_drift:
            report.raise_if_broken()
        if report.broken or report.drifted:
            warn(" ".join(map(str, report.blocks())))
        return inspection

    def decide(
        self, output: Output, inspection: Inspection | None, strata: Any = None, **more: Any
    ) -> Any:
        """Apply the certified rule, of which the guard's verdict on each row is a part."""
        require(
            self.policy is not None,
            "Only a certified rule accepts rows, and this model has none. "
            "Fit it with max_error, such as max_error=0.05.",
        )
        if inspection is None:
            return self.policy.decide(output, strata=strata, **more)
        decisions = self.policy.decide(output, eligible=inspection.eligible, strata=strata, **more)
        return decisions.sent_to_review(inspection.reason_codes, self.reasons)

    def findings(self) -> list[str]:
        """What the fit found that its user must know."""
        copies = (
            f"{self.copies:,} of the labelled rows are copies of other rows, or repeat their id. "
            "Each row and its copies stay on one side of the split, and count once as evidence."
        )
        failures = [test.verdict() for test in self.backtests if not test.holds]
        return failures + [copies] * bool(self.copies)

    def uncovered(self, X: Any) -> int:
        """How many of the rows have no promise of coverage, since the data changes with time."""
        if any(test.is_rolling and test.coverage_failure for test in self.backtests):
            return row_count(X)
        later = [self.dates(test, X) > test.latest for test in self._expiries]
        return int(np.count_nonzero(np.any(later, axis=0)))

    def disclaimer(self, rows: int) -> str:
        """The words for so many such rows."""
        test = self.backtests[0]
        which = "" if test.is_rolling else f" are dated after {test.shown(test.latest)}, and"
        return (
            f"{rows:,} rows{which} have no promise of coverage: in a test on later rows, the data "
            f"changed with {test.column!r}."
        )

    def dates(self, test: Backtest, X: Any) -> Floats:
        assert self.guard is not None
        return self.guard.schema.read(X)[:, self._columns.index(test.column)]

    def after_backtests(self) -> Self:
        return self.tightened(min((test.strictness for test in self.backtests), default=1))

    def tightened(self, strictness: float) -> Self:
        """With the rule certified at this share of its limits. At 0 it accepts nothing."""
        if strictness == 1 or self.policy is None:
            return self
        policy = self.policy
        changed = policy.tightened(strictness) if strictness else policy.withheld(_WITHHELD)
        return replace(self, policy=changed)

    def sketch(self, X: Any) -> Array | None:
        """What to keep of these training rows as `seen`."""
        return np.sort(self._hashes(X))[:_MOST_HASHES] if self.guard or is_numeric(X) else None

    def refuse_training_rows(self, X: Any) -> None:
        if self.seen is not None and len(hashes := self._sketched(X)):
            refuse_reuse(self.seen, hashes, "to fit the model")

    def count_training_rows(self, X: Any) -> Array:
        """Of the rows that `seen` can speak for, how many are new and how many it holds."""
        is_seen = () if self.seen is None else np.isin(self._sketched(X), self.seen)
        return np.bincount(np.asarray(is_seen, np.intp), minlength=2)

    def _sketched(self, X: Any) -> Array:
        if self.seen is None or not len(self.seen) or not (self.guard or is_numeric(X)):
            return np.empty(0, np.uint64)
        hashes = self._hashes(X)
        return np.asarray(hashes[hashes <= self.seen[-1]])

    def _hashes(self, X: Any) -> Array:
        if self.guard is None:
            return row_hashes(np.asarray(X))
        # Sorted by name, since the order of a file's columns must change nothing.
        return row_hashes(self.guard.schema.read(X)[:, np.argsort(self._columns)])

    @property
    def _columns(self) -> tuple[str, ...]:
        return self.guard.schema.names if self.guard else ()

    @cached_property
    def _expiries(self) -> list[Backtest]:
        return [test for test in self.backtests if test.expires]


def is_numeric(X: Any) -> bool:
    """Whether it is a dense matrix, or a data frame, of nothing but plain numbers."""
    if len(getattr(X, "shape", ())) != 2 or hasattr(X, "nnz"):
        return False
    return bool(np.asarray(X[:1]).dtype.kind in "biuf")
