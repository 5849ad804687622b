"""What tuning rows settle beforehand, what the usual cap costs, and what a rule won't accept."""

import numpy as np
import pytest
from scipy.special import softmax

import sureset
from sureset import calibrate, certify, certify_answers
from tests.certification.populations import Population, is_plausible, words
from tests.certification.test_scopes import labelled
from tests.simulation import assert_mean_at_least


def many_classes(random, rows, swallowed=False):
    """About 97% right among 150 classes. Class 0 may be taken for class 1, four times in five."""
    y, logits = random.integers(150, size=rows), random.normal(size=(rows, 150))
    logits[np.arange(rows), y] += 4.65
    if swallowed:
        logits[(y == 0) & (random.random(rows) < 0.8), 1] += 8
    return softmax(4 * logits, axis=1), y


def accepted(policy, proba):
    """In batches too small to be judged, where a batch is judged at all."""
    options = {"partial": True} if hasattr(policy.rule, "floors") else {}
    return policy.decide(proba, **options).accepted


@pytest.mark.parametrize("is_guided", [False, True])
def test_the_usual_cap_costs_next_to_nothing_where_no_class_is_swallowed(is_guided):
    random = np.random.default_rng(0)
    proba, y = many_classes(random, 5000)
    assert 0.96 < (proba.argmax(axis=1) == y).mean() < 0.98
    left = []
    for _ in range(4):
        tuning = many_classes(random, 4000) if is_guided else None
        policy = certify(calibrate(*many_classes(random, 2000)), tuning=tuning)
        left.append(1 - accepted(policy, proba).mean())
    assert np.mean(left) < 0.025
    assert "The fewer rows a class has, the looser its cap." in words(policy)


@pytest.mark.slow
@pytest.mark.parametrize("is_guided", [False, True])
def test_a_small_class_that_is_swallowed_is_held_to_the_usual_cap(is_guided, record_property):
    random = np.random.default_rng(0)
    proba, y = many_classes(random, 40_000, swallowed=True)
    own = proba[y == 0]
    is_other, missed = own.argmax(axis=1) != 0, []
    assert is_other.mean() > 0.7
    for _ in range(100):
        rows, others = random.integers(len(y), size=2500), random.integers(len(y), size=4000)
        tuning = (softmax(np.log(proba[others]) * 1.01, axis=1), y[others]) if is_guided else None
        policy = certify(calibrate(proba[rows], y[rows], classes=range(150)), tuning=tuning)
        missed.append((accepted(policy, own) & is_other).mean())
    record_property("missed", np.mean(missed))
    assert_mean_at_least(1 - np.array(missed), 0.9)
    # Tuning rows also keep class 1 out of the pool, which leaves the cap little to do.
    assert is_guided or np.mean(missed) > 0.02


@pytest.mark.slow
@pytest.mark.parametrize("is_guided", [False, True])
def test_the_promise_holds_where_the_cap_holds_back_the_best_rows(is_guided, record_property):
    """Class 2 hides among rows that are otherwise right, and the other rows are just too wrong."""
    random, kinds = np.random.default_rng(0), 4000
    hiding, top = np.arange(kinds) % 4 == 0, np.eye(3)[random.integers(2, size=kinds)]
    other, doubt = top[:, [1, 0, 2]], random.uniform(0.1, 0.3, (kinds, 1))
    rare = np.where(hiding, random.uniform(0.02, 0.05, kinds), 0.001)[:, None] * [0, 0, 1]
    stated = top * (1 - doubt) + other * (doubt - rare[:, 2:]) + rare
    truth = np.where(hiding[:, None], top * 0.97 + [0, 0, 0.03], top * 0.948 + other * 0.052)
    known, broken, issued = Population(stated, truth, 3000), 0, 0
    for _ in range(300):
        tuning = known.draw(random, 3000) if is_guided else None
        if tuning:
            tuning = softmax(np.log(tuning[0]) * 1.01, axis=1), tuning[1]
        cal = known.calibration(random)
        broken += known.broken(certify(cal, per_class=False, tuning=tuning))
        issued += certify(cal, per_class=False, max_missed=1).automated.value > 0.5
    record_property("broken", broken / 300)
    assert is_plausible(broken, 300, 0.1)
    # A rule that was tested without the cap, and then given it, would be false this often.
    assert not is_plausible(issued, 300, 0.1)


