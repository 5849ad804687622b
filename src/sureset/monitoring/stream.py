"""The monitor's books: which rows are new, what their labels add, and what it all comes to."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from sureset._base.display import level
from sureset._base.errors import InputError, require
from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset._base.rates import Rate, ratio, upper_bound
from sureset.monitoring import history
from sureset.monitoring.adaptation import Level
from sureset.monitoring.events import LABELLED, UNLABELLED, Answered, Events
from sureset.monitoring.history import ERRORS, LABELS, LONE_MISSES, MISSES, SIZES, History
from sureset.monitoring.ledger import HITS, LAYERS, TRIALS, Ledger, Periods
from sureset.monitoring.memory import NO_ID, Batches, Memory, is_repeated
from sureset.monitoring.state import MonitorState, Totals
from sureset.monitoring.status import (
    COVERAGE,
    DRIFT,
    ERROR,
    MISSED,
    AcceptedError,
    Alarm,
    LatestBatch,
    MonitorStatus,
)

Outcomes = tuple[Array, Bools]
"""Each row's outcome, and which rows have one."""

# A backlog never passes a multiple of this, since the history's stretches merge only at those.
_BACKLOG = 512


class AmbiguousId(InputError):
    """A late label's id names several rows. `row` is its place among the labels."""

    def __init__(self, row: int, name: str = "") -> None:
        super().__init__(
            f"The id {name} names several rows that are waiting for a label, so it is unclear "
            "which one is meant. Feed the whole rows again with their labels, or use ids that "
            "don't recur, such as the customer and the month together."
        )
        self.row = row

    def named(self, name: str) -> Self:
        return type(self)(self.row, name)


