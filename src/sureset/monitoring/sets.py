"""Sets in the monitor: of classes, with their running estimates, or of a row's several labels."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import level
from sureset._base.errors import listing, require, suggestion, warn
from sureset._base.inputs import Array, Bools, Floats, require_within
from sureset._base.labels import Label, encode
from sureset._base.probabilities import class_columns
from sureset._base.rates import upper_bound
from sureset.certification.multilabel import MultilabelPolicy
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.label_sets import LabelSets
from sureset.conformal.multilabel import MultilabelCalibration
from sureset.conformal.regions import PredictorOutput, RowContext
from sureset.conformal.sets import PredictionSets
from sureset.conformal.shift.class_mix import (
    CELLS_PER_CLASS,
    BatchCounts,
    PredictionCells,
    preference_of,
)
from sureset.evaluation.outcomes import read_label_sets, refuse_slips
from sureset.evaluation.sets import SetCounts
from sureset.evaluation.singletons import (
    PosteriorError,
    SingletonError,
    posterior_from,
    singleton_error_from,
)
from sureset.monitoring.adaptation import TURN_FIELDS, LevelTracker
from sureset.monitoring.detectors import Trials, Watch
from sureset.monitoring.events import AnsweredRows, Events, Outcomes, RowResults, given_labels
from sureset.monitoring.memory import Field
from sureset.monitoring.state import Identity
from sureset.monitoring.watches import DriftWatch, PoolCoverageWatch
from sureset.scores.residuals import Forecast

# Out of fold or bag, confidence comes from other models than the one in use.
_CONFIDENCE_SLACK = 0.05
_LEVELS = np.linspace(0, 1, 201)[1:-1]


class SetEvents(Events):
    """A record holds its row's `set`, with a bit for each of the `_names`."""

    adapter: LevelTracker | None
    _names: tuple[Label, ...]

    def _lay_out_sets(self, fields: list[Field], coverage: Watch, strata: int) -> None:
        settings = self.settings
        if settings.adapt:
            self.adapter = LevelTracker(strata, settings.alpha, settings.step)
        self.lay_out(fields + TURN_FIELDS if settings.adapt else fields, coverage)

    def adapted(self, result: RowResults, rows: Array) -> RowResults:
        assert isinstance(result, PredictionSets | LabelSets)
        return replace(result, mask=self._mask(rows["set"]))

    def _mask(self, bits: Array) -> Bools:
        return np.unpackbits(bits, axis=1, count=len(self._names), bitorder="little").view(np.bool_)


