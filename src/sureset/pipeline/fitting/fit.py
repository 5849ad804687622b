"""The one fit, for every task and learner: split, train, calibrate and certify."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from sureset._base.errors import InputError, require, warn
from sureset._base.inputs import Array, Ints
from sureset.certification.certify import certified, kept_tuning
from sureset.certification.tuning import attach
from sureset.conformal.weights import refuse_weights
from sureset.data.schema.schema import Schema
from sureset.guard.model import Guard
from sureset.models.base import Model, Output, Progress, TrainingOptions, join_outputs, no_progress
from sureset.models.encoder.encoder import encoder_for, texts_in
from sureset.pipeline.backtest import FindingRank, fit_findings
from sureset.pipeline.fitting.calibrator import Calibrator
from sureset.pipeline.fitting.chosen import PartlyLabelled
from sureset.pipeline.fitting.duplicates import duplicate_groups, is_miss
from sureset.pipeline.fitting.forward import ForwardTester
from sureset.pipeline.fitting.guarding import learn_guard
from sureset.pipeline.fitting.labelled import HeldOut, LabelledRows
from sureset.pipeline.fitting.order import InferredTimeSplitter
from sureset.pipeline.fitting.screening import check_own_columns
from sureset.pipeline.fitting.sizing import SMALL_SHARE, first_share, second_share
from sureset.pipeline.fitting.splitting import RandomSplitter, Split, Timeline, TimeSplitter
from sureset.pipeline.predictor import Predictor, is_numeric

_TUNING_FOLDS, _FEWEST_TO_FOLD = 3, 30
_SPARED_SHARE = 0.25
# Most real tables have a few copies, which change too little to warn of.
_NOTABLE_COPIES = 0.02
# A model for a test on later rows only has to fail as the real one would, not to be as good.
_MOST_ROWS_TO_PROBE = 4_000


@dataclass(frozen=True)
class Stage:
    """Trained models, with the rows that shaped them and the rows that are left to calibrate."""

    models: tuple[Model, ...]
    training: Ints
    held_out: HeldOut
    tuning: HeldOut | None


class Fitting:
    """Fits some or all rows of one table."""

    def __init__(
        self,
        task: Calibrator,
        table: LabelledRows,
        splitter: RandomSplitter,
        on_progress: Progress = no_progress,
        most_training: int | None = None,
        partly: PartlyLabelled | None = None,
    ) -> None:
        """With `partly`, the table is its fair sample, and its other labelled rows train too."""
        self._most_training, self._partly = most_training, partly
        self.task, self.table, self.splitter = task, table, splitter
        self.recipe, self.learner, self.on_progress = task.recipe, table.learner, on_progress

    def staged(self, rows: Ints) -> Stage:
        if self.learner.is_trained:
            return self._already_trained(rows)
        ways = {"split": self._split, "cv": self._cross, "oob": self._out_of_bag}
        return ways[self.recipe.method](rows)

    def calibrated(self, stage: Stage, old: Predictor | None = None) -> Predictor:
        """Calibrate and certify. The guard is part of the rule, so only training rows shape it.

        An `old` predictor of the same model brings its guard, and what its tuning rows showed.
        """
        guard, earlier, kept = (old.guard, old.policy, old.tuning) if old else (None, None, ())
        recipe, table, held_out, tuning = self.recipe, self.table, stage.held_out, stage.tuning
        calibration, policy = self.task.calibration(held_out, tuning), None
        calibration = self.splitter.duplicates.recorded_in(calibration, table.target.values)
        if guard is None and self._has_guard:
            duplicates = self.splitter.duplicates
            guard = learn_guard(
                recipe, table, duplicates, stage.models, stage.training, tuning, self._partly
            )
            if table.time:  # the later rows may be the only ones with a December
                schema = guard.schema.with_categories_of(table.features(held_out.rows))
                guard = replace(guard, schema=schema)
        eligible = np.ones(len(held_out), np.bool_) if self._can_certify else None
        if guard and self._can_certify:
            guard, eligible = guard._calibrated(table.features(held_out.rows), held_out.output)
        if tuning and self._can_certify:
            kept = kept_tuning(calibration, self._guide(tuning))
        attach(calibration, kept)
        if recipe.certifies:
            policy = certified(
                calibration,
                recipe.rule,
                eligible=eligible if guard else None,
                tuning=self._guide(tuning) if tuning else None,
                earlier=earlier,
            )
        return Predictor(
            recipe, stage.models, calibration, policy, guard, tuning=kept, eligible=eligible
        )

    def trained_on(self, split: Split, wants_tuning: bool) -> Stage:
        """One model, with output to tune on where that is wanted and can be had."""
        is_useful = wants_tuning or self._can_certify
        model, tuning = self._train(split.training, "Training", wants_held_out=is_useful)
        if tuning is None and wants_tuning:
            units = self.splitter.units(split.training)
            if len(units) >= _FEWEST_TO_FOLD:
                tuning = self._out_of_fold(units.folds(_TUNING_FOLDS), "Tuning")[1]
        if tuning is not None:
            model, tuning = self.task.refined(model, tuning)
        return Stage((model,), split.training, self.evidence(model, split.held_out), tuning)

    def asked(self, model: Model, rows: Ints) -> HeldOut:
        return HeldOut(
            self.table, rows, self.task.checked(model.predict(self.table.features(rows)))
        )

    def evidence(self, model: Model, rows: Ints) -> HeldOut:
        """Rows to calibrate on. Their copies may be honest, and so count if they are misses."""
        held_out, twins = self.asked(model, rows), self.splitter.twins(rows)
        if not len(twins):
            return held_out
        others = self.asked(model, twins)
        misses = others.take(is_miss(others, held_out, self.recipe))
        output = join_outputs([held_out.output, misses.output])
        return HeldOut(self.table, np.concatenate([rows, misses.rows]), output)

    def _guide(self, tuning: HeldOut) -> tuple[Output, Array]:
        """The tuning rows as `certify` takes them. Only the table still has their logits."""
        output = (
            np.asarray(self.table.features(tuning.rows)) if self.recipe.logits else tuning.output
        )
        return output, self.task.outcomes(tuning.target)

    @property
    def _can_certify(self) -> bool:
        """Whether a rule could be made, now or later."""
        return self.recipe.method == "split" and self.table.weights is None

    @property
    def _has_guard(self) -> bool:
        return self.table.is_table and (self.learner.reads_columns or self.recipe.certifies)

    def _split(self, rows: Ints) -> Stage:
        recipe, wants_tuning = self.recipe, self.task.wants_tuning(self.table)
        share = first_share(recipe, self.table.target, len(self.splitter.units(rows)))
        split = self.splitter.hold_out(rows, share)
        if self._most_training:
            kept = np.random.default_rng(0).permutation(split.training)[: self._most_training]
            split = replace(split, training=np.sort(kept))
        stage = self.trained_on(split, wants_tuning)
        can_move = recipe.sizes_split and share > SMALL_SHARE and self.learner.reads_columns
        if not (can_move and stage.tuning and len(split.held_out) >= _FEWEST_TO_FOLD):
            return stage
        smaller = second_share(self.task, stage.tuning, share, round(len(split.held_out) / share))
        if smaller == share:
            return stage
        # Only rows that had no say in this choice may calibrate.
        again = self.splitter.hold_out(np.setdiff1d(rows, split.training), smaller / share)
        training = np.union1d(split.training, again.training)
        return self.trained_on(Split(training, again.held_out), wants_tuning)

    def _cross(self, rows: Ints) -> Stage:
        splits = self.splitter.units(rows).folds(self.recipe.folds, self.table.folds)
        models, held_out = self._out_of_fold(splits, "Training")
        return Stage(models, rows, held_out, held_out)

    def _out_of_bag(self, rows: Ints) -> Stage:
        duplicates = self.splitter.duplicates
        rows = rows[duplicates.originals(rows)]
        if not duplicates.is_stated and duplicates.groups_among(rows) is not None:
            rows = self.splitter.units(rows).independent_rows()
        require(
            duplicates.groups_among(rows) is None,
            "The method 'oob' can't keep groups, or the rows of one id, together: a row's "
            "near-copies are in the bag even when it is not, so coverage would fail. Use the "
            "method 'split' or 'cv'.",
        )
        model, held_out = self._train(rows, "Training", wants_held_out=True, out_of_bag=True)
        assert held_out is not None
        return Stage((model,), rows, held_out, held_out)

    def _already_trained(self, rows: Ints) -> Stage:
        """Rows for tuning or for a guard must be spared from calibration."""
        require(
            self.recipe.method == "split",
            f"The method {self.recipe.method!r} trains models, and this one is already trained. "
            "Use the method 'split'.",
        )
        task, table, units = self.task, self.table, self.splitter.units(rows)
        can_tune = task.wants_tuning(table) and len(units) >= task.fewest_to_spare
        split = Split(rows[:0], units.independent_rows())
        if self._has_guard or can_tune or task.must_tune(table):
            split = self.splitter.hold_out(rows, 1 - _SPARED_SHARE)
        model, tuning = self._train(rows, "Reading")[0], None
        if len(split.training):
            spared = self.splitter.units(split.training).independent_rows()
            model, tuning = task.refined(model, self.asked(model, spared))
        held_out = self.evidence(model, split.held_out)
        if len(rows) == len(table):
            self.learner.check_unseen(table.X, table.target, model)
        task.check_held_out(held_out)
        return Stage((model,), split.training, held_out, tuning)

    def _train(self, rows: Ints, doing: str, **wishes: bool) -> tuple[Model, HeldOut | None]:
        recipe, table, duplicates = self.recipe, self.table, self.splitter.duplicates
        partly, given = None if self.learner.is_trained else self._partly, rows
        if partly:
            rows, table, duplicates = (
                partly.training(table, rows),
                partly.labelled,
                partly.duplicates,
            )
            given = np.flatnonzero(partly.has_label)[rows]
        training = TrainingOptions(
            rows=given,
            seed=recipe.random_state % 2**32,
            trees=recipe.trees,
            alpha=recipe.alpha,
            groups=duplicates.groups_to_train(rows),
            encoder=self.table.encoder,
            on_progress=lambda done, total: self.on_progress(doing, done, total),
            **wishes,
        )
        trained = self.task.train(
            self.learner, table.features(rows), table.target.take(rows), training
        )
        if trained.held_out is None:
            return trained.model, None
        answered = rows if trained.held_out_rows is None else rows[trained.held_out_rows]
        held_out = HeldOut(table, answered, self.task.checked(trained.held_out))
        held_out = held_out.take(duplicates.originals(answered))
        if partly:  # the other rows are the hard ones, and would mislead whatever is tuned
            places = partly.in_sample(held_out.rows)
            held_out = HeldOut(self.table, places, held_out.output).take(places >= 0)
        return trained.model, held_out if len(held_out) else None

    def _out_of_fold(
        self, splits: Iterable[Split], doing: str
    ) -> tuple[tuple[Model, ...], HeldOut]:
        models, parts = [], []
        for fold, split in enumerate(splits, 1):
            models.append(self._train(split.training, f"{doing}, fold {fold}")[0])
            parts.append(self.asked(models[-1], split.held_out))
        rows = np.concatenate([part.rows for part in parts])
        folds = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        output = join_outputs([part.output for part in parts])
        return tuple(models), HeldOut(self.table, rows, output, folds)


def _with_encoder(choice: str, table: LabelledRows, labelled: LabelledRows) -> LabelledRows:
    """The encoder reads every text now, once, and remembers them for all the steps to come."""
    require(
        table.learner.reads_columns,
        "An encoder is for the built-in blend. Leave it out, or leave out your own estimator.",
    )
    if encoder := encoder_for(choice, rows := Schema.settle(labelled.X)):
        encoder.vectors(texts_in(rows))
    return replace(table, encoder=encoder)


def _with_plain_guard(predictor: Predictor, table: LabelledRows, stage: Stage) -> Predictor:
    """With a guard that reads the dates, and knows the training rows again.

    A later rule can rest on it only if no calibration row shaped it.
    """
    if predictor.eligible is None or table.time or not len(stage.training):
        return replace(predictor, guard=Guard.learn(table.X), eligible=None)
    guard = Guard.learn(table.features(stage.training))
    eligible = guard.inspect(table.features(stage.held_out.rows)).eligible
    return replace(predictor, guard=guard, eligible=eligible)


def fit(
    task: Calibrator,
    table: LabelledRows,
    on_progress: Progress = no_progress,
    partly: PartlyLabelled | None = None,
) -> Predictor:
    """Train a model on some of the rows, unless it is trained, and calibrate it on the others.

    Then test the promises forward in time: along the table's time, or else along each sign of one.
    """
    rows, time = np.arange(len(table)), table.time
    stated = replace(table, time=None) if time and time.is_inferred else table
    duplicates = duplicate_groups(stated, task.recipe.rule.per_stratum)
    require(
        time is None or task.recipe.method == "split",
        "With a time, the earlier rows train and the later ones calibrate. Use the method 'split'.",
    )
    if task.recipe.certifies:
        refuse_weights(table.weights, "A certified rule")
    require(
        table.weights is None or (task.recipe.method == "split" and time is None),
        "Weights need a random split: use the method 'split', and give no time.",
    )

    def splitter() -> RandomSplitter:
        seed = task.recipe.random_state
        if time is None:
            return RandomSplitter(duplicates, seed)
        kind = InferredTimeSplitter if time.is_inferred else TimeSplitter
        return kind(duplicates, seed, time.values)

    chosen = partly if partly and partly.is_fair is not None else None
    require(
        not chosen or task.recipe.method == "split",
        "A rule chose these labels, so only a fair sample of them may calibrate. Use the method "
        "'split'.",
    )
    if task.recipe.encoder and not table.encoder:
        table = _with_encoder(task.recipe.encoder, table, chosen.labelled if chosen else table)
    fitting = Fitting(task, table, splitter(), on_progress, partly=chosen)
    stage = fitting.staged(rows)
    if partly and not chosen and table.weights is None:
        partly.require_unchosen(task, stage.models[0], stage.held_out, duplicates.units)
    predictor = fitting.calibrated(stage)
    if predictor.guard is None and table.is_table and not is_numeric(table.X):
        with suppress(InputError):  # their estimator may take cells that we cannot read
            predictor = _with_plain_guard(predictor, table, stage)

    def refit(earlier: Ints) -> tuple[Predictor, int]:
        share = 1 - len(stage.training) / len(rows) if task.recipe.certifies else SMALL_SHARE
        recipe = replace(task.recipe, method="split", calibration_size=np.clip(share, 0.1, 0.9))
        on_progress("Testing on later rows", 0, None)
        probe = Fitting(type(task)(recipe), table, splitter(), most_training=_MOST_ROWS_TO_PROBE)
        probed = probe.staged(earlier)
        return probe.calibrated(probed), len(probed.held_out)

    answered = [stage.held_out]
    tuning = None if stage.tuning is stage.held_out else stage.tuning
    if tuning and duplicates.groups_to_train(tuning.rows) is None:
        answered.append(tuning)
    backtests = ForwardTester(task, table, splitter(), refit).backtests(predictor, answered)
    if isinstance(backtests, Timeline):
        in_time = type(task)(replace(task.recipe, method="split"))
        return fit(in_time, replace(table, time=backtests), on_progress, partly)
    trained = rows[:0] if table.learner.is_trained else stage.training
    trained = trained[duplicates.originals(trained)]
    predictor = replace(
        predictor,
        backtests=backtests,
        copies=duplicates.copies,
        has_groups=table.groups is not None and bool(table.groups.max() < len(table) - 1),
        seen=predictor.sketch(table.features(trained)) if len(trained) else None,
    ).after_backtests()
    is_notable = predictor.copies > _NOTABLE_COPIES * len(table)
    for finding in fit_findings(predictor.backtests, predictor.copies * is_notable):
        if finding.rank != FindingRank.NOTE:
            warn(finding.text)
    if not check_own_columns(table, predictor.models[0], task.recipe):
        predictor = replace(predictor, eligible=None)  # so no rule can be certified later, either
    return predictor.after_step("fit", table.X, table.target)
