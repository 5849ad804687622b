"""Trying scores against each other at many levels, over repeated splits or folds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sureset.comparison.comparison import Comparison
from sureset.comparison.contenders import DISTANCES, TUNED, USUAL, Tuner, distances, read_scores
from sureset.comparison.interval_comparing import IntervalComparison, compare_intervals
from sureset.comparison.measuring import Observation, measured, profile_of
from sureset.comparison.protocol import Protocol, Run, read_levels
from sureset.comparison.running import each_run
from sureset.conformal.calibrate import Plan, build
from sureset.errors import listing, require
from sureset.estimators.classifier_fitting import ClassifierFitting
from sureset.estimators.learners import Learner, Progress, no_progress
from sureset.estimators.recipe import ClassifierRecipe, RegressorRecipe
from sureset.estimators.splitting import read_groups, take_strata
from sureset.evaluation.profile import LEVELS
from sureset.inputs.arrays import Array, Ints
from sureset.inputs.labels import check_classes, factorize
from sureset.inputs.options import check_choice
from sureset.scores.base import Score
from sureset.scores.residuals import finite


def compare(
    X: Any,
    y: Any,
    *,
    task: str = "classification",
    estimator: Any = None,
    scores: Any = None,
    alphas: Any = None,
    alpha: float | None = None,
    split: Any = None,
    seeds: Any = None,
    cv: int | str | None = None,
    calibration_size: float | None = None,
    by_class: bool | str = "auto",
    smooth: bool = False,
    objective: str = "size",
    trees: int = 300,
    groups: Any = None,
    strata: Any = None,
    on_progress: Progress = no_progress,
) -> Comparison | IntervalComparison:
    """Measure scores at several levels on rows that neither trained, tuned nor calibrated.

    Each run trains `estimator` (the built-in forest if None) once, for all scores and levels.
    `split` is the training, calibration and test shares ("60/30/10" unless given), made once for
    each of `seeds`. Or `cv` is repeats x folds ("10x10"), and `calibration_size` (0.25) of each
    fold's other rows calibrate. `alpha` is the level among `alphas` that is described in full.

    `scores` is a list, or a dict by name, of anything that `nonconformity` takes, and of
    "hcs_sweep" and "hcs_bayes" (HCS with tuned weights), "knn_distance", "embedding_distance"
    and "single_mean_distance".
    `objective` is what tuning aims for, and what the scores are judged by. With
    `task="regression"` they are regression scores, judged by their interval score.

    >>> from sklearn.datasets import load_iris
    >>> result = compare(*load_iris(return_X_y=True), scores=["hinge", "aps"], trees=10)
    >>> result.to_frame().shape[0], list(result.profiles)
    (18, ['hinge', 'aps'])
    """
    protocol = Protocol.read(split=split, seeds=seeds, cv=cv, calibration_size=calibration_size)
    levels, alpha = read_levels(alphas, alpha, LEVELS)
    check_choice(task, "task", ("classification", "regression"))
    if task == "regression":
        require(
            (by_class, smooth, objective) == ("auto", False, "size"),
            "by_class, smooth and objective don't apply to regression. Leave them out.",
        )
        settings = RegressorRecipe(alpha=alpha, trees=trees)
        learner = _trainable(Learner(estimator, X, finite(y, "y"), None, settings))
        return compare_intervals(learner, scores, levels, protocol, groups, strata, on_progress)
    recipe = ClassifierRecipe(
        alpha=alpha, by_class=by_class, smooth=smooth, objective=objective, trees=trees
    )
    named = read_scores(USUAL if scores is None else scores)
    for score in named.values():
        is_distance = score in DISTANCES if isinstance(score, str) else score.reads_features
        recipe.require_clusterable(is_distance=is_distance)
    labels, classes = factorize(y, "y")
    require(
        len(classes) > 1,
        f"y has {len(classes)} class ({listing(classes)}), and at least two are needed.",
    )
    require(
        estimator is None or hasattr(estimator, "predict_proba"),
        f"estimator must be a classifier with predict_proba, and {estimator!r} has none.",
    )
    learner = _trainable(Learner(estimator, X, labels, check_classes(classes), recipe))
    everything = np.arange(len(labels))
    study = _Study(
        learner,
        recipe,
        named,
        levels,
        read_groups(groups, len(labels)),
        take_strata(strata, everything, len(labels)),
    )
    runs = each_run(study.run, protocol.runs(labels, study.groups), len(protocol), on_progress)
    tested = {key: [run[key] for run in runs] for key in runs[0]}
    return Comparison(
        rows=len(labels),
        class_names=classes,
        protocol=protocol,
        alpha=alpha,
        by_class=by_class,
        smooth=bool(smooth),
        objective=objective,
        measurements=tuple(measured(*key, tests, objective) for key, tests in tested.items()),
        profiles={
            name: profile_of(classes, {level: tested[name, level] for level in levels})
            for name in named
        },
    )


def _trainable(learner: Learner) -> Learner:
    require(
        not learner.is_frozen,
        "compare trains a model in each run, and this one is frozen. Pass it without the "
        "FrozenEstimator, or give its probabilities to sureset.tune.",
    )
    return learner


@dataclass(frozen=True)
class _Study:
    """Everything that a run needs, so that it can be sent to another process."""

    learner: Learner
    recipe: ClassifierRecipe
    scores: dict[str, Score | str]
    alphas: tuple[float, ...]
    groups: Ints | None
    strata: Array | None

    def run(self, run: Run) -> dict[tuple[str, float], Observation]:
        learner = replace(self.learner, recipe=replace(self.recipe, random_state=run.seed))
        fitting = ClassifierFitting(learner, self.groups, None)
        # With two classes, every score that a search tries ranks the rows alike.
        searches = len(fitting.classes) > 2 and any(s in TUNED for s in self.scores.values())
        wants_tuning = searches or self.recipe.by_class == "clustered"
        model, tuning = fitting.trained_on(run.training, wants_tuning)
        proba = [fitting.asked(model, rows).proba for rows in (run.calibration, run.test)]
        tuner = Tuner(tuning, run, self.recipe)
        return {
            (name, alpha): tested
            for name, given in self.scores.items()
            for alpha, tested in zip(
                self.alphas, self._tests(given, proba, fitting, tuner), strict=True
            )
        }

    def _tests(
        self, given: Score | str, inputs: Any, fitting: ClassifierFitting, tuner: Tuner
    ) -> Iterator[Observation]:
        """One score at each level. `inputs` are the calibration and test rows' probabilities."""
        learner, recipe, run = self.learner, self.recipe, tuner.run
        score = None if isinstance(given, str) else given
        if isinstance(given, str) and given in DISTANCES:
            inputs = distances(given, learner, run)
        calibrating, testing = (
            {
                "strata": None if self.strata is None else self.strata[rows],
                "features": learner.features(rows) if score and score.reads_features else None,
            }
            for rows in (run.calibration, run.test)
        )
        labels, choice = learner.target[run.calibration], None
        for alpha in self.alphas:
            if given in TUNED:
                score = tuner.score(str(given), alpha)
                choice = repr(score)
            clusters = fitting.clusters(score, tuner.tuning, alpha, len(labels))
            plan = Plan(recipe.by_class, recipe.smooth, alpha, run.seed, clusters=clusters)
            cal = build(inputs[0], labels, fitting.classes, score, plan, **calibrating)
            batch = {"proba": inputs[1], "row_ids": run.test, **testing}
            yield Observation.of(cal, alpha, batch, learner.target[run.test], choice)
