"""How many rows calibrate under calibration_size="auto"."""

import numpy as np
import pytest

from sureset import ConformalClassifier
from sureset.models.base import Target
from sureset.models.blend.training import BlendLearner
from sureset.pipeline.fitting.sizing import first_share
from sureset.pipeline.recipe import Recipe
from tests.simulation import assert_at_most


def share(rows, classes=2, **settings):
    return first_share(Recipe.of(**settings), Target(np.zeros(rows), tuple(range(classes))), rows)


def test_a_certificate_gets_more_rows_the_fewer_errors_it_has_room_for():
    assert share(5_000) == share(100_000, max_error=0.05) == 0.25
    assert 0.25 < share(5_000, max_error=0.01) < share(500, max_error=0.01)
    assert share(5_000, 10, max_error=0.01, per_class=True) == 0.7
    assert share(5_000, max_error=0.01, calibration_size=0.3) == 0.3


def test_many_small_classes_get_more_rows_for_their_cap_on_missed_rows():
    assert share(10_000, 77, max_error=0.05) == 0.4
    assert share(10_000, 77, max_error=0.05, max_missed=1) == 0.25
    assert share(10_000, 20, max_error=0.05) == 0.25


def hard_to_learn(random, rows):
    """No label is noise, so more training rows always help."""
    X = random.normal(size=(rows, 12))
    return X, (X[:, :6] * X[:, 6:]).sum(axis=1) > 0


def test_rows_move_to_training_where_the_model_is_still_learning(monkeypatch):
    trained, train = [], BlendLearner.train

    def noted(self, X, target, training):
        trained.append(set(training.rows.tolist()))
        return train(self, X, target, training)

    monkeypatch.setattr(BlendLearner, "train", noted)
    X, y = hard_to_learn(np.random.default_rng(0), 2_000)
    clf = ConformalClassifier(max_error=0.1, per_class=True, trees=5).fit(X, y)
    first, second = trained
    assert first < second  # so no row that had a say in the choice calibrates
    assert len(second) + len(clf.calibration_.labels) == len(y)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
def test_the_certificate_holds_with_the_blend_and_a_chosen_split():
    random, broken, automated, sizes = np.random.default_rng(1), [], [], set()
    for seed in range(120):
        X = random.normal(size=(20_400, 2))
        chance = 1 / (1 + np.exp(-4 * X[:, 0] - 2 * X[:, 0] * X[:, 1]))
        y = random.random(len(X)) < chance
        clf = ConformalClassifier(max_error=0.1, per_class=True, trees=5, random_state=seed)
        clf.fit(X[:400], y[:400])
        accepted, said = clf.decide(X[400:], allow_drift=True).accepted, clf.predict(X[400:])
        errors = np.where(said, 1 - chance[400:], chance[400:])
        broken.append(any((errors - 0.1)[accepted & (said == side)].sum() > 0 for side in (0, 1)))
        automated.append(accepted.mean())
        sizes.add(len(clf.calibration_.labels))
    assert_at_most(broken, 0.1)
    assert np.mean(automated) > 0.15
    assert len(sizes) > 1
