"""What a stream's counts come to: its alarms, its observed rates and its course."""

from dataclasses import replace

import numpy as np

from sureset._base.display import level
from sureset._base.inputs import Array, Floats
from sureset._base.rates import Rate, SampleCount, ratio, ratios, upper_bound
from sureset.monitoring.adaptation import LevelTracker
from sureset.monitoring.detectors import HITS, LAYERS, TRIALS
from sureset.monitoring.events import LABEL_NOT_KEPT, LABELLED, SET_ASIDE
from sureset.monitoring.status import (
    COVERAGE,
    DRIFT,
    ERROR,
    MISSED,
    AcceptedError,
    Alarm,
    History,
    LatestBatch,
    MonitorStatus,
)
from sureset.monitoring.stream import ERRORS, LABELS, LONE_MISSES, MISSES, SIZES, StreamRecorder

_MOST_BY_CHANCE = 2.0  # standard errors
_COUNTED = (LABELLED, LABEL_NOT_KEPT)


class Assessment:
    """A reading of the counts as they now stand. It changes none of them."""

    def __init__(self, stream: StreamRecorder) -> None:
        self._stream, self._totals, self._raised = stream, stream.totals, stream.raised()
        self._events, self._rules = stream.events, stream.events.rules

    def alarms(self) -> tuple[Alarm, ...]:
        """Earliest first. Detectors that mean the same give one alarm."""
        raised = (
            (int(rows[at]), kind, at)
            for kind, rows in self._raised.items()
            for at in np.flatnonzero(rows).tolist()
        )
        found: dict[str, Alarm] = {}
        for row, kind, at in sorted(raised, key=lambda alarm: alarm[0]):
            finding, label = self._events.watches[kind].describe(at)
            found.setdefault(finding, Alarm(kind, row, finding, label))
        return tuple(found.values())

    def status(self) -> MonitorStatus:
        events, rules, totals, window = self._events, self._rules, self._totals, self._stream.window
        settings, adapter = events.settings, events.adapter
        tallies = self._stream.history.counts.sum(axis=0).transpose(1, 2, 0)
        states = window.column("labelled")
        labelled = window.numbers()[np.isin(states, _COUNTED)]
        first = int(labelled[-settings.recent]) if len(labelled) >= settings.recent else 1
        recent_coverage = self._observed(window[window.numbers(first)])[0]
        batch = self._stream.detectors.latest_labelled(totals.rows)
        batch_rows = window[window.numbers(batch.start, batch.stop)]
        alarms, recent = self.alarms(), window.latest(settings.recent)
        # Adapting can't cover a label that is no class, and lags behind labels that come late.
        if adapter and self._is_far_below(recent_coverage):
            finding = (
                f"recent coverage is far below {level(1 - settings.alpha)}, although it adapts"
            )
            alarms += (Alarm(COVERAGE, totals.rows, finding),)
        # Only labels that are still arriving steer, and they mend no certificate.
        is_steered = bool(
            adapter
            and events.policy is None
            and adapter.is_fed(recent)
            and all(alarm.kind == DRIFT for alarm in alarms)
        )
        misses, pool = tallies[MISSES], len(rules.names)
        automated = error = None
        if rules.count:
            automated = Rate.of(tallies[LABELS, TRIALS, 1], totals.rows)
            error = self._rate(tallies[ERRORS], is_weighted=rules.count > 1)
        posterior, estimate = events.estimates(recent) if totals.rows else (None, None)
        return MonitorStatus(
            alarm=bool(alarms),
            holds=not alarms or is_steered,
            alarms=alarms,
            false_alarm=settings.false_alarm,
            rows=totals.rows,
            labelled=totals.labelled,
            repeats=totals.repeats,
            reused_ids=totals.reused_ids,
            corrected=totals.corrected,
            lost_labels=totals.lost_labels,
            set_aside=int(np.count_nonzero(states == SET_ASIDE)),
            window=settings.window,
            alpha=settings.alpha,
            adapts=settings.adapt,
            level=adapter.level if isinstance(adapter, LevelTracker) else settings.alpha,
            coverage=self._rate(np.array([misses[TRIALS], misses[TRIALS] - misses[HITS]])),
            recent_coverage=recent_coverage,
            mean_size=ratio(*tallies[SIZES].sum(axis=1)[::-1]),
            singleton_error=self._rate(tallies[LONE_MISSES]),
            automated=automated,
            error=error,
            by_predicted={
                rules.names[at]: self._beside_limit(ERROR, at) for at in rules.acceptable
            },
            accepted=self._beside_limit(ERROR, pool) if rules.promises[ERROR][pool] else None,
            by_promise=self._by_title(ERROR, pool + 1),
            missed=self._by_title(MISSED, 0),
            latest=LatestBatch(len(batch_rows), *self._observed(batch_rows)),
            history=self._history(alarms),
            _noun=events.noun,
            posterior=posterior,
            estimate=estimate,
        )

    def _beside_limit(self, kind: str, at: int) -> AcceptedError:
        """What the labels show of one of the rule's limits."""
        promise, counts = self._rules.promises[kind][at], self._stream.detectors.totals(kind, at)
        rate = self._rate(counts, is_weighted=self._events.watches[kind].spans_layers)
        return AcceptedError(
            promise.limit if promise else np.nan, rate, bool(self._raised[kind][at])
        )

    def _by_title(self, kind: str, first: int) -> dict[str, AcceptedError]:
        promises = enumerate(self._rules.promises.get(kind, [])[first:], first)
        return {
            self._rules.title(promise): self._beside_limit(kind, at)
            for at, promise in promises
            if promise
        }

    def _history(self, alarms: tuple[Alarm, ...]) -> History:
        periods, rows = self._stream.history, self._totals.rows
        counts = (periods.counts if rows else periods.counts[:0]).transpose(0, 2, 3, 1)

        def share(at: int, *, is_weighted: bool) -> Floats:
            if not is_weighted:
                return np.asarray(ratios(counts[:, at, HITS].sum(1), counts[:, at, TRIALS].sum(1)))
            each = (
                [_weighted(part, stretch[LABELS]) for part in stretch[at]] for stretch in counts
            )
            return np.array([ratios(hits, trials) for trials, hits in each], np.float64)

        by_layer = counts[:, LABELS, TRIALS]
        limits = [promise.limit for promise in self._rules.promises[ERROR] if promise]
        return History(
            ends=np.append(periods.starts[1:], rows)[: len(counts)],
            labelled=counts[:, LABELS, HITS].sum(axis=1).astype(np.int64),
            coverage=1 - share(MISSES, is_weighted=True),
            error=share(ERRORS, is_weighted=self._rules.count != 1),
            automated=ratios(by_layer[:, 1], by_layer.sum(axis=1)),
            size=share(SIZES, is_weighted=False),
            alpha=self._events.settings.alpha if self._events.noun else None,
            max_error=max(limits, default=None),
            alarm_rows=tuple(sorted({alarm.row for alarm in alarms})),
        )

    def _is_far_below(self, coverage: Rate) -> bool:
        """Whether over twice the promised share is missed. The risk is spread over all lengths."""
        rows = max(coverage.rows, 1)
        highest = upper_bound(coverage.value * rows, rows, self._events.risk / rows / (rows + 1))
        return bool(np.maximum(highest, coverage.high) < 1 - 2 * self._events.settings.alpha)

    def _observed(self, rows: Array) -> tuple[Rate, Rate | None]:
        """The coverage of some remembered rows, and the error of their decisions."""
        layers = self._events.layers(rows)

        def by_layer(*values: Array | None) -> Floats:
            return np.array([np.bincount(layers, value, LAYERS) for value in values], np.float64)

        is_trial = np.isin(rows["labelled"], _COUNTED)
        among = by_layer(None, is_trial)
        is_trial &= ~np.isnan(rows["missed"])
        covered = by_layer(is_trial, np.where(is_trial, 1 - rows["missed"], 0))
        coverage = self._rate(covered, among=among)
        if not self._rules.count:
            return coverage, None
        is_checked = (rows["decided"] >= 0) & (rows["labelled"] == LABELLED)[:, None]
        is_wrong = is_checked & (rows["decided"] != self._events.truths(rows))
        counts = by_layer(is_checked.sum(axis=1), is_wrong.sum(axis=1))
        return coverage, self._rate(counts, is_weighted=self._rules.count > 1, among=among)

    def _rate(
        self, counts: Floats, *, is_weighted: bool = True, among: Floats | None = None
    ) -> Rate:
        """From trials and hits, `among` some rows and their labels, all by layer.

        With groups, the interval is that of a sample so many times smaller.
        """
        rows_and_labels = self._stream.detectors.rows_and_labels() if among is None else among
        if not is_weighted:
            rows_and_labels = rows_and_labels[[HITS, HITS]]
        # Sums of fractions leave crumbs behind when a label is corrected.
        trials = counts[TRIALS].round(6)
        hits = counts[HITS].clip(0, trials)

        def scaled(share: float) -> Rate:
            return Rate.of(*(_weighted(part * share, rows_and_labels) for part in (hits, trials)))

        whole = scaled(1.0)
        if self._totals.largest_group == 1:
            return whole
        wide = scaled(1 / self._totals.largest_group)
        return replace(whole, low=wide.low, high=wide.high)


def _weighted(counts: Floats, rows_and_labels: Floats) -> SampleCount:
    """Counts by layer, which stand for all the layer's rows if labels favour one beyond chance."""
    rows, labelled = rows_and_labels
    share = labelled.sum() / max(rows.sum(), 1)
    variance = share * (1 - share) * rows.prod() / max(rows.sum(), 1)
    is_even = (labelled[0] - share * rows[0]) ** 2 <= _MOST_BY_CHANCE**2 * variance
    return SampleCount(counts[..., None], labelled if is_even else rows, labelled)
