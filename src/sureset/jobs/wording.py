"""Results in plain words, for the top of a report and for warnings."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from sureset._base.display import DASH, Block, Table, amount, level, percent
from sureset._base.errors import listing
from sureset._base.inputs import Ints
from sureset._base.labels import Label
from sureset._base.rates import TOO_FEW_LABELS, Rate, ratio
from sureset.certification.multilabel import MultilabelPolicy
from sureset.certification.outcomes import ClassDecisions, DecisionSummary
from sureset.certification.policy import Policy
from sureset.certification.verdicts import NONE_ACCEPTED, NOT_CONFIRMED
from sureset.conformal.calibration import Calibration
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.weights import weighted_sentence
from sureset.evaluation.coverage import AS_PROMISED, BELOW_PROMISE
from sureset.evaluation.sets import Evaluation
from sureset.evaluation.singletons import SingletonError
from sureset.guard.gate import STRANGE
from sureset.jobs.summary import Summary
from sureset.models.reliance import Reliance
from sureset.pipeline.backtest import Backtest

_MOST_LABELS, _MOST_REASONS = 4, 3
_NOT_PROMISED = "Not promised: the outcome of any one row, or anything about rows unlike these."
_AN_AVERAGE = (
    f"{_NOT_PROMISED} The promise is an average over many rows, so a small batch or some kinds of "
    "row can do worse."
)
_NEXT = (
    "Next: decide new rows with sureset predict, and give the rest to a person. As outcomes come "
    "in, check the rule with sureset evaluate."
)
_NEXT_WITHOUT_RULE = (
    "Next: get {} for new rows with sureset predict. As outcomes come in, check them with sureset "
    "evaluate."
)
_MEND = "run sureset recalibrate, or fit again, on recent labelled rows."
_ADVICE = {
    AS_PROMISED: "These rows show no breach of the rule. Check it again as more outcomes come in.",
    NOT_CONFIRMED: "If the excess stays, run sureset recalibrate on recent labelled rows.",
    BELOW_PROMISE: f"Give these decisions to a person until the rule is mended: {_MEND}",
    NONE_ACCEPTED: "The rule decides none of these rows, so they can't test it.",
    TOO_FEW_LABELS: "Label a random sample of the accepted rows, and check again.",
}


def rule(policy: Policy | MultilabelPolicy | None) -> list[Block]:
    """How much the rule automates, how often that is wrong and what it misses; or why it can't."""
    if policy is None:
        return [
            "No row is automated, since no error limit was set. To certify which answers can be "
            "acted on without a person, give --max-error to fit, calibrate or recalibrate."
        ]
    parts = [policy] if isinstance(policy, Policy) else policy.policies
    summaries = [part._statement.summary for part in parts]
    title = f"On the {summaries[0].rows:,} calibration rows, which set the rule (not a promise)"
    table, statement = by_decision(summaries, title, parts[0].proposer.named), parts[0]._statement
    if not table:
        return [policy._headline()]
    risk, assurance = level(1 - statement.spec.assurance), level(statement.spec.assurance)
    scope = (
        f"{_NOT_PROMISED} New rows can do worse than the table, and a small batch can exceed a "
        f"limit. An assurance of {assurance} leaves a chance of up to {risk} that the calibration "
        "rows were misleading, and that a limit fails in the long run."
    )
    opening, promised, unpromised = (
        (statement.opening, statement.promised, statement.uncapped)
        if isinstance(policy, Policy)
        else (policy._opening, policy._promised, policy._unpromised)
    )
    if parts[1:]:
        is_settled = np.all([part._statement.accepted for part in parts], axis=0)
        opening += f" {left_open(int((~is_settled).sum()), len(is_settled))}"
    return [opening, f"Promised: {promised}", *table, f"{scope} {unpromised}".rstrip()]


def left_open(rows: int, among: int) -> str:
    """A few open questions in each row can leave people nearly every row to read."""
    return f"In {percent(ratio(rows, among))} of the rows, at least one question is left open."


def next_steps(has_rule: bool, regions: str, tests: Sequence[Backtest]) -> Summary:
    """What to do with a model. One whose promises end at a date is of no use for later rows.

    `regions` names the sets or intervals, if they are promised for rows like the labelled ones.
    """
    ended = next((test for test in tests if test.expires and not test.is_inferred), None)
    if ended is None:
        if has_rule or not regions:
            return Summary(headline=[_NEXT] * has_rule)
        return Summary(headline=[_AN_AVERAGE, _NEXT_WITHOUT_RULE.format(regions)])
    day = ended._shown_time(ended.latest)
    return Summary(
        alerts=[f"All that follows holds only for rows dated up to {day}."],
        headline=[f"Next: for later rows, fit again with --time {ended.column!r}."],
    )


