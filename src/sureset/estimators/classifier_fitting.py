"""Fitting a classifier: which rows train, which tune and which calibrate."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sureset.conformal.calibrate import Plan, announced, build, true_label_scores, warn_if_too_good
from sureset.conformal.cross import CrossCalibration
from sureset.conformal.pools import cluster_classes
from sureset.errors import InputError, listing, require, warn
from sureset.estimators.classifying import ClassPredictor
from sureset.estimators.guarding import learn_guard
from sureset.estimators.learners import Aligned, Learner, Progress, no_progress
from sureset.estimators.recipe import ClassifierRecipe
from sureset.estimators.splitting import Split, Units, read_groups, take_strata
from sureset.inputs.arrays import Array, Ints
from sureset.inputs.labels import Label, check_classes, encode, factorize
from sureset.inputs.probabilities import checked
from sureset.reliability.policy import certify
from sureset.scores.base import Score
from sureset.scores.lookup import as_score
from sureset.tuning.sweep import choose_score

_TUNING_FOLDS = 3
# A ready-made model has no training rows to spare, so tuning costs it calibration rows.
_SPARED_SHARE, _FEWEST_TO_TUNE = 0.25, 1_000


@dataclass(frozen=True)
class _HeldOut:
    """Checked probabilities for rows, from models that never saw them."""

    rows: Ints
    proba: Array


def fit_classifier(
    estimator: Any,
    X: Any,
    y: Any,
    recipe: ClassifierRecipe,
    *,
    groups: Any = None,
    strata: Any = None,
    on_progress: Progress = no_progress,
) -> ClassPredictor:
    """Train `estimator` (the built-in forest if None; not at all if frozen), and calibrate it."""
    labels, names = factorize(y, "y")
    learner = Learner(estimator, X, labels, names, recipe, on_progress)
    if learner.is_frozen:
        learner.target, learner.classes = _in_models_terms(y, estimator.classes_)
    else:
        require(
            len(names) > 1,
            f"y has {len(names)} class ({listing(names)}), and at least two are needed.",
        )
    fitting = _Fitting(learner, recipe, groups, strata)
    if learner.is_frozen:
        return fitting.ready_made(Aligned(estimator, fitting.classes))
    return {"split": fitting.split, "cv": fitting.cross, "oob": fitting.out_of_bag}[recipe.method]()


def fit_to_probabilities(
    proba: Array,
    labels: Ints,
    classes: tuple[Label, ...],
    recipe: ClassifierRecipe,
    *,
    groups: Any = None,
    strata: Any = None,
) -> ClassPredictor:
    """Calibrate another model's checked probabilities."""
    learner = Learner(None, proba, labels, classes, recipe)
    return _Fitting(learner, recipe, groups, strata).ready_made(None, proba)


def _in_models_terms(y: Any, known: Any) -> tuple[Ints, tuple[Label, ...]]:
    names = check_classes(known)
    labels, unknown = encode(y, names, "y")
    if unknown:
        require(
            labels.max() >= 0,
            f"None of the labels ({listing(unknown)}) is among the model's classes "
            f"({listing(names)}). Spell them as in training.",
        )
        warn(f"The model can't predict the label {listing(unknown)}; those rows count as misses.")
        names = check_classes([*names, *unknown])
        labels, _ = encode(y, names, "y")
    return labels, names


