"""How much a rule would automate with more or fewer calibration rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sureset._base.inputs import Floats
from sureset.certification.certify import proposer_for
from sureset.certification.error import ErrorRisk, guide_cuts
from sureset.certification.guide import Guide
from sureset.certification.pools import settled
from sureset.certification.proposals import LabelledProposals, Proposals
from sureset.certification.risk import Certificate, RuleInputs
from sureset.certification.rule import expected_caps, planned
from sureset.certification.spec import RuleSpec
from sureset.certification.thresholds import Cuts, prospects

_SEARCH = 0.6  # roughly what the search for a threshold leaves of a promise's chance
_SURE, _BETTER, _CAP_NOISE = 0.9, 0.7, 1.3


def rehearse(cal: object, sizes: Sequence[int], spec: RuleSpec) -> Floats:
    """The share of rows that `max_error` is expected to automate, with each number of rows.

    `cal` is a split calibration of out-of-fold output, which only stands in for the rows to come.
    Nothing is drawn at random, and costs and the cap on missed rows are left out.

    >>> from sureset.certification.tasks.answers import AnswerCalibration
    >>> cal = AnswerCalibration.of(np.arange(1000), np.arange(1000) % 40 > 0)
    >>> few, many = rehearse(cal, [40, 4000], RuleSpec(max_error=0.05))
    >>> bool(few == 0 and many > 0.95)
    True
    """
    proposer = proposer_for(cal, spec)
    asked = replace(spec, max_missed=1, review_cost=None, miss_cost=None)
    guide = LabelledProposals.of(*proposer.calibration_rows())
    proposals, shares = guide.proposals, np.zeros(len(sizes))
    counts = Guide.of(guide, len(proposer.answers))
    order = np.lexsort((proposals.answers, proposals.strata))
    for at, size in enumerate(sizes):
        # A plan goes by counts alone, and these rows have the counts to be expected.
        rows = order[((np.arange(size) + 0.5) * len(guide) / max(size, 1)).astype(np.int64)]
        expected = Proposals(
            proposals.answers[rows], proposals.confidence[rows], proposals.strata[rows]
        )
        stand_ins = LabelledProposals.of(expected, guide.truth[rows])
        shares[at] = expected_automation([RuleInputs(proposer, asked, stand_ins, counts)])[0]
    return shares


def expected_automation(cases: Sequence[RuleInputs], *, is_capped: bool = False) -> Floats:
    """The share that these rules should accept, going by their guides and counts of rows: its
    mean, and the ends of its likely range.

    `is_capped` allows for the cap on missed rows too, where there are two answers.
    """
    cases, share = [settled(inputs) for inputs in cases], np.zeros(3)
    for inputs, plan in zip(cases, planned(cases), strict=True):
        promises = ErrorRisk().among(plan)
        caps = expected_caps(inputs) if is_capped else np.full(len(inputs.answers), -np.inf)
        for promise, whole in zip(promises, guide_cuts(inputs, promises), strict=True):
            if promise.rows and whole.size:
                accepted = _accepted(promise, whole, caps[list(promise.answers)].max())
                share += accepted * promise.rows / len(inputs.evidence)
    return share / len(cases)


def _accepted(promise: Certificate, guide: Cuts, cap: float) -> Floats:
    """The mean share of one promise's rows, and its likely range.

    The guide's models saw fewer rows than the final one, so the high end is for fewer errors. A cap
    stops the threshold after a number of errors, which varies as a count does.
    """
    chance, shares = (promise.chance or 0) * _SEARCH, np.zeros(3)
    capped = guide.wrong[guide.confidence >= cap].max(initial=0) if cap > -np.inf else np.inf
    noise = _CAP_NOISE / np.sqrt(1 + capped * min(promise.rows / guide.size, 1))
    for at, (factor, side, sure) in enumerate(((1, 0, 0), (1, -1, _SURE), (_BETTER, 1, 1 - _SURE))):
        kept = guide.wrong * factor <= (capped + side) * np.exp(side * noise)
        if kept.any():
            cuts = Cuts(guide.confidence[kept], guide.rows[kept], guide.wrong[kept], guide.size)
            places, passing = prospects(
                cuts, promise.rows, eased(promise.limit, 1 / factor), chance
            )
            reaching = np.maximum.accumulate(passing[::-1])[::-1]
            steps = np.diff(cuts.rows[places], prepend=0) / cuts.size
            shares[at] = steps @ (reaching >= sure if side else reaching)
    return np.array([shares[0], shares.min(), shares.max()])


def eased(limit: float, gain: float) -> float:
    """A model with `gain` times fewer errors does at a limit as this one would at a larger one."""
    return gain * limit / (1 - limit + gain * limit)
