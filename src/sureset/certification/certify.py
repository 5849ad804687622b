"""Certifying a rule for any task."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Concatenate, ParamSpec, Protocol, TypeAlias, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.errors import InputError, require
from sureset._base.hashing import row_hashes
from sureset._base.inputs import Array, require_same_length
from sureset._base.labels import Label
from sureset._base.multilabel import label_probabilities, true_labels
from sureset.certification.guide import Guide
from sureset.certification.multilabel import MultilabelPolicy
from sureset.certification.policy import Policy
from sureset.certification.proposals import LabelledProposals, Proposer, read_eligible
from sureset.certification.risk import RuleInputs
from sureset.certification.rule import certified_rules
from sureset.certification.spec import LimitByLabel, MaxMissed, PerClass, RuleSpec
from sureset.certification.tasks.answers import AnswerCalibration, AnswerProposer
from sureset.certification.tasks.classes import ClassProposer
from sureset.certification.tasks.values import ValueProposer
from sureset.certification.tuning import KeptTuning, TuningValues, attached_guide
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.label_sets import NO, YES
from sureset.conformal.multilabel import MultilabelCalibration, two_class_probabilities
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.weights import refuse_weights
from sureset.scores.residuals import Forecast

OneAnswer: TypeAlias = Calibration | RegressionCalibration | AnswerCalibration
"""A calibration whose rows each get one answer."""
Tuning: TypeAlias = tuple[ArrayLike | Forecast, ArrayLike]
"""The model's output and the truth, for other rows than the calibration rows."""

TASKS: dict[type, type[Proposer]] = {
    Calibration: ClassProposer,
    RegressionCalibration: ValueProposer,
    AnswerCalibration: AnswerProposer,
}
_BEYOND_CHANCE = 1e-9
_P = ParamSpec("_P")


class _Certifier(Protocol[_P]):
    """Tells a type checker which kind of policy each kind of calibration gets."""

    @overload
    def __call__(self, cal: OneAnswer, *args: _P.args, **kwargs: _P.kwargs) -> Policy: ...
    @overload
    def __call__(
        self, cal: MultilabelCalibration, *args: _P.args, **kwargs: _P.kwargs
    ) -> MultilabelPolicy: ...


def _typed_by_calibration(function: Callable[Concatenate[OneAnswer, _P], object]) -> _Certifier[_P]:
    """Overloads, without writing the options out again for each."""
    return cast("_Certifier[_P]", function)