def test_a_class_that_the_tuning_rows_do_not_support_stays_out_of_the_pool():
    random = np.random.default_rng(0)

    def draw(rows):
        top = random.choice(3, rows, p=[0.6, 0.36, 0.04])
        return labelled(random, top, np.where(top == 2, 0.24, 0.005), 3)

    shares = []
    for _ in range(20):
        policy = certify(calibrate(*draw(350)), max_missed=1, tuning=draw(650))
        proba, _ = draw(2000)
        is_accepted, top = accepted(policy, proba), proba.argmax(axis=1)
        shares.append([is_accepted[top == 2].mean(), is_accepted[top < 2].mean()])
    unsupported, others = np.mean(shares, axis=0)
    assert unsupported < 0.3
    assert others > 0.9


def test_the_summary_of_a_pool_gives_its_worst_class():
    top = np.repeat([0, 1, 2], [200, 180, 20])
    proba, y = labelled(np.random.default_rng(0), top, 0, 3)
    proba[-4:], y[-4:] = [0.005, 0.005, 0.99], 0
    opening = words(certify(calibrate(proba, y), max_missed=1))
    assert "2 had 20.0% of its 20 accepted rows wrong, and no class did worse." in opening


def test_no_rule_is_issued_where_a_pass_could_only_be_luck():
    random = np.random.default_rng(0)
    tuning = np.arange(650.0), np.arange(650) % 25 != 24
    lucky = random.random(120), np.ones(120, bool)
    assert certify_answers(*lucky, 0.02).automated.value == 1
    policy = certify_answers(*lucky, 0.02, tuning=tuning)
    assert policy.automated.value == 0
    assert "could only be luck" in words(policy)
    # Ample rows are no luck, so tuning rows that are out of date can't forbid a rule for ever.
    ample = random.random(2000), np.arange(2000) > 5
    assert certify_answers(*ample, 0.02, tuning=tuning).automated.value > 0.9


def test_a_limit_on_missed_rows_alone_clears_rows_and_condemns_none():
    random = np.random.default_rng(0)
    late = random.beta(0.5, 1, 6000)
    proba, y = np.column_stack([late, 1 - late]), np.where(random.random(6000) < late, "late", "ok")
    cal = calibrate(proba[:3000], y[:3000])
    policy = certify(cal, max_missed={"late": 0.05})
    decisions = policy.decide(proba[3000:])
    assert set(decisions.top[decisions.accepted]) == {"ok"}
    assert "To accept them too, give max_error" in words(policy)
    assert "go to review. Of the true 'late' rows" in words(policy.evaluate(decisions, y[3000:]))
    both = certify(cal, 0.2, max_missed={"late": 0.05}).decide(proba[3000:])
    assert set(both.top[both.accepted]) == {"ok", "late"}


@pytest.mark.parametrize("options", [{"max_missed": 1}, {"max_missed": 0.5}])
def test_an_answer_that_is_likelier_wrong_than_right_is_not_accepted(options):
    random = np.random.default_rng(0)
    proba = random.dirichlet([0.005] * 12, 4000)
    proba[:80] = random.dirichlet([50] * 12, 80)
    y = (proba.cumsum(axis=1)[:, :-1] < random.random((4000, 1))).sum(axis=1)
    policy = certify(calibrate(proba, y), **options)
    is_accepted = accepted(policy, proba)
    assert not is_accepted[:80].any()
    assert is_accepted.mean() > 0.95


def test_a_modest_model_is_judged_by_its_record():
    random = np.random.default_rng(0)
    proba, y = labelled(random, random.integers(5, size=400), 0.005, 5)
    modest = 0.2 * proba + 0.16
    assert accepted(certify(calibrate(modest, y)), modest).mean() > 0.97


def test_a_sure_model_loses_the_answers_that_are_mostly_wrong():
    confidence = np.arange(2000)
    policy = certify_answers(confidence, (confidence >= 40) | (confidence % 4 == 1))
    assert policy.decide([20, 100]).accepted.tolist() == [False, True]


