"""Sets and intervals that follow the stream, so that coverage holds however it drifts.

Each stratum adapts on its own, so a forecast horizon that is a stratum keeps its own coverage.
A row keeps its `turn` and `labels_before` in its stratum, from which a label's delay follows.
"""

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Floats, require_array
from sureset._base.parallel import inlined, kernel
from sureset.monitoring.memory import Field

TURN_FIELDS: list[Field] = [("turn", np.int64), ("labels_before", np.int64)]
_ROWS, _LABELS, _LEVEL = range(3)
# A label that arrives after d others moves the level by at most this over d, or it would swing.
_LATE_STEP = 0.5

# A day of hours and a little more, which also holds weeks of days and two years of months.
_LAGS = 26
_SHIFT_TERMS, _SCALE_TERMS = _LAGS + 3, 5
_RIDGE = np.array([10.0] * 5 + [100.0] * (_SHIFT_TERMS - 5))
_FORGETTING, _SLOW, _FAST = 0.999, 0.01, 0.2
_FIRST_GAIN, _LAST_GAIN, _GAIN_ROWS, _LATE_GAIN = 0.3, 0.05, 1_000, 1.5
_LEAST_SIZE, _MOST_SIZES_OFF, _MOST_GROWTH = 1e-3, 8.0, 100.0
_FEWEST_TO_REHEARSE, _MOST_TO_REHEARSE = 30, 2_000
_TRACKED = np.dtype(
    [
        *((name, np.float64) for name in ("rows", "labels", "since_label", "lag", "fresh_lag")),
        *((name, np.float64) for name in ("bias", "fast_bias", "usual_size", "fast_size")),
        *((name, np.float64) for name in ("last_size", "centre", "spread", "last_value")),
        ("start", np.float64, 2),
        ("debt", np.float64, 2),
        ("errors", np.float64, _LAGS),
        # Each regression's weighted sums of products, then its sums with the target, and weights.
        ("shift_model", np.float64, (_SHIFT_TERMS + 2, _SHIFT_TERMS)),
        ("scale_model", np.float64, (_SCALE_TERMS + 2, _SCALE_TERMS)),
    ]
)
TRACKER_FIELDS: list[Field] = [
    *TURN_FIELDS,
    *((name, np.float64) for name in ("unit", "bias", "size", "shift", "scale", "freshness")),
    ("shift_terms", np.float32, (_SHIFT_TERMS,)),
    ("scale_terms", np.float32, (_SCALE_TERMS,)),
]


class Adapter:
    """What adapts, as a line of numbers for each stratum, which begins with its rows and labels."""

    def __init__(self, state: Floats) -> None:
        self.state = state

    def is_fed(self, recent: Array) -> bool:
        """Whether any label has come since the first of these rows was answered."""
        return bool((recent["labels_before"] < self.state[recent["stratum"], _LABELS]).any())

    def restore(self, state: Floats | None) -> None:
        """A single line stands for every stratum."""
        require_array(state, "adapted", np.float64, (None, self.state.shape[1]))
        assert state is not None
        require(
            len(state) in (1, len(self.state)) and np.isfinite(state).all(),
            "adapted must hold finite numbers for each stratum.",
        )
        self.state[:] = state


class LevelTracker(Adapter):
    """The level of sets: a miss lowers it, and a hit raises it (arXiv:2106.00170)."""

    def __init__(self, strata: int, alpha: float, step: float) -> None:
        super().__init__(np.tile([0.0, 0.0, alpha], (strata, 1)))
        self._settings = alpha, step

    @property
    def level(self) -> float:
        """The mean over the strata, by their rows."""
        return float(np.average(self.state[:, _LEVEL], weights=self.state[:, _ROWS] + 1e-9))

    def follow(
        self,
        rows: Array,
        p_values: Floats | None,
        truth: Array,
        is_open: Bools,
        is_new: Bools,
        weights: Floats,
    ) -> None:
        """In order, give each open row its `set`, and learn from each row with a weight.

        `truth` has a bit for each true label, as `set` has for each of its own.
        """
        fields = [rows[name].copy() for name in ("set", "stratum", "turn", "labels_before")]
        p_values = np.empty((0, 0)) if p_values is None else p_values
        _follow_level(
            self.state, self._settings, p_values, truth, is_open, is_new, weights, *fields
        )
        rows["set"], _, rows["turn"], rows["labels_before"] = fields


