"""Trying scores against each other at many levels, over repeated splits or folds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

from numpy.typing import ArrayLike

from sureset._base.errors import require
from sureset._base.inputs import (
    Array,
    BuiltIn,
    ByClass,
    Classifier,
    Objective,
    Regressor,
    TableLike,
    check_choice,
)
from sureset.evaluation.profile import LEVELS
from sureset.models.base import Progress, no_progress
from sureset.models.own import built_in_name, learner_for
from sureset.pipeline.comparison.contenders import SetStudy
from sureset.pipeline.comparison.intervals import IntervalComparison, IntervalStudy
from sureset.pipeline.comparison.protocol import Experiment, read_levels
from sureset.pipeline.comparison.sets import Comparison
from sureset.pipeline.comparison.study import Study
from sureset.pipeline.fitting.calibrator import calibrator_for
from sureset.pipeline.fitting.duplicates import duplicate_groups
from sureset.pipeline.fitting.screening import screened_rows
from sureset.pipeline.fitting.splitting import DuplicateGroups
from sureset.pipeline.recipe import Recipe
from sureset.scores.base import Score
from sureset.scores.residuals import Residual

_STUDIES: dict[str, type[Study[Any, Any]]] = {
    "classification": SetStudy,
    "regression": IntervalStudy,
}
AnyScore = str | Score | Residual | Callable[[Array], Array]


class _ComparisonOptions(TypedDict, total=False):
    estimator: Classifier | Regressor | BuiltIn | None
    scores: Sequence[AnyScore] | Mapping[str, AnyScore] | None
    alphas: ArrayLike | None
    alpha: float | None
    split: str | Sequence[float] | None
    seeds: ArrayLike | None
    cv: int | str | None
    calibration_size: float | None
    by_class: ByClass
    smooth: bool
    objective: Objective
    trees: int
    groups: ArrayLike | None
    strata: ArrayLike | None
    keep: Sequence[str | int] | None
    find_copies: bool
    on_progress: Progress


@overload
def compare(
    X: TableLike,
    y: ArrayLike,
    *,
    task: Literal["classification"] = ...,
    **options: Unpack[_ComparisonOptions],
) -> Comparison: ...
@overload
def compare(
    X: TableLike,
    y: ArrayLike,
    *,
    task: Literal["regression"],
    **options: Unpack[_ComparisonOptions],
) -> IntervalComparison: ...
def compare(
    X: TableLike,
    y: ArrayLike,
    *,
    task: Literal["classification", "regression"] = "classification",
    estimator: Classifier | Regressor | BuiltIn | None = None,
    scores: Sequence[AnyScore] | Mapping[str, AnyScore] | None = None,
    alphas: ArrayLike | None = None,
    alpha: float | None = None,
    split: str | Sequence[float] | None = None,
    seeds: ArrayLike | None = None,
    cv: int | str | None = None,
    calibration_size: float | None = None,
    by_class: ByClass = "auto",
    smooth: bool = False,
    objective: Objective = "size",
    trees: int = 300,
    groups: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    keep: Sequence[str | int] | None = None,
    find_copies: bool = True,
    on_progress: Progress = no_progress,
) -> Comparison | IntervalComparison:
    """Measure scores at several levels on rows that neither trained, tuned nor calibrated.

    Each run trains the model once, for all the scores and levels.

    Parameters
    ----------
    X : table or array
        The features.
    y : array of shape (rows,)
        Each row's label, or its true value.
    task : {"classification", "regression"}, default "classification"
        Regression scores are judged by their interval score.
    estimator : estimator, "auto", "forest" or None, default None
        An unfitted model of your own, or a built-in one. None is the forest.
    scores : list or dict, optional
        Anything that `nonconformity` takes; a dict gives each a name. Also "hcs_sweep" and
        "hcs_bayes" (HCS with tuned weights), "knn_distance", "embedding_distance" and
        "single_mean_distance". The first is the one to beat. For classes the default is "auto",
        "hinge", "margin", "hcs" and "aps".
    alphas : sequence of float, or str, optional
        The levels, as a list or as "first:last:step". By default nine, from 0.01 to 0.25.
    alpha : float, optional
        The level of the advice and of the tables by class: 0.1 if that is listed, else the first.
    split : str or three numbers, default "60/30/10"
        The shares of the rows that train, calibrate and test.
    seeds : sequence of int, optional
        One for each split, five by default. With `cv`, one for each repeat.
    cv : int or str, optional
        Folds in place of `split`: a number, or repeats by folds such as "10x10".
    calibration_size : float, default 0.25
        With `cv`, the share of each fold's other rows that calibrate.
    by_class, smooth, trees
        As for `ConformalClassifier`.
    objective : {"size", "singletons"}, default "size"
        What tuning aims for, and what the advice judges by.
    groups : array of shape (rows,), optional
        Which rows belong together. No group is in two parts of a run.
    strata : array of shape (rows,), optional
        Categories that each get their own coverage.
    keep : list of str or int, optional
        Columns that a built-in model should use although they look like ids, or seem to give the
        target away.
    find_copies : bool, default True
        Keep the copies of a row in one part. The papers' experiments don't.
    on_progress : callable, optional
        Called with the name of the step, the number of runs done, and the number in all.

    Returns
    -------
    Comparison or IntervalComparison
        Its `advice` says which score to use. The second is for regression.

    Notes
    -----
    The advice stays with the first score unless another beats it by more than a 95% interval of
    the differences between runs. That interval has Nadeau and Bengio's correction for runs that
    share rows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> result = compare(*load_iris(return_X_y=True), scores=["hinge", "aps"], trees=10)
    >>> result.to_frame().shape[0], list(result.profiles)
    (18, ['hinge', 'aps'])
    """
    protocol = Experiment.read(split=split, seeds=seeds, cv=cv, calibration_size=calibration_size)
    levels, alpha = read_levels(alphas, alpha, LEVELS)
    check_choice(task, "task", _STUDIES)
    recipe = Recipe.of(
        task=task,
        model=built_in_name("forest" if estimator is None else estimator),
        alpha=alpha,
        by_class=by_class,
        smooth=smooth,
        objective=objective,
        trees=trees,
        keep=keep,
    )
    kind = _STUDIES[task]
    named, calibrator = kind.read_scores(scores, recipe), calibrator_for(recipe)
    learner = learner_for(recipe.model or estimator, calibrator.needs)
    require(
        not learner.is_trained,
        "compare trains a model in each run, and this one is frozen. Pass it without the "
        "FrozenEstimator, or give its probabilities to sureset.tune.",
    )
    table = screened_rows(learner, X, calibrator.target(y), recipe, groups=groups, strata=strata)
    duplicates = duplicate_groups(table) if find_copies else DuplicateGroups(table.groups)
    comparison = kind(recipe, table, duplicates, named, levels).compare(protocol, on_progress)
    assert isinstance(comparison, Comparison | IntervalComparison)
    return comparison
