"""The blend: what it learns, and that its answers depend on nothing but the row and the seed."""

import numpy as np
import pandas as pd
import pytest

from sureset.models.base import Target, TrainingOptions
from sureset.models.blend import stacking
from sureset.models.blend.training import train_blend

TASKS = ("two classes", "classes", "labels", "number")


def train(X, y, classes=None, **options):
    target = Target(np.asarray(y), None if classes is None else tuple(range(classes)))
    return train_blend(X, target, TrainingOptions(rows=np.arange(len(y)), **options))


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(rows, 3)), columns=["a", "b", "noise"])
    X["area"] = random.choice(["north", "south", "west"], rows)
    X["shop"] = [f"shop {number}" for number in random.integers(40, size=rows)]
    signal = X["a"] * X["b"] + (X["area"] == "west") + np.sign(X["a"])
    X.loc[random.random(rows) < 0.05, "b"] = np.nan
    X.loc[random.random(rows) < 0.05, "area"] = None
    return X, signal.to_numpy() + random.normal(size=rows) / 4


def target_of(task, number):
    return {
        "two classes": ((number > 0.3).astype(int), 2),
        "classes": (np.digitize(number, [-1, 0.3, 1.5]), 4),
        "labels": (np.column_stack([number > 0, np.abs(number) > 1, number > 99]), 3),
        "number": (number, None),
    }[task]


def as_matrix(output):
    return output if isinstance(output, np.ndarray) else np.transpose([*output.parts().values()])


@pytest.fixture(scope="module", params=TASKS)
def whole(request):
    """A task's blend with every member in it."""
    X, number = table(1_300)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stacking, "_weights_of", even_weights)
        return request.param, train(X, *target_of(request.param, number), trees=20).model


def even_weights(weighing):
    return dict.fromkeys(weighing.names, 1 / len(weighing.names)), 0.0


def test_a_row_gets_the_same_bits_alone_and_in_any_batch(whole, monkeypatch):
    model, X = whole[1], table(2_500, seed=1)[0]
    assert len(model.ensemble.members) == 5
    together = as_matrix(model.predict(X))
    for start, size in [(0, 1), (7, 1), (2_499, 1), (3, 2), (11, 7), (5, 8), (1, 67), (9, 1_100)]:
        rows = slice(start, start + size)
        assert np.array_equal(as_matrix(model.predict(X[rows])), together[rows])
    monkeypatch.setenv("SURESET_THREADS", "3")
    assert np.array_equal(as_matrix(model.predict(X[::-1])), together[::-1])
    assert len(as_matrix(model.predict(X[:0]))) == 0


def test_it_learns_mixed_columns_with_blanks(whole):
    (task, model), (X, number) = whole, table(2_000, seed=1)
    output, y = model.predict(X), target_of(task, number)[0]
    if task == "number":
        assert (output.prediction - y).std() < 0.45 * y.std()
    else:
        answers = output > 0.5 if task == "labels" else output.argmax(axis=1)
        assert (answers == y).mean() > (0.75 if task == "classes" else 0.9)


@pytest.mark.parametrize("task", ["classes", "number"])
def test_a_seed_fixes_the_model_at_any_number_of_threads(task, monkeypatch):
    X, number = table(1_250)

    def answers(threads, seed):
        monkeypatch.setenv("SURESET_THREADS", str(threads))
        monkeypatch.setattr(stacking, "_weights_of", even_weights)
        trained = train(X, *target_of(task, number), trees=5, seed=seed)
        return np.vstack([as_matrix(trained.model.predict(X)), as_matrix(trained.held_out)])

    assert np.array_equal(answers(1, seed=0), answers(3, seed=0))
    assert not np.array_equal(answers(3, seed=0), answers(3, seed=1))


def test_held_out_output_knows_nothing_of_a_row_or_of_its_group():
    random = np.random.default_rng(0)
    groups = np.arange(150).repeat(4)
    X = pd.DataFrame(random.normal(size=(150, 3))[groups]).assign(group=[f"g{g}" for g in groups])
    y = random.integers(2, size=150)[groups]

    def accuracy(**options):
        trained = train(X, y, 2, trees=20, **options)
        return (trained.held_out.argmax(axis=1) == y[trained.held_out_rows]).mean()

    assert accuracy(groups=groups) < 0.62
    assert accuracy() > 0.9


@pytest.mark.parametrize("classes", [2, 120])
def test_a_category_with_thousands_of_values_is_learnt(classes):
    random = np.random.default_rng(0)
    merchants = random.integers(1_200, size=8_000)
    X = pd.DataFrame({"merchant": [f"m{number}" for number in merchants]})
    y = random.integers(classes, size=1_200)[merchants]
    model = train(X[:7_000], y[:7_000], classes, trees=10).model
    assert (model.predict(X[7_000:]).argmax(axis=1) == y[7_000:]).mean() > 0.93


def test_a_thousand_classes_are_learnt():
    random = np.random.default_rng(0)
    y = random.integers(1_000, size=1_000).repeat(2)
    X = random.normal(size=(1_000, 12))[y] + random.normal(size=(2_000, 12)) / 10
    model = train(X[:1_900], y[:1_900], 1_000, trees=5).model
    proba = model.predict(X[:1_900] + random.normal(size=(1_900, 12)) / 10)
    assert (proba.argmax(axis=1) == y[:1_900]).mean() > 0.9
    np.testing.assert_allclose(proba.sum(axis=1), 1)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("rows", [1, 2, 3, 10])
