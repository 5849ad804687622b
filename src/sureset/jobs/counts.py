"""What a job counts in each chunk, and what the counts of a labelled table must allow for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

import numpy as np
import pyarrow as pa

from sureset._base.display import percent
from sureset._base.errors import warn
from sureset._base.hashing import is_reuse
from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset._base.labels import encode
from sureset._base.rates import (
    Count,
    Counts,
    SampleCount,
    independent,
    ratio,
    upper_bound,
    with_accepted,
)
from sureset.certification.outcomes import DecisionCounts
from sureset.evaluation.outcomes import sampling
from sureset.evaluation.strata import StratumCounts
from sureset.guard.counts import GuardCounts
from sureset.jobs.summary import Summary, alert
from sureset.models.base import row_count
from sureset.pipeline.answering import AnswerCounts, Batch
from sureset.pipeline.predictor import Predictor

CountsT = TypeVar("CountsT", bound=Counts)


@dataclass(frozen=True, eq=False)
class CountsList(Counts, Generic[CountsT]):
    """Counts for each label, level or value, which add place by place."""

    by_place: dict[int, CountsT]

    @classmethod
    def of(cls, counts: Iterable[CountsT]) -> Self:
        return cls(dict(enumerate(counts)))

    def __add__(self, other: Self) -> Self:
        return self.of(mine + theirs for mine, theirs in zip(self, other, strict=True))

    def __iter__(self) -> Iterator[CountsT]:
        return iter(self.by_place.values())

    def __getitem__(self, place: int) -> CountsT:
        return self.by_place[place]


@dataclass(frozen=True, eq=False)
class InputCounts(Counts):
    """The rows themselves, whatever their answers."""

    rows: int
    guard: GuardCounts | None
    odd: Ints
    """The rows that are outside the rule, for each of the predictor's reasons."""
    uncovered: int
    """The rows with no promise of coverage, since the data changes with time."""
    in_unseen_strata: int

    @classmethod
    def of(cls, predictor: Predictor, batch: Batch) -> Self:
        inspection, strata, unseen = batch.inspection, batch.context.strata, 0
        if strata is not None:
            codes, _ = encode(strata, predictor.calibration.stratum_names, "strata")
            unseen = int(np.count_nonzero(codes < 0))
        if inspection is None:
            return cls(row_count(batch.X), None, np.zeros(0, np.int64), 0, unseen)
        faults = inspection.reason_codes[~inspection.eligible]
        odd = np.bincount(faults, minlength=len(predictor.reasons))
        return cls(row_count(batch.X), inspection.tally, odd, predictor.uncovered(batch.X), unseen)


@dataclass(frozen=True, eq=False)
class PredictCounts(Counts, Generic[CountsT]):
    """Rows and their answers."""

    inputs: InputCounts
    to_judge: AnswerCounts
    decisions: CountsList[DecisionCounts]
    """For each label that has a rule, or for the only rule, if there is one."""
    regions: CountsT
    queue: list[tuple[pa.Table, pa.Table, pa.Array]] = field(default_factory=list)
    """Each chunk's part of the file for reviewers, if one is asked for."""


@dataclass(frozen=True, eq=False)
class EvaluateCounts(Counts, Generic[CountsT]):
    """Rows and their answers, against the outcomes of those that have one."""

    inputs: InputCounts
    labelled: int
    layers: SampleCount
    """The rows that go to review, and those that the rule accepts."""
    decisions: CountsList[DecisionCounts]
    regions: CountsT
    by_stratum: StratumCounts | None
    audit_draws: Ints | None
    """What `predict --audit` drew for the labelled accepted rows, in bins, if they have ids."""
    training_rows: Ints
    """The labelled rows that are new to the model, and those that it was trained on."""


_DRAW_BINS, _IMPLAUSIBLE, _UNLIKELY = 1_000, 1e-6, 0.001


