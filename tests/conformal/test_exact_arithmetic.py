"""The kernels against a few lines of exact fractions, on ties too."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sureset
from sureset import scores
from sureset._base.hashing import DrawPurpose, uniforms
from sureset.conformal.ranks import Ranks
from sureset.scores.base import BY_NAME
from tests.simulation import classified, votes

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")


def ahead(row, p):
    return [other for other in row if other > p]


def socop(row, y, lam=Fraction(1, 8)):
    ordered = sorted(row, reverse=True)
    if row[y] == ordered[0]:
        return lam / row[y]
    eta = min((1 + lam * (k - 1)) / sum(ordered[1:k]) for k in range(2, len(row) + 1))
    return max(eta, lam / row[y])


FORMULAS = {
    scores.Hinge(): lambda row, y: 1 - row[y],
    scores.LogLoss(): lambda row, y: -math.log(row[y]),
    scores.Brier(): lambda row, y: sum(p * p for p in row) - 2 * row[y] + 1,
    scores.Gap(): lambda row, y: max(row) - row[y],
    scores.Margin(): lambda row, y: max(row[:y] + row[y + 1 :]) - row[y],
    scores.TopMargin(): lambda row, y: sorted(row)[-2] - max(row),
    scores.Entropy(): lambda row, y: -sum(p * math.log(p) for p in row),
    scores.HCS(0.25, 0.75): lambda row, y: (
        (sum(p * p for p in row) - 2 * row[y] + 1) / 4 - 0.75 * math.log(row[y])
    ),
    scores.APS(): lambda row, y: sum(ahead(row, row[y])),
    scores.RAPS(0.125, 2): lambda row, y: (
        sum(ahead(row, row[y])) + Fraction(max(0, len(ahead(row, row[y])) - 1), 8)
    ),
    scores.SAPS(0.25): lambda row, y: (
        rank and max(row) + Fraction(rank - 1, 4) if (rank := len(ahead(row, row[y]))) else 0
    ),
    scores.Rank(): lambda row, y: len(ahead(row, row[y])),
    scores.SOCOP(0.125): socop,
    scores.Tempered("hinge", 0.5): lambda row, y: 1 - row[y] ** 2 / sum(p * p for p in row),
}
seeds = st.integers(0, 2**32 - 1)
alphas = st.sampled_from([0.01, 0.05, 0.1, 0.2, 0.3, 0.45, 0.5, 0.9])


@pytest.mark.parametrize("score", FORMULAS, ids=repr)
@pytest.mark.parametrize("classes", [2, 5, 13, 60])
def test_scores_follow_their_formulas(score, classes):
    proba = classified(np.random.default_rng(classes), 6, classes)[0]
    proba = (votes(proba, 128 - classes) * (128 - classes) + 1).round() / 128  # exact, and not 0
    rows = [[Fraction(p) for p in row] for row in proba]
    expected = [[float(FORMULAS[score](row, y)) for y in range(classes)] for row in rows]
    precision = 1e-7 if isinstance(score, scores.Tempered) else 1e-11
    np.testing.assert_allclose(score(proba), expected, rtol=precision, atol=precision)


@pytest.mark.parametrize("name", BY_NAME)
def test_scores_are_finite_at_zero(name):
    assert np.isfinite(BY_NAME[name]()([[1, 0, 0], [0.5, 0.5, 0]])).all()


@given(seeds, st.integers(1, 40), st.booleans(), st.booleans(), st.booleans(), alphas)
def test_p_values_are_exact_counts(seed, rows, by_class, stratified, smooth, alpha):
    random = np.random.default_rng(seed)
    values = [-np.inf, -1e300, 0, 1e-300, 0.25, 0.5, 0.5 + 2e-16, 3, np.inf]
    own, new = random.choice(values, (rows, 3)), random.choice(values, (8, 3))
    labels, strata = random.integers(3, size=rows), random.integers(1 + stratified, size=rows + 8)
    cal = sureset.calibrate_scores(
        own, labels, classes=range(3), by_class=by_class, strata=strata[:rows], smooth=smooth
    )
    options = {"strata": strata[rows:]} | ({"seed": 5, "row_ids": range(8)} if smooth else {})
    draws = uniforms(5, np.arange(8), DrawPurpose.TIES) if smooth else np.ones(8)

    def exact(row, label):
        pool = [
            own[at, labels[at]]
            for at in range(rows)
            if strata[at] == strata[rows + row] and (labels[at] == label or not by_class)
        ]
        greater, equal = sum(s > new[row, label] for s in pool), pool.count(new[row, label])
        draw = Fraction(draws[row]) if pool else 1
        return (int(greater) + draw * (equal + 1)) / (len(pool) + 1)

    expected = [[exact(row, label) for label in range(3)] for row in range(8)]
    np.testing.assert_allclose(cal.p_values(new, **options), np.array(expected, float), 1e-15)
    inside = [[p > Fraction(str(alpha)) for p in row] for row in expected]
    assert cal.predict(new, alpha, **options).mask.tolist() == inside


@given(
    seeds, st.sampled_from(sorted(BY_NAME)), st.sampled_from([2, 6, 13, 70]), alphas, st.booleans()
)
def test_sets_and_p_values_agree_in_every_bit(seed, name, classes, alpha, by_class):
    proba, labels = classified(np.random.default_rng(seed), 400, classes, digits=seed % 3 + 1)
    cal = sureset.calibrate(
        proba[:200], labels[:200], classes=range(classes), nonconformity=name, by_class=by_class
    )
    assert np.array_equal(cal.predict(proba, alpha).mask, cal.p_values(proba) > alpha)


@given(seeds, st.sampled_from([False, True]), st.sampled_from([0.01, 0.1, 0.2]))
def test_left_out_sets_are_those_of_the_other_rows(seed, by_class, alpha):
    # At these sizes a row fewer rounds the same way. Other sizes are in test_rare_classes.py.
    proba, labels = classified(np.random.default_rng(seed), 22, digits=1)[0], np.arange(22) % 2
    options = {"classes": range(3), "by_class": by_class}
    ((sets, _),) = sureset.calibrate(proba, labels, **options)._left_out_sets(alpha)
    for row in range(0, 22, 3):
        others = sureset.calibrate(np.delete(proba, row, 0), np.delete(labels, row), **options)
        assert sets[row] == others.predict(proba[row], alpha)[0]


SHAPES = {
    "crowded at both ends": lambda x: 1 / (1 + np.exp(-12 * x)),
    "crowded in the middle": lambda x: x**9,
    "tied": lambda x: x.round(1),
    "with the widest range": lambda x: np.finfo(float).max * np.clip(x / 2, -1, 1),
    "with the narrowest range": lambda x: 5e-324 * (3 * x).round(),
    "with infinite ends": lambda x: np.where(abs(x) > 2, np.copysign(np.inf, x), x),
}


@given(seeds, st.sampled_from(sorted(SHAPES)), st.integers(0, 3_000))
def test_the_index_counts_as_a_plain_search_does(seed, shape, rows):
    random = np.random.default_rng(seed)
    own, pools = SHAPES[shape](random.normal(size=rows)), random.geometric(0.7, rows) % 6
    new = np.append(own, SHAPES[shape](random.normal(size=500) * 1.5))
    ranks = Ranks.of(own, pools, 6)
    for pool in range(6):
        ordered = np.sort(own[pools == pool])
        below, up_to = (np.searchsorted(ordered, new, side) for side in ("left", "right"))
        counted = ranks.counts(new, np.full(len(new), pool))
        assert np.array_equal(counted, (len(ordered) - up_to, up_to - below))


@pytest.mark.parametrize("name", ["hinge", "aps"])
def test_layout_and_threads_change_nothing(name, monkeypatch):
    proba, labels = classified(np.random.default_rng(0), 120_000, 7)
    cal = sureset.calibrate(proba[:500], labels[:500], nonconformity=name, by_class=True)
    monkeypatch.setenv("SURESET_THREADS", "1")
    mask, p_values = cal.predict(proba).mask, cal.p_values(proba)
    monkeypatch.setenv("SURESET_THREADS", "3")
    for same in (proba, np.asfortranarray(proba), np.repeat(proba, 2, axis=1)[:, ::2]):
        assert np.array_equal(cal.predict(same).mask, mask)
        assert np.array_equal(cal.p_values(same), p_values)


def test_ece_is_inert_and_cannot_stand_alone():
    proba, labels = classified(np.random.default_rng(1), 600, 5, digits=2)
    without, with_ece = (
        sureset.calibrate(proba[:300], labels[:300], nonconformity=scores.HCS(0.25, 0.25, w_ece))
        for w_ece in (0, 0.5)
    )
    assert with_ece.nonconformity.ece > 0
    assert np.array_equal(without.predict(proba).mask, with_ece.predict(proba).mask)
    with pytest.raises(sureset.InputError, match="ECE alone"):
        scores.HCS(0, 0, 1)


def test_distance_scores():
    points, y = [[0, 0], [0, 2], [0, 7], [6, 0]], ["a", "a", "a", "b"]
    near = scores.KnnDistance.fit(points, y, k=2)([0.5, 0.5], features=[[0, 0]])
    mean = scores.EmbeddingDistance.fit(points, y)([0.5, 0.5], features=[[0, 0]])
    assert (near.tolist(), mean.tolist()) == ([[1, 6]], [[3, 6]])


def test_the_users_own_function():
    proba, labels = classified(np.random.default_rng(2), 100)
    own = sureset.calibrate(proba, labels, nonconformity=lambda p: 1 - p)
    assert np.array_equal(own.p_values(proba), sureset.calibrate(proba, labels).p_values(proba))
    with pytest.raises(sureset.InputError, match="one score for each row and class"):
        sureset.calibrate(proba, labels, nonconformity=lambda p: p[:, 0])