@_typed_by_calibration
def certify(
    cal: OneAnswer | MultilabelCalibration,
    max_error: LimitByLabel | None = None,
    *,
    max_missed: MaxMissed = "auto",
    max_review: float | None = None,
    assurance: float = 0.9,
    per_class: PerClass = "auto",
    per_stratum: bool = True,
    simultaneous: bool = True,
    alpha: float | None = None,
    eligible: ArrayLike | None = None,
    tuning: Tuning | None = None,
    tolerance: float | str | None = None,
    cutoff: float | None = None,
    review_cost: float | None = None,
    miss_cost: LimitByLabel | None = None,
) -> Policy | MultilabelPolicy:
    """Find a rule that accepts many rows within certified limits, and sends the rest to review.

    Parameters
    ----------
    cal : Calibration, RegressionCalibration or MultilabelCalibration
        Made with ``method="split"``, on independent rows.
    max_error : float or dict, optional
        The share of the accepted rows that may be wrong, in the long run. A class left out of a
        dict is never accepted. It is 0.05, unless you give costs, `max_review` or a number for
        `max_missed`.
    max_missed : "auto", float or dict, default "auto"
        The share of a class's true rows that may be accepted as something else. A number is
        certified, and 1 lifts the cap. "auto" holds it on average to the larger of `alpha` and
        twice `max_error`; among three classes or more, more loosely for a small class that shows
        no sign of being swallowed. Without `max_error`, a class that has a limit is not itself
        accepted, unless every class has one.
    max_review : float, optional
        The share of the rows that may go to review, in place of the other limits. The rule is then
        certified at the least error that this allows.
    assurance : float, default 0.9
        The chance, over calibration sets, that the certified limits hold.
    per_class : "auto" or bool, default "auto"
        True gives each class its own promise, and False makes one for all accepted rows together.
        "auto" gives the classes with ample rows their own, and the rest share one.
    per_stratum : bool, default True
        If the calibration has strata, make the promises in each.
    simultaneous : bool, default True
        Make all the certified limits hold at once, and not just each on its own.
    alpha : float, optional
        The level of the sets that will be shown beside the decisions, to which an accepted
        answer is added if they rule it out. It is 0.1, unless ``max_missed=1``.
    eligible : array-like of bool, optional
        The calibration rows that a rule of your own lets through. `decide` then needs it too.
    tuning : (output, y), optional
        The model's output and the truth for other rows, such as out-of-fold ones. They show where
        the threshold is likely to lie. Poor ones cost accepted rows, but never the promise.
        A fitted estimator's `calibration_` brings its own, unless it was saved without its model.
    tolerance : float or str, optional
        For regression: accept a value as right to within half of this, such as 10 or "20%".
    cutoff : float, optional
        For regression: accept a row as below or above this value.
    review_cost, miss_cost : float, and float or dict, optional
        What a review costs, and what it costs to accept a row of each class as something else. The
        rule is then the cheapest, certified at the error that it turns out to have.

    Returns
    -------
    Policy or MultilabelPolicy

    Notes
    -----
    Thresholds are tested with exact binomial tests. The proofs are in docs/evidence/proofs.md.

    Examples
    --------
    >>> import sureset
    >>> random = np.random.default_rng(0)
    >>> proba = random.dirichlet([0.3, 0.2], 2000)
    >>> y = np.where(random.random(2000) < proba[:, 0], "repaid", "late")
    >>> cal = sureset.calibrate(proba, y, classes=["repaid", "late"])
    >>> policy = certify(cal, max_error=0.05, max_missed={"late": 0.02})
    >>> policy.error.value < 0.05, policy.by_predicted["late"].missed.value < 0.02
    (True, True)
    """
    spec = RuleSpec(
        max_error=max_error,
        max_missed=max_missed,
        max_review=max_review,
        review_cost=review_cost,
        miss_cost=miss_cost,
        tolerance=tolerance,
        cutoff=cutoff,
        assurance=assurance,
        per_class=per_class,
        per_stratum=per_stratum,
        simultaneous=simultaneous,
        alpha=alpha,
    )
    return certified(cal, spec, eligible=eligible, tuning=tuning)


def certify_answers(
    confidence: ArrayLike,
    correct: ArrayLike,
    max_error: float | None = None,
    *,
    max_review: float | None = None,
    assurance: float = 0.9,
    strata: ArrayLike | None = None,
    per_stratum: bool = True,
    simultaneous: bool = True,
    eligible: ArrayLike | None = None,
    tuning: tuple[ArrayLike, ArrayLike] | None = None,
    review_cost: float | None = None,
    miss_cost: float | None = None,
) -> Policy:
    """Certify which of a system's answers to accept, knowing only how sure it was of each.

    This serves a language model, an OCR engine, a matcher, or anything else that gives an answer
    and a score but no class probabilities.

    Parameters
    ----------
    confidence : array-like of float
        A number for each answer. Larger is surer, and any range will do.
    correct : array-like of bool
        Whether each answer was right.
    max_error : float, default 0.05
        The share of the accepted answers that may be wrong, in the long run.
    max_review : float, optional
        The share of the answers that may go to review, in place of `max_error`.
    assurance : float, default 0.9
        The chance, over sets of checked answers, that this holds.
    strata : array-like, optional
        A category for each answer, such as its subject. The promise then holds in each.
    per_stratum, simultaneous, eligible
        As for `certify`.
    tuning : (confidence, correct), optional
        Other checked answers, which show where the threshold is likely to lie.
    review_cost, miss_cost : float, optional
        What a review costs, and what it costs to accept a wrong answer. The rule is then the
        cheapest, certified at the error that it turns out to have.

    Returns
    -------
    Policy

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> confidence = random.random(2000)
    >>> policy = certify_answers(confidence, random.random(2000) < confidence**0.2)
    >>> policy.decide([0.99, 0.1]).accepted.tolist()
    [True, False]
    """
    cal = AnswerCalibration.of(confidence, correct, strata)
    return certify(
        cal,
        max_error,
        max_review=max_review,
        assurance=assurance,
        per_stratum=per_stratum,
        simultaneous=simultaneous,
        eligible=eligible,
        tuning=tuning,
        review_cost=review_cost,
        miss_cost=miss_cost,
    )