def decided(decisions: DecisionSummary | None, policy: Policy | None) -> list[Block]:
    """What became of a batch's rows: any verdict first, or the commonest reasons for review."""
    if decisions is None or policy is None:
        return rule(None)
    reasons = list(decisions.to_review.items())
    if others := reasons[_MOST_REASONS:]:
        reasons[_MOST_REASONS:] = [("other reasons", sum(rows for _, rows in others))]
    why = "; ".join(f"{reason} ({rows:,})" for reason, rows in reasons)
    sentences = [
        decisions._figures(),
        f"Reasons for review: {why}." if why and not decisions.verdict else "",
        policy.proposer.meaning if decisions.accepted else "",
    ]
    return [
        *advised(decisions.verdict, decisions._judgement()),
        " ".join(filter(None, sentences)),
        *by_decision([decisions], "", policy.proposer.named),
    ]


def advised(verdict: str | None, judgement: str) -> list[Block]:
    """The verdict on a rule, if there were labels, and what to do about it."""
    if verdict is None:
        return []
    return [f"{judgement or f'Verdict: {verdict}.'} {_ADVICE.get(verdict, '')}".rstrip()]


def checked(decided: list[Block], covered: list[Block], verdict: str) -> list[Block]:
    """How the rule did, and the sets or intervals. `verdict` is theirs: a failure comes first."""
    if verdict != BELOW_PROMISE or any(_MEND in str(block) for block in decided):
        return [*decided, *covered]
    return [f"{covered[0]} To mend the coverage, {_MEND}", *covered[1:], *decided]


def by_decision(
    summaries: Sequence[DecisionSummary], title: str, named: Callable[[Label], str] = str
) -> list[Table]:
    """How many rows get each decision, how often it is wrong, and what is missed.

    Several summaries are one for each label, and their yes-or-no questions are counted together.
    """
    first, rows = summaries[0], sum(summary.rows for summary in summaries)
    if not (accepted := sum(summary.accepted for summary in summaries)):
        return []
    given = {named(k): [own.by_predicted[k] for own in summaries] for k in first.by_predicted}
    if len(given) > _MOST_LABELS:
        ranked = sorted(given, key=lambda name: -given[name][0].accepted)
        kept, others = ranked[: _MOST_LABELS - 1], ranked[_MOST_LABELS - 1 :]
        rest = [part for name in others for part in given[name]]
        given = {name: given[name] for name in kept} | {f"({len(others):,} others)": rest}

    def line(name: str, count: int, parts: Sequence[ClassDecisions] = ()) -> list[str]:
        errors, missed = [part.error for part in parts], [part.missed for part in parts]
        return [name, f"{count:,}", percent(ratio(count, rows)), _pooled(errors), _pooled(missed)]

    lines = [line(name, sum(p.accepted for p in parts), parts) for name, parts in given.items()]
    lines.append(line("(to a person)", rows - accepted))
    unit, interval = ("questions", "") if summaries[1:] else ("rows", " (95% interval)")
    header = ["decision", unit, "share", f"wrong{interval}", "true cases missed"]
    width = 3 if first.error is None else 4 + (len(given) > 1)
    return [Table(title, header[:width], [line[:width] for line in lines])]


def _pooled(rates: Sequence[Rate | None]) -> str:
    """One rate with its interval, or the share that several come to."""
    known = [rate for rate in rates if rate and rate.value >= 0]
    if len(known) < 2:
        return str(known[0]) if known else DASH
    return percent(sum(rate.value * rate.rows for rate in known) / sum(r.rows for r in known))


def coverage(truth: str, alpha: float, is_covered: bool) -> str:
    """What a set or an interval promises, as the end of a sentence."""
    if not is_covered:
        return "but the data changes with time, so its coverage is not promised"
    return f"made to hold the true {truth} {level(1 - alpha)} of the time"


def sets_beside_rule(alpha: float, is_covered: bool) -> str:
    return f"Every row also gets a set of labels, {coverage('one', alpha, is_covered)}."


