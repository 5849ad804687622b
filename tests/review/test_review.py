"""A review as a program uses it: its three starting points, its labels, and saving it."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression

import sureset
from sureset import InputError, Review
from sureset.review.labels import CANT_TELL
from tests.simulation import classified, measured

WORDS = np.array(["ham", "spam", "news"])


def answered(rows=2_000, seed=0):
    proba, labels = classified(np.random.default_rng(seed), rows, sharpness=4)
    return WORDS[proba.argmax(axis=1)], proba.max(axis=1), WORDS[labels]


def blobs(rows, seed=0, classes=3):
    random = np.random.default_rng(seed)
    y = random.integers(classes, size=rows)
    points = random.normal(size=(rows, 2)) + 3 * np.column_stack([y % 2, y // 2])
    return pd.DataFrame(points, columns=["a", "b"]), y


def test_answers_are_finished_with_people_s_labels_and_the_model_s():
    answers, confidence, truth = answered()
    review = Review.from_answers(pd.Series(answers, np.arange(2_000) + 7), confidence)
    forecast = review.progress.expected
    assert not review.done
    assert set(review.labels) == {None}
    with pytest.raises(InputError, match="Nothing is verified"):
        _ = review.statement
    assert review.run(truth.__getitem__) is review
    seen = review.reviewed
    assert (review.labels == np.where(seen, truth, answers)).all()
    assert (review.source == np.where(seen, "person", "model")).all()
    assert review.rounds <= 3
    assert forecast / 1.5 < seen.sum() < forecast * 1.5 < 1_700
    assert review.statement == (
        f"Verified with 90% assurance: at most 5% of the {(~seen).sum():,} rows that nobody "
        "looked at are wrong."
    )
    assert repr(review).startswith("Verified")
    assert json.loads(json.dumps(review.to_dict()))["reviewed"] == seen.sum()
    assert review.to_frame().loc[7].tolist() == [review.labels[0], review.source[0]]


def test_a_check_is_blind_and_shuffled_and_counts_only_when_it_is_complete():
    proba, labels = classified(np.random.default_rng(0), 3_000, sharpness=3)
    review = Review(proba, model=sureset.calibrate(proba[:50], labels[:50]), error_of="all")
    rows = review.pending
    assert review.blind
    assert set(review.shortlist(rows)) == {()}
    for order in (rows, proba[rows].max(axis=1)):
        assert abs(np.corrcoef(order, np.arange(len(rows)))[0, 1]) < 0.2
    review.record(rows, [None, *labels[rows[1:]]])
    assert review.pending.tolist() == [rows[0]]
    assert not review.fair.any()
    review.record(rows[0], labels[rows[0]])
    assert review.round_complete
    assert (review.round_rows == rows).all()
    review.undo(rows[:2])
    assert (review.pending == rows[:2]).all()
    review.record(rows[:2], labels[rows[:2]])
    assert not review.blind
    first = review.pending[0]
    assert review.shortlist([first]) == [tuple(np.argsort(-proba[first]))]
    assert set(np.flatnonzero(review.fair)) == set(rows)
    with pytest.raises(InputError, match="latest round"):
        review.undo(rows[:1])


def test_can_t_tell_counts_as_wrong_and_leaves_no_label():
    def run(unsure):
        review = Review.from_answers(["a"] * 3_000, np.linspace(0.99, 1, 3_000))
        return review.run(lambda rows: np.where(rows % 10 == 0, unsure, "a"))

    assert run("a").reviewed.sum() < 300
    review = run("?")
    assert review.reviewed.all()
    assert review.progress.cant_tell == 300
    assert review.labels[:2].tolist() == [None, "a"]
    assert review.said[0] is CANT_TELL


def test_a_question_mark_may_be_a_class():
    review = Review.from_answers(["?", "!"] * 5, range(10), classes=["?", "!"])
    review.record(review.pending[:2], ["?", CANT_TELL])
    assert (review.progress.reviewed, review.progress.cant_tell) == (2, 1)


def test_a_correction_reopens_a_finished_review():
    review = Review.from_answers(["a"] * 3_000, np.linspace(0.99, 1, 3_000))
    rows = np.flatnonzero(review.run(lambda rows: ["a"] * len(rows)).reviewed)
    review.record(rows[::4], ["b"] * len(rows[::4]))
    assert not review.done


def test_other_spellings_are_the_same_class_and_new_labels_are_new_ones():
    review = Review.from_answers(["Spam", "Spam", "spam.", 1, None, "x"], [1, 1, 1, 1, 1, None])
    review.record([0, 1, 2, 3, 4, 5], [" SPAM ", "eggs", "Eggs", "1.0", "eggs", "x"])
    assert review.labels.tolist() == ["Spam", "eggs", "eggs", 1, "eggs", "x"]
    assert (review.read_label("EGGS"), review.read_label("egs")) == ("eggs", None)


def test_rows_with_no_usable_answer_go_to_people():
    answers, confidence = np.full(3_000, "a", object), np.linspace(0.99, 1, 3_000)
    answers[-3:], confidence[-4] = [None, "", "junk"], np.nan
    review = Review.from_answers(answers, confidence, classes=["a", "b"])
    assert review.run(lambda rows: ["a"] * len(rows)).reviewed[-4:].all()
    assert review.reviewed.sum() < 300


def test_a_refused_label_records_nothing():
    answers, confidence, _ = answered()
    review = Review.from_answers(answers, confidence, classes=WORDS)
    rows = review.pending
    stray = np.setdiff1d(np.arange(2_000), rows)[0]
    for places, labels, words in [
        (rows[:2], ["ham", "spma"], "'spma'.*not one of.*'spam'"),
        (rows[:2], ["ham"], "2 rows, but 1 labels"),
        ([rows[0], stray], ["ham", "ham"], f"Row {stray} has not been asked"),
        ([-1], ["ham"], "Row -1"),
        ([True], ["ham"], "positions"),
    ]:
        with pytest.raises(InputError, match=words):
            review.record(places, labels)
    assert len(review.pending) == len(rows)
    with pytest.raises(InputError, match="every row blank"):
        review.run(lambda rows: [None] * len(rows))


def test_labels_that_came_with_the_table_are_kept_and_are_no_evidence():
    answers, confidence, truth = answered()
    easy = np.where(answers == truth, truth, None)
    easy[::2] = None
    review = Review.from_answers(answers, confidence, y=easy).run(truth.__getitem__)
    assert not review.reviewed[pd.notna(easy)].any()
    assert set(review.source[pd.notna(easy)]) == {"person"}
    assert review.progress.checked > 100


def test_a_model_brings_its_limits_and_meets_a_class_that_it_never_saw():
    X, y = blobs(600)
    model = sureset.ConformalClassifier(LogisticRegression(), max_error=0.2, assurance=0.8)
    model.fit(X, y)
    X, y = blobs(2_000, seed=1, classes=4)
    review = Review(X, model=model).run(y.__getitem__)
    assert (review.options.max_error, review.options.assurance) == (0.2, 0.8)
    assert review.classes == (0, 1, 2, 3)
    assert review.labels.dtype.kind == "i"
    assert Review(X, model=model, max_missed={1: 0.1}).options.max_error is None


def test_cross_conformal_models_logits_and_sparse_rows_are_read():
    X, y = blobs(1_500)
    X = sparse.csr_array(X.to_numpy())
    model = sureset.ConformalClassifier(LogisticRegression(), method="cv").fit(X[:300], y[:300])
    assert (Review(X, model=model).answers == model.predict(X)).all()
    logits = model.estimators_[0].decision_function(X)
    policy = sureset.certify(sureset.calibrate(logits, y, logits=True), 0.15)
    review = Review(logits, model=policy)
    assert review.options.max_error == 0.15
    assert np.allclose(review.confidence, model.estimators_[0].predict_proba(X).max(1), atol=1e-5)


@pytest.mark.parametrize("method", ["split", "cv"])
def test_regression_with_a_cutoff_or_a_tolerance(method):
    point, _, y = measured(np.random.default_rng(0), 3_000)
    X = point[:, None]
    model = sureset.ConformalRegressor(LinearRegression(), method=method).fit(X[:300], y[:300])
    review = Review(X, model=model, cutoff=0).run(y.__getitem__)
    assert "on the wrong side of 0" in review.statement
    assert np.abs(point[~review.reviewed]).min() > 0.1
    assert review.reviewed.mean() < 0.5
    assert np.allclose(review.labels, np.where(review.reviewed, y, model.predict(X)))
    review = Review(X, model=model, tolerance=12).run(lambda rows: y[rows].astype(str))
    assert "off by more than 6" in review.statement
    assert review.reviewed.mean() < 0.2
    with pytest.raises(InputError, match="'many' in labels is not a number"):
        review.record(review.round_rows[:1], ["many"])
    with pytest.raises(InputError, match="tolerance or cutoff"):
        Review(X, model=model)


def test_with_no_model_it_learns_and_takes_classes_as_they_turn_up(tmp_path):
    X, y = blobs(1_500)
    X, y, file = X + np.column_stack([y % 2, y // 2]) * 2, WORDS[y], tmp_path / "review"
    review = Review(X.assign(id=range(1_500)))
    assert review.blind
    assert review.progress.expected is None
    review.record(review.pending, y[review.pending])
    sureset.save(review, file)
    loaded = sureset.load(file)
    with pytest.raises(InputError, match="attach"):
        _ = loaded.pending
    with pytest.raises(InputError, match="has changed"):
        loaded.attach(X[::-1].assign(id=range(1_500)))
    loaded.attach(pa.table(X.assign(id=range(1_500)))).run(y.__getitem__)
    assert set(loaded.classes) == set(WORDS)
    assert loaded.reviewed.sum() < 400
    assert (loaded.labels != y).mean() < 0.05


def test_a_review_that_is_saved_at_every_step_ends_the_same(tmp_path):
    answers, confidence, truth = answered()
    options = {"max_error": 0.1, "max_missed": {"spam": 0.2}, "seed": 3}
    review = Review.from_answers(answers, confidence, **options)
    review.notes["who"] = "me"
    while len(rows := review.pending[:300]):
        review.record(rows, truth[rows])
        sureset.save(review, tmp_path / "review")
        review = sureset.load(tmp_path / "review").attach(answers, confidence)
    whole = Review.from_answers(answers, confidence, **options).run(truth.__getitem__)
    assert review.to_frame().equals(whole.to_frame())
    assert review.notes == {"who": "me"}
    assert "(seed 3)" in review.statement


@pytest.mark.parametrize("rows", [1, 2, 15, 60])
@pytest.mark.parametrize("options", [{}, {"error_of": "all"}, {"max_missed": {"spam": 0.1}}])
def test_tiny_tables_finish(rows, options):
    answers, confidence, truth = answered(rows)
    for review in (
        Review.from_answers(answers, confidence, **options),
        Review(confidence[: min(rows, 15), None], **options),
    ):
        assert (review.run(truth.__getitem__).labels != truth[: len(review.labels)]).sum() <= 3


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Review.from_answers([], []), "no rows"),
        (lambda: Review.from_answers([1, 2], [0.5]), "confidence"),
        (lambda: Review.from_answers([1, 2], [1, 2], y=[1]), "y has 1"),
        (lambda: Review.from_answers([1, 2], [1, 2], max_error=5), "max_error"),
        (lambda: Review.from_answers([1, 2], [1, 2], error_of="some"), "error_of"),
        (lambda: Review([[1]], classes=["a", "b"], max_missed={"c": 0.1}), "not a class"),
        (lambda: Review([[1]], tolerance=1, max_missed=0.1), "With a tolerance"),
        (lambda: Review([[1]], model=LogisticRegression()), "from_answers"),
    ],
)
def test_bad_input_is_refused_by_name(make, words):
    with pytest.raises(InputError, match=words):
        make()
