"""Training the blend on rows that have several labels, in Python and on the command line."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import sureset
from sureset._base.errors import InputError
from sureset.data.layout import Input
from sureset.jobs import fit as workflow
from sureset.jobs.labelled import Roles
from sureset.pipeline.recipe import Recipe


def tagged(rows, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(rows, 3)), columns=["a", "b", "c"])
    Y = (X + random.normal(size=X.shape) / 3 > 0.3).set_axis(["jazz", "pop", "rock"], axis=1)
    return X.assign(shop=random.choice(["north", "south"], rows)), Y.astype(int)


def lists(Y):
    return [Y.columns[row == 1].tolist() for row in Y.to_numpy()]


def test_every_form_of_y_gives_the_same_model():
    X, Y = tagged(200, 0)
    forms = (Y, Y.to_numpy(), Y.to_numpy().tolist(), lists(Y), pd.Series(map(set, lists(Y))))
    fitted = [sureset.ConformalClassifier(trees=5).fit(X, y) for y in forms]
    assert all(np.array_equal(clf.predict_proba(X), fitted[0].predict_proba(X)) for clf in fitted)
    assert fitted[0].classes_.tolist() == fitted[-1].classes_.tolist() == list(Y)


def test_the_promises_hold_and_a_strange_row_goes_to_review(tmp_path):
    (X, Y), (new, truth) = tagged(1_000, 0), tagged(3_000, 1)
    sureset.save(sureset.ConformalClassifier(trees=10, max_error=0.1).fit(X, Y), tmp_path / "file")
    clf, truth = sureset.load(tmp_path / "file"), truth.to_numpy() == 1
    missed = (truth & ~clf.predict_set(new).mask).sum(axis=1)[truth.any(axis=1)]
    assert 0.04 < (missed / truth.sum(axis=1)[truth.any(axis=1)]).mean() < 0.14
    assert (clf.predict(new) == truth).mean() > 0.85
    new.loc[0, "shop"] = "east"
    answers = clf.decide(new)
    assert answers.review[0].all()
    assert answers.review.mean() < 0.5
    assert (answers.yes != truth)[~answers.review].mean() < 0.1


def test_a_file_of_the_command_line_opens_as_an_estimator(tmp_path):
    X, Y = tagged(200, 0)
    X.assign(y=[", ".join(row) or "[]" for row in lists(Y)]).to_csv(tmp_path / "t.csv", index=False)
    recipe = Recipe(task="multilabel", trees=5)
    workflow.fit(Input(tmp_path / "t.csv"), Roles(target="y"), recipe, tmp_path / "file")
    assert (sureset.load(tmp_path / "file").predict(X) == Y.to_numpy()).mean() > 0.85


@pytest.mark.parametrize(
    ("estimator", "message"),
    [(LogisticRegression(), "calibrate_multilabel"), ("forest", "Use the model 'auto'")],
)
def test_a_model_that_cannot_is_refused_with_the_fix(estimator, message):
    with pytest.raises(InputError, match=message):
        sureset.ConformalClassifier(estimator).fit(*tagged(50, 0))
