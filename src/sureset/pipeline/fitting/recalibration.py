"""A new calibration and rule from fresh labelled rows, with no training."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from sureset._base.display import percent
from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Ints, TableLike, require_same_length
from sureset._base.labels import Label
from sureset.guard.shares import Share, chance_of_rise
from sureset.models.base import Learner
from sureset.models.own import FrozenLearner, OwnLearner, OwnModel, ReadyMadeLearner, learner_for
from sureset.pipeline.fitting.calibrators.base import Calibrator, calibrator_for
from sureset.pipeline.fitting.duplicates import duplicate_groups
from sureset.pipeline.fitting.fit import Fitting, Stage
from sureset.pipeline.fitting.labelled import LabelledRows
from sureset.pipeline.fitting.splitting import Splitter
from sureset.pipeline.predictor import Predictor

_BEYOND_CHANCE = 1e-3
_PLAINLY_FEWER = 3
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Recalibration:
    """The new predictor, the labelled rows, and which of those it was calibrated on."""

    predictor: Predictor
    table: LabelledRows
    fair: Ints


def recalibrate(
    old: Predictor,
    X: TableLike,
    y: TableLike,
    has_label: Bools,
    *,
    strata: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    ids: Array | None = None,
    allow_drift: bool = False,
) -> Recalibration:
    """Calibrate and certify again. `y` is for the rows that have a label, and the rest for all."""
    learner, task, rows = learner_of(old), calibrator_for(old.recipe), np.flatnonzero(has_label)
    X = learner.prepared(old.parsed(X))
    decisions = old.policy and old.decide(old.ask(X), old.inspected(X), strata)
    require_same_length(len(decisions or has_label), "X", y=has_label)
    fair = np.flatnonzero(fair_rows(old, decisions, has_label, allow_drift)[rows])
    table = LabelledRows.of(
        learner,
        learner.take(X, rows),
        task.target(y, outcome_names(old.calibration)),
        groups=_taken(groups, rows),
        strata=_taken(strata, rows),
        ids=_taken(ids, rows),
    )
    is_fair = np.isin(np.arange(len(rows)), fair)
    return Recalibration(recalibrated(old, task, table, is_fair), table, fair)


def _taken(values: ArrayLike | None, rows: Ints) -> ArrayLike | None:
    if values is None:
        return None
    return (values if isinstance(values, pa.Array) else np.asarray(values)).take(rows)


def learner_of(predictor: Predictor) -> Learner:
    """What reads rows for the predictor's model. It trains nothing here."""
    if predictor.reads_output:
        return ReadyMadeLearner(predictor.models[0])
    return learner_for(predictor.recipe.model, "") if predictor.recipe.model else OwnLearner(None)


def outcome_names(calibration: Any) -> tuple[Label, ...] | None:
    """The classes, labels or targets of a calibration that has any."""
    found = (getattr(calibration, f"{kind}_names", None) for kind in ("class", "label", "target"))
    return next(filter(None, found), None)


def fair_rows(predictor: Predictor, decisions: Any, has_label: Bools, allow_drift: bool) -> Bools:
    """Which of a batch's labelled rows make a random sample of the whole batch.

    Reviewed rows get labels, and accepted ones only in an audit. Calibrating on all of them would
    take the hard rows for typical, so the better labelled kind is thinned to match the other.
    """
    require(has_label.any(), "No row has a label. Give labelled rows.")
    if decisions is None:
        return has_label
    passed = _passed(decisions, has_label)
    if has_label.all():
        require(allow_drift or not _lacks_accepted(predictor, decisions), _ONLY_REVIEWED)
        return has_label
    layers = (passed, ~passed)
    rarer, commoner = sorted(layers, key=lambda rows: _labelled(has_label, rows).value)
    if chance_of_rise(_labelled(has_label, rarer), _labelled(has_label, commoner)) > _BEYOND_CHANCE:
        return has_label
    share = _labelled(has_label, rarer).value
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
    return np.asarray(fair)


_ONLY_REVIEWED = (
    "The old rule accepts far fewer of these rows than it did in calibration, as if they were only "
    "the reviewed and audited ones, which would bias the new rule. Give the whole batch, with the "
    "label left blank where it is unknown. If this is the whole batch, give --allow-drift (in "
    "Python, allow_drift=True)."
)


