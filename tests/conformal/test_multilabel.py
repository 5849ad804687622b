import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier

import sureset
from sureset import InputError, SuresetWarning, calibrate_multilabel
from tests.simulation import assert_at_least, assert_mean_at_least

NAMES = ["drama", "news", "sport"]


def tagged(random, rows, shift=(0, -1, -2), digits=9):
    proba = (1 / (1 + np.exp(-3 * random.normal(size=(rows, 3)) - shift))).round(digits)
    return proba, random.random((rows, 3)) < proba


def test_every_form_of_input_gives_the_same():
    proba, truth = tagged(np.random.default_rng(0), 300)
    expected = calibrate_multilabel(proba, truth, labels=NAMES).predict(proba).to_dict()
    frame, lists = pd.DataFrame(proba, columns=NAMES), [list(np.array(NAMES)[r]) for r in truth]
    for own, y in (
        (frame, lists),
        (frame, pd.Series(map(set, lists))),
        (frame[NAMES[::-1]], pd.DataFrame(truth.astype(int), columns=NAMES)),
        (proba.tolist(), truth.astype(int).tolist()),
        ([np.c_[1 - p, p] for p in proba.T], sparse.csr_array(truth)),
    ):
        assert calibrate_multilabel(own, y, labels=NAMES).predict(own).to_dict() == expected


@pytest.mark.parametrize(
    ("proba", "y", "message"),
    [
        ([[0.5, 2.0]], [[0, 1]], "row 0 .* 'b' is 2"),
        ([[np.nan, 0.5]], [[0, 1]], "row 0 .* 'a' is nan"),
        ([[0.5, 0.5]], [["c"]], "no column for the label 'c'"),
        ([[0.5, 0.5]], ["a"], "a list of labels for each row"),
        ([[0.5, 0.5]], np.array([[0, 2]]), "only 0 and 1"),
        ([[0.5, 0.5]], [["a"], ["b"]], "y has 2 rows"),
    ],
)
def test_bad_input(proba, y, message):
    with pytest.raises(InputError, match=message):
        calibrate_multilabel(proba, y, labels=["a", "b"])


@pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
@given(st.integers(0, 2**32), st.integers(1, 30), st.sampled_from([0.1, 0.25, 0.5]))
def test_the_threshold_is_that_of_conformal_risk_control(seed, rows, alpha):
    proba, truth = tagged(np.random.default_rng(seed), rows, digits=1)
    proba = proba.astype(np.float32)

    def is_within(threshold):
        missed = (truth & (proba < threshold)).sum(axis=1).tolist()
        losses = map(Fraction, missed, np.maximum(truth.sum(axis=1), 1).tolist())
        return sum(losses) + 1 <= Fraction(str(alpha)) * (truth.any(axis=1).sum() + 1)

    expected = max(filter(is_within, [*proba[truth], np.inf]), default=-np.inf)
    assert calibrate_multilabel(proba, truth).threshold(alpha) == expected


def test_both_kinds_of_set_keep_their_promise():
    random, kept, whole = np.random.default_rng(1), [], []
    for _ in range(700):
        proba, truth = tagged(random, 25, digits=1)
        truth[:, 0] |= ~truth.any(axis=1)
        cal = calibrate_multilabel(proba[1:], truth[1:], by_class=False)
        kept.append(1 - sureset.evaluate(cal.predict_set(proba[:1], 0.2), truth[:1]).missed_share)
        sets = cal.predict_set(proba[:1], 0.2, control="all_labels")
        whole.append(sureset.evaluate(sets, truth[:1]).all_labels.value == 1)
    assert_mean_at_least(kept, 0.8)
    assert_at_least(whole, 0.8)
    assert np.mean(kept) < 0.93


@pytest.mark.parametrize("score", ["gap", "hinge", "hcs"])
def test_a_true_label_is_seldom_answered_no(score):
    random, hits = np.random.default_rng(2), []
    for _ in range(300):
        proba, truth = tagged(random, 300)
        cal = calibrate_multilabel(proba[:150], truth[:150], nonconformity=score, by_class=True)
        hits.append(not cal.predict(proba[150:][truth[150:, 2]][:1]).no[0, 2])
    assert_at_least(hits, 0.9)


