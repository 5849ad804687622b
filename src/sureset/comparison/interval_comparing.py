"""Trying regression scores against each other, over repeated splits or folds."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from sureset.comparison.advice import Advice
from sureset.comparison.protocol import Protocol, Run
from sureset.comparison.running import each_run
from sureset.comparison.spread import Spread
from sureset.conformal.regression.calibration import build_regression
from sureset.display import Block, Result, Table, columns_of, level, percent, plain, quantity
from sureset.errors import require
from sureset.estimators.learners import Learner, Progress
from sureset.estimators.recipe import RegressorRecipe
from sureset.estimators.regressor_fitting import RegressorFitting
from sureset.estimators.splitting import read_groups, take_strata
from sureset.evaluation.intervals import IntervalCounts, even_width_edges
from sureset.evaluation.profile import IntervalProfile
from sureset.inputs.arrays import Floats
from sureset.scores.residuals import RESIDUALS, Residual, as_residual

_MEASURES = {"coverage": ".1%", "mean_width": ".4g", "interval_score": ".4g"}


@dataclass(frozen=True, repr=False, eq=False)
class IntervalComparison(Result):
    """`to_frame()` has a row for each score and level, with means and deviations over the runs."""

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


def compare_intervals(
    learner: Learner,
    scores: Any,
    alphas: tuple[float, ...],
    protocol: Protocol,
    groups: Any,
    strata: Any,
    on_progress: Progress,
) -> IntervalComparison:
    rows = len(learner.target)
    if scores is None:
        scores = [
            "auto",
            *(name for name in RESIDUALS if learner.estimator is None or name != "quantile"),
        ]
    if isinstance(scores, str):
        scores = [name.strip() for name in scores.split(",")]
    if not isinstance(scores, Mapping):
        scores = {str(score): score for score in scores}
    require(scores, "scores must hold at least one score.")
    named = {k: None if score == "auto" else as_residual(score) for k, score in scores.items()}
    codes, strata = read_groups(groups, rows), take_strata(strata, np.arange(rows), rows)
    work = partial(_run, learner, named, alphas, codes, strata)
    runs = each_run(
        work, protocol.runs(np.zeros(rows, np.int64), codes), len(protocol), on_progress
    )
    counts = {key: [run[key] for run in runs] for key in runs[0]}
    alpha = learner.recipe.alpha
    return IntervalComparison(
        rows,
        protocol,
        alpha,
        {
            name: IntervalProfile.of(
                {a: reduce(operator.add, counts[name, a]) for a in alphas}, alpha
            )
            for name in named
        },
        {key: np.array([own.means() for own in each]) for key, each in counts.items()},
    )


def _run(
    learner: Learner,
    scores: dict[str, Residual | None],
    alphas: tuple[float, ...],
    groups: Any,
    strata: Any,
    run: Run,
) -> dict[tuple[str, float], IntervalCounts]:
    recipe = replace(learner.recipe, random_state=run.seed)
    assert isinstance(recipe, RegressorRecipe)
    fitting, y = (
        RegressorFitting(replace(learner, recipe=recipe), recipe, groups, None),
        learner.target,
    )
    model, tuning = fitting.trained_on(run.training)
    own, new = (model.forecast(learner.features(rows)) for rows in (run.calibration, run.test))
    own_strata, new_strata = (
        None if strata is None else strata[rows] for rows in (run.calibration, run.test)
    )
    counts = {}
    for name, given in scores.items():
        for alpha in alphas:
            score = fitting.score(given, alpha, tuning, own, run.training)
            cal = build_regression(own, y[run.calibration], score, strata=own_strata)
            intervals = cal.intervals(new, cal.read_strata(new_strata, new), alpha)
            counted = IntervalCounts.of(intervals, y[run.test], even_width_edges(intervals.width))
            # Runs see different strata, so those counts don't add.
            counts[name, alpha] = replace(
                counted, stratum_rows=np.zeros(0, int), stratum_covered=np.zeros(0, int)
            )
    return counts
