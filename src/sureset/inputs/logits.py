"""Logits, as probabilities that keep the order of confident rows."""

import numpy as np

from sureset.errors import require
from sureset.inputs.arrays import Array
from sureset.inputs.probabilities import BadRow, checked
from sureset.parallel import kernel, over_rows

_EXACT_LOG_ODDS = 60.0
_STEPS_PER_EXPONENTIAL = 20
_FEWEST_TO_TELL, _ROWS_INSPECTED = 3, 100


def as_probabilities(matrix: Array, logits: bool) -> Array:
    """Checked float32 probabilities, from a rows-by-classes array of them or of logits."""
    if not logits:
        return checked(matrix)
    proba, first = softmax(matrix), matrix[:_ROWS_INSPECTED]
    require(
        len(first) < _FEWEST_TO_TELL
        or first.min() < 0
        or np.abs(first.sum(axis=1) - 1).max() > 0.01,
        "These rows add up to 1, so they are probabilities, but the calibration is for logits. "
        "Pass the model's logits, before any softmax; or calibrate without logits=True (--logits).",
    )
    return proba


def softmax(logits: Array) -> Array:
    """Each row's probabilities in float32, worked out in float64.

    The top probability of a confident row rounds to 1, but the others keep all their digits, and
    a rule reads the row's odds from those. They would underflow too past log odds of about 87.
    So from 60 on, where no probability is a frequency any more, log odds grow only as their log.

    >>> [f"{p:.4g}" for p in softmax(np.array([[0.0, 0], [30, 0], [500, 0], [501, 0]]))[:, 1]]
    ['0.5', '9.358e-14', '1.986e-29', '1.981e-29']
    """
    proba = np.empty(logits.shape, np.float32)

    def work(start: int, stop: int) -> int | None:
        bad = _softmax(np.ascontiguousarray(logits[start:stop]), proba[start:stop])
        return None if bad < 0 else start + bad

    for row in over_rows(work, len(logits), _STEPS_PER_EXPONENTIAL * logits.shape[1]):
        if row is not None:
            raise BadRow(row, _cause(logits[row]))
    return proba


def _cause(row: Array) -> str:
    if np.isnan(row).any():
        return "a logit is missing (NaN). Fill it in, or leave the row out."
    if row.max() < 0:
        return "every logit is minus infinity, so no label is possible. Leave the row out."
    return "a logit is infinite. If it overflowed half precision, run the last layer in float32."


@kernel
def _softmax(logits: Array, proba: Array) -> int:
    """Gives the first row that has no softmax, or -1."""
    rows, classes = logits.shape
    shares = np.empty(classes)
    for row in range(rows):
        top, first, second = 0, -np.inf, -np.inf
        for label in range(classes):
            value = np.float64(logits[row, label])
            if np.isnan(value):
                return row
            top = label if value > first else top
            first, second = max(first, value), max(second, min(first, value))
        if np.isinf(first):
            return row
        # The others are taken relative to the runner-up, so that their sum can't underflow.
        rest = 0.0
        for label in range(classes):
            is_other = label != top and logits[row, label] > -np.inf
            shares[label] = np.exp(logits[row, label] - second) if is_other else 0.0
            rest += shares[label]
        gap = first - second
        excess = gap - np.log(rest) - _EXACT_LOG_ODDS if gap > _EXACT_LOG_ODDS else 0.0
        if excess > 0:
            gap = _EXACT_LOG_ODDS + np.log1p(excess) + np.log(rest)
        runner_up = np.exp(-gap) if rest else 0.0
        total = 1 + runner_up * rest
        for label in range(classes):
            proba[row, label] = shares[label] * (runner_up / total)
        proba[row, top] = 1 / total
    return -1
