"""Signs that a trained model has seen the very rows that are meant to calibrate it.

A matching count of rows alone proves nothing: a table is often cut in two equal halves.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from sureset._base.errors import InputError, warn
from sureset._base.hashing import refuse_reuse, row_hashes
from sureset._base.inputs import Array
from sureset.models.base import ModelInput, Target
from sureset.scores.residuals import Forecast

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator
    from sklearn.tree._tree import Tree

_MOST_TREES, _FEWEST_PAIRS = 30, 100
_BEYOND_CHANCE = 14.0  # in natural logarithms: about one in a million
_FEWEST_EXPECTED_ERRORS, _FEWEST_ROWS = 5, 30


def check_unseen(
    estimator: "BaseEstimator", X: ModelInput, target: Target, output: Array | Forecast
) -> None:
    """Refuse rows on which the model was evidently trained, and warn where that is likely."""
    model, rows = _last_step(estimator, X)
    for name in ("_fit_X", "support_vectors_"):
        kept = getattr(model, name, None)
        if isinstance(kept, np.ndarray) and np.shape(rows)[1:] == kept.shape[1:] and len(kept):
            refuse_reuse(row_hashes(kept), row_hashes(np.asarray(rows)), "to fit the model")
    sign, is_as_many = _fits_too_well(output, target), _training_rows(model) == len(target)
    # Where there are leaves, they settle the matter: a forest's probabilities are always modest.
    if trees := list(_trees(model, rows)):
        surprises = [_surprise(*tree) for tree in trees]
        # Trees share rows, so together they count for half of what each adds.
        surprise = max(*surprises, sum(set(surprises)) / 2) if min(surprises) else 0
        if surprise > _BEYOND_CHANCE:
            _refuse("they fill the leaves of its trees as only its training rows would")
        sign = sign if surprise > _BEYOND_CHANCE / 2 else ""
        if _rarely_meet(trees):
            sign = "they share the smallest leaves of its trees less often than new rows would"
    elif sign and is_as_many:
        _refuse(f"it was trained on just as many rows, {len(target):,}, and {sign}")
    if sign or is_as_many:
        warn(
            f"The model may have been trained on these rows: {sign or 'it saw just as many'}. "
            "If so, no promise holds. Calibrate on rows that it never saw."
        )


def _refuse(why: str) -> None:
    raise InputError(
        f"These rows were already used to fit the model: {why}. That would void every promise. "
        "Calibrate on rows that it never saw, or pass it unfrozen, so that the rows are split."
    )


def _last_step(estimator: "BaseEstimator", X: ModelInput) -> tuple["BaseEstimator", Any]:
    """The model inside any search and pipeline, with the rows as they reach it."""
    if hasattr(estimator, "best_estimator_"):
        return _last_step(estimator.best_estimator_, X)
    if not hasattr(estimator, "steps"):
        return estimator, X
    for _, step in estimator.steps[:-1]:
        X = step.transform(X) if hasattr(step, "transform") else X
    return _last_step(estimator.steps[-1][1], X)


def _trees(model: "BaseEstimator", X: ModelInput) -> Iterator[tuple["Tree", Array]]:
    """Some of scikit-learn's trees, each with the leaf that every row reaches."""
    members = np.ravel(np.array(getattr(model, "estimators_", [model]), object))
    if hasattr(model, "apply") and all(hasattr(member, "tree_") for member in members):
        leaves = model.apply(X)
        leaves = leaves.reshape(len(leaves), -1).astype(np.int64)
        yield from zip((member.tree_ for member in members[:_MOST_TREES]), leaves.T, strict=False)


def _surprise(tree: "Tree", leaves: Array) -> float:
    """How unlikely new rows are to give every leaf at least the rows that it was grown on."""
    is_leaf = tree.children_left < 0
    grown_on = tree.n_node_samples[is_leaf]
    reached = np.bincount(leaves, minlength=len(is_leaf))[is_leaf]
    if (reached < grown_on).any():
        return 0.0
    # A leaf's count is negative binomial about its training count, scaled to this many rows.
    from scipy.special import betainc

    share = len(leaves) / (len(leaves) + tree.n_node_samples[0])
    return float(1e-9 - np.log(betainc(grown_on, grown_on + 1, share)).sum())


def _rarely_meet(trees: list[tuple["Tree", Array]]) -> bool:
    """A sign of just some of the training rows, of which no two share a leaf grown on one row.

    Independent rows meet in such leaves at least as often as if all of them were equally likely.
    """
    met = least = 0.0
    for tree, leaves in trees:
        is_single = (tree.children_left < 0) & (tree.n_node_samples == 1)
        reached = np.bincount(leaves, minlength=len(is_single))[is_single]
        met += (reached * (reached - 1)).sum() / 2
        least += reached.sum() * (reached.sum() - 1) / 2 / max(len(reached), 1)
    return bool(least >= _FEWEST_PAIRS and met < least)


def _training_rows(model: "BaseEstimator") -> int | None:
    """The number of rows that the model was trained on, if it gives that away."""
    if hasattr(model, "_predictors"):  # scikit-learn's histogram trees
        return int(model._predictors[0][0].nodes["count"][0])
    if hasattr(model, "booster_"):  # LightGBM
        root = model.booster_.dump_model(num_iteration=1)["tree_info"][0]["tree_structure"]
        return int(root.get("internal_count", 0))
    if hasattr(model, "class_count_"):
        return int(model.class_count_.sum())
    return int(model.shape_fit_[0]) if hasattr(model, "shape_fit_") else None


def _fits_too_well(output: Array | Forecast, target: Target) -> str:
    """What is too good to be true of new rows, or nothing."""
    y = target.values
    if y.ndim > 1:
        return ""
    if isinstance(output, Forecast):
        errors = y - output.prediction
        # Least squares, boosted or not, leaves its own rows' errors with a mean of nothing.
        noise = errors.std() / np.sqrt(len(y))
        is_balanced = len(y) >= _FEWEST_ROWS and abs(errors.mean()) < 1e-3 * noise
        return "its errors on them cancel out exactly" if is_balanced else ""
    wrong, expected = np.count_nonzero(output.argmax(axis=1) != y), (1 - output.max(axis=1)).sum()
    if expected >= _FEWEST_EXPECTED_ERRORS and wrong <= expected / 5 and wrong <= len(y) / 50:
        return (
            f"it gets {wrong:,} of them wrong, where its own probabilities expect {expected:,.0f}"
        )
    return ""
