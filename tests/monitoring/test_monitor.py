import json
import pickle
from concurrent.futures import ThreadPoolExecutor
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
    Monitor,
    SuresetWarning,
    calibrate,
    calibrate_regression,
    calibrate_scores,
    certify,
    evaluate,
    posterior_error,
    singleton_error,
)
from sureset.conformal.cross import CrossCalibration
from sureset.store.nodes import check_types

MIX = (0.5, 0.3, 0.2)
KNOWN = simulated(np.random.default_rng(0), 1500, MIX, skill=2.5)
PROBA, Y = simulated(np.random.default_rng(1), 2000, MIX, skill=2.5)
WORSE = simulated(np.random.default_rng(2), 2000, MIX, skill=1.0)
CAL = calibrate(*KNOWN, by_class=True)
POLICY = certify(CAL)


def summary(monitor):
    return monitor.status().to_dict()


def kinds(monitor):
    return {alarm.kind for alarm in monitor.alarms}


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


@pytest.mark.parametrize("adapt", [False, True])
@pytest.mark.parametrize("task", ["sets", "rule", "intervals"])
def test_lone_rows_that_wait_to_be_counted_end_as_rows_counted_at_once(task, adapt):
    model, (output, y) = POLICY if task == "rule" else CAL, WORSE
    if task == "intervals":
        noise = np.random.default_rng(3).normal(size=(4, 2000))
        model, (output, y) = calibrate_regression(*noise[:2]), 3 * noise[2:]
    waiting, counted = (Monitor(model, adapt=adapt, window=400) for _ in range(2))
    for row in range(1600):  # past the first merging of the history
        label = y[row] if row % 5 else None
        # A row with an id never waits.
        answers = (
            waiting.update(output[row], label),
            counted.update(output[row], label, row_ids=row),
        )
        assert len({repr(one[0]) for one in answers}) == 1
    assert waiting.alarms == counted.alarms != ()
    assert repr(summary(waiting)) == repr(summary(counted))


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

    (whole, sets), (cut, cut_sets) = run([0, 4000]), run([0, 1, 2, 2, 17, 900, 2003, 2100, 4000])
    assert whole["alarm"]
    assert cut_sets == sets
    if known_by != "key":  # separate batches show sooner when the change came
        for status in (whole, cut):
            del status["history"]["alarm_rows"], status["alarms"], status["latest"]
            for limits in ("by_predicted", "missed"):
                status[limits] = [one["error"] for one in status[limits].values()]
    assert cut == whole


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
    assert len(monitor.state.remembered["id"]) == 300


def test_rows_that_recur_by_chance_count_each_time():
    monitor = Monitor(CAL)
    for batch in [PROBA[0]] * 3 + [np.tile(PROBA[:2], (50, 1))] * 2:
        monitor.update(batch)
    assert monitor.status().rows == 203


@given(st.lists(st.lists(st.integers(0, 12), max_size=9), max_size=8), st.integers(1, 6))
def test_the_window_holds_exactly_the_latest_rows(batches, window):
    monitor, counted = Monitor(CAL, window=window), []
    for ids in batches:
        monitor.update(PROBA[ids], row_ids=ids)
        monitor = Monitor.resume(monitor.state, CAL)
        counted += [row_id for row_id in dict.fromkeys(ids) if row_id not in counted[-window:]]
    assert monitor.state.totals.rows == len(counted)


