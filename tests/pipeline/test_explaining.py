"""Explanations: against exact Shapley values, for every model and task, and on the way out."""

import math
import pickle
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import sureset
from sureset.pipeline.explaining.background import background_of
from sureset.pipeline.explaining.shapley import Walks
from tests.cli.conftest import run  # noqa: F401

FOREST = {"estimator": "forest", "trees": 20, "random_state": 0}


def loans(rows, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(rows, 5)).round(3), columns=list("abcde"))
    X["region"] = random.choice(["north", "south", "east"], rows, p=[0.6, 0.3, 0.1])
    merit = 2 * X.a + 1.5 * X.b * X.c + X.d * (X.a > 0) * (X.e > 0) + 2 * (X.region == "north") - 1
    return X, merit + random.logistic(0, 0.5, rows)


def messages(rows, seed=0):
    random = np.random.default_rng(seed)
    filler = re.findall(r"\w+", "please could you help me with my account, something odd happened")
    y = random.choice(["stolen", "refund"], rows)
    return [" ".join(random.permutation([*random.choice(filler, 7), word])) for word in y], y


def log_odds(proba):
    return np.log(proba.max(axis=1) / np.sort(proba)[:, :-1].sum(axis=1))


def exact_shapley(value, X, background):
    """By the definition: every subset of the columns, against every background row."""
    width = X.shape[1]
    subsets = (np.arange(2**width)[:, None] >> np.arange(width)) & 1 > 0
    rows, subset, others = np.indices((len(X), len(subsets), len(background))).reshape(3, -1)
    mixed = {
        name: np.where(subsets[subset, at], X[name].to_numpy()[rows], background[name][others])
        for at, name in enumerate(X)
    }
    worth = value(pd.DataFrame(mixed), rows).reshape(len(X), len(subsets), -1).mean(axis=2)
    parts = np.zeros(X.shape)
    for at, without in np.argwhere(~subsets.T):
        weight = 1 / (width * math.comb(width - 1, subsets[without].sum()))
        parts[:, at] += weight * (worth[:, without | 1 << at] - worth[:, without])
    return parts


@pytest.fixture(scope="module")
def forest():
    X, merit = loans(1500)
    y = np.where(merit > 0, "good", "bad")
    return sureset.ConformalClassifier(max_error=0.1, **FOREST).fit(X, y)


@pytest.mark.parametrize("model", ["auto", "forest"])
def test_the_three_largest_parts_are_those_of_exact_shapley_values(model):
    X, merit = loans(700)
    clf = sureset.ConformalClassifier(model, trees=50, random_state=0).fit(X, merit > 0)
    new, made_up = loans(150, 1)[0], background_of(clf.predictor_.guard)
    background = pd.DataFrame(made_up.values, columns=made_up.names)
    background["region"] = np.array(made_up.kinds[-1])[background["region"].astype(int)]
    answers, least = clf.predict_proba(new).argmax(axis=1), 1e-3 if model == "forest" else 1e-15

    def value(mixed, rows):
        logs = np.log(np.maximum(clf.predict_proba(mixed), least))
        return (logs[:, 1] - logs[:, 0]) * (2 * answers[rows] - 1)

    exact, parts = exact_shapley(value, new, background), clf.explain(new)
    ours, theirs = (np.sort(np.argsort(-np.abs(own))[:, :3]) for own in (parts.to_numpy(), exact))
    assert (ours == theirs).all(axis=1).mean() >= 0.9
    baseline = [parts.attrs["baseline"][label] for label in clf.predict(new)]
    assert np.allclose(parts.sum(axis=1) + baseline, value(new, np.arange(len(new))))
    assert not len(background.merge(X))


def test_walks_find_the_largest_parts_where_many_columns_act_together_and_seldom_ask():
    random, width = np.random.default_rng(0), 12
    X, usual = random.normal(size=(60, width)), random.normal(size=(16, width))
    weights, asked = random.normal(size=(width, 5)) / 2, []
    weights[3] = 0

    def output(rows):
        return np.tanh(rows @ weights).sum(axis=1, keepdims=True)

    def hybrids(rows, starts, is_own):
        asked.append(len(rows))
        return output(np.where(is_own.T, X[rows], usual[starts]))

    differs, first = np.ones((60, 16, width), bool), np.tile(output(usual), (60, 1, 1))
    parts = Walks.plan(16, np.arange(width), 16).parts(hybrids, differs, first, output(X))[..., 0]
    every = np.arange(2**width)
    subsets = every[:, None] >> np.arange(width) & 1 > 0
    shares = [1 / (width * math.comb(width - 1, min(n, width - 1))) for n in subsets.sum(axis=1)]
    worth = np.array(
        [np.mean([output(np.where(subsets, x, u))[:, 0] for u in usual], axis=0) for x in X]
    )
    exact = np.transpose([(worth[:, every | 1 << at] - worth) @ shares for at in range(width)])
    ours, theirs = (np.sort(np.argsort(-np.abs(own))[:, :3]) for own in (parts, exact))
    assert (ours == theirs).all(axis=1).mean() >= 0.9
    assert np.allclose(parts.sum(axis=1), exact.sum(axis=1))
    assert not parts[:, 3].any()
    assert sum(asked) < 60 * 4 * 32 * (width - 1)  # as many as four whole rounds would take


