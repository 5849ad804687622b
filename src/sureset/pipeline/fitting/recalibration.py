"""A new calibration and rule from fresh labelled rows, with no training."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, ColumnLike, Ints, TableLike, require_same_length
from sureset._base.rates import Share, chance_of_rise
from sureset.certification.decisions import Decisions
from sureset.certification.multilabel import MultilabelPolicy
from sureset.certification.policy import Policy
from sureset.certification.standing import parts_of
from sureset.certification.tasks.answers import AnswerCalibration
from sureset.conformal.label_sets import LabelAnswers
from sureset.conformal.regions import RowContext
from sureset.models.base import Learner, ModelInput
from sureset.models.own import FrozenLearner, OwnLearner, OwnModel, ReadyMadeLearner, learner_for
from sureset.pipeline.answering import AnswerOptions
from sureset.pipeline.fitting.calibrator import Calibrator, calibrator_for
from sureset.pipeline.fitting.duplicates import duplicate_groups
from sureset.pipeline.fitting.fit import Fitting, Stage
from sureset.pipeline.fitting.labelled import LabelledRows
from sureset.pipeline.fitting.splitting import RandomSplitter
from sureset.pipeline.predictor import Predictor

_BEYOND_CHANCE = 1e-3
_PLAINLY_FEWER = 3
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Recalibration:
    """The new predictor, the labelled rows, and which of those make a fair sample."""

    predictor: Predictor
    table: LabelledRows
    fair: Ints


def recalibrate(
    old: Predictor,
    X: ModelInput,
    y: TableLike,
    has_label: Bools,
    *,
    strata: ColumnLike | None = None,
    groups: ColumnLike | None = None,
    ids: Array | None = None,
    allow_drift: bool = False,
) -> Recalibration:
    """Calibrate and certify again. `y` is for the rows that have a label, and the rest for all."""
    learner, rows = _reader_of(old), np.flatnonzero(has_label)
    X, decisions = learner.prepared(old.parsed(X)), None
    if old.policy:
        decisions = old.answer(
            old.read(X, RowContext(strata)), AnswerOptions(), lazily=True
        ).decisions
    require_same_length(len(decisions or has_label), "X", y=has_label)
    require(has_label.any(), "No row has a label. Give labelled rows.")
    is_fair = _fair_rows(old, decisions, has_label, allow_drift) if decisions else has_label

    task, calibration = calibrator_for(old.recipe), old.calibration
    names = None if isinstance(calibration, AnswerCalibration) else calibration._outcome_names
    table = LabelledRows.of(
        learner,
        learner.take(X, rows),
        task.target(y, names),
        groups=_taken(groups, rows),
        strata=_taken(strata, rows),
        ids=_taken(ids, rows),
    )
    require(
        len(old.models) == 1,
        "A cross-conformal model has no one model to calibrate again. Fit it again instead.",
    )
    require(
        names is None or table.target.classes == names,
        "These rows have a label that the model can't predict. Fit it again, to learn that label.",
    )
    _require_like_the_fit(old, table)
    _refuse_training_rows(old, table)
    fair = np.flatnonzero(is_fair[rows])
    fresh = _calibrated(old, task.again(calibration), table, fair)
    return Recalibration(fresh.after_step("recalibrate", table.X, table.target, old), table, fair)


def _reader_of(predictor: Predictor) -> Learner:
    """What reads rows for the predictor's model. It trains nothing here."""
    if predictor.reads_output:
        return ReadyMadeLearner(predictor.models[0])
    return learner_for(predictor.recipe.model, "") if predictor.recipe.model else OwnLearner(None)


def _taken(values: ColumnLike | None, rows: Ints) -> ColumnLike | None:
    if values is None:
        return None
    return values.take(rows) if isinstance(values, pa.Array) else np.asarray(values)[rows]


