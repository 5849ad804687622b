"""The scores that `compare` can try, and how each is made ready from a run's training rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from sureset._base.columns import as_columns
from sureset._base.errors import require
from sureset._base.inputs import Array, Floats, Ints, check_choice
from sureset.conformal.calibrate import CalibrationSettings, build_calibration
from sureset.conformal.regions import RowContext
from sureset.conformal.tuning.tune import tune
from sureset.data.schema.encoding import Encoding
from sureset.pipeline.comparison.protocol import Experiment
from sureset.pipeline.comparison.sets import Comparison
from sureset.pipeline.comparison.study import (
    Observation,
    ScoreAndLevel,
    Study,
    listed_scores,
    measured,
    pooled_profile,
)
from sureset.pipeline.fitting.calibrator import Calibrator
from sureset.pipeline.fitting.classification import ClassCalibrator, classes_of, require_clusterable
from sureset.pipeline.fitting.fit import Stage
from sureset.pipeline.fitting.labelled import HeldOut, LabelledRows
from sureset.pipeline.recipe import Recipe
from sureset.scores import EmbeddingDistance, KnnDistance
from sureset.scores.base import BY_NAME, Score, as_score

USUAL = ("auto", "hinge", "margin", "hcs", "aps")
TUNED = ("auto", "hcs_sweep", "hcs_bayes")
DISTANCES: dict[str, Callable[[Floats, Ints], Score]] = {
    "knn_distance": KnnDistance.fit,
    "embedding_distance": EmbeddingDistance.fit,
    "single_mean_distance": partial(EmbeddingDistance.fit, single_mean=True),
}


def _named(scores: Mapping[object, object] | list[object]) -> dict[str, Score | str]:
    if isinstance(scores, Mapping):
        return {str(name): _read_score(score) for name, score in scores.items()}
    named: dict[str, Score | str] = {}
    for given in scores:
        score = _read_score(given)
        name = given if isinstance(given, str) else repr(score)
        require(name not in named, f"Two scores are called {name}. Drop one, or give a dict.")
        named[name] = score
    return named


def _read_score(score: object) -> Score | str:
    """A score that depends on the training rows stays a name for now."""
    if isinstance(score, str):
        check_choice(score, "A score", [*TUNED, *BY_NAME, *DISTANCES])
    return score if isinstance(score, str) and score not in BY_NAME else as_score(score)


class SetStudy(Study[Score | str, Observation]):
    @staticmethod
    def read_scores(scores: object, recipe: Recipe) -> dict[str, Score | str]:
        named = _named(listed_scores(USUAL if scores is None else scores))
        for score in named.values():
            is_distance = score in DISTANCES if isinstance(score, str) else score.reads_features
            require_clusterable(recipe, is_distance=is_distance)
        return named

    @property
    def balanced(self) -> Ints:
        return self.table.target.values

    def wants_tuning(self, task: Calibrator) -> bool:
        searches = any(score in TUNED for score in self.scores.values())
        return self.recipe.by_class == "clustered" or (searches and super().wants_tuning(task))

    def tests(
        self, score: Score | str, task: Calibrator, stage: Stage, test: HeldOut
    ) -> Iterator[Observation]:
        assert isinstance(task, ClassCalibrator)
        recipe, known, classes = task.recipe, stage.held_out, classes_of(self.table)
        ready = None if isinstance(score, str) else score
        calibrating, testing = known.proba, test.proba
        if isinstance(score, str) and score in DISTANCES:
            calibrating, testing = distances(
                score, self.table, stage.training, known.rows, test.rows
            )
        features, test_features = (
            self.table.features(part.rows) if ready and ready.reads_features else None
            for part in (known, test)
        )
        context = RowContext(test.strata, ids=test.rows, features=test_features)
        for alpha in self.alphas:
            # The Bayesian search is slow, so its weights for the main level serve every level.
            if score in TUNED and not (score == "hcs_bayes" and ready):
                ready = _tuned(str(score), task, stage, alpha)
            clusters = task.clusters(ready, known, stage.tuning, alpha)
            plan = CalibrationSettings(
                recipe.by_class, recipe.smooth, alpha, recipe.random_state, clusters=clusters
            )
            cal = build_calibration(
                calibrating, known.y, classes, ready, plan, strata=known.strata, features=features
            )
            choice = repr(ready) if score in TUNED else None
            yield Observation.of(cal, alpha, testing, context, test.y, choice)

    def comparison(
        self, results: Mapping[ScoreAndLevel, list[Observation]], protocol: Experiment
    ) -> Comparison:
        recipe, classes = self.recipe, classes_of(self.table)
        return Comparison(
            rows=len(self.table),
            class_names=classes,
            protocol=protocol,
            alpha=recipe.alpha,
            by_class=recipe.by_class,
            smooth=bool(recipe.smooth),
            objective=recipe.objective,
            measurements=tuple(
                measured(*key, tests, recipe.objective) for key, tests in results.items()
            ),
            profiles={
                name: pooled_profile(results[name, level] for level in self.alphas)
                for name in self.scores
            },
        )


def _tuned(name: str, task: ClassCalibrator, stage: Stage, alpha: float) -> Score:
    """A score chosen from the training rows' out-of-bag or out-of-fold probabilities, if any."""
    recipe, tuning = task.recipe, stage.tuning
    if tuning is None:
        return as_score("hinge" if name == "auto" else "hcs")
    if name != "hcs_bayes":
        return task.tuned(stage.held_out, tuning, alpha, "auto" if name == "auto" else "hcs")
    found = tune(
        tuning.proba,
        tuning.y,
        classes=range(tuning.proba.shape[1]),
        alpha=recipe.alpha,
        by_class=recipe.by_class,
        objective=recipe.objective,
        search="bayes",
        seed=recipe.random_state,
    ).nonconformity
    return replace(found, tuned_on=None)


def distances(name: str, table: LabelledRows, *rows: Ints) -> tuple[Floats, Floats]:
    """The calibration and the test rows' distances to each class of the training rows."""
    parts = [as_columns(table.features(part)) for part in rows]
    encoding = Encoding.learn(parts[0])
    training, calibration, test = _standardised(*map(encoding.encode, parts))
    labels, classes = table.target.values[rows[0]], range(len(classes_of(table)))
    score = DISTANCES[name](training, labels).calibrated_on(
        np.empty((0, len(classes))), labels, classes, None
    )

    def to_each_class(points: Floats) -> Floats:
        return score.compute(np.empty((len(points), len(classes))), None, points)

    return to_each_class(calibration), to_each_class(test)


def _standardised(training: Array, *others: Array) -> list[Floats]:
    """In units of the training rows' deviation, with each blank at the training rows' mean."""
    filled = np.maximum(np.count_nonzero(~np.isnan(training), axis=0), 1)
    mean = np.nansum(training, axis=0, dtype=np.float64) / filled
    deviation = np.sqrt(np.nansum((training - mean) ** 2, axis=0) / filled)
    deviation[deviation == 0] = 1
    return [np.nan_to_num((part - mean) / deviation) for part in (training, *others)]
