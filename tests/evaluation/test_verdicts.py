"""Verdicts: wrong when they should be, seldom otherwise, and with groups and audits."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import sureset
from tests.simulation import assert_at_least, classified, measured

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")


def accurate(random, labels, classes):
    logits = random.normal(size=(len(labels), classes)) + 6 * np.eye(classes)[labels]
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def test_shuffled_labels_of_rare_classes_are_below_promise():
    random, labels = np.random.default_rng(0), np.repeat(np.arange(100), 5)
    cal = sureset.calibrate(accurate(random, labels, 100), labels, by_class="auto")
    sets = cal.predict(accurate(random, labels, 100))
    assert sureset.evaluate(sets, labels).verdict == "as promised"
    assert sureset.evaluate(sets, random.permutation(labels)).verdict == "below promise"


@pytest.mark.parametrize("by_class", [False, True, "auto"])
def test_new_labels_count_against_the_promise(by_class):
    proba, labels = classified(np.random.default_rng(1), 1_000)
    sets = sureset.calibrate(proba[:500], labels[:500], by_class=by_class).predict(proba[500:])
    found = sureset.evaluate(sets, np.where(np.arange(500) % 2, labels[500:], 7))
    assert found.verdict == "below promise"
    assert "That is below promise" in found._blocks()[0]


@pytest.mark.parametrize("by_class", [True, "auto"])
def test_sound_calibrations_are_seldom_condemned(by_class):
    random, verdicts = np.random.default_rng(2), []
    for _ in range(300):
        proba, labels = classified(random, 3_150, 6, prior=[30, 10, 3, 1, 1, 0.3])
        strata = random.integers(2, size=3_150)
        options = {"classes": range(6), "by_class": by_class, "strata": strata[:150]}
        cal = sureset.calibrate(proba[:150], labels[:150], **options)
        sets = cal.predict(proba[150:], strata=strata[150:])
        verdicts.append(sureset.evaluate(sets, labels[150:]).verdict == "as promised")
    assert_at_least(verdicts, 0.99)


def test_copies_of_a_few_rows_are_not_mistaken_for_evidence():
    random, plain, grouped = np.random.default_rng(3), [], []
    for _ in range(100):
        point, _, y = measured(random, 2_040)
        cal, copies = sureset.calibrate_regression(point[40:], y[40:]), np.repeat(range(40), 50)
        intervals = cal.predict(point[copies])
        plain.append(sureset.evaluate(intervals, y[copies]).verdict == "as promised")
        grouped.append(
            sureset.evaluate(intervals, y[copies], groups=copies).verdict == "as promised"
        )
    assert np.mean(plain) < 0.85
    assert_at_least(grouped, 0.99)
    assert sureset.evaluate(intervals, y[copies] + 2, groups=copies).verdict == "below promise"


def audit(random, accepted, y, share=0.05):
    """Decisions, and the outcomes of the rows that a person then sees."""
    is_seen = ~accepted | (random.random(len(y)) < share)
    alike = dict.fromkeys(("confidence", "top_columns"), np.zeros(len(y)))
    decisions = SimpleNamespace(passed=accepted, centre=None, _draws=None, **alike)
    return decisions, np.where(is_seen, y, np.nan)


def test_sets_are_weighted_when_only_reviewed_and_audited_rows_have_labels():
    random = np.random.default_rng(4)
    proba, labels = classified(random, 21_000, sharpness=3)
    sets = sureset.calibrate(proba[:1_000], labels[:1_000]).predict(proba[1_000:])
    truth, accepted = sureset.evaluate(sets, labels[1_000:]), proba[1_000:].max(axis=1) > 0.7
    found = []
    for _ in range(40):
        decisions, y = audit(random, accepted, labels[1_000:])
        found.append(sureset.evaluate(sets, y, decisions=decisions))
    for name in ("coverage", "singleton_error"):
        rates, true = [getattr(one, name) for one in found], getattr(truth, name).value
        assert_at_least([rate.low <= true <= rate.high for rate in rates], 0.95)
        assert np.mean([rate.value for rate in rates]) == pytest.approx(true, abs=0.004)
    naive = sureset.evaluate(sets[~np.isnan(y)], y[~np.isnan(y)])
    assert naive.singleton_error.low > truth.singleton_error.high
    assert found[0].singleton_rate == truth.singleton_rate
    with pytest.raises(sureset.InputError, match="pass decisions= too"):
        sureset.evaluate(sets, y)


def test_intervals_are_weighted_too_and_give_no_figure_without_an_audit():
    random = np.random.default_rng(5)
    point, spread, y = measured(random, 41_000)
    intervals = sureset.calibrate_regression(point[:1_000], y[:1_000]).predict(point[1_000:])
    truth, accepted = sureset.evaluate(intervals, y[1_000:]), spread[1_000:] < 1.6
    decisions, seen = audit(random, accepted, y[1_000:])
    found = sureset.evaluate(intervals, seen, decisions=decisions)
    assert found.coverage.low < truth.coverage.value < found.coverage.high
    assert found.interval_score == pytest.approx(truth.interval_score, rel=0.05)
    assert found.mean_width == pytest.approx(truth.mean_width)
    blind = sureset.evaluate(
        intervals, audit(random, accepted, y[1_000:], 0)[1], decisions=decisions
    )
    assert (blind.verdict, blind.to_dict()["coverage"]["value"]) == ("too few labels", None)
    assert "Audit some accepted rows" in blind.sampling


def test_coverage_by_any_column():
    point, spread, y = measured(np.random.default_rng(6), 4_000)
    intervals = sureset.calibrate_regression(point[:1_000], y[:1_000]).predict(point)
    kinds = pd.Series(np.where(spread > 1.5, "hard", "easy"))
    found = sureset.evaluate(intervals, y, strata=kinds).by_stratum
    for kind, rows in kinds.groupby(kinds).groups.items():
        assert found[kind] == sureset.Rate.of(intervals.contains(y)[rows].sum(), len(rows))
    assert found["hard"].high < 0.87


def test_frames_keep_the_index_of_the_input():
    proba, labels = classified(np.random.default_rng(7), 300)
    new = pd.DataFrame(proba[200:]).sort_values(0)
    cal = sureset.calibrate(proba[:200], labels[:200])
    frame = cal.predict(new).to_frame()
    assert (new.join(frame)["top"] == new.idxmax(axis=1)).all()
    lone = frame[frame["size"] == 1].iloc[0]
    estimate = sureset.singleton_error(cal).by_predicted[lone["set"][0]]
    assert lone["error"] == round(estimate.value, 4)
    assert cal.predict(new)[5:9].to_frame().index.equals(new.index[5:9])
    regression = sureset.calibrate_regression(proba[:200, 0], labels[:200])
    assert (new.join(regression.predict(new[0]).to_frame())["prediction"] == new[0]).all()
    assert regression.predict_distribution(new[0]).to_frame().index.equals(new.index)
    several = sureset.calibrate_multilabel(proba[:200], np.eye(3)[labels[:200]])
    for result in (several.predict(new), several.predict_set(new)):
        assert result.to_frame().index.equals(new.index)


def test_decisions_by_any_column_from_an_audit():
    random = np.random.default_rng(8)
    proba, labels = classified(random, 24_000, 2, sharpness=3)
    is_hard = random.random(24_000) < 0.1
    labels = np.where(is_hard & (random.random(24_000) < 0.2), 1 - labels, labels)
    policy = sureset.certify(sureset.calibrate(proba[:4_000], labels[:4_000]), 0.07)
    decisions, truth, is_hard = policy.decide(proba[4_000:]), labels[4_000:], is_hard[4_000:]
    y = audit(random, decisions.accepted, truth, 0.2)[1]
    hard = policy.evaluate(decisions, y, strata=is_hard).by_stratum[True]
    assert hard.automated.value == decisions.accepted[is_hard].mean()
    assert (
        0.1
        < hard.error.low
        < (decisions.top != truth)[decisions.accepted & is_hard].mean()
        < hard.error.high
    )


def test_a_labels_missed_rows_are_weighted_from_an_audit():
    random = np.random.default_rng(9)
    proba = random.beta(0.05, 0.5, (64_000, 2))
    truth = random.random(proba.shape) < proba
    policy = sureset.certify(sureset.calibrate_multilabel(proba[:4_000], truth[:4_000]), 0.1)
    decisions, truth = policy.decide(proba[4_000:]), truth[4_000:]
    is_seen = ~decisions.passed | (random.random(60_000) < 0.05)
    found = policy.evaluate(decisions, np.where(is_seen[:, None], truth, np.nan))
    missed = found[0].by_predicted["yes"].missed
    assert missed.low < decisions.no[truth[:, 0], 0].mean() < missed.high
    assert decisions.no[truth[:, 0] & is_seen, 0].mean() < missed.low
