"""Intervals in the monitor, fixed or adapting, and their coverage in each stratum."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import level
from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Floats, as_floats
from sureset._base.rates import upper_bound
from sureset.certification.policy import Policy
from sureset.conformal.pools import read_strata
from sureset.conformal.regions import PredictorOutput, RowContext, as_forecast
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.regression.intervals import UNBOUNDED, PredictionIntervals, clipped
from sureset.conformal.regression.joint import JointCalibration, target_columns, target_forecasts
from sureset.monitoring.adaptation import TRACKER_FIELDS, IntervalTracker
from sureset.monitoring.detectors import Watch
from sureset.monitoring.events import AnsweredRows, Events, ForecastParts, Outcomes, RowResults
from sureset.monitoring.memory import Field
from sureset.monitoring.state import Identity
from sureset.monitoring.watches import DriftWatch
from sureset.scores.residuals import Band, Forecast, finite

_FIELDS: list[Field] = [(name, np.float64) for name in ("outcome", "centre", "low", "high")]
_FINDINGS = ("the predictions are lower", "the predictions are higher")
# Out of fold or bag, predictions come from other models. This is in standard deviations.
_PREDICTION_SLACK = 0.1


class IntervalEvents(Events):
    inputs = ("strata", "spread", "lower", "upper")
    noun, may_recur = "intervals", True
    calibration: RegressionCalibration
    policy: Policy | None
    adapter: IntervalTracker | None

    def prepare(self) -> None:
        calibration, policy, settings = self.calibration, self.policy, self.settings
        require(
            policy is None or isinstance(policy.calibration, RegressionCalibration),
            "policy must be what sureset.certify returned for this regression calibration.",
        )
        band, self._promise = calibration.band, calibration._promise(settings.alpha)
        centres = _centres(band)
        slack = 0.0 if calibration.method == "split" else _PREDICTION_SLACK * float(centres.std())
        self.drift = DriftWatch(centres, slack=slack, findings=_FINDINGS)
        rows, ends = calibration.stratum_rows, 1 + calibration.nonconformity.signed
        coverage = _coverage(self, ends * (rows + 1 - self._promise.end_ranks), rows)
        self.lay_out([*_FIELDS, *TRACKER_FIELDS] if settings.adapt else _FIELDS, coverage)
        if settings.adapt:
            errors = np.abs(calibration.y - centres) / band.scale
            sizes = np.maximum(np.abs(calibration.y), 1) / band.scale
            self._typical = float(errors.mean() or 1e-9 * sizes.mean())
            known = self._records(band, calibration.strata)
            known["outcome"] = calibration.y
            self.adapter = IntervalTracker(known, len(self.stratum_names) + 1, settings.alpha)

    def identity(self) -> Identity:
        calibration, asked = self.calibration, self.policy and self.policy.proposer.facts
        described = self.stratum_names, calibration.method, calibration.nonconformity.signed, asked
        return described, _arrays(calibration)

    def read(self, output: object, parts: ForecastParts) -> Forecast:
        return Forecast.read(output, *parts, folds=self.calibration.fold_count)

    def regions(self, output: PredictorOutput, context: RowContext) -> AnsweredRows:
        forecast = as_forecast(output)
        if self.adapter:
            intervals = self._open_intervals(forecast, context)
        else:
            intervals = self.calibration._regions(forecast, self.settings.alpha, context)
        rows = self._records(self.calibration.nonconformity.band(forecast), intervals.strata)
        rows["low"], rows["high"] = intervals.low, intervals.high
        centres = rows["centre"].copy()
        return AnsweredRows(intervals, rows, centres[:, None], centres)

    def _open_intervals(self, forecast: Forecast, context: RowContext) -> PredictionIntervals:
        """Intervals whose ends the tracker has yet to give."""
        count, effect = forecast.prediction.shape[-1], "intervals that adapt together"
        strata = read_strata(context.strata, self.stratum_names, count, effect)
        strata = np.zeros(count, np.int64) if strata is None else strata
        point = clipped(forecast.mean.copy(), self.calibration.bounds)
        return PredictionIntervals(np.zeros(count), np.zeros(count), point, self._promise, strata)

    def _records(self, band: Band, strata: Array) -> Array:
        rows = np.zeros(len(strata), self.record)
        rows["stratum"], rows["centre"] = strata, _centres(band)
        if self.settings.adapt:
            unit = self._typical * band.scale
            is_point = band.left is band.right
            rows["unit"] = _mean(unit if is_point else unit + np.abs(band.right - band.left) / 2)
        return rows

    def outcomes(self, y: Any) -> Outcomes:
        values = as_floats(y.to_numpy(na_value=np.nan) if hasattr(y, "isna") else y, "y")
        is_blank = np.isnan(values)
        return finite(np.where(is_blank, 0.0, values), "y"), ~is_blank.ravel()

    def misses(self, rows: Array) -> Array:
        return ~_holds(rows)

    def truths(self, rows: Array) -> Array:
        assert self.policy is not None
        return np.asarray(self.policy.proposer.truth(rows["outcome"], rows["centre"]))[:, None]

    def sizes(self, rows: Array) -> Array:
        return np.asarray(np.where(np.isnan(rows["low"]), 0.0, rows["high"] - rows["low"]))

    def adapt(
        self, rows: Array, p_values: Floats | None, is_open: Bools, is_new: Bools, weights: Floats
    ) -> None:
        assert self.adapter is not None
        self.adapter.follow(rows, is_open, is_new, weights)
        if self.calibration.bounds != UNBOUNDED:
            for end in ("low", "high"):
                rows[end] = clipped(rows[end], self.calibration.bounds)

    def adapted(self, result: RowResults, rows: Array) -> PredictionIntervals:
        assert isinstance(result, PredictionIntervals)
        result.low[:], result.high[:] = rows["low"], rows["high"]
        return result


class JointEvents(Events):
    """Several targets: a row is missed if any of its intervals is. Drift is seen in the first."""

    inputs, noun, may_recur = IntervalEvents.inputs, IntervalEvents.noun, True
    calibration: JointCalibration

    def prepare(self) -> None:
        calibration, policy, settings = self.calibration, self.policy, self.settings
        require(policy is None, "Several targets have no rule. Leave out the policy.")
        require(
            not settings.adapt,
            "Intervals adapt for one target at a time. Give each target a monitor of its own.",
        )
        first = calibration.calibrations[0]
        self.drift = DriftWatch(first.forecast.prediction, findings=_FINDINGS)
        rows, shape = first.stratum_rows, (len(calibration.target_names),)
        gaps = np.floor(settings.alpha * (rows + 1))
        fields = [(name, np.float64, shape) for name in ("outcome", "low", "high")]
        self.lay_out(fields, _coverage(self, gaps, rows))

    def identity(self) -> Identity:
        arrays = [part for target in self.calibration.calibrations for part in _arrays(target)]
        return (self.calibration.target_names, self.stratum_names), arrays

    def read(self, output: object, parts: ForecastParts) -> Forecast:
        names, (spread, lower, upper) = self.calibration.target_names, parts
        each = target_forecasts(names, predictions=output, spread=spread, lower=lower, upper=upper)
        return Forecast.joined(each, np.stack)

    def regions(self, output: PredictorOutput, context: RowContext) -> AnsweredRows:
        intervals = self.calibration._regions(as_forecast(output), self.settings.alpha, context)
        rows, first = np.zeros(len(intervals), self.record), intervals.first
        rows["stratum"], rows["low"], rows["high"] = first.strata, intervals.low, intervals.high
        return AnsweredRows(intervals, rows, intervals.prediction, first.prediction)

    def outcomes(self, y: ArrayLike) -> Outcomes:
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


def _arrays(calibration: RegressionCalibration) -> list[ArrayLike]:
    band = calibration.band
    return [calibration.y, calibration.strata, band.left, band.right, band.scale]


def _holds(rows: Array) -> Bools:
    return np.asarray((rows["low"] <= rows["outcome"]) & (rows["outcome"] <= rows["high"]))


def _centres(band: Band) -> Floats:
    return _mean(band.left if band.left is band.right else (band.left + band.right) / 2)


def _mean(values: Floats) -> Floats:
    """Over the folds' models, under CV+."""
    return values if values.ndim == 1 else np.asarray(values.mean(axis=0))
