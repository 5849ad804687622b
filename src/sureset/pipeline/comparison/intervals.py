"""Trying regression scores against each other, over repeated splits or folds."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from sureset._base.display import Block, Result, Table, columns_of, level, percent, plain, quantity
from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.inputs import Floats, Ints
from sureset.conformal.regions import RowContext
from sureset.conformal.regression.calibration import build_regression
from sureset.evaluation.intervals import IntervalCounts, even_width_edges
from sureset.evaluation.profile import IntervalProfile, interval_profile
from sureset.pipeline.comparison.protocol import Experiment, Spread
from sureset.pipeline.comparison.study import (
    Advice,
    ScoreAndLevel,
    Study,
    best_score,
    level_table,
    listed_scores,
)
from sureset.pipeline.fitting.calibrator import Calibrator
from sureset.pipeline.fitting.fit import Stage
from sureset.pipeline.fitting.labelled import HeldOut
from sureset.pipeline.fitting.regression import IntervalCalibrator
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
    protocol: Experiment
    alpha: float
    profiles: dict[str, IntervalProfile]
    _runs: dict[ScoreAndLevel, Floats]
    """Runs by measures, for each score and level."""

    @cached_property
    def advice(self) -> Advice:
        """The first score, unless another's interval score is better by more than the noise."""
        costs = {name: self._runs[name, self.alpha][:, 2] for name in self.profiles}
        chosen = best_score(costs, self.protocol)
        coverage, width, _ = self._runs[chosen, self.alpha].mean(axis=0)
        is_first = chosen == next(iter(costs))
        why = "No other is clearly better" if is_first else "It has the best interval score"
        return Advice(
            chosen,
            (
                f"Use {chosen}. At a promised {level(1 - self.alpha)}, its intervals held the true "
                f"value on {percent(coverage)} of test rows, and were {quantity(width)} wide on "
                f"average. {why}, allowing for the noise between runs.",
            ),
        )

    def _records(self) -> list[dict[str, object]]:
        records = []
        for (name, alpha), runs in self._runs.items():
            record: dict[str, object] = {"score": name, "alpha": alpha}
            for measure, values in zip(_MEASURES, runs.T, strict=True):
                record |= Spread.of(values).columns(measure)
            records.append(record)
        return records

    def _columns(self) -> Frame:
        return columns_of(self._records())

    def to_dict(self) -> dict[str, Any]:
        more = {"measurements": self._records(), "advice": self.advice}
        return {**super().to_dict(), **plain(more)}

    def _overview(self) -> list[Block]:
        return list(self.advice.sentences)

    def _blocks(self) -> list[Block]:
        def table(at: int, measure: str) -> Table:
            spreads = {key: Spread.of(runs[:, at]) for key, runs in self._runs.items()}
            cells = {key: spread.shown(_MEASURES[measure]) for key, spread in spreads.items()}
            return level_table(measure.replace("_", " ").capitalize(), cells)

        return [
            *self.advice.sentences,
            f"Measured on {self.rows:,} rows over {self.protocol}. Figures are means over the "
            "runs, with the standard deviation in brackets.",
            *(table(at, measure) for at, measure in enumerate(_MEASURES)),
        ]


class IntervalStudy(Study[Residual | None, IntervalCounts]):
    @staticmethod
    def read_scores(scores: object, recipe: Recipe) -> dict[str, Residual | None]:
        require(
            (recipe.by_class, recipe.smooth, recipe.objective) == ("auto", False, "size"),
            "by_class, smooth and objective don't apply to regression. Leave them out.",
        )
        if scores is None:
            has_quantiles = recipe.model is not None
            scores = ["auto", *(name for name in RESIDUALS if has_quantiles or name != "quantile")]
        given = listed_scores(scores)
        named = given.items() if isinstance(given, Mapping) else zip(given, given, strict=True)
        return {str(k): None if score == "auto" else as_residual(score) for k, score in named}

    @property
    def balanced(self) -> Ints:
        return np.zeros(len(self.table), np.int64)

    def tests(
        self, score: Residual | None, task: Calibrator, stage: Stage, test: HeldOut
    ) -> Iterator[IntervalCounts]:
        assert isinstance(task, IntervalCalibrator)
        known = stage.held_out
        for alpha in self.alphas:
            residual = task.score(score, alpha, known, stage.tuning)
            cal = build_regression(known.forecast, known.y, residual, strata=known.strata)
            (intervals,) = cal._regions_at(test.forecast, [alpha], RowContext(test.strata))
            counted = IntervalCounts.of(intervals, test.y, even_width_edges(intervals.width))
            # Runs see different strata, so those counts don't add.
            yield replace(counted, stratum_rows=np.zeros(0, int), stratum_covered=np.zeros(0, int))

    def comparison(
        self, results: Mapping[ScoreAndLevel, list[IntervalCounts]], protocol: Experiment
    ) -> IntervalComparison:
        alpha = self.recipe.alpha

        def profile(name: str) -> IntervalProfile:
            pooled = {level: reduce(operator.add, results[name, level]) for level in self.alphas}
            return interval_profile(pooled, alpha)

        profiles = {name: profile(name) for name in self.scores}
        means = {key: np.array([run.means() for run in runs]) for key, runs in results.items()}
        return IntervalComparison(len(self.table), protocol, alpha, profiles, means)