def test_each_labels_certificate_holds():
    random, kept = np.random.default_rng(3), []
    population, _ = tagged(random, 5000)
    for _ in range(200):
        policy = sureset.certify(calibrate_multilabel(*tagged(random, 500)), {1: 0.1})
        accepted = policy.decide(population, partial=True).yes[:, 0]
        kept.append(not accepted.any() or 1 - population[accepted, 1].mean() <= 0.1)
    assert_at_least(kept, 0.9)


def test_a_rare_label_blocks_no_other():
    random = np.random.default_rng(4)
    proba, truth = tagged(random, 2000, shift=(0, -1, -40))
    with pytest.warns(SuresetWarning, match="'sport' has too few calibration rows"):
        cal = calibrate_multilabel(proba[:1000], truth[:1000], labels=NAMES)
    policy, answers = sureset.certify(cal, 0.1), cal.predict(proba[1000:])
    decisions = policy.decide(proba[1000:])
    assert decisions.yes.mean(axis=0)[:2].min() > 0.1
    assert not decisions.yes[:, 2].any()
    errors, checked = sureset.singleton_error(cal), policy.evaluate(decisions, truth[1000:])
    observed = sureset.evaluate(answers, truth[1000:])
    assert observed["news"].singleton_error.value == pytest.approx(
        errors["news"].overall.value, abs=0.04
    )
    assert checked["drama"].verdict == "as promised"
    for result in (cal, policy, answers, errors, checked, observed, cal.predict_set(proba)):
        assert repr(result)
        assert len(result.to_frame())
        assert json.dumps(result.to_dict(), allow_nan=False)


def test_emotions(data_folder):
    table = pd.read_csv(data_folder / "multilabel" / "emotions.csv").sample(frac=1, random_state=0)
    X, y = table.iloc[:, :-6], table.iloc[:, -6:]
    model = RandomForestClassifier(40, random_state=0).fit(X[:250], y[:250])
    cal = calibrate_multilabel(model.predict_proba(X[250:420]), y[250:420], labels=y.columns)
    proba = model.predict_proba(X[420:])
    assert sureset.evaluate(cal.predict_set(proba), y[420:]).missed_share < 0.17
    by_label = sureset.evaluate(cal.predict(proba), y[420:]).by_label
    assert {evaluation.verdict for evaluation in by_label.values()} == {"as promised"}


def seldom_tagged(random, rows):
    """Five rows in six have no label. Every other row is in a stratum that the model underrates."""
    proba, is_hard = random.beta(0.1, 2, (rows, 4)), np.arange(rows) % 2 == 1
    truth = random.random((rows, 4)) < proba
    return proba * np.where(is_hard, 0.2, 1)[:, None], truth, is_hard


@pytest.mark.parametrize("control", ["missed_share", "all_labels"])
def test_the_promise_is_about_rows_that_have_labels_in_each_stratum(control):
    random, held = np.random.default_rng(0), []
    for _ in range(60):
        proba, truth, strata = seldom_tagged(random, 3_000)
        cal = sureset.calibrate_multilabel(
            proba[:1_000], truth[:1_000], strata=strata[:1_000], by_class=False
        )
        sets = cal.predict_set(proba[1_000:], control=control, strata=strata[1_000:])
        found = sureset.evaluate(sets, truth[1_000:])
        held.append([rate.value for rate in found.by_stratum.values()])
    for shares in np.transpose(held):
        assert_mean_at_least(shares, 0.9)
        assert shares.mean() < 0.93
    has_labels = truth[1_000:].any(axis=1)
    missed = (truth[1_000:] & ~sets.mask)[has_labels].sum(axis=1) / truth[1_000:][has_labels].sum(
        axis=1
    )
    assert (found.missed_share, found.rows_with_labels) == (
        pytest.approx(missed.mean()),
        len(missed),
    )
    assert sureset.evaluate(sets, truth[1_000:, ::-1]).verdict == "below promise"


def test_each_label_has_its_coverage_in_each_stratum():
    proba, truth, strata = seldom_tagged(np.random.default_rng(1), 40_000)
    cal = sureset.calibrate_multilabel(proba[:20_000], truth[:20_000], strata=strata[:20_000])
    answers = cal.predict(proba[20_000:], strata=strata[20_000:])
    hard = truth[20_000:] & strata[20_000:, None]
    assert answers.no[hard].mean() == pytest.approx(0.1, abs=0.03)
    with pytest.raises(sureset.InputError, match="pass strata="):
        cal.predict(proba)
