"""Each quick way gives what the general one does, and work grows no faster than the table."""

import cProfile
import datetime
import pstats

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sureset
from sureset._base.columns import as_columns
from sureset._base.display import Result
from sureset._base.probabilities import checked
from sureset.data.formats import limits
from sureset.data.layout import Input
from sureset.data.schema.conventions import marks_shown
from sureset.data.schema.numbers import decimal_marks, split_units
from sureset.jobs.job import Job
from sureset.jobs.predict import answer_table
from sureset.jobs.tasks.task import Request
from sureset.pipeline.predictor import Predictor
from sureset.scores import APS
from sureset.scores.runner import sets_within
from tests.cli.conftest import run  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")


@pytest.mark.parametrize("classes", [12, 26, 101, 256])
@pytest.mark.parametrize("sharpness", [0, 0.01, 3, 40, "votes"])
def test_searching_for_an_aps_set_finds_what_the_scores_say(classes, sharpness):
    random, score = np.random.default_rng(classes), APS()
    proba = np.exp(random.normal(size=(150, classes)) * (2 if sharpness == "votes" else sharpness))
    proba /= proba.sum(axis=1, keepdims=True)
    if sharpness == "votes":
        proba = random.multinomial(50, proba) / 50
    scores = score(proba)
    exact = random.choice(scores.ravel(), 12)  # a calibration's limit is one of its scores
    for limit in (0, 0.5, 0.9, 1.5, *exact, *np.nextafter(exact[exact > 0], 0)):
        each = np.full((1, classes), limit, float)
        assert score.formula.suits(score.parameters, each[0])
        mask, _ = sets_within(proba, score.formula, score.parameters, each, None)
        assert np.array_equal(mask, scores <= limit)


@pytest.mark.parametrize("classes", [2, 4, 7, 130])
@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_columns_are_turned_into_rows_exactly(classes, kind):
    proba = np.random.default_rng(0).dirichlet(np.ones(classes), 300_003 // classes).astype(kind)
    for given in (np.asfortranarray(proba), np.asfortranarray(proba)[1:], proba[::-1]):
        assert np.array_equal(checked(given), given.astype(np.float32))


def test_a_lone_row_is_read_as_it_is_among_others():
    cells = [1, 2.5, True, None, np.nan, "", "red", np.float32(3), datetime.date(2020, 1, 2), [1]]
    row = dict(enumerate(cells))
    alone, twice = as_columns([row]), as_columns([row, row])
    assert (alone.names, alone.kinds) == (twice.names, twice.kinds)
    assert np.array_equal(alone.values, twice.values[:1], equal_nan=True)
    assert list(row.values())[6] == "red"


def test_a_frame_shares_nothing_with_its_result_or_the_next_frame():
    sets = sureset.calibrate([[0.9, 0.1], [0.2, 0.8]] * 5, ["no", "yes"] * 5).predict([[1.0, 0]])
    frame = sets.to_frame()
    frame.columns.name, frame.loc[0, "size"] = "changed", 7
    assert sets.to_frame().columns.name is None
    assert sets.to_frame()["size"].tolist() == [1]


@pytest.mark.filterwarnings("ignore:The 'future.infer_string' option")
def test_renaming_a_column_in_place_leaves_later_frames_alone():
    class Named(Result):
        def _columns(self):
            return {"first name": np.arange(2)}

    with pd.option_context("future.infer_string", False):  # as in pandas 2
        np.asarray(Named().to_frame().columns)[0] = "changed"
        assert Named().to_frame().columns.tolist() == ["first name"]


def test_plain_numbers_show_the_decimal_mark_that_the_patterns_find():
    cells = ["1.5", "-0.125", "1.234", "12.3456", "1.234.567", "1,5", "7", "nan", "1e3", "2.5 kg"]
    random = np.random.default_rng(0)
    for _ in range(150):
        text = pa.array([None, *random.choice(cells, random.integers(1, 4))], pa.string())
        assert marks_shown(text) == decimal_marks(split_units(text.unique())[0]), text


def test_the_model_is_asked_once_although_the_class_mix_has_moved(monkeypatch):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(9_000, 2)), columns=["u", "v"])
    y = 2.5 * X["u"] + random.logistic(size=len(X)) > 0
    model = sureset.ConformalClassifier("forest", trees=20, max_error=0.15).fit(X[:3000], y[:3000])
    new = X[3000:][~y[3000:] | (random.random(6_000) < 0.05)]
    expected, asked, ask = model.decide(new), [], Predictor.ask
    assert not np.array_equal(expected.accepted, model.decide(new, partial=True).accepted)

    monkeypatch.setattr(Predictor, "ask", lambda self, X: asked.append(len(X)) or ask(self, X))
    monkeypatch.setattr(limits, "CHUNK_ROWS", 1_000)
    answer_table(Job(model.predictor_, Input(new), Request()), (tables := []).append)
    assert len(asked) > 1
    assert sum(asked) == len(new)
    decisions = pa.concat_tables(tables)["decision"]
    assert np.array_equal(decisions.is_valid(), expected.accepted)


def test_monitoring_makes_calls_in_proportion_to_the_columns(run):  # noqa: F811
    def calls(columns):
        random = np.random.default_rng(0)
        table = pd.DataFrame(random.integers(1000, 9999, size=(70, columns)) / 1000)
        table = table.add_prefix("Reading ").assign(y=random.choice(["a", "b"], 70))
        table[:60].to_csv("known.csv", index=False, float_format="%.3f")
        table[60:].rename(columns=str.lower).to_csv("new.csv", index=False, float_format="%.3f")
        run("fit known.csv --target y --model forest --trees 2 -o model")
        run(f"monitor model new.csv --state first-{columns}")
        with cProfile.Profile() as profile:
            run(f"monitor model new.csv --state {columns}")
        return pstats.Stats(profile).total_calls

    few, some, many = map(calls, (10, 110, 210))
    assert many - some < 1.1 * (some - few)
