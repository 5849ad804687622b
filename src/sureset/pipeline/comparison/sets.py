"""What `compare` returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from sureset._base.display import DASH, Block, Result, Table, columns_of, level, percent, plain
from sureset._base.frames import Frame
from sureset._base.inputs import Floats, check_choice
from sureset._base.labels import Label
from sureset.evaluation.profile import LevelProfile
from sureset.pipeline.comparison.protocol import Experiment
from sureset.pipeline.comparison.study import Advice, Measurement, best_score, level_table

if TYPE_CHECKING:
    import pandas as pd

_AIMS = {"size": "smaller sets", "singletons": "more one-label sets"}
# A class this far below the promise is worth a sentence, once noise can't explain it.
_NOTABLE_SHORTFALL = 0.02


def advise(
    scores: Sequence[Measurement], protocol: Experiment, objective: str, classes: Sequence[Label]
) -> Advice:
    """Which score to use, and how it stands to each of the others."""
    costs, aim = {result.score: result._costs for result in scores}, _AIMS[objective]
    chosen = scores[list(costs).index(best_score(costs, protocol))]
    others = [result for result in scores if result is not chosen]
    beaten = [result for result in others if protocol.beats(chosen._costs, result._costs)]
    level_with = [result for result in others if result not in beaten]
    opening = f"Use {chosen.score}. At" if others else f"With {chosen.score}, at"
    sentences = [
        f"{opening} a promised {level(1 - chosen.alpha)}, the sets held the true label on "
        f"{percent(chosen.coverage.mean)} of test rows, with {chosen.mean_size.mean:.2f} labels on "
        f"average and a single label on {percent(chosen.singleton_rate.mean)} of rows."
    ]
    reasons = []
    if beaten:
        reasons.append(f"It gave {aim} than {_names(beaten)}, by more than the noise between runs.")
        if objective == "size" and any(result.empty_rate.mean for result in (chosen, *beaten)):
            reasons.append("That counts an empty set as two labels, since both need review.")
        reasons += _at_equal_coverage(chosen, min(beaten, key=lambda result: result._costs.mean()))
    if level_with and len(protocol) == 1:
        reasons.append(
            "One run can't tell scores apart, so this is just the first. Give more seeds."
        )
    elif level_with:
        why = "it comes first in the list" if chosen is scores[0] else "it did best on average"
        reasons.append(f"These runs can't tell it from {_names(level_with)}; {why}.")
    sentences += [" ".join(reasons)] if reasons else []
    return Advice(chosen.score, (*sentences, *_cautions(chosen, classes)))


def _names(scores: Sequence[Measurement]) -> str:
    *most, last = (result.score for result in scores)
    return f"{', '.join(most)} and {last}" if most else last


def _at_equal_coverage(chosen: Measurement, rival: Measurement) -> Iterator[str]:
    """Part of a gain can be no more than covering fewer rows."""
    if rival.coverage.mean > chosen.coverage.mean:
        yield (
            f"The nearest, {rival.score}, covered more ({percent(rival.coverage.mean, 2)} against "
            f"{percent(chosen.coverage.mean, 2)}); at equal coverage it has "
            f"{rival.matched_size.mean:.2f} labels against {chosen.matched_size.mean:.2f}."
        )


def _cautions(chosen: Measurement, classes: Sequence[Label]) -> Iterator[str]:
    if chosen.compliance == "non-compliant":
        yield (
            "That coverage is below the compliance bound. The bound ignores the calibration rows' "
            "own noise, so try more seeds before you distrust the sets."
        )
    if chosen.short_runs:
        yield "Some runs had too few calibration rows for this level, so a label was in every set."
    coverage = chosen.class_coverage
    shortfall = 1 - chosen.alpha - coverage.mean
    is_short = shortfall > np.maximum(coverage.deviation, _NOTABLE_SHORTFALL)
    if is_short.any():
        worst = int(np.where(is_short, shortfall, 0).argmax())
        yield (
            f"The class {classes[worst]!r} was covered only {percent(coverage.mean[worst])} of the "
            "time. A class has a promise of its own only when calibrated by class, on enough rows."
        )


_RATES = ("coverage", "mean_size", "singleton_rate", "empty_rate", "matched_size")
_ERRORS = ("singleton_error", "estimated", "exact", "smoothed")
_BY_CLASS = {"coverage": ".2%", "mean_size": ".2f", "singleton_rate": ".1%"}
_TITLES = {"coverage": "coverage", "mean_size": "mean size", "singleton_rate": "one label"}
_POOLING = {False: "with one threshold for all classes", "clustered": "by clusters of classes"}


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """What `compare` returns for classes: each score's figures at each level.

    `to_frame()` has a row for each score and level, and `class_frame()` for each class too.

    Attributes
    ----------
    advice : Advice
        Which `score` to use at the main level, and why, in `sentences`.
    alpha, alphas : float, and tuple of float
        The main level, and all the levels.
    measurements : tuple of Measurement
        One for each score and level, averaged over the runs. `at` picks one.
    profiles : dict of LevelProfile
        Each score's figures by level, from the rows of all the runs together.
    rows, class_names : int, and tuple
        The size of the table, and its classes.
    protocol : Protocol
        How the rows were divided. Print it to read that in words.
    by_class, smooth, objective
        As given to `compare`.

    Examples
    --------
    >>> import sureset
    >>> from sklearn.datasets import load_iris
    >>> result = sureset.compare(*load_iris(return_X_y=True), scores=["hinge"], cv=3, trees=10)
    >>> result.advice.score, result.at("hinge", 0.1).coverage.mean > 0.8
    ('hinge', True)
    """

    rows: int
    class_names: tuple[Label, ...]
    protocol: Experiment
    alpha: float
    """The level that is described in full."""
    by_class: bool | str
    smooth: bool
    objective: str
    measurements: tuple[Measurement, ...]
    profiles: dict[str, LevelProfile]

    @property
    def alphas(self) -> tuple[float, ...]:
        return tuple(dict.fromkeys(result.alpha for result in self.measurements))

    def at(self, score: str, alpha: float | None = None) -> Measurement:
        """One score's figures at one level.

        Parameters
        ----------
        score : str
            Its name, as in `profiles`.
        alpha : float, optional
            One of `alphas`. By default, the main level.

        Returns
        -------
        Measurement
            Its `coverage`, `mean_size`, `singleton_rate`, `empty_rate` and `matched_size` each
            have a `mean` and a `deviation` over the runs.
        """
        alpha = self.alpha if alpha is None else alpha
        check_choice(score, "score", self.profiles)
        check_choice(alpha, "alpha", self.alphas)
        return next(
            result for result in self.measurements if (result.score, result.alpha) == (score, alpha)
        )

    @cached_property
    def advice(self) -> Advice:
        """Which `.score` to use at the main level, and why, in `.sentences`."""
        return advise(self._main, self.protocol, self.objective, self.class_names)

    @property
    def _main(self) -> list[Measurement]:
        return [self.at(score) for score in self.profiles]

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "advice": plain(self.advice)}

    def _columns(self) -> Frame:
        records = []
        for result in self.measurements:
            record: dict[str, object] = {"score": result.score, "alpha": result.alpha}
            for name in _RATES:
                record |= getattr(result, name).columns(name)
            errors = {name: float(self._pooled(result, name)) for name in _ERRORS}
            records.append({**record, "compliance": result.compliance, **errors})
        return columns_of(records)

    def class_frame(self) -> "pd.DataFrame":
        """The figures for each score, level and class.

        Returns
        -------
        pandas.DataFrame
            The `label_` columns go by the label given alone, and the rest by the true class.
        """
        import pandas as pd

        parts = []
        for result in self.measurements:
            part = {"score": result.score, "alpha": result.alpha, "class": list(self.class_names)}
            for name in _BY_CLASS:
                part |= getattr(result, f"class_{name}").columns(name)
            for name in ("label_rate", "label_error", "label_estimated", "label_posterior"):
                part[name] = self._pooled(result, name)
            parts.append(pd.DataFrame(part))
        return pd.concat(parts, ignore_index=True)

    def _pooled(self, result: Measurement, name: str) -> Floats:
        by_level: Floats = getattr(self.profiles[result.score], name)
        return by_level[self.alphas.index(result.alpha), ...]

    def _overview(self) -> list[Block]:
        """The advice, and every score's figures at the main level."""
        return [*self.advice.sentences, self._scores_table]

    def _blocks(self) -> list[Block]:
        pooling = _POOLING.get(self.by_class, "by class")
        return [
            *self._overview(),
            f"Measured on {self.rows:,} rows over {self.protocol}, calibrating {pooling}"
            f"{', smoothed' if self.smooth else ''}. Figures are means over the runs, with the "
            "standard deviation in brackets.",
            *self._choices(),
            *(self._class_table(name) for name in _BY_CLASS),
            *self._singletons(self.at(self.advice.score)),
            *(self._level_table(name) for name in _BY_CLASS if len(self.alphas) > 1),
            *self._level_notes(),
        ]

    @cached_property  # a summary knows by identity that it has shown a table
    def _scores_table(self) -> Table:
        rows = [
            (
                result.score,
                result.coverage.shown(".2%"),
                result.mean_size.shown(".2f"),
                result.singleton_rate.shown(".1%"),
                percent(result.empty_rate.mean),
                f"{result.matched_size.mean:.2f}",
                result.compliance,
            )
            for result in self._main
        ]
        promised = level(1 - self.alpha)
        header = ("score", *_TITLES.values(), "empty", f"size at exactly {promised}", "compliance")
        return Table(f"Sets for {promised} coverage", header, rows)

    def _choices(self) -> list[Block]:
        def listed(choices: dict[str, int]) -> str:
            shown = [f"{choice} in {runs}" for choice, runs in choices.items()][:3]
            return ", ".join(shown) + (" and others" if len(choices) > 3 else "")

        return [
            f"Of the {len(self.protocol)} runs, {result.score} chose {listed(result.choices)}."
            for result in self._main
            if result.choices and len(self.class_names) > 2
        ]

    def _class_table(self, name: str) -> Table:
        spreads = [getattr(result, f"class_{name}") for result in self._main]
        rows = [
            (str(label), *(spread.at(index).shown(_BY_CLASS[name]) for spread in spreads))
            for index, label in enumerate(self.class_names)
        ]
        return Table(f"By true class: {_TITLES[name]}", ("class", *self.profiles), rows)

    def _singletons(self, result: Measurement) -> list[Block]:
        def row(name: str, *fields: str, index: int | tuple[()] = ()) -> tuple[str, ...]:
            *rates, from_sizes = (float(self._pooled(result, field)[index]) for field in fields)
            return (name, *map(percent, rates), _estimate(from_sizes))

        by_label = ("label_rate", "label_error", "label_estimated", "label_posterior")
        overall = ("singleton_rate", "singleton_error", "estimated")
        rows = [
            row("any (exact)", *overall, "exact"),
            row("any (smoothed)", *overall, "smoothed"),
            *(row(str(name), *by_label, index=at) for at, name in enumerate(self.class_names)),
        ]
        header = ("lone label", "of all rows", "wrong", "singleton_error", "posterior_error")
        title = f"One-label sets under {result.score}: the error seen, and its estimates"
        return [
            Table(title, header, rows),
            "Those are over all runs' test rows together. singleton_error estimates from the "
            "calibration rows, and posterior_error gives an upper estimate from the set sizes "
            "alone; neither is a guarantee. A dash means no such sets, or too little to tell from "
            "noise.",
        ]

    def _level_table(self, name: str) -> Table:
        marks = {"marginal": "?", "non-compliant": "!"} if name == "coverage" else {}
        cells = {
            (result.score, result.alpha): marks.get(result.compliance, "")
            + getattr(result, name).shown(_BY_CLASS[name])
            for result in self.measurements
        }
        legend = " (? is marginal, ! non-compliant)" if marks else ""
        return level_table(f"By level: {_TITLES[name]}{legend}", cells)

    def _level_notes(self) -> list[Block]:
        short = dict.fromkeys(
            level(1 - result.alpha) for result in self.measurements if result.short_runs
        )
        note = (
            f"At {', '.join(short)}, some runs had too few calibration rows to leave a label out, "
            "so it was in all of their sets. Give more rows, or calibrate on a larger share."
        )
        return [note] if short else []


def _estimate(value: float) -> str:
    return percent(float(np.minimum(value, 1))) if value > 0 else DASH
