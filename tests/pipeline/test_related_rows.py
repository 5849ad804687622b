import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from typer.testing import CliRunner

import sureset
from sureset import ConformalClassifier, ConformalRegressor
from sureset.cli import app
from tests.related import entities, independent, judged, smoted, with_common_rows
from tests.simulation import assert_at_most, assert_mean_at_least

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
MEMORISER = KNeighborsClassifier(15, weights="distance")


def assert_promises_hold(make, estimator=MEMORISER, runs=10):
    random = np.random.default_rng(0)
    false, coverage, automated = np.transpose(
        [judged(estimator, *make(random)[:4], seed) for seed in range(runs)]
    )
    assert_at_most(false, 0.1)
    if coverage.min() < 0.9:  # where few entities calibrate, every set holds every label
        assert_mean_at_least(coverage, 0.9)
    return automated.mean()


@pytest.mark.parametrize(("each", "blur"), [(5, 0.05), (50, 0), (100, 0.1)])
def test_the_promises_hold_on_new_entities_without_ids(each, blur):
    assert_promises_hold(lambda random: entities(random, each, blur), runs=6)


@pytest.mark.slow
@pytest.mark.parametrize("blur", [0, 0.01, 0.05, 0.1])
@pytest.mark.parametrize("each", [1, 2, 3, 10, 30, 100])
def test_the_promises_hold_from_one_row_to_a_hundred_and_from_exact_to_loose(each, blur):
    assert_promises_hold(lambda random: entities(random, each, blur))


def test_the_promises_hold_on_a_table_that_smote_enlarged():
    assert_promises_hold(smoted)
    X, y, *_ = smoted(np.random.default_rng(1))
    copies = ConformalClassifier(MEMORISER).fit(X, y).predictor_.copies
    assert copies == pytest.approx(len(y) - 1000, rel=0.1)


def snapshots(random, customers, months):
    """Plans stay as they are while tenure and the total grow, and a customer has one outcome."""
    plans, fee = random.integers(3, size=(customers, 8)), random.uniform(20, 110, customers)
    at, month = np.repeat(np.arange(customers), months), np.tile(np.arange(months), customers)
    tenure = random.integers(1, 70, customers)[at] + month
    X = pd.DataFrame(plans[at]).add_prefix("plan").astype(str).add("x")
    X = X.assign(month=month, tenure=tenure, fee=fee[at].round(2), total=(fee[at] * tenure).round())
    return X, ((fee - 80) / 20 + random.logistic(size=customers) > 0)[at]


@pytest.mark.parametrize("months", [5, 12])
def test_monthly_snapshots_keep_their_promises_on_new_customers(months):
    def make(random):
        return *snapshots(random, 200, months), *snapshots(random, 600, months)

    assert_promises_hold(make, "forest", runs=5)


def test_near_copies_are_kept_together_in_regression_and_in_a_comparison():
    random, coverage = np.random.default_rng(2), []
    for seed in range(6):
        X, _, new, _, ids = entities(random, 5, 0.03)
        y, truth = X[:, 0] + random.normal(size=240)[ids], new[:, 0] + random.normal(size=len(new))
        model = ConformalRegressor(KNeighborsRegressor(2), random_state=seed).fit(X, y)
        coverage.append(sureset.evaluate(model.predict_interval(new), truth).coverage.value)
    assert_mean_at_least(coverage, 0.9)
    coin = random.integers(2, size=240)[ids]
    compared = sureset.compare(X, coin, estimator=MEMORISER, scores=["hinge"], alphas=0.1)
    assert compared.to_frame()["mean_size"].min() > 1.5


def test_near_copies_are_found_in_a_table_too_large_to_search_at_once():
    X, y, *_ = entities(np.random.default_rng(3), 4, 0.01, rows=10_000)
    copies = ConformalClassifier(LogisticRegression()).fit(X, y).predictor_.copies
    assert copies == pytest.approx(7500, rel=0.05)


def test_a_common_row_that_the_model_gets_wrong_counts_in_full():
    assert_promises_hold(lambda random: with_common_rows(random, 0.08), LogisticRegression(), 20)


