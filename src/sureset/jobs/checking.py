"""What `evaluate` knows of a table beside the answers: its outcomes, groups, strata and audit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sureset._base.display import percent
from sureset._base.errors import warn
from sureset._base.hashing import is_reuse
from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset._base.rates import Sample, counted, labelled, upper_bound, with_accepted
from sureset.evaluation.outcomes import sampling
from sureset.evaluation.strata import Breakdown, StratumCounts
from sureset.jobs.summary import Summary

_DRAW_BINS, _IMPLAUSIBLE = 1_000, 1e-6


@dataclass(frozen=True)
class Known:
    """A chunk's outcomes. `y` is for the rows that `has_outcome` marks, and the rest for all."""

    y: Any
    has_outcome: Bools
    groups: Array | None
    strata: pa.Array | None
    """The column to report by."""
    audit_draws: Floats | None
    """What `predict --audit` drew for these rows, where ids make that repeatable."""

    def sample(self, passed: Bools | None) -> Sample:
        return Sample.of(self.has_outcome, passed, self.groups)

    def tally(
        self,
        sample: Sample,
        covered: Array | None,
        accepted: Array | None = None,
        wrong: Array | None = None,
    ) -> dict[str, Any]:
        """What every task counts alike. The arguments are those of `StratumCounts.of`."""
        tally = {"layers": counted(sample.layers, 2, sample)}
        if self.strata is not None:
            tally["by"] = StratumCounts.of(self.strata, covered, sample, accepted, wrong)
        if self.audit_draws is not None:
            draws = labelled(self.audit_draws, sample)[sample.layers == 1]
            tally["draws"] = counted((draws * _DRAW_BINS).astype(np.int64), _DRAW_BINS)
        return tally


def for_whole_batch(
    tally: dict[Any, Any], audit: float | None, usual: float | None
) -> tuple[dict[Any, Any], Summary]:
    """The tally, with accepted rows that were left out of the table allowed for, and a note.

    `audit` is the share of them that the user says was kept, and `usual` the share of calibration
    rows that the rule accepts.
    """
    rows = tally["layers"].sum()
    (_, accepted), (_, audited) = rows.rows, rows.labelled
    share = None if accepted > 2 * audited else audit or _drawn_share(tally.get("draws"))
    if share:
        note = (
            f"Of the accepted rows, this table holds only an audit of about {percent(share)}. "
            "Coverage and missed rows allow for those that were left out."
        )
        return with_accepted(tally, accepted / share), Summary(
            [note], {"audit": share}, headline=[note]
        )
    if note := sampling(rows):
        return tally, Summary(headline=[note])
    # The guard sends odd rows to review for reasons of its own.
    ordinary = tally["rows"] - int(np.sum(tally.get("odd", 0)))
    if not usual or upper_bound(accepted, ordinary, _IMPLAUSIBLE) >= _far_below(usual):
        return tally, Summary()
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
        tally = with_accepted(tally, ordinary * usual / max(1 - usual, 1 / ordinary))
    warn(note)
    return tally, Summary([note], headline=[note])


def _far_below(share: float) -> float:
    """A share with a quarter of the odds, that is also a fifth smaller."""
    return min(share / (4 - 3 * share), 0.8 * share)


def _drawn_share(draws: Ints | None) -> float | None:
    """An audit takes the rows whose draw is below its share, so their draws give that away."""
    if draws is None or not draws.any():
        return None
    rows, largest = draws.sum(), (np.flatnonzero(draws)[-1] + 1) / _DRAW_BINS
    is_audit = largest ** np.count_nonzero(draws) < _IMPLAUSIBLE  # repeated ids count once
    return float(largest * (rows + 1) / rows) if is_audit else None


def by_stratum(tally: dict[Any, Any], column: str | None) -> Summary:
    if column is None:
        return Summary()
    found = Breakdown.of(tally["by"], column)
    return Summary(facts={"breakdown": found}, headline=[found.extremes()], notes=found.blocks())


def training_rows(seen: Array | None, counts: Array | None) -> Summary:
    """An alert if the table repeats training rows. `counts` has the new ones, then those `seen`."""
    if seen is None or counts is None or not counts[1]:
        return Summary()
    share = float(counts[1] / counts.sum())
    if not is_reuse(seen, share, int(counts.sum())):
        return Summary()
    note = (
        f"About {percent(share, 0)} of these rows look like training rows, cell for cell, so the "
        "figures flatter the model. Evaluate on rows that it never saw."
    )
    warn(note)
    return Summary([note], {"looks_like_training_rows": True}, alerts=[note])
