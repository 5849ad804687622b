"""What mistakes and reviews cost, and the thresholds that cost the least."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sureset._base.inputs import Floats, Ints
from sureset._base.rates import upper_bound
from sureset.certification.proposals import LabelledProposals
from sureset.certification.risk import Certificate, RuleInputs
from sureset.certification.thresholds import Cuts

_CANDIDATES = 64
_FEWEST_GUIDING = 50


@dataclass(frozen=True, eq=False)
class Costs:
    """The prices for one rule."""

    inputs: RuleInputs
    review: float
    miss: Floats

    @classmethod
    def of(cls, inputs: RuleInputs) -> Self | None:
        review = inputs.spec.review_cost
        return (
            None if review is None else cls(inputs, review, inputs.spec.miss_costs(inputs.answers))
        )

    def savings(self, rows: LabelledProposals, group: Ints, thresholds: Floats) -> Floats:
        """What each threshold saves on some rows, against reviewing them all."""
        order = group[np.argsort(-rows.proposals.confidence[group], kind="stable")]
        each = self.review - rows.wrong[order] * self.miss[rows.truth[order]]
        reached = np.searchsorted(-rows.proposals.confidence[order], -thresholds, "right")
        return np.append(0, each.cumsum())[reached]

    def bounded(self, promise: Certificate, cuts: Cuts, group: Ints, guiding: Ints) -> Certificate:
        """The cheapest threshold, with the exact bound on its error as the limit.

        A threshold that the guide chose is bounded like any fixed one. Without a guide it is one
        of a few that are set by counts, and the bound holds for all of those at once.
        """
        guide, chance = self.inputs.guide_rows, promise.chance or 0
        if guide is not None and len(guiding) >= _FEWEST_GUIDING and promise.stratum is None:
            guide_cuts = Cuts.of(guide.proposals.confidence[guiding], guide.wrong[guiding])
            threshold = self._cheapest(guide, guiding, guide_cuts, np.arange(len(guide_cuts.rows)))
        else:
            places = cuts.spread(_CANDIDATES)
            threshold = self._cheapest(self.inputs.evidence, group, cuts, places)
            chance /= _CANDIDATES
        if not (reached := np.count_nonzero(cuts.confidence >= threshold)):
            return promise
        counted, wrong = int(cuts.rows[reached - 1]), int(cuts.wrong[reached - 1])
        limit = math.ceil(float(upper_bound(wrong, counted, chance)) * 1000) / 1000
        return replace(promise, limit=limit, threshold=threshold, counted=counted, wrong=wrong)

    def _cheapest(self, rows: LabelledProposals, group: Ints, cuts: Cuts, places: Ints) -> float:
        """The middle of the thresholds that could well be the cheapest, or infinity for none.

        The very cheapest on a sample stops just short of one of its mistakes, and so is noisy.
        """
        if not len(places):
            return math.inf
        savings = np.append(0, self.savings(rows, group, cuts.confidence[places]))
        mistakes = self.miss[rows.truth[group[rows.wrong[group]]]]
        typical = max(mistakes.mean() if len(mistakes) else self.miss.max(), 1e-300)
        weights = np.exp((savings - savings.max()) / typical)
        # Rows that tie, or lie between two candidates, can't be split.
        weights *= np.gradient(np.append(0, cuts.rows[places]))
        middle = int(np.searchsorted(weights.cumsum(), weights.sum() / 2))
        # A few rows without a mistake don't show that they are worth the next one.
        if savings[middle] <= typical / 2:
            return math.inf
        return cuts.threshold(places[middle - 1])