def test_common_rows_that_the_model_can_learn_are_automated():
    without = assert_promises_hold(lambda random: with_common_rows(random, 0), "forest", 6)
    assert (
        assert_promises_hold(lambda r: with_common_rows(r, 0.08, 3), "forest", 6) > without - 0.03
    )


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [LogisticRegression(), MEMORISER])
@pytest.mark.parametrize("share", [0, 0.005, 0.02, 0.1, 0.3])
def test_the_promises_hold_however_common_one_row_is(share, estimator):
    assert_promises_hold(lambda random: with_common_rows(random, share), estimator)


def test_recalibration_counts_copies_once_and_a_common_mistake_in_full():
    random = np.random.default_rng(4)
    clf = ConformalClassifier(LogisticRegression(), max_error=0.05).fit(*independent(random, 1000))
    X, y, *_ = entities(random, 10, 0.02)
    assert len(clf.recalibrate(X, y, allow_drift=True).calibration_.labels) <= 120
    X, y, new, truth = with_common_rows(random, 0.08)
    decided = clf.recalibrate(X, y, allow_drift=True).decide(new, allow_drift=True)
    assert (decided.accepted & (decided.top != truth)).sum() <= 0.05 * decided.accepted.sum()


@pytest.mark.parametrize("kind", ["cells", "skewed", "classes", "line", "zeros"])
def test_honest_rows_that_bunch_lose_nothing(kind):
    random = np.random.default_rng(5)
    X, y = independent(random, 1200)
    if kind == "cells":
        X = np.c_[X[:, :2], random.integers(6, size=(1200, 3))]
    elif kind == "skewed":
        X = np.exp(2 * X[:, :3])
    elif kind == "classes":
        y = random.integers(40, size=1200)
        X = X / 20 + random.normal(size=(40, 6))[y]
    elif kind == "line":
        X = X[:, :1] * [1, 1.8, 3] + 32
    else:
        X = X[:, :2].clip(0)
    clf = ConformalClassifier(MEMORISER, nonconformity="hinge").fit(X, y)
    assert (clf.predictor_.copies, len(clf.calibration_.labels)) == (0, 300)


def test_within_a_stratum_every_row_has_the_same_chance_to_calibrate():
    from sureset.pipeline.fitting.splitting import DuplicateGroups, Units

    random = np.random.default_rng(6)
    groups, strata = random.integers(30, size=120), random.integers(3, size=120)
    duplicates, counts = DuplicateGroups(groups, strata=strata), np.zeros(120)
    for _ in range(3000):
        split = Units.of(np.arange(120), duplicates, random).hold_out(0.4)
        held = split.held_out
        assert len(set(zip(groups[held], strata[held], strict=True))) == len(held)
        assert not np.isin(groups[split.training], groups[held]).any()
        counts[held] += 1
    for stratum in range(3):
        drawn = counts[strata == stratum]
        assert np.abs(drawn - drawn.mean()).max() < 4.5 * drawn.mean() ** 0.5


def customers(random, ids, each):
    """Each customer has a leaning of their own, which only the id can tell."""
    whose = random.permutation(np.repeat(np.arange(len(ids)), each))
    x, leaning = random.normal(size=len(whose)), 4 * random.normal(size=len(ids))
    y = 3 * x + leaning[whose] + random.logistic(size=len(x)) > 0
    return pd.DataFrame({"x": x, "customer_id": ids[whose]}), y


@pytest.mark.parametrize("is_file", [False, True])
@pytest.mark.parametrize("each", [20, 400])
def test_a_repeating_id_in_figures_automates_only_those_it_has_seen(each, is_file, tmp_path):
    random = np.random.default_rng(0)
    ids = 10_000 + random.permutation(5_000)
    (X, y), (new, _) = (
        customers(random, ids[: 4_000 // each], each),
        customers(random, ids[-500:], 1),
    )
    if is_file:
        X.assign(y=y).to_csv(tmp_path / "old.csv", index=False)
        line = f"fit {tmp_path}/old.csv --target y --max-error 0.15 -o {tmp_path}/model"
        assert "read as categories" in " ".join(
            CliRunner().invoke(app, line.split()).output.split()
        )
        clf = sureset.load(tmp_path / "model")
    else:
        clf = ConformalClassifier(max_error=0.15).fit(X, y)
    assert not clf.decide(new, partial=True).accepted.any()
    assert clf.decide(X, partial=True).accepted.mean() > 0.3
