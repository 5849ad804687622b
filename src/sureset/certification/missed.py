"""`max_missed`: the share of a class's true rows that are accepted as something else.

Among two classes, the threshold of the other answer rises. Among more, a row goes to review where
this class is too probable, which leaves alone the answers that it is never mistaken for. Such a
ceiling rests on nothing but wrong rows and counts, so that the tests of error stay exact.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sureset._base.display import level
from sureset._base.errors import listing, require, subject
from sureset._base.inputs import Bools, Floats, Ints
from sureset.certification.error import within_reach
from sureset.certification.pools import expected_rows, missed_in_guide, shuffled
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
from sureset.certification.thresholds import Cuts, fewest_rows, most_losses
from sureset.conformal.ranks import rows_needed

_NAMED = 4
_FEWEST_FORGIVEN, _MOST_FORGIVEN = 3, 9
_BEYOND_CHANCE = 0.99
_MOST_EXPECTED = 1.5  # times the rows that a promise has
_SCOUTS, _BY_LUCK = 32, 2
_JUST_UNDER = 1 - 2.0**-20
_NOISY_BITS = 16  # of a float32, which may differ between machines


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
        counts, planned, is_many = inputs.true_counts, [], len(inputs.answers) > 2
        is_pooled, caps = inputs.is_pooled, inputs.spec.usual_caps(inputs.answers)
        # A pooled class's count is part of its pool's test, so it may not set a certified ceiling.
        by_confidence = is_many and bool((is_pooled & (certified < 1)).any())
        for column, (limit, cap) in enumerate(zip(certified.tolist(), caps.tolist(), strict=True)):
            chance: float | None = 1 - inputs.spec.assurance
            scopes = list(zip(inputs.strata, counts[:, column].tolist(), strict=True))
            if math.isnan(limit) and cap < 1:
                limit, chance, rows = cap, None, int(counts[:, column].sum())
                if (is_many and is_pooled[column]) or counts[:, column].min() < rows_needed(cap):
                    scopes = [(None, rows)]
                # Of two classes, the rare one is what the rule is for: hold it as well as we can.
                if not is_many and rows:
                    limit = max(cap, _mean_share(0, rows))
            if limit < 1:
                by = by_confidence and bool(chance)
                planned += [
                    Certificate(self.name, (column,), at, limit, chance, rows, by_confidence=by)
                    for at, rows in scopes
                ]
        return planned

    def certify(
        self, inputs: RuleInputs, planned: Sequence[Certificate]
    ) -> tuple[list[Certificate], Bools]:
        """The promises with their thresholds, and the pooled rows that they might hold back."""
        promises, rows = self.among(planned), inputs.evidence
        certificates, stakes = [], {}
        groups = inputs.members(promises, rows.truth, rows.mistakes)
        reach, is_pooled = within_reach(inputs, planned), inputs.is_pooled
        columns = np.array([promise.answers[0] for promise in promises], np.int64)
        # A stratum, or a class that has become rarer, has fewer rows than the guide expects. But a
        # pooled class's count is part of its pool's test, and may have no say.
        most = np.array([_MOST_EXPECTED * promise.rows for promise in promises])
        allowances = _forgiven(inputs, columns, np.where(is_pooled[columns], math.inf, most))
        for promise, group, forgiven, telling in zip(
            promises, groups, *(part.tolist() for part in allowances), strict=True
        ):
            # A certified limit needs an order of the rows that the calibration has no part in.
            at_stake, column = group if promise.chance else group[reach[group]], promise.answers[0]
            if promise.chance or len(inputs.answers) == 2:
                certificates.append(_held(inputs, promise, at_stake))
                continue
            at_stake = at_stake if len(at_stake) > forgiven else at_stake[:0]
            least = forgiven if len(at_stake) < telling else 0
            if is_pooled[column] and len(at_stake):
                stakes[promise] = at_stake, least
            held = _held(inputs, promise, at_stake, least, is_firm=promise in stakes)
            if held.counted:
                limit = max(promise.limit, _mean_share(forgiven, promise.rows))
                held = replace(held, limit=limit, wrong=min(max(held.wrong, forgiven), held.rows))
            certificates.append(held)
        return certificates, _held_early(inputs, stakes)

    def close(self, gates: Gates, certificate: Certificate) -> None:
        column, threshold = certificate.answers[0], certificate.threshold
        strata = certificate._strata
        thresholds, ceilings = gates.thresholds[strata], gates.ceilings[strata]
        if thresholds.shape[1] == 2 or certificate.by_confidence or threshold == math.inf:
            others = np.arange(thresholds.shape[1]) != column
            thresholds[:, others] = np.maximum(thresholds[:, others], threshold)
        else:
            ceilings[:, column] = np.minimum(ceilings[:, column], -threshold)

    def promised(self, certificates: Sequence[Certificate], wording: Wording) -> str:
        certified = [promise for promise in certificates if promise.chance is not None]
        weakest: dict[tuple[int, ...], Certificate] = {}  # of a class's caps in the strata
        for one in certificates:
            if one.chance is None and one.limit >= weakest.get(one.answers, one).limit:
                weakest[one.answers] = one
        loose = list(weakest.values())
        capped = [promise for promise in loose if promise.is_promised and promise.limit < 1]
        usual = wording.spec.usual_caps(wording.proposer.answers)
        small = [one for one in capped if len(usual) > 2 and one.limit > usual[one.answers[0]]]
        stated_apart = set(small)
        capped = [promise for promise in capped if promise not in stated_apart]
        sentences = []
        for promises, how in ((certified, wording.assured), (capped, "On average")):
            if not promises:
                continue
            names = wording.names(promises)
            whose = f"the true {names[0]!r} rows"
            if len(names) > 1:
                whose = "each class's true rows"
                is_some = small if promises is capped else len(names) < len(usual)
                if is_some:
                    whose = f"the true rows of each of {listing(names, _NAMED)}"
                elif certified and promises is capped:
                    whose = "each other class's true rows"
            where = " in each stratum" * all(one.stratum is not None for one in promises)
            sentences.append(
                f"{how}, at most {limit_range(promises)} of {whose} are missed (accepted as "
                f"something else){where}."
            )
        if small:
            names = wording.names(small)
            whose = f"each small class ({listing(names, _NAMED)})" if sentences else "each class"
            sentences.append(
                f"For {whose}, a cap of {limit_range(small)} holds on average for its true rows "
                "that are missed (accepted as something else). The fewer rows a class has, the "
                "looser its cap."
            )
        if free := wording.names([one for one in loose if not one.is_promised or one.limit >= 1]):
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


def chance_of_a_ceiling(inputs: RuleInputs, planned: Sequence[Certificate]) -> float:
    """Roughly how likely the guide makes it that some class will need one."""
    from scipy.special import pdtr

    promises = [one for one in MissedRisk().among(planned) if not one.by_confidence]
    if len(inputs.answers) < 3 or not inputs.guide_rows or not promises:
        return 0.0
    if any(promise.chance for promise in promises):
        return 1.0
    missed = missed_in_guide(inputs)[0] * len(inputs.evidence)
    allowed = np.floor(inputs.spec.usual_caps(inputs.answers) * (expected_rows(inputs) + 1)) - 1
    columns = np.unique([one.answers[0] for one in promises])
    allowed = np.maximum(allowed[columns], _forgiven(inputs, columns, math.inf)[0])
    return 1 - float(pdtr(allowed, missed[columns]).prod())


def _forgiven(inputs: RuleInputs, columns: Ints, most_rows: Floats | float) -> tuple[Ints, Floats]:
    """For these classes, the missed rows that are let through anyway, and those that end that.

    The first is what chance allows a small class at its cap, and for a large one too few to loosen
    its promise; none, where the guide shows the class swallowed. The second would show that, with
    the guide's own added. A class is expected to have at most `most_rows`.
    """
    from scipy.special import bdtrik

    caps, whole = inputs.spec.usual_caps(inputs.answers)[columns], expected_rows(inputs)[columns]
    missed, is_swallowed = (part[columns] for part in missed_in_guide(inputs))
    expected = np.minimum(whole, most_rows)
    missed, at_cap = missed * expected / np.maximum(whole, 1e-300), caps * expected
    by_chance = np.clip(at_cap + 1.5 * np.sqrt(at_cap), _FEWEST_FORGIVEN, _MOST_FORGIVEN)
    forgiven = np.where(is_swallowed, 0, np.maximum(by_chance, at_cap / 2)).astype(int)
    guiding = len(inputs.guide_rows or ())
    both = np.rint(expected * (1 + guiding / len(inputs.evidence)))
    return forgiven, np.nan_to_num(bdtrik(_BEYOND_CHANCE, both, caps)) + 1 - missed * guiding


def _mean_share(allowed: int, rows: int) -> float:
    """What a class misses on average if so many of its calibration rows may be, rounded up."""
    return min(math.ceil(1000 * (allowed + 1) / (rows + 1)) / 1000, 1)


def _allowed(inputs: RuleInputs, promise: Certificate, rows: Ints) -> Ints:
    """How many of so many rows the usual cap lets be missed, rounded at random to its exact mean.

    The draw is seeded by the wrong rows, so the same rows give the same rule in any order.
    """
    evidence = inputs.evidence
    wrong = evidence.proposals.confidence[evidence.mistakes].astype(np.float32).view(np.uint32)
    seed = int((wrong >> _NOISY_BITS).sum(dtype=np.uint64)), promise.answers[0]
    room = promise.limit * inputs.spec.strictness * (rows + 1)
    return np.asarray(np.maximum(room + np.random.default_rng(seed).random() - 1, 0), np.int64)


def _ceilings(inputs: RuleInputs, column: int, at_stake: Ints) -> Floats:
    """The ceiling that lets 0, 1, 2 ... of these rows through."""
    chances = np.sort(inputs.evidence.proposals.output[at_stake, column].astype(np.float64))
    return np.append(np.where(chances > 0, chances * _JUST_UNDER, -math.inf), math.inf)


def _held(
    inputs: RuleInputs, promise: Certificate, at_stake: Ints, least: int = 0, is_firm: bool = False
) -> Certificate:
    """With the lowest threshold that lets no more of the rows `at_stake` through than it may.

    The usual cap lets at least `least` through. A class with too few rows for it is left free,
    unless `is_firm`.
    """
    limit, rows = promise.limit * inputs.spec.strictness, promise.rows
    if promise.chance is not None:
        allowed = most_losses(rows, limit, promise.chance)
    elif is_firm or rows >= rows_needed(promise.limit):
        allowed = max(int(_allowed(inputs, promise, np.array(rows))), min(least, rows))
    else:
        return replace(promise, threshold=-math.inf, reason=TOO_FEW_ROWS)
    if allowed < 0:
        return replace(promise, reason=TOO_FEW_ROWS)
    proposals, column = inputs.evidence.proposals, promise.answers[0]
    if len(at_stake) <= allowed:
        threshold = -math.inf
    elif len(inputs.answers) > 2 and not promise.by_confidence:
        threshold = -float(_ceilings(inputs, column, at_stake)[allowed])
    else:
        is_missed, others = np.zeros(len(proposals), np.bool_), proposals.answers != column
        is_missed[at_stake] = True
        cuts = Cuts.of(proposals.confidence[others], is_missed[others])
        passing = int(np.searchsorted(cuts.wrong, allowed, "right"))
        threshold = cuts.threshold(passing - 1) if passing else math.inf
    reason = TIES if threshold == math.inf else None
    return replace(promise, threshold=threshold, counted=rows, wrong=allowed, reason=reason)


def _held_early(inputs: RuleInputs, stakes: dict[Certificate, tuple[Ints, int]]) -> Bools:
    """The pools' right rows that the gates would hold back, had the later ones not been seen.

    A right row adds to its class's count, which can only loosen a ceiling or let the class in. So
    each is judged by those before it in a random order, and none has a say in its own gate.
    """
    rows, proposals = inputs.evidence, inputs.evidence.proposals
    is_held = np.zeros(len(rows), np.bool_)
    if not inputs.pooled.any():
        return is_held
    strata = proposals.strata if inputs.strata[0] is not None else 0
    right = np.flatnonzero(inputs.pooled[strata, proposals.answers] & rows.eligible & ~rows.wrong)
    right[shuffled(rows, right)] = right.copy()
    answers = proposals.answers[right]
    known = inputs.true_counts.sum(axis=0) - np.bincount(answers, minlength=len(inputs.answers))
    if not known.all():
        classes, first = np.unique(answers, return_index=True)
        is_held[right[first[known[classes] == 0]]] = True
    for promise, (at_stake, least) in stakes.items():
        column = promise.answers[0]
        is_own = answers == column
        ceilings, chances = _ceilings(inputs, column, at_stake), proposals.output[right, column]
        counts = np.arange(known[column], promise.rows + 1)
        allowed = _allowed(inputs, promise, counts).clip(least, len(at_stake))
        seen = is_own.cumsum() - is_own
        # A small class's rows may cost less if they are all counted at once, and get no credit.
        # A large class soon has the rows that lift its ceiling, and holds none back after that.
        own, held = is_own[:_SCOUTS].sum(), (~is_own & (chances > ceilings[least]))[:_SCOUTS].sum()
        lifting = max((len(at_stake) + 1) / promise.limit - known[column], 1)
        surely_has = (own - _BY_LUCK) * len(rows) / _SCOUTS
        if held * lifting / max(surely_has, lifting) > 2 * (own + 1):
            seen[_SCOUTS:] = is_own.sum()
            is_held[right[_SCOUTS:]] |= is_own[_SCOUTS:]
        is_held[right] |= ~is_own & (chances > ceilings[allowed][seen])
    return is_held