class _Fitting:
    def __init__(self, learner: Learner, recipe: ClassifierRecipe, groups: Any, strata: Any):
        self.learner, self.recipe, self.strata = learner, recipe, strata
        self.labels, self.classes = learner.target, check_classes(learner.classes)
        self.groups = read_groups(groups, len(self.labels))
        self.random = np.random.default_rng(recipe.random_state)
        self.everything = np.arange(len(self.labels))
        # With two classes, every score that the search tries ranks the rows alike.
        self.chooses_score = recipe.nonconformity == "auto" and len(self.classes) > 2
        self.wants_tuning = self.chooses_score or recipe.by_class == "clustered"

    def split(self) -> ClassPredictor:
        split = self._units(self.everything).hold_out(self.recipe.calibration_size)
        # A row's near-copies are in the bag even when the row is not.
        is_free = self.learner.estimator is None and self.groups is None
        wants_guide = self.recipe.max_error is not None
        trained = self.learner.train(
            split.training, out_of_bag=is_free and (self.wants_tuning or wants_guide)
        )
        tuning = None
        if trained.out_of_bag is not None:
            tuning = _HeldOut(split.training, checked(trained.out_of_bag))
        elif self.wants_tuning and len(units := self._units(split.training)) >= 10 * _TUNING_FOLDS:
            tuning = self._out_of_fold(units, _TUNING_FOLDS, "Tuning")[1]
        held_out = self._asked(trained.model, split.held_out)
        return self._certified((trained.model,), split.training, held_out, tuning)

    def ready_made(self, model: Aligned | None, proba: Array | None = None) -> ClassPredictor:
        require(
            self.recipe.method == "split",
            f"The method {self.recipe.method!r} trains models, and this one is already trained. "
            "Use the method 'split'.",
        )
        if model is not None:
            proba = self._asked(model, self.everything).proba
        assert proba is not None
        warn_if_too_good(proba, self.labels)
        units = self._units(self.everything)
        # The guard is part of the certified rule, so the calibration rows must not shape it.
        needs_guard = model is not None and self.recipe.max_error is not None
        if needs_guard or (self.wants_tuning and len(units) >= _FEWEST_TO_TUNE):
            split = units.hold_out(1 - _SPARED_SHARE)
            spared = self._units(split.training).representatives
            tuning = _HeldOut(spared, proba[spared])
        else:
            split, tuning = Split(self.everything[:0], np.sort(units.representatives)), None
        held_out = _HeldOut(split.held_out, proba[split.held_out])
        return self._certified(() if model is None else (model,), split.training, held_out, tuning)

    def cross(self) -> ClassPredictor:
        units = self._units(self.everything)
        models, held_out, folds = self._out_of_fold(units, self.recipe.folds, "Training")
        calibration = CrossCalibration(self._calibrated(held_out, held_out), folds)
        guard = learn_guard(self.learner, self.everything)
        return ClassPredictor(self.recipe, models, calibration, guard=guard)

    def out_of_bag(self) -> ClassPredictor:
        if self.groups is not None:
            raise InputError(
                "The method 'oob' can't keep groups whole: a row's near-copies are in the bag "
                "even when it is not, so coverage would fail. Use the method 'split' or 'cv'."
            )
        trained = self.learner.train(self.everything, out_of_bag=True)
        assert trained.out_of_bag is not None
        held_out = _HeldOut(self.everything, checked(trained.out_of_bag))
        calibration = self._calibrated(held_out, held_out)
        guard = learn_guard(self.learner, self.everything)
        return ClassPredictor(self.recipe, (trained.model,), calibration, guard=guard)

    def _units(self, rows: Ints) -> Units:
        return Units.of(self.labels, self.groups, rows, self.random)

    def _asked(self, model: Any, rows: Ints) -> _HeldOut:
        return _HeldOut(rows, checked(model.predict_proba(self.learner.features(rows))))

    def _out_of_fold(
        self, units: Units, count: int, doing: str
    ) -> tuple[tuple[Any, ...], _HeldOut, Ints]:
        models, parts = [], []
        for fold, split in enumerate(units.folds(count), 1):
            models.append(self.learner.train(split.training, doing=f"{doing}, fold {fold}").model)
            parts.append(self._asked(models[-1], split.held_out))
        rows, proba = [part.rows for part in parts], [part.proba for part in parts]
        folds = np.repeat(np.arange(len(parts)), list(map(len, rows)))
        return tuple(models), _HeldOut(np.concatenate(rows), np.vstack(proba)), folds

    def _certified(
        self, models: tuple[Any, ...], training: Ints, held_out: _HeldOut, tuning: _HeldOut | None
    ) -> ClassPredictor:
        recipe, calibration = self.recipe, self._calibrated(held_out, tuning)
        guard = learn_guard(self.learner, training) if models else None
        if recipe.max_error is None:
            return ClassPredictor(recipe, models, calibration, guard=guard)
        names = np.array(self.classes, dtype=object)
        policy = certify(
            calibration,
            recipe.max_error,
            assurance=recipe.assurance,
            eligible=guard and guard.inspect(self.learner.features(held_out.rows)).eligible,
            tuning=(tuning.proba, names[self.labels[tuning.rows]]) if tuning else None,
        )
        return ClassPredictor(recipe, models, calibration, policy, guard)

    def _calibrated(self, held_out: _HeldOut, tuning: _HeldOut | None) -> Any:
        recipe, rows = self.recipe, held_out.rows
        score, clusters = self._score(held_out, tuning), None
        if recipe.by_class == "clustered":
            require(not score.reads_features, "by_class='clustered' can't use a distance score.")
            # Without rows to tell the classes apart, they are all one cluster.
            clusters = np.zeros(len(self.classes), np.int64)
            if tuning is not None:
                labels = self.labels[tuning.rows]
                clusters = cluster_classes(
                    true_label_scores(score, tuning.proba, labels),
                    labels,
                    len(self.classes),
                    alpha=recipe.alpha,
                    calibration_rows=len(rows),
                )
        plan = Plan(
            recipe.by_class,
            recipe.smooth,
            recipe.alpha,
            recipe.random_state,
            recipe.method,
            clusters,
        )
        calibration = build(
            held_out.proba,
            self.labels[rows],
            self.classes,
            score,
            plan,
            strata=take_strata(self.strata, rows, len(self.labels)),
            features=self.learner.features(rows) if score.reads_features else None,
        )
        return announced(calibration, recipe.alpha)

    def _score(self, held_out: _HeldOut, tuning: _HeldOut | None) -> Score:
        recipe = self.recipe
        if not self.chooses_score or tuning is None:
            return as_score("hinge" if recipe.nonconformity == "auto" else recipe.nonconformity)
        chosen = choose_score(
            tuning.proba,
            self.labels[tuning.rows],
            alpha=recipe.alpha,
            by_class=recipe.by_class,
            objective=recipe.objective,
            seed=recipe.random_state,
            calibration_rows=len(held_out.rows),
            same_rows=tuning is held_out,
        )
        return replace(chosen, tuned_on=None)  # which rows tuned it is settled here
