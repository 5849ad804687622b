"""Trying scores against each other at many levels, over repeated splits or folds."""

from typing import Any

from sureset.comparison.contenders import SetStudy
from sureset.comparison.intervals import IntervalComparison, IntervalStudy
from sureset.comparison.protocol import Protocol, each_run, read_levels
from sureset.comparison.sets import Comparison
from sureset.comparison.study import Study
from sureset.errors import require
from sureset.estimators.copies import kinship_of
from sureset.estimators.labelled import Labelled
from sureset.estimators.recipe import Recipe
from sureset.estimators.splitting import Kinship
from sureset.evaluation.profile import LEVELS
from sureset.inputs.options import check_choice
from sureset.models.base import Progress, no_progress
from sureset.models.own import built_in_name, learner_for

_STUDIES: dict[str, type[Study]] = {"classification": SetStudy, "regression": IntervalStudy}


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
    find_copies: bool = True,
    on_progress: Progress = no_progress,
) -> Comparison | IntervalComparison:
    """Measure scores at several levels on rows that neither trained, tuned nor calibrated.

    Each run trains `estimator` (the built-in forest if None) once, for all scores and levels.
    `split` is the training, calibration and test shares ("60/30/10" unless given), made once for
    each of `seeds`. Or `cv` is repeats x folds ("10x10"), and `calibration_size` (0.25) of each
    fold's other rows calibrate. `alpha` is the level among `alphas` that is described in full.
    Copies of a row stay in one part, unless `find_copies` is False, as in the papers.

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
    check_choice(task, "task", _STUDIES)
    recipe = Recipe(
        task=task,
        model=built_in_name("forest" if estimator is None else estimator),
        alpha=alpha,
        by_class=by_class,
        smooth=smooth,
        objective=objective,
        trees=trees,
    )
    kind = _STUDIES[task]
    named, calibrator = kind.read_scores(scores, recipe), kind.calibrator(recipe)
    learner = learner_for(recipe.model or estimator, calibrator.needs)
    require(
        not learner.is_trained,
        "compare trains a model in each run, and this one is frozen. Pass it without the "
        "FrozenEstimator, or give its probabilities to sureset.tune.",
    )
    table = Labelled.of(learner, X, calibrator.target(y), groups=groups, strata=strata)
    kinship = kinship_of(table) if find_copies else Kinship(table.groups)
    study = kind(recipe, table, kinship, named, levels)
    plan = protocol.runs(study.balanced, study.kinship)
    runs = each_run(study.run, plan, len(protocol), len(table), on_progress)
    results = {key: [run[key] for run in runs] for key in runs[0]}
    comparison: Comparison | IntervalComparison = study.comparison(results, protocol)
    return comparison
