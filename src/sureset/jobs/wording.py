"""Results in plain words, for the top of a report and for warnings."""

from collections.abc import Mapping, Sequence

import numpy as np

from sureset._base.display import Block, Table, level, percent
from sureset._base.errors import listing
from sureset._base.inputs import Ints
from sureset._base.labels import Label
from sureset._base.rates import Rate
from sureset.certification.multilabel import MultilabelPolicy
from sureset.certification.outcomes import DecisionSummary
from sureset.certification.policy import Policy
from sureset.conformal.calibration import Calibration
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.weights import weighted_sentence
from sureset.evaluation.sets import Evaluation
from sureset.evaluation.singletons import SingletonError
from sureset.jobs.summary import Summary
from sureset.models.reliance import Reliance

_MOST_LABELS, _MOST_REASONS = 4, 3


def rule(policy: Policy | MultilabelPolicy | None) -> list[Block]:
    """How much the rule automates, how often that is wrong and what it misses; or why it can't."""
    if policy is None:
        return [
            "No row is automated, since no error limit was set. Give --max-error to certify "
            "which answers can be acted on without a person."
        ]
    return [policy._headline()]


def decided(decisions: DecisionSummary | None) -> list[Block]:
    """What became of a batch's rows, with the commonest reasons for review."""
    if decisions is None:
        return rule(None)
    reasons = list(decisions.to_review.items())[:_MOST_REASONS]
    why = "; ".join(f"{reason} ({rows:,})" for reason, rows in reasons)
    opening = decisions._headline()
    return [f"{opening} Reasons for review: {why}." if why and not decisions.verdict else opening]


def coverage(truth: str, alpha: float, is_covered: bool) -> str:
    """What a set or an interval promises, as the end of a sentence."""
    if not is_covered:
        return "but the data changes with time, so its coverage is not promised"
    return f"made to hold the true {truth} {level(1 - alpha)} of the time"


def estimate(
    error: SingletonError, singleton_rate: float | None = None, *, is_covered: bool = True
) -> list[Block]:
    share = error.singleton_rate.value if singleton_rate is None else singleton_rate
    opening = (
        f"Every row also gets a set of labels, {coverage('one', error.alpha, is_covered)}. "
        f"{percent(share, 0)} of the sets have a single label."
    )
    if not error.overall.value >= 0:
        return [opening]
    opening += (
        f" That alone is no decision: an estimated {percent(error.overall.value)} of such labels "
        f"are wrong{'' if is_covered else ' on rows like the calibration rows'}."
    )
    if error.class_mix:
        opening += " The intervals below allow for doubt about this batch's mix of classes."
    return [opening, *_lone_errors(error.by_predicted, "estimated to be wrong")]


def evaluated(evaluation: Evaluation) -> list[Block]:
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
    noun = "feature" if features == 1 else "features"
    return f"Read {rows:,} labelled rows with {features:,} {noun} from {name}"


def odd_rows(reasons: Sequence[str], rows: Ints, has_rule: bool) -> Summary:
    """The rows that the guard flags. A certified rule's own summary already lists them."""
    found = {reasons[at]: int(rows[at]) for at in np.argsort(-rows, kind="stable") if rows[at]}
    lines = [(reason, f"{count:,}") for reason, count in found.items()]
    title = "Rows unlike any in training, whose answers are less sure. Check their spelling."
    shown = [Table(title, ("cause", "rows"), lines)] if found and not has_rule else []
    note = (
        f"{sum(found.values()):,} rows are unlike any in training, so their answers are less sure: "
        f"{listing(found, most=3)}."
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