class Stream:
    """Every check comes before the first change, so a refused batch leaves no trace.

    A lone row with no id is answered at once, and then waits in a backlog to be counted with
    others. Whatever reads the counts catches up first, and finds what it would have found anyway.
    """

    def __init__(self, events: Events) -> None:
        self._events, self._settings, self._totals = events, events.settings, Totals()
        self._memory, self._batches = Memory(events.settings.window, events.record), Batches()
        self._ledger, self._history = Ledger(events.watches), Periods.empty(history.TALLIES)
        self._backlog: list[tuple[bytes, float, int | None]] = []
        self._always = np.ones(1, np.bool_)

    @property
    def rows(self) -> int:
        return self._totals.rows + len(self._backlog)

    @property
    def totals(self) -> Totals:
        self._catch_up()
        return self._totals

    def feed(
        self,
        answered: Answered,
        outcomes: Outcomes | None,
        key: int | None,
        start: int,
        *,
        is_anew: bool,
    ) -> Array:
        """Count a batch, or a chunk of one, and give each row's record.

        With `is_anew`, all its rows are new whatever their ids.
        """
        if self._can_wait(answered.rows):
            return self._put_off(answered, outcomes)
        events, rows, before = self._events, answered.rows, self.totals.rows
        known = 0 if key is None else self._batches.advance(key, start, len(rows))
        self._begin(continues=start > 0)
        rows["mark"] = events.drift.marks(answered.signal, answered.top)
        numbers, is_new, reused = self._numbered(rows, known, is_anew)
        added = int(np.count_nonzero(is_new))
        self._count(rows=added, repeats=len(rows) - added, reused_ids=reused)

        if added:
            by_layer = np.bincount(events.layers(rows)[is_new], minlength=LAYERS)
            top = None if answered.top is None else answered.top[is_new]
            self._ledger.extend(before, added, continues=start > 0)
            self._ledger.add_rows(by_layer, DRIFT, events.drift.hits(answered.signal[is_new], top))
            history.extend(self._history, before + added)
        rows = self._take(numbers, rows, outcomes, is_new, answered.p_values)
        if added and rows["group"][0]:
            groups = self._memory.latest(max(self._settings.recent, start + len(rows)))["group"]
            groups = np.append(groups[: max(len(groups) - added, 0)], rows["group"][is_new])
            largest = int(np.unique(groups[groups > 0], return_counts=True)[1].max())
            self._count(largest_group=max(largest - self._totals.largest_group, 0))
        return rows

    def _can_wait(self, rows: Array) -> bool:
        """Under a rule, a label's weight in adapting depends on the counts so far."""
        if len(rows) != 1 or (self._events.adapter and self._events.rules.count):
            return False
        has_room = (self.rows + 1) % _BACKLOG and len(self._backlog) < self._ledger.room
        return bool(has_room and rows["id"][0] == NO_ID and not rows["group"][0])

    def _put_off(self, answered: Answered, outcomes: Outcomes | None) -> Array:
        rows, top, weight = answered.rows, answered.top, 0.0
        if outcomes is not None and outcomes[1][0]:
            rows["outcome"], rows["labelled"], weight = outcomes[0], LABELLED, 1.0
        if self._events.adapter:
            weights = np.array([weight])
            self._events.adapt(rows, answered.p_values, self._always, self._always, weights)
        self._backlog.append((rows.tobytes(), answered.signal[0], None if top is None else top[0]))
        return rows

    def _catch_up(self) -> None:
        if not self._backlog:
            return
        (records, signals, tops), self._backlog = zip(*self._backlog, strict=True), []
        events, before = self._events, self._totals.rows
        rows = np.frombuffer(bytearray().join(records), events.record)
        signal, top = np.array(signals), None if tops[0] is None else np.array(tops)
        rows["mark"] = events.drift.marks(signal, top)
        numbers, layers = before + 1 + np.arange(len(rows)), events.layers(rows)
        has_label, by_layer = rows["labelled"] == LABELLED, np.eye(LAYERS, dtype=np.int64)[layers]
        self._count(rows=len(rows), labelled=int(has_label.sum()))
        history.extend(self._history, self._totals.rows)
        with self._ledger.row_by_row(before, len(rows), self._totals.largest_group):
            self._ledger.add_rows(by_layer, DRIFT, events.drift.hits(signal, top, parts=len(rows)))
            self._add_labels(numbers[has_label], layers[has_label])
            self._keep(numbers, rows, layers, np.ones(len(rows), np.bool_), has_label)

    def is_another_round(self, ids: Array, outcomes: Outcomes | None) -> bool:
        """Whether these rows were labelled before, and now come mostly without those labels.

        A forecast may well be the same from day to day, so its content alone proves no repeat.
        """
        self._catch_up()
        numbers = self._memory.find(ids, np.full(len(ids), np.nan)).latest
        before = self._memory[numbers]
        had_label = (numbers > 0) & (before["labelled"] == LABELLED)
        is_same = np.zeros(len(ids), np.bool_)
        if outcomes is not None:
            is_same = outcomes[1] & (before["outcome"] == outcomes[0]).reshape(len(ids), -1).all(1)
        return bool(2 * (is_same & had_label).sum() < had_label.sum())

    def label(self, ids: Array, outcomes: Outcomes, continues: bool) -> Bools:
        """Take late labels, and say which were lost."""
        self._catch_up()
        found, has_label = self._memory.find(ids, np.full(len(ids), np.nan)), outcomes[1]
        if len(twice := np.flatnonzero(has_label & (found.previous > 0))):
            is_unclear = ~self._ledger.has_labels(found.previous[twice]) | is_repeated(ids[twice])
            if is_unclear.any():
                raise AmbiguousId(int(twice[is_unclear.argmax()]))
        self._begin(continues=continues)
        is_lost: Bools = has_label & (found.latest == 0)
        self._count(lost_labels=int(is_lost.sum()))
        taken = np.flatnonzero(has_label & ~is_lost)
        rows, is_new = np.zeros(len(taken), self._events.record), np.zeros(len(taken), np.bool_)
        self._take(found.latest[taken], rows, (outcomes[0][taken], has_label[taken]), is_new, None)
        return is_lost

    def _begin(self, *, continues: bool) -> None:
        if not continues:
            self._ledger.settle(self._totals.rows, self._totals.largest_group)

    def _count(self, **added: int) -> None:
        if changed := {name: getattr(self._totals, name) + n for name, n in added.items() if n}:
            self._totals = replace(self._totals, **changed)

    def _numbered(self, rows: Array, known: int, is_anew: bool) -> tuple[Ints, Bools, int]:
        """Each row's number in the stream, which rows are new, and how many reuse an id.

        The first `known` rows were counted before. One that is now forgotten is numbered below 1.
        """
        places = np.arange(len(rows))
        if is_anew or not len(rows) or rows["id"][0] == NO_ID:
            return places + self._totals.rows + 1, np.ones(len(rows), np.bool_), 0
        ids, marks = rows["id"].copy(), rows["mark"].copy()
        numbers, has_old_id = self._memory.recognised(ids, marks, known)
        is_new, first = (numbers == 0) & (places >= known), places
        if len(twins := np.flatnonzero(is_new & is_repeated(ids))):
            pairs = np.column_stack([ids[twins], marks[twins].view(np.uint64)])
            _, earliest, twin_of = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
            first = places.copy()
            first[twins] = twins[earliest[twin_of.ravel()]]
            is_new &= first == places
        numbers = np.where(numbers > 0, numbers, -places)
        numbers[is_new] = self._totals.rows + 1 + np.arange(np.count_nonzero(is_new))
        return numbers[first], is_new, int(np.count_nonzero(is_new & has_old_id))

    def _take(
        self,
        numbers: Ints,
        rows: Array,
        outcomes: Outcomes | None,
        is_new: Bools,
        p_values: Floats | None,
    ) -> Array:
        """Bring each distinct row's record up to date, count the difference, and remember it."""
        events, place = self._events, np.arange(len(rows))
        if not is_new.all():
            # Distinct rows, in the order in which they first come.
            _, first, place = np.unique(numbers, return_index=True, return_inverse=True)
            place, first = np.argsort(np.argsort(first))[place], np.sort(first)
            numbers, rows, is_new = numbers[first], rows.take(first), is_new[first]
            p_values = None if p_values is None else p_values[first]
            old = np.flatnonzero(~is_new & (numbers > 0))
            rows.put(old, self._memory[numbers[old]])
        layers, is_first, is_changed = events.layers(rows), *np.zeros((2, len(rows)), np.bool_)
        if outcomes is not None:
            values, given = rows["outcome"].copy(), place[outcomes[1]]
            values[given], is_first[given] = outcomes[0][outcomes[1]], True
            is_changed = (values != rows["outcome"]).any(axis=tuple(range(1, values.ndim)))
            is_changed &= rows["labelled"] == LABELLED
            lost = int(np.count_nonzero(is_first & (numbers <= 0)))
            is_first &= (rows["labelled"] == UNLABELLED) & (numbers > 0)
            self._judge(numbers, rows, layers, is_changed, -1)
            rows["outcome"], rows["labelled"][is_first] = values, LABELLED
            self._add_labels(numbers[is_first], layers[is_first])
            labelled, corrected = int(is_first.sum()), int(is_changed.sum())
            self._count(labelled=labelled, corrected=corrected, lost_labels=lost)
        if events.adapter:
            weights = np.where(is_first, self._layer_weights()[layers], 0.0)
            events.adapt(rows, p_values, is_new | (numbers <= 0), is_new, weights)
        self._keep(numbers, rows, layers, is_new, is_first | is_changed)
        return rows if len(rows) == len(place) else rows.take(place)

    def _add_labels(self, numbers: Ints, layers: Ints) -> None:
        for periods in (self._ledger.periods, self._history):
            periods.add_labels(numbers, layers)

    def _keep(
        self, numbers: Ints, rows: Array, layers: Ints, is_new: Bools, has_new_label: Bools
    ) -> None:
        """Count what is new in some finished records, and remember them."""
        sizes = self._events.sizes(rows)[is_new]
        added = {LABELS: np.zeros(len(sizes)), SIZES: sizes}
        history.tally(self._history, numbers[is_new], layers[is_new], added)
        self._judge(numbers, rows, layers, has_new_label, 1)
        self._memory.write(numbers, rows)

    def _judge(self, numbers: Ints, every: Array, layers: Ints, which: Bools, sign: int) -> None:
        """Add what some rows' labels show to the counts, or take it away."""
        if not which.any():
            return
        events, rows = self._events, every
        if not which.all():
            numbers, rows, layers = numbers[which], every.compress(which), layers[which]
        rows["missed"] = every["missed"][which] = missed = events.misses(rows)
        trials = events.trials(rows)
        self._ledger.add(numbers, layers, trials, sign)
        values = {MISSES: missed, LONE_MISSES: np.where(events.is_lone(rows), missed, np.nan)}
        if ERROR in trials:
            is_wrong = trials[ERROR][1][:, : events.rules.count]
            values[ERRORS] = np.where(rows["decided"] >= 0, is_wrong, np.nan)
        history.tally(self._history, numbers, layers, values, sign)

    def _layer_weights(self) -> Floats:
        """What brings the better labelled layer down to the other's share of labels."""
        if not self._events.rules.count:
            return np.ones(LAYERS)
        rows, labelled = self._ledger.rows_and_labels()
        shares = np.where(rows > 0, labelled / np.maximum(rows, 1), 1.0)
        return np.asarray(shares.min() / np.maximum(shares, 1e-12))

    def _raised(self) -> dict[str, Ints]:
        return self._ledger.raised(self._totals.rows, self._totals.largest_group)

    def alarms(self) -> tuple[Alarm, ...]:
        self._catch_up()
        found: dict[str, Alarm] = {}
        raised = (
            (int(rows[at]), kind, at)
            for kind, rows in self._raised().items()
            for at in np.flatnonzero(rows).tolist()
        )
        for row, kind, at in sorted(raised, key=lambda one: one[0]):
            finding, label = self._ledger.watches[kind].describe(at)
            found.setdefault(finding, Alarm(kind, row, finding, label))
        return tuple(found.values())

    def status(self) -> MonitorStatus:
        events, settings, totals = self._events, self._settings, self.totals
        tallies = self._history.counts.sum(axis=0).transpose(1, 2, 0)
        memory, misses = self._memory, tallies[MISSES]
        labelled = memory.numbers()[memory.column("labelled") > 0]
        first = int(labelled[-settings.recent]) if len(labelled) >= settings.recent else 1
        recent_coverage = self._observed(memory[memory.numbers(first)])[0]
        batch, recent = self._ledger.latest_labelled(totals.rows), memory.latest(settings.recent)
        batch_rows = memory[memory.numbers(batch.start, batch.stop)]
        alarms, promised = self.alarms(), 1 - settings.alpha
        # Adapting can't cover a label that is no class, and lags behind labels that come late.
        if events.adapter and self._is_far_below(recent_coverage):
            finding = f"recent coverage is far below {level(promised)}, although it adapts"
            alarms += (Alarm(COVERAGE, totals.rows, finding),)
        # Only labels that are still arriving steer, and they mend no certificate.
        is_steered = bool(
            events.adapter
            and events.policy is None
            and events.adapter.is_fed(recent)
            and all(one.kind == DRIFT for one in alarms)
        )
        has_rule, is_one_rule = events.rules.count > 0, events.rules.count == 1
        limits = [one.limit for one in events.rules.promises[ERROR] if one]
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
            window=settings.window,
            alpha=settings.alpha,
            adapts=settings.adapt,
            level=events.adapter.level if isinstance(events.adapter, Level) else settings.alpha,
            coverage=self._rate(np.array([misses[TRIALS], misses[TRIALS] - misses[HITS]])),
            recent_coverage=recent_coverage,
            mean_size=ratio(*tallies[SIZES].sum(axis=1)[::-1]),
            singleton_error=self._rate(tallies[LONE_MISSES]),
            automated=Rate.of(tallies[LABELS, TRIALS, 1], totals.rows) if has_rule else None,
            error=self._rate(tallies[ERRORS], is_weighted=not is_one_rule) if has_rule else None,
            latest=LatestBatch(len(batch_rows), *self._observed(batch_rows)),
            history=History(
                **history.course(self._history, totals.rows, is_one_rule),
                alpha=settings.alpha if events.noun else None,
                max_error=max(limits, default=None),
                alarm_rows=tuple(sorted({one.row for one in alarms})),
            ),
            _noun=events.noun,
            **self._against_limits(),
            **(events.estimates(recent) if totals.rows else {}),
        )

    def _is_far_below(self, coverage: Rate) -> bool:
        """Whether over twice the promised share is missed. The risk is spread over all lengths."""
        rows = max(coverage.rows, 1)
        highest = upper_bound(coverage.value * rows, rows, self._events.risk / rows / (rows + 1))
        return bool(np.maximum(highest, coverage.high) < 1 - 2 * self._settings.alpha)

    def _rate(
        self, counts: Floats, *, is_weighted: bool = True, among: Floats | None = None
    ) -> Rate:
        """`counts` are trials and hits, by layer."""
        among = self._ledger.rows_and_labels() if among is None else among
        among = among if is_weighted else among[[HITS, HITS]]
        return history.rate(counts[HITS], counts[TRIALS], among, self._totals.largest_group)

    def _observed(self, rows: Array) -> tuple[Rate, Rate | None]:
        """The coverage of some remembered rows, and the error of their decisions."""
        events, layers = self._events, self._events.layers(rows)

        def by_layer(*values: Array | None) -> Floats:
            return np.array([np.bincount(layers, own, LAYERS) for own in values], np.float64)

        among, is_trial = by_layer(None, rows["labelled"] > 0), rows["labelled"] > 0
        is_trial &= ~np.isnan(rows["missed"])
        coverage = self._rate(
            by_layer(is_trial, np.where(is_trial, 1 - rows["missed"], 0)), among=among
        )
        if not events.rules.count:
            return coverage, None
        is_checked = (rows["decided"] >= 0) & (rows["labelled"] == LABELLED)[:, None]
        is_wrong = is_checked & (rows["decided"] != events.truths(rows))
        counts = by_layer(is_checked.sum(axis=1), is_wrong.sum(axis=1))
        return coverage, self._rate(counts, is_weighted=events.rules.count > 1, among=among)

    def _against_limits(self) -> dict[str, Any]:
        """The fields of the status that set the rule's limits beside the labels."""
        rules, raised, pool = self._events.rules, self._raised(), len(self._events.rules.names)
        totals = {kind: self._ledger.totals(kind) for kind in rules.promises}

        def seen(kind: str, at: int) -> AcceptedError:
            promise = rules.promises[kind][at]
            rate = self._rate(totals[kind][at], is_weighted=self._ledger.watches[kind].spans_layers)
            return AcceptedError(promise.limit if promise else np.nan, rate, bool(raised[kind][at]))

        def by_title(kind: str, first: int) -> dict[str, AcceptedError]:
            own = enumerate(rules.promises.get(kind, [])[first:], first)
            return {rules.title(promise): seen(kind, at) for at, promise in own if promise}

        return {
            "by_predicted": {rules.names[at]: seen(ERROR, at) for at in rules.acceptable},
            "accepted": seen(ERROR, pool) if rules.promises[ERROR][pool] else None,
            "by_promise": by_title(ERROR, pool + 1),
            "missed": by_title(MISSED, 0),
        }

    def state(self, fingerprint: str) -> MonitorState:
        self._catch_up()
        adapter = self._events.adapter
        return MonitorState(
            fingerprint,
            self._settings,
            self._totals,
            self._memory.columns(),
            *self._batches.arrays(),
            self._ledger.evidence(),
            self._history.copy(),
            adapter.state.copy() if adapter else None,
        )

    def restore(self, state: MonitorState) -> None:
        self._events.check(self._memory.restore(state.remembered, state.totals.rows))
        self._totals, self._batches = state.totals, Batches(state.batch_keys, state.batch_rows)
        self._ledger.restore(state.evidence)
        require(state.history.counts.shape[2] == history.TALLIES, "history has the wrong shape.")
        self._history = state.history.copy()
        if self._events.adapter:
            self._events.adapter.restore(state.adapted)
