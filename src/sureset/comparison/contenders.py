"""The scores that `compare` can try, and how each is made ready from a run's training rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from sureset.comparison.protocol import Run
from sureset.errors import require
from sureset.estimators.classifier_fitting import HeldOut
from sureset.estimators.learners import Learner
from sureset.estimators.recipe import ClassifierRecipe
from sureset.features.encoding import Encoding
from sureset.inputs.arrays import Array, Floats
from sureset.inputs.columns import as_columns
from sureset.inputs.options import check_choice
from sureset.scores import EmbeddingDistance, KnnDistance
from sureset.scores.base import BY_NAME, Score
from sureset.scores.lookup import as_score
from sureset.tuning.sweep import choose_score
from sureset.tuning.tune import tune

USUAL = ("auto", "hinge", "margin", "hcs", "aps")
TUNED = ("auto", "hcs_sweep", "hcs_bayes")
DISTANCES: dict[str, Any] = {
    "knn_distance": KnnDistance.fit,
    "embedding_distance": EmbeddingDistance.fit,
    "single_mean_distance": partial(EmbeddingDistance.fit, single_mean=True),
}


def read_scores(scores: Any) -> dict[str, Score | str]:
    """Each score by its name. One that depends on the training rows stays a name for now.

    >>> read_scores("hinge, auto")
    {'hinge': Hinge(), 'auto': 'auto'}
    """
    if isinstance(scores, str):
        scores = [name.strip() for name in scores.split(",")]
    if isinstance(scores, Mapping):
        named = {str(name): _read_score(score) for name, score in scores.items()}
    else:
        named = {}
        for given in scores if np.iterable(scores) else [scores]:
            score = _read_score(given)
            name = given if isinstance(given, str) else repr(score)
            require(name not in named, f"Two scores are called {name}. Drop one, or give a dict.")
            named[name] = score
    require(named, "scores must hold at least one score.")
    return named


def _read_score(score: Any) -> Score | str:
    if isinstance(score, str):
        check_choice(score, "A score", [*TUNED, *BY_NAME, *DISTANCES])
    return score if isinstance(score, str) and score not in BY_NAME else as_score(score)


@dataclass(frozen=True)
class Tuner:
    """Chooses scores from training rows' out-of-bag or out-of-fold probabilities, if any."""

    tuning: HeldOut | None
    run: Run
    recipe: ClassifierRecipe

    def score(self, name: str, alpha: float) -> Score:
        recipe = self.recipe
        if self.tuning is None:
            return as_score("hinge" if name == "auto" else "hcs")
        if name == "hcs_bayes":
            return self._searched
        return choose_score(
            self.tuning.proba,
            self.tuning.labels,
            alpha=alpha,
            by_class=recipe.by_class,
            objective=recipe.objective,
            seed=self.run.seed,
            calibration_rows=len(self.run.calibration),
            same_rows=False,
            family="auto" if name == "auto" else "hcs",
            smooth=recipe.smooth,
        )

    @cached_property
    def _searched(self) -> Score:
        """The search is slow, so the weights that it finds at the main level serve every level."""
        assert self.tuning is not None
        found = tune(
            self.tuning.proba,
            self.tuning.labels,
            classes=range(self.tuning.proba.shape[1]),
            alpha=self.recipe.alpha,
            by_class=self.recipe.by_class,
            objective=self.recipe.objective,
            search="bayes",
            seed=self.run.seed,
        ).nonconformity
        return replace(found, tuned_on=None)


def distances(name: str, learner: Learner, run: Run) -> tuple[Floats, Floats]:
    """The calibration and the test rows' distances to each class of the training rows."""
    assert learner.classes is not None
    parts = [
        as_columns(learner.features(rows)) for rows in (run.training, run.calibration, run.test)
    ]
    encoding = Encoding.learn(parts[0])
    training, calibration, test = _standardised(*map(encoding.encode, parts))
    labels, classes = learner.target[run.training], range(len(learner.classes))
    score = DISTANCES[name](training, labels).calibrated_on(None, labels, classes, None)

    def to_each_class(points: Floats) -> Any:
        return score.compute(np.empty((len(points), len(classes))), None, points)

    return to_each_class(calibration), to_each_class(test)


def _standardised(training: Array, *others: Array) -> list[Floats]:
    """In units of the training rows' deviation, with each blank at the training rows' mean."""
    filled = np.maximum(np.count_nonzero(~np.isnan(training), axis=0), 1)
    mean = np.nansum(training, axis=0, dtype=np.float64) / filled
    deviation = np.sqrt(np.nansum((training - mean) ** 2, axis=0) / filled)
    deviation[deviation == 0] = 1
    return [np.nan_to_num((part - mean) / deviation) for part in (training, *others)]
