"""`max_missed`: the share of a class's true rows that are accepted as something else.

Among two classes, the threshold of the other answer rises. Among more, a row goes to review where
this class is too probable, which leaves alone the answers that it is never mistaken for.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sureset._base.display import level, percent
from sureset._base.errors import listing, require, subject
from sureset._base.inputs import Bools, Floats, Ints
from sureset.certification.error import within_reach
from sureset.certification.risk import (
    TIES,
    TOO_FEW_ROWS,
    Certificate,
    Gates,
    Risk,
    RuleInputs,
    Wording,
    limit_range,
)
from sureset.certification.spec import USUAL_ALPHA
from sureset.certification.thresholds import Cuts, fewest_rows, most_losses
from sureset.conformal.ranks import rows_needed, threshold_rank

_NAMED = 4


class MissedRisk(Risk):
    """A number is certified. "auto" is held on average, by the rank that conformal sets use."""

    name = "missed"

    def trials(self, answers: Ints, accepted: Bools, truth: Ints) -> Ints:
        return truth

    def plan(self, inputs: RuleInputs) -> list[Certificate]:
        if len(inputs.answers) < 2:
            require(
                not inputs.spec.certifies_missed,
                "max_missed is about classes, or the sides of a cutoff, and this rule has neither. "
                "Use max_error.",
            )
            return []
        certified = inputs.spec.by_answer("max_missed", inputs.answers)
        counts, planned = inputs.true_counts, []
        for column, (limit, cap) in enumerate(zip(certified.tolist(), _caps(inputs), strict=True)):
            chance: float | None = 1 - inputs.spec.assurance
            scopes = list(zip(inputs.strata, counts[:, column].tolist(), strict=True))
            if math.isnan(limit) and cap < 1:
                limit, chance, rows = cap, None, int(counts[:, column].sum())
                if counts[:, column].min() < rows_needed(cap):
                    scopes = [(None, rows)]
                # Of two classes, the rare one is what the rule is for: hold it as well as we can.
                if len(inputs.answers) == 2 and rows:
                    limit = max(cap, math.ceil(1000 / (rows + 1)) / 1000)
            if limit < 1:
                planned += [
                    Certificate(self.name, (column,), stratum, limit, chance, rows)
                    for stratum, rows in scopes
                ]
        return planned

    def certify(
        self, inputs: RuleInputs, planned: Sequence[Certificate], held: Bools
    ) -> list[Certificate]:
        promises, rows = self.among(planned), inputs.evidence
        if not promises:
            return []
        # A certified limit needs an order of the rows that the calibration has no part in.
        reach = within_reach(inputs, planned)
        groups = inputs.members(promises, rows.truth, rows.mistakes)
        return [
            _held(inputs, promise, group if promise.chance else group[reach[group]])
            for promise, group in zip(promises, groups, strict=True)
        ]

    def close(self, gates: Gates, certificate: Certificate) -> None:
        column, threshold = certificate.answers[0], certificate.threshold
        strata = certificate._strata
        thresholds, ceilings = gates.thresholds[strata], gates.ceilings[strata]
        if thresholds.shape[1] == 2 or threshold == math.inf:
            others = np.arange(thresholds.shape[1]) != column
            thresholds[:, others] = np.maximum(thresholds[:, others], threshold)
        else:
            ceilings[:, column] = np.minimum(ceilings[:, column], -threshold)

    def promised(self, certificates: Sequence[Certificate], wording: Wording) -> str:
        certified = [promise for promise in certificates if promise.chance is not None]
        capped = [
            promise for promise in certificates if promise.chance is None and promise.is_promised
        ]
        sentences = []
        for promises, how in ((certified, wording.assured), (capped, "On average")):
            if not promises:
                continue
            names = wording.names(promises)
            whose = f"the true {names[0]!r} rows"
            if len(names) > 1:
                whose = "each class's true rows"
                if promises is certified and len(names) < len(wording.proposer.answers):
                    whose = f"the true rows of each of {listing(names, _NAMED)}"
                elif certified and promises is capped:
                    whose = "each other class's true rows"
            shares = [
                wording.rates[promise][0] / max(wording.rates[promise][1], 1)
                for promise in promises
            ]
            worst = wording.names([promises[int(np.argmax(shares))]])[0]
            seen = f"{percent(max(shares))} were"
            if len(names) > 1 and max(shares):
                seen = f"the most was {percent(max(shares))}, for {worst!r}"
            sentences.append(
                f"{how}, at most {limit_range(promises)} of {whose} are missed (accepted as "
                f"something else); in calibration, {seen}."
            )
        if free := wording.names([promise for promise in certificates if not promise.is_promised]):
            who = subject(free, "The class {} has", "The classes {} have")
            sentences.append(f"{who} too few calibration rows for a cap on missed rows.")
        return " ".join(sentences)

    def explanation(self, certificate: Certificate, wording: Wording) -> str:
        name = wording.names([certificate])[0]
        limit = certificate.limit * wording.spec.strictness
        aim = f"at most {level(limit)} of the true {name!r} rows are missed"
        if certificate.reason == TOO_FEW_ROWS:
            return (
                f"Certifying that {aim} takes at least "
                f"{fewest_rows(limit, certificate.chance or 0.5):,} of them, and calibration has "
                f"{certificate.rows:,}. Add rows, raise max_missed, or name only the classes that "
                "it is for."
            )
        return (
            f"No threshold sees to it that {aim}: the model is as sure about those that it misses "
            "as about any row."
        )


def _caps(inputs: RuleInputs) -> list[float]:
    """What "auto" means for each class. Without `max_error` there is no cap."""
    spec = inputs.spec
    if spec.max_error is None:
        return [1.0] * len(inputs.answers)
    errors = spec.max_errors(inputs.answers)
    errors = np.where(np.isnan(errors), np.nanmax(errors), errors)
    return list(np.maximum(spec.alpha or USUAL_ALPHA, 2 * errors).tolist())


def _held(inputs: RuleInputs, promise: Certificate, at_stake: Ints) -> Certificate:
    """With the lowest threshold that lets no more of the rows `at_stake` through than it may."""
    limit, rows = promise.limit * inputs.spec.strictness, promise.rows
    if promise.chance is not None:
        allowed = most_losses(rows, limit, promise.chance)
    elif rows >= rows_needed(promise.limit):
        allowed = max(rows - int(threshold_rank(rows, limit)), 0)
    else:
        return replace(promise, threshold=-math.inf, reason=TOO_FEW_ROWS)
    if allowed < 0:
        return replace(promise, reason=TOO_FEW_ROWS)
    promise = replace(promise, threshold=-math.inf, counted=rows, wrong=allowed)
    if len(at_stake) <= allowed:
        return promise
    proposals, column = inputs.evidence.proposals, promise.answers[0]
    clearance: Floats = proposals.confidence
    if len(inputs.answers) > 2:
        clearance = -proposals.output[:, column].astype(np.float64)
    is_missed, others = np.zeros(len(proposals), np.bool_), proposals.answers != column
    is_missed[at_stake] = True
    cuts = Cuts.of(clearance[others], is_missed[others])
    if not (passing := int(np.searchsorted(cuts.wrong, allowed, "right"))):
        return replace(promise, threshold=math.inf, reason=TIES)
    return replace(promise, threshold=cuts.threshold(passing - 1))
