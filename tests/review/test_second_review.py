"""What an earlier review, or a late class, must not do to a review."""

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

import sureset
from sureset import Review

ROWS = 3_000


def test_labels_from_an_earlier_review_do_not_use_up_the_check():
    false = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        truth = np.where(random.random(ROWS) < 0.07, "no", "yes")
        answers, scores = ["yes"] * ROWS, random.uniform(0.99, 1, ROWS)
        first = Review.from_answers(answers, scores, max_error=0.01)
        first.record(first.pending, truth[first.pending])
        second = Review.from_answers(answers, scores, y=first.said, max_error=0.04, error_of="all")
        false.append((second.run(truth.__getitem__).labels != truth).mean() > 0.04)
    assert sum(false) <= 3


def test_a_model_that_learned_an_earlier_check_is_checked_on_other_rows(tmp_path):
    random = np.random.default_rng(0)
    X, truth = random.normal(size=(ROWS, 2)), random.integers(2, size=ROWS)

    def review(rows):
        model = sureset.ConformalClassifier(KNeighborsClassifier(1)).fit(X[rows], truth[rows])
        return Review(X, model=model, max_error=0.05)

    seen = review(np.arange(400)).pending
    second = review(np.union1d(seen, np.arange(400)))
    assert np.isin(second.pending, seen).mean() < len(seen) / ROWS + 0.15
    sureset.save(second, tmp_path / "second")
    assert (sureset.load(tmp_path / "second").pending == second.pending).all()


def test_one_row_of_a_new_class_does_not_send_every_row_to_people():
    truth = np.random.default_rng(0).choice(["a", "b"], ROWS)
    review = Review.from_answers(truth, np.full(ROWS, 0.999), max_missed={"a": 0.1, "b": 0.1})
    review.record(review.pending[:1], ["c"])
    assert review.run(truth.__getitem__).reviewed.mean() < 0.5
