"""New rules from labels that an old rule and a backlog chose."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import sureset
from sureset import ConformalClassifier, ConformalRegressor, InputError
from tests.simulation import assert_at_least, assert_at_most, assert_mean_at_least

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")


def loans(random, rows):
    X = random.normal(size=(rows, 3))
    return X, (1.6 * X[:, 0] + X[:, 1] - 1.8 + random.logistic(size=rows) > 0).astype(int)


def reviewed(decisions, risk, y, done):
    """People do the audit, and then this share of the other rows for review, riskiest first."""
    waiting = np.flatnonzero(~decisions.accepted & ~decisions.for_audit)
    is_known = decisions.for_audit.copy()
    is_known[waiting[np.argsort(-risk[waiting])][: round(done * len(waiting))]] = True
    return np.where(is_known, y, None)


def missed(clf, X, y):
    made = clf.decide(X, partial=True)
    return (made.accepted & (made.top == 0))[y == 1].mean()


def test_recalibration_refuses_a_backlog_without_a_fair_sample():
    random = np.random.default_rng(0)
    clf = ConformalClassifier(LogisticRegression(), max_error=0.05).fit(*loans(random, 3_000))
    X, y = loans(random, 9_000)
    accepted, risk = clf.decide(X).accepted, clf.predict_proba(X)[:, 1]
    is_known = accepted & (random.random(9_000) < 0.05)
    is_known[np.argsort(np.where(accepted, 0, -risk))[:1_000]] = True
    with pytest.raises(InputError, match="no fair sample"):
        clf.recalibrate(X, np.where(is_known, y, None))


def test_an_audit_counts_only_up_to_the_rows_that_were_skipped():
    random = np.random.default_rng(1)
    clf = ConformalClassifier(LogisticRegression(), max_error=0.1).fit(*loans(random, 3_000))
    X, y = loans(random, 9_000)
    made = clf.decide(X, audit=0.2)
    with pytest.raises(InputError, match="audit is unfinished"):
        clf.recalibrate(X, np.where(made.for_audit & (made.top == y) & (X[:, 2] < 1), y, None))


def test_recalibration_takes_the_limits_of_set_params():
    random = np.random.default_rng(2)
    clf = ConformalClassifier(LogisticRegression(), max_error=0.1).fit(*loans(random, 2_000))
    clf.set_params(max_error=0.15).recalibrate(*loans(random, 2_000))
    assert set(clf.policy_.max_errors) == {0.15}
    plain = ConformalClassifier(LogisticRegression()).fit(*loans(random, 500))
    assert plain.set_params(max_error=0.15).recalibrate(*loans(random, 2_000)).policy_


def test_labels_that_are_no_class_count_as_errors_in_a_new_rule(tmp_path):
    random = np.random.default_rng(3)

    def batch(rows):
        X, y = loans(random, rows)
        return X, np.where((np.abs(X[:, 0] + 0.6) < 0.4) & (random.random(rows) < 0.4), 2, y)

    clf = ConformalClassifier(LogisticRegression(), max_error=0.1, per_class=False)
    clf.fit(*loans(random, 2_000))
    (new, truth), errors, shares = batch(20_000), [], []

    def error(clf):
        made = clf.decide(new)
        shares.append(made.accepted.mean())
        return (made.top != truth)[made.accepted].mean() if made.accepted.any() else 0

    assert error(clf) > 0.15
    for _ in range(10):
        errors.append(error(clf.recalibrate(*batch(4_000))))
    assert_at_most(np.array(errors) > 0.1, 0.1)
    assert np.mean(shares[1:]) > 0.05
    sureset.save(clf.policy_, tmp_path / "rule")
    assert sureset.load(tmp_path / "rule").error == clf.policy_.error
    assert "10%" in str(clf.policy_)


def test_every_label_trains_but_for_those_that_calibrate():
    random = np.random.default_rng(4)
    old = ConformalClassifier(LogisticRegression(), max_error=0.05).fit(*loans(random, 3_000))
    X, y = loans(random, 6_000)
    ids = [f"loan {at}" for at in range(6_000)]
    made = old.decide(X, row_ids=ids, audit=0.1)
    known = reviewed(made, X[:, 0], y, 0.5)

    class Counting(LogisticRegression):
        def fit(self, X, y, sample_weight=None):
            self.rows_ = sample_weight.astype(int) - 1
            return super().fit(X, y)

    new = ConformalClassifier(Counting(), max_error=0.05)
    new.fit(X, known, previous=old, row_ids=ids, sample_weight=np.arange(6_000) + 1)
    held_out = np.setdiff1d(np.flatnonzero(pd.notna(known)), new.estimator_.rows_)
    assert len(held_out) == len(new.calibration_.labels) > 200
    assert made.for_audit[held_out].mean() > 0.99


def test_intervals_hold_after_a_fit_on_chosen_labels():
    random = np.random.default_rng(5)

    def prices(rows):
        X = random.random((rows, 2))
        return X, X[:, 0] + random.normal(size=rows) * (0.1 + X[:, 1] ** 2)

    options = {"trees": 10, "tolerance": 1.5, "max_error": 0.1}
    old = ConformalRegressor("forest", **options).fit(*prices(1_500))
    (X, y), (later, truth) = prices(5_000), prices(5_000)
    known = reviewed(old.decide(X, audit=0.2), X[:, 1], y, 0.5).astype(float)
    new = ConformalRegressor("forest", **options).fit(X, known, previous=old)
    assert new.predict_interval(later).contains(truth).mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("done", [1.0, 0.97, 0.6, 0.25, 0.02])
def test_promises_hold_under_any_backlog_and_after_any_number_of_rounds(done):
    """The certificate may be false one time in ten. Without `previous`, it nearly always is."""
    random, options = np.random.default_rng(6), {"max_missed": {1: 0.1}}
    later, truth = loans(random, 40_000)
    clf = ConformalClassifier(LogisticRegression(), **options).fit(*loans(random, 3_000))
    false, naive, coverage, holds, alarms = [], [], [], [], []
    for at in range(20):
        X, y = loans(random, 6_000)
        ids, proba = np.arange(6_000) + 6_000 * at, clf.predict_proba(X)
        made = clf.decide(X, row_ids=ids, audit=0.1, partial=True)
        known = reviewed(made, proba[:, 1], y, done)
        rate, true = (
            clf.policy_.evaluate(made, labels).by_predicted[1].missed for labels in (known, y)
        )
        holds.append(rate.low <= true.value <= rate.high)
        monitor = sureset.Monitor(clf.policy_)
        monitor.update(proba, known, row_ids=ids, eligible=made.eligible)
        alarms.append(any(alarm.kind == "coverage" for alarm in monitor.alarms))
        if at < 3:
            rows = pd.notna(known)
            naive.append(missed(sklearn_fit(options, X[rows], y[rows]), later, truth) > 0.1)
        if at % 4 == 3:
            clf.recalibrate(X, known, row_ids=ids)
        else:
            clf = sklearn_fit(options, X, known, previous=clf, row_ids=ids)
        false.append(missed(clf, later, truth) > 0.1)
        coverage.append(sureset.evaluate(clf.predict_set(later), truth).coverage.value)
    assert_at_most(false, 0.1)
    assert_at_most(alarms, 0.01)
    assert_at_least(holds, 0.95)
    assert_mean_at_least(coverage, 0.9)
    assert all(naive) or done < 0.1


def sklearn_fit(options, X, y, **chosen):
    return ConformalClassifier(LogisticRegression(), **options).fit(X, y, **chosen)


@pytest.mark.parametrize("first", [1, -1], ids=["least sure first", "surest first"])
@pytest.mark.parametrize("window", [2_000, 100_000])
def test_a_backlog_does_not_steer_sets_that_adapt(first, window):
    random = np.random.default_rng(7)

    def batch(rows):
        chance = 1 / (1 + np.exp(-2.2 * random.normal(size=rows)))
        return np.column_stack([1 - chance, chance]), (random.random(rows) < chance).astype(int)

    policy = sureset.certify(sureset.calibrate(*batch(4_000)), max_error=0.05)
    monitor, coverage = sureset.Monitor(policy, adapt=True, window=window), []
    for at in range(20):
        (proba, y), ids = batch(3_000), np.arange(3_000) + 3_000 * at
        made = policy.decide(proba, row_ids=ids, audit=0.1)
        known = reviewed(made, -first * proba.max(axis=1), y, 0.1 if first == 1 else 0.5)
        coverage.append(sureset.evaluate(monitor.update(proba, row_ids=ids), y).coverage.value)
        monitor.update(proba, known, row_ids=ids)
    assert np.mean(coverage[5:]) == pytest.approx(0.9, abs=0.015)


@pytest.mark.parametrize("kind", ["groups", "time", "blend"])
def test_sets_hold_after_a_fit_on_chosen_labels(kind):
    random, rows = np.random.default_rng(8), 30_000
    options = {"estimator": "auto" if kind == "blend" else LogisticRegression(), "max_error": 0.05}
    old = ConformalClassifier(**options).fit(*loans(random, 1_500))
    (X, y), (later, truth) = loans(random, rows), loans(random, 10_000)
    given = {"groups": np.arange(rows) // 2, "time": np.arange(rows)}
    known = reviewed(old.decide(X, audit=0.3), -np.abs(1.6 * X[:, 0] + X[:, 1] - 1.8), y, 0.5)
    new = ConformalClassifier(**options)
    new.fit(X, known, previous=old, **({kind: given[kind]} if kind in given else {}))
    coverage = sureset.evaluate(new.predict_set(later), truth).coverage.value
    assert coverage == pytest.approx(0.9, abs=0.035)
    made = new.decide(later)
    assert made.accepted.mean() > 0.2
    assert (made.top != truth)[made.accepted].mean() < 0.06


def test_several_labels_are_fitted_on_those_that_a_rule_chose():
    random = np.random.default_rng(9)

    def tagged(rows):
        X = random.normal(size=(rows, 2))
        return X, (4 * X + random.logistic(size=X.shape) > 0).astype(float)

    options = {"trees": 20, "max_error": 0.1}
    old = ConformalClassifier(**options).fit(*tagged(1_500))
    (X, Y), (later, truth) = tagged(5_000), tagged(5_000)
    made = old.decide(X, audit=0.3)
    is_known = made.for_audit | (~made.passed & (X[:, 0] > 0))
    new = ConformalClassifier(**options)
    new.fit(X, np.where(is_known[:, None], Y, np.nan), previous=old)
    found = sureset.evaluate(new.predict_set(later), truth)
    assert found.missed_share < 0.13
    assert new.decide(later).passed.mean() > 0.2


def test_retraining_can_be_told_that_nothing_orders_the_rows():
    random = np.random.default_rng(3)
    old = ConformalClassifier(LogisticRegression(), max_error=0.1).fit(*loans(random, 3_000))
    X, y = loans(random, 9_000)
    known = reviewed(old.decide(X, audit=0.2), X[:, 0], y, done=1)
    new = ConformalClassifier(LogisticRegression(), max_error=0.1)
    assert new.fit(X, known, previous=old, time=False).decide(X).accepted.any()
