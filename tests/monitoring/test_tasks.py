"""The alarms of the tasks other than classes."""

import numpy as np
import pytest
from scipy.stats import binom

import sureset
from tests.simulation import measured


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def findings(monitor):
    return [alarm.finding for alarm in monitor.alarms]


def tagged(rng, rows, flipped=0.0):
    proba = rng.beta(0.2, 0.4, (rows, 3))
    truth = rng.random((rows, 3)) < proba
    truth[:, 1] ^= rng.random(rows) < flipped
    return proba, truth


@pytest.mark.parametrize("score", ["absolute", "signed", "normalised"])
def test_steady_regression_streams_raise_few_false_alarms(rng, score):
    false, strata = 0, np.arange(10_000) % 2
    for _ in range(60):
        point, spread, y = measured(rng, 10_000)
        own = {"spread": spread[:200], "strata": strata[:200], "nonconformity": score}
        cal = sureset.calibrate_regression(point[:200], y[:200], **own)
        monitor = sureset.Monitor(cal, false_alarm=0.2, window=1)
        for rows in np.arange(200, 10_000).reshape(4, -1):
            monitor.update(point[rows], y[rows], spread=spread[rows], strata=strata[rows])
        false += bool(monitor.alarms)
    assert binom.sf(false - 1, 60, 0.2) > 0.001


def test_regression_alarms_name_what_changed(rng):
    (point, _, y), strata = measured(rng, 3000), np.array(["a", "b"] * 1000)
    cal = sureset.calibrate_regression(point[:1000], y[:1000], strata=strata[:1000])
    point, y, monitor = point[1000:], y[1000:], sureset.Monitor(cal)
    intervals = monitor.update(point, y, strata=strata)
    assert (intervals.low == cal.predict(point, strata=strata).low).all()
    assert monitor.status().coverage == sureset.evaluate(intervals, y).coverage
    assert not monitor.alarms
    monitor.update(point + 3, y + 3 + (strata == "b") * 5, strata=strata)
    assert set(findings(monitor)) == {
        "the predictions are higher",
        "coverage is below 90% in the stratum 'b'",
        "coverage is below 90%",
    }


@pytest.mark.parametrize("decisive", [{"cutoff": 0.0}, {"tolerance": 3.0}])
def test_a_regression_rule_is_judged_by_late_values(rng, decisive):
    point, spread, y = measured(rng, 6000)
    cal = sureset.calibrate_regression(point[:4000], y[:4000], spread=spread[:4000])
    policy, point, spread, y = (
        sureset.certify(cal, 0.05, **decisive),
        *(a[4000:] for a in (point, spread, y)),
    )
    monitor = sureset.Monitor(policy)
    monitor.update(point, spread=spread, row_ids=range(2000))
    monitor.label(range(2000), y)
    assert monitor.status().error == policy.evaluate(policy.decide(point, spread=spread), y).error
    assert monitor.status().holds
    assert "outside" not in repr(monitor.status())
    monitor.label(range(2000), y + rng.normal(size=2000) * 3)
    assert "error" in {alarm.kind for alarm in monitor.alarms}


def test_steady_multilabel_streams_raise_few_false_alarms(rng):
    false = 0
    for _ in range(40):
        monitor = sureset.Monitor(
            sureset.calibrate_multilabel(*tagged(rng, 300)), false_alarm=0.2, window=1
        )
        for _ in range(3):
            monitor.update(*tagged(rng, 4000))
        false += bool(monitor.alarms)
    assert binom.sf(false - 1, 40, 0.2) > 0.001


def test_multilabel_alarms_name_the_label(rng, tmp_path):
    cal = sureset.calibrate_multilabel(*tagged(rng, 3000), labels=list("abc"))
    monitor, (proba, truth) = sureset.Monitor(sureset.certify(cal, 0.1)), tagged(rng, 1000)
    assert (monitor.update(proba, row_ids=range(1000)).mask == cal.predict_set(proba).mask).all()
    monitor.label(
        range(1000),
        [None, *([k for k, has in zip("abc", row, strict=True) if has] for row in truth[1:])],
    )
    sureset.save(monitor, tmp_path / "monitor")
    monitor = sureset.load(tmp_path / "monitor")
    assert (monitor.status().labelled, monitor.status().holds) == (999, True)
    monitor.update(*tagged(rng, 2000, flipped=0.4))
    assert {
        "over 10% of the rows accepted as 'b: yes' are wrong",
        "for the label 'b', coverage is below 90% for the class 'yes'",
        "the sets miss over 10% of the true labels",
    } <= set(findings(monitor))
    assert not [text for text in findings(monitor) if "'a" in text or "'c" in text]