def estimate(
    error: SingletonError,
    singleton_rate: float | None = None,
    given: Collection[Label] | None = None,
    *,
    is_covered: bool = True,
) -> list[Block]:
    """What the sets come to. Of a batch, `given` is the labels that some set holds alone."""
    share = error.singleton_rate.value if singleton_rate is None else singleton_rate
    opening = f"Every row gets a set of labels, {coverage('one', error.alpha, is_covered)}."
    if not share:
        return [f"{opening} No set has a single label."]
    some = percent(share, 0) if share >= 0.01 else "Under 1%"
    opening += f" {some} of the sets have a single label."
    if not error.overall.value >= 0:
        return [opening]
    opening += (
        f" That alone is no decision: an estimated {percent(error.overall.value)} of such labels "
        f"are wrong{'' if is_covered else ' on rows like the calibration rows'}."
    )
    if error.class_mix:
        opening += " The intervals below allow for doubt about this batch's mix of classes."
    by_label = {k: rate for k, rate in error.by_predicted.items() if given is None or k in given}
    return [opening, *_lone_errors(by_label, "estimated to be wrong")]


def evaluated(evaluation: Evaluation, has_decisions: bool) -> list[Block]:
    if has_decisions:
        short = [k for k, row in evaluation.by_class.items() if row.verdict == BELOW_PROMISE]
        return [evaluation._how_often_held("sets", "label", evaluation.coverage, short)]
    by_label = {name: row.singleton_error for name, row in evaluation.by_predicted.items()}
    return [evaluation._headline(), *_lone_errors(by_label, "wrong")]


def _lone_errors(by_label: Mapping[Label, Rate], how: str) -> list[Table]:
    """How often each lone label is wrong; of many labels, those that surely are most often."""
    given = {name: rate for name, rate in by_label.items() if rate.rows and rate.value >= 0}
    heading = "lone label"
    if len(given) > _MOST_LABELS:
        heading = f"lone label (worst of {len(given):,})"
        worst = sorted(given.items(), key=lambda item: -item[1].low)[: _MOST_LABELS - 1]
        given = dict(sorted(worst, key=lambda item: -item[1].value))
    lines = [(str(name), str(rate)) for name, rate in given.items()]
    return [Table("", (heading, f"{how} (95% interval)"), lines)] if lines else []


def reliance(models: Sequence[object]) -> Summary:
    """Which columns the models rely on, if they are blends."""
    found = Reliance.of(models)
    if found is None:
        return Summary()
    facts = {"reliance": found.shares}
    if list(found.shares.values()) == [1]:  # a lone column has it all, which says nothing
        return Summary(facts=facts)
    return Summary(found._blocks(), facts, [found], notes=[found._headline()])


def table_read(rows: int, features: int, name: str) -> str:
    return f"Read {amount(rows, 'labelled row')} with {amount(features, 'feature')} from {name}"


def strata_as_feature(name: str) -> str:
    return (
        f"{name!r} is also a feature, so the model can answer differently by it. --ignore keeps it "
        "from the model, and each stratum still gets its promises."
    )


def odd_rows(reasons: Sequence[str], rows: Ints, has_rule: bool) -> Summary:
    """The rows that the guard flags. A certified rule's own summary already lists them."""
    found = {reasons[at]: int(rows[at]) for at in np.argsort(-rows, kind="stable") if rows[at]}
    # Every honest batch has a few strange rows. One with too many gets a warning of its own.
    faults = {reason: count for reason, count in found.items() if reason != STRANGE}
    lines = [(reason, f"{count:,}") for reason, count in faults.items()]
    title = "Rows unlike any in training, whose answers are less sure. Check their spelling."
    shown = [Table(title, ("cause", "rows"), lines)] if faults and not has_rule else []
    note = (
        f"Answers are less sure for {amount(sum(faults.values()), 'row that is', 'rows that are')} "
        "unlike any in training: "
        f"{listing(faults, most=3)}."
    )
    return Summary(shown, {"odd_rows": found}, notes=[note] if shown else [])


def weighted(
    calibration: Calibration | RegressionCalibration, alpha: float, answer: str
) -> Summary:
    """All that can be said of a calibration whose rows are unlike the new ones."""
    assert calibration.weights is not None
    promise = (
        f"Every row gets {answer} {level(1 - alpha)} of the time, if the weights are right. "
        f"{weighted_sentence(calibration.weights)} Errors are not estimated, and no rule can be "
        "certified, since those rows are not like the new ones."
    )
    facts = {"alpha": alpha, "calibration": calibration}
    return Summary(calibration._blocks(), facts, headline=[promise])


def id_clash(name: str) -> str:
    return f"The id column {name!r} has the name of a column that predict writes. Rename it."


def unlabelled(rows: int) -> Summary:
    note = f"Rows without a label, which were left out: {rows:,}."
    return Summary(facts={"unlabelled_rows": rows}, notes=[note] if rows else [])
