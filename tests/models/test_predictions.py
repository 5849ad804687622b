import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from sureset._base.errors import InputError
from sureset.models.forest.model import ForestForecaster
from sureset.models.forest.training import train_forest

TREES = 25


def numbers(rows, *, blanks=0.0, seed=0):
    """Columns with many ties, with none, and at both ends of float32; and a noisy target."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 5))
    target = X[:, :4].sum(axis=1) + rng.normal(size=rows)
    X[:, 0] = X[:, 0].round()
    X *= [1, 1, 1e30, 1e-5, 1]
    X[:, :4][rng.random((rows, 4)) < blanks] = np.nan
    return X, target


def classes_of(target, count=4):
    return target.argsort().argsort() * count // len(target)


def on_thresholds(reference, X):
    """For each split, a row that reaches it, set on its threshold and one float32 either side."""
    rows = []
    for estimator in reference.estimators_[:5]:
        tree, paths = estimator.tree_, estimator.decision_path(X).toarray()
        for node in np.flatnonzero((tree.children_left >= 0) & np.isfinite(tree.threshold)):
            near = np.float32(tree.threshold[node])
            for value in (tree.threshold[node], *np.nextafter(near, np.float32([-np.inf, np.inf]))):
                rows.append(X[paths[:, node].argmax()].copy())
                rows[-1][tree.feature[node]] = value
    return np.array(rows)


def hard_rows(reference, X):
    fresh, _ = numbers(300, blanks=0.2, seed=1)
    odd = np.repeat([[0.0], [-0.0], [np.nan], [-np.nan], [1e-45], [-1e35]], 5, axis=1)
    return np.vstack([X, fresh, odd, on_thresholds(reference, X)])


@pytest.mark.parametrize("blanks", [0, 0.2])
@pytest.mark.parametrize(("classes", "leaf"), [(2, 1), (4, 5), (60, 2)])
def test_probabilities_are_scikit_learns_in_every_bit(classes, leaf, blanks):
    X, target = numbers(300, blanks=blanks)
    y = classes_of(target, classes)
    reference = RandomForestClassifier(TREES, min_samples_leaf=leaf, random_state=3).fit(X, y)
    forest = train_forest(X, y, classes=classes, trees=TREES, seed=3, min_samples_leaf=leaf).forest
    batch = hard_rows(reference, X)
    assert_array_equal(forest.predict(batch), reference.predict_proba(batch))


@pytest.mark.parametrize("blanks", [0, 0.2])
def test_means_and_spreads_are_scikit_learns(blanks):
    X, y = numbers(200, blanks=blanks)
    reference = RandomForestRegressor(TREES, random_state=0).fit(X, y)
    forest = train_forest(X, y, classes=None, trees=TREES).forest
    batch = hard_rows(reference, X)
    each = np.array([tree.predict(batch) for tree in reference.estimators_]).T
    assert_array_equal(forest.predict(batch), reference.predict(batch))
    assert_array_equal(forest.tree_predictions(batch), each)
    assert_allclose(
        ForestForecaster(forest, 0.1).predict(batch).spread, each.std(axis=1), atol=1e-12
    )


def test_out_of_bag_values_are_scikit_learns():
    X, target = numbers(200, blanks=0.1)
    y, options = classes_of(target), {"oob_score": True, "random_state": 0}
    reference = RandomForestClassifier(40, **options).fit(X, y)
    trained = train_forest(X, y, classes=4, trees=40, out_of_bag=True)
    assert_allclose(trained.out_of_bag, reference.oob_decision_function_, atol=1e-12)
    for in_bag, drawn in zip(trained.in_bag, reference.estimators_samples_, strict=True):
        assert_array_equal(np.flatnonzero(in_bag), np.unique(drawn))

    reference = RandomForestRegressor(40, **options).fit(X, target)
    trained = train_forest(X, target, classes=None, trees=40, out_of_bag=True)
    assert_allclose(trained.out_of_bag, reference.oob_prediction_, atol=1e-12)
    each = np.array([tree.predict(X) for tree in reference.estimators_])
    assert_allclose(
        ForestForecaster(trained.forest, 0.1).predict(X, trained.in_bag).spread,
        each.std(axis=0, where=~trained.in_bag),
        atol=1e-12,
    )


def test_a_row_that_every_tree_saw_gets_the_overall_distribution():
    X, _ = numbers(20)
    trained = train_forest(X, [0] * 15 + [2] * 5, classes=3, trees=1, out_of_bag=True)
    assert np.unique(trained.out_of_bag[trained.in_bag[0]], axis=0).tolist() == [[0.75, 0, 0.25]]


@pytest.fixture(scope="module")
def mixed():
    """Mixed columns as lists, a forest on them, and scikit-learn's answers from one-hot columns."""
    rng = np.random.default_rng(0)
    town = rng.permutation(["Ulm"] * 60 + ["Bonn"] * 30 + ["Kiel"] * 20 + [None] * 10)
    age = np.where(rng.random(120) < 0.1, np.nan, rng.integers(18, 80, 120))
    member, days = rng.random(120) < 0.5, rng.integers(19_000, 20_000, 120)
    y = ((town == "Bonn") ^ (age > 50) ^ (rng.random(120) < 0.1)).astype(int)
    towns = np.where(pd.isna(town)[:, None], np.nan, town[:, None] == ["Ulm", "Bonn", "Kiel"])
    matrix = np.column_stack([age, towns, member, days])
    expected = RandomForestClassifier(TREES, random_state=0).fit(matrix, y).predict_proba(matrix)
    columns = {
        "age": [None if np.isnan(years) else int(years) for years in age],
        "town": town.tolist(),
        "member": member.tolist(),
        "opened": days.astype("datetime64[D]").tolist(),
    }
    return columns, y, expected


