import numpy as np
import pytest
from scipy.stats import binom

import sureset
from benchmarks import monitoring
from benchmarks.streams import large_sets, simulated
from sureset.monitoring.detectors import Detectors, Watch


def within_rate(count, trials, rate):
    return binom.sf(count - 1, trials, rate) > 0.001


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("rows_per_batch", [20, 500])
def test_a_detector_at_its_very_limit_keeps_to_its_risk(rng, rows_per_batch):
    """Each of many detectors is a stream of its own, with a risk of a half."""
    streams = 1000
    detectors = Detectors({"all": Watch(np.full(streams, 0.1), 0.5 * streams, None)})
    for before in range(0, 6000, rows_per_batch):
        detectors.extend(before, rows_per_batch, continues=False)
        hits = rng.binomial(rows_per_batch, 0.1, streams)
        detectors.add_rows(np.array([rows_per_batch, 0]), "all", hits)
        detectors.settle(before + rows_per_batch, 1)
    raised = np.count_nonzero(detectors.raised(6000, 1)["all"])
    assert raised > 0
    assert within_rate(raised, streams, 0.5)


@pytest.mark.filterwarnings("ignore:The class 4 has too few")
@pytest.mark.parametrize("streams", [10, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("with_policy", [False, True])
@pytest.mark.parametrize("source", monitoring.CLEAN)
def test_false_alarms_on_streams_100_times_the_calibration(rng, source, with_policy, streams):
    false = sum(
        monitoring.alarms_falsely(rng, monitoring.CLEAN[source], with_policy=with_policy)
        for _ in range(streams)
    )
    assert within_rate(false, streams, 0.01)


@pytest.mark.parametrize("audit", [1.0, 0.02])
def test_a_doubled_error_is_caught_after_a_long_clean_stretch(rng, audit):
    assert 0 < monitoring.error_delay(rng, audit, 200_000) * audit < 5000


@pytest.mark.parametrize("change", monitoring.CHANGES)
def test_drift_is_caught_after_a_long_clean_stretch(rng, change):
    assert 0 < monitoring.drift_delay(rng, monitoring.CHANGES[change], 200_000) < 50_000


@pytest.mark.parametrize("late_by", [0, 200, 2000])
def test_the_adaptive_level_holds_coverage(rng, late_by):
    covered = monitoring.covered_under_drift(rng, adapt=True, late_by=late_by)[-10_000:]
    assert within_rate((~covered).sum(), 10_000, 0.1)
    assert within_rate(covered.sum(), 10_000, 0.9)


def test_a_fixed_level_does_not(rng):
    covered = monitoring.covered_under_drift(rng, adapt=False, late_by=0)[-10_000:]
    assert not within_rate((~covered).sum(), 10_000, 0.1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
@pytest.mark.usefixtures("data_folder")
def test_held_out_real_rows_raise_no_alarm():
    alarms = [monitoring.held_out_alarms(name) for name in large_sets()]
    assert within_rate(np.sum(alarms), np.size(alarms), 0.01)


@pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
@pytest.mark.parametrize("change", ["shuffled", "half are new"])
def test_all_rows_are_tested_together_where_no_class_has_a_promise(rng, change):
    mix = np.full(60, 1 / 60)
    cal = sureset.calibrate(*simulated(rng, 300, mix, skill=5), classes=range(60), by_class="auto")
    monitor, (proba, y) = sureset.Monitor(cal), simulated(rng, 1000, mix, skill=5)
    monitor.update(proba[:500], y[:500])
    assert monitor.status().holds
    y = rng.permutation(y) if change == "shuffled" else y + 60 * (np.arange(1000) % 2)
    monitor.update(proba[500:], y[500:])
    assert "coverage is below 90% over all rows" in [alarm.finding for alarm in monitor.alarms]


@pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
@pytest.mark.parametrize("by_class", [True, "auto"])
def test_many_small_classes_raise_no_false_alarm(rng, by_class):
    source, false = {"mix": np.full(30, 1 / 30), "skill": 3.0}, 0
    for _ in range(40):
        cal = sureset.calibrate(
            *simulated(rng, 300, **source), classes=range(30), by_class=by_class
        )
        monitor = sureset.Monitor(cal, false_alarm=0.2, window=1)
        monitor.update(*simulated(rng, 10_000, **source))
        false += bool(monitor.alarms)
    assert within_rate(false, 40, 0.2)


def test_rows_in_groups_raise_no_false_alarm_and_still_show_a_change(rng):
    """Each household's 30 rows are alike, so they are one piece of evidence."""

    def households(count, skill=2.0):
        proba, y = simulated(rng, count, monitoring.EVEN, skill=skill)
        return proba.repeat(30, axis=0), y.repeat(30), rng.integers(2**60, size=count).repeat(30)

    false, held = {True: 0, False: 0}, []
    for _ in range(30):
        cal = sureset.calibrate(*simulated(rng, 3000, monitoring.EVEN))
        batches = [households(20) for _ in range(5)]
        for is_told in (False, True):
            monitor = sureset.Monitor(cal, window=5000)
            for proba, y, groups in batches:
                monitor.update(proba, y, groups=groups if is_told else None)
            false[is_told] += bool(monitor.alarms)
        held.append(monitor.status().coverage.low < 0.9 < monitor.status().coverage.high)
    assert within_rate(false[True], 30, 0.01)
    assert not within_rate(false[False], 30, 0.01)
    assert within_rate(30 - sum(held), 30, 0.05)
    proba, y, groups = households(500, skill=0.5)
    monitor.update(proba, y, groups=groups)
    assert {alarm.kind for alarm in monitor.alarms} == {"drift", "coverage"}


def test_labels_for_reviewed_and_audited_rows_give_honest_figures(rng):
    """Reviewed rows hold most of the misses, and their labels come first or last."""
    policy = sureset.certify(sureset.calibrate(*simulated(rng, 5000, monitoring.EVEN)), 0.03)
    held, false, runs = 0, 0, 60
    for run in range(runs):
        monitor, (proba, y) = (
            sureset.Monitor(policy, window=8000),
            simulated(rng, 8000, monitoring.EVEN),
        )
        covered = monitor.update(proba, row_ids=range(8000)).mask[np.arange(8000), y]
        accepted = policy.decide(proba, partial=True).accepted
        parts = [np.flatnonzero(~accepted), np.flatnonzero(accepted & (rng.random(8000) < 0.03))]
        for ids in parts[:: 1 if run % 2 else -1]:
            assert np.isnan(monitor.status().coverage.value)
            monitor.label(ids, y[ids])
        coverage = monitor.status().coverage
        held += coverage.low <= covered.mean() <= coverage.high
        false += bool(monitor.alarms)
    assert covered[np.concatenate(parts)].mean() < coverage.low
    assert within_rate(runs - held, runs, 0.05)
    assert within_rate(false, runs, 0.01)


def frauds(rng, rows, hidden=0.0):
    """A rare class, of which a share may look like the common one."""
    proba, y = simulated(rng, rows, (0.95, 0.05), skill=3.0)
    is_hidden = (y == 1) & (rng.random(rows) < hidden)
    proba[is_hidden] = proba[is_hidden, ::-1]
    return proba, y


@pytest.mark.parametrize("audit", [1.0, 0.1])
@pytest.mark.parametrize("max_missed", ["auto", {1: 0.05}])
def test_missed_rows_are_watched_although_the_error_stays_low(rng, max_missed, audit):
    cal = sureset.calibrate(*frauds(rng, 8000))
    policy = sureset.certify(cal, 0.05, max_missed=max_missed, assurance=0.99)
    monitor = sureset.Monitor(policy)
    for hidden in (0, 0.5):
        assert not monitor.alarms
        proba, y = frauds(rng, 40_000, hidden)
        is_labelled = ~policy.decide(proba, partial=True).accepted | (rng.random(40_000) < audit)
        monitor.update(proba, np.where(is_labelled, y, np.nan))
    assert [one.label for one in monitor.alarms if one.kind in ("missed", "error")] == [1]
    missed = monitor.status().missed["1"]
    assert missed.alarm
    assert missed.error.low < 0.25 < missed.error.high + 0.02


def test_a_rule_at_its_limit_on_missed_rows_keeps_to_the_risk_under_an_audit(rng):
    """Accepted rows are truly the rare class just often enough to use up the limit."""
    cal = sureset.calibrate(*frauds(rng, 8000))
    policy, false = sureset.certify(cal, max_missed={1: 0.1}), 0
    proba = frauds(rng, 20_000)[0]
    decided = policy.decide(proba, partial=True)
    is_cleared = decided.accepted & (decided.top == 0)
    share = np.where(is_cleared, 0.1 / 0.9 * 0.8 * np.mean(~is_cleared) / np.mean(is_cleared), 0.8)
    for _ in range(40):
        monitor = sureset.Monitor(policy, false_alarm=0.5, window=1)
        for rows in rng.integers(20_000, size=(5, 4000)):
            is_labelled = ~decided.accepted[rows] | (rng.random(4000) < 0.05)
            monitor.update(
                proba[rows], np.where(is_labelled, rng.random(4000) < share[rows], np.nan)
            )
        false += monitor.status().missed["1"].alarm
    assert within_rate(false, 40, 0.5 / 4)


def test_a_rule_by_stratum_is_watched_in_each(rng):
    strata = np.array(["north", "south"] * 3000)
    cal = sureset.calibrate(*simulated(rng, 6000, monitoring.EVEN, skill=2.5), strata=strata)
    monitor = sureset.Monitor(sureset.certify(cal, 0.05, per_class=False))
    proba, y = simulated(rng, 6000, monitoring.EVEN, skill=2.5)
    monitor.update(proba, y ^ (strata == "south") & (rng.random(6000) < 0.06), strata=strata)
    assert [one.finding for one in monitor.alarms if one.kind == "error"] == [
        "over 5% of the accepted rows in the stratum 'south' are wrong"
    ]
    assert [one.alarm for one in monitor.status().by_promise.values()] == [False, True]
