"""Fitting a classifier: which rows train, which tune and which calibrate."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sureset.certification.certify import certify
from sureset.conformal.calibrate import Plan, announced, build, true_label_scores, warn_if_too_good
from sureset.conformal.cross import CrossCalibration
from sureset.conformal.pools import cluster_classes
from sureset.errors import listing, require, warn
from sureset.estimators.classifying import ClassPredictor
from sureset.estimators.fitting import Fitting
from sureset.estimators.guarding import learn_guard
from sureset.estimators.learners import Aligned, Learner, Progress, no_progress
from sureset.estimators.recipe import ClassifierRecipe
from sureset.estimators.splitting import take_strata
from sureset.inputs.arrays import Array, Ints
from sureset.inputs.labels import Label, check_classes, encode, factorize
from sureset.inputs.probabilities import checked
from sureset.scores.base import Score
from sureset.scores.lookup import as_score
from sureset.tuning.sweep import choose_score

# A ready-made model has no training rows to spare, so tuning costs it calibration rows.
_FEWEST_TO_SPARE = 1_000


@dataclass(frozen=True)
class HeldOut:
    """Checked probabilities for rows, from models that never saw them."""

    rows: Ints
    proba: Array
    labels: Ints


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
    fitting = ClassifierFitting(learner, groups, strata)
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
    return ClassifierFitting(learner, groups, strata).ready_made(None, proba)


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


class ClassifierFitting(Fitting):
    recipe: ClassifierRecipe

    def __init__(self, learner: Learner, groups: Any, strata: Any) -> None:
        super().__init__(learner, learner.target, groups, strata)
        self.labels, self.classes = learner.target, check_classes(learner.classes)
        # With two classes, every score that the search tries ranks the rows alike.
        self.chooses_score = self.recipe.nonconformity == "auto" and len(self.classes) > 2
        self.wants_tuning = self.chooses_score or self.recipe.by_class == "clustered"

    def split(self) -> ClassPredictor:
        split = self.units(self.everything).hold_out(self.recipe.calibration_size)
        model, tuning = self.trained_on(split.training, self.wants_tuning)
        return self._certified((model,), split.training, self.asked(model, split.held_out), tuning)

    def trained_on(self, training: Ints, wants_tuning: bool) -> tuple[Any, HeldOut | None]:
        """A model, with probabilities to tune on where they are wanted and can be had."""
        is_useful = wants_tuning or self.recipe.max_error is not None
        trained = self.learner.train(training, out_of_bag=self.has_free_tuning_rows and is_useful)
        if trained.out_of_bag is not None:
            return trained.model, self._held_out(training, checked(trained.out_of_bag))
        splits = self.tuning_folds(training) if wants_tuning else []
        return trained.model, self._out_of_fold(splits, "Tuning")[1] if splits else None

    def ready_made(self, model: Aligned | None, proba: Array | None = None) -> ClassPredictor:
        # The guard is part of the certified rule, so the calibration rows must not shape it.
        needs_guard = model is not None and self.recipe.max_error is not None
        can_tune = self.wants_tuning and len(self.units(self.everything)) >= _FEWEST_TO_SPARE
        split = self.spare(needs_guard or can_tune)
        proba = self.asked(model, self.everything).proba if proba is None else proba
        warn_if_too_good(proba, self.labels)
        spared = self.units(split.training).representatives
        tuning = self._held_out(spared, proba[spared]) if len(spared) else None
        held_out = self._held_out(split.held_out, proba[split.held_out])
        return self._certified((model,) if model else (), split.training, held_out, tuning)

    def cross(self) -> ClassPredictor:
        splits = self.units(self.everything).folds(self.recipe.folds)
        models, held_out, folds = self._out_of_fold(splits, "Training")
        calibration = CrossCalibration(self._calibrated(held_out, held_out), folds)
        guard = learn_guard(self.learner, self.everything)
        return ClassPredictor(self.recipe, models, calibration, guard=guard)

    def out_of_bag(self) -> ClassPredictor:
        self.refuse_groups()
        trained = self.learner.train(self.everything, out_of_bag=True)
        assert trained.out_of_bag is not None
        held_out = self._held_out(self.everything, checked(trained.out_of_bag))
        return self._certified((trained.model,), self.everything, held_out, held_out)

    def asked(self, model: Any, rows: Ints) -> HeldOut:
        return self._held_out(rows, checked(model.predict_proba(self.learner.features(rows))))

    def _held_out(self, rows: Ints, proba: Array) -> HeldOut:
        return HeldOut(rows, proba, self.labels[rows])

    def _out_of_fold(self, splits: Any, doing: str) -> tuple[tuple[Any, ...], HeldOut, Ints]:
        trained, rows, folds = self.train_folds(splits, doing)
        models = tuple(fold.model for fold in trained)
        parts = [self.asked(model, rows[folds == at]).proba for at, model in enumerate(models)]
        return models, self._held_out(rows, np.vstack(parts)), folds

    def _certified(
        self, models: tuple[Any, ...], training: Ints, held_out: HeldOut, tuning: HeldOut | None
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
            eligible=self.eligible(guard, held_out.rows),
            tuning=(tuning.proba, names[tuning.labels]) if tuning else None,
        )
        return ClassPredictor(recipe, models, calibration, policy, guard)

    def _calibrated(self, held_out: HeldOut, tuning: HeldOut | None) -> Any:
        recipe, rows = self.recipe, held_out.rows
        score = self._score(held_out, tuning)
        plan = Plan(
            recipe.by_class,
            recipe.smooth,
            recipe.alpha,
            recipe.random_state,
            recipe.method,
            self.clusters(score, tuning, recipe.alpha, len(rows)),
        )
        calibration = build(
            held_out.proba,
            held_out.labels,
            self.classes,
            score,
            plan,
            strata=take_strata(self.strata, rows, len(self.labels)),
            features=self.learner.as_given(rows) if score.reads_features else None,
        )
        return announced(calibration, recipe.alpha)

    def clusters(
        self, score: Score | None, tuning: HeldOut | None, alpha: float, calibration_rows: int
    ) -> Ints | None:
        """Each class's cluster, if the recipe asks for clusters."""
        if self.recipe.by_class != "clustered":
            return None
        assert score is not None  # only a distance comes without one, and the recipe refuses those
        if tuning is None:  # no rows tell the classes apart
            return np.zeros(len(self.classes), np.int64)
        own, classes = true_label_scores(score, tuning.proba, tuning.labels), len(self.classes)
        return cluster_classes(
            own, tuning.labels, classes, alpha=alpha, calibration_rows=calibration_rows
        )

    def _score(self, held_out: HeldOut, tuning: HeldOut | None) -> Score:
        recipe = self.recipe
        if recipe.nonconformity != "auto":
            return as_score(recipe.nonconformity)
        if not self.chooses_score or tuning is None:
            # The gap turns each of hinge's empty sets into a singleton.
            return as_score("gap" if recipe.objective == "singletons" else "hinge")
        chosen = choose_score(
            tuning.proba,
            tuning.labels,
            alpha=recipe.alpha,
            by_class=recipe.by_class,
            objective=recipe.objective,
            seed=recipe.random_state,
            calibration_rows=len(held_out.rows),
            same_rows=tuning is held_out,
            smooth=recipe.smooth,
        )
        return replace(chosen, tuned_on=None)  # which rows tuned it is settled here