def test_late_labels_in_any_order_are_judged_by_the_set_that_was_given():
    proba, y = simulated(np.random.default_rng(3), 2000, np.full(20, 0.05))
    monitor = Monitor(calibrate(proba[:1000], y[:1000]), adapt=True)
    sets = monitor.update(proba, row_ids=range(2000))
    order = np.random.default_rng(0).permutation(2000)
    monitor.label(order, y[order])
    monitor.label(order, y[order])
    assert monitor.status().coverage == evaluate(sets, y).coverage
    with pytest.warns(SuresetWarning, match="1 label was not used"):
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
        "coverage is below 90% in the stratum 'south'",
        "coverage is below 90% over all rows",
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
    monitor.update(PROBA, spoilt, eligible=PROBA.argmax(axis=1) != 1, batch_key=1)
    assert not kinds(monitor) & {"error"}
    monitor.update(PROBA, spoilt, eligible=Y >= 0, batch_key=2)
    assert [alarm.label for alarm in monitor.alarms if alarm.kind == "error"] == [label]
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
    assert not np.isin(state.remembered["id"], ids).any()
    for other in (CAL, certify(CAL, 0.1), certify(calibrate(PROBA, Y))):
        with pytest.raises(InputError, match="another model"):
            Monitor.resume(state, other)


def test_a_damaged_state_is_refused():
    monitor = Monitor(POLICY)
    monitor.update(PROBA[:100])
    state = monitor.state
    kept, sizes = state.remembered, state.evidence.watches
    for damage in (
        *(
            {"remembered": kept | {k: kept[k] + 99}}
            for k in ("cell", "stratum", "decided", "outcome")
        ),
        {"remembered": kept | {"set": kept["set"][:, :0]}},
        {"totals": replace(state.totals, rows=5)},
        {"evidence": replace(state.evidence, watches={"error": sum(sizes.values())})},
        {"history": state.evidence.periods},
    ):
        with pytest.raises(InputError):
            Monitor.resume(replace(state, **damage), POLICY)
    with pytest.raises(InputError):
        check_types(type(state), {"settings": None}, "monitor_state")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": Y[:5]}, "y has 5 rows"),
        ({"y": [1, "a"] * 1000}, "all text or all numbers"),
        ({"row_ids": [1]}, "row_ids has 1 row but"),
        ({"eligible": Y > 0}, "no policy"),
        ({"spread": Y}, "doesn't read 'spread'"),
        ({"groups": [1]}, "groups has 1 row but"),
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


@pytest.mark.parametrize("model", [CAL, POLICY])
@pytest.mark.parametrize("by", [PROBA[:, 0], PROBA.max(axis=1), Y, PROBA.argmax(axis=1) != Y])
def test_the_order_of_a_batch_and_of_its_labels_raises_no_alarm(model, by):
    order, chunked = np.argsort(by, kind="stable"), Monitor(model)
    whole = Monitor(model)
    whole.update(PROBA[order], Y[order])
    for start in range(0, 2000, 100):
        ids = order[start : start + 100]
        chunked.update(PROBA[ids], row_ids=ids, batch_key="file", batch_start=start)
    for start in range(0, 2000, 100):
        ids = order[::-1][start : start + 100]
        chunked.label(ids, Y[ids], batch_start=start)
    for monitor in (whole, chunked):
        monitor.update(*simulated(np.random.default_rng(5), 10, MIX, skill=2.5))
        assert not monitor.alarms


@pytest.mark.parametrize("votes", [None, 2])
def test_next_months_rows_under_the_same_ids_are_counted(votes):
    """With two votes, many rows get just the answer that their id had the month before."""
    rng, ids = np.random.default_rng(4), np.arange(2000)
    known, first, second = (simulated(rng, 2000, MIX, skill=2.5, votes=votes) for _ in range(3))
    monitor, apart = Monitor(calibrate(*known)), Monitor(calibrate(*known))
    for month in (first, second, second):
        monitor.update(*month, row_ids=ids)
    apart.update(*first, row_ids=ids), apart.update(*second, row_ids=ids + 2000)
    assert summary(monitor) == summary(apart) | {"repeats": 2000, "reused_ids": 2000}
    monitor.update(second[0][::-1], second[1], row_ids=ids)
    assert kinds(monitor) == {"coverage"}


