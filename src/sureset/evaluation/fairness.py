"""Which of a batch's labels can stand for its other rows, when a rule and a backlog chose them.

An audit takes the rows with the lowest draws, and is done first. So the labelled rows below the
first gap in the draws are a random sample, whatever else people got round to. Where the draws show
no audit, labels count only if their rows are spread like the others along the model's output.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset._base.rates import Counts, Share, chance_of_rise
from sureset.conformal.label_sets import LabelAnswers, LabelDecisions

Decided = LabelDecisions | LabelAnswers
"""What a certified rule's `decide` returns."""

DRAW_COLUMN = "audit_draw"
"""A table with this column says itself what each row drew. A blank is outside the sample."""
HOW_TO_AUDIT = "sureset predict --queue puts an audit of all rows first; have people finish it."

_KINDS = ("rows for review", "accepted rows")
_NEGLIGIBLE = 0.01
"""A share of the rows so small that no figure depends on whether they have labels."""
_BEYOND_CHANCE = 1e-3
_PLAIN = 10.0  # a log likelihood ratio that the best of all cuts reaches in 1 of 1,000 batches
_CUTS, _MOST_ROWS = 256, 200_000


@dataclass(frozen=True)
class Layer:
    """The accepted rows, or those for review. Its labels count if their draw is below `cut`."""

    rows: int
    labelled: int
    cut: float = math.inf
    is_by_chance: bool = False
    """Whether its labels are only taken to be a random sample, which its draws don't prove."""
    gaps: int = 0
    """The audited rows that have no label."""


@dataclass(frozen=True, eq=False)
class ChosenLabels(Counts):
    """Which rows have a label, beside all that could have chosen them. Chunks add with `+`."""

    passed: Bools
    has_label: Bools
    draws: Floats
    signals: Floats
    """A column for each order in which people might take the rows."""

    @classmethod
    def of(cls, decisions: Decided, has_label: Bools, draws: Floats | None = None) -> Self:
        """`draws` are by default those of the decisions' own audit."""
        parts = decisions._decisions if isinstance(decisions, LabelAnswers) else [decisions]
        confidence = np.min([part.confidence for part in parts], axis=0)
        signals = ordered_by(confidence, np.sum([part.top_columns for part in parts], axis=0))
        if (centre := parts[0].centre) is not None:
            signals = np.column_stack([signals, centre])
        draws = parts[0]._draws if draws is None else draws
        if draws is None:
            draws = np.random.default_rng(0).random(len(has_label))
        return cls(decisions.passed, has_label, draws, signals)

    def __add__(self, other: Self) -> Self:
        """A random part of a huge table says as much. A draw's last digits choose it."""
        names = ("passed", "has_label", "draws", "signals")
        joined = [np.concatenate([getattr(self, name), getattr(other, name)]) for name in names]
        if len(joined[0]) > _MOST_ROWS:
            kept = np.argpartition(joined[2] * 2**20 % 1, _MOST_ROWS)[:_MOST_ROWS]
            joined = [column[kept] for column in joined]
        return type(self)(*joined)

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """The rows for review, and then the accepted ones."""
        is_drawn = ~np.isnan(self.draws)
        rows = [np.flatnonzero(is_drawn & (self.passed == kind)) for kind in (False, True)]
        audits = [_Audit.of(self.draws[own], self.has_label[own]) for own in rows]
        return tuple(map(self._layer, rows, audits, audits[::-1]))

    def _layer(self, rows: Ints, audit: "_Audit", other: "_Audit") -> Layer:
        has_label = self.has_label[rows]
        sizes = len(rows), int(has_label.sum())
        if audit.cut > 1 or audit.is_evident:
            return Layer(*sizes, audit.cut, gaps=audit.gaps)
        if not are_unlike(self.signals[rows], has_label):
            return Layer(*sizes, is_by_chance=True)
        # With few rows or few gaps, a layer can't prove its audit. But the other layer may, and in
        # a long run of labelled draws, the one gap that ended it is negligible in any case.
        is_long = np.count_nonzero(self.draws[rows] < audit.cut) * _NEGLIGIBLE >= 1
        is_shared = other.is_evident and 2 * audit.cut >= other.cut
        return Layer(*sizes, audit.cut if is_long or is_shared else 0.0)

    @cached_property
    def cuts(self) -> tuple[float, ...]:
        return tuple(layer.cut for layer in self.layers)

    def usable(self, cuts: Sequence[float] | None = None) -> Bools:
        """The labels that stand for their own layer, going by a whole batch's `cuts`."""
        below = np.array(cuts or self.cuts)[self.passed * 1]
        return np.asarray(self.has_label & (self.draws < below))

    def fair(self) -> Bools:
        """The labels that together are a random sample of the whole batch. There may be none."""
        usable, total = self.usable(), sum(layer.rows for layer in self.layers)
        sizeable = [at for at in (0, 1) if self.layers[at].rows > _NEGLIGIBLE * total]
        if not any(self.layers[at].is_by_chance for at in sizeable):
            return usable & (self.draws < min((self.cuts[at] for at in sizeable), default=0))
        own = [np.flatnonzero(usable & (self.passed == at)) for at in (0, 1)]
        shares = [Share(len(own[at]), self.layers[at].rows) for at in (0, 1)]
        rarer = min(sizeable, key=lambda at: shares[at].value)
        if chance_of_rise(shares[rarer], shares[1 - rarer]) > _BEYOND_CHANCE and len(own[rarer]):
            return usable
        commoner = own[1 - rarer][np.argsort(self.draws[own[1 - rarer]], kind="stable")]
        usable[commoner[round(shares[rarer].value * shares[1 - rarer].total) :]] = False
        return usable

    def findings(self) -> list[str]:
        """Why some labels are not used, and what would mend that."""
        found = []
        for kind, layer in zip(_KINDS, self.layers, strict=True):
            if layer.gaps:
                found.append(
                    f"The audit is unfinished: about {layer.gaps:,} of its {kind} have no label. "
                    "People skip the hard rows, so it counts only up to the first gap. Label "
                    "those rows; if one can never be known, delete it from the table."
                )
            elif layer.labelled and not layer.cut:
                found.append(
                    f"The {kind} that have a label are unlike those that have none, as when "
                    f"people take the riskiest first, so they can't stand for them. {HOW_TO_AUDIT}"
                )
            elif layer.cut < 1 and kind == _KINDS[0]:
                found.append(
                    f"Not all {kind} have a label yet, so only the audited ones stand for them."
                )
        return found