@pytest.mark.parametrize("job", ["folds", "targets", "prose"])
def test_a_blends_own_route_gives_what_asking_it_gives_and_the_same_alone(job, monkeypatch):
    X, merit = loans(240)
    X = X.assign(a=X.a.mask(X.e > 1), opened=pd.Timestamp(0) + pd.to_timedelta(X.index % 50, "D"))
    settings = {"trees": 10, "random_state": 0}
    if job == "targets":
        model = sureset.ConformalRegressor(**settings).fit(X, np.c_[merit, X.b + X.d**2])
    elif job == "folds":
        model = sureset.ConformalClassifier(method="cv", folds=2, **settings)
        model.fit(X, np.digitize(merit, [-1, 1]))
    else:
        texts, y = messages(240)
        X = X.assign(text=texts, note=pd.Series(messages(240, 1)[0]).mask(X.b > 0))
        model = sureset.ConformalClassifier(**settings).fit(X, (y == "stolen") & (merit > -1))
    monkeypatch.setenv("SURESET_THREADS", "2")
    parts = model.explain(X[:12])
    assert all(model.explain(X[at : at + 1]).equals(parts[at : at + 1]) for at in range(12))
    asking = replace(model.predictor_.explainer)
    vars(asking).update(_blends=[], _walks=model.predictor_.explainer._walks)
    assert model.predictor_.explainer._blends
    assert np.allclose(asking.frame(X[:12]), parts, atol=1e-3)


def test_a_row_has_the_same_parts_alone_in_any_order_of_columns_and_after_saving(forest, tmp_path):
    new = loans(40, 1)[0].set_axis(range(100, 140))
    new.loc[101, "a"], new.loc[102, "region"], new.loc[103, "region"] = np.nan, "west", None
    parts = forest.explain(new)
    sureset.save(forest, tmp_path / "model")
    for model in (sureset.load(tmp_path / "model"), pickle.loads(pickle.dumps(forest))):
        for row in range(100, 105):
            assert model.explain(new.loc[[row], ::-1]).equals(parts.loc[[row]])
    assert forest.explain(new[:0]).shape == (0, 6)


def test_because_names_the_largest_parts_and_nothing_on_an_audit(forest):
    new = loans(60, 1)[0]
    made, parts = forest.decide(new, explain=True, audit=0.3), forest.explain(new)
    because = made.to_frame()["because"]
    assert because.isna().tolist() == made.for_audit.tolist()
    assert 0 < made.for_audit.sum() < 60
    for row, line in because.dropna().items():
        name = parts.loc[row].abs().idxmax()
        found = re.match(r"for (\w+): (\w+) = (\S+) \((.*?)\)", line)
        assert found.groups()[:3] == (made.top[row], name, str(new.loc[row, name]))
        assert float(found[4]) == pytest.approx(parts.loc[row, name], rel=0.06)
    assert "because" not in forest.decide(new).to_frame()


@pytest.mark.parametrize("dtype", ["str", "category", object])
@pytest.mark.parametrize("method", ["split", "cv"])
def test_an_own_pipeline_gets_its_own_types_and_an_ignored_column_gets_none(dtype, method):
    X, merit = loans(400)
    X = X.astype({"region": dtype}).assign(
        count=np.arange(400) % 7,
        flag=X.e > 0,
        grade=pd.Categorical(np.arange(400) % 3),
        opened=pd.Timestamp("2024-01-01", tz="CET") + pd.to_timedelta(np.arange(400) % 9, "D"),
    )
    seen = []

    columns = make_column_transformer(
        (OneHotEncoder(), ["region", "grade"]), ("passthrough", ["a", "b", "count", "flag"])
    )
    y = np.digitize(merit, [-1, 1])
    clf = sureset.ConformalClassifier(
        make_pipeline(columns, LogisticRegression()), method=method, folds=2, random_state=0
    ).fit(X, y)
    for pipeline in clf.estimators_:
        pipeline.predict_proba = lambda rows, ask=pipeline.predict_proba: (
            seen.append(rows.dtypes) or ask(rows)
        )
    parts = clf.explain(X[:20])
    assert all(dtypes.equals(X.dtypes) for dtypes in seen)
    assert list(parts) == list(X)
    assert not parts[["c", "d", "e", "opened"]].to_numpy().any()
    baseline = [parts.attrs["baseline"][label] for label in clf.predict(X[:20])]
    assert np.allclose(parts.sum(axis=1) + baseline, log_odds(clf.predict_proba(X[:20])))


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, pd.DataFrame, pl.DataFrame])
def test_a_linear_models_parts_are_its_terms(form):
    X = np.random.default_rng(0).normal(size=(2000, 3)) + np.array([0, 5, 0])
    reg = sureset.ConformalRegressor(LinearRegression()).fit(form(X), X @ [3, -2, 1])
    terms = (X[:9] - X.mean(axis=0)) * [3, -2, 1]
    assert np.allclose(reg.explain(form(X[:9])), terms, atol=0.2)


