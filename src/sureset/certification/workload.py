"""`max_review`: the threshold that leaves at most a share of the rows for people, and its error.

The threshold goes by the order of the confidences, and no label has a say in it. So one exact
bound on its error needs no allowance for a search. The proof is in docs/evidence/proofs.md.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sureset._base.display import level
from sureset._base.rates import upper_bound
from sureset.certification.pools import shuffled
from sureset.certification.risk import NO_ROWS, Certificate, RuleInputs
from sureset.certification.spec import RuleSpec
from sureset.certification.thresholds import most_losses

_STEPS = 10_000  # a limit is rounded up to a hundredth of a percent


def within_workload(
    inputs: RuleInputs, plan: Sequence[Certificate], rules: int
) -> list[Certificate]:
    """The planned promises, with one threshold for all and each one's bound as its limit.

    There are so many `rules` in all, one for each label.
    """
    spec, rows = inputs.spec, inputs.evidence
    assert spec.max_review is not None
    # The share for review and the error each get a fixed half of the risk.
    part = 0.5 if spec.simultaneous else 1
    risk = (1 - spec.assurance) * part / (rules if spec.simultaneous else 1)
    left = most_losses(len(rows), spec.max_review, risk)
    confidence = np.where(rows.eligible, rows.proposals.confidence, -math.inf)
    order = np.lexsort((shuffled(rows, np.arange(len(rows))), confidence))
    threshold = float(confidence[order[left]]) if left >= 0 else -math.inf
    is_accepted = rows.eligible & (confidence >= threshold)
    # The row that sets the threshold, and those that tie with it, are no fair sample on their own.
    is_above = is_accepted.copy()
    is_above[order[: left + 1]] = False

    certificates = []
    for promise, group in zip(plan, inputs.members(plan, rows.proposals.answers), strict=True):
        accepted, above = (rows.wrong[group[kept[group]]] for kept in (is_accepted, is_above))
        chance = (promise.chance or 0) * part
        if not len(accepted):
            certificates.append(replace(promise, chance=chance, reason=NO_ROWS))
            continue
        bound = max(float(upper_bound(w.sum(), len(w), chance)) for w in (accepted, above))
        certificates.append(
            replace(
                promise,
                limit=min(math.ceil(bound / spec.strictness * _STEPS) / _STEPS, 1.0),
                chance=chance,
                threshold=threshold,
                counted=len(accepted),
                wrong=int(accepted.sum()),
            )
        )
    return certificates


def review_remark(spec: RuleSpec, automated: float, of: str = "the rows") -> str:
    """What a rule promises of the share for review, given what it automates in calibration."""
    if spec.max_review is None:
        return ""
    share = level(spec.max_review)
    if 1 - automated > spec.max_review:
        return (
            f"More than the {share} that was asked for go to review, since the guard flags those "
            "rows or no promise covers them."
        )
    return (
        f"{'The same' if spec.simultaneous else 'A separate'} {level(spec.assurance)} assurance "
        f"covers one more promise: at most {share} of {of} go to review. The limit on error is the "
        "least that can be certified within that share."
    )
