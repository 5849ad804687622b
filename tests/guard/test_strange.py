"""Rows of an unknown class go to review, alone or in a batch, and honest rows seldom do."""

import pickle
import re
import warnings
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

import sureset
from sureset import ConformalClassifier, ConformalRegressor, DriftError, SuresetWarning
from sureset.cli import app
from tests import encoders

STRANGE = "unlike the training rows"
CENTRES = np.random.default_rng(0).normal(size=(7, 8)) * 2.4
KNOWN = 6


def blobs(rows, seed, unknown=0.0, spread=1.0):
    """Six classes, and first a share of a seventh. No single column gives that one away."""
    random = np.random.default_rng(seed)
    y = np.where(np.arange(rows) < round(unknown * rows), KNOWN, random.integers(KNOWN, size=rows))
    X = CENTRES[y] + spread * random.normal(size=(rows, 8))
    return pd.DataFrame(X, columns=[f"x{at}" for at in range(8)]), y


def forest(**options):
    return ConformalClassifier("forest", trees=30, max_error=0.05, **options)


@pytest.fixture(scope="module")
def clf():
    return ConformalClassifier(max_error=0.05).fit(*blobs(2_000, 1))


@contextmanager
def warning_of(pattern):
    """Columns may be said to drift as well."""
    with warnings.catch_warnings(record=True, action="always") as said:
        yield
    assert any(re.search(pattern, str(warning.message)) for warning in said)


def quietly(work, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=SuresetWarning):
        return work(*arguments, **options)


def test_a_strange_row_goes_to_review_on_its_own_and_whatever_its_batch(clf):
    X, y = blobs(100, 2, unknown=0.5)
    alone = pd.concat([clf.decide(X[at : at + 1]).to_frame() for at in range(len(X))])
    assert list(alone["reason"].fillna("")) == list(
        clf.decide(X, partial=True).to_frame()["reason"].fillna("")
    )
    assert (alone["reason"][y == KNOWN] == STRANGE).mean() > 0.4
    assert alone["accepted"][y < KNOWN].mean() > 0.93


def test_a_batch_with_too_many_has_its_strangest_held_back_and_no_estimate(clf):
    X, y = blobs(1_000, 3, unknown=0.1)
    with warning_of(r"Roughly (9|1[0-3])% of this batch is unlike"):
        table = clf.decide(X).to_frame()
    assert table["accepted"][y == KNOWN].mean() < 0.1
    assert table["accepted"][y < KNOWN].mean() > 0.65  # less the classes that it is taken for
    assert table["error"].isna().all()
    assert clf.predict_set(X).to_frame()["error"].isna().all()
    with warning_of("Drift is allowed"):
        allowed = clf.decide(X, allow_drift=True)
    assert np.array_equal(allowed.accepted, clf.decide(X, partial=True).accepted)


