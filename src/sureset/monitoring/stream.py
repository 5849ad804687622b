"""Counting a stream: which rows are new, and what their labels add."""

from dataclasses import replace
from typing import Self

import numpy as np

from sureset._base.errors import InputError, require
from sureset._base.hashing import combined_hashes
from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset.monitoring.detectors import LAYERS, Detectors, PeriodCounts
from sureset.monitoring.events import (
    LABELLED,
    SET_ASIDE,
    UNLABELLED,
    AnsweredRows,
    Events,
    Outcomes,
)
from sureset.monitoring.memory import NO_ID, BatchProgress, RowWindow, is_repeated
from sureset.monitoring.sampling import FEWEST_ROWS, fair_weights, usable_labels
from sureset.monitoring.state import MonitorState, StreamTotals
from sureset.monitoring.status import DRIFT, ERROR

TALLIES = 5
LABELS, SIZES, MISSES, LONE_MISSES, ERRORS = range(TALLIES)
"""Rows and their labels; finite sets and their sizes; labelled rows and their misses; the same for
one-label sets; and labelled decisions and the wrong ones."""
_FEWEST_IN_STRETCH, _MOST_STRETCHES = 32, 48
# A backlog never passes a multiple of this, since the history's stretches merge only at those.
_BACKLOG = 512


class AmbiguousId(InputError):
    """A late label's id names several rows. `row` is its place among the labels."""

    cause = (
        "names several rows that are waiting for a label, so it is unclear which one is meant. "
        "Feed the whole rows again with their labels, or use ids that don't recur, such as the "
        "customer and the month together."
    )

    def __init__(self, row: int, name: str = "") -> None:
        super().__init__(f"The id {name or f'in row {row} (counting from 0)'} {self.cause}")
        self.row = row

    def named(self, name: str) -> Self:
        return type(self)(self.row, name)


class TwoOutcomes(AmbiguousId):
    """One batch gives a row two different labels."""

    cause = (
        "comes more than once, with different outcomes. Keep the right one; or, if these are "
        "different rows, give each an id of its own."
    )


