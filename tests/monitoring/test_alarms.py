import numpy as np
import pytest
from scipy.stats import binom

from benchmarks import monitoring
from benchmarks.streams import large_sets
from sureset.monitoring.betting import Detectors


def within_rate(count, trials, rate):
    return binom.sf(count - 1, trials, rate) > 0.001


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("rows_per_round", [1, 16])
def test_a_detector_at_its_very_limit_keeps_to_its_risk(rng, rows_per_round):
    streams, rounds, raised = 600, 4000 // rows_per_round, 0
    for _ in range(streams):
        detectors = Detectors(np.array([0.1]), 0.5, rows_per_round)
        hits = rng.binomial(rows_per_round, 0.1, rounds)
        detectors.play(np.zeros(rounds), hits, np.arange(1, rounds + 1))
        raised += detectors.evidence.raised_at[0] > 0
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
