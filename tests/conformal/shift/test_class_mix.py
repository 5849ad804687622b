import json
import operator
from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks.streams import simulated
from sureset import InputError, calibrate, calibrate_scores, singleton_error
from sureset.conformal.cross import CrossCalibration
from sureset.conformal.shift.class_mix import (
    CELLS_PER_CLASS,
    BatchCounts,
    PredictionCells,
    cells_differ,
)
from sureset.evaluation.singletons import singleton_error_from

EVEN, SKEWED = (0.5, 0.5), (0.85, 0.15)


def within_rate(count, trials, rate):
    return binom.sf(count - 1, trials, rate) > 0.001


def lone_error(sets, y, label):
    return np.mean(y[sets.lone_columns == label] != label)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cal(rng):
    return calibrate(*simulated(rng, 2000, EVEN, skill=1.5))


@pytest.mark.parametrize("kind", ["plain", "smooth", "strata", "scores", "cross"])
def test_every_kind_of_calibration_follows_the_mix(rng, kind):
    proba, y = simulated(rng, 3000, EVEN, skill=1.5)
    new, truth = simulated(rng, 100_000, SKEWED, skill=1.5)
    options = {}
    if kind == "scores":
        cal, new = calibrate_scores(-np.log(proba), y), -np.log(new)
    elif kind == "strata":
        cal, options = calibrate(proba, y, strata=np.arange(3000) % 2), {"strata": truth * 0}
    elif kind == "cross":
        cal, new = CrossCalibration(replace(calibrate(proba, y), method="cv"), y * 0), [new]
    else:
        cal = calibrate(proba, y, smooth=kind == "smooth", seed=1)
        options = {"row_ids": range(len(new))}
    sets = cal.predict(new, **options)
    plain, adjusted = singleton_error(cal), singleton_error(cal, batch=sets)
    assert adjusted.to_dict() == singleton_error(cal, batch=new).to_dict()
    assert adjusted.class_mix.has_moved
    assert adjusted.class_mix.explains_batch
    assert adjusted.class_mix.batch[1].low < 0.15 < adjusted.class_mix.batch[1].high
    for label in (0, 1):
        rate, unadjusted = adjusted.by_predicted[label], plain.by_predicted[label]
        assert rate.low < lone_error(sets, truth, label) < rate.high
        assert not unadjusted.low < rate.value < unadjusted.high
    assert "has moved" in repr(adjusted)
    json.dumps(adjusted.to_dict(), allow_nan=False)


