"""A certified rule together with its task, as it decides each row on its own."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.errors import require
from sureset._base.inputs import (
    Array,
    Bools,
    ColumnLike,
    Floats,
    Ints,
    OtherKinds,
    frozen,
    require_array,
)
from sureset._base.labels import Label, label_array
from sureset._base.rates import Sample, labelled, ratios
from sureset.certification.decisions import OUTSIDE_SET, RIVAL, UNSURE, Decisions, Reason
from sureset.certification.guide import Guide
from sureset.certification.outcomes import (
    DecisionCounts,
)
from sureset.certification.proposals import LabelledProposals, Proposals, Proposer, read_eligible
from sureset.certification.risk import Certificate
from sureset.certification.rule import ACCEPTED, NO_RULE, Rule
from sureset.certification.spec import RuleSpec
from sureset.conformal.calibration import Calibration
from sureset.conformal.pools import read_strata
from sureset.conformal.regions import Regions, RowContext

INELIGIBLE = "not eligible"
NEW_STRATUM = "calibration never saw this stratum"


@dataclass(frozen=True, repr=False, eq=False)
class RowPolicy:
    """All of a `Policy` that needs no whole batch, and what it does to its calibration rows."""

    proposer: Proposer
    rule: Rule
    terms: RuleSpec
    eligible: Bools | None = None
    """Which calibration rows were eligible, if that is part of the rule."""
    guide: Guide | None = None
    """What the tuning rows showed, for certifying again."""

    def __post_init__(self) -> None:
        require(
            self.rule.certificates
            and self.rule.answers == len(self.class_names)
            and self.rule.strata == len(self.calibration.stratum_names)
            and (self.guide is None or self.guide.fits(self.rule.answers)),
            "The parts of the policy don't fit together.",
        )
        if self.eligible is not None:
            unknown = getattr(self.calibration, "unknown_strata", None)
            rows = len(self.calibration.strata) + (0 if unknown is None else len(unknown))
            require_array(self.eligible, "eligible", np.bool_, (rows,))
            frozen(self.eligible)

    @property
    def calibration(self) -> Calibration | OtherKinds:
        return self.proposer.calibration

    @property
    def class_names(self) -> tuple[Label, ...]:
        return self.proposer.answers

    @cached_property
    def classes(self) -> Array:
        return label_array(self.class_names)

    @property
    def certificates(self) -> tuple[Certificate, ...]:
        return self.rule.certificates

    def _decide_rows(
        self,
        output: object,
        context: RowContext,
        eligible: ArrayLike | None = None,
        regions: Regions | None = None,
        alpha: float | None = None,
    ) -> Decisions:
        """Each row on its own. `regions`, or else `alpha`, say what will be shown beside it."""
        require(
            (eligible is None) <= (self.eligible is None),
            "This policy was certified on eligible rows only. Pass eligible=, by the same rule.",
        )
        proposals, strata = self.proposer.propose(output), context.strata
        alpha = regions.alpha if regions is not None else alpha or self.terms.set_level
        if strata is None and self.rule.strata and not self.rule.is_by_stratum:
            alpha = None
        elif strata is not None or self.rule.strata:
            names = self.calibration.stratum_names
            codes = read_strata(strata, names, len(proposals), "no decision")
            proposals = replace(proposals, strata=np.asarray(codes))
        if alpha and regions is None:
            regions = self.proposer.special_regions(output, alpha, context)
        mask = read_eligible(eligible, len(proposals), "the batch")
        return self._decided(proposals, mask, alpha, regions)

    def _counted(
        self, decisions: Decisions, y: ColumnLike, sample: Sample | None = None
    ) -> DecisionCounts:
        """Counts that add across chunks. With a `sample`, `y` is for its rows only."""
        return DecisionCounts.of(decisions, self._truth(decisions, y, sample), sample)

    def _is_wrong(self, decisions: Decisions, y: ColumnLike, sample: Sample | None = None) -> Bools:
        """Which of the labelled rows the rule passed with a wrong answer."""
        passed, top = (labelled(own, sample) for own in (decisions.passed, decisions.top_columns))
        return np.asarray(passed & (top != self._truth(decisions, y, sample)))

    def _truth(self, decisions: Decisions, y: ColumnLike, sample: Sample | None) -> Ints:
        centre = None if decisions.centre is None else labelled(decisions.centre, sample)
        return self.proposer.truth(y, centre)

    @cached_property
    def max_errors(self) -> Floats:
        """The error allowed in each class, alone or in its pool. NaN where there is no limit."""
        limits = np.array([*(one.limit for one in self.certificates), math.nan])
        limits[limits == 1] = math.nan
        return frozen(np.fmax.reduce(limits[self.rule.certificate_of("error")]))

    @cached_property
    def errors(self) -> Floats:
        """By stratum and answer, the error in calibration under the promise that covers it."""
        counts, places = self.counts, self.rule.certificate_of("error")
        shared = ratios(counts.losses, counts.trials)[places]
        own = ratios(counts.wrong, counts.checked).reshape(places.shape)
        return frozen(np.where(places < 0, own, shared).round(4))

    @cached_property
    def calibration_rows(self) -> LabelledProposals:
        """The calibration rows."""
        return LabelledProposals.of(*self.proposer.calibration_rows(), self.eligible)

    @cached_property
    def calibration_decisions(self) -> Decisions:
        """What the rule does to the calibration rows."""
        return self._decided(self.calibration_rows.proposals, self.eligible, self.terms.set_level)

    @cached_property
    def counts(self) -> DecisionCounts:
        return DecisionCounts.of(self.calibration_decisions, self.calibration_rows.truth)

    def _decided(
        self,
        proposals: Proposals,
        eligible: Bools | None,
        alpha: float | None,
        sets: Regions | None = None,
    ) -> Decisions:
        reasons, code_of = self._reasons
        codes = self.rule.stops(proposals, code_of)
        # The rule's own level always has its say, since the calibration's figures allow for it.
        levels = {self.terms.set_level: None, alpha: sets} if alpha and self.rule.obeys_sets else {}
        for level, shown in levels.items():
            if not level or (shown is None and level == self.terms.set_level and self._is_in_sets):
                continue
            if (outside := self.proposer.outside_set(proposals, level, shown)) is not None:
                np.putmask(codes, outside & (codes < 0), reasons.index(Reason(OUTSIDE_SET)))
        if eligible is not None:
            np.putmask(codes, ~eligible, reasons.index(Reason(INELIGIBLE)))
        return Decisions(self, proposals, codes, reasons, eligible, alpha, sets)

    @cached_property
    def _is_in_sets(self) -> bool:
        """Whether the thresholds alone put each accepted answer in its set, at the rule's level."""
        assert self.terms.set_level is not None
        least = self.proposer.surely_in_set(self.terms.set_level)
        return bool((self.rule.gates.thresholds >= least).all())

    @cached_property
    def _reasons(self) -> tuple[tuple[Reason, ...], Ints]:
        """The reasons, and the place among them of each gate's."""
        rule, places = self.rule, {Reason(OUTSIDE_SET): 0, Reason(INELIGIBLE): 1}
        codes = np.full(2 * rule.gates.thresholds.size, ACCEPTED)
        limits = np.append(rule.gates.thresholds, -rule.gates.ceilings)
        for gate in np.flatnonzero(limits > -math.inf).tolist():
            stratum, column = divmod(gate, rule.answers)
            if stratum > rule.strata:
                name, most = self.class_names[column], -limits[gate]
                reason = Reason(RIVAL, f"the probability of {name!r} is over {most:.2g}")
            elif limits[gate] < math.inf:
                reason = Reason(UNSURE, self.proposer.shortfall(limits[gate]))
            elif rule.is_by_stratum and stratum == rule.strata:
                reason = Reason(NEW_STRATUM)
            else:
                reason = Reason(rule.withheld.get(column, NO_RULE))
            codes[gate] = places.setdefault(reason, len(places))
        return tuple(places), codes
