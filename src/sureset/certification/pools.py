"""Which answers share a promise. That is settled on other rows than those that test it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sureset._base.inputs import Bools, Floats, Ints
from sureset._base.rates import counted, upper_bound
from sureset.certification.proposals import LabelledProposals
from sureset.certification.risk import RuleInputs
from sureset.certification.spec import USUAL_MAX_ERROR
from sureset.certification.thresholds import Cuts, fewest_rows, passes, prospects
from sureset.conformal.ranks import rows_needed

FEWEST_GUIDING = 200
_AMPLE = 10  # times the fewest rows that can pass
_LEAST_EXCESS = 0.05
_MUCH = 0.25  # of a class's rows; a few right ones at its very top are no support
_DOUBT, _LIKELY = 0.25, 0.8
_SPARED = 16  # one row in this many


def settled(inputs: RuleInputs) -> RuleInputs:
    """With its pools. Calibration rows that had a say in them no longer count."""
    spec, guide, answers = inputs.spec, inputs.guide_rows, len(inputs.answers)
    shape, asked = (len(inputs.strata), answers), spec.max_error
    # Each of two answers has its own price, and so needs its own threshold.
    is_priced = spec.review_cost is not None and answers == 2
    if answers == 1 or not spec.bounds_error:
        return replace(inputs, pooled=np.zeros(shape, np.bool_))
    if spec.max_review is not None:  # the least error is one number, from all the accepted rows
        return replace(inputs, pooled=np.full(shape, spec.per_class is not True))
    if spec.per_class != "auto" or isinstance(asked, Mapping) or is_priced:
        return replace(inputs, pooled=np.full(shape, spec.per_class is False))
    limit = USUAL_MAX_ERROR if asked is None else asked
    ample, rows = _AMPLE * fewest_rows(limit, 1 - spec.assurance), inputs.evidence
    given = np.where(rows.eligible, rows.proposals.answers, -1)
    sizes = inputs.counts(given).sum(axis=1, keepdims=True)
    # Whatever their shares, no answer is ample among so few rows, and one of two is among so many.
    is_pooled, is_plain = np.broadcast_to(sizes < ample, shape), sizes < ample
    is_plain |= (answers == 2) & (sizes >= 2 * ample)
    if guide and len(guide) >= FEWEST_GUIDING:
        shares = np.bincount(guide.proposals.answers, minlength=answers) / len(guide)
        is_pooled = shares * sizes < ample
    elif not is_plain.all():
        is_spared = shuffled(rows, np.arange(len(rows))) % _SPARED == 0
        is_pooled = inputs.counts(np.where(is_spared, given, -1)) * _SPARED < ample
        truth = np.where(is_spared, -1, rows.truth)
        inputs = replace(
            inputs, evidence=replace(rows, truth=truth, eligible=rows.eligible & ~is_spared)
        )
    is_pooled = is_pooled & ~_is_named(inputs)
    if guide and asked is not None and is_pooled.any():
        is_pooled = _hosted(inputs, guide, is_pooled, int(sizes.sum()), limit)
        floors = _floors(inputs, guide, np.asarray(is_pooled.any(axis=0)), limit)
        is_pooled = is_pooled & (floors < np.inf)
        inputs = replace(inputs, floors=tuple(np.where(floors < np.inf, floors, -np.inf).tolist()))
        rows = inputs.evidence
        inputs = replace(
            inputs,
            evidence=replace(rows, eligible=rows.eligible & inputs.is_let_in(rows.proposals)),
        )
    return replace(inputs, pooled=is_pooled & (is_pooled.sum(axis=1, keepdims=True) > 1))


def shuffled(rows: LabelledProposals, among: Ints) -> Ints:
    """Some rows' places in a random order, which is the same however they were sorted."""
    keys = [key[among] for key in (rows.truth, rows.proposals.answers, rows.proposals.confidence)]
    order, places = np.argsort(keys[-1]), np.empty(len(among), np.int64)
    # Sorting by every key is ten times as slow, and only rows of equal confidence need it.
    is_same = np.diff(keys[-1][order], prepend=np.nan, append=np.nan) == 0
    is_tied = is_same[1:] | is_same[:-1]
    tied = np.sort(order[is_tied])
    order[is_tied] = tied[np.lexsort([key[tied] for key in keys])]
    places[order] = np.random.default_rng(0).permutation(len(among))
    return places


def expected_rows(inputs: RuleInputs) -> Floats:
    """The calibration rows that each class should have, going by the guide; else none."""
    guide, answers = inputs.guide_rows, len(inputs.answers)
    if not guide:
        return np.zeros(answers)
    rows: Ints = counted(guide.truth, answers)
    return rows * len(inputs.evidence) / len(guide)


