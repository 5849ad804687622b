"""Answers for every row: from a model, from another system, or from a blend trained on the spot."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sureset._base.errors import InputError, listing, require, suggestion
from sureset._base.inputs import Array, Floats, Ints, as_floats, require_same_length
from sureset._base.labels import Label
from sureset.certification.tasks.classes import ClassProposer
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.regions import as_forecast
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.regression.intervals import clipped
from sureset.data.schema.schema import ParsedFeatures
from sureset.evaluation.decisive import Decisive
from sureset.guard.model import Guard
from sureset.models import DEFAULT
from sureset.models.base import ModelInput, Target, Trained, TrainingOptions, as_matrix
from sureset.models.own import learner_for
from sureset.pipeline.predictor import Predictor
from sureset.pipeline.recipe import Recipe
from sureset.review.labels import LabelIndex
from sureset.review.state import ReviewSpec, ReviewState, Suggestions
from sureset.scores.residuals import Forecast

if TYPE_CHECKING:
    from sureset.pipeline.explaining.explainer import Explainer

_TREES, _FEWEST_TO_TRAIN, _SHORTLIST = 100, 10, 3


def missed_limits(spec: ReviewSpec, index: LabelIndex, *, is_closed: bool) -> dict[int, float]:
    """The share that may be missed, by place. A class that is named but not known yet is added."""
    if spec.decisive:
        index, is_closed = LabelIndex(spec.decisive.answers), True
    if not isinstance(spec.max_missed, Mapping):
        return dict.fromkeys(range(len(index.classes)), spec.max_missed) if spec.max_missed else {}
    for label in spec.max_missed:
        if is_closed and index.find(label) is None:
            raise InputError(
                f"max_missed names {label!r}, which is not a class ({listing(index.classes)})."
                + suggestion(label, index.classes)
            )
    limits = {index.place(label): share for label, share in spec.max_missed.items()}
    require(len(limits) == len(spec.max_missed), "max_missed names a class twice.")
    return limits


def classes_of(predictor: Predictor) -> tuple[Label, ...]:
    """A model's classes, or none for regression."""
    calibration = predictor.calibration
    if isinstance(calibration, Calibration | CrossCalibration):
        return pooled(calibration).class_names
    require(
        isinstance(calibration, RegressionCalibration),
        "A review needs a model that gives one class or one number for each row. Review several "
        "labels or targets one at a time, and give answers with a score to Review.from_answers "
        "(--answer and --confidence).",
    )
    return ()


def from_model(
    predictor: Predictor, X: ModelInput, spec: ReviewSpec, index: LabelIndex
) -> Suggestions:
    """A review assumes nothing about the rows, so the guard and the rule have no say."""
    calibration, output = predictor.calibration, predictor.ask(predictor.parsed(X))
    limits = missed_limits(spec, index, is_closed=True)
    if isinstance(calibration, RegressionCalibration):
        assert spec.decisive is not None
        forecast = as_forecast(output)
        forecast = replace(forecast, prediction=clipped(forecast.prediction, calibration.bounds))
        return _of_forecast(forecast, calibration.forecast, calibration.y, spec.decisive, limits)
    assert isinstance(calibration, Calibration | CrossCalibration)
    merged = np.mean(output, axis=0) if isinstance(output, list) else output
    proposals = ClassProposer(pooled(calibration)).propose(merged)
    places = np.array([index.place(label) for label in classes_of(predictor)])
    # The proposer's confidence keeps its digits close to 1, where the probability has none.
    return replace(_of_classes(proposals.output, places, limits), confidence=proposals.confidence)


def from_answers(values: Floats, confidence: object, limits: dict[int, float]) -> Suggestions:
    """A score from 0 to 1 is taken for a probability, until people's labels say otherwise."""
    scores = as_floats(confidence, "confidence").astype(np.float64)
    scores = scores[:, 0] if scores.shape[1:] == (1,) else scores
    require(scores.ndim == 1, "confidence must hold one number for each answer.")
    require_same_length(len(values), "answers", confidence=scores)
    values = np.where(np.isnan(scores) | np.isinf(values), np.nan, values)
    scores = np.nan_to_num(scores)
    is_chance = 0 <= scores.min() <= scores.max() <= 1
    return Suggestions(values, scores, 1 - scores if is_chance else None, limits=limits)


