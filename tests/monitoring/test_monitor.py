import json
import pickle
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.streams import simulated
from sureset import (
    InputError,
    SuresetWarning,
    calibrate,
    calibrate_scores,
    evaluate,
    posterior_error,
    singleton_error,
)
from sureset.certification.policy import certify
from sureset.conformal.cross import CrossCalibration
from sureset.monitoring.monitor import Monitor

MIX = (0.5, 0.3, 0.2)
KNOWN = simulated(np.random.default_rng(0), 1500, MIX, skill=2.5)
PROBA, Y = simulated(np.random.default_rng(1), 2000, MIX, skill=2.5)
WORSE = simulated(np.random.default_rng(2), 2000, MIX, skill=1.0)
CAL = calibrate(*KNOWN, by_class=True)
POLICY = certify(CAL)


def summary(monitor):
    return monitor.status().to_dict()


def test_the_status_agrees_with_the_batch_functions():
    monitor = Monitor(POLICY)
    sets, status = monitor.update(PROBA, Y), monitor.status()
    assert (sets.mask == CAL.predict(PROBA).mask).all()
    assert status.holds
    assert not status.alarm
    assert status.coverage == status.recent_coverage == evaluate(sets, Y).coverage
    assert status.singleton_error == evaluate(sets, Y).singleton_error
    assert status.posterior.to_dict() == posterior_error(sets).to_dict()
    assert status.estimate.to_dict() == singleton_error(CAL, batch=sets).to_dict()
    for label, row in POLICY.evaluate(POLICY.decide(PROBA), Y).by_predicted.items():
        assert status.by_predicted[label].error == row.error
    assert repr(status).startswith("No alarm after 2,000 rows")
    assert len(status.to_frame()) == 1
    json.dumps(status.to_dict(), allow_nan=False)


def test_no_rows():
    monitor = Monitor(POLICY)
    assert len(monitor.update(np.empty((0, 3)), [], row_ids=[])) == 0
    monitor.label([], [])
    assert "No alarm after 0 rows" in repr(Monitor.resume(monitor.state, POLICY).status())


@pytest.mark.parametrize("known_by", ["nothing", "ids", "key"])
@pytest.mark.parametrize(
    ("model", "adapt"), [(POLICY, False), (CAL, False), (calibrate(*KNOWN, smooth=True), True)]
)
def test_chunks_and_restarts_change_nothing(model, adapt, known_by):
    proba, y = np.vstack([PROBA, WORSE[0]]), np.append(Y, WORSE[1]).astype(float)
    y[::3] = np.nan

    def run(bounds):
        monitor, masks = Monitor(model, adapt=adapt, window=700), []
        for start, stop in pairwise(bounds):
            options = {
                "ids": {"row_ids": range(start, stop)},
                "key": {"batch_key": "file", "batch_start": start},
            }.get(known_by, {})
            masks.append(monitor.update(proba[start:stop], y[start:stop], **options).mask)
            monitor = Monitor.resume(pickle.loads(pickle.dumps(monitor.state)), model)
        return summary(monitor), np.vstack(masks).tolist()

    whole = run([0, 4000])
    assert whole[0]["alarm"]
    assert run([0, 1, 2, 2, 17, 900, 2003, 2100, 4000]) == whole


@pytest.mark.parametrize(
    "options", [{}, {"row_ids": [f"r{n}" for n in range(2000)]}, {"batch_key": 7}]
)
def test_a_batch_fed_again_counts_once_but_gives_its_labels(options):
    once, thrice = Monitor(POLICY), Monitor(POLICY)
    once.update(PROBA, Y)
    for y in (None, Y, Y):
        thrice.update(PROBA, y, **options)
    assert summary(thrice) == summary(once) | {"repeats": 4000}


def test_a_batch_longer_than_the_window_counts_once():
    monitor = Monitor(CAL, window=300)
    monitor.update(PROBA, batch_key="file")
    for start in range(0, 2000, 500):
        rows = slice(start, start + 500)
        monitor.update(PROBA[rows], Y[rows], batch_key="file", batch_start=start)
    status = monitor.status()
    assert (status.rows, status.labelled, status.lost_labels) == (2000, 300, 1700)
    assert len(monitor.state.remembered.ids) == 300


def test_rows_that_recur_by_chance_count_each_time():
    monitor = Monitor(CAL)
    for batch in [PROBA[0]] * 3 + [np.tile(PROBA[:2], (50, 1))] * 2:
        monitor.update(batch)
    assert monitor.status().rows == 203


@given(st.lists(st.lists(st.integers(0, 12), max_size=9), max_size=8), st.integers(1, 6))
def test_the_window_holds_exactly_the_latest_rows(batches, window):
    monitor, counted = Monitor(CAL, window=window), []
    for ids in batches:
        monitor.update(PROBA[: len(ids)], row_ids=ids)
        monitor = Monitor.resume(monitor.state, CAL)
        for row_id in ids:
            counted += [row_id] * (row_id not in counted[-window:])
    assert monitor.state.totals.rows == len(counted)


def test_late_labels_in_any_order_are_judged_by_the_set_that_was_given():
    proba, y = simulated(np.random.default_rng(3), 2000, np.full(20, 0.05))
    monitor = Monitor(calibrate(proba[:1000], y[:1000]), adapt=True)
    sets = monitor.update(proba, row_ids=range(2000))
    order = np.random.default_rng(0).permutation(2000)
    monitor.label(order, y[order])
    monitor.label(order, (y[order] + 1) % 20)
    assert monitor.status().coverage == evaluate(sets, y).coverage
    with pytest.warns(SuresetWarning, match="1 labels were not used"):
        monitor.label(5000, 1)