def test_several_targets_each_have_their_parts():
    X, merit = loans(400)
    Y = pd.DataFrame({"merit": merit, "twice_e": 2 * X.e + np.sin(np.arange(400))})
    reg = sureset.ConformalRegressor(**FOREST).fit(X.assign(constant=1), Y)
    new = loans(9, 1)[0].assign(constant=1)
    parts, predictions = reg.explain(new), np.asarray(reg.predict(new))
    for at, name in enumerate(Y):
        total = parts[name].sum(axis=1) + parts.attrs["baseline"][name]
        assert np.allclose(total, predictions[:, at])
        assert not parts[name, "constant"].any()
    assert parts["twice_e"].abs().mean().idxmax() == "e"


def test_several_labels_each_have_their_parts():
    X = loans(600)[0]
    Y = pd.DataFrame({"first": X.a + X.c / 2 > 0, "second": X.b + X.d / 2 > 0})
    clf = sureset.ConformalClassifier(max_error=0.1, trees=10, random_state=0).fit(X, Y)
    new = loans(2, 1)[0].assign(a=[2, 2], b=[-2, 2])
    parts, because = clf.explain(new), clf.decide(new, explain=True).to_frame()["because"]
    assert parts["first", "a"][0] > 0 > parts["second", "b"][0]
    assert because[0].startswith("for first: a = 2 (+")
    assert ["| for second: b = 2 (+" in line for line in because] == [False, True]


@pytest.mark.parametrize("is_own", [False, True])
def test_prose_is_explained_by_its_words(is_own):
    (texts, y), (new, words) = messages(500), messages(20, 1)
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()) if is_own else "auto"
    if not is_own:
        texts, new = (pd.DataFrame({"text": t, "n": np.arange(len(t)) % 3}) for t in (texts, new))
    clf = sureset.ConformalClassifier(model, max_error=0.1, random_state=0).fit(texts, y)
    for word, line in zip(words, clf.decide(new, explain=True).because, strict=True):
        assert line.startswith(f'for {word}: text has "{word}"')


def test_a_table_of_nothing_but_prose_has_one_part():
    texts, y = messages(200)
    X = pd.DataFrame({"text": texts})
    clf = sureset.ConformalClassifier(random_state=0).fit(X, y)
    new = X[:3].mask(np.c_[[False, True, False]])
    parts = clf.explain(new)
    baseline = [parts.attrs["baseline"][label] for label in clf.predict(new)]
    assert np.allclose(parts["text"] + baseline, log_odds(clf.predict_proba(new)), atol=1e-5)
    assert (parts["text"] == 0).tolist() == [False, True, False]


def test_input_without_columns_is_refused():
    from scipy.sparse import csr_array

    X = csr_array(np.random.default_rng(0).random((200, 3)))
    reg = sureset.ConformalRegressor(LinearRegression()).fit(X, X @ np.ones(3))
    with pytest.raises(ValueError, match="Only a table's columns"):
        reg.explain(X)


def test_the_command_gives_pythons_lines_and_keeps_them_from_the_audit(run):  # noqa: F811
    X, merit = loans(900)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta((X.a * 40).round(), "D")
    table = X.drop(columns="a").assign(id=X.index, opened=days, y=np.where(merit > 0, "ok", "no"))
    table[:800].to_csv("old.csv", index=False)
    table[800:].to_csv("new.csv", index=False)
    run("fit old.csv --target y --id id --model forest --trees 20 --max-error 0.2 -o model")
    run("predict model new.csv --explain --audit 0.2 --queue queue.csv -o out.csv")
    out, queue = pd.read_csv("out.csv"), pd.read_csv("queue.csv")
    made = sureset.load("model").decide(table[800:], explain=True, audit=0.2)
    assert out["because"].fillna("").tolist() == [line or "" for line in made.because]
    assert out["because"].str.contains(r"opened = 202\d-\d\d-\d\d \(").any()
    assert queue["because"].isna().tolist() == made.for_audit[made.queue].tolist()

    table.assign(ok=0.6, no=0.4)[["ok", "no", "y"]].to_csv("proba.csv", index=False)
    run("calibrate proba.csv --target y -o bare")
    assert "no features" in run("predict bare proba.csv --explain -o out.csv", code=2).output