def rows_of(columns):
    return [list(row) for row in zip(*columns.values(), strict=True)]


CONTAINERS = {
    "pandas": pd.DataFrame,
    "pandas, typed": lambda c: pd.DataFrame(c).astype({"town": "category", "opened": "M8[ns]"}),
    "pandas, nullable": lambda c: pd.DataFrame(c).convert_dtypes(),
    "pandas on Arrow": lambda c: pa.table(c).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars, categorical": lambda c: pl.DataFrame(c).cast({"town": pl.Categorical}),
    "Arrow": pa.table,
    "Arrow in pieces": lambda c: pa.concat_tables([pa.table(c)[:7], pa.table(c)[7:]]),
    "array": lambda c: np.array(rows_of(c), dtype=object),
    "lists": rows_of,
    "records": lambda c: pa.table(c).to_pylist(),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_mixed_columns_in_any_container(container, mixed):
    columns, y, expected = mixed
    X = CONTAINERS[container](columns)
    forest = train_forest(X, y, classes=2, trees=TREES).forest
    for other in CONTAINERS.values():
        assert_array_equal(forest.predict(other(columns)), expected)
    for row in range(len(y)):
        assert_array_equal(forest.predict(X[row : row + 1]), expected[row : row + 1])


def test_columns_are_matched_by_name(mixed):
    columns, y, expected = mixed
    frame = pd.DataFrame(columns)
    forest = train_forest(frame, y, classes=2, trees=TREES).forest
    assert_array_equal(forest.predict(frame.iloc[:, ::-1].assign(extra="x")), expected)
    assert forest.predict(frame[:0]).shape == (0, 2)
    for batch, message in (
        (frame.rename(columns={"town": "Town"}), "lacks 'town'.*Did you mean 'Town'"),
        (frame.assign(age="old"), "'old' in column 'age', row 0 .* not a finite number"),
        (frame.assign(town=1.5), "'town' held text in training"),
        (frame.assign(age=np.inf), "'age' holds infinity"),
        (pd.concat([frame, frame["age"]], axis=1), "More than one column is named 'age'"),
        (np.zeros((2, 3)), "X has 3 features"),
        (np.zeros(4), "Reshape your data"),
    ):
        with pytest.raises(InputError, match=message):
            forest.predict(batch)


def test_categories_beyond_the_indicators_are_still_told_apart():
    codes = np.repeat(np.arange(100), 10)
    X = pd.DataFrame({"branch": [f"b{code}" for code in codes]})
    forest = train_forest(X, codes % 2, classes=2, trees=TREES).forest
    assert_array_equal(forest.predict(X).argmax(axis=1), codes % 2)


def test_names_and_free_text_are_not_copied_into_the_model():
    X = pd.DataFrame({"name": [f"secret {row}" for row in range(100)], "x": range(100)})
    assert b"secret" not in pickle.dumps(train_forest(X, X["x"], classes=None, trees=2).forest)


def test_threads_blocks_and_pickling_change_nothing(monkeypatch):
    X, target = numbers(200, blanks=0.1)
    answers = []
    for threads in ("1", "3"):
        monkeypatch.setenv("SURESET_THREADS", threads)
        forest = train_forest(X, classes_of(target), classes=4, trees=TREES).forest
        answers.append(pickle.loads(pickle.dumps(forest)).predict(np.tile(X, (100, 1))))
    assert_array_equal(*answers)
    assert_array_equal(answers[0], np.tile(forest.predict(X), (100, 1)))


def test_predicting_loads_neither_scikit_learn_nor_pandas():
    X, target = numbers(50)
    forest = train_forest(X, target, classes=None, trees=2).forest
    script = (
        "import pickle, sys; forest, X = pickle.load(sys.stdin.buffer); forest.predict(X);"
        "print({'sklearn', 'pandas'} & sys.modules.keys())"
    )
    shown = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps((forest, X)))
    assert shown.strip() == b"set()"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trees": 0}, "trees must be"),
        ({"seed": None}, "seed must be"),
        ({"seed": 2**32}, "seed must be"),
        ({"min_samples_leaf": 0}, "min_samples_leaf must be"),
        ({"target": [0, 1, 0]}, "one value for each row"),
        ({"target": [0, 2]}, "codes from 0 to 1"),
        ({"target": [0, np.nan], "classes": None}, "NaN or infinity"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        train_forest([[1], [2]], **({"target": [0, 1], "classes": 2} | options))
