"""Estimating likelihood ratios, by learning to tell new rows from calibration rows."""

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import amount
from sureset._base.errors import require, warn
from sureset._base.inputs import Array, Bools, Floats, check_count
from sureset.data.schema.encoding import Encoding

_FOLDS = 5
_FEWEST_ROWS = 20
_MOST_TRAINING_ROWS = 50_000
_WIDEST_LOG_ODDS = 30.0


def shift_weights(X_cal: ArrayLike, X_new: ArrayLike, *, seed: int = 0) -> tuple[Floats, Floats]:
    """Estimate how much likelier each row is among the new rows than among the calibration rows.

    A linear model and boosted trees learn to tell the two tables apart, and a row's weight is its
    odds of being new (Tibshirani et al., arXiv:1904.06019). Each row is judged by models that did
    not see it, and the models count only as far as that bears them out. So without a shift, the
    weights stay near 1.

    The weights are an estimate. Coverage can fall short of its level by half their mean error, and
    no weights can mend a change in what the features mean.

    Parameters
    ----------
    X_cal, X_new : table or array of shape (rows, columns)
        The features of the calibration rows and of the new rows, with no labels. Numbers,
        categories and blanks are all read. Leave out ids and dates.
    seed : int, default 0
        Fixes the folds.

    Returns
    -------
    for_cal, for_new : ndarray of float
        The `weights=` for calibrating and for predicting. Those for calibrating average 1.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> old, new = random.normal(0, 1, (500, 1)), random.normal(1, 1, (500, 1))
    >>> for_cal, for_new = shift_weights(old, new)
    >>> round(float(np.average(old[:, 0], weights=for_cal)))
    1
    """
    encoding = Encoding.learn(X_cal)
    old, new = encoding.encode(X_cal), encoding.encode(X_new)
    require(
        min(len(old), len(new)) >= _FEWEST_ROWS,
        f"X_cal has {amount(len(old))} and X_new has {len(new):,}. To estimate weights, each needs "
        f"at least {_FEWEST_ROWS}, and several hundred are better.",
    )
    design, is_new = (
        _normal_scores(np.vstack([old, new])),
        np.arange(len(old) + len(new)) >= len(old),
    )
    opinions = _held_out_log_odds(design, is_new, check_count(seed, "seed", least=0))
    weights = np.exp(np.clip(_blended(opinions, is_new), -_WIDEST_LOG_ODDS, _WIDEST_LOG_ODDS))
    weights /= weights[~is_new].mean()
    if np.median(weights[is_new]) > len(old) / 10:
        gaps = np.abs(design[is_new].mean(axis=0) - design[~is_new].mean(axis=0))
        names = encoding.schema.names
        widest = np.argmax([gaps[encoding.columns_of([at])].max() for at in range(len(names))])
        warn(
            "Most new rows are unlike any calibration row, so weights can promise them little. "
            f"The column {names[widest]!r} differs most. If it is an id or a date, leave it out."
        )
    return weights[~is_new], weights[is_new]


def _normal_scores(matrix: Array) -> Floats:
    """Each column by its ranks, so that no unit or outlier matters; then where its blanks are."""
    from scipy.special import ndtri
    from scipy.stats import rankdata

    is_blank = np.isnan(matrix)
    ranks = rankdata(np.where(is_blank, np.inf, matrix), axis=0)
    scores = np.where(is_blank, 0.0, ndtri(ranks / (np.count_nonzero(~is_blank, axis=0) + 1)))
    return np.hstack([scores, is_blank[:, is_blank.any(axis=0)]])


def _held_out_log_odds(design: Floats, is_new: Bools, seed: int) -> Floats:
    """Rows by models: what each model adds to the log odds that the tables' sizes give."""
    from scipy.special import logit
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold

    models = (
        LogisticRegression(max_iter=1000),
        HistGradientBoostingClassifier(
            max_iter=60, max_depth=3, l2_regularization=5, early_stopping=False, random_state=seed
        ),
    )
    opinions, random = np.empty((len(design), len(models))), np.random.default_rng(seed)
    for seen, held in StratifiedKFold(_FOLDS, shuffle=True, random_state=seed).split(
        design, is_new
    ):
        sides = (random.permutation(seen[is_new[seen] == side]) for side in (False, True))
        rows = np.concatenate([side[: _MOST_TRAINING_ROWS // 2] for side in sides])
        for at, model in enumerate(models):
            log_odds = model.fit(design[rows], is_new[rows]).decision_function(design[held])
            opinions[held, at] = log_odds - logit(is_new[rows].mean())
    return opinions


def _blended(opinions: Floats, is_new: Bools) -> Floats:
    """The sum of the models' log odds, with the shares that tell held-out rows apart best."""
    from scipy.optimize import minimize
    from scipy.special import log_expit, logit

    signs, prior = np.where(is_new, 1, -1), logit(is_new.mean())

    def loss(shares: Floats) -> float:
        return float(-log_expit(signs * (prior + opinions @ shares)).mean())

    models = opinions.shape[1]
    return np.asarray(opinions @ minimize(loss, [1 / models] * models, bounds=[(0, 2)] * models).x)