def test_the_command_holds_back_the_same_rows_and_estimates_nothing(clf, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, _ = blobs(1_000, 3, unknown=0.1)
    X.to_csv("new.csv", index=False)
    sureset.save(clf, "m.sureset")
    said = CliRunner().invoke(app, ["predict", "m.sureset", "new.csv", "-o", "out.csv"]).output
    said, written = " ".join(said.split()), pd.read_csv("out.csv")
    assert "of this batch is unlike the training rows" in said
    assert "an estimated" not in said
    assert written["error"].isna().all()
    assert np.array_equal(written["decision"].notna(), quietly(clf.decide, X).accepted)


def test_a_new_mix_of_the_known_classes_is_not_strange(clf):
    X, y = blobs(6_000, 4)
    for label in range(KNOWN):
        reasons = quietly(clf.decide, X[y == label]).to_frame()["reason"].dropna()
        assert not reasons.str.contains("strangest").any()


def test_off_topic_messages_go_to_review():
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdefghijklmnop"), 6)) for _ in range(150)]

    def messages(topics):
        """Two words of its topic, or of two other topics if it has none, and four common ones."""
        own = np.where(
            topics[:, None] < 0, random.integers(10, size=(len(topics), 2)), topics[:, None]
        )
        picks = [own * 8 + random.integers(8, size=own.shape)]
        picks.append(random.integers(80, 150, size=(len(topics), 4)))
        return pd.DataFrame(
            {"text": [" ".join(words[at] for at in row) for row in np.hstack(picks)]}
        )

    y, new = random.integers(10, size=1_500), np.append([-1] * 100, random.integers(10, size=700))
    model = ConformalClassifier(max_error=0.05).fit(messages(y), y)
    accepted = quietly(model.decide, messages(new)).accepted
    assert accepted[new < 0].mean() < 0.2
    assert accepted[new >= 0].mean() > 0.7
    assert not model.decide(pd.DataFrame({"text": ["asdf qwer"]})).accepted.any()


@pytest.mark.parametrize("task", ["own estimator", "regression", "multi-label"])
def test_every_task_with_columns_has_the_gate(task):
    X, y = blobs(1_500, 5)
    if task == "regression":
        model = ConformalRegressor("forest", trees=30, max_error=0.1, tolerance=4).fit(X, y / 2)
    elif task == "multi-label":
        model = ConformalClassifier(max_error=0.05).fit(X, np.column_stack([y < 3, y % 2 == 0]))
    else:
        model = ConformalClassifier(LogisticRegression(), max_error=0.05).fit(X, y)
    new, y = blobs(1_000, 6, unknown=0.1)
    with warning_of("of this batch is unlike"):
        passed = model.decide(new).passed
    assert passed[y == KNOWN].mean() < 0.1
    assert passed[y < KNOWN].mean() > 0.5


@pytest.mark.parametrize("method", ["cv", "oob"])
def test_a_fit_with_no_split_estimates_no_error_for_such_a_batch(method):
    model = ConformalClassifier("forest", trees=20, method=method).fit(*blobs(1_000, 15))
    honest, y = blobs(3_000, 16)
    for X in (honest, honest[y < 2]):
        assert model.predict_set(X).to_frame()["error"].notna().any()
    assert model.predict_set(blobs(1_000, 17, unknown=0.15)[0]).to_frame()["error"].isna().all()


@pytest.mark.parametrize("method", ["split", "cv"])
def test_no_error_is_estimated_for_a_row_that_the_guard_flags(method):
    limit = 0.05 if method == "split" else None
    model = ConformalClassifier("forest", trees=20, method=method, max_error=limit)
    model.fit(*blobs(1_000, 15))
    new = blobs(40, 16)[0]
    new.loc[:19, "x0"] = np.nan
    for ask in [model.predict_set, model.decide][: 1 + bool(limit)]:
        rows = pd.concat([ask(new[at : at + 1]).to_frame() for at in range(len(new))])
        assert (rows["size"][:20] == 1).any()
        assert rows["error"][:20].isna().all()
        assert rows["error"][20:].notna().any()


def test_a_class_that_lies_between_two_others_shows_in_the_doubt():
    random = np.random.default_rng(0)

    def rows(places):
        """Thirty columns each tell a little, so a row in between is no farther from the others."""
        return 0.4 * places[:, None] + random.normal(size=(len(places), 30))

    y, new = random.choice([-1, 1], 2_000), np.append([0] * 200, random.choice([-1, 1], 800))
    model = ConformalClassifier(LogisticRegression(), max_error=0.05).fit(rows(y), y)
    assert model.decide(rows(new[200:])).accepted.mean() > 0.9
    X = rows(new)
    assert model.decide(X, partial=True).accepted[new == 0].mean() > 0.8
    accepted = quietly(model.decide, X).accepted
    assert accepted[new == 0].sum() <= 0.03 * accepted.sum()


def test_an_encoder_shows_a_new_topic_among_two_classes(tmp_path):
    (X, y), (new, truth) = encoders.messages(1_200), encoders.messages(400, 1)
    model = ConformalClassifier(max_error=0.05, encoder=encoders.exported(tmp_path))
    model.fit(X[y != "loan"], y[y != "loan"])
    sureset.save(model, tmp_path / "m.sureset")
    table = sureset.load(tmp_path / "m.sureset").decide(new, partial=True).to_frame()
    assert (table["reason"][truth == "loan"] == STRANGE).mean() > 0.5
    assert table["accepted"][truth != "loan"].mean() > 0.9


def test_recalibrating_on_such_rows_makes_them_the_usual():
    model, (X, y) = forest().fit(*blobs(1_500, 7)), blobs(3_000, 8, spread=1.15)
    with warning_of("of this batch is unlike"):
        model.decide(X[:1_500])
    limit = model.predictor_.guard.gate.limit
    model.recalibrate(X[:1_500], y[:1_500], allow_drift=True)
    assert model.predictor_.guard.gate.limit == limit
    assert model.decide(X[1_500:]).accepted.mean() > 0.7


def test_calibration_rows_have_no_say_in_which_rows_the_rule_may_accept():
    (X, y), gates = blobs(1_200, 9), []
    first = forest(calibration_size=0.4).fit(X, y).predictor_
    is_trained = np.isin(first._hashes(X), first.seen)
    for rows in (X, X.where(np.tile(is_trained[:, None], 8), X * 1.5)):
        gates.append(forest(calibration_size=0.4).fit(rows, y).predictor_.guard.gate)
    assert gates[0].limit == gates[1].limit
    assert np.array_equal(gates[0].by_columns.centres, gates[1].by_columns.centres)
    assert not np.array_equal(gates[0].cuts, gates[1].cuts)


def test_no_centre_is_a_training_row_even_of_a_lone_class():
    X, y = blobs(600, 10, unknown=0.005)
    gate = quietly(forest().fit, X, y).predictor_.guard.gate
    gaps = np.abs(gate.view.of(X.to_numpy(copy=True))[:, :, None] - gate.by_columns.centres)
    assert gaps.max(axis=1).min() > 0.05


def test_four_sorted_parts_get_the_decisions_of_the_whole_table(clf):
    X, y = blobs(4_000, 11)
    X = X.iloc[np.lexsort((X["x0"], y))]
    parts = [clf.decide(X[at : at + 1_000], partial=True).accepted for at in range(0, 4_000, 1_000)]
    whole = clf.decide(X).accepted
    assert whole.mean() > 0.9
    assert np.array_equal(np.concatenate(parts), whole)


def parties(count, seed):
    """People who travel together share a booking code, which says nothing of the label."""
    random = np.random.default_rng(seed)
    codes = np.repeat([f"B/{seed}{at}/K" for at in range(count)], random.integers(1, 4, count))
    x = random.normal(size=len(codes))
    return pd.DataFrame({"booking": codes, "x": x}), x + 0.4 * random.normal(size=len(x)) > 0


def test_a_column_that_the_model_hardly_uses_stops_nothing():
    X, y = parties(450, 1)
    X["channel"], new = np.resize(["web", "shop"], len(X)), parties(200, 2)[0]
    model = quietly(ConformalClassifier(max_error=0.15).fit, X, y)
    assert quietly(model.decide, new.assign(channel="web")).accepted.mean() > 0.6
    with warning_of("drifted.*'channel'"):
        model.decide(new.assign(channel=None))
    with pytest.raises(DriftError, match="'x'"):
        model.decide(new.assign(channel="web", x=new["x"] * 100))


def test_rows_drawn_from_400_kinds_show_no_drift():
    chances, reports = 1 / np.arange(1, 401), 0
    for seed in range(8):
        random = np.random.default_rng(seed)
        X = random.normal(size=(400, 3))[random.choice(400, 3_000, p=chances / chances.sum())]
        model = ConformalClassifier("forest", trees=5, max_error=0.2)
        quietly(model.fit, X[:1_500], X[:1_500, 0] > 0)
        with warnings.catch_warnings(record=True, action="always") as said:
            model.decide(X[1_500:])
        reports += any("drifted" in str(w.message) or "Roughly" in str(w.message) for w in said)
    assert reports == 0


def test_a_monitor_stops_columns_in_other_units_one_row_at_a_time_until_they_are_mended(clf):
    monitor, (X, _) = sureset.Monitor(clf), blobs(400, 12)
    outcomes = []
    for at in range(400):
        try:
            quietly(monitor.update, X[at : at + 1] * (30 if 100 <= at < 250 else 1))
            outcomes.append("answered")
        except DriftError as error:
            outcomes.append(str(error))
    assert set(outcomes[:100] + outcomes[325:]) == {"answered"}
    assert all(said.startswith("The latest rows are unlike") for said in outcomes[175:250])
    assert monitor.totals.rows == outcomes.count("answered")
    assert not clf.decide(X * 30, partial=True).accepted.any()
    with pytest.raises(DriftError):
        monitor.update(X * 30)
    with pytest.warns(SuresetWarning) as said:
        monitor.update(X * 30, allow_drift=True)
    assert "looks broken" in str(said[0].message)


def test_a_monitor_holds_back_the_strangest_of_the_recent_rows(clf):
    monitor, (X, y) = sureset.Monitor(clf), blobs(900, 13, unknown=0.15)
    X = X.sample(frac=1, random_state=0)
    with warning_of("Roughly"):
        table = pd.concat([monitor.decide(X[at : at + 5]).to_frame() for at in range(0, 900, 5)])
    late = table[300:]
    assert late["reason"].str.contains("strangest").any()
    assert late["accepted"][y[late.index] == KNOWN].mean() < 0.1


def test_a_monitor_of_an_estimator_answers_as_it_does_and_is_saved_with_it(clf, tmp_path):
    monitor, (X, y) = sureset.Monitor(clf), blobs(300, 14)
    X.index += 7
    sets = monitor.update(X, row_ids=range(300))
    assert sets.to_frame()["set"].equals(clf.predict_set(X).to_frame()["set"])
    assert monitor.label(range(300), y) == 300
    sureset.save(monitor, tmp_path / "monitor.sureset")
    for again in (sureset.load(tmp_path / "monitor.sureset"), pickle.loads(pickle.dumps(monitor))):
        assert again.decide(X, row_ids=range(300)).to_frame().equals(clf.decide(X).to_frame())
        assert again.totals.labelled == again.totals.rows == 300
    with pytest.raises(sureset.InputError, match="give it rows"):
        monitor.update(predictions=clf.predict_proba(X))

    reg = ConformalRegressor("forest", trees=10, alpha=0.2).fit(X, X["x0"] + y)
    assert np.array_equal(sureset.Monitor(reg).update(X).high, reg.predict_interval(X).high)
    with pytest.raises(sureset.InputError, match="max_error"):
        sureset.Monitor(reg).decide(X)


@pytest.mark.slow
def test_unknown_rows_from_none_to_three_in_ten_add_little_error():
    added = []
    for seed in range(3):
        model = forest(random_state=seed).fit(*blobs(2_000, 100 + seed, spread=1.3))
        for share in np.linspace(0, 0.3, 11):
            X, y = blobs(1_000, 200 + seed, unknown=share, spread=1.3)
            accepted = quietly(model.decide, X).accepted
            ungated = model.policy_.decide(model.predict_proba(X), eligible=y >= 0, partial=True)
            added.append(
                [way[y == KNOWN].sum() / max(way.sum(), 1) for way in (accepted, ungated.accepted)]
            )
    with_gate, without = np.mean(added, axis=0)
    assert without > 0.05
    assert with_gate < without / 4


@pytest.mark.slow
def test_under_one_honest_batch_in_a_thousand_is_held_back_and_few_with_a_new_mix(clf):
    random, guard = np.random.default_rng(0), clf.predictor_.guard
    X, y = blobs(30_000, 18)
    cells = guard.gate.cells(guard._for_gate(X, clf.predict_proba(X)))[0]

    def counts(rows):
        return guard.gate.counts(cells.take(rows, axis=1), np.ones(len(rows), bool))

    def is_held(known, batch):
        gate = replace(guard.gate, calibration=counts(random.integers(len(y), size=known)))
        return bool(replace(guard, gate=gate)._strange(counts(batch)))

    sizes = np.exp(random.uniform(np.log(10), np.log(1e4), (10_000, 2))).astype(int)
    assert sum(is_held(known, random.integers(len(y), size=rows)) for known, rows in sizes) < 10
    mixes = random.dirichlet(np.full(KNOWN, 0.5), 500)[:, y]
    batches = (np.flatnonzero(random.random(len(y)) < 0.2 * mix) for mix in mixes)
    assert sum(is_held(800, batch) for batch in batches) < 15