def test_a_table_that_holds_both_months_adds_only_the_second():
    monitor, ids = Monitor(CAL), np.tile(np.arange(1000), 2)
    proba = np.vstack([PROBA[:1000], np.roll(PROBA[:1000], 1, axis=1)])
    monitor.update(proba[:1000], row_ids=ids[:1000])
    monitor.update(proba, Y, row_ids=ids)
    assert (monitor.status().rows, monitor.status().labelled) == (2000, 2000)


def test_rows_that_were_rounded_or_edited_are_still_the_same_rows():
    monitor, again = Monitor(CAL), PROBA.round(5)
    again[:3] = again[3:6]
    monitor.update(PROBA, row_ids=range(2000))
    monitor.update(again, Y, row_ids=range(2000))
    assert (monitor.status().rows, monitor.status().labelled) == (2000, 2000)


def test_a_late_label_for_a_recurring_id_is_the_latest_rows_unless_that_is_unclear():
    monitor, ids = Monitor(CAL), [f"c{n}" for n in range(1000)]
    monitor.update(PROBA[:1000], row_ids=ids)
    waiting = Monitor.resume(monitor.state, CAL)
    monitor.label(ids, Y[:1000])
    for one in (monitor, waiting):
        one.update(PROBA[1000:], row_ids=ids)
    monitor.label(ids, Y[1000:])
    assert monitor.status().coverage == evaluate(CAL.predict(PROBA), Y).coverage
    with pytest.raises(InputError, match="The id 'c7' names several rows"):
        waiting.label(ids[7:], Y[7:1000])
    assert waiting.status().labelled == 0


@pytest.mark.parametrize("model", [CAL, POLICY])
def test_corrected_labels_count_as_they_now_stand(model):
    monitor, direct = Monitor(model), Monitor(model)
    wrong = np.where(np.arange(2000) % 3, Y, (Y + 1) % 3)
    monitor.update(PROBA, Y, row_ids=range(2000))
    monitor.label(range(2000), wrong)
    direct.update(PROBA, wrong)
    assert summary(monitor) == summary(direct) | {"corrected": 667}
    assert not monitor.status().holds


def test_threads_lose_no_rows():
    monitor, alone = Monitor(POLICY), Monitor(POLICY)
    with ThreadPoolExecutor(8) as pool:
        pieces = np.arange(2000).reshape(-1, 5)
        list(pool.map(lambda ids: monitor.update(PROBA[ids], Y[ids], row_ids=ids), pieces))
    alone.update(PROBA, Y)
    for name in ("rows", "coverage", "by_predicted", "holds"):
        assert summary(monitor)[name] == summary(alone)[name]
    assert summary(pickle.loads(pickle.dumps(monitor))) == summary(monitor)


def test_the_history_puts_a_late_label_where_its_row_came():
    monitor = Monitor(CAL)
    monitor.update(PROBA, row_ids=range(2000))
    monitor.update(*WORSE)
    monitor.label(range(1024), Y[:1024])
    history = monitor.status().history
    assert history.ends.tolist() == [*range(128, 4000, 128), 4000]
    assert history.labelled[:9].tolist() == [128] * 8 + [0]
    assert history.coverage[0] == evaluate(CAL.predict(PROBA[:128]), Y[:128]).coverage.value
    assert history.coverage[-15:].max() < 0.8 < history.coverage[:8].min()
    assert len(history.to_frame()) == 32


def test_the_latest_labelled_batch_has_figures_of_its_own():
    monitor = Monitor(POLICY)
    for batch in ((PROBA, Y), WORSE, (PROBA[::-1],)):
        monitor.update(*batch)
    latest = monitor.status().latest
    assert latest.coverage == evaluate(CAL.predict(WORSE[0]), WORSE[1]).coverage
    assert latest.error == POLICY.evaluate(POLICY.decide(WORSE[0], partial=True), WORSE[1]).error
    assert f"latest labelled batch, {latest.error} of" in monitor.status()._headline()
