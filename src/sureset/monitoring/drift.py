"""The alarm that needs no labels: are the model's answers spread as they were in calibration?"""

from collections.abc import Sequence

import numpy as np

from sureset._base.errors import listing
from sureset._base.inputs import Array, Floats, Ints
from sureset._base.labels import Label
from sureset._base.rates import upper_bound
from sureset.monitoring.ledger import Watch

LESS_AND_MORE_CONFIDENT = ("the model is less confident", "the model is more confident")
_QUANTILES = np.array([0.02, 0.1, 0.3, 0.5, 0.8])
_MOST_GROUPS = 32
# Marks this share of the calibration's range apart differ by more than rounding explains.
_MARK_PRECISION = 2e-4


class Drift:
    """Events that every row tries, with or without a label, and how common each may be.

    The events are a signal (a top probability, say) below, or above, each of a few quantiles, and
    a top label inside, or outside, each group of classes. Each limit is an upper confidence bound,
    because a long stream would otherwise expose the calibration sample's own noise as drift.
    `slack` is how far signals may be off where calibration's came from other models.
    """

    def __init__(
        self,
        signal: Array,
        top: Ints | None = None,
        names: Sequence[Label] = (),
        *,
        slack: float = 0.0,
        findings: tuple[str, str] = LESS_AND_MORE_CONFIDENT,
    ) -> None:
        self._names, self._findings = names, findings
        ordered, self._rows = np.sort(signal).astype(np.float64), len(signal)
        ranks = (_QUANTILES * self._rows).astype(np.int64)
        self._edges, self._groups = ordered[ranks], min(len(names), _MOST_GROUPS)
        span = float(np.ptp(np.nan_to_num(self._edges, posinf=0, neginf=0)))
        self._unit = _MARK_PRECISION * (max(span, 0.5 * bool(names)) or 1.0)
        # Counting by rank keeps the bounds valid where the edge is a tied value.
        below = np.maximum(ranks, np.searchsorted(ordered, self._edges + slack))
        not_above = np.minimum(ranks + 1, np.searchsorted(ordered, self._edges - slack, "right"))
        by_top = [own[0] for own in self._by_top(top, 1)]
        self._counts = np.concatenate([below, self._rows - not_above, *by_top])

    def watch(self, risk: float) -> Watch:
        limits = upper_bound(self._counts, self._rows, risk / 2 / len(self._counts))
        return Watch(limits, risk / 2, self._describe, spans_layers=False)

    def hits(self, signal: Floats, top: Ints | None, parts: int = 1) -> Ints:
        """How often each event occurs, with a line for each of some equal parts of the rows."""
        edges, signal = self._edges[:, None], signal.reshape(parts, 1, -1)
        by_signal = (signal < edges).sum(axis=2), (signal > edges).sum(axis=2)
        return np.concatenate([*by_signal, *self._by_top(top, parts)], axis=1)

    def marks(self, signal: Floats, top: Ints | None) -> Floats:
        """A number for each row that changes by 1 or more if the model's answer does."""
        return signal / self._unit + (0 if top is None else top * 10 / _MARK_PRECISION)

    def _by_top(self, top: Ints | None, parts: int) -> list[Ints]:
        if top is None:
            return []
        cells = top.reshape(parts, -1) % self._groups + self._groups * np.arange(parts)[:, None]
        inside = np.bincount(cells.ravel(), minlength=parts * self._groups).reshape(parts, -1)
        # Of two groups, one's loss is the other's gain.
        return [inside, cells.shape[1] - inside] if self._groups > 2 else [inside]

    def _describe(self, event: int) -> tuple[str, None]:
        edges = len(self._edges)
        if event < 2 * edges:
            return self._findings[event // edges], None
        is_rarer, group = divmod(event - 2 * edges, self._groups)
        names = self._names[group :: self._groups]
        which = "one of " * (len(names) > 1) + listing(names)
        return f"the top label is {'less' if is_rarer else 'more'} often {which}", None