def _fair_rows(
    predictor: Predictor, decisions: Decisions | LabelAnswers, has_label: Bools, allow_drift: bool
) -> Bools:
    """Which of a batch's labelled rows make a random sample of the whole batch.

    Reviewed rows get labels, and accepted ones only in an audit. Calibrating on all of them would
    take the hard rows for typical, so the better labelled kind is thinned to match the other.
    """
    if has_label.all():
        rule = predictor.policy
        if isinstance(rule, MultilabelPolicy):  # any one label's rule will show it
            rule = rule.policies[0]
        require(
            allow_drift or not (rule and _lacks_accepted(rule, parts_of(decisions)[0])),
            "The old rule accepts far fewer of these rows than it did in calibration, as if they "
            "were only the reviewed and audited ones, which would bias the new rule. Give the "
            "whole batch, with the label left blank where it is unknown. If this is the whole "
            "batch, give --allow-drift (in Python, allow_drift=True).",
        )
        return has_label

    def labelled(rows: Bools) -> Share:
        return Share(int(has_label[rows].sum()), int(rows.sum()))

    passed = _passed(decisions, has_label)
    rarer, commoner = sorted((passed, ~passed), key=lambda rows: labelled(rows).value)
    if chance_of_rise(labelled(rarer), labelled(commoner)) > _BEYOND_CHANCE:
        return has_label
    share = labelled(rarer).value
    require(
        share,
        f"None of the {rarer.sum():,} rows that the old rule "
        f"{'accepted' if rarer is passed else 'sent to review'} has a label, so nothing can stand "
        "for them. Label a random share of them; sureset predict --audit draws one.",
    )
    random = np.random.default_rng(predictor.recipe.random_state)
    kept = random.permutation(np.flatnonzero(commoner & has_label))[: round(share * commoner.sum())]
    fair = rarer & has_label
    fair[kept] = True
    return fair


def _passed(decisions: Decisions | LabelAnswers, has_label: Bools) -> Bools:
    """The rows that the old rule accepts, but for answers that were evidently all reviewed."""
    passed = decisions.passed
    if not isinstance(decisions, Decisions):
        return passed
    answers = decisions.top_columns
    rows, labelled = (np.bincount(answers, rows) for rows in (passed, passed & has_label))
    is_reviewed = (labelled > _NEARLY_ALL * rows) & (rows >= 10)
    return np.asarray(passed & (is_reviewed.all() | ~is_reviewed[answers]))


def _lacks_accepted(rule: Policy, decisions: Decisions) -> bool:
    before = Share(round(rule.automated.value * rule.automated.rows), rule.automated.rows)
    # A row that is too late or too odd for the rule goes to review in a whole batch too.
    eligible = len(decisions) if decisions.eligible is None else int(decisions.eligible.sum())
    now = Share(int(decisions.passed.sum()), eligible)
    odds_fell = before.hits * now.rest.hits > _PLAINLY_FEWER * now.hits * before.rest.hits
    is_far = before.value - now.value > before.value / _PLAINLY_FEWER
    return odds_fell and is_far and chance_of_rise(now, before) < _BEYOND_CHANCE


def _require_like_the_fit(predictor: Predictor, table: LabelledRows) -> None:
    calibration = predictor.calibration
    require(
        isinstance(calibration, AnswerCalibration) or calibration._weights is None,
        "This model is weighted for other rows than it was calibrated on. Labelled rows of the new "
        "kind need no weights: fit or calibrate on them afresh.",
    )
    require(
        table.strata is not None or not calibration.stratum_names,
        "This model is calibrated by stratum: pass strata= with each row's own.",
    )
    require(
        table.groups is not None or not predictor.has_groups,
        "This model was fitted on rows that come in groups, and fresh rows need theirs too. Name "
        "their column with --groups (in Python, pass groups=).",
    )


def _refuse_training_rows(predictor: Predictor, table: LabelledRows) -> None:
    predictor.refuse_training_rows(table.X)
    model = getattr(predictor.models[0], "model", predictor.models[0])
    if predictor.seen is None and isinstance(model, OwnModel):  # only the model itself can tell
        FrozenLearner(model.estimator).check_unseen(table.X, table.target, model)


def _calibrated(old: Predictor, task: Calibrator, table: LabelledRows, rows: Ints) -> Predictor:
    """The same model, guard and score, calibrated and certified on these rows."""
    duplicates = duplicate_groups(table, old.recipe.rule.per_stratum)
    splitter = RandomSplitter(duplicates, old.recipe.random_state)
    fitting = Fitting(task, table, splitter)
    held_out = fitting.evidence(old.models[0], splitter.units(rows).independent_rows())
    fresh = fitting.calibrated(Stage(old.models, rows[:0], held_out, None), old.guard, old.policy)
    backtests = tuple(
        replace(test, latest=float(np.nanmax(old.dates(test, table.X), initial=test.latest)))
        if test.expires
        else test
        for test in old.backtests
    )
    return replace(
        old,
        recipe=replace(old.recipe, method="split"),
        calibration=fresh.calibration,
        policy=fresh.policy,
        guard=old.guard and fresh.guard,
        copies=splitter.duplicates.copies,
        backtests=backtests,
    ).after_backtests()