@dataclass(frozen=True, eq=False)
class Taught:
    """The blend, trained on the labels of the rounds before `since`. One label needs no model."""

    X: ParsedFeatures
    state: ReviewState
    since: int

    @cached_property
    def _rows(self) -> Ints:
        return np.flatnonzero(np.isfinite(self.state.said) & (self.state.asked_in < self.since))

    @cached_property
    def _present(self) -> Floats:
        return np.unique(self.state.said[self._rows])

    @cached_property
    def _trained(self) -> Trained | None:
        rows, spec, present = self._rows, self.state.spec, self._present
        if len(rows) < _FEWEST_TO_TRAIN or len(present) == 1:
            return None
        learner, y = learner_for(DEFAULT, ""), self.state.said[rows]
        target = Target(y)
        if not spec.decisive:
            target = Target(present.searchsorted(y), tuple(range(len(present))))
        options = TrainingOptions(
            rows=rows, seed=spec.seed % 2**32, trees=_TREES, encoder=self.state.encoder
        )
        return learner.train(learner.take(self.X, rows), target, options)

    def suggestions(self) -> Suggestions | None:
        """Its answers for every row, or None if there is nothing to go by."""
        state, rows, spec = self.state, self._rows, self.state.spec
        if len(rows) < _FEWEST_TO_TRAIN:
            return None
        limits = missed_limits(spec, LabelIndex(state.classes), is_closed=False)
        if (trained := self._trained) is None:
            values = np.full(len(state), self._present[0])
            doubt = np.full(len(state), 1 / (len(rows) + 2))
            return Suggestions(values, np.zeros(len(state)), doubt, limits=limits, since=self.since)
        output = trained.model.predict(self.X)
        if spec.decisive is None:
            found = _of_classes(as_matrix(output), self._present.astype(np.int64), limits)
        else:
            assert trained.held_out is not None
            truths = state.said[rows][trained.held_out_rows]
            held_out = as_forecast(trained.held_out)
            found = _of_forecast(as_forecast(output), held_out, truths, spec.decisive, limits)
        return replace(found, since=self.since)

    @cached_property
    def explainer(self) -> "Explainer | None":
        from sureset.pipeline.explaining.explainer import Explainer

        if self._trained is None:
            return None
        model, is_number = self._trained.model, self.state.spec.decisive is not None
        recipe = Recipe(task="regression" if is_number else "classification", model=DEFAULT)
        names = () if is_number else tuple(self.state.spelled(self._present))
        return Explainer(model.predict, (model,), recipe, Guard.learn(self.X), names, False)


def _of_classes(proba: Array, places: Array, limits: dict[int, float]) -> Suggestions:
    """`places` has each column's place among the review's classes."""
    rest, rows = np.array(proba, np.float32), np.arange(len(proba))
    best = [rest.argmax(axis=1)]
    rest[rows, best[0]] = 0
    doubt = rest.sum(axis=1, dtype=np.float64)
    while len(best) < min(_SHORTLIST, len(places)):
        rest[rows, best[-1]] = -1
        best.append(rest.argmax(axis=1))
    chances = np.zeros((len(limits), len(proba)), np.float32)
    for line, place in enumerate(limits):
        chances[line] = proba[:, places == place].sum(axis=1)
    values, runners_up = places[best[0]].astype(np.float64), places[np.column_stack(best[1:])]
    return Suggestions(values, -doubt, doubt, runners_up, limits, chances)


def _of_forecast(
    forecast: Forecast, held_out: Forecast, y: Floats, decisive: Decisive, limits: dict[int, float]
) -> Suggestions:
    """A row is as sure as its room for error is large, in units of its likely error."""
    centre = forecast.mean
    room = decisive.widest(centre) / 2 if decisive.cutoff is None else centre - decisive.cutoff
    confidence = np.abs(room) / _scale(forecast)
    errors = np.sort(np.abs(y - held_out.mean) / _scale(held_out))
    doubt = 1 - (np.searchsorted(errors, confidence, "right") + 0.5) / (len(errors) + 1)
    return Suggestions(centre, confidence, doubt / len(decisive.answers), limits=limits)


def _scale(forecast: Forecast) -> Floats:
    scale = np.ones_like(forecast.prediction) if forecast.spread is None else forecast.spread
    if forecast.spread is None and forecast.lower is not None and forecast.upper is not None:
        scale = np.abs(forecast.upper - forecast.lower)
    return np.asarray(np.maximum(np.atleast_2d(scale).mean(axis=0), 1e-100))
