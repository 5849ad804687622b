"""Rates of weighted and grouped rows, against populations whose truth is known."""

import numpy as np
import pytest

from sureset._base.rates import Rate, Sample, counted, estimated
from tests.simulation import assert_at_least


def rate_of(is_hit, sample):
    counts = counted(is_hit.astype(np.int64), 2, sample)
    return Rate.of(counts[1], counts.sum())


def holds(rate, truth):
    return rate.low <= truth <= rate.high


@pytest.mark.parametrize("hits", [0, 3, 40])
def test_equal_weights_give_the_exact_interval(hits):
    every_other = Sample.of(np.arange(80) % 2 == 0, np.arange(80) < 20)
    rate, exact = rate_of(np.arange(40) < hits, every_other), Rate.of(hits, 40)
    assert vars(rate) == pytest.approx(vars(exact))


@pytest.mark.parametrize(("rows", "slipping"), [(5_000, 0.002), (5_000, 0.01), (40_000, 0.01)])
def test_an_audit_gives_an_honest_interval_for_missed_rows(rows, slipping):
    random, truth = np.random.default_rng(0), 0.9 * slipping / (0.9 * slipping + 0.1 * 0.2)
    rates, slipped = [], []
    for _ in range(300):
        accepted = random.random(rows) < 0.9
        is_fraud = random.random(rows) < np.where(accepted, slipping, 0.2)
        is_labelled = ~accepted | (random.random(rows) < 0.02)
        codes = np.where(is_fraud, accepted, -1)[is_labelled]
        frauds = counted(codes, 2, Sample.of(is_labelled, accepted))
        rates.append(Rate.of(frauds[1], frauds.sum()))
        slipped.append(estimated(frauds[1]))
    assert_at_least([holds(rate, truth) for rate in rates], 0.95)
    assert np.mean(slipped) == pytest.approx(rows * 0.9 * slipping, rel=0.3)


@pytest.mark.parametrize("groups", [100, 400, 3_000])
def test_an_interval_allows_for_groups(groups):
    random, truth = np.random.default_rng(1), (1.5 * 0.2 + 0.95 * 0.02) / 2.45
    honest, naive = [], []
    for _ in range(300):
        is_large = random.random(groups) < 0.05
        group = np.repeat(np.arange(groups), np.where(is_large, 30, 1))
        chance = np.where(is_large, random.beta(0.1, 0.4, groups), 0.02)
        is_hit = random.random(len(group)) < chance[group]
        hashes = random.integers(2**63, size=groups)[group]
        honest.append(holds(rate_of(is_hit, Sample.of(group >= 0, groups=hashes)), truth))
        naive.append(holds(Rate.of(is_hit.sum(), len(is_hit)), truth))
    assert_at_least(honest, 0.95)
    assert np.mean(naive) < 0.6


def test_there_is_no_figure_where_no_accepted_row_has_a_label():
    accepted = np.arange(1_000) < 900
    rate = rate_of(np.arange(100) < 5, Sample.of(~accepted, accepted))
    assert np.isnan(rate.value)
    assert str(rate) == "- (too few labels)"
    assert rate.high > 0.9


def test_chunks_add_up_to_the_whole_batch():
    random = np.random.default_rng(2)
    accepted, is_hit = np.arange(900) < 600, random.random(900) < 0.2
    is_labelled, groups = ~accepted | (random.random(900) < 0.1), random.integers(50, size=900)

    def count(rows):
        sample = Sample.of(is_labelled[rows], accepted[rows], groups[rows])
        return counted(is_hit[rows][is_labelled[rows]].astype(np.int64), 2, sample)

    parts, whole = count(slice(500)) + count(slice(500, None)), count(slice(None))
    assert Rate.of(parts[1], parts.sum()) == Rate.of(whole[1], whole.sum())
