"""From held-out probabilities or confidences to a calibration: for classes, labels or answers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sureset._base.errors import listing, require, warn
from sureset._base.inputs import Array, Bools, Ints, TableLike, check_choice
from sureset._base.labels import Label, check_classes, encode, factorize
from sureset._base.multilabel import labels_in, true_labels
from sureset._base.probabilities import as_probabilities
from sureset.certification.tasks.answers import AnswerCalibration, read_correct
from sureset.conformal.calibrate import (
    CalibrationSettings,
    build_calibration,
    require_class_order,
    true_label_scores,
    warn_if_too_good,
    with_warnings,
)
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration
from sureset.conformal.label_sets import LabelSets
from sureset.conformal.multilabel import MultilabelCalibration, calibrate_multilabel
from sureset.conformal.pools import cluster_classes
from sureset.conformal.regions import Regions
from sureset.conformal.tuning.sweep import choose_score
from sureset.conformal.weights import refuse_weights
from sureset.models.base import Output, Target, as_matrix
from sureset.pipeline.fitting.calibrator import Calibrator, CoveragePromises
from sureset.pipeline.fitting.labelled import HeldOut, LabelledRows
from sureset.pipeline.predictor import AnyCalibration
from sureset.pipeline.recipe import Recipe
from sureset.scores.base import BY_NAME, Score, as_score


class ClassCalibrator(Calibrator):
    settings = ("by_class", "every_class", "clustered", "smooth", "objective", "logits", "weights")

    def __init__(self, recipe: Recipe) -> None:
        if isinstance(recipe.nonconformity, str):
            check_choice(recipe.nonconformity, "nonconformity", ["auto", *BY_NAME])
        else:
            score = as_score(recipe.nonconformity)
            recipe = replace(recipe, nonconformity=score)
            require(
                recipe.method == "split" or not score.reads_features,
                "A distance score needs reference rows apart from the calibration rows, so it "
                "needs the method 'split'.",
            )
            require_clusterable(recipe, is_distance=score.reads_features)
        super().__init__(recipe)

    def target(self, y: TableLike, classes: Sequence[Label] | None = None) -> Target:
        if classes is not None:
            return _in_models_terms(y, check_classes(classes))
        labels, names = factorize(y, "y")
        require(
            len(names) > 1,
            f"y has {len(names)} class ({listing(names)}), and at least two are needed.",
        )
        return Target(labels, check_classes(names))

    def outcomes(self, target: Target) -> Array:
        return np.array(target.classes, dtype=object)[target.values]

    def checked(self, output: Output) -> Array:
        return as_probabilities(as_matrix(output), self.recipe.logits)

    def wants_tuning(self, table: LabelledRows) -> bool:
        return self._chooses_score(table) or self.recipe.by_class == "clustered"

    def check_held_out(self, held_out: HeldOut) -> None:
        require_class_order(held_out.proba, held_out.y, classes_of(held_out.table))
        warn_if_too_good(held_out.proba, held_out.y)

    def calibration(
        self, held_out: HeldOut, tuning: HeldOut | None
    ) -> Calibration | CrossCalibration:
        if (is_unknown := held_out.y < 0).any():
            known = self.calibration(held_out.take(~is_unknown), tuning)
            assert isinstance(known, Calibration)
            return _with_unknown(known, held_out.take(is_unknown))
        recipe, table, score = self.recipe, held_out.table, self._score(held_out, tuning)
        plan = CalibrationSettings(
            recipe.by_class,
            recipe.smooth,
            recipe.alpha,
            recipe.random_state,
            recipe.method,
            self.clusters(score, held_out, tuning, recipe.alpha),
            recipe.logits,
        )
        calibration = build_calibration(
            held_out.proba,
            held_out.y,
            classes_of(table),
            score,
            plan,
            strata=held_out.strata,
            weights=held_out.weights,
            features=table.as_given(held_out.rows) if score.reads_features else None,
        )
        calibration, folds = with_warnings(calibration, recipe.alpha), held_out.folds
        return calibration if folds is None else CrossCalibration(calibration, folds)

    def coverage_promises(
        self, calibration: AnyCalibration, calibration_rows: int, later: HeldOut
    ) -> CoveragePromises:
        assert isinstance(calibration, Calibration)
        names, rows = calibration.class_names, calibration.class_rows
        promised = np.flatnonzero(calibration._promise(self.recipe.alpha).has_own_coverage)
        by_class = {f" of {names[at]!r}": (later.y == at, int(rows[at])) for at in promised}
        return super().coverage_promises(calibration, calibration_rows, later) | by_class

    def clusters(
        self, score: Score | None, held_out: HeldOut, tuning: HeldOut | None, alpha: float
    ) -> Ints | None:
        """Each class's cluster, if the recipe asks for clusters."""
        if self.recipe.by_class != "clustered":
            return None
        assert score is not None  # only a distance comes without one, and those are refused
        classes = len(classes_of(held_out.table))
        if tuning is None:  # no rows tell the classes apart
            return np.zeros(classes, np.int64)
        scores = true_label_scores(score, tuning.proba, tuning.y)
        return cluster_classes(
            scores, tuning.y, classes, alpha=alpha, calibration_rows=len(held_out)
        )

    def tuned(
        self, held_out: HeldOut, tuning: HeldOut, alpha: float, family: str = "auto"
    ) -> Score:
        chosen = choose_score(
            tuning.proba,
            tuning.y,
            alpha=alpha,
            by_class=self.recipe.by_class,
            objective=self.recipe.objective,
            seed=self.recipe.random_state,
            calibration_rows=len(held_out),
            same_rows=tuning is held_out,
            family=family,
            smooth=self.recipe.smooth,
        )
        return replace(chosen, tuned_on=None)  # the fit has settled which rows tune

    def _chooses_score(self, table: LabelledRows) -> bool:
        # With two classes, every score that the search tries ranks the rows alike.
        return self.recipe.nonconformity == "auto" and len(classes_of(table)) > 2

    def _score(self, held_out: HeldOut, tuning: HeldOut | None) -> Score:
        if self.recipe.nonconformity != "auto":
            return as_score(self.recipe.nonconformity)
        recipe, wants_singletons = self.recipe, self.recipe.objective == "singletons"
        # Two classes are not worth training again for, and a rule fills its own rows' empty sets.
        may_be_empty = not (wants_singletons or recipe.certifies)
        if tuning is None or not (self._chooses_score(held_out.table) or may_be_empty):
            # The gap turns each of hinge's empty sets into a singleton.
            return as_score("gap" if wants_singletons else "hinge")
        return self.tuned(held_out, tuning, recipe.alpha)