@pytest.mark.parametrize(
    "y",
    [
        ["a", None, "c"],
        ["a", np.nan, "c"],
        pd.Series(["a", None, "c"], index=[2, 0, 1], dtype="category"),
        pd.Series(["a", pd.NA, "c"], dtype="string"),
    ],
)
def test_gaps_in_labels(y):
    monitor = Monitor(calibrate(KNOWN[0], np.array(list("abc"))[KNOWN[1]]))
    monitor.update(np.eye(3), y)
    monitor.update(np.eye(3), [None] * 3)
    monitor.update([1, 0, 0], "a", row_ids="one")
    with pytest.warns(SuresetWarning, match="'z' is not one of the classes"):
        monitor.update([1, 0, 0], "z")
    status = monitor.status()
    assert (status.rows, status.labelled, status.coverage.value) == (8, 4, 0.75)


def test_strata_scores_and_folds():
    strata = np.array(["north", "south"])[np.arange(2000) % 2]
    monitor = Monitor(calibrate(*KNOWN, strata=strata[:1500]))
    monitor.update(PROBA, np.where(strata == "south", (Y + 1) % 3, Y), strata=strata)
    assert [alarm.finding for alarm in monitor.alarms] == [
        "coverage is below 90% in the stratum 'south'"
    ]
    cross = CrossCalibration(replace(CAL, method="cv"), np.arange(1500) % 2)
    for cal, shaped in (
        (calibrate_scores(-KNOWN[0], KNOWN[1]), np.negative),
        (cross, lambda proba: [proba, proba]),
    ):
        monitor = Monitor(cal, adapt=True)
        monitor.update(shaped(PROBA), Y)
        assert not monitor.alarms
        monitor.update(shaped(WORSE[0]))
        assert monitor.alarms[0].finding == "the model is less confident"


@pytest.mark.parametrize(("per_class", "label"), [(True, 1), (False, None)])
def test_only_eligible_accepted_rows_raise_the_error_alarm(per_class, label):
    policy = certify(CAL, per_class=per_class, eligible=np.ones(1500, bool))
    spoilt = np.where(Y == 1, 0, Y)
    monitor = Monitor(policy)
    monitor.update(PROBA, spoilt, eligible=Y != 1, batch_key=1)
    assert not monitor.alarms
    monitor.update(PROBA, spoilt, eligible=Y >= 0, batch_key=2)
    assert [(alarm.kind, alarm.label) for alarm in monitor.alarms] == [("error", label)]
    assert not monitor.status().holds
    assert "the labels show" in repr(monitor.status())


def test_drift_undoes_the_promise_unless_recent_labels_steer_the_level():
    monitor = Monitor(CAL, adapt=True, recent=1000)
    monitor.update(*WORSE)
    assert monitor.status().alarm
    assert monitor.status().holds
    monitor.update(WORSE[0][::-1])
    assert not monitor.status().holds


def test_a_state_is_a_snapshot_of_its_own_model_without_ids():
    monitor, ids = Monitor(POLICY), np.arange(2000) + 10**9
    monitor.update(PROBA, row_ids=ids)
    state, before = monitor.state, summary(monitor)
    monitor.update(*WORSE)
    Monitor.resume(state, POLICY).update(*WORSE)
    assert summary(Monitor.resume(state, CAL, POLICY)) == before
    assert not np.isin(state.remembered.ids, ids).any()
    for other in (CAL, certify(CAL, 0.1), certify(calibrate(PROBA, Y))):
        with pytest.raises(InputError, match="another model"):
            Monitor.resume(state, other)


def test_a_damaged_state_is_refused():
    monitor = Monitor(POLICY)
    monitor.update(PROBA[:100])
    state = monitor.state
    for damage in (
        {"remembered": replace(state.remembered, facts=state.remembered.facts + 1000)},
        {"remembered": replace(state.remembered, sets=state.remembered.sets[:, :0])},
        {"totals": replace(state.totals, rows=5)},
        {"drift_pending": state.drift_pending + 16},
        {"errors": state.drift},
        {"level": np.nan},
        {"settings": None},
    ):
        with pytest.raises(InputError):
            Monitor.resume(replace(state, **damage), POLICY)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": Y[:5]}, "y has 5 rows"),
        ({"y": [1, "a"] * 1000}, "all text or all numbers"),
        ({"row_ids": [1]}, "row_ids has 1 rows"),
        ({"eligible": Y > 0}, "no policy"),
        ({"batch_start": 3}, "needs a batch_key"),
        ({"batch_key": 1, "batch_start": 3}, "in order"),
        ({"batch_key": 1.5}, "whole number or text"),
    ],
)
def test_a_refused_batch_changes_nothing(options, message):
    monitor = Monitor(CAL)
    with pytest.raises(InputError, match=message):
        monitor.update(PROBA, **options)
    assert summary(monitor) == summary(Monitor(CAL))


@pytest.mark.parametrize(
    "options", [{"alpha": 95}, {"false_alarm": 0}, {"window": 0}, {"window": 10**9}, {"policy": 1}]
)
def test_bad_options(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Monitor(CAL, **options)
