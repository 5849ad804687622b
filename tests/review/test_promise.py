"""Tables built against the review, on which it must keep its limits as often as it says."""

import itertools
import os

import numpy as np
import pytest

import sureset
from sureset import Review
from sureset.review import planning
from sureset.review.evidence import Limits
from sureset.review.state import NOT_ASKED, ReviewSpec, ReviewState, Round, Suggestions
from tests.simulation import assert_at_least, assert_at_most, assert_exactly, classified, measured

ROWS, LIMIT = 1_200, 0.1
PLACES = np.arange(ROWS)


def spread(share):
    """Wrong rows at even steps, which leaves no cut any luck."""
    return np.diff(np.ceil(np.arange(ROWS + 1) * share)) > 0


# Each table is its confidence and its wrong rows.
HOSTILE = {
    "errors among the surest": (-PLACES, PLACES <= LIMIT * ROWS * 1.3),
    "a useless score": (np.random.default_rng(0).random(ROWS), spread(0.12)),
    "a reversed score": (
        1 - PLACES / ROWS / 50,
        np.random.default_rng(0).random(ROWS) ** 7 > PLACES / ROWS,
    ),
    "just over the limit": (1 - PLACES / ROWS / 20, spread(0.103)),
    "just over it from a clean start on": (
        1 - PLACES / ROWS / 5,
        np.where(PLACES < 600, PLACES >= 600 - 62, spread(0.11)),
    ),
    "ties": (np.ones(ROWS), PLACES >= 0.87 * ROWS),
    "copies": (1 - PLACES // 40 / 300, PLACES // 40 % 7 == 3),
}


@pytest.fixture
def hasty(monkeypatch):
    """Plans that take less thought. No plan has any bearing on the promise."""
    monkeypatch.setattr(planning, "_TABLES", 6)
    monkeypatch.setattr(planning, "_RATES", 10)


def is_over(review, wrong):
    unseen = ~review.reviewed
    among = len(wrong) if review.options.error_of == "all" else unseen.sum()
    return wrong[unseen].sum() > review.options.max_error * among + 1e-9


@pytest.mark.parametrize("error_of", ["accepted", "all"])
@pytest.mark.parametrize("start", [1, 6, 11])
def test_on_small_tables_the_chance_of_a_false_verdict_is_summed_exactly(error_of, start):
    """Over every sample of 11 rows' wrong ones, for tables drawn at random."""
    random, rate, risk, chances = np.random.default_rng(start), 0.5, 0.3, []
    spec = ReviewSpec(max_error=0.3, error_of=error_of)
    own = Suggestions(np.zeros(11), -np.arange(11.0))
    for _ in range(12):
        wrong, drawn = random.random(11) < 0.45, random.random(11) < 0.2
        verdicts = []
        for found in itertools.product([False, True], repeat=wrong.sum()):
            drawn[wrong] = found
            said, asked_in = np.where(drawn, wrong, np.nan), np.where(drawn, 0, NOT_ASKED)
            check = Round("checking", rate=rate, risk=risk, start=start)
            state = ReviewState(spec, "0", (0, 1), False, said, asked_in, own, rounds=(check,))
            unseen = ~drawn
            unseen[Limits.of(state).outstanding(0)] = False
            among = 11 if error_of == "all" else unseen.sum()
            verdicts.append(wrong[unseen].sum() > 0.3 * among + 1e-9)
        chances.append(np.mean(verdicts))
    assert max(chances) <= risk
    assert max(chances) > 0 or (error_of, start) == ("accepted", 1)


@pytest.mark.slow
@pytest.mark.usefixtures("hasty")
@pytest.mark.parametrize("error_of", ["accepted", "all"])
@pytest.mark.parametrize("table", HOSTILE)
def test_hostile_tables_keep_the_limit(table, error_of):
    confidence, wrong = HOSTILE[table]
    options = {"max_error": LIMIT, "error_of": error_of, "assurance": 0.8}
    reviews = [
        Review.from_answers(np.zeros(ROWS, int), confidence, seed=seed, **options).run(
            lambda rows: wrong[rows].astype(int)
        )
        for seed in range(120)
    ]
    assert max(review.rounds for review in reviews) <= 4
    assert_at_most([is_over(review, wrong) for review in reviews], 0.2)


@pytest.mark.slow
@pytest.mark.usefixtures("hasty")
def test_the_limit_on_the_whole_table_takes_all_of_its_risk():
    wrong, verdicts = spread(0.3), []
    for seed in range(400):
        review = Review.from_answers(
            np.zeros(ROWS, int), 1 - PLACES / ROWS, max_error=LIMIT, error_of="all", seed=seed
        )
        verdicts.append(is_over(review.run(lambda rows: wrong[rows].astype(int)), wrong))
    assert_exactly(verdicts, 0.1)


@pytest.mark.slow
@pytest.mark.usefixtures("hasty")
@pytest.mark.parametrize(
    "limits",
    [
        {"max_missed": {2: 0.1}},
        {"max_missed": 0.15},
        {"max_missed": {2: 0.1}, "max_error": 0.08},
        {"max_error": 0.08},
    ],
    ids=["search", "every class", "both", "error"],
)
def test_a_model_that_is_sure_of_hidden_rows_and_unknown_classes(limits):
    random = np.random.default_rng(0)
    proba, labels = classified(random, 3_000, sharpness=6, prior=[30, 30, 1])
    calibration = sureset.calibrate(proba[:100], labels[:100], classes=range(3))
    labels[random.random(3_000) < 0.03] = 2
    labels[random.random(3_000) < 0.02] = 3
    verdicts, shares = [], []
    for seed in range(80):
        review = Review(proba, model=calibration, seed=seed, assurance=0.8, **limits)
        wrong = review.run(labels.__getitem__).labels != labels
        missed = limits.get("max_missed", {})
        missed = missed if isinstance(missed, dict) else dict.fromkeys(range(3), missed)
        is_missed = any(wrong[labels == at].mean() > share for at, share in missed.items())
        verdicts.append(is_missed or ("max_error" in limits and is_over(review, wrong)))
        shares.append(review.reviewed.mean())
    assert_at_most(verdicts, 0.2)
    assert np.mean(shares) < 0.85


@pytest.mark.slow
@pytest.mark.usefixtures("hasty")
@pytest.mark.parametrize("decisive", [{"cutoff": 1.0}, {"tolerance": 3.0}])
def test_regression_keeps_the_limit_after_the_errors_have_grown(decisive):
    point, scale, y = measured(np.random.default_rng(0), 2_000)
    calibration = sureset.calibrate_regression(point[:300], y[:300], spread=scale[:300])
    y = point + 1.5 * (y - point)
    wrong = (point > 1) != (y > 1) if "cutoff" in decisive else np.abs(y - point) > 1.5
    X = np.column_stack([point, scale])
    reviews = [
        Review(X, model=calibration, max_error=0.1, seed=seed, **decisive).run(y.__getitem__)
        for seed in range(80)
    ]
    assert_at_most([is_over(review, wrong) for review in reviews], 0.1)
    assert np.mean([review.reviewed for review in reviews]) < 0.85


@pytest.mark.slow
@pytest.mark.usefixtures("hasty")
def test_labels_that_trained_the_model_are_no_evidence():
    """A model fits its own training rows, though these labels are mostly noise."""
    random, verdicts = np.random.default_rng(0), []
    X = random.normal(size=(300, 2))
    y = (X[:, 0] > 0) ^ (random.random(300) < 0.15)
    known = np.where(np.arange(300) < 100, y, None)
    for seed in range(8):
        review = Review(X, known, max_error=0.1, seed=seed).run(y.__getitem__)
        verdicts.append(is_over(review, review.labels != y))
        assert review.rounds <= 12
    assert_at_most(verdicts, 0.1)


def test_a_search_ends_when_few_rows_of_its_class_can_be_left():
    random = np.random.default_rng(0)
    chance = random.beta(0.03, 0.6, 8_000)
    truth = np.where(random.random(8_000) < chance, "relevant", "other")
    answers = np.where(chance > 0.5, "relevant", "other")
    review = Review.from_answers(
        answers, np.maximum(chance, 1 - chance), max_missed={"relevant": 0.1}
    )
    found = review.run(truth.__getitem__).labels == "relevant"
    assert review.reviewed[found].all()
    assert found.sum() >= 0.9 * (truth == "relevant").sum()
    assert review.reviewed.mean() < 0.3
    assert review.rounds <= 4
    assert "10% of the rows that are truly 'relevant' were missed." in review.statement


def test_a_class_that_never_turned_up_is_named():
    review = Review.from_answers(["no"] * 50, range(50), max_missed={"yse": 0.1})
    review.run(lambda rows: ["no"] * len(rows))
    assert review.reviewed.all() or "no row was found to be 'yse'" in review.statement


def test_a_good_model_passes_a_large_table_on_one_small_check():
    wrong = np.arange(10_000) % 60 == 0
    passed = []
    for seed in range(20):
        review = Review.from_answers(np.zeros(10_000, int), np.ones(10_000), seed=seed)
        review.record(review.pending, wrong[review.pending].astype(int))
        passed.append(review.done and review.reviewed.sum() <= 250)
    assert_at_least(passed, 0.8)


def test_a_first_check_that_narrowly_fails_is_followed_by_another():
    """With every error among the least sure rows, the forecast once lost all hold on the others."""
    doubt = np.linspace(0, 1, 12_000) ** 12 / 3
    review = Review.from_answers(np.zeros(12_000, int), 1 - doubt)
    rows = review.pending
    review.record(rows, (rows >= np.sort(rows)[-14]).astype(int))
    assert review.progress.expected < 4_000


def test_the_fair_rows_are_a_random_sample_though_the_reviewed_are_not():
    proba, labels = classified(np.random.default_rng(0), 6_000, sharpness=3)
    calibration = sureset.calibrate(proba[:100], labels[:100])
    review = Review(proba, model=calibration).run(labels.__getitem__)
    wrong = proba.argmax(axis=1) != labels
    assert review.reviewed[review.fair].all()
    assert_exactly(wrong[review.fair], wrong.mean())
    assert wrong[review.reviewed].mean() > 1.3 * wrong.mean()


@pytest.mark.slow
@pytest.mark.usefixtures("hasty")
@pytest.mark.skipif(not os.environ.get("SURESET_DATA"), reason="needs the public data")
@pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
def test_every_month_of_the_bank_s_calls_keeps_the_limit_that_a_rule_breaks():
    from benchmarks.review import months

    found = list(months(runs=12))
    assert max(error for _, _, error, _ in found) > 0.3
    for *_, outcomes in found:
        assert_at_most(outcomes[:, 1], 0.1)
    assert_at_most(np.concatenate([outcomes[:, 1] for *_, outcomes in found]), 0.1)