def classes_of(table: LabelledRows) -> tuple[Label, ...]:
    assert table.target.classes is not None
    return table.target.classes


def require_clusterable(recipe: Recipe, *, is_distance: bool) -> None:
    require(
        recipe.by_class != "clustered" or not is_distance,
        "by_class='clustered' can't use a distance score.",
    )


def _with_unknown(calibration: Calibration, rows: HeldOut) -> Calibration:
    names, strata = calibration.stratum_names, np.zeros(len(rows), np.int64)
    if rows.strata is not None:
        strata = encode(rows.strata, names, "strata")[0] % (len(names) + 1)
    return replace(calibration, unknown_proba=rows.proba.astype(np.float32), unknown_strata=strata)


def _in_models_terms(y: TableLike, names: tuple[Label, ...]) -> Target:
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
    return Target(labels, names)


class LabelCalibrator(Calibrator):
    settings = ("by_class", "every_class")

    def __init__(self, recipe: Recipe) -> None:
        require(recipe.method == "split", "Multi-label data takes only the method 'split'.")
        super().__init__(recipe)

    def target(self, y: TableLike, classes: Sequence[Label] | None = None) -> Target:
        classes = classes or labels_in(y) or ()
        return Target(true_labels(y, classes), tuple(classes))

    def calibration(self, held_out: HeldOut, tuning: HeldOut | None) -> MultilabelCalibration:
        refuse_weights(held_out.weights, "A multi-label promise")
        recipe = self.recipe
        return calibrate_multilabel(
            held_out.proba,
            held_out.y,
            labels=held_out.table.target.classes,
            nonconformity=as_score(
                "gap" if recipe.nonconformity == "auto" else recipe.nonconformity
            ),
            by_class=recipe.by_class,
            strata=held_out.strata,
            alpha=recipe.alpha,
        )

    def covered(self, regions: Regions, y: Array) -> Bools:
        """One true label of each row, drawn at random, is missed as often as the sets promise."""
        assert isinstance(regions, LabelSets)
        drawn = (np.random.default_rng(0).random(y.shape) * y).argmax(axis=1)
        return np.asarray(regions.mask[np.arange(len(y)), drawn])

    def coverage_promises(
        self, calibration: AnyCalibration, calibration_rows: int, later: HeldOut
    ) -> CoveragePromises:
        has_labels = np.asarray(later.y.any(axis=1))
        return {"": (has_labels, round(calibration_rows * has_labels.mean()))}


class AnswerCalibrator(Calibrator):
    """Answers have no sets, so a rule is all that there is to make."""

    settings = ("confidence",)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe.certifying())

    def target(self, y: TableLike, classes: Sequence[Label] | None = None) -> Target:
        return Target(read_correct(y))

    def calibration(self, held_out: HeldOut, tuning: HeldOut | None) -> AnswerCalibration:
        return AnswerCalibration.of(held_out.proba, held_out.y, held_out.strata)
