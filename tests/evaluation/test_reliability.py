"""ECE, from counts that add."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import special

import sureset
from sureset._base.rates import Sample
from sureset.evaluation.reliability import ReliabilityCounts
from sureset.scores import expected_calibration_error
from tests.simulation import classified


@pytest.fixture(scope="module")
def overconfident():
    proba, labels = classified(np.random.default_rng(0), 8000)
    return special.softmax(3 * np.log(proba), axis=1), labels


def test_evaluate_gives_the_ece_before_and_after_calibration(overconfident):
    proba, labels = overconfident
    cal = sureset.calibrate(proba[:4000], labels[:4000])
    before = sureset.evaluate(cal.predict(proba[4000:]), labels[4000:]).reliability
    calibrated = sureset.calibrate_probabilities(cal).predict(proba[4000:])
    after = sureset.evaluate(calibrated, labels[4000:])
    assert before.ece == pytest.approx(
        expected_calibration_error(proba[4000:], labels[4000:]), 1e-4
    )
    assert before.ece > 8 * before.ece_by_chance
    assert after.ece < 2 * after.ece_by_chance
    assert after.to_frame()["right_rows"].sum() == after.rows == 4000
    ax = sureset.plot.reliability({"before": before, "after": after}, ax=Figure().subplots())
    assert ax.lines[1].get_ydata().tolist() == [one.right.value for one in after.bins]


def test_chunks_add_up_to_the_same_bits(overconfident):
    proba, labels = overconfident
    first, *others = (ReliabilityCounts.of(proba[at::7], labels[at::7]) for at in range(7))
    whole = ReliabilityCounts.of(proba, labels).evaluation()
    assert sum(others, first).evaluation().to_dict() == whole.to_dict()


def test_perfect_probabilities_score_what_chance_is_said_to_give():
    random = np.random.default_rng(1)
    found = [ReliabilityCounts.of(*classified(random, 400)).evaluation() for _ in range(200)]
    ece, by_chance = np.mean([(one.ece, one.ece_by_chance) for one in found], axis=0)
    assert ece == pytest.approx(by_chance, rel=0.07)


def test_audited_rows_stand_for_the_accepted_ones(overconfident):
    proba, labels = overconfident
    accepted = proba.max(axis=1) > 0.99
    is_labelled = ~accepted | (np.arange(len(labels)) % 5 == 0)
    counts = ReliabilityCounts.of(proba, labels[is_labelled], Sample.of(is_labelled, accepted))
    whole = expected_calibration_error(proba, labels)
    assert counts.evaluation().ece == pytest.approx(whole, abs=0.005)
    assert expected_calibration_error(proba[is_labelled], labels[is_labelled]) > whole + 0.015


def test_ready_made_scores_have_none_and_no_rows_give_no_figure(overconfident):
    proba, labels = overconfident
    sets = sureset.calibrate_scores(-proba, labels).predict(-proba)
    assert sureset.evaluate(sets, labels).reliability is None
    assert np.isnan(ReliabilityCounts.of(proba[:0], labels[:0]).evaluation().ece)
