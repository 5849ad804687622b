import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB

import sureset
from sureset import InputError
from sureset._base.labels import factorize
from sureset.models.forest.training import ForestLearner
from sureset.pipeline.comparison import contenders, protocol
from sureset.pipeline.comparison.compare import compare
from sureset.pipeline.comparison.protocol import Experiment
from sureset.pipeline.comparison.study import size_at_coverage
from sureset.pipeline.fitting import classification
from sureset.scores import HCS, KnnDistance
from sureset.scores.base import BY_NAME

QUICK = {"estimator": GaussianNB(), "scores": ["hinge"], "alphas": [0.1], "seeds": [1, 2, 3]}


def quickly(X, y, **options):
    return compare(X, y, **QUICK | options)


def backwards(proba):
    return proba


def test_every_figure_is_what_the_public_functions_give_run_by_run(blobs):
    X, y = blobs(600)
    result = quickly(X, y, alphas=[0.1, 0.4], alpha=0.4, by_class=True)
    evaluations, estimates, masks, truths, priors = [], [], [], [], []
    for run in result.protocol.runs(factorize(y, "y")[0]):
        proba = GaussianNB().fit(X[run.training], y[run.training]).predict_proba(X)
        cal = sureset.calibrate(proba[run.calibration], y[run.calibration], by_class=True)
        sets = cal.predict(proba[run.test], 0.4)
        evaluations.append(sureset.evaluate(sets, y[run.test]))
        estimates.append(sureset.singleton_error(cal, 0.4).by_predicted["b"])
        masks.append(sets.mask)
        truths.append(y[run.test])
        priors.append(np.mean(y[run.calibration] == "b"))

    one = result.at("hinge")
    for spread, values in [
        (one.coverage, [ev.coverage.value for ev in evaluations]),
        (one.mean_size, [ev.mean_size for ev in evaluations]),
        (one.singleton_rate, [ev.singleton_rate.value for ev in evaluations]),
        (one.empty_rate, [ev.empty_rate.value for ev in evaluations]),
        (one.class_coverage.at(2), [ev.by_class["c"].coverage.value for ev in evaluations]),
    ]:
        expected = np.mean(values), np.std(values, ddof=1)
        assert (spread.mean, spread.deviation) == pytest.approx(expected)

    mask, truth = np.vstack(masks), np.concatenate(truths)
    empty, single = np.mean(mask.sum(1) == 0), np.mean(mask.sum(1) == 1)
    lone = (mask.sum(1) == 1) & mask[:, 1]
    pooled = result.to_frame().set_index("alpha").loc[0.4]
    assert empty > 0
    assert (pooled.exact, pooled.smoothed) == pytest.approx(
        ((0.4 - empty) / single, 0.4 / (single + empty))
    )
    label = result.class_frame().set_index(["alpha", "class"]).loc[0.4, "b"]
    assert label.label_error == pytest.approx(np.mean(truth[lone] != "b"))
    assert label.label_posterior == pytest.approx(0.4 * (1 - np.mean(priors)) / lone.mean())
    values, rows = zip(*((rate.value, rate.rows) for rate in estimates), strict=True)
    assert label.label_estimated == pytest.approx(np.average(values, weights=rows))


def test_each_forest_is_trained_once_and_only_its_training_rows_tune(blobs, monkeypatch):
    X, y = blobs()
    trained, tuned = [], []
    train, choose = ForestLearner.train, classification.choose_score

    def training(self, X, target, how):
        trained.append((how.rows, train(self, X, target, how)))
        return trained[-1][1]

    def choosing(proba, labels, **options):
        tuned.append(np.allclose(proba, trained[-1][1].held_out))
        return choose(proba, labels, **options)

    monkeypatch.setattr(ForestLearner, "train", training)
    monkeypatch.setattr(classification, "choose_score", choosing)
    result = compare(X, y, scores="auto,hcs_sweep,gap", alphas=[0.1, 0.2], seeds=[1, 2], trees=10)
    expected = [run.training for run in result.protocol.runs(factorize(y, "y")[0])]
    assert [rows.tolist() for rows, _ in trained] == [rows.tolist() for rows in expected]
    assert tuned == [True] * 8
    assert sum(result.at("hcs_sweep").choices.values()) == 2
    assert not result.at("gap").choices


def test_out_of_fold_tuning_sees_no_calibration_or_test_row(blobs):
    X, y = blobs()
    X, fits = np.column_stack([X, np.arange(len(X))]), []

    class Watched(GaussianNB):
        def fit(self, X, y):
            fits.append({*X[:, -1]})
            return super().fit(X, y)

    result = quickly(X, y, estimator=Watched(), scores=["auto"], seeds=[1])
    (run,) = result.protocol.runs(factorize(y, "y")[0])
    assert len(fits) == 4
    assert set.union(*fits) == {*run.training}


def test_every_kind_of_score_runs_on_mixed_columns_with_blanks(blobs):
    X, y = blobs(200)
    table = pd.DataFrame(X).add_prefix("x").assign(kind=np.where(X[:, 0] > 0, "up", None), same=1.0)
    table.loc[::7, "x1"] = np.nan
    scores = [*BY_NAME, *contenders.DISTANCES, "auto", "hcs_sweep", HCS(0.9, 0.1), backwards]
    result = compare(table, y, scores=scores, alphas=[0.2], seeds=[1], trees=10)
    assert list(result.profiles)[-2:] == [repr(HCS(0.9, 0.1)), "backwards"]
    assert len(result.profiles) == len(scores)
    assert result.to_frame().coverage.between(0.5, 1).all()
    assert result.at("knn_distance").mean_size.mean < result.at("backwards").mean_size.mean


