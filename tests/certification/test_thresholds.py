import math
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from sureset import InputError, certify_answers
from sureset.certification.risk import Certificate
from sureset.certification.thresholds import WINDOWS, boundary
from sureset.store.nodes import Builder, Saved


def policy(confidence, wrong, guide=None, **options):
    tuning = guide and (guide[0], ~np.asarray(guide[1], bool))
    return certify_answers(confidence, ~np.asarray(wrong, bool), tuning=tuning, **options)


def certified(*rows, **options):
    return policy(*rows, **options).certificates[0]


def reason(*rows):
    return policy(*rows).by_predicted["accept"].reason


def chance_of_passing(needed, rows, error):
    """Row by row, with no checkpoints and nothing lumped together."""
    chances, passed = np.zeros(len(needed)), 0.0
    chances[:1] = 1
    for row in range(1, rows + 1):
        chances = chances * (1 - error) + np.append(0, chances)[:-1] * error
        reached = row - np.arange(len(needed)) >= needed
        passed += chances[reached].sum()
        chances[reached] = 0
    return passed


@given(
    st.integers(1, 1500),
    st.sampled_from([0.005, 0.01, 0.05, 0.2, 0.5, 0.9]),
    st.sampled_from([1e-5, 0.01, 0.1, 0.5, 0.99]),
    st.sampled_from(WINDOWS),
)
def test_a_boundary_is_reached_no_more_often_than_its_risk(rows, error, risk, window):
    needed = boundary(rows, error, risk, window)
    assert (np.diff(needed) >= 0).all()
    assert chance_of_passing(needed, rows, error) <= risk * (1 + 1e-9)


@pytest.mark.parametrize("rows", [45, 100, 400, 3000, 20_000])
def test_a_boundary_spends_nearly_all_of_its_risk(rows):
    assert 0.09 < chance_of_passing(boundary(rows, 0.05, 0.1), rows, 0.05) <= 0.1


def test_forty_five_right_rows_certify_five_percent_and_forty_four_do_not():
    enough, short = (certified(np.arange(n), np.zeros(n)) for n in (45, 44))
    assert (enough.threshold, enough.counted, enough.wrong) == (0, 45, 0)
    assert (short.threshold, short.reason) == (math.inf, "too few rows")
    assert short.certifiable_error == 0.06
    assert "at least 45 rows, and has 44" in reason(np.arange(44), np.zeros(44))


def test_errors_among_the_most_confident_rows_do_not_end_the_search():
    found = certified(np.arange(1000), np.arange(1000) >= 990)
    assert (found.counted, found.wrong) == (1000, 10)


@given(st.integers(0, 10_000), st.integers(2, 400), st.sampled_from([np.float32, np.float64]))
def test_the_threshold_accepts_the_rows_counted_in_any_order(seed, levels, dtype):
    random = np.random.default_rng(seed)
    confidence = (random.integers(levels, size=400) / levels).astype(dtype)
    wrong = random.random(400) < 0.3 * (1 - confidence) ** 3
    found, order = certified(confidence, wrong), random.permutation(400)
    accepted = confidence >= found.threshold
    assert (found.counted, found.wrong) == (accepted.sum(), wrong[accepted].sum())
    assert found == certified(confidence[order], wrong[order]) == Certificate(**asdict(found))
    assert found.reason or binom.cdf(found.wrong, found.counted, 0.05) <= 0.1


def test_the_threshold_lies_just_above_the_next_lower_confidence():
    found = certified([0.9] * 100 + [0.6] * 50, [False] * 100 + [True] * 50)
    assert 0.6 < found.threshold < 0.602


def test_a_hopeless_model_is_told_so_and_the_error_that_it_is_offered_does_pass():
    confidence, wrong = np.arange(1000), np.arange(1000) % 7 == 5
    found = certified(confidence, wrong)
    assert (found.reason, found.more_rows) == ("too many errors", None)
    assert "takes a better model" in reason(confidence, wrong)
    assert not certified(confidence, wrong, max_error=found.certifiable_error).reason


@pytest.mark.parametrize(("rows", "every"), [(20, 10**6), (100, 50), (150, 30), (500, 25)])
def test_the_rows_asked_for_are_enough_and_a_third_of_them_is_not(rows, every):
    def attempt(rows):
        wrong = np.arange(rows) < round(rows / every)
        return certified(np.ones(rows), wrong)

    more = attempt(rows).more_rows
    assert not attempt(rows + more).reason
    assert attempt(rows + more // 3).reason


def test_a_good_guide_accepts_more_rows():
    random, gains = np.random.default_rng(0), []

    def draw(rows):
        confidence = random.random(rows)
        return confidence, random.random(rows) < np.where(confidence > 0.1, 0.025, 0.5)

    for _ in range(60):
        rows = draw(300)
        gains.append(certified(*rows, guide=draw(1000)).counted - certified(*rows).counted)
    better, worse = np.sum(np.array(gains) > 0), np.sum(np.array(gains) < 0)
    assert binom.sf(better - 1, better + worse, 0.5) < 0.001
    assert sum(gains) > 0


@pytest.mark.parametrize("guide", [([1.0], [True]), ([1.0] * 500, [True] * 500)])
def test_a_useless_guide_does_no_harm_to_a_clear_case(guide):
    assert certified(np.arange(500), np.zeros(500), guide=guide).counted == 500


def test_no_rows_and_bad_rows():
    assert certified([1], [False], eligible=[False]).reason == "no rows"
    with pytest.raises(InputError, match="missing"):
        certified([np.nan], [False])
    with pytest.raises(InputError, match="2 rows"):
        certified([0.5], [False, True])


@pytest.mark.parametrize(
    "damage", [{"threshold": math.nan}, {"threshold": "0"}, {"wrong": 99}, {"reason": "no rows"}]
)
def test_a_damaged_certificate_is_refused(damage):
    fields = vars(certified(np.arange(50), np.zeros(50))) | damage
    with pytest.raises(InputError):
        Builder().built(Saved("certificate", fields))
