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
from sureset.certification.risk import RuleInputs
from sureset.certification.rule import planned
from sureset.certification.spec import RuleSpec
from sureset.certification.thresholds import prospects

_SEARCH = 0.6  # roughly what the search for a threshold leaves of a promise's chance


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
        inputs = settled(RuleInputs(proposer, asked, stand_ins, counts))
        promises = ErrorRisk().among(planned([inputs])[0])
        for promise, cuts in zip(promises, guide_cuts(inputs, promises), strict=True):
            if promise.rows and cuts.size:
                chance = (promise.chance or 0) * _SEARCH
                places, passing = prospects(cuts, promise.rows, promise.limit, chance)
                reaching = np.maximum.accumulate(passing[::-1])[::-1]
                steps = np.diff(cuts.rows[places], prepend=0) / cuts.size
                shares[at] += steps @ reaching * promise.rows / size
    return shares