def test_distances_do_not_depend_on_the_units(blobs):
    X, y = blobs()
    scores = list(contenders.DISTANCES)
    plain, scaled = (quickly(X * unit, y, scores=scores) for unit in (1, [1024, 1, 1 / 64]))
    pd.testing.assert_frame_equal(plain.to_frame(), scaled.to_frame())


def test_a_distance_object_must_not_hold_the_tables_rows(blobs):
    X, y = blobs()
    outside = quickly(X, y, scores={"near": KnnDistance.fit(*blobs(seed=1))})
    assert outside.at("near").mean_size.mean < 3
    with pytest.raises(InputError, match="to build the score"):
        quickly(X, y, scores=[KnnDistance.fit(X, y)])


@pytest.mark.parametrize("by_class", [False, True, "auto", "clustered"])
def test_tiny_classes_and_strata_leave_a_readable_result(blobs, by_class):
    X, y = blobs(150)
    y[:3] = ["x", "y", "y"]
    options = {"scores": "auto,hinge", "alphas": [0.01, 0.2], "cv": 3, "trees": 5}
    result = compare(X, y, by_class=by_class, strata=X[:, 0] > 0, **options)
    assert result.at("hinge", 0.01).short_runs == 3
    assert "too few calibration rows" in " ".join(repr(result).split())
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["class_names"] == [*"abcxy"]
    assert len(result.class_frame()) == 2 * 2 * 5


def test_size_at_equal_coverage_ignores_how_cautious_the_threshold_was():
    random = np.random.default_rng(0)
    p_values, labels = random.random((200, 4)), random.integers(4, size=200)
    cut = np.sort(p_values[np.arange(200), labels])[20]
    for shifted in (p_values, np.sqrt(p_values)):
        assert size_at_coverage(shifted, labels, 0.9) == (p_values >= cut).sum() / 200
    assert size_at_coverage(np.ones((200, 4)), labels, 0.9) == pytest.approx(3.6)


def test_advice_leaves_the_first_score_only_for_a_clear_gain(blobs):
    X, y = blobs(1000)
    clear = quickly(X, y, scores=[backwards, "hinge"]).advice
    assert clear.score == "hinge"
    assert "smaller sets than backwards" in clear.sentences[1]
    same = quickly(X, y, scores=["log_loss", "hinge"]).advice
    assert same.score == "log_loss"
    assert "can't tell it from hinge" in same.sentences[1]
    once = quickly(X, y, scores=[backwards, "hinge"], seeds=[1]).advice
    assert "One run can't tell" in once.sentences[1]


def test_advice_names_a_class_that_one_threshold_neglects(blobs):
    X, y = blobs(3000)
    keep = (y != "c") | (np.arange(len(y)) % 8 == 0)
    advice = quickly(X[keep], y[keep], by_class=False).advice
    assert "The class 'c' was covered only" in advice.sentences[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scores": ["hinje"]}, "Did you mean 'hinge'"),
        ({"scores": []}, "at least one score"),
        ({"scores": "gap,gap"}, "Two scores"),
        ({"scores": ["knn_distance"], "by_class": "clustered"}, "distance"),
        ({"alpha": 95}, "Did you mean 0.05"),
        ({"groups": [1, 2]}, "groups"),
        ({"groups": np.arange(400) % 2}, "at least 3 groups"),
        ({"cv": 500, "seeds": None}, "fewer folds"),
        ({"estimator": FrozenEstimator(GaussianNB().fit([[0], [1]], [0, 1]))}, "frozen"),
        ({"estimator": object()}, "predict_proba"),
        ({"estimator": "forrest"}, "Did you mean 'forest'"),
    ],
)
def test_bad_input_is_refused(blobs, options, message):
    with pytest.raises(InputError, match=message):
        quickly(*blobs(), **options)


def test_bad_labels_are_refused(blobs):
    X, y = blobs()
    with pytest.raises(InputError, match="at least two"):
        quickly(X, ["a"] * len(X))
    with pytest.raises(InputError, match="one label for each row"):
        quickly(X, y[1:])


@pytest.mark.slow
def test_processes_change_no_figure(blobs, monkeypatch):
    monkeypatch.setattr(protocol, "_RUNS_WORTH_PROCESSES", 0)
    scores, results = {"auto": "auto", "aps": "aps", "own": lambda proba: -proba}, []
    for threads in "12":
        monkeypatch.setenv("SURESET_THREADS", threads)
        results.append(compare(*blobs(), scores=scores, cv=4, smooth=True, trees=10).to_dict())
    assert results[0] == results[1]


@pytest.mark.slow
@pytest.mark.parametrize("copies", [1, 4])
def test_smoothed_coverage_is_exact_for_tuned_and_distance_scores(blobs, copies):
    """One test row from each of many tables, so that the count covered is binomial."""
    tables, scores, covered = 300, ["auto", "knn_distance"], np.zeros(2)
    for seed in range(tables):
        X, y = (np.repeat(part, copies, axis=0) for part in blobs(100, seed=seed))
        result = compare(
            X,
            y,
            scores=scores,
            alphas=[0.3],
            split="70/29/1",
            seeds=[seed],
            by_class=False,
            smooth=True,
            trees=5,
            groups=np.arange(len(y)) // copies if copies > 1 else None,
        )
        covered += [result.at(score).coverage.mean for score in scores]
    assert len(next(Experiment.read(split="70/29/1").runs(np.zeros(100, int))).test) == 1
    assert all(binomtest(int(count), tables, 0.7).pvalue > 0.001 for count in covered)
