import json
import warnings

import numpy as np
import pandas as pd
import pytest

from sureset._base.errors import InputError
from sureset.conformal.calibrate import calibrate
from sureset.conformal.tuning import bayes
from sureset.conformal.tuning.sweep import TrialSets
from sureset.conformal.tuning.tune import tune
from sureset.scores import HCS, Hinge, Tempered


@pytest.fixture
def rows(forest_like):
    return forest_like(np.random.default_rng(0), 4000)


@pytest.mark.parametrize("family", ["auto", "hcs", "hinge"])
def test_the_tuning_rows_cannot_calibrate(forest_like, rows, family):
    score = tune(*rows, alpha=0.02, family=family).nonconformity
    with pytest.raises(InputError, match="already used"):
        calibrate(rows[0].astype(np.float64), rows[1], nonconformity=score)
    fresh = forest_like(np.random.default_rng(1), 1000)
    assert type(calibrate(*fresh, nonconformity=score).nonconformity) is type(score)


def test_a_family_is_kept_to(rows):
    assert isinstance(tune(*rows, alpha=0.02, family="hcs").nonconformity, HCS)
    sharpened = tune(*rows, alpha=0.02, family="hinge", objective="singletons").nonconformity
    assert isinstance(sharpened, Tempered)
    assert sharpened.score == Hinge()
    assert sharpened.temperature < 1


def test_the_result_says_what_was_chosen_and_why(rows):
    tuned = tune(*rows, alpha=0.02, objective="singletons")
    text, frame = " ".join(repr(tuned).split()), tuned.to_frame()
    assert f"Chose {tuned.nonconformity!r} for the most one-label sets" in text
    assert "beat Hinge() by more than a standard error" in text
    assert frame.score[0] == "Hinge()"
    assert frame.singleton_rate[frame.chosen].item() > frame.singleton_rate[0]
    assert json.loads(json.dumps(tuned.to_dict()))["nonconformity"] == repr(tuned.nonconformity)


@pytest.mark.parametrize("search", ["sweep", "bayes"])
def test_too_few_rows_are_explained(rows, search):
    tuned = tune(rows[0][:100], rows[1][:100], alpha=0.01, search=search)
    assert tuned.nonconformity == (Hinge() if search == "sweep" else HCS())
    assert "takes 199 rows, and there are 100" in tuned.reason


def test_a_table_is_matched_by_name(rows):
    names = np.array(list("fbdace"))
    named = tune(pd.DataFrame(rows[0], columns=names), names[rows[1]], alpha=0.02)
    assert named.tried == tune(*rows, alpha=0.02).tried


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 95}, "0.05"),
        ({"family": "hsc"}, "'hcs'"),
        ({"objective": "singleton"}, "Did you mean 'singletons'"),
        ({"search": "grid"}, "search must be"),
        ({"search": "bayes", "family": "aps"}, "use search='sweep'"),
        ({"by_class": "yes"}, "by_class must be"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_options_are_named(rows, options, message):
    with pytest.raises(InputError, match=message):
        tune(*rows, **options)


def test_bayes_averages_five_splits_quietly(rows, monkeypatch, capfd):
    monkeypatch.setattr(bayes, "MOST_EVALUATIONS", 12)
    filters, state = list(warnings.filters), np.random.get_state()  # noqa: NPY002
    tuned = tune(*rows, alpha=0.02, search="bayes")
    assert capfd.readouterr() == ("", "")
    assert warnings.filters == filters
    np.testing.assert_equal(np.random.get_state(), state)  # noqa: NPY002

    found, score = np.array([search.weights for search in tuned.searches]), tuned.nonconformity
    assert [search.evaluations for search in tuned.searches] == [12] * 5
    np.testing.assert_allclose(found.sum(axis=1), 1)
    np.testing.assert_allclose([score.w_brier, score.w_log, score.w_ece], found.mean(0), atol=1e-4)
    assert tuned.weight_spread["w_log"] == pytest.approx(found[:, 1].std(ddof=1))
    assert "deviation" in repr(tuned)


def test_bayes_stops_on_a_plateau():
    assert bayes.minimise(lambda weights: 1.0, seed=0, patience=3).evaluations == 13


def test_bayes_improves_on_its_random_starts():
    losses = []

    def loss(weights):
        losses.append(np.sum((weights - [0.6, 0.3, 0.1]) ** 2))
        return losses[-1]

    search = bayes.minimise(loss, seed=0)
    assert min(losses[10:]) < min(losses[:10])
    assert loss(np.array(search.weights)) == min(losses)


@pytest.mark.slow
def test_bayes_stops_at_fifty_evaluations():
    falling = iter(range(0, -100, -1))
    assert bayes.minimise(lambda weights: next(falling), seed=0).evaluations == 50


def test_the_loss_penalises_size_missed_coverage_and_dominance():
    def loss(size=1.5, coverage=0.9, weights=(1 / 3, 1 / 3, 1 / 3)):
        class Fixed:
            alpha = 0.1

            def run(self, score):
                return TrialSets(*np.array([[size], [0], [0.5], [coverage]]))

        return bayes.penalised_loss(Fixed(), "size")(np.array(weights))

    assert loss() == loss(coverage=0.95) == pytest.approx(1.5)
    assert min(loss(size=1.6), loss(coverage=0.89), loss(weights=(0.9, 0.05, 0.05))) > loss()
