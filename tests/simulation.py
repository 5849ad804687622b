"""Populations whose truth is known, and exact tests of what is promised about them."""

import numpy as np
from scipy import stats

SIGNIFICANCE = 0.001


def classified(random, rows, classes=3, *, sharpness=1.5, digits=None, prior=None):
    """A model's probabilities, and labels drawn from them."""
    logits = random.normal(size=(rows, classes)) * sharpness + np.log(prior or [1] * classes)
    proba = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    labels = (random.random((rows, 1)) > proba.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return (proba if digits is None else votes(proba, 10**digits)), labels


def votes(proba, total):
    """Probabilities as whole numbers of votes, which tie often."""
    edges = np.rint(proba.cumsum(axis=1) * total)
    return np.diff(edges, axis=1, prepend=0) / total


def assert_at_least(hits, share):
    """Independent trials must not fall short of `share` by more than luck explains."""
    result = stats.binomtest(int(np.sum(hits)), len(hits), share, alternative="less")
    assert result.pvalue > SIGNIFICANCE, f"{np.mean(hits):.3f} of {len(hits)}, against {share}"


def assert_at_most(hits, share):
    assert_at_least(~np.asarray(hits, bool), 1 - share)


def assert_exactly(hits, share):
    result = stats.binomtest(int(np.sum(hits)), len(hits), share)
    assert result.pvalue > SIGNIFICANCE, f"{np.mean(hits):.3f} of {len(hits)}, against {share}"


def assert_mean_at_least(values, least):
    """For one independent rate from each of many fits."""
    result = stats.ttest_1samp(values, least, alternative="less")
    assert result.pvalue > SIGNIFICANCE, f"{np.mean(values):.3f}, against {least}"


def measured(random, rows):
    """A regression model's predictions and spreads, and true values with skewed errors."""
    point, spread = random.normal(size=rows) * 3, random.uniform(0.2, 2, rows)
    return point, spread, point + spread * (random.exponential(size=rows) - 1)
