"""Which columns the model relies on: in words, in a file and in the report."""

import numpy as np
import pandas as pd
import pytest

import sureset
from sureset.data.layout import Input
from sureset.jobs import fit as workflow
from sureset.jobs.labelled import Roles
from sureset.models.reliance import Reliance
from sureset.pipeline.recipe import Recipe
from sureset.report.page import render


def table():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(400, 3)), columns=["luck", "<age>", "income"])
    return X, X["<age>"] * 2 + X["income"] + random.normal(size=400) > 0


def test_the_summary_the_report_and_the_file_rank_the_columns(tmp_path):
    X, y = table()
    X.assign(y=y).to_csv(tmp_path / "table.csv", index=False)
    data, path = Input(tmp_path / "table.csv"), tmp_path / "model"
    summary = workflow.fit(data, Roles(target="y"), Recipe(trees=5), path, figures=True)
    assert list(summary["reliance"]) == ["<age>", "income", "luck"]
    assert summary["reliance"] == sureset.load(path).reliance_.shares
    page = render(summary, title="table")
    assert "Which columns does the model rely on?" in page
    assert "<age>" not in page


def test_folds_are_averaged_and_other_models_have_none():
    X, y = table()
    shares = sureset.ConformalClassifier(method="cv", folds=2, trees=5).fit(X, y).reliance_.shares
    assert abs(sum(shares.values()) - 1) < 1e-9
    assert sureset.ConformalClassifier("forest", trees=5).fit(X, y).reliance_ is None


def test_the_words_point_to_a_leak_only_where_one_column_has_nearly_all():
    assert "Check that 'paid'" in str(Reliance({"paid": 0.95, "age": 0.05}))
    assert "Check" not in str(Reliance({"paid": 0.6, "age": 0.4}))
    assert "Check" not in str(Reliance({"message": 1.0}))
    assert "No column helped" in str(Reliance({"paid": 0.0, "age": 0.0}))


@pytest.mark.parametrize("estimator", [sureset.ConformalClassifier, sureset.ConformalRegressor])
def test_no_column_is_named_where_the_target_is_noise(estimator):
    named = 0
    for seed in range(6):
        random = np.random.default_rng(seed)
        X, y = random.normal(size=(300, 4)), random.integers(2, size=300)
        named += any(estimator(random_state=seed, trees=20).fit(X, y).reliance_.shares.values())
    assert named <= 1