def missed_in_guide(inputs: RuleInputs) -> tuple[Floats, Bools]:
    """By class, the share of all rows that the guide shows missed, and if that is over its cap."""
    guide, answers = inputs.guide_rows, len(inputs.answers)
    if not guide or inputs.spec.max_error is None:
        return np.zeros(answers), np.zeros(answers, np.bool_)
    cuts = Cuts.of(guide.proposals.confidence, guide.wrong)
    limit = np.nanmax(inputs.spec.max_errors(inputs.answers))
    threshold = cuts.confidence[cuts.wrong <= limit * cuts.rows].min(initial=np.inf)
    is_missed = guide.wrong & (guide.proposals.confidence >= threshold)
    rows, missed = (counted(truth, answers) for truth in (guide.truth, guide.truth[is_missed]))
    least = 1 - upper_bound(rows - missed, rows, 0.05)
    return missed / len(guide), np.asarray(least > inputs.spec.usual_caps(inputs.answers))


def _hosted(
    inputs: RuleInputs, guide: LabelledProposals, is_pooled: Bools, rows: int, limit: float
) -> Bools:
    """With the smallest ample class, if the small ones are sound and yet too few to pass alone."""
    answers, is_small = guide.proposals.answers, is_pooled[0]
    sizes = np.bincount(answers, minlength=len(is_small))
    is_free = ~is_small & ~_is_named(inputs)
    if len(is_pooled) > 1 or not is_free.any() or len(guide) < FEWEST_GUIDING:
        return is_pooled
    joined = is_small.copy()
    joined[np.flatnonzero(is_free)[sizes[is_free].argmin()]] = True
    floors, risk = _floors(inputs, guide, joined, limit), 1 - inputs.spec.assurance
    confidence = guide.proposals.confidence
    kept = is_small[answers] & (confidence >= floors[answers])
    kept &= confidence >= _threshold(guide, joined[answers], limit, risk)
    if not kept.any() or floors[joined & ~is_small] == np.inf:
        return is_pooled
    cuts = Cuts.of(confidence[kept], guide.wrong[kept])
    is_sound = passes(cuts.wrong[-1:], cuts.rows[-1:], limit + max(limit, _LEAST_EXCESS), _DOUBT)[0]
    alone = prospects(cuts, rows * cuts.size / len(guide), limit, risk)[1][-1]
    return joined[None] if is_sound and alone < _LIKELY else is_pooled


def _is_named(inputs: RuleInputs) -> Bools:
    """The classes that `max_missed` names, which stay out of any pool."""
    if not isinstance(inputs.spec.max_missed, Mapping):
        return np.zeros(len(inputs.answers), np.bool_)
    return inputs.spec.by_answer("max_missed", inputs.answers) < 1


def _threshold(guide: LabelledProposals, rows: Bools, limit: float, risk: float) -> float:
    """The lowest confidence at which these rows of the guide pass a test of their own."""
    cuts = Cuts.of(guide.proposals.confidence[rows], guide.wrong[rows])
    return float(cuts.confidence[passes(cuts.wrong, cuts.rows, limit, risk)].min(initial=np.inf))


def _floors(inputs: RuleInputs, guide: LabelledProposals, is_pooled: Bools, limit: float) -> Floats:
    """The confidence from which the guide supports each class in the pool; infinite for none.

    A class that is well over the limit at the pool's threshold joins only where it is near it.
    A small class has few rows of its own to go by, so its error is drawn towards that of a typical
    class: the more so, the more classes there are to show what is typical.
    """
    answers, confidence = guide.proposals.answers, guide.proposals.confidence
    rows = is_pooled[answers]
    rows &= confidence >= _threshold(guide, rows, limit, 1 - inputs.spec.assurance)
    accepted, wrong = (
        np.bincount(answers[kept], minlength=len(is_pooled)) for kept in (rows, rows & guide.wrong)
    )
    floors = np.full(len(is_pooled), -np.inf)
    if not (classes := np.count_nonzero(accepted)):
        return floors
    typical = (wrong / np.maximum(accepted, 1)).sum() / classes
    excess = max(limit, _LEAST_EXCESS)
    is_over = wrong + classes * typical > (limit + excess) * (accepted + classes)
    for column in np.flatnonzero(is_over & is_pooled):
        own = rows & (answers == column)
        cuts = Cuts.of(confidence[own], guide.wrong[own])
        is_near = cuts.wrong <= (limit + excess / 4) * cuts.rows
        within = np.flatnonzero(is_near & (cuts.rows >= _MUCH * cuts.size))
        floors[column] = cuts.confidence[within[-1]] if len(within) else np.inf
    # Out of the pool, a swallowed class that proves too small for a cap can be left free.
    least = rows_needed(min(inputs.spec.usual_caps(inputs.answers)[0], 0.5))
    floors[(expected_rows(inputs) < least) & missed_in_guide(inputs)[1]] = np.inf
    return floors
