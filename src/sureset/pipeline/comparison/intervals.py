"""Trying regression scores against each other, over repeated splits or folds."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from sureset._base.display import Block, Result, Table, columns_of, level, percent, plain, quantity
from sureset._base.errors import require
from sureset._base.inputs import Floats, Ints
from sureset.conformal.regression.calibration import build_regression
from sureset.evaluation.intervals import IntervalCounts, even_width_edges
from sureset.evaluation.profile import IntervalProfile
from sureset.pipeline.comparison.protocol import Protocol, Spread
from sureset.pipeline.comparison.sets import Advice
from sureset.pipeline.comparison.study import Results, Study
from sureset.pipeline.fitting.calibrators.regression import IntervalCalibrator
from sureset.pipeline.fitting.fit import Stage
from sureset.pipeline.fitting.labelled import HeldOut
from sureset.pipeline.recipe import Recipe
from sureset.scores.residuals import RESIDUALS, Residual, as_residual

_MEASURES = {"coverage": ".1%", "mean_width": ".4g", "interval_score": ".4g"}


@dataclass(frozen=True, repr=False, eq=False)
class IntervalComparison(Result):
    """What `compare` returns for regression: each score's figures at each level.

    `to_frame()` has a row for each score and level, with means and deviations over the runs.

    Attributes
    ----------
    advice : Advice
        Which `score` to use at the main level, and why, in `sentences`.
    alpha : float
        The main level.
    profiles : dict of IntervalProfile
        Each score's figures by level, from the rows of all the runs together.
    rows : int
        The size of the table.
    protocol : Protocol
        How the rows were divided. Print it to read that in words.

    Examples
    --------
    >>> import sureset
    >>> X, y = np.random.default_rng(0).normal(size=(2, 200, 1))
    >>> result = sureset.compare(X, y[:, 0], task="regression", scores=["absolute"], cv=2, trees=10)
    >>> result.advice.score
    'absolute'
    """

    rows: int
    protocol: Protocol
    alpha: float
    profiles: dict[str, IntervalProfile]
    _runs: dict[tuple[str, float], Floats]
    """Runs by measures, for each score and level."""

    @cached_property
    def advice(self) -> Advice:
        """The first score, unless another's interval score is better by more than the noise."""
        costs = {name: self._runs[name, self.alpha][:, 2] for name in self.profiles}
        first, margin = next(iter(costs.values())), self.protocol.margin
        with np.errstate(invalid="ignore"):  # infinite intervals can't be told apart
            better = [k for k, own in costs.items() if (first - own).mean() > margin(first - own)]
        chosen = min(better, key=lambda name: costs[name].mean(), default=next(iter(costs)))
        coverage, width, _ = self._runs[chosen, self.alpha].mean(axis=0)
        why = "It has the best interval score" if better else "No other is clearly better"
        return Advice(
            chosen,
            (
                f"Use {chosen}. At a promised {level(1 - self.alpha)}, its intervals held the true "
                f"value on {percent(coverage)} of test rows, and were {quantity(width)} wide on "
                f"average. {why}, allowing for the noise between runs.",
            ),
        )

    def _records(self) -> list[dict[str, Any]]:
        records = []
        for (name, alpha), runs in self._runs.items():
            record: dict[str, Any] = {"score": name, "alpha": alpha}
            for measure, values in zip(_MEASURES, runs.T, strict=True):
                record |= Spread.of(values).columns(measure)
            records.append(record)
        return records

    def _columns(self) -> Mapping[str, Any]:
        return columns_of(self._records())

    def to_dict(self) -> dict[str, Any]:
        more = {"measurements": self._records(), "advice": self.advice}
        return {**super().to_dict(), **plain(more)}

    def overview(self) -> list[Block]:
        return list(self.advice.sentences)

    def blocks(self) -> list[Block]:
        def table(at: int, measure: str) -> Table:
            cells: dict[float, list[str]] = {}
            for (_, alpha), runs in self._runs.items():
                shown = Spread.of(runs[:, at]).shown(_MEASURES[measure])
                cells.setdefault(alpha, [level(1 - alpha)]).append(shown)
            title = measure.replace("_", " ").capitalize()
            return Table(title, ("level", *self.profiles), list(cells.values()))

        return [
            *self.advice.sentences,
            f"Measured on {self.rows:,} rows over {self.protocol}. Figures are means over the "
            "runs, with the standard deviation in brackets.",
            *(table(at, measure) for at, measure in enumerate(_MEASURES)),
        ]


class IntervalStudy(Study):
    calibrator = IntervalCalibrator

    @staticmethod
    def read_scores(scores: Any, recipe: Recipe) -> dict[str, Any]:
        require(
            (recipe.by_class, recipe.smooth, recipe.objective) == ("auto", False, "size"),
            "by_class, smooth and objective don't apply to regression. Leave them out.",
        )
        if scores is None:
            has_quantiles = recipe.model is not None
            scores = ["auto", *(name for name in RESIDUALS if has_quantiles or name != "quantile")]
        if isinstance(scores, str):
            scores = [name.strip() for name in scores.split(",")]
        if not isinstance(scores, Mapping):
            scores = {str(score): score for score in scores}
        require(scores, "scores must hold at least one score.")
        return {k: None if score == "auto" else as_residual(score) for k, score in scores.items()}

    @property
    def balanced(self) -> Ints:
        return np.zeros(len(self.table), np.int64)

    def tests(
        self, score: Residual | None, task: IntervalCalibrator, stage: Stage, test: HeldOut
    ) -> Iterator[IntervalCounts]:
        known = stage.held_out
        for alpha in self.alphas:
            own = task.score(score, alpha, known, stage.tuning)
            cal = build_regression(known.output, known.y, own, strata=known.strata)
            intervals = cal.intervals(test.output, cal.read_strata(test.strata, test.output), alpha)
            counted = IntervalCounts.of(intervals, test.y, even_width_edges(intervals.width))
            # Runs see different strata, so those counts don't add.
            yield replace(counted, stratum_rows=np.zeros(0, int), stratum_covered=np.zeros(0, int))

    def comparison(self, results: Results, protocol: Protocol) -> IntervalComparison:
        alpha = self.recipe.alpha

        def profile(name: str) -> IntervalProfile:
            pooled = {level: reduce(operator.add, results[name, level]) for level in self.alphas}
            return IntervalProfile.of(pooled, alpha)

        profiles = {name: profile(name) for name in self.scores}
        means = {key: np.array([run.means() for run in runs]) for key, runs in results.items()}
        return IntervalComparison(len(self.table), protocol, alpha, profiles, means)