class IntervalTracker(Adapter):
    """The ends of intervals, tracked as quantiles of the errors (after arXiv:2307.16895).

    Two small on-line regressions forecast where the next error will lie and how large it will be.
    Each end is a multiple of that size, and the multiple rises with the end's debt: its misses so
    far, less those allowed. Coverage rests on the debt alone; the forecasts only make it cheap.
    """

    def __init__(self, calibration_rows: Array, strata: int, alpha: float) -> None:
        """Each stratum rehearses on its calibration rows in their order, or on all if too few."""
        self._alpha, self._tracked = alpha, np.zeros(strata, _TRACKED)
        super().__init__(self._tracked.view(np.float64).reshape(strata, -1))
        order = np.argsort(calibration_rows["stratum"], kind="stable")
        ends = np.cumsum(np.bincount(calibration_rows["stratum"], minlength=strata))[:-1]
        for stratum, places in enumerate(np.split(order, ends)):
            rows = (
                calibration_rows[places] if len(places) >= _FEWEST_TO_REHEARSE else calibration_rows
            )
            self._rehearse(stratum, rows[-_MOST_TO_REHEARSE:].copy())

    def follow(self, rows: Array, is_open: Bools, is_new: Bools, weights: Floats) -> None:
        """In order, give each open row its `low` and `high`, and learn from each with a weight."""
        _track(self._tracked, self._alpha, rows, is_open, is_new, weights)

    def _rehearse(self, stratum: int, rows: Array) -> None:
        line, errors = self._tracked[stratum], (rows["outcome"] - rows["centre"]) / rows["unit"]
        line["usual_size"] = line["fast_size"] = line["last_size"] = max(
            np.abs(errors).mean(), _LEAST_SIZE
        )
        line["centre"] = line["last_value"] = rows["centre"].mean()
        line["spread"] = np.abs(rows["centre"] - line["centre"]).mean()
        rows["stratum"], every = stratum, np.ones(len(rows), np.bool_)
        self.follow(rows, every, every, np.ones(len(rows)))
        scaled = (errors - rows["shift"]) / rows["scale"]
        # As in split calibration, each end takes the rank that allows for one more row.
        share = min((1 - self._alpha / 2) * (1 + 1 / len(rows)), 1)
        line["start"] = np.maximum(np.quantile([-scaled, scaled], share, axis=1), 0)
        line["debt"] = line["rows"] = line["labels"] = 0


@inlined
def _lag(rows: float, labels: float, turn: int, labels_before: int) -> float:
    """The labels taken since a row was answered, and those that are likely still on their way."""
    return max(labels - labels_before + (rows - turn) * (labels + 1) / max(rows, 1.0), 0.0)


@kernel
def _follow_level(
    state: Floats,
    settings: tuple[float, float],
    p_values: Floats,
    truth: Array,
    is_open: Bools,
    is_new: Bools,
    weights: Floats,
    sets: Array,
    strata: Array,
    turns: Array,
    labels_before: Array,
) -> None:
    alpha, step = settings
    for row in range(len(sets)):
        line = state[strata[row]]
        if is_open[row]:
            for byte in range(sets.shape[1]):
                sets[row, byte] = 0
            for column in range(p_values.shape[1]):
                sets[row, column >> 3] |= int(p_values[row, column] > line[_LEVEL]) << (column & 7)
        if is_new[row]:
            line[_ROWS] += 1
            turns[row], labels_before[row] = line[_ROWS], line[_LABELS]
        if weights[row]:
            held = wanted = 0
            for byte in range(sets.shape[1]):
                for bit in range(8 if truth[row, byte] else 0):
                    wanted += (truth[row, byte] >> bit) & 1
                    held += ((truth[row, byte] & sets[row, byte]) >> bit) & 1
            lag = _lag(line[_ROWS], line[_LABELS], turns[row], labels_before[row])
            missed = 1 - held / max(wanted, 1)
            line[_LEVEL] += weights[row] * min(step, _LATE_STEP / max(lag, 1.0)) * (alpha - missed)
            line[_LABELS] += 1


@kernel
def _track(
    tracked: Array, alpha: float, rows: Array, is_open: Bools, is_new: Bools, weights: Floats
) -> None:
    for at in range(len(rows)):
        row = rows[at]
        line = tracked[row.stratum]
        if is_open[at]:
            _forecast(line, row)
        if is_new[at]:
            line.rows, line.since_label = line.rows + 1, line.since_label + 1
            row.turn, row.labels_before = line.rows, line.labels
        if weights[at]:
            _learn(line, row, alpha, weights[at])


@inlined
def _gain(line: np.record) -> float:
    """How far one miss moves an end: further on a short stream, and less where labels are late."""
    gain = _LAST_GAIN + (_FIRST_GAIN - _LAST_GAIN) / (1 + line.labels / _GAIN_ROWS)
    return float(min(gain, _LATE_GAIN / (1 + line.lag)))


@inlined
def _multiple(start: float, pull: float) -> float:
    """It grows exponentially with a large debt, so that even wild errors are soon reached."""
    return start + 2 * np.expm1(min(pull / 2, _MOST_GROWTH)) if pull > 0 else max(start + pull, 0.0)