def extend(periods: PeriodCounts, rows: int) -> None:
    """Cut a stream of so many rows into stretches, which double as it grows."""
    length = (
        _FEWEST_IN_STRETCH
        << (max(rows - 1, 0) // (_FEWEST_IN_STRETCH * _MOST_STRETCHES)).bit_length()
    )
    if periods.starts[-1] // length < (rows - 1) // length:
        periods.keep(periods.starts % length == 0)
        periods.cut(np.arange(periods.starts[-1] + length, rows, length))


def tally(
    periods: PeriodCounts, numbers: Ints, layers: Ints, values: dict[int, Array], sign: int = 1
) -> None:
    """Add rows' values to some tallies. A value that is not finite is no trial."""
    where = periods.holding(numbers)
    for at, hits in values.items():
        periods.add(where, layers, at, (np.isfinite(hits) - 1, hits), sign)


def _differ(first: Array, second: Array) -> Bools:
    return np.asarray((first != second).any(axis=tuple(range(1, first.ndim))))


def _require_one_outcome(ids: Array, outcomes: Outcomes) -> None:
    rows = np.flatnonzero(outcomes[1])
    if len(rows) > 1 and len(rows := rows[is_repeated(ids[rows])]):
        rows = rows[np.argsort(ids[rows], kind="stable")]
        clash = (np.diff(ids[rows]) == 0) & _differ(outcomes[0][rows[1:]], outcomes[0][rows[:-1]])
        if clash.any():
            raise TwoOutcomes(int(rows[1:][clash].min()))


class StreamRecorder:
    """Every check comes before the first change, so a refused batch leaves no trace.

    A lone row with no id is answered at once, and then waits in a backlog to be counted with
    others. Reading `totals` catches up, so it comes before any reading of the other counts.
    """

    def __init__(self, events: Events) -> None:
        self.events, self._totals = events, StreamTotals()
        self.window, self._batches = (
            RowWindow(events.settings.window, events.record),
            BatchProgress(),
        )
        self.detectors, self.history = Detectors(events.watches), PeriodCounts.empty(TALLIES)
        self._backlog: list[tuple[bytes, float, int | None]] = []
        self._always = np.ones(1, np.bool_)
        self._just_labelled = np.zeros(0, np.int64)
        """The rows that the earlier chunks of a batch of labels were about."""
        self._sifted, self._sifted_alarms = StreamTotals(), 0

    @property
    def rows(self) -> int:
        return self._totals.rows + len(self._backlog)

    @property
    def totals(self) -> StreamTotals:
        self._catch_up()
        return self._totals

    def feed(
        self,
        answered: AnsweredRows,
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
        events, rows, before = self.events, answered.rows, self.totals.rows
        ids, marks = rows["id"].copy(), events.drift.marks(answered.signal, answered.top)
        is_twin = is_repeated(ids) if len(rows) and ids[0] != NO_ID else None
        if outcomes is not None and is_twin is not None and is_twin.any():
            _require_one_outcome(combined_hashes(ids, marks.view(np.uint64)), outcomes)
        known = 0 if key is None else self._batches.advance(key, start, len(rows))
        self._begin(continues=start > 0)
        rows["mark"] = marks
        numbers, is_new, reused = self._numbered(rows, known, None if is_anew else is_twin)
        added = int(np.count_nonzero(is_new))
        self._count(rows=added, repeats=len(rows) - added, reused_ids=reused)

        if added:
            by_layer = np.bincount(events.layers(rows)[is_new], minlength=LAYERS)
            top = None if answered.top is None else answered.top[is_new]
            self.detectors.extend(before, added, continues=start > 0)
            self.detectors.add_rows(
                by_layer, DRIFT, events.drift.hits(answered.signal[is_new], top)
            )
            extend(self.history, before + added)
        rows = self._take(numbers, rows, outcomes, is_new, answered.p_values)
        if added and rows["group"][0]:
            groups = self.window.latest(max(self.events.settings.recent, start + len(rows)))[
                "group"
            ]
            groups = np.append(groups[: max(len(groups) - added, 0)], rows["group"][is_new])
            largest = int(np.unique(groups[groups > 0], return_counts=True)[1].max())
            self._count(largest_group=max(largest - self._totals.largest_group, 0))
        return rows

    def _can_wait(self, rows: Array) -> bool:
        """Under a rule, a label's weight in adapting depends on the rows before it."""
        if len(rows) != 1 or (self.events.adapter and self.events.rules.count):
            return False
        has_room = (self.rows + 1) % _BACKLOG and len(self._backlog) < self.detectors.room
        return bool(has_room and rows["id"][0] == NO_ID and not rows["group"][0])

    def _put_off(self, answered: AnsweredRows, outcomes: Outcomes | None) -> Array:
        rows, top, weight = answered.rows, answered.top, 0.0
        if outcomes is not None and outcomes[1][0]:
            rows["outcome"], rows["labelled"], weight = outcomes[0], LABELLED, 1.0
        if self.events.adapter:
            weights = np.array([weight])
            self.events.adapt(rows, answered.p_values, self._always, self._always, weights)
        self._backlog.append((rows.tobytes(), answered.signal[0], None if top is None else top[0]))
        return rows

    def _catch_up(self) -> None:
        if not self._backlog:
            return
        (records, signals, tops), self._backlog = zip(*self._backlog, strict=True), []
        events, before = self.events, self._totals.rows
        rows = np.frombuffer(bytearray().join(records), events.record)
        signal, top = np.array(signals), None if tops[0] is None else np.array(tops)
        rows["mark"] = events.drift.marks(signal, top)
        numbers, layers = before + 1 + np.arange(len(rows)), events.layers(rows)
        has_label, by_layer = rows["labelled"] == LABELLED, np.eye(LAYERS, dtype=np.int64)[layers]
        self._count(rows=len(rows), labelled=int(has_label.sum()))
        extend(self.history, self._totals.rows)
        with self.detectors.row_by_row(before, len(rows), self._totals.largest_group):
            self.detectors.add_rows(
                by_layer, DRIFT, events.drift.hits(signal, top, parts=len(rows))
            )
            self._add_labels(numbers[has_label], layers[has_label])
            self._keep(numbers, rows, layers, np.ones(len(rows), np.bool_), has_label)

    def is_another_round(self, ids: Array, outcomes: Outcomes | None) -> bool:
        """Whether these rows were labelled before, and now come mostly without those labels.

        A forecast may well be the same from day to day, so its content alone proves no repeat.
        """
        self._catch_up()
        numbers = self.window.find(ids, np.full(len(ids), np.nan)).latest
        before = self.window[numbers]
        had_label = (numbers > 0) & (before["labelled"] == LABELLED)
        is_same = np.zeros(len(ids), np.bool_)
        if outcomes is not None:
            is_same = outcomes[1] & ~_differ(before["outcome"], outcomes[0])
        return bool(2 * (is_same & had_label).sum() < had_label.sum())

    def label(self, ids: Array, outcomes: Outcomes, continues: bool) -> Bools:
        """Take late labels, and say which were lost."""
        self._catch_up()
        found, has_label = self.window.find(ids, np.full(len(ids), np.nan)), outcomes[1]
        if len(twice := np.flatnonzero(has_label & (found.previous > 0))):
            is_unclear = ~self.detectors.has_labels(found.previous[twice]) | is_repeated(ids[twice])
            if is_unclear.any():
                raise AmbiguousId(int(twice[is_unclear.argmax()]))
        _require_one_outcome(ids, outcomes)
        earlier = self._just_labelled if continues else self._just_labelled[:0]
        if len(earlier) and len(
            again := np.flatnonzero(has_label & np.isin(found.latest, earlier))
        ):
            is_other = _differ(self.window[found.latest[again]]["outcome"], outcomes[0][again])
            if is_other.any():
                raise TwoOutcomes(int(again[is_other.argmax()]))
        self._just_labelled = np.union1d(earlier, found.latest[has_label & (found.latest > 0)])
        self._begin(continues=continues)
        is_lost: Bools = has_label & (found.latest == 0)
        self._count(lost_labels=int(is_lost.sum()))
        taken = np.flatnonzero(has_label & ~is_lost)
        rows, is_new = np.zeros(len(taken), self.events.record), np.zeros(len(taken), np.bool_)
        self._take(found.latest[taken], rows, (outcomes[0][taken], has_label[taken]), is_new, None)
        return is_lost

    def _begin(self, *, continues: bool) -> None:
        if not continues:
            self.detectors.settle(self._totals.rows, self._totals.largest_group)
            if 2 * (self._totals.rows - self._sifted.rows) > self.events.settings.window:
                self.sift()

    def sift(self) -> None:
        """Count only the remembered labels that can stand for the rows without one.

        It reads the whole window, so it waits for a status, a new alarm, or the window to move on.
        """
        totals, events = self.totals, self.events
        if totals == self._sifted or not (events.rules.count and totals.labelled):
            return
        numbers = self.window.numbers()
        rows = self.window[numbers]
        layers, state = events.layers(rows), rows["labelled"]
        usable = self._usable(numbers, rows)
        back, out = usable & (state == SET_ASIDE), ~usable & (state == LABELLED)
        for which, sign, now in ((back, 1, LABELLED), (out, -1, SET_ASIDE)):
            self._judge(numbers, rows, layers, which, sign)
            self._add_labels(numbers[which], layers[which], sign)
            state[which] = now
        if (moved := back | out).any():
            self.window.write(numbers[moved], rows.compress(moved))
            self._reconsider(numbers[moved])
        self._sifted = totals

    def _reconsider(self, numbers: Ints) -> None:
        of_labels = (name for name in self.events.watches if name != DRIFT)
        self.detectors.reconsider(of_labels, int(numbers.min()), self._totals.largest_group)

    def _count(self, **added: int) -> None:
        if changed := {name: getattr(self._totals, name) + n for name, n in added.items() if n}:
            self._totals = replace(self._totals, **changed)

    def _numbered(self, rows: Array, known: int, is_twin: Bools | None) -> tuple[Ints, Bools, int]:
        """Each row's number in the stream, which rows are new, and how many reuse an id.

        The first `known` rows were counted before. One that is now forgotten is numbered below 1.
        `is_twin` marks the ids that come twice, and is None if no row is to be known by its id.
        """
        places = np.arange(len(rows))
        if is_twin is None:
            return places + self._totals.rows + 1, np.ones(len(rows), np.bool_), 0
        ids, marks = rows["id"].copy(), rows["mark"].copy()
        numbers, has_old_id = self.window.recognised(ids, marks, known)
        is_new, first = (numbers == 0) & (places >= known), places
        if len(twins := np.flatnonzero(is_new & is_twin)):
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
        events, place = self.events, np.arange(len(rows))
        if not is_new.all():
            # Distinct rows, in the order in which they first come.
            _, first, place = np.unique(numbers, return_index=True, return_inverse=True)
            place, first = np.argsort(np.argsort(first))[place], np.sort(first)
            numbers, rows, is_new = numbers[first], rows.take(first), is_new[first]
            p_values = None if p_values is None else p_values[first]
            old = np.flatnonzero(~is_new & (numbers > 0))
            rows.put(old, self.window[numbers[old]])
        layers, is_first, is_changed = events.layers(rows), *np.zeros((2, len(rows)), np.bool_)
        if outcomes is not None:
            values, given = rows["outcome"].copy(), place[outcomes[1]]
            values[given], is_first[given] = outcomes[0][outcomes[1]], True
            is_changed = _differ(values, rows["outcome"])
            is_changed &= rows["labelled"] == LABELLED
            lost = int(np.count_nonzero(is_first & (numbers <= 0)))
            is_first &= (rows["labelled"] == UNLABELLED) & (numbers > 0)
            self._judge(numbers, rows, layers, is_changed, -1)
            rows["outcome"], rows["labelled"][is_first] = values, LABELLED
            self._add_labels(numbers[is_first], layers[is_first])
            labelled, corrected = int(is_first.sum()), int(is_changed.sum())
            self._count(labelled=labelled, corrected=corrected, lost_labels=lost)
        if events.adapter:
            weights = self._steering(numbers, rows, is_first)
            events.adapt(rows, p_values, is_new | (numbers <= 0), is_new, weights)
        self._keep(numbers, rows, layers, is_new, is_first | is_changed)
        if is_changed.any():
            self._reconsider(numbers[is_changed])
        return rows if len(rows) == len(place) else rows.take(place)

    def _add_labels(self, numbers: Ints, layers: Ints, sign: int = 1) -> None:
        for periods in (self.detectors.periods, self.history):
            periods.add_labels(numbers, layers, sign)

    def _keep(
        self, numbers: Ints, rows: Array, layers: Ints, is_new: Bools, has_new_label: Bools
    ) -> None:
        """Count what is new in some finished records, and remember them."""
        sizes = self.events.sizes(rows)[is_new]
        added = {LABELS: np.zeros(len(sizes)), SIZES: sizes}
        tally(self.history, numbers[is_new], layers[is_new], added)
        self._judge(numbers, rows, layers, has_new_label, 1)
        self.window.write(numbers, rows)

    def _judge(self, numbers: Ints, every: Array, layers: Ints, which: Bools, sign: int) -> None:
        """Add what some rows' labels show to the counts, or take it away."""
        if not which.any():
            return
        events, rows = self.events, every
        if not which.all():
            numbers, rows, layers = numbers[which], every.compress(which), layers[which]
        rows["missed"] = every["missed"][which] = missed = events.misses(rows)
        trials = events.trials(rows)
        self.detectors.add(numbers, layers, trials, sign)
        values = {MISSES: missed, LONE_MISSES: np.where(events.is_lone(rows), missed, np.nan)}
        if ERROR in trials:
            is_wrong = trials[ERROR][1][:, : events.rules.count]
            values[ERRORS] = np.where(rows["decided"] >= 0, is_wrong, np.nan)
        tally(self.history, numbers, layers, values, sign)

    def _steering(self, numbers: Ints, rows: Array, is_first: Bools) -> Floats:
        """Each new label's weight in adapting. Under a rule, nearby rows show which are fair."""
        if not (self.events.rules.count and is_first.any()):
            return is_first.astype(np.float64)
        own = numbers[is_first]
        around = self.window.numbers(int(own.min()) - FEWEST_ROWS, int(own.max()))
        around = around[~np.isin(around, numbers)]
        numbers, every = np.append(numbers, around), np.append(rows, self.window[around])
        order, weights = np.argsort(numbers)[np.count_nonzero(numbers <= 0) :], np.zeros(len(every))
        every = every[order]
        weights[order] = fair_weights(
            self._usable(numbers[order], every), self.events.layers(every)
        )
        return weights[: len(rows)] * is_first

    def _usable(self, numbers: Ints, rows: Array) -> Bools:
        passed, periods = self.events.layers(rows) == 1, self.detectors.periods.holding(numbers)
        return usable_labels(rows, passed, self.events.sizes(rows), periods)

    def raised(self) -> dict[str, Ints]:
        """For each watch's detectors, the row of the alarm, or 0."""
        totals = self.totals
        raised = self.detectors.raised(totals.rows, totals.largest_group)
        if sum(map(np.count_nonzero, raised.values())) != self._sifted_alarms:
            self.sift()
            raised = self.detectors.raised(totals.rows, totals.largest_group)
            self._sifted_alarms = sum(map(np.count_nonzero, raised.values()))
        return raised

    def state(self, fingerprint: str) -> MonitorState:
        self.sift()
        adapter = self.events.adapter
        return MonitorState(
            fingerprint,
            self.events.settings,
            self._totals,
            self.window.columns(),
            *self._batches.arrays(),
            self.detectors.evidence(),
            self.history.copy(),
            adapter.state.copy() if adapter else None,
        )

    def restore(self, state: MonitorState) -> None:
        self.events.check(self.window.restore(state.remembered, state.totals.rows))
        self._totals, self._batches = (
            state.totals,
            BatchProgress(state.batch_keys, state.batch_rows),
        )
        self.detectors.restore(state.evidence)
        require(state.history.counts.shape[2] == TALLIES, "history has the wrong shape.")
        self.history = state.history.copy()
        if self.events.adapter:
            self.events.adapter.restore(state.adapted)