def test_a_saved_rule_is_tightened_as_it_was_before_saving(tmp_path):
    random = np.random.default_rng(0)

    def draw(rows):
        top = random.integers(20, size=rows)
        return labelled(random, top, np.where(top == 7, 0.6, 0.002), 20)

    sizes = []
    for rows in (20_000, 200_000):
        policy = certify(calibrate(*draw(1000)), max_missed=1, tuning=draw(rows))
        sureset.save(policy, tmp_path / "rule")
        sizes.append((tmp_path / "rule").stat().st_size)
    again = sureset.load(tmp_path / "rule").tightened(0.9)
    assert again.certificates == policy.tightened(0.9).certificates
    assert np.flatnonzero(again.thresholds == np.inf).tolist() == [7]
    assert sizes[1] < sizes[0] + 10_000


def test_recalibrating_keeps_what_the_tuning_rows_showed():
    random = np.random.default_rng(0)

    def draw(rows):
        """The features show the class, but half of those that look like class 3 are of others."""
        looks = random.choice(4, rows, p=[0.32, 0.32, 0.32, 0.04])
        is_other = (looks == 3) & (random.random(rows) < 0.45)
        X = np.column_stack([np.eye(4)[looks] * 9, random.random(rows)])
        return X + random.random(X.shape), np.where(is_other, random.integers(3, size=rows), looks)

    model = sureset.ConformalClassifier("forest", trees=20, max_error=0.05, random_state=0)
    model.fit(*draw(3000)).recalibrate(*draw(600))
    pools = [one.answers for one in model.policy_.certificates if one.risk == "error"]
    assert pools == [(3,), (0, 1, 2)]


def with_a_small_class(random, rows, error):
    top = (random.random(rows) < 0.06).astype(int)
    return labelled(random, top, np.where(top, error, 0.01), 2)


@pytest.mark.parametrize(("error", "least", "most"), [(0.03, 0.8, 1), (0.2, 0, 0.1)])
def test_a_small_class_shares_the_promise_of_a_large_one_only_if_it_is_sound(error, least, most):
    """Its 60 calibration rows could certify 5% by themselves only if none was wrong."""
    random, shares = np.random.default_rng(0), []
    proba, _ = with_a_small_class(random, 3000, error)
    for _ in range(30):
        cal = calibrate(*with_a_small_class(random, 1000, error))
        policy = certify(cal, max_missed=1, tuning=with_a_small_class(random, 1700, error))
        shares.append(accepted(policy, proba)[proba[:, 1] > 0.5].mean())
    assert least <= np.mean(shares) <= most


@pytest.mark.parametrize("error", [0.03, 0.2])
def test_the_calibration_labels_have_no_say_in_who_shares_a_promise(error):
    random = np.random.default_rng(0)
    top = random.choice(3, 2000, p=[0.57, 0.4, 0.03])
    tuning = labelled(random, np.tile(top, 2), np.where(np.tile(top, 2) == 2, error, 0.01), 3)
    for actual in (0, 0.5):
        cal = calibrate(*labelled(random, top, np.where(top == 2, actual, 0.01), 3))
        promises = certify(cal, max_missed=1, tuning=tuning).certificates
        assert ((1, 2) in [one.answers for one in promises]) == (error == 0.03)


def drifted(random, rows, errors):
    top = random.integers(2, size=rows)
    return labelled(random, top, np.take(errors, top), 2)


def test_a_sound_class_is_certified_alone_when_a_drift_has_spoilt_its_pool():
    random = np.random.default_rng(0)
    before, after = drifted(random, 1000, [0.01, 0.01]), drifted(random, 400, [0, 0.3])
    policy = certify(calibrate(*after), max_missed=1, tuning=before)
    assert np.isfinite(policy.thresholds).tolist() == [True, False]
    assert policy.automated.value > 0.4
    assert sum(one.chance for one in policy.certificates) <= 0.1


