import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sureset.conformal.calibrate import calibrate
from sureset.conformal.tuning.sweep import Trials, choose_score, resampled
from sureset.scores import Hinge, Ratio
from sureset.scores.base import Score


def choose(proba, labels, **changes):
    options = {"alpha": 0.02, "by_class": False, "objective": "size", "seed": 0}
    options |= {"calibration_rows": len(labels), "same_rows": False}
    return choose_score(proba, labels, **options | changes)


def sizes_with(score, calibration, new, alpha=0.02, **options):
    cal = calibrate(*calibration, classes=range(new.shape[1]), nonconformity=score, **options)
    return cal.predict(new, alpha).sizes


@pytest.mark.parametrize("power", [0, 0.5, 2])
def test_ratio_is_its_formula(forest_like, power):
    proba = forest_like(np.random.default_rng(0), 3000)[0].astype(np.float64)
    top = proba.max(axis=1, keepdims=True)
    expected = np.where(proba == top, 0, top**power / np.maximum(proba, 2.0**-150))
    np.testing.assert_allclose(Ratio(power)(proba), expected, rtol=1e-14)


@pytest.mark.parametrize("alpha", [0.02, 0.4])
def test_ratio_at_power_zero_adds_only_the_top_label_to_hinge(forest_like, alpha):
    random = np.random.default_rng(1)
    proba, labels = forest_like(random, 1000, votes=10**7)
    new, _ = forest_like(random, 1000, votes=10**7)
    hinge, ratio = (
        calibrate(proba, labels, nonconformity=score).predict(new, alpha).mask
        for score in (Hinge(), Ratio(0))
    )
    is_top = new == new.max(axis=1, keepdims=True)
    assert ratio[is_top].all()
    assert hinge[ratio & ~is_top].all()


@pytest.mark.parametrize("by_class", [False, True, "auto"])
def test_a_trial_gives_the_sets_that_calibrate_gives(forest_like, by_class):
    random = np.random.default_rng(2)
    proba, labels = forest_like(random, 900)
    known, judged = np.split(random.integers(900, size=(3, 700)), [400], axis=1)
    outcome = Trials(proba, labels, known, judged.copy(), 0.05, by_class).run(Hinge())
    for trial, (rows, new) in enumerate(zip(known, judged, strict=True)):
        cal = calibrate(proba[rows], labels[rows], by_class=by_class, alpha=0.05)
        sets = cal.predict(proba[new], 0.05)
        assert outcome.size[trial] == sets.sizes.mean()
        assert outcome.empty[trial] == np.mean(sets.sizes == 0)
        assert outcome.review[trial] == np.mean(sets.sizes != 1)
        assert outcome.coverage[trial] == sets.mask[np.arange(len(new)), labels[new]].mean()


@pytest.mark.parametrize("same_rows", [False, True])
def test_each_objective_gains_on_new_rows(forest_like, same_rows):
    random = np.random.default_rng(3)
    tuning, calibration, (new, _) = (forest_like(random, 15_000) for _ in range(3))
    hinge = sizes_with(Hinge(), calibration, new)
    small, single = (
        sizes_with(choose(*tuning, objective=objective, same_rows=same_rows), calibration, new)
        for objective in ("size", "singletons")
    )
    assert small.mean() < min(hinge.mean(), single.mean())
    assert np.mean(single == 1) > max(np.mean(hinge == 1), np.mean(small == 1))


@pytest.mark.parametrize("objective", ["size", "singletons"])
def test_empty_sets_are_not_a_saving(forest_like, objective):
    random = np.random.default_rng(4)
    tuning, calibration, (new, _) = (forest_like(random, 2000) for _ in range(3))
    assert (sizes_with(Hinge(), calibration, new, 0.4) == 0).any()
    chosen = choose(*tuning, alpha=0.4, objective=objective)
    assert sizes_with(chosen, calibration, new, 0.4).min() == 1


def test_smoothing_rules_out_the_score_that_ties_all_top_labels(forest_like):
    tuning = forest_like(np.random.default_rng(4), 2000)
    assert isinstance(choose(*tuning, alpha=0.4), Ratio)
    assert not isinstance(choose(*tuning, alpha=0.4, smooth=True), Ratio)


def test_hinge_mostly_stays_where_nothing_is_better():
    # The probabilities are true, so hinge is the best there is, and the rest can only be lucky.
    random, stayed = np.random.default_rng(5), 0
    for _ in range(40):
        proba = random.dirichlet(np.ones(5), 300)
        labels = random.multinomial(1, proba).argmax(axis=1)
        stayed += choose(proba.astype(np.float32), labels, alpha=0.05) == Hinge()
    assert stayed > 20  # always taking the cheapest of the seven would seldom leave hinge


@pytest.mark.parametrize(("rows", "classes", "later"), [(40, 2, 500), (40, 6, 500), (2000, 6, 9)])
def test_pointless_searches_are_skipped(forest_like, monkeypatch, rows, classes, later):
    monkeypatch.delattr(Trials, "run")
    tuning = forest_like(np.random.default_rng(6), rows, classes)
    assert choose(*tuning, calibration_rows=later) == Hinge()


@pytest.mark.parametrize(("rows", "classes"), [(300_000, 3), (1000, 10_000)])
def test_huge_inputs_are_sampled(rows, classes):
    proba = np.broadcast_to(np.float32(1 / classes), (rows, classes))
    labels = np.arange(rows) % classes
    trials = resampled(proba, labels, alpha=0.1, by_class="auto", rows=rows, seed=0)
    assert trials.proba.size <= 2_000_000
    assert trials.calibrating.size <= 240_000
    assert (trials.run(Hinge()).size == classes).all()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    rows=st.sampled_from([2, 3, 49, 50, 200]),
    used=st.integers(1, 4),
    alpha=st.sampled_from([0.001, 0.1, 0.9]),
    by_class=st.sampled_from([False, True, "auto", "clustered"]),
    objective=st.sampled_from(["size", "singletons"]),
    same_rows=st.booleans(),
)
def test_awkward_rows_give_a_repeatable_score(rows, used, **options):
    random = np.random.default_rng(rows)
    proba = np.zeros((rows, 6), np.float32)
    proba[:, :used] = random.multinomial(4, np.ones(used) / used, rows) / 4
    labels = np.append(random.integers(used, size=rows - 1), 5)
    chosen = choose(proba, labels, **options)
    assert isinstance(chosen, Score)
    assert chosen == choose(proba, labels, **options)
