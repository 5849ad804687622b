import numpy as np
import pandas as pd
import pytest

import sureset
from sureset import InputError, certify_answers
from sureset.certification.rehearsal import rehearse
from sureset.certification.spec import RuleSpec
from sureset.certification.tasks.answers import AnswerCalibration
from tests.certification.populations import is_plausible, words


def draw(random, rows):
    """Log probabilities. Above -t, the share that is wrong is t / 2."""
    confidence = -random.random(rows)
    return confidence, random.random(rows) > -confidence


def test_the_promise_holds():
    random = np.random.default_rng(0)
    thresholds = [certify_answers(*draw(random, 2000), 0.1).thresholds[0] for _ in range(400)]
    assert is_plausible(np.sum(np.less(thresholds, -0.2)), 400, 0.1)
    assert np.median(thresholds) < -0.08


@pytest.mark.parametrize("spellings", [(True, False), (1, 0), (1.0, 0.0), ("Yes", "no")])
def test_any_range_and_any_spelling_give_the_same_rule(spellings):
    confidence, correct = draw(np.random.default_rng(1), 2000)
    expected = certify_answers(confidence, correct, 0.1).decide(confidence).accepted
    moved = pd.Series(1.7e9 + 1e3 * confidence, index=np.arange(2000)[::-1])
    policy = certify_answers(moved, np.where(correct, *spellings), 0.1)
    frame = policy.decide(moved).to_frame()
    assert frame["accepted"].tolist() == expected.tolist()
    assert frame["confidence"].equals(moved)


def test_it_is_checked_saved_and_certified_by_stratum(tmp_path):
    random = np.random.default_rng(2)
    (confidence, correct), subject = draw(random, 8000), np.resize(["law", "maths"], 8000)
    policy = certify_answers(confidence, correct & (subject == "law"), 0.1, strata=subject)
    sureset.save(policy, tmp_path / "answers.sureset")
    loaded = sureset.load(tmp_path / "answers.sureset")
    made = loaded.decide(confidence, strata=subject)
    assert set(subject[made.accepted]) == {"law"}
    assert loaded.evaluate(made, correct).verdict == "as promised"
    assert loaded.evaluate(made, correct[::-1]).verdict == "below promise"
    assert "In the stratum 'maths', there is no rule" in words(loaded)


@pytest.mark.parametrize(
    ("confidence", "correct", "message"),
    [
        ([1, 2], ["a", "b"], "whether each answer was right"),
        ([[1, 2], [3, 4]], [1, 0], "one number for each answer"),
        ([1, 2, 3], [1, 0], "2 rows"),
        ([], [], "no rows"),
    ],
)
def test_bad_input_is_explained(confidence, correct, message):
    with pytest.raises(InputError, match=message):
        certify_answers(confidence, correct)


def test_a_rehearsal_foresees_what_is_automated():
    random, sizes = np.random.default_rng(3), [20, 400, 5000]
    foreseen = rehearse(AnswerCalibration.of(*draw(random, 20_000)), sizes, RuleSpec(max_error=0.2))
    for size, share in zip(sizes, foreseen, strict=True):
        found = [-certify_answers(*draw(random, size), 0.2).thresholds[0] for _ in range(60)]
        assert np.maximum(found, 0).mean() == pytest.approx(share, abs=0.05)
