"""Logits in any precision, through every later call."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special

import sureset
from sureset._base.probabilities import softmax
from tests.simulation import classified


def network(rows, scale=1.0, seed=0):
    """Logits, which `scale` makes overconfident, and their labels."""
    proba, labels = classified(np.random.default_rng(seed), rows, sharpness=4)
    return scale * np.log(proba) + 7, labels


@given(arrays(np.float64, (6, 3), elements=st.floats(-25, 25)))
def test_ordinary_logits_get_their_exact_softmax(logits):
    np.testing.assert_allclose(softmax(logits), special.softmax(logits, axis=1), rtol=1e-6)


@pytest.mark.parametrize("scale", [1, 100, 10_000, 1e8])
def test_no_order_is_lost_among_confident_rows(scale):
    ordered = -np.sort(-np.random.default_rng(1).normal(size=(500, 4)) * scale, axis=1)
    true_odds = ordered[:, 0] - special.logsumexp(ordered[:, 1:], axis=1)
    proba = softmax(ordered).astype(np.float64)[np.argsort(true_odds)]
    assert (np.diff(proba[:, 0] / proba[:, 1:].sum(axis=1)) > 0).all()


def test_minus_infinity_rules_a_label_out():
    logits = np.array([[0, -np.inf, 0], [-np.inf, 3, -np.inf]])
    assert softmax(logits).tolist() == [[0.5, 0, 0.5], [0, 1, 0]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [([0, np.nan], "missing"), ([np.inf, 0], "overflowed"), ([-np.inf] * 2, "every")],
)
def test_a_row_without_a_softmax_is_named(row, cause):
    with pytest.raises(sureset.InputError, match=f"In row 1 .*{cause}"):
        sureset.calibrate([[0, 2], row], [0, 1], logits=True)


def test_logits_and_probabilities_are_never_taken_for_each_other():
    logits, labels = network(100)
    with pytest.raises(sureset.InputError, match="logits=True"):
        sureset.calibrate(logits, labels)
    with pytest.raises(sureset.InputError, match="they are probabilities"):
        sureset.calibrate(logits, labels, logits=True).predict(special.softmax(logits, axis=1))


def test_labels_that_are_column_numbers_get_advice_that_works():
    logits, labels = network(100)
    with pytest.raises(sureset.InputError, match=r"classes=range\(3\)"):
        sureset.calibrate(logits, labels, classes=["low", "mid", "high"], logits=True)
    assert sureset.calibrate(logits, labels, classes=range(3), logits=True).logits


def monitored(cal, new, y):
    monitor = sureset.Monitor(sureset.certify(cal, 0.1))
    monitor.update(new, y, row_ids=range(len(y)))
    return monitor.status()


CALLS = {
    "sets": lambda cal, new, y: cal.predict(new),
    "levels": lambda cal, new, y: sureset.across_levels(cal, new, y),
    "estimate": lambda cal, new, y: sureset.singleton_error(cal, batch=new),
    "probabilities": lambda cal, new, y: sureset.calibrate_probabilities(cal).predict(new),
    "decisions": lambda cal, new, y: sureset.certify(cal, 0.1).decide(new),
    "guided": lambda cal, new, y: sureset.certify(cal, 0.1, tuning=(new, y)),
    "selection": lambda cal, new, y: sureset.select(cal, new),
    "monitor": monitored,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_later_calls_and_the_saved_file_remember_it(call, tmp_path):
    logits, labels = network(1000)
    table, proba = pd.DataFrame(logits), softmax(logits)
    sureset.save(
        sureset.calibrate(table[:700], labels[:700], logits=True, seed=0), tmp_path / "cal"
    )
    found = call(sureset.load(tmp_path / "cal"), table[700:][[2, 0, 1]], labels[700:])
    expected = call(sureset.calibrate(proba[:700], labels[:700], seed=0), proba[700:], labels[700:])
    assert found.to_dict() == expected.to_dict()


@pytest.mark.parametrize("scale", [30, 1000])
def test_half_precision_logits_automate_as_much_as_the_true_probabilities(scale):
    def automated(values, **options):
        cal = sureset.calibrate(values[:3000], labels[:3000], **options)
        return sureset.certify(cal, 0.02, per_class=False).decide(values[3000:]).accepted.mean()

    logits, labels = network(6000, scale)
    best = automated(special.softmax(logits / scale, axis=1))
    assert best > 0.4
    assert automated(logits.astype(np.float16), logits=True) == pytest.approx(best, abs=0.04)
    assert automated(special.softmax(logits, axis=1).astype(np.float16)) == 0