def certified(
    cal: object,
    spec: RuleSpec,
    *,
    eligible: ArrayLike | None = None,
    tuning: Tuning | None = None,
    earlier: Policy | MultilabelPolicy | None = None,
) -> Policy | MultilabelPolicy:
    """What `certify` does, with the rule's options as one value.

    An `earlier` rule for the same model stands in for `tuning`, with what its own rows showed.
    """
    require(
        tuning is None or (isinstance(tuning, tuple | list) and len(tuning) == 2),
        "tuning must be a pair (proba, y), for rows other than the calibration rows.",
    )
    cases = rule_inputs(cal, spec.certifying(), eligible, tuning, earlier)
    policies = _policies(list(cases.values()), eligible)
    if isinstance(cal, MultilabelCalibration):
        return MultilabelPolicy(cal, tuple(cases), tuple(policies))
    return policies[0]


def rule_inputs(
    cal: object,
    spec: RuleSpec,
    eligible: ArrayLike | None = None,
    tuning: Tuning | None = None,
    earlier: Policy | MultilabelPolicy | None = None,
) -> dict[Label, RuleInputs]:
    """What each label's rule is made from. Any other task has one rule, with no name."""
    if not isinstance(cal, MultilabelCalibration):
        assert not isinstance(earlier, MultilabelPolicy)
        return {"": _inputs(cal, spec, eligible, tuning, earlier)}
    before = earlier.by_label if isinstance(earlier, MultilabelPolicy) else {}
    tunings = _tuning_by_label(cal, tuning)
    return {
        name: _inputs(cal.by_label[name], own, eligible, tunings.get(name), before.get(name))
        for name, own in _spec_by_label(spec, cal.label_names)
    }


def kept_tuning(cal: object, tuning: Tuning) -> tuple[KeptTuning, ...]:
    """What a model keeps of its tuning rows: a guide for each rule that it could have."""
    if isinstance(cal, MultilabelCalibration):
        by_label = _tuning_by_label(cal, tuning).items()
        return tuple(kept_tuning(cal.by_label[name], own)[0] for name, own in by_label)
    if isinstance(cal, RegressionCalibration):
        assert isinstance(tuning[0], Forecast)
        return (TuningValues.of(tuning[0], np.asarray(tuning[1])),)
    if not isinstance(cal, Calibration | AnswerCalibration):
        return ()
    proposer = proposer_for(cal, RuleSpec())
    return (Guide.of(_proposed(proposer, tuning), len(proposer.answers)),)


def _spec_by_label(spec: RuleSpec, names: tuple[Label, ...]) -> Iterator[tuple[Label, RuleSpec]]:
    """What is asked of each label's own two-class rule, for the labels that get one.

    A dict goes by label. A number for `max_missed` is about the rows that have the label.
    """
    errors, caps = (spec.by_answer(name, names).tolist() for name in ("max_error", "max_missed"))
    costs = None if spec.miss_cost is None else spec.miss_costs(names).tolist()
    for at, name in enumerate(names):
        if isinstance(spec.max_error, Mapping) and math.isnan(errors[at]):
            continue
        missed: MaxMissed = "auto"
        if not math.isnan(caps[at]):
            missed = 1 if caps[at] == 1 else {YES: caps[at]}
        binary = replace(
            spec,
            max_error=None if spec.max_error is None else errors[at],
            max_missed=missed,
            miss_cost=None if costs is None else costs[at],
        )
        if binary.certifies:
            yield name, binary


def _tuning_by_label(cal: MultilabelCalibration, tuning: Tuning | None) -> dict[Label, Tuning]:
    if tuning is None:
        return {}
    names = cal.label_names
    truth = np.array([NO, YES])[true_labels(tuning[1], names).T * 1]
    outputs = two_class_probabilities(label_probabilities(tuning[0], names))
    return {name: (both, y) for name, both, y in zip(names, outputs, truth, strict=True)}