def test_cells_name_the_top_class_even_among_ties(rng):
    proba, y = simulated(rng, 2000, np.full(12, 1 / 12), votes=3)
    cells = PredictionCells.of(calibrate(proba, y)).of_calibration
    assert (cells // CELLS_PER_CLASS == proba.argmax(axis=1)).all()


def test_any_chunking_gives_the_same_bits(rng, cal):
    sets = cal.predict(simulated(rng, 3000, SKEWED, skill=1.5)[0])
    chunks = (sets[:1], sets[1:1], sets[1:777], sets[777:])
    counts = reduce(operator.add, (BatchCounts.of(chunk, cal) for chunk in chunks))
    whole = singleton_error(cal, batch=sets)
    assert singleton_error_from(cal, 0.1, counts).to_dict() == whole.to_dict()


@pytest.mark.parametrize("rows", [0, 1, 10, 2000])
def test_an_unmoved_batch_keeps_the_estimates(rng, cal, rows):
    batch = simulated(rng, rows, EVEN, skill=1.5)[0]
    plain, adjusted = singleton_error(cal), singleton_error(cal, batch=batch)
    assert (adjusted.class_mix is None) == (rows == 0)
    for label, rate in plain.by_predicted.items():
        other = adjusted.by_predicted[label]
        assert other.low <= rate.low < other.value == rate.value < rate.high <= other.high


def test_a_fall_in_confidence_is_not_taken_for_a_mix(rng, cal):
    found = singleton_error(cal, batch=simulated(rng, 5000, EVEN, skill=0.5)[0])
    assert not found.class_mix.explains_batch
    assert np.isnan([found.overall.value, found.class_mix.batch[0].value]).all()
    assert "no class mix explains" in repr(found)
    assert "%" not in repr(found)


def test_nor_is_it_among_classes_too_small_to_judge_alone(rng):
    even = np.full(80, 1 / 80)
    cal = calibrate(*simulated(rng, 3000, even, skill=4), classes=range(80))
    mix = singleton_error(cal, batch=simulated(rng, 3000, even, skill=2)[0]).class_mix
    assert not mix.explains_batch


def test_a_class_that_calibration_never_saw(rng):
    cal = calibrate(*simulated(rng, 500, (0.5, 0.5, 0), skill=3), classes=range(3))
    found = singleton_error(cal, batch=simulated(rng, 500, (0.3, 0.3, 0.4), skill=3)[0])
    assert found.class_mix.batch[2].low < 0.4 < found.class_mix.batch[2].high
    assert found.by_predicted[2].high - found.by_predicted[2].low > 0.99


def test_one_class_among_many_stands_out(rng):
    even = np.full(300, 1 / 300)
    cal = calibrate(*simulated(rng, 6000, even, skill=4), classes=range(300))
    surge = 0.9 * even + 0.1 * (np.arange(300) == 7)
    mix = singleton_error(cal, batch=simulated(rng, 3000, surge, skill=4)[0]).class_mix
    assert mix.has_moved
    assert mix.batch[7].low < surge[7] < mix.batch[7].high
    assert max(mix.batch, key=lambda label: mix.batch[label].value) == 7


def test_bad_batches(rng, cal):
    other = calibrate(*simulated(rng, 300, (0.3, 0.3, 0.4)))
    with pytest.raises(InputError, match="other classes"):
        singleton_error(cal, batch=other.predict([0.2, 0.3, 0.5]))
    with pytest.raises(InputError, match="other classes"):
        singleton_error_from(cal, 0.1, BatchCounts.of([0.2, 0.3, 0.5], other))
    with pytest.raises(InputError, match="percentages"):
        singleton_error(cal, batch=[[20, 80]])


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 10, 300, 20_000])
@pytest.mark.parametrize("mix", [EVEN, (0.97, 0.02, 0.01), np.full(40, 0.025)], ids=len)
def test_an_unmoved_mix_is_seldom_called_moved(rng, mix, rows):
    draws, moved = 300 if rows < 1000 else 100, 0
    for _ in range(draws):
        cal = calibrate(*simulated(rng, 600, mix, skill=3), classes=range(len(mix)))
        before = BatchCounts.of(cal.proba, cal).cells
        after = BatchCounts.of(simulated(rng, rows, mix, skill=3)[0], cal).cells
        moved += cells_differ(before, after)
    assert within_rate(moved, draws, 0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "rows", "source"),
    [
        (EVEN, SKEWED, 20, {"skill": 1.5}),
        (EVEN, (0.6, 0.4), 200, {"skill": 1.5, "votes": 5}),
        (EVEN, SKEWED, 20_000, {"skill": 0.8}),
        ((0.9, 0.07, 0.03), (0.4, 0.2, 0.4), 2000, {"skill": 2.0}),
    ],
)
def test_intervals_hold(rng, before, after, rows, source):
    draws, (new, truth) = 250, simulated(rng, 200_000, after, **source)
    misses = np.zeros((2, len(after)), int)
    for _ in range(draws):
        cal = calibrate(*simulated(rng, 1000, before, **source), by_class=True)
        found = singleton_error(cal, batch=simulated(rng, rows, after, **source)[0])
        sets = cal.predict(new)
        for label, share in enumerate(after):
            error, mix = found.by_predicted[label], found.class_mix.batch[label]
            if error.rows:
                misses[0, label] += not error.low <= lone_error(sets, truth, label) <= error.high
            misses[1, label] += not mix.low <= share <= mix.high
    assert within_rate(misses.max(), draws, 0.05), misses
