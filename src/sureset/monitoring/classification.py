"""Classes in the monitor: prediction sets, their coverage pool by pool, and running estimates."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.errors import listing, require, suggestion, warn
from sureset._base.inputs import Array, Bools, Floats, require_within
from sureset._base.labels import encode
from sureset._base.probabilities import class_columns
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.regions import PredictorOutput, RowContext
from sureset.conformal.sets import PredictionSets
from sureset.conformal.shift.class_mix import CELLS_PER_CLASS, BatchCounts, Cells, preference_of
from sureset.evaluation.sets import SetCounts
from sureset.evaluation.singletons import (
    PosteriorError,
    SingletonError,
    posterior_from,
    singleton_error_from,
)
from sureset.monitoring.adaptation import TURN_FIELDS, LevelTracker
from sureset.monitoring.detectors import Trials, Watch
from sureset.monitoring.events import (
    AnsweredRows,
    AnyPolicy,
    Events,
    Outcomes,
    RowResults,
    given_labels,
    packed,
    unpacked,
)
from sureset.monitoring.memory import Field
from sureset.monitoring.state import Identity, MonitorSettings
from sureset.monitoring.watches import DriftWatch, PoolCoverageWatch
from sureset.scores.residuals import Forecast

# Out of fold or bag, confidence comes from other models than the one in use.
_CONFIDENCE_SLACK = 0.05


class ClassEvents(Events):
    inputs = ("strata", "features")
    bits_per_label = 1
    calibration: Calibration | CrossCalibration
    adapter: LevelTracker | None

    def __init__(
        self,
        calibration: Calibration | CrossCalibration,
        policy: AnyPolicy | None,
        settings: MonitorSettings,
    ) -> None:
        self._pooled = whole = pooled(calibration)
        self._names, self.is_smooth = whole.class_names, whole.smooth
        self._columns: dict[object, int] = {name: at for at, name in enumerate(self._names)}
        require(
            policy is None or getattr(policy, "class_names", None) == self._names,
            "policy must be what sureset.certify returned, for the calibration's classes.",
        )
        super().__init__(calibration, policy, settings)
        preference = preference_of(whole)
        slack = 0.0 if whole.method == "split" else _CONFIDENCE_SLACK
        self.drift = DriftWatch(preference.max(1), preference.argmax(1), self._names, slack=slack)
        self._coverage = PoolCoverageWatch(whole, settings.alpha)
        fields: list[Field] = [("outcome", np.int32), ("cell", np.int32), ("size", np.int32)]
        fields += [("set", np.uint8, ((len(self._names) + 7) // 8,))]
        if settings.adapt:
            fields += TURN_FIELDS
            self.adapter = LevelTracker(len(self.stratum_names) + 1, settings.alpha, settings.step)
        limits = self._coverage.limits(self.risk / 2)
        watch = Watch(limits, self.risk / 2, self._coverage.describe)
        self.prepare(fields, watch)

    def identity(self) -> Identity:
        whole = self._pooled
        described = whole.class_names, whole.stratum_names, whole.method, bool(whole.smooth)
        return described, [whole.labels, whole.scores, whole.strata, whole.sharing]

    def row_count(self, output: PredictorOutput) -> int:
        assert not isinstance(output, Forecast)
        is_by_fold = self._pooled is not self.calibration and len(output)
        return len(class_columns(output[0] if is_by_fold else output, self._names))

    def answer(
        self, output: PredictorOutput, context: RowContext, eligible: ArrayLike | None
    ) -> AnsweredRows:
        sets = self.calibration._regions(output, self.settings.alpha, context)
        rows = np.zeros(len(sets), self.record)
        rows["stratum"] = 0 if sets.strata is None else sets.strata
        rows["cell"] = cells = Cells.of(self._pooled).place(sets.preference)
        rows["set"], rows["size"] = packed(sets.mask), sets.sizes
        self.decide(rows, sets, context, eligible)
        top = cells // CELLS_PER_CLASS
        confidence = sets.preference[np.arange(len(top)), top].astype(np.float64)
        p_values = self._p_values(output, context) if self.adapter else None
        return AnsweredRows(sets, rows, sets.preference, confidence, top, p_values)

    def _p_values(self, output: PredictorOutput, context: RowContext) -> Floats:
        options = {"strata": context.strata, "seed": context.seed, "row_ids": context.ids}
        if context.features is not None and isinstance(self.calibration, Calibration):
            options["features"] = context.features  # type: ignore[assignment]
        return self.calibration.p_values(output, **options)  # type: ignore[arg-type]

    def outcomes(self, y: ArrayLike) -> Outcomes:
        if np.isscalar(y) and y in self._columns:  # Arrow would take longer than the whole update
            return np.array([self._columns[y]], np.int32), np.array([True])
        column, has_label = given_labels(y)
        given, unknown = encode(column, self._names, "y")
        if unknown:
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

    def adapted(self, result: RowResults, rows: Array) -> PredictionSets:
        assert isinstance(result, PredictionSets)
        return replace(result, mask=unpacked(rows["set"], len(self._names)))

    def estimates(self, recent: Array) -> tuple[PosteriorError, SingletonError | None]:
        alpha = self.settings.alpha
        promise, mask = self._pooled.promise(alpha), unpacked(recent["set"], len(self._names))
        posterior = posterior_from(SetCounts.of(PredictionSets(mask, promise, mask)), promise)
        if self.adapter:  # the calibration rows say nothing of sets at a moving level
            return posterior, None
        counts = BatchCounts(Cells.of(self._pooled).count(recent["cell"]))
        return posterior, singleton_error_from(self._pooled, alpha, counts)

    def check(self, rows: Array) -> None:
        super().check(rows)
        require_within(rows["outcome"], "outcome", -1, len(self._names) - 1)
        require_within(rows["cell"], "cell", 0, len(self._names) * CELLS_PER_CLASS - 1)