@inlined
def _clipped(value: float, most: float) -> float:
    return min(max(value, -most), most)


@inlined
def _forecast(line: np.record, row: np.record) -> None:
    """Errors are in the row's `unit`. The terms are in usual sizes, and fade without labels."""
    size, fresh = line.usual_size, 1 / (1 + line.since_label)
    height = _clipped((row.centre - line.centre) / (line.spread + size * row.unit), 2.0)
    move = _clipped((row.centre - line.last_value) / (row.unit * size), _MOST_SIZES_OFF)
    shifts, scales, errors = row.shift_terms, row.scale_terms, line.errors
    shifts[0], shifts[1], shifts[2] = (line.fast_bias - line.bias) / size, move, height
    for lag in range(_LAGS):
        shifts[3 + lag] = (errors[lag] - line.bias) / size
    scales[0], scales[1], scales[2] = 1.0, np.log(line.fast_size / size + 0.1), height
    scales[3], scales[4] = np.log(abs(move) + 0.4), np.log(line.last_size / size + 0.4)
    shift = log_scale = 0.0
    for term in range(_SHIFT_TERMS):
        shifts[term] *= fresh
        shift += line.shift_model[-1, term] * shifts[term]
    for term in range(_SCALE_TERMS):
        scales[term] *= fresh
        log_scale += line.scale_model[-1, term] * scales[term]
    row.bias, row["size"], row.freshness = line.bias, size, fresh
    row.shift = line.bias + size * _clipped(shift, _MOST_SIZES_OFF)
    row.scale = size * np.exp(_clipped(log_scale, 3.0))
    middle, step, gain = row.centre + row.unit * row.shift, row.unit * row.scale, _gain(line)
    row.low = middle - step * _multiple(line.start[0], gain * line.debt[0])
    row.high = middle + step * _multiple(line.start[1], gain * line.debt[1])


@inlined
def _learn(line: np.record, row: np.record, alpha: float, weight: float) -> None:
    lag = _lag(line.rows, line.labels, row.turn, row.labels_before)
    line.lag = max(lag, line.lag + _SLOW * (lag - line.lag))
    for end in range(2):
        missed = row.outcome > row.high if end else row.outcome < row.low
        # Credit stops where the end has reached the middle, or a calm spell would buy many misses.
        debt = line.debt[end] + weight * (missed - alpha / 2)
        line.debt[end] = max(debt, -line.start[end] / _gain(line))

    # One wild value must not widen every interval after it.
    most = _MOST_SIZES_OFF * max(line.usual_size, line.fast_size)
    error = line.bias + _clipped((row.outcome - row.centre) / row.unit - line.bias, most)
    off, forgetting = abs(error - row.shift), _FORGETTING
    if row.freshness == 1:
        # What was learnt of the next row says little of a later one.
        forgetting *= ((1 + min(lag, line.fresh_lag)) / (1 + max(lag, line.fresh_lag))) ** 2
        line.fresh_lag += _FAST * (lag - line.fresh_lag)
    sizes_off = off / row.scale
    trust = (row["size"] / row.scale) ** 2 / max(1.0, sizes_off / 2)
    _regress(line.shift_model, row.shift_terms, (error - row.bias) / row["size"], trust, forgetting)
    wanted = np.log(row.scale / row["size"]) + min(sizes_off, 5.0) - 1
    _regress(line.scale_model, row.scale_terms, wanted, 1.0, forgetting)

    errors = line.errors
    for older in range(_LAGS - 1, 0, -1):
        errors[older] = errors[older - 1]
    errors[0], line.last_size, line.last_value = error, off, row.outcome
    line.usual_size = max(
        line.usual_size + _SLOW * (abs(error - row.bias) - line.usual_size), _LEAST_SIZE
    )
    line.fast_size += _FAST * (off - line.fast_size)
    line.bias += _SLOW * (error - line.bias)
    line.fast_bias += _FAST * (error - line.fast_bias)
    line.centre += _SLOW * (row.centre - line.centre)
    line.spread += _SLOW * (abs(row.centre - line.centre) - line.spread)
    line.labels, line.since_label = line.labels + 1, 0.0


@inlined
def _regress(model: Floats, terms: Array, target: float, weight: float, forgetting: float) -> None:
    """Add a row to a ridge regression that forgets, and take one Gauss-Seidel sweep to solve it."""
    count = len(terms)
    for i in range(count):
        weighted = weight * terms[i]
        model[count, i] = forgetting * model[count, i] + weighted * target
        for j in range(count):
            model[i, j] = forgetting * model[i, j] + weighted * terms[j]
    for i in range(count):
        left = model[count, i] - _RIDGE[i] * model[count + 1, i]
        for j in range(count):
            left -= model[i, j] * model[count + 1, j]
        model[count + 1, i] += left / (model[i, i] + _RIDGE[i])