class ClassEvents(SetEvents):
    inputs = ("strata", "features")
    bits_per_label = 1
    calibration: Calibration | CrossCalibration

    def prepare(self) -> None:
        self._pooled = whole = pooled(self.calibration)
        self._names, self.is_smooth = whole.class_names, whole.smooth
        self._columns: dict[object, int] = {name: at for at, name in enumerate(self._names)}
        require(
            self.policy is None or getattr(self.policy, "class_names", None) == self._names,
            "policy must be what sureset.certify returned, for the calibration's classes.",
        )
        preference = preference_of(whole)
        slack = 0.0 if whole.method == "split" else _CONFIDENCE_SLACK
        self.drift = DriftWatch(preference.max(1), preference.argmax(1), self._names, slack=slack)
        self._coverage = PoolCoverageWatch(whole, self.settings.alpha)
        fields: list[Field] = [("outcome", np.int32), ("cell", np.int32), ("size", np.int32)]
        fields += [("set", np.uint8, ((len(self._names) + 7) // 8,))]
        limits = self._coverage.limits(self.risk / 2)
        watch = Watch(limits, self.risk / 2, self._coverage.describe)
        self._lay_out_sets(fields, watch, len(self.stratum_names) + 1)

    def identity(self) -> Identity:
        whole = self._pooled
        described = whole.class_names, whole.stratum_names, whole.method, bool(whole.smooth)
        return described, [whole.labels, whole.scores, whole.strata, whole.sharing]

    def row_count(self, output: PredictorOutput) -> int:
        assert not isinstance(output, Forecast)
        is_by_fold = self._pooled is not self.calibration and len(output)
        return len(class_columns(output[0] if is_by_fold else output, self._names))

    def regions(self, output: PredictorOutput, context: RowContext) -> AnsweredRows:
        sets = self.calibration._regions(output, self.settings.alpha, context)
        rows = np.zeros(len(sets), self.record)
        rows["stratum"] = 0 if sets.strata is None else sets.strata
        rows["cell"] = cells = PredictionCells.of(self._pooled).place(sets.preference)
        rows["set"], rows["size"] = _packed(sets.mask), sets.sizes
        top = cells // CELLS_PER_CLASS
        confidence = sets.preference[np.arange(len(top)), top].astype(np.float64)
        p_values = self.calibration._p_values(output, context) if self.adapter else None
        return AnsweredRows(sets, rows, sets.preference, confidence, top, p_values)

    def outcomes(self, y: ArrayLike) -> Outcomes:
        if np.isscalar(y) and y in self._columns:  # Arrow would take longer than the whole update
            return np.array([self._columns[y]], np.int32), np.array([True])
        column, has_label = given_labels(y)
        given, unknown = encode(column, self._names, "y")
        if unknown:
            refuse_slips(unknown, self._names, has_known=bool(given.max() >= 0))
            warn(
                f"The label {listing(unknown)} is not one of the classes, so its rows count as "
                f"wrong.{suggestion(unknown[0], self._names)} For a row without a label, pass None."
            )
        labels = np.zeros(len(has_label), np.int32)
        labels[has_label] = given
        return labels, has_label

    def misses(self, rows: Array) -> Array:
        labels = rows["outcome"]
        is_held = rows["set"][np.arange(len(rows)), labels >> 3] >> (labels & 7) & 1
        return np.asarray((labels < 0) | (is_held == 0))

    def coverage_trials(self, rows: Array) -> Trials:
        return self._coverage.counters(rows["stratum"], rows["outcome"]), rows["missed"].repeat(2)

    def truths(self, rows: Array) -> Array:
        return np.asarray(rows["outcome"][:, None])

    def sizes(self, rows: Array) -> Array:
        return np.asarray(rows["size"])

    def is_lone(self, rows: Array) -> Bools:
        return np.asarray(rows["size"] == 1)

    def adapt(
        self, rows: Array, p_values: Floats | None, is_open: Bools, is_new: Bools, weights: Floats
    ) -> None:
        assert self.adapter is not None
        labels, truth = rows["outcome"], np.zeros(rows["set"].shape, np.uint8)
        truth[np.arange(len(rows)), labels >> 3] = (labels >= 0) << (labels & 7)
        self.adapter.follow(rows, p_values, truth, is_open, is_new, weights)
        rows["size"] = np.bitwise_count(rows["set"]).sum(axis=1)

    def estimates(self, recent: Array) -> tuple[PosteriorError, SingletonError | None]:
        alpha = self.settings.alpha
        promise, mask = self._pooled._promise(alpha), self._mask(recent["set"])
        posterior = posterior_from(SetCounts.of(PredictionSets(mask, promise, mask)), promise)
        if self.adapter:  # the calibration rows say nothing of sets at a moving level
            return posterior, None
        counts = BatchCounts(PredictionCells.of(self._pooled).count(recent["cell"]))
        return posterior, singleton_error_from(self._pooled, alpha, counts)

    def check(self, rows: Array) -> None:
        super().check(rows)
        require_within(rows["outcome"], "outcome", -1, len(self._names) - 1)
        require_within(rows["cell"], "cell", 0, len(self._names) * CELLS_PER_CLASS - 1)


class LabelEvents(SetEvents):
    """A set misses the share of its row's true labels that it lacks. A row with none is no trial.

    The coverage watch has a counter for each stratum's sets, and then those of each label.
    """

    bits_per_label = 36  # four bits and a decision
    policy: MultilabelPolicy | None
    calibration: MultilabelCalibration

    def prepare(self) -> None:
        calibration, policy, alpha = self.calibration, self.policy, self.settings.alpha
        self._names = calibration.label_names
        require(
            policy is None or getattr(policy.calibration, "label_names", None) == self._names,
            "policy must be what sureset.certify returned, for the calibration's labels.",
        )
        by_label = calibration.calibrations
        proba = np.column_stack([np.asarray(label.proba)[:, 1] for label in by_label])
        self.drift = DriftWatch(_confidence(proba), proba.argmax(axis=1), self._names)
        self._pools = [PoolCoverageWatch(label, alpha) for label in by_label]
        self._firsts = np.cumsum([len(self.stratum_names) + 1, *map(len, self._pools)])

        risk = self.risk / 2 / (len(by_label) + 1)
        rows = calibration._promise(alpha).stratum_rows[: self._firsts[0]]
        limits = [pools.limits(risk) for pools in self._pools]
        limits.insert(0, upper_bound(alpha * (rows + 1), rows, risk / len(rows)))
        bits = ((len(by_label) + 7) // 8,)
        parts = "outcome", "set", "may_be_no", "may_be_yes"
        self._levels = np.union1d(_LEVELS, [alpha])
        watch = Watch(np.concatenate(limits), self.risk / 2, self._describe)
        self._lay_out_sets([(name, np.uint8, bits) for name in parts], watch, len(rows))

    def _describe(self, at: int) -> tuple[str, Label | None]:
        if at < self._firsts[0]:
            where = f" in the stratum {self.stratum_names[at]!r}" if self.stratum_names else ""
            missed = level(self.settings.alpha)
            return f"the sets miss over {missed} of the true labels{where}", None
        column = int(np.searchsorted(self._firsts, at, "right")) - 1
        finding, _ = self._pools[column].describe(at - self._firsts[column])
        return f"for the label {self._names[column]!r}, {finding}", self._names[column]

    def identity(self) -> Identity:
        described = self._names, tuple(self.policy.label_names if self.policy else ())
        by_label = self.calibration.calibrations
        return described, [part for label in by_label for part in (label.labels, label.scores)]

    def regions(self, output: PredictorOutput, context: RowContext) -> AnsweredRows:
        assert not isinstance(output, Forecast)
        sets = self.calibration._regions(output, self.settings.alpha, context)
        rows, proba = np.zeros(len(sets), self.record), sets.preference
        rows["set"], rows["stratum"] = _packed(sets.mask), sets.strata
        by_label = self.calibration.predict(output, sets.alpha, strata=context.strata)._parts_of(
            PredictionSets
        )
        for column, name in enumerate(("may_be_no", "may_be_yes")):
            rows[name] = _packed(np.column_stack([label.mask[:, column] for label in by_label]))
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
        truth[has_labels] = read_label_sets(given, self._names)[:, : len(self._names)]
        return _packed(truth), has_labels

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


def _confidence(proba: Array) -> Floats:
    """The mean probability of each label's likelier answer."""
    return np.asarray(np.maximum(proba, 1 - proba).mean(axis=1, dtype=np.float64))


def _packed(mask: Bools) -> Array:
    """Padded to whole bytes first, since NumPy is slow to pack many short rows."""
    padded = np.zeros((len(mask), -(-mask.shape[1] // 8), 8), np.bool_)
    padded.reshape(len(mask), padded.shape[1] * 8)[:, : mask.shape[1]] = mask
    return np.packbits(padded, bitorder="little").reshape(padded.shape[:2])