def _labelled(has_label: Bools, rows: Bools) -> Share:
    return Share(int(has_label[rows].sum()), int(rows.sum()))


def _passed(decisions: Any, has_label: Bools) -> Bools:
    """The rows that the old rule accepts, but for answers that were evidently all reviewed."""
    passed, answers = decisions.passed.copy(), getattr(decisions, "top_columns", None)
    if answers is not None:
        rows, labelled = (np.bincount(answers, rows) for rows in (passed, passed & has_label))
        is_reviewed = (labelled > _NEARLY_ALL * rows) & (rows >= 10)
        passed &= is_reviewed.all() | ~is_reviewed[answers]
    return np.asarray(passed)


def _lacks_accepted(predictor: Predictor, decisions: Any) -> bool:
    rule, own = predictor.policy, decisions
    if hasattr(rule, "by_label"):  # any one label's rule will show it
        rule, own = rule.policies[0], decisions.parts[0]
    before = Share(round(rule.automated.value * rule.automated.rows), rule.automated.rows)
    # A row that is too late or too odd for the rule goes to review in a whole batch too.
    now = Share(
        int(own.passed.sum()), len(own) if own.eligible is None else int(own.eligible.sum())
    )
    odds_fell = before.hits * now.rest.hits > _PLAINLY_FEWER * now.hits * before.rest.hits
    is_far = before.value - now.value > before.value / _PLAINLY_FEWER
    return odds_fell and is_far and chance_of_rise(now, before) < _BEYOND_CHANCE


def recalibrated(
    predictor: Predictor, task: Calibrator, table: LabelledRows, is_fair: Bools
) -> Predictor:
    """The same model, guard and score, calibrated and certified on the table's fair rows."""
    require(
        len(predictor.models) == 1,
        "A cross-conformal model has no one model to calibrate again. Fit it again instead.",
    )
    rows, old = np.flatnonzero(is_fair), predictor.recipe
    names = outcome_names(predictor.calibration)
    require(
        names is None or table.target.classes == names,
        "These rows have a label that the model can't predict. Fit it again, to learn that label.",
    )
    require(
        getattr(predictor.calibration, "weights", None) is None,
        "This model is weighted for other rows than it was calibrated on. Labelled rows of the new "
        "kind need no weights: fit or calibrate on them afresh.",
    )
    require(
        table.strata is not None or not predictor.calibration.stratum_names,
        "This model is calibrated by stratum: pass strata= with each row's own.",
    )
    require(
        table.groups is not None or not predictor.has_groups,
        "This model was fitted on rows that come in groups, and fresh rows need theirs too. Name "
        "their column with --groups (in Python, pass groups=).",
    )
    _refuse_training_rows(predictor, table)
    task = task.again(predictor.calibration)
    splitter = Splitter(duplicate_groups(table), old.random_state)
    fitting = Fitting(task, table, splitter)
    held_out = fitting.asked(predictor.models[0], splitter.units(rows).independent_rows())
    fresh = fitting.calibrated(Stage(predictor.models, rows[:0], held_out, None), predictor.guard)
    backtests = tuple(
        replace(test, latest=float(np.nanmax(predictor.dates(test, table.X), initial=test.latest)))
        if test.expires
        else test
        for test in predictor.backtests
    )
    return replace(
        predictor,
        recipe=replace(old, method="split"),
        calibration=fresh.calibration,
        policy=fresh.policy,
        copies=splitter.duplicates.copies,
        backtests=backtests,
    ).after_backtests()


def _refuse_training_rows(predictor: Predictor, table: LabelledRows) -> None:
    predictor.refuse_training_rows(table.X)
    own = getattr(predictor.models[0], "model", predictor.models[0])
    if predictor.seen is None and isinstance(own, OwnModel):  # only the model itself can tell
        FrozenLearner(own.estimator).check_unseen(table.X, table.target, own)


def difference(old: Any, new: Any) -> str:
    """How two rules differ on the same labelled rows, from their decision summaries."""
    was = f"{percent(old.automated.value)} of them"
    if old.error and old.error.rows:
        was += f", and {percent(old.error.value)} of those are wrong ({old.verdict})"
    now = f"{percent(new.automated.value)}"
    if new.error and new.error.rows:
        now += f", of which {percent(new.error.value)} are wrong"
    return f"On these rows, the old rule accepts {was}. The new rule accepts {now}."
