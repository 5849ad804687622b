"""The monitor: rows in, sets out, and a watch on the promise."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from sureset.certification.policy import Policy
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.sets import PredictionSets
from sureset.errors import require, warn
from sureset.evaluation.sets import SetCounts
from sureset.evaluation.singletons import (
    PosteriorError,
    SingletonError,
    posterior_from,
    singleton_error_from,
)
from sureset.inputs.arrays import Array, Bools, require_same_length
from sureset.inputs.options import check_count
from sureset.inputs.probabilities import class_columns
from sureset.monitoring import memory
from sureset.monitoring.arrivals import (
    Batches,
    content_key,
    listed,
    named_key,
    read_ids,
    read_labels,
    scrambled,
)
from sureset.monitoring.drift import DriftWatch
from sureset.monitoring.memory import Arrivals, Memory
from sureset.monitoring.outcomes import CoverageWatch, ErrorWatch
from sureset.monitoring.state import (
    MOST_SET_BITS,
    MonitorState,
    Settings,
    Totals,
    fingerprint,
)
from sureset.monitoring.status import DRIFT, Alarm, MonitorStatus
from sureset.shift.cells import CELLS_PER_CLASS, Cells
from sureset.shift.class_mix import BatchCounts
from sureset.stats import Rate

_WINDOW, _SET_BITS = 250_000, 2**28
_NO_P_VALUES = np.empty((0, 0))


class Monitor:
    """Watches rows that arrive singly or in batches, with labels late or never.

    `cal` is a calibration, or a policy, whose accepted rows are then watched too. While nothing
    changes, the chance of ever raising an alarm is at most `false_alarm`, however long the stream.
    With `adapt`, each label moves the level by up to `step` so as to hold coverage (Gibbs and
    Candes, arXiv:2106.00170). The latest `window` rows can be recognised and labelled late:
    250,000 by default, and fewer beyond 1,000 classes. Estimates are for the `recent` rows.
    `seed` is for a smoothed calibration's draws, and defaults to its own.
    """

    def __init__(
        self,
        cal: Calibration | CrossCalibration | Policy,
        *,
        alpha: float = 0.1,
        policy: Policy | None = None,
        false_alarm: float = 0.01,
        adapt: bool = False,
        step: float = 0.005,
        window: int | None = None,
        recent: int = 5_000,
        seed: int | None = None,
    ) -> None:
        if isinstance(cal, Policy):
            require(policy is None or policy is cal, "Pass one policy, not two.")
            policy = cal
            cal = policy.calibration
        self.calibration, self.policy, self._rows = cal, policy, pooled(cal)
        names = self._rows.class_names
        require(
            policy is None or (isinstance(policy, Policy) and policy.class_names == names),
            "policy must be what sureset.certify returned, for the calibration's classes.",
        )
        window = min(_WINDOW, _SET_BITS // len(names)) if window is None else window
        seed = self._rows.seed if seed is None else seed
        self.settings = chosen = Settings(alpha, false_alarm, adapt, step, window, recent, seed)
        require(
            chosen.window * len(names) <= MOST_SET_BITS,
            f"With {len(names):,} classes, window must be at most {MOST_SET_BITS // len(names):,}.",
        )
        self._fingerprint = fingerprint(self._rows, policy)
        self._memory = Memory(chosen.window, len(names), chosen.alpha)
        self._totals, self._batches = Totals(), Batches()
        # Under a policy, reviewed rows get most labels, and their coverage was never promised.
        watches_coverage = policy is None and not adapt
        risk = chosen.false_alarm / 2
        self._drift, self._errors = DriftWatch(self._rows, risk), ErrorWatch(policy, risk)
        self._misses = CoverageWatch(self._rows.promise(alpha), risk, is_on=watches_coverage)

    def update(
        self,
        proba: Any,
        y: Any = None,
        *,
        row_ids: Any = None,
        eligible: Any = None,
        strata: Any = None,
        features: Any = None,
        batch_key: int | str | None = None,
        batch_start: int = 0,
    ) -> PredictionSets:
        """Feed one row or many, and get their sets. `y` is None or NaN for a row with no label.

        A row that is fed again counts once, but a new label for it is taken. Rows are known by
        their `row_ids`; or by a `batch_key` and their place in that batch, where a chunk begins
        at `batch_start`; or else, in a batch of at least 32 distinct rows, by its content.
        """
        require(
            eligible is None or self.policy is not None,
            "eligible= was given, but the monitor has no policy.",
        )
        start = check_count(batch_start, "batch_start", least=0)
        require(batch_key is not None or not start, "batch_start needs a batch_key.")
        key = None if batch_key is None else named_key(batch_key)
        first = proba[0] if self._rows is not self.calibration and len(proba) else proba
        rows = len(class_columns(first, self._rows.class_names))
        ids = None if row_ids is None else read_ids(row_ids)
        labels = np.full(rows, memory.NO_LABEL)
        labels = labels if y is None else read_labels(y, self._rows.class_names)
        require_same_length(rows, "proba", y=labels, row_ids=ids)
        places = np.arange(start, start + rows, dtype=np.uint64)
        if ids is None and key is not None:
            ids = scrambled(places, np.uint64(key))

        options = {"strata": strata} | ({} if features is None else {"features": features})
        if self._rows.smooth:
            drawn_by = places + np.uint64(self._totals.rows) if ids is None else ids
            options |= {"seed": self.settings.seed, "row_ids": drawn_by}
        sets = self.calibration.predict(proba, self.settings.alpha, **options)
        adapts = self.settings.adapt
        p_values = self.calibration.p_values(proba, **options) if adapts else _NO_P_VALUES
        facts = self._facts(sets, eligible)

        if ids is not None:
            ids = scrambled(ids, np.uint64(0))
        elif (key := content_key(sets.preference)) is not None:
            ids = scrambled(places, np.uint64(key))
        else:
            ids = np.full(rows, memory.NO_ID, np.uint64)
        known = 0 if key is None else self._batches.advance(key, start, rows)
        before, top = self._totals.rows, facts[:, memory.CELL] // CELLS_PER_CLASS
        mask = np.require(sets.mask, requirements=["C", "W"])
        is_new = self._take(Arrivals(ids, labels, facts, mask, p_values, known))
        self._drift.observe(sets.preference, top, is_new, before)
        return replace(sets, mask=mask)

    def label(self, row_ids: Any, y: Any) -> None:
        """Give labels to rows that were fed earlier with these ids. A row's first label stands."""
        ids, labels = read_ids(row_ids), read_labels(y, self._rows.class_names)
        require_same_length(len(ids), "row_ids", y=labels)
        facts, lost = np.empty((len(ids), memory.FACTS), np.int32), self._totals.lost_labels
        no_sets, ids = np.empty((0, 0), np.bool_), scrambled(ids, np.uint64(0))
        self._take(Arrivals(ids, labels, facts, no_sets, _NO_P_VALUES, known=len(ids)))
        if lost := self._totals.lost_labels - lost:
            warn(
                f"{lost:,} labels were not used: their ids are not among the latest "
                f"{self.settings.window:,} rows. Pass the same row_ids to update, or raise window."
            )

    def _facts(self, sets: PredictionSets, eligible: Any) -> Array:
        facts = np.empty((len(sets), memory.FACTS), np.int32)
        facts[:, memory.CELL] = Cells.of(self._rows).place(sets.preference)
        facts[:, memory.STRATUM] = 0 if sets.strata is None else sets.strata
        facts[:, memory.ACCEPTED_AS] = -1
        if self.policy is not None:
            decided = self.policy.decide(sets.preference, eligible=listed(eligible))
            facts[:, memory.ACCEPTED_AS] = np.where(decided.passed, decided.top_columns, -1)
        return facts

    def _take(self, arrivals: Arrivals) -> Bools:
        settings, old = self.settings, self._totals
        is_new, taken_at, lost = self._memory.take(
            arrivals, settings.alpha, settings.step * settings.adapt
        )
        taken = np.flatnonzero(taken_at)
        facts, labels = arrivals.facts.take(taken, axis=0), arrivals.labels[taken]
        for watch in (self._errors, self._misses) if len(taken) else ():
            watch.observe(facts, labels, taken_at[taken])
        missed, is_lone = facts[:, memory.MISSED] > 0, facts[:, memory.LONE] >= 0
        self._totals = Totals(
            rows=self._memory.rows,
            repeats=old.repeats + len(arrivals.mask) - (self._memory.rows - old.rows),
            labelled=self._memory.labelled,
            lost_labels=old.lost_labels + lost,
            missed=old.missed + int(missed.sum()),
            labelled_singletons=old.labelled_singletons + int(is_lone.sum()),
            wrong_singletons=old.wrong_singletons + int((missed & is_lone).sum()),
        )
        return is_new

    @property
    def alarms(self) -> tuple[Alarm, ...]:
        """The alarms so far, earliest first. Cheap enough to look at after every row."""
        drift = (Alarm(DRIFT, row, finding) for finding, row in self._drift.findings().items())
        found = (*drift, *self._errors.alarms(), *self._misses.alarms())
        return tuple(sorted(found, key=lambda alarm: alarm.row))

    def status(self) -> MonitorStatus:
        """Whether the promise still holds, with the running estimates."""
        settings, totals, alarms = self.settings, self._totals, self.alarms
        kept = self._memory.latest(settings.window)
        missed = kept.facts[:, memory.MISSED]
        missed = missed[missed >= 0][-settings.recent :]
        # Only labels that are still arriving steer the level, and they mend no certificate.
        is_fed = (kept.labels_before[-settings.recent :] < totals.labelled).any()
        is_steered = bool(settings.adapt and self.policy is None and is_fed)
        posterior, estimate = self._estimates() if totals.rows else (None, None)
        return MonitorStatus(
            alarm=bool(alarms),
            holds=not alarms or is_steered,
            alarms=alarms,
            false_alarm=settings.false_alarm,
            rows=totals.rows,
            labelled=totals.labelled,
            repeats=totals.repeats,
            lost_labels=totals.lost_labels,
            window=settings.window,
            alpha=settings.alpha,
            adapts=settings.adapt,
            level=self._memory.level,
            coverage=Rate.of(totals.labelled - totals.missed, totals.labelled),
            recent_coverage=Rate.of(len(missed) - missed.sum(), len(missed)),
            singleton_error=Rate.of(totals.wrong_singletons, totals.labelled_singletons),
            by_predicted=self._errors.by_predicted(),
            accepted=self._errors.together(),
            posterior=posterior,
            estimate=estimate,
        )

    def _estimates(self) -> tuple[PosteriorError, SingletonError | None]:
        recent, alpha = self._memory.latest(self.settings.recent), self.settings.alpha
        promise, classes = self._rows.promise(alpha), len(self._rows.class_names)
        mask = np.unpackbits(recent.sets, axis=1, count=classes, bitorder="little").view(np.bool_)
        posterior = posterior_from(SetCounts.of(PredictionSets(mask, promise, mask)), promise)
        if self.settings.adapt:  # the calibration rows say nothing of sets at a moving level
            return posterior, None
        counts = BatchCounts(Cells.of(self._rows).count(recent.facts[:, memory.CELL]))
        return posterior, singleton_error_from(self._rows, alpha, counts)

    @property
    def state(self) -> MonitorState:
        """A snapshot, which later updates don't change."""
        return MonitorState(
            self._fingerprint,
            self.settings,
            self._totals,
            self._memory.level,
            self._memory.latest(self.settings.window),
            *self._batches.arrays(),
            drift=self._drift.detectors.evidence.copy(),
            drift_pending=self._drift.pending.copy(),
            errors=self._errors.detectors.evidence.copy(),
            misses=self._misses.detectors.evidence.copy(),
        )

    @classmethod
    def resume(
        cls,
        state: MonitorState,
        cal: Calibration | CrossCalibration | Policy,
        policy: Policy | None = None,
    ) -> Self:
        """Carry on from a state, with the calibration and policy that it was made with."""
        require(
            isinstance(state, MonitorState),
            f"state must be a monitor's state, not a {type(state).__name__}.",
        )
        monitor = cls(cal, policy=policy, **vars(state.settings))
        require(
            monitor._fingerprint == state.fingerprint,
            "This state belongs to another model: its calibration or policy differs. Use that "
            "model, or start a new state for this one.",
        )
        totals, whole = state.totals, monitor._rows
        state.remembered.check(len(whole.class_names), len(whole.pools.pool_of))
        monitor._memory.restore(state.remembered, totals.rows, totals.labelled, state.level)
        monitor._totals, monitor._batches = totals, Batches(state.batch_keys, state.batch_rows)
        monitor._drift.restore(state.drift, state.drift_pending, totals.rows)
        monitor._errors.detectors.restore(state.errors)
        monitor._misses.detectors.restore(state.misses)
        return monitor

    def __repr__(self) -> str:
        return f"Monitor({self._totals.rows:,} rows, {len(self.alarms)} alarms)"
