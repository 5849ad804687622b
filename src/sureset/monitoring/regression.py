"""Regression in the monitor: intervals, fixed or on line, and their coverage in each stratum."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sureset._base.display import level
from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Floats, as_floats
from sureset._base.probabilities import row_index
from sureset._base.rates import upper_bound
from sureset.conformal.pools import read_strata
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.regression.intervals import UNBOUNDED, PredictionIntervals, clipped
from sureset.conformal.regression.joint import JointCalibration, target_columns
from sureset.monitoring.adaptation import TRACKER_FIELDS, Tracker
from sureset.monitoring.drift import Drift
from sureset.monitoring.events import Answered, Events, decision_inputs
from sureset.monitoring.ledger import Watch
from sureset.monitoring.rules import RuleWatch, decided_by
from sureset.monitoring.state import Settings
from sureset.scores.residuals import Band, Forecast, finite

_FIELDS = [(name, np.float64) for name in ("outcome", "centre", "low", "high")]
_FINDINGS = ("the predictions are lower", "the predictions are higher")
# Out of fold or bag, predictions come from other models. This is in standard deviations.
_PREDICTION_SLACK = 0.1


class IntervalEvents(Events):
    inputs = ("strata", "spread", "lower", "upper")
    noun, may_recur = "intervals", True
    calibration: RegressionCalibration
    adapter: Tracker | None

    def __init__(self, calibration: RegressionCalibration, policy: Any, settings: Settings) -> None:
        super().__init__(calibration, policy, settings)
        require(
            policy is None or isinstance(policy.calibration, RegressionCalibration),
            "policy must be what sureset.certify returned for this regression calibration.",
        )
        band, self.stratum_names = calibration.band, calibration.stratum_names
        centres = _centres(band)
        slack = _PREDICTION_SLACK * float(centres.std()) * (calibration.method != "split")
        self.drift = Drift(centres, slack=slack, findings=_FINDINGS)
        self.rules = RuleWatch([] if policy is None else [policy])
        rows, ends = calibration.stratum_rows, 1 + calibration.nonconformity.signed
        gaps = ends * (rows + 1 - calibration.promise(settings.alpha).end_ranks)
        self.prepare([*_FIELDS, *TRACKER_FIELDS * settings.adapt], _coverage(self, gaps, rows))
        if settings.adapt:
            errors = np.abs(calibration.y - centres) / band.scale
            sizes = np.maximum(np.abs(calibration.y), 1) / band.scale
            self._typical = float(errors.mean() or 1e-9 * sizes.mean())
            own = self._records(band, calibration.strata)
            own["outcome"] = calibration.y
            self._promise = calibration.promise(settings.alpha)
            self.adapter = Tracker(own, len(self.stratum_names) + 1, settings.alpha)

    def identity(self) -> tuple[tuple[Any, ...], list[Any]]:
        own, asked = self.calibration, self.policy and self.policy.proposer.facts
        return (own.stratum_names, own.method, own.nonconformity.signed, asked), _arrays(own)

    def answer(
        self, output: Any, inputs: dict[str, Any], draw_ids: Callable[[int], Array]
    ) -> Answered:
        own, parts = self.calibration, {name: inputs.get(name) for name in self.inputs[1:]}
        forecast = Forecast.read(output, *parts.values(), folds=own.fold_count)
        alpha, band = self.settings.alpha, own.nonconformity.band(forecast)
        if self.adapter:
            count, effect = forecast.prediction.shape[-1], "intervals that adapt together"
            strata = read_strata(inputs.get("strata"), self.stratum_names, count, effect)
            strata = np.zeros(count, np.int64) if strata is None else strata
            index = row_index(parts["lower"] if output is None else output, count)
            rows, point = self._records(band, strata), clipped(forecast.mean.copy(), own.bounds)
            # The tracker has yet to give the ends.
            intervals: Any = partial(
                PredictionIntervals,
                prediction=point,
                promise=self._promise,
                strata=strata,
                index=index,
            )
        else:
            intervals = own.predict(output, alpha, strata=inputs.get("strata"), **parts)
            rows = self._records(band, intervals.strata)
            rows["low"], rows["high"] = intervals.low, intervals.high
        if self.policy is not None:
            decisions = self.policy.decide(forecast, **decision_inputs(inputs))
            rows["decided"][:, 0] = decided_by(decisions)
        centres = rows["centre"].copy()
        return Answered(intervals, rows, centres[:, None], centres)

    def _records(self, band: Band, strata: Array) -> Array:
        rows = np.zeros(len(strata), self.record)
        rows["stratum"], rows["centre"] = strata, _centres(band)
        if self.settings.adapt:
            unit = self._typical * band.scale
            is_point = band.left is band.right
            rows["unit"] = _mean(unit if is_point else unit + np.abs(band.right - band.left) / 2)
        return rows

    def outcomes(self, y: Any) -> tuple[Array, Bools]:
        values = as_floats(y.to_numpy(na_value=np.nan) if hasattr(y, "isna") else y, "y")
        is_blank = np.isnan(values)
        return finite(np.where(is_blank, 0.0, values), "y"), ~is_blank.ravel()

    def misses(self, rows: Array) -> Array:
        return ~_holds(rows)

    def truths(self, rows: Array) -> Array:
        return np.asarray(self.policy.proposer.truth(rows["outcome"], rows["centre"]))[:, None]

    def sizes(self, rows: Array) -> Array:
        return np.asarray(np.where(np.isnan(rows["low"]), 0.0, rows["high"] - rows["low"]))

    def adapt(
        self, rows: Array, p_values: Any, is_open: Bools, is_new: Bools, weights: Floats
    ) -> None:
        assert self.adapter is not None
        self.adapter.follow(rows, is_open, is_new, weights)
        if self.calibration.bounds != UNBOUNDED:
            for end in ("low", "high"):
                rows[end] = clipped(rows[end], self.calibration.bounds)

    def adapted(
        self, result: Callable[..., PredictionIntervals], rows: Array
    ) -> PredictionIntervals:
        return result(rows["low"].copy(), rows["high"].copy())


class JointEvents(Events):
    """Several targets: a row is missed if any of its intervals is. Drift is seen in the first."""

    inputs, noun, may_recur = IntervalEvents.inputs, IntervalEvents.noun, True
    calibration: JointCalibration

    def __init__(self, calibration: JointCalibration, policy: Any, settings: Settings) -> None:
        super().__init__(calibration, policy, settings)
        require(policy is None, "Several targets have no rule. Leave out the policy.")
        require(
            not settings.adapt,
            "Intervals adapt for one target at a time. Give each target a monitor of its own.",
        )
        first, self.stratum_names = calibration.calibrations[0], calibration.stratum_names
        self.drift, self.rules = (
            Drift(first.forecast.prediction, findings=_FINDINGS),
            RuleWatch([]),
        )
        rows, shape = first.stratum_rows, (len(calibration.target_names),)
        gaps = np.floor(settings.alpha * (rows + 1))
        fields = [(name, np.float64, shape) for name in ("outcome", "low", "high")]
        self.prepare(fields, _coverage(self, gaps, rows))

    def identity(self) -> tuple[tuple[Any, ...], list[Any]]:
        own = self.calibration
        arrays = [part for one in own.calibrations for part in _arrays(one)]
        return (own.target_names, own.stratum_names), arrays

    def answer(
        self, output: Any, inputs: dict[str, Any], draw_ids: Callable[[int], Array]
    ) -> Answered:
        intervals = self.calibration.predict(output, self.settings.alpha, **inputs)
        rows, first = np.zeros(len(intervals), self.record), intervals.first
        rows["stratum"], rows["low"], rows["high"] = first.strata, intervals.low, intervals.high
        return Answered(intervals, rows, intervals.prediction, first.prediction)

    def outcomes(self, y: Any) -> tuple[Array, Bools]:
        """A row is labelled once all its values are known."""
        values = target_columns(y, self.calibration.target_names, "y")
        return np.nan_to_num(values), np.asarray(~np.isnan(values).any(axis=1))

    def misses(self, rows: Array) -> Array:
        return np.asarray(~_holds(rows).all(axis=1))


def _coverage(events: Events, gaps: Array, rows: Array) -> Watch:
    """By stratum, how many of the n + 1 gaps between its n scores the intervals leave out."""
    names, risk = events.stratum_names, events.risk / 2
    gaps, rows = np.append(gaps, gaps.sum()), np.append(rows, rows.sum())
    limits = upper_bound(np.maximum(gaps - 1, 0), rows, risk / len(rows))
    limits[(gaps == 0) | (np.arange(len(rows)) > 0) & (not names)] = 1

    def describe(at: int) -> tuple[str, None]:
        where = f" in the stratum {names[at]!r}" if at < len(names) else ""
        return f"coverage is below {level(1 - events.settings.alpha)}{where}", None

    return Watch(limits[: len(names) + 2], risk, describe)


def _arrays(own: RegressionCalibration) -> list[Any]:
    return [own.y, own.strata, own.band.left, own.band.right, own.band.scale]


def _holds(rows: Array) -> Bools:
    return np.asarray((rows["low"] <= rows["outcome"]) & (rows["outcome"] <= rows["high"]))


def _centres(band: Band) -> Floats:
    return _mean(band.left if band.left is band.right else (band.left + band.right) / 2)


def _mean(values: Floats) -> Floats:
    """Over the folds' models, under CV+."""
    return values if values.ndim == 1 else np.asarray(values.mean(axis=0))