def for_whole_batch(
    counts: EvaluateCounts[CountsT], audit: float | None, usual: float | None
) -> tuple[EvaluateCounts[CountsT], Summary]:
    """The counts, with accepted rows that were left out of the table allowed for, and a note.

    `audit` is the share of them that the user says was kept, and `usual` the share of calibration
    rows that the rule accepts.
    """
    rows = counts.layers.sum()
    accepted = rows.rows[1]
    if share := kept_share(counts, audit):
        note = (
            f"Of the accepted rows, this table holds only an audit of about {percent(share)}. "
            "Coverage and missed rows allow for those that were left out."
        )
        summary = Summary(facts={"audit": share}, headline=[note])
        return with_accepted(counts, accepted / share), summary
    if note := sampling(rows):
        return counts, Summary(headline=[note])
    # The guard sends odd rows to review for reasons of its own.
    ordinary = counts.inputs.rows - int(counts.inputs.odd.sum())
    if not usual or upper_bound(accepted, ordinary, _IMPLAUSIBLE) >= _far_below(usual):
        return counts, Summary()
    note = (
        f"The rule accepts {percent(accepted / ordinary)} of these rows, against {percent(usual)} "
        "in calibration. "
    )
    if accepted:
        note += (
            "If accepted rows were left out, the figures for coverage and missed rows are wrong: "
            "keep those rows with a blank label, or give the share that was kept with --audit."
        )
    else:
        note += "They look like the rows for review alone, which say nothing of the others."
        counts = with_accepted(counts, ordinary * usual / max(1 - usual, 1 / ordinary))
    warn(note)
    return counts, Summary(headline=[note])


def kept_share(counts: EvaluateCounts[CountsT], audit: float | None) -> float | None:
    """The share of the batch's accepted rows that the table holds, if it has only an audit."""
    rows = counts.layers.sum()
    return (
        None if rows.rows[1] > 2 * rows.labelled[1] else audit or _drawn_share(counts.audit_draws)
    )


def _far_below(share: float) -> float:
    """A share with a quarter of the odds, that is also a fifth smaller."""
    return min(share / (4 - 3 * share), 0.8 * share)


def binned_draws(draws: Floats) -> Ints:
    return np.bincount((draws * _DRAW_BINS).astype(np.int64), minlength=_DRAW_BINS)


def _drawn_share(draws: Ints | None) -> float | None:
    """An audit takes the rows whose draw is below its share, so their draws give that away."""
    if draws is None or not draws.any():
        return None
    rows, largest = draws.sum(), (np.flatnonzero(draws)[-1] + 1) / _DRAW_BINS
    is_audit = largest ** np.count_nonzero(draws) < _IMPLAUSIBLE  # repeated ids count once
    return float(largest * (rows + 1) / rows) if is_audit else None


def repeats_training_rows(seen: Array | None, counts: Ints) -> Summary:
    """An alert if the table repeats training rows. `counts` has the new ones, then those `seen`."""
    if seen is None or not counts[1]:
        return Summary()
    share = float(counts[1] / counts.sum())
    if not is_reuse(seen, share, int(counts.sum())):
        return Summary()
    return alert(
        f"About {percent(share, 0)} of these rows look like training rows, cell for cell, so the "
        "figures flatter the model. Evaluate on rows that it never saw.",
        looks_like_training_rows=True,
    )


def looks_like_training_rows(by_outcome: Count, in_calibration: Bools) -> bool:
    """A model is nearly always right on its training rows, so far fewer errors give them away.

    `by_outcome` counts the rows that it gets right, and those that it gets wrong. `in_calibration`
    marks the calibration rows that it gets wrong.
    """
    right, rows = independent(by_outcome[0], by_outcome.sum())
    usual_wrong, usual_rows = int(np.count_nonzero(in_calibration)), len(in_calibration)
    plausible = 1 - upper_bound(usual_rows - usual_wrong, usual_rows, _UNLIKELY)
    is_far_fewer = ratio(by_outcome[1], by_outcome.sum()) < usual_wrong / usual_rows / 2
    return is_far_fewer and upper_bound(rows - right, rows, _UNLIKELY) < plausible


def too_few_errors(fails: str, by_outcome: Count, in_calibration: Bools) -> Summary:
    """An alert if the rows look like training rows. `fails` says what an error is: "is wrong"."""
    if not looks_like_training_rows(by_outcome, in_calibration):
        return Summary(facts={"looks_like_training_rows": False})
    rate, usual = ratio(by_outcome[1], by_outcome.sum()), float(in_calibration.mean())
    return alert(
        f"These look like training rows: the model {fails} on {percent(rate)} of them, against "
        f"{percent(usual)} in calibration. If so, the figures flatter it. Evaluate on rows that it "
        "never saw.",
        looks_like_training_rows=True,
    )