def test_a_tiny_table_gives_sound_answers(task, rows):
    X, number = table(rows)
    output = train(X, *target_of(task, number)).model.predict(X)
    assert np.isfinite(as_matrix(output)).all()
    assert (output.spread > 0).all() if task == "number" else ((output > 0) & (output < 1)).all()


def test_sure_rows_are_still_ranked():
    X = np.random.default_rng(0).normal(size=(600, 1))
    X += np.sign(X)
    model = train(X, (X[:, 0] > 0).astype(int), 2, trees=20).model
    link, proba = model.link, np.empty((4, 2))
    link.fill(np.float32([[10, 40, 400, 4_000]]), None, proba)
    assert (np.diff(proba[:, 1]) > 0).all()
    assert 0 < proba.min() < proba.max() < 1
    assert model.predict([[1e30]])[0, 1] < 1


@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 1), (0, 1e-8), (-5e12, 1e9)])
def test_an_offset_or_a_scale_changes_nothing(offset, scale):
    random = np.random.default_rng(0)
    X = random.uniform(0, 4, (500, 2))
    y = np.sin(2 * X[:, 0]) + random.normal(size=500) * X[:, 1] / 8
    plain = train(X, y, trees=20).model.predict(X)
    moved = train(offset + scale * X, offset + scale * y, trees=20).model.predict(
        offset + scale * X
    )
    assert np.abs((moved.prediction - offset) / scale - plain.prediction).mean() < 0.02
    assert np.abs(moved.spread / scale / plain.spread - 1).mean() < 0.1


def test_the_spread_follows_the_size_of_the_errors_and_ignores_one_wild_target():
    random = np.random.default_rng(0)
    X = random.uniform(0, 1, (1_000, 2))
    y = 5 * X[:, 0] + random.normal(size=1_000) * np.where(X[:, 1] > 0.5, 1, 0.1)
    y[0] = 999_999_999
    forecast = train(X, y, trees=30).model.predict([[0.5, 0.2], [0.5, 0.8]])
    np.testing.assert_allclose(forecast.prediction, 2.5, atol=0.3)
    assert forecast.spread[1] > 4 * forecast.spread[0]
    assert (forecast.lower < forecast.prediction).all()
    assert (forecast.prediction < forecast.upper).all()


def test_a_large_table_is_raced_on_a_sample_and_holds_out_a_part(monkeypatch):
    for name, rows in (("_LARGE", 2_000), ("_RACE_TRAINING", 400), ("_RACE_HELD", 200)):
        monkeypatch.setattr(stacking, name, rows)
    monkeypatch.setattr(stacking, "_FEWEST_HELD", 100)
    X, number = table(2_400)
    steps = []
    trained = train(X, number, trees=20, on_progress=lambda *step: steps.append(step))
    assert len(trained.held_out_rows) == 300
    assert (trained.held_out.prediction - number[trained.held_out_rows]).std() < 0.5
    assert steps == sorted(steps)
    assert steps[-1][0] == steps[-1][1] > steps[0][0]


def messages(rows, seed):
    random = np.random.default_rng(seed)
    filler = [f"word{letter}{other}" for letter in "abcdefg" for other in "hijklmn"]
    y = random.integers(3, size=rows)
    telling = np.array(["refund", "stolen", "delivery"])[y]
    texts = [" ".join(random.permutation([word, *random.choice(filler, 6)])) for word in telling]
    return pd.DataFrame({"message": texts, "amount": random.normal(size=rows)}), y


@pytest.mark.parametrize("task", TASKS)
def test_prose_is_read_alone_or_beside_other_columns(task):
    (X, y), (new, truth) = messages(300, 0), messages(100, 1)
    used = ["message"] if task in ("classes", "labels") else ["amount", "message"]
    model = train(X[used], *target_of(task, 2 * y - 1.5)).model
    output, truth = model.predict(new), target_of(task, 2 * truth - 1.5)[0]
    if task == "number":
        assert np.abs(output.prediction - truth).mean() < 0.2
    else:
        assert ((output > 0.5 if task == "labels" else output.argmax(axis=1)) == truth).all()
    assert model.reliance[-1] > 0.95
    assert np.array_equal(as_matrix(model.predict(new[40:41])), as_matrix(output)[40:41])
    assert np.isfinite(as_matrix(model.predict(new[:2].assign(message=[None, "🙂"])))).all()


def test_reliance_falls_on_the_columns_that_matter(whole):
    shares = dict(zip(whole[1].schema.names, whole[1].reliance, strict=True))
    assert max(shares["noise"], shares["shop"]) < 0.03 < min(shares["a"], shares["b"])
    assert sum(shares.values()) == pytest.approx(1)


def test_a_price_from_a_list_is_predicted_exactly():
    random = np.random.default_rng(0)
    items, prices = random.integers(12, size=600), random.uniform(1, 500, 12).round(2)
    X = pd.DataFrame({"item": [f"item {number}" for number in items]})
    assert np.array_equal(train(X, prices[items]).model.predict(X).prediction, prices[items])


def test_a_slope_along_a_date_is_not_carried_past_training():
    random, start = np.random.default_rng(0), pd.Timestamp("2024-01-01")
    X = pd.DataFrame({"day": start + pd.to_timedelta(np.arange(300), "D")})
    model = train(X, np.arange(300) + random.normal(size=300), trees=5).model
    later = pd.DataFrame({"day": start + pd.to_timedelta([150, 300, 5_000, -5_000], "D")})
    np.testing.assert_allclose(model.predict(later).prediction, [150, 269, 269, 30], atol=3)
