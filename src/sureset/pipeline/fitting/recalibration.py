"""A new calibration and rule from fresh labelled rows, with no training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sureset._base.errors import listing, require
from sureset._base.inputs import (
    Array,
    Bools,
    ColumnLike,
    Floats,
    Ints,
    TableLike,
    require_same_length,
)
from sureset.certification.tasks.answers import AnswerCalibration
from sureset.conformal.regions import RowContext
from sureset.evaluation.outcomes import read_label_sets, refuse_slips
from sureset.models.base import Learner, ModelInput, Target, row_count
from sureset.models.own import FrozenLearner, OwnLearner, OwnModel, ReadyMadeLearner, learner_for
from sureset.pipeline.fitting.calibrator import Calibrator, calibrator_for
from sureset.pipeline.fitting.chosen import chosen_by, fair_rows
from sureset.pipeline.fitting.duplicates import duplicate_groups
from sureset.pipeline.fitting.fit import Fitting, Stage
from sureset.pipeline.fitting.labelled import LabelledRows
from sureset.pipeline.fitting.splitting import RandomSplitter, Split
from sureset.pipeline.predictor import Predictor
from sureset.pipeline.recipe import Recipe

_SPARED_SHARE = 0.25


@dataclass(frozen=True)
class Recalibration:
    """The new predictor, the labelled rows, and which of those make a fair sample."""

    predictor: Predictor
    table: LabelledRows
    fair: Ints
    findings: list[str]


def recalibrate(
    old: Predictor,
    X: ModelInput,
    y: TableLike,
    has_label: Bools,
    *,
    strata: ColumnLike | None = None,
    groups: ColumnLike | None = None,
    ids: Array | None = None,
    names: Callable[[], Sequence[pa.Array]] = tuple,
    draws: Floats | None = None,
    recipe: Recipe | None = None,
    allow_drift: bool = False,
) -> Recalibration:
    """Calibrate and certify again. `y` is for the rows that have a label, and the rest for all.

    The rows' `names`, or else their `draws`, show the audit. A `recipe` replaces the old one.
    """
    learner, rows = _reader_of(old), np.flatnonzero(has_label)
    X, is_fair, findings = learner.prepared(old.parsed(X)), has_label, []
    require_same_length(row_count(X), "X", y=has_label, groups=groups, strata=strata)
    require(has_label.any(), "No row has a label. Give labelled rows.")
    if old.policy:
        if_whole = None if allow_drift else "give --allow-drift (in Python, allow_drift=True)"
        batch = old.read(X, RowContext(strata), names)
        chosen = chosen_by(old, batch, has_label, draws, if_whole=if_whole)
        is_fair, findings = fair_rows(chosen), chosen.findings()

    task, calibration = calibrator_for(recipe or old.recipe), old.calibration
    classes = None if isinstance(calibration, AnswerCalibration) else calibration._outcome_names
    if classes and task.recipe.task == "multilabel":
        y = read_label_sets(y, classes)[:, : len(classes)]
    table = LabelledRows.of(
        learner,
        learner.take(X, rows),
        task.target(y, classes),
        groups=_taken(groups, rows),
        strata=_taken(strata, rows),
        ids=_taken(ids, rows),
    )
    require(
        len(old.models) == 1,
        "A cross-conformal model has no one model to calibrate again. Fit it again instead.",
    )
    _require_like_the_fit(old, table)
    _refuse_training_rows(old, table)
    fair = np.flatnonzero(is_fair[rows])
    target = table.target
    if classes and (unknown := (target.classes or ())[len(classes) :]):
        refuse_slips(unknown, classes, has_known=True)
        target = Target(np.where(target.values < len(classes), target.values, -1), classes)
        findings.append(
            f"Rows labelled {listing(unknown)} count as errors, and the new rule allows for them. "
            "No set can hold that label, so coverage is promised only for the model's own classes. "
            "Fit again to learn it."
        )
    asked = replace(old, recipe=recipe or old.recipe)
    fresh = _calibrated(asked, task.again(calibration), table, target, fair)
    fresh = fresh.after_step("recalibrate", table.X, table.target, old)
    return Recalibration(fresh, table, fair, findings)


def _reader_of(predictor: Predictor) -> Learner:
    """What reads rows for the predictor's model. It trains nothing here."""
    if predictor.reads_output:
        return ReadyMadeLearner(predictor.models[0])
    return learner_for(predictor.recipe.model, "") if predictor.recipe.model else OwnLearner(None)


def _taken(values: ColumnLike | None, rows: Ints) -> ColumnLike | None:
    if values is None:
        return None
    return values.take(rows) if isinstance(values, pa.Array) else np.asarray(values)[rows]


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


def _calibrated(
    old: Predictor, task: Calibrator, table: LabelledRows, target: Target, rows: Ints
) -> Predictor:
    """The same model, guard and score, calibrated and certified on these rows.

    `target` is the table's own, but with -1 for a label that is no class.
    """
    duplicates = duplicate_groups(table, old.recipe.rule.per_stratum)
    splitter = RandomSplitter(duplicates, old.recipe.random_state)
    fitting = Fitting(task, replace(table, target=target), splitter)
    split = Split(rows[:0], splitter.units(rows).independent_rows())
    if old.guard is None and task.recipe.certifies and table.is_table:
        split = splitter.hold_out(rows, 1 - _SPARED_SHARE)  # a first rule needs a guard
    held_out = fitting.evidence(old.models[0], split.held_out)
    if task.recipe.task == "classification":  # the rows of no class go last
        held_out = held_out.take(np.argsort(held_out.y < 0, kind="stable"))
    fresh = fitting.calibrated(Stage(old.models, split.training, held_out, None), old)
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
        guard=fresh.guard,
        eligible=fresh.eligible,
        seen=old.seen if bool(old.guard) == bool(fresh.guard) else None,  # a guard changes hashes
        copies=splitter.duplicates.copies,
        backtests=backtests,
    ).after_backtests()