@dataclass(frozen=True)
class _Audit:
    """What one layer's draws show."""

    cut: float
    """Below this draw, the rows have labels, but for a negligible share."""
    is_evident: bool = False
    gaps: int = 0

    @classmethod
    def of(cls, draws: Floats, has_label: Bools) -> Self:
        if np.count_nonzero(~has_label) <= _NEGLIGIBLE * len(draws):
            return cls(math.inf)
        # Rows under one id share a draw, and are one piece of evidence.
        distinct, unit_of = np.unique(draws, return_inverse=True)
        is_done = np.bincount(unit_of, ~has_label) == 0
        done, taken = np.append(0, is_done.cumsum()), np.arange(len(distinct) + 1)
        whole = int(np.argmax(done - (taken - done) / _NEGLIGIBLE))
        evidence = _evidence(done, taken) * (done * taken[-1] > done[-1] * taken)
        end = int(evidence.argmax())
        is_evident = bool(evidence[end] > _PLAIN)
        gaps = int(end - done[end]) if is_evident and end > whole else 0
        return cls(float(np.append(distinct, math.inf)[whole]) if whole else 0.0, is_evident, gaps)


def ordered_by(confidence: Array, answers: Array) -> Floats:
    """Signals that order rows by confidence, and by answer and then confidence."""
    return np.column_stack([confidence, 4 * answers + np.arctan(confidence)])


def are_unlike(signals: Floats, has_label: Bools, unlabelled: float | None = None) -> bool:
    """Whether the labelled rows are spread unlike the rest, beyond chance and enough to matter.

    `unlabelled` is the share of the rows without a label, if these are only some of the rows.
    """
    if has_label.all() or not has_label.any():
        return False
    unlabelled = 1 - has_label.mean() if unlabelled is None else unlabelled
    for signal in signals.T:
        every, known = np.sort(signal), np.sort(signal[has_label])
        edges = every[np.linspace(0, len(every) - 1, _CUTS).astype(np.intp)]
        taken, done = (np.searchsorted(values, edges, "right") for values in (every, known))
        gap = np.abs(done / done[-1] - (taken - done) / (taken[-1] - done[-1]))
        if ((_evidence(done, taken) > _PLAIN) & (gap * unlabelled > _NEGLIGIBLE)).any():
            return True
    return False


def _evidence(done: Ints, taken: Ints) -> Floats:
    """At each cut, the log likelihood ratio for one share of labels below it and another above.

    Of the first `taken` rows, `done` have a label. The last entries are for all the rows.
    """

    def likelihood(hits: Array, rows: Array) -> Floats:
        parts, rows = np.array([hits, rows - hits]), np.maximum(rows, 1)
        return np.asarray((parts * np.log(np.maximum(parts, 1) / rows)).sum(axis=0))

    above = likelihood(done[-1] - done, taken[-1] - taken)
    return likelihood(done, taken) + above - likelihood(done[-1], taken[-1])