@pytest.mark.slow
def test_a_pool_and_its_two_classes_share_one_risk():
    """Both classes are just too wrong, so any rule is false."""
    random, draws = np.random.default_rng(0), 1500
    rules = [
        certify(calibrate(*drifted(random, 400, [0.0501] * 2)), max_missed=1) for _ in range(draws)
    ]
    issued = [len(rule.certificates) for rule in rules if rule.automated.value]
    assert len(issued) > 0.05 * draws
    assert is_plausible(len(issued), draws, 0.1)
    assert is_plausible(issued.count(2), draws, 0.002)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The most probable label is right")
def test_a_class_that_is_swallowed_only_after_tuning_keeps_its_stated_cap():
    """The tuning rows show no miss, and then a third of class 0 is taken for class 1."""
    random, kept = np.random.default_rng(0), []

    def draw(rows, share):
        proba, y = labelled(random, random.integers(30, size=rows), 0, 30)
        is_taken = (y == 0) & (random.random(rows) < share)
        proba[is_taken] = proba[is_taken][:, [1, 0, *range(2, 30)]]
        return proba, y

    proba, y = draw(30_000, 1 / 3)
    own = proba[y == 0]
    for _ in range(100):
        policy = certify(calibrate(*draw(600, 1 / 3), classes=range(30)), tuning=draw(900, 0))
        missed = (accepted(policy, own) & (own.argmax(axis=1) == 1)).mean()
        kept.append([1 - missed, 1 - policy.by_predicted[0].max_missed])
    found, stated = np.transpose(kept)
    assert stated.mean() > 0.7
    assert_mean_at_least(found, stated.mean())


@pytest.mark.parametrize("regions", [1, 4, 10])
def test_strata_do_not_loosen_the_cap_of_a_large_class(regions):
    random = np.random.default_rng(0)
    rows, tuning = (labelled(random, np.arange(n) % 3, 0.005, 3) for n in (3000 * regions, 5000))
    strata = np.repeat(np.arange(regions), 3000)
    policy = certify(calibrate(*rows, strata=strata), tuning=tuning)
    assert "at most 10% of each class's true rows are missed" in words(policy)


def test_a_class_that_is_swallowed_in_one_stratum_is_held_there():
    """A rare class is lost among the right rows of a common one, whose error stays small."""
    random, missed = np.random.default_rng(0), []

    def draw(rows):
        proba, y = labelled(random, random.choice(3, rows, p=[0.1, 0.8, 0.1]), 0, 3)
        strata = random.integers(8, size=rows)
        is_taken = (y == 0) & (strata == 0) & (random.random(rows) < 0.25)
        proba[is_taken] = proba[is_taken][:, [1, 0, 2]]
        return proba, y, strata

    proba, y, strata = draw(100_000)
    own = proba[(y == 0) & (strata == 0)]
    for _ in range(20):
        *rows, strata = draw(24_000)
        policy = certify(calibrate(*rows, strata=strata), per_class=True, tuning=draw(8000)[:2])
        made = policy.decide(own, strata=[0] * len(own), partial=True)
        missed.append((made.accepted & (made.top != 0)).mean())
    assert_mean_at_least(1 - np.array(missed), 0.9)


def test_a_class_that_has_become_rarer_than_in_the_tuning_rows_keeps_its_cap():
    random = np.random.default_rng(0)
    tuning = labelled(random, random.integers(3, size=3000), 0.005, 3)
    cal = calibrate(*labelled(random, random.choice(3, 6000, p=[0.04, 0.48, 0.48]), 0.005, 3))
    assert certify(cal, tuning=tuning).by_predicted[0].max_missed == 0.1


def test_a_class_that_is_small_in_one_stratum_is_stated_at_its_loosest_cap():
    top = np.repeat([0, 1, 2, 0, 1, 2], [500, 500, 500, 15, 500, 500])
    strata = np.repeat([0, 1], [1500, 1015])
    cal = calibrate(*labelled(np.random.default_rng(0), top, 0.015 * (top == 1), 3), strata=strata)
    said = words(certify(cal, per_class=True))
    assert "at most 10% of the true rows of each of 1, 2 are missed" in said
    assert "For each small class (0), a cap of 25% holds on average" in said