def test_multilabel_sets_adapt(rng):
    cal, (proba, truth) = sureset.calibrate_multilabel(*tagged(rng, 2000)), tagged(rng, 20_000, 0.4)
    assert (
        sureset.Monitor(cal, adapt=True).update(proba).mask == cal.predict_set(proba).mask
    ).all()
    for adapt, (least, most) in ((False, (0.15, 1)), (True, (0.095, 0.105))):
        missed = truth & ~sureset.Monitor(cal, adapt=adapt).update(proba, truth).mask
        has = truth.any(axis=1)
        assert least < np.mean(missed[has].sum(axis=1) / truth[has].sum(axis=1)) < most


def test_several_targets_are_covered_together(rng):
    point, errors = rng.normal(size=(2, 5000, 2))
    cal = sureset.calibrate_regression(point[:1000], (point + errors)[:1000])
    monitor, y = sureset.Monitor(cal), (point + errors)[1000:]
    intervals = monitor.update(point[1000:], row_ids=range(4000))
    monitor.label(range(4000), y)
    assert monitor.status().coverage.value == intervals.contains(y).mean()
    assert not monitor.alarms
    monitor.label(range(4000), y + np.array([0, 2]))
    assert findings(monitor) == ["coverage is below 90%"]


def test_answers_are_judged_by_whether_they_were_right(rng, tmp_path):
    confidence = rng.normal(size=6000) * 3
    correct = rng.logistic(size=6000) < confidence
    policy = sureset.certify_answers(confidence[:3000], correct[:3000], 0.05)
    monitor, confidence, correct = sureset.Monitor(policy), confidence[3000:], correct[3000:]
    decisions = monitor.update(confidence, row_ids=range(3000))
    monitor.label(range(3000), [None, *np.where(correct, "yes", "no")[1:]])
    monitor.label(0, correct[0])
    sureset.save(monitor, tmp_path / "monitor")
    monitor = sureset.load(tmp_path / "monitor")
    assert monitor.status().error == policy.evaluate(decisions, correct).error
    assert monitor.status().holds
    assert "overage" not in repr(monitor.status())
    monitor.update(confidence + 2, correct)
    assert findings(monitor) == [
        "the model is more confident",
        "over 5% of the accepted rows are wrong",
    ]
    with pytest.raises(sureset.InputError, match="no sets or intervals"):
        sureset.Monitor(policy, adapt=True)


def exact_models():
    """A model of each task, from numbers that every machine computes alike."""
    point, errors = np.arange(256.0) - 128, (np.arange(256) * 37 % 16 - 8) / 4
    share = (np.arange(256) % 16 + 0.5) / 16
    regression = sureset.calibrate_regression(point, point + errors)
    pair, tags = np.column_stack([point, -point]), np.column_stack([share, 1 - share])
    return {
        "regression": regression,
        "cutoff": sureset.certify(regression, 0.1, cutoff=0.0),
        "targets": sureset.calibrate_regression(pair, pair + errors[:, None]),
        "labels": sureset.calibrate_multilabel(tags, tags > 0.5),
        "answers": sureset.certify_answers(share, share > 0.2, 0.1),
    }


def test_fingerprints_are_those_that_saved_states_hold():
    found = {k: sureset.Monitor(m).state.fingerprint[:12] for k, m in exact_models().items()}
    assert found == {
        "regression": "cc7b41a8ecb7",
        "cutoff": "df62e4a33e49",
        "targets": "304c5c796a98",
        "labels": "ef54f15e2db0",
        "answers": "6235471aabb7",
    }
