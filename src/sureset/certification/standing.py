"""Does a certificate still apply under a batch's class mix?"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sureset.certification.policy import Policy
from sureset.display import Block, Result, Table, columns_of, level
from sureset.errors import listing
from sureset.inputs.labels import Label
from sureset.shift.class_mix import BatchCounts, ClassMix
from sureset.shift.reweighting import Question, reweight
from sureset.stats import Rate, upper_bound

# A certified threshold sits at the edge of its limit, so the slightest move would tip it over.
_SLIGHT_RISE = 1.2


@dataclass(frozen=True)
class ClassStanding:
    applies: bool
    max_error: float
    error: Rate
    """The estimated error of the rows accepted as this class, under the batch's mix."""


@dataclass(frozen=True, repr=False, eq=False)
class CertificateStanding(Result):
    """Whether the class mix has moved so far that a certificate no longer applies."""

    applies: bool
    by_predicted: dict[Label, ClassStanding]
    """The classes that the policy accepts. Empty for a batch of no rows."""
    class_mix: ClassMix | None

    def _columns(self) -> Mapping[str, Any]:
        return columns_of([{"label": name, **vars(one)} for name, one in self.by_predicted.items()])

    def blocks(self) -> list[Block]:
        if self.class_mix is None or not self.class_mix.has_moved:
            return ["Nothing in the batch's class mix speaks against the certificate."]
        if self.applies:
            return ["The class mix has moved, but not so as to undo the certificate."]
        lapsed = [name for name, one in self.by_predicted.items() if not one.applies]
        rows = [
            (str(name), level(one.max_error), str(one.error), "yes" if one.applies else "no")
            for name, one in sorted(self.by_predicted.items(), key=lambda item: item[1].applies)
        ]
        return [
            f"The class mix has moved so far that the certificate no longer applies to rows "
            f"accepted as {listing(lapsed)}. Review those rows, or certify again on labelled rows "
            "with the new mix.",
            Table("", ("accepted as", "limit", "estimated error now", "still certified"), rows),
        ]


def certificate_standing(policy: Policy, counts: BatchCounts) -> CertificateStanding:
    """Judge each accepted class under the mix of the batch that `counts` describes.

    A class's certificate lapses when the mix has moved beyond noise, has raised the odds of an
    error by more than a fifth, and has thereby taken the error's bound over the limit. One
    certificate for all classes together lapses for all of them or for none.
    """
    if not counts.rows:
        return CertificateStanding(True, {}, None)
    calibration, classes = policy.calibration, len(policy.class_names)
    decided = policy.own_decisions
    given = np.where(decided.accepted, decided.top_columns, -1)
    is_wrong = decided.top_columns != calibration.labels
    questions = [Question(given, is_wrong, classes, is_by_label=True)]
    if not policy.per_class:
        questions.append(Question(np.minimum(given, 0), is_wrong, 1))
    mix, answers = reweight(calibration, counts, questions)
    limits, factors = policy.max_errors, answers[-1].odds_factors
    bound = np.minimum(upper_bound(*questions[-1].counts(), 1 - policy.assurance), limits)
    is_over = bound * factors / (1 - bound + bound * factors) > limits
    lapses = mix.has_moved & (factors > _SLIGHT_RISE) & is_over
    rates = answers[0].rates
    by_predicted = {
        policy.class_names[at]: ClassStanding(not lapses[at], float(limits[at]), rates[at])
        for at in np.flatnonzero(np.isfinite(policy.thresholds))
    }
    return CertificateStanding(all(one.applies for one in by_predicted.values()), by_predicted, mix)
