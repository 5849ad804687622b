"""Multi-label data in the monitor: each row's set of labels, and each label's yes or no."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import level
from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Floats
from sureset._base.labels import Label
from sureset._base.multilabel import true_labels
from sureset._base.rates import upper_bound
from sureset.certification.multilabel import MultilabelPolicy
from sureset.conformal.multilabel.calibration import MultilabelCalibration
from sureset.conformal.multilabel.results import LabelSets
from sureset.conformal.regions import PredictorOutput, RowContext
from sureset.monitoring.adaptation import TURN_FIELDS, LevelTracker
from sureset.monitoring.detectors import Trials, Watch
from sureset.monitoring.events import (
    AnsweredRows,
    AnyPolicy,
    Events,
    Outcomes,
    RowResults,
    packed,
    unpacked,
)
from sureset.monitoring.memory import Field
from sureset.monitoring.state import Identity, MonitorSettings
from sureset.monitoring.watches import DriftWatch, PoolCoverageWatch
from sureset.scores.residuals import Forecast

_LEVELS = np.linspace(0, 1, 201)[1:-1]


class LabelEvents(Events):
    """A set misses the share of its row's true labels that it lacks. A row with none is no trial.

    The coverage watch has a counter for each stratum's sets, and then those of each label.
    """

    bits_per_label = 36  # four bits and a decision
    policy: MultilabelPolicy | None
    calibration: MultilabelCalibration
    adapter: LevelTracker | None

    def __init__(
        self,
        calibration: MultilabelCalibration,
        policy: AnyPolicy | None,
        settings: MonitorSettings,
    ) -> None:
        self._names, alpha = calibration.label_names, settings.alpha
        require(
            policy is None or getattr(policy.calibration, "label_names", None) == self._names,
            "policy must be what sureset.certify returned, for the calibration's labels.",
        )
        super().__init__(calibration, policy, settings)
        by_label = calibration.calibrations
        proba = np.column_stack([np.asarray(label.proba)[:, 1] for label in by_label])
        self.drift = DriftWatch(_confidence(proba), proba.argmax(axis=1), self._names)
        self._pools = [PoolCoverageWatch(label, alpha) for label in by_label]
        self._firsts = np.cumsum([len(self.stratum_names) + 1, *map(len, self._pools)])

        risk = self.risk / 2 / (len(by_label) + 1)
        rows = calibration.promise(alpha).stratum_rows[: self._firsts[0]]
        limits = [pools.limits(risk) for pools in self._pools]
        limits.insert(0, upper_bound(alpha * (rows + 1), rows, risk / len(rows)))
        bits = ((len(by_label) + 7) // 8,)
        fields: list[Field] = [
            (name, np.uint8, bits) for name in ("outcome", "set", "may_be_no", "may_be_yes")
        ]
        if settings.adapt:
            fields += TURN_FIELDS
            self._levels = np.union1d(_LEVELS, [alpha])
            self.adapter = LevelTracker(len(rows), alpha, settings.step)
        watch = Watch(np.concatenate(limits), self.risk / 2, self._describe)
        self.prepare(fields, watch)

    def _describe(self, at: int) -> tuple[str, Label | None]:
        if at < self._firsts[0]:
            where = f" in the stratum {self.stratum_names[at]!r}" if self.stratum_names else ""
            missed = level(self.settings.alpha)
            return f"the sets miss over {missed} of the true labels{where}", None
        column = int(np.searchsorted(self._firsts, at, "right")) - 1
        finding, _ = self._pools[column].describe(at - self._firsts[column])
        return f"for the label {self._names[column]!r}, {finding}", self._names[column]

    def identity(self) -> Identity:
        decided, by_label = (
            self.policy.label_names if self.policy else (),
            self.calibration.calibrations,
        )
        return (self._names, tuple(decided)), [
            part for label in by_label for part in (label.labels, label.scores)
        ]

    def answer(
        self, output: PredictorOutput, context: RowContext, eligible: ArrayLike | None
    ) -> AnsweredRows:
        assert not isinstance(output, Forecast)
        sets = self.calibration._regions(output, self.settings.alpha, context)
        rows, proba = np.zeros(len(sets), self.record), sets.proba
        rows["set"], rows["stratum"] = packed(sets.mask), sets.strata
        by_label = self.calibration.predict(
            output, self.settings.alpha, strata=context.strata
        ).parts
        for column, name in enumerate(("may_be_no", "may_be_yes")):
            rows[name] = packed(np.column_stack([label.mask[:, column] for label in by_label]))
        self.decide(rows, output, context, eligible)
        p_values = None
        if self.adapter:
            p_values = np.ones(proba.shape)
            for stratum, thresholds in enumerate(self._thresholds):
                inside = sets.strata == stratum
                first_without = np.searchsorted(thresholds, proba[inside], "right")
                p_values[inside] = np.append(self._levels, 1.0)[first_without]
        return AnsweredRows(sets, rows, proba, _confidence(proba), proba.argmax(axis=1), p_values)

    @cached_property
    def _thresholds(self) -> list[list[float]]:
        """By stratum and level. A label's p-value is the first level that leaves it out."""
        return [
            [self.calibration.threshold(float(alpha), stratum=name) for alpha in self._levels]
            for name in self.stratum_names or [None]
        ]

    def outcomes(self, y: Any) -> Outcomes:
        y = y.toarray() if hasattr(y, "toarray") else y
        if len(getattr(y, "shape", ())) == 2:
            has_labels: Array = np.asarray(~np.isnan(np.asarray(y, np.float64)).all(axis=1))
            given = y if has_labels.all() else y[has_labels]
        else:
            every = y.to_pylist() if hasattr(y, "to_pylist") else list(y)
            has_labels = np.array([not (row is None or row is np.nan) for row in every], np.bool_)
            given = [row for row, has in zip(every, has_labels, strict=True) if has]
        truth = np.zeros((len(has_labels), len(self._names)), np.bool_)
        truth[has_labels] = true_labels(given, self._names)
        return packed(truth), has_labels

    def misses(self, rows: Array) -> Array:
        true = np.bitwise_count(rows["outcome"]).sum(axis=1)
        missed = np.bitwise_count(rows["outcome"] & ~rows["set"]).sum(axis=1)
        return np.asarray(np.where(true > 0, missed / np.maximum(true, 1), np.nan))

    def coverage_trials(self, rows: Array) -> Trials:
        truth, is_trial = self._mask(rows["outcome"]), ~np.isnan(rows["missed"])
        is_held = rows["outcome"] & rows["may_be_yes"] | ~rows["outcome"] & rows["may_be_no"]
        counters = [np.where(is_trial, rows["stratum"], -1)[:, None]]
        for first, pools, answers in zip(self._firsts, self._pools, truth.T, strict=False):
            places = pools.counters(rows["stratum"], answers.astype(np.int64))
            counters.append(np.where(places < 0, -1, places + first))
        hits = [np.nan_to_num(rows["missed"])[:, None], self._mask(~is_held).repeat(2, axis=1)]
        return np.hstack(counters), np.hstack(hits)

    def truths(self, rows: Array) -> Array:
        assert self.policy is not None
        return self._mask(rows["outcome"])[:, self.policy.columns].astype(np.int64)

    def sizes(self, rows: Array) -> Array:
        return np.asarray(np.bitwise_count(rows["set"]).sum(axis=1))

    def adapt(
        self, rows: Array, p_values: Floats | None, is_open: Bools, is_new: Bools, weights: Floats
    ) -> None:
        assert self.adapter is not None
        truth = np.ascontiguousarray(rows["outcome"])
        self.adapter.follow(rows, p_values, truth, is_open, is_new, weights * truth.any(axis=1))

    def adapted(self, result: RowResults, rows: Array) -> LabelSets:
        assert isinstance(result, LabelSets)
        return replace(result, mask=self._mask(rows["set"]))

    def _mask(self, bits: Array) -> Bools:
        return unpacked(bits, len(self._names))


def _confidence(proba: Array) -> Floats:
    """The mean probability of each label's likelier answer."""
    return np.asarray(np.maximum(proba, 1 - proba).mean(axis=1, dtype=np.float64))
