"""What other limits would automate. No calibration row is read, so choosing one costs nothing."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sureset._base.display import Block, Result, Table, columns_of, level, percent
from sureset._base.frames import Frame
from sureset._base.inputs import Ints
from sureset.certification.certify import rule_inputs
from sureset.certification.guide import Guide
from sureset.certification.multilabel import MultilabelPolicy
from sureset.certification.policy import Policy
from sureset.certification.proposals import LabelledProposals, Proposals
from sureset.certification.rehearsal import expected_automation
from sureset.certification.risk import RuleInputs
from sureset.certification.spec import USUAL_MAX_ERROR, RuleSpec

_LIMITS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_NEXT_TO_NONE = 0.005
_MOST_GUIDING = 50_000


@dataclass(frozen=True, repr=False, eq=False)
class Limits(Result):
    """What a few values of `max_error` would automate: an estimator's `limits_`.

    These are estimates from the tuning rows. No calibration row's label or output has a say in
    them, so a limit that you choose here keeps its full assurance.

    Attributes
    ----------
    automated : dict
        For each `max_error`, the share of rows that its rule is expected to accept. For
        multi-label data, it is the share of the yes-or-no questions.
    rows : int
        The tuning rows that the estimates are from.
    asked : float or None
        The model's own `max_error`, if that is one number.
    ranges : dict
        For each `max_error`, the least and the most that its rule is likely to accept. A wide
        range marks a limit that may pass or fail by the luck of the calibration rows.

    Examples
    --------
    >>> import sureset
    >>> from sklearn.datasets import load_breast_cancer
    >>> clf = sureset.ConformalClassifier("forest", trees=30)
    >>> limits = clf.fit(*load_breast_cancer(return_X_y=True)).limits_
    >>> limits.automated[0.01] < 0.5 < limits.automated[0.1]
    True
    """

    automated: dict[float, float]
    rows: int
    asked: float | None
    ranges: dict[float, tuple[float, float]]

    @classmethod
    def _of(
        cls, calibration: object, spec: RuleSpec, earlier: Policy | MultilabelPolicy | None = None
    ) -> Self | None:
        """None where no tuning rows were kept."""
        asked = spec.max_error if isinstance(spec.max_error, float) else None
        spec = spec.changed(max_error=USUAL_MAX_ERROR)
        cases = list(rule_inputs(calibration, spec, earlier=earlier).values())
        guides = [case.guide_rows for case in cases if case.guide_rows]
        if len(guides) < len(cases):
            return None
        cases = [_stand_in(case, guide) for case, guide in zip(cases, guides, strict=True)]
        shares = {
            limit: expected_automation(
                [replace(case, spec=replace(case.spec, max_error=limit)) for case in cases],
                is_capped=True,
            ).tolist()
            for limit in sorted({*_LIMITS, asked or USUAL_MAX_ERROR})
        }
        automated = {limit: share[0] for limit, share in shares.items()}
        ranges = {limit: (low, high) for limit, (_, low, high) in shares.items()}
        return cls(automated, len(guides[0]), asked, ranges)

    def _is_hopeless(self) -> bool:
        return all(high < _NEXT_TO_NONE for _, high in self.ranges.values())

    def _table(self) -> Table:
        """Of the limits that would automate nothing, or everything, only the nearest is shown.

        The model's own limit is left out, since its rule gives the measured share.
        """
        limits = [limit for limit in self.automated if limit != self.asked]
        shares = [self.automated[limit] for limit in limits]
        ends = [dict.fromkeys(percent(end, 0) for end in self.ranges[limit]) for limit in limits]
        lines = [
            (level(limit), percent(own, 0), " to ".join(likely))
            for limit, own, likely, before, after in zip(
                limits, shares, ends, [0, *shares[:-1]], [*shares[1:], 1], strict=True
            )
            if min(after, 1 - before) >= _NEXT_TO_NONE
        ]
        title = "Other limits (estimates)"
        return Table(title, ("limit on error", "automated", "likely range"), lines)

    def _blocks(self) -> list[Block]:
        return [
            self._table(),
            f"These estimates are from {self.rows:,} rows that don't calibrate, so a limit that "
            "you choose here keeps its assurance. Choose once: trying limits until one passes "
            "weakens the promise.",
        ]

    def _columns(self) -> Frame:
        return columns_of(self.to_dict()["limits"])

    def to_dict(self) -> dict[str, Any]:
        limits = [
            {"max_error": limit, "automated": self.automated[limit], "low": low, "high": high}
            for limit, (low, high) in self.ranges.items()
        ]
        return {"rows": self.rows, "asked": self.asked, "limits": limits}


def _stand_in(case: RuleInputs, guide: LabelledProposals) -> RuleInputs:
    """With tuning rows in place of the calibration rows: as many of them, in each stratum."""
    if len(guide) > _MOST_GUIDING:
        thinned = _taken(guide, np.arange(0, len(guide), math.ceil(len(guide) / _MOST_GUIDING)))
        case = replace(case, guide=Guide.of(thinned, len(case.answers)))
    strata = np.sort(case.evidence.proposals.strata)
    sizes = np.bincount(strata)
    places = (np.arange(len(strata)) - (sizes.cumsum() - sizes)[strata] + 0.5) / sizes[strata]
    rows = _taken(guide, (places * len(guide)).astype(np.int64))
    return replace(case, evidence=replace(rows, proposals=replace(rows.proposals, strata=strata)))


def _taken(rows: LabelledProposals, kept: Ints) -> LabelledProposals:
    own = rows.proposals
    return LabelledProposals.of(
        Proposals.of(own.answers[kept], own.confidence[kept]), rows.truth[kept]
    )
