"""The alarm that needs no labels: are confidence and top labels spread as in calibration?"""

import numpy as np

from sureset.conformal.calibration import Calibration
from sureset.errors import listing, require
from sureset.inputs.arrays import Array, Bools, Floats, Ints
from sureset.monitoring.betting import Detectors, Evidence
from sureset.parallel import kernel
from sureset.shift.cells import preference_of
from sureset.stats import upper_bound

ROWS_PER_ROUND = 16
_QUANTILES = np.array([0.02, 0.1, 0.3, 0.5, 0.8])
_MOST_GROUPS = 32
# Out of fold or bag, confidence comes from other models than the one in use.
_CONFIDENCE_SLACK = 0.05


class DriftWatch:
    """Bets that events are commoner than the calibration rows allow.

    The events are a top probability below, or above, each of a few quantiles, and a top label
    inside, or outside, each group of classes. Each limit is an upper confidence bound, because
    a long stream would otherwise expose the calibration sample's own noise as drift.
    """

    def __init__(self, calibration: Calibration, risk: float) -> None:
        preference, self._names = preference_of(calibration), calibration.class_names
        rows, classes = preference.shape
        confidence = np.sort(preference.max(axis=1)).astype(np.float64)
        ranks = (_QUANTILES * rows).astype(np.int64)
        self._edges = confidence[ranks]
        slack = 0.0 if calibration.method == "split" else _CONFIDENCE_SLACK
        # Counting by rank keeps the bounds valid where the edge is a tied value.
        below = np.maximum(ranks, np.searchsorted(confidence, self._edges + slack))
        above = rows - np.minimum(
            ranks + 1, np.searchsorted(confidence, self._edges - slack, "right")
        )
        self._groups = min(classes, _MOST_GROUPS)
        inside = np.bincount(preference.argmax(axis=1) % self._groups, minlength=self._groups)
        # Of two groups, one's loss is the other's gain.
        counts = np.concatenate([below, above, inside, *[rows - inside] * (classes > 2)])
        limits = upper_bound(counts, rows, risk / 2 / len(counts))
        self.detectors = Detectors(limits, risk / 2, ROWS_PER_ROUND)
        self.pending = np.zeros(len(counts), np.int64)

    def restore(self, evidence: Evidence, pending: Ints, rows: int) -> None:
        self.detectors.restore(evidence)
        require((pending <= rows % ROWS_PER_ROUND).all(), "drift_pending is out of range.")
        self.pending = pending.copy()

    def observe(self, preference: Array, top: Array, is_new: Bools, rows_before: int) -> None:
        hits = _rounds(
            preference, top, is_new, rows_before, self._edges, self._groups, self.pending
        )
        rounds, events = hits.shape
        if rounds:
            ends = (rows_before // ROWS_PER_ROUND + 1 + np.arange(rounds)) * ROWS_PER_ROUND
            self.detectors.play(
                np.tile(np.arange(events), rounds), hits.ravel(), ends.repeat(events)
            )

    def findings(self) -> dict[str, int]:
        """What has changed, in words, with the row at which it was first seen."""
        raised_at, edges = self.detectors.evidence.raised_at, len(self._edges)
        found: dict[str, int] = {}
        for event in sorted(np.flatnonzero(raised_at), key=raised_at.__getitem__):
            if event < 2 * edges:
                what = f"the model is {'less' if event < edges else 'more'} confident"
            else:
                is_rarer, group = divmod(int(event) - 2 * edges, self._groups)
                names = self._names[group :: self._groups]
                which = "one of " * (len(names) > 1) + listing(names)
                what = f"the top label is {'less' if is_rarer else 'more'} often {which}"
            found.setdefault(what, int(raised_at[event]))
        return found


@kernel
def _rounds(
    preference: Array,
    top: Array,
    is_new: Bools,
    seen: int,
    edges: Floats,
    groups: int,
    pending: Ints,
) -> Ints:
    """Each event's hits in every round that these rows complete. The rest stay `pending`."""
    hits = np.empty(
        ((seen % ROWS_PER_ROUND + is_new.sum()) // ROWS_PER_ROUND, len(pending)), np.int64
    )
    done, first_group = 0, 2 * len(edges)
    for row in range(len(top)):
        if not is_new[row]:
            continue
        confidence = preference[row, top[row]]
        for edge in range(len(edges)):
            pending[edge] += confidence < edges[edge]
            pending[len(edges) + edge] += confidence > edges[edge]
        pending[first_group + top[row] % _MOST_GROUPS] += 1
        seen += 1
        if seen % ROWS_PER_ROUND == 0:
            for event in range(first_group + groups, len(pending)):
                pending[event] = ROWS_PER_ROUND - pending[event - groups]
            for event in range(len(pending)):
                hits[done, event], pending[event] = pending[event], 0
            done += 1
    return hits
