"""Classes in the monitor: prediction sets, their coverage pool by pool, and running estimates."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sureset._base.display import level
from sureset._base.errors import listing, require, suggestion, warn
from sureset._base.inputs import Array, Bools, Floats, Ints, require_within
from sureset._base.labels import Label, encode
from sureset._base.probabilities import class_columns
from sureset._base.rates import upper_bound
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import pooled
from sureset.conformal.pools import EVERYONE
from sureset.conformal.sets import PredictionSets
from sureset.conformal.shift.class_mix import CELLS_PER_CLASS, BatchCounts, Cells, preference_of
from sureset.evaluation.sets import SetCounts
from sureset.evaluation.singletons import posterior_from, singleton_error_from
from sureset.monitoring.adaptation import TURN_FIELDS, Level
from sureset.monitoring.drift import Drift
from sureset.monitoring.events import (
    Answered,
    Events,
    decision_inputs,
    given_labels,
    packed,
    unpacked,
)
from sureset.monitoring.ledger import Trials, Watch
from sureset.monitoring.rules import RuleWatch, decided_by
from sureset.monitoring.state import Settings

# Out of fold or bag, confidence comes from other models than the one in use.
_CONFIDENCE_SLACK = 0.05


class PoolCoverage:
    """A counter for each pool that has a promise of its own, and a last one for all rows."""

    def __init__(self, calibration: Calibration, alpha: float) -> None:
        self._calibration, self._promise = calibration, calibration.promise(alpha)
        promise, sizes = self._promise, self._promise.ranks.sizes
        pool_of, is_promised = promise.pools.pool_of, np.zeros(len(sizes), np.bool_)
        # A class that borrows the overall threshold has no promise of its own.
        is_promised[pool_of[:-1][(promise.pools.sharing != EVERYONE) | (not promise.by_class)]] = (
            True
        )
        self._pools = np.flatnonzero(is_promised & (promise.pool_ranks <= sizes))
        counter_of = np.full(len(sizes), -1)
        counter_of[self._pools] = np.arange(len(self._pools))
        self._counter_of = counter_of[pool_of]

    def __len__(self) -> int:
        return len(self._pools) + 1

    def limits(self, risk: float) -> Floats:
        """The miss rates that a sound calibration exceeds with probability `risk` at most."""
        own, promise = self._calibration, self._promise
        sizes, ranks = promise.ranks.sizes[self._pools], promise.pool_ranks[self._pools]
        # The miss rate is Beta(n + 1 - k, k) at worst. Smoothing can cost one more rank.
        above = sizes - ranks + promise.smooth
        # Over all rows, each threshold but one adds the row that sets it to those above.
        thresholds = len(np.unique(promise.pools.pool_of[:-1][np.isfinite(promise.limits[:-1])]))
        missed = int(np.count_nonzero(own.scores > promise.limits[own.strata, own.labels]))
        in_all = max(
            missed + thresholds * (1 + promise.smooth) - 1, promise.alpha * len(own.labels)
        )
        counts, rows = np.append(above, in_all), np.append(sizes, len(own.labels))
        limits = upper_bound(counts, rows, risk / len(self))
        if not (promise.by_class or promise.stratum_names):
            limits[-1] = 1  # the one pool is all rows already
        return np.asarray(limits)

    def counters(self, strata: Array, labels: Array) -> Ints:
        """Each row's pool, and all rows. A label that is no class is in no class's pool."""
        own = self._counter_of[strata, labels]
        own = np.where(labels < 0, -1, own) if self._promise.by_class else own
        return np.column_stack([own, np.full(len(own), len(self._pools))])

    def describe(self, at: int) -> tuple[str, Label | None]:
        promise = self._promise
        finding = f"coverage is below {level(1 - promise.alpha)}"
        if at == len(self._pools):
            return f"{finding} over all rows", None
        strata, columns = np.nonzero(self._counter_of == at)
        names = [promise.class_names[column] for column in columns]
        if promise.by_class:
            finding += f" for the class {listing(names)}"
        if promise.stratum_names:
            finding += f" in the stratum {promise.stratum_names[strata[0]]!r}"
        return finding, None if names[1:] else names[0]


class ClassEvents(Events):
    inputs = ("strata", "features")
    adapter: Level | None

    def __init__(self, calibration: Any, policy: Any, settings: Settings) -> None:
        super().__init__(calibration, policy, settings)
        self._own = own = pooled(calibration)
        self._names, self.stratum_names = own.class_names, own.stratum_names
        self._columns: dict[Any, int] = {name: at for at, name in enumerate(self._names)}
        require(
            policy is None or getattr(policy, "class_names", None) == self._names,
            "policy must be what sureset.certify returned, for the calibration's classes.",
        )
        preference, slack = preference_of(own), _CONFIDENCE_SLACK * (own.method != "split")
        self.drift = Drift(preference.max(1), preference.argmax(1), self._names, slack=slack)
        self.rules = RuleWatch([] if policy is None else [policy])
        self._coverage = PoolCoverage(own, settings.alpha)
        fields = [("outcome", np.int32), ("cell", np.int32), ("size", np.int32)]
        fields += [("set", np.uint8, ((len(self._names) + 7) // 8,))]  # type: ignore[list-item]
        if settings.adapt:
            self.adapter = Level(len(self.stratum_names) + 1, settings.alpha, settings.step)
        limits = self._coverage.limits(self.risk / 2)
        watch = Watch(limits, self.risk / 2, self._coverage.describe)
        self.prepare([*fields, *TURN_FIELDS * settings.adapt], watch)

    @classmethod
    def set_bits(cls, calibration: Any) -> int:
        return len(calibration.classes)

    def identity(self) -> tuple[tuple[Any, ...], list[Any]]:
        """States from every release hold a hash of just these, so they must never change."""
        own = self._own
        arrays = [own.labels, own.scores, own.strata, own.sharing]
        return (own.class_names, own.stratum_names, own.method, bool(own.smooth)), arrays

    def answer(
        self, output: Any, inputs: dict[str, Any], draw_ids: Callable[[int], Array]
    ) -> Answered:
        options = {name: inputs[name] for name in self.inputs if name in inputs}
        if self._own.smooth:
            first = output[0] if self._own is not self.calibration and len(output) else output
            count = len(class_columns(first, self._names))
            options |= {"seed": self.settings.seed, "row_ids": draw_ids(count)}
        sets = self.calibration.predict(output, self.settings.alpha, **options)
        rows = np.zeros(len(sets), self.record)
        rows["stratum"] = 0 if sets.strata is None else sets.strata
        rows["cell"] = cells = Cells.of(self._own).place(sets.preference)
        rows["set"], rows["size"] = packed(sets.mask), sets.sizes
        if self.policy is not None:
            decisions = self.policy.decide(sets, **decision_inputs(inputs))
            rows["decided"][:, 0] = decided_by(decisions)
        top = cells // CELLS_PER_CLASS
        confidence = sets.preference[np.arange(len(top)), top].astype(np.float64)
        p_values = self.calibration.p_values(output, **options) if self.adapter else None
        return Answered(sets, rows, sets.preference, confidence, top, p_values)

    def outcomes(self, y: Any) -> tuple[Array, Bools]:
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
        self, rows: Array, p_values: Any, is_open: Bools, is_new: Bools, weights: Floats
    ) -> None:
        assert self.adapter is not None
        labels, truth = rows["outcome"], np.zeros(rows["set"].shape, np.uint8)
        truth[np.arange(len(rows)), labels >> 3] = (labels >= 0) << (labels & 7)
        self.adapter.follow(rows, p_values, truth, is_open, is_new, weights)
        rows["size"] = np.bitwise_count(rows["set"]).sum(axis=1)

    def adapted(self, result: PredictionSets, rows: Array) -> PredictionSets:
        return replace(result, mask=unpacked(rows["set"], len(self._names)))

    def estimates(self, recent: Array) -> dict[str, Any]:
        alpha = self.settings.alpha
        promise, mask = self._own.promise(alpha), unpacked(recent["set"], len(self._names))
        posterior = posterior_from(SetCounts.of(PredictionSets(mask, promise, mask)), promise)
        if self.adapter:  # the calibration rows say nothing of sets at a moving level
            return {"posterior": posterior}
        counts = BatchCounts(Cells.of(self._own).count(recent["cell"]))
        return {"posterior": posterior, "estimate": singleton_error_from(self._own, alpha, counts)}

    def check(self, rows: Array) -> None:
        super().check(rows)
        require_within(rows["outcome"], "outcome", -1, len(self._names) - 1)
        require_within(rows["cell"], "cell", 0, len(self._names) * CELLS_PER_CLASS - 1)