def proposer_for(cal: object, spec: RuleSpec, caller: str = "certify") -> Proposer:
    """The task for a calibration that was held out from the one model that will predict."""
    single = pooled(cal) if isinstance(cal, CrossCalibration) else cal
    if not isinstance(single, OneAnswer) or type(single) not in TASKS:
        raise InputError(
            f"{caller} needs what sureset.calibrate or one of its kin returns, not a "
            f"{type(cal).__name__}."
        )
    require(
        single is cal and single.method == "split",
        f"{caller} needs a calibration with method='split', not {single.method!r}: its tests hold "
        "only on rows that were held out from the one model that will predict.",
    )
    refuse_weights(getattr(single, "weights", None), caller)
    task, options = (
        TASKS[type(single)],
        {name: getattr(spec, name) for name in ValueProposer.options},
    )
    for name, value in options.items():
        require(value is None or name in task.options, f"{name} is for regression. Leave it out.")
    return task.of(single, options)


def _policies(all_inputs: list[RuleInputs], eligible: ArrayLike | None) -> list[Policy]:
    return [
        Policy.of(inputs, rule, None if eligible is None else inputs.evidence.eligible)
        for inputs, rule in zip(all_inputs, certified_rules(all_inputs), strict=True)
    ]


def _inputs(
    cal: object,
    spec: RuleSpec,
    eligible: ArrayLike | None,
    tuning: Tuning | None,
    earlier: Policy | None,
) -> RuleInputs:
    proposer = proposer_for(cal, spec)
    proposals, truth = proposer.calibration_rows()
    rows = LabelledProposals.of(
        proposals, truth, read_eligible(eligible, len(truth), "the calibration")
    )
    if tuning is None:
        is_alike = earlier is not None and earlier.terms.decisive == spec.decisive
        known = earlier.guide if earlier and is_alike else None
        return RuleInputs(proposer, spec, rows, known or attached_guide(proposer))
    guide = _proposed(proposer, tuning)
    require(
        not _overlap(rows, guide),
        "tuning holds the calibration rows, or many of them, which would void the certificate. "
        "Give other rows, or leave it out.",
    )
    return RuleInputs(proposer, spec, rows, Guide.of(guide, len(proposer.answers)))


def _proposed(proposer: Proposer, tuning: Tuning) -> LabelledProposals:
    guiding = proposer.propose(tuning[0])
    outcomes = proposer.truth(tuning[1], guiding.centre)
    require_same_length(len(guiding), "the tuning output", y=outcomes)
    return LabelledProposals.of(guiding, outcomes)


def _overlap(first: LabelledProposals, second: LabelledProposals) -> bool:
    """Whether two samples are more alike than any two independent ones could well be.

    A row that occurs just twice has its copies in different samples at most half of the time.
    Where rows tie in large blocks, the blocks' sizes give a shared sample away instead.
    """
    from scipy.special import bdtrc, chdtr

    def hashes(rows: LabelledProposals) -> Array:
        proposals = rows.proposals
        words = proposals.confidence.astype(np.float64).view(np.uint16).reshape(-1, 4)
        centre = [] if proposals.centre is None else [np.arcsinh(proposals.centre)]
        return row_hashes(np.column_stack([words, proposals.answers, rows.truth, *centre]))

    _, kinds = np.unique(np.append(hashes(first), hashes(second)), return_inverse=True)
    both = np.bincount(kinds)
    in_first = np.bincount(kinds[: len(first)], minlength=len(both))
    pairs, share = in_first[both == 2], len(first) / len(kinds)
    if len(both) < 2 or share == 1:
        return False
    if bdtrc(np.count_nonzero(pairs == 1) - 1, len(pairs), 0.5) < _BEYOND_CHANCE:
        return True
    # Half a row of difference is added to each block, since exact agreement can be luck.
    gaps = (in_first - share * both) ** 2 + 1 / 12
    return bool(chdtr(len(both) - 1, (gaps / (share * (1 - share) * both)).sum()) < _BEYOND_CHANCE)
