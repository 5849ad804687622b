"""A fitted model with its promises. It answers without importing a trainer."""

from collections.abc import Callable, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from sureset._base.display import amount
from sureset._base.errors import InputError, require, warn
from sureset._base.hashing import audit_draws, refuse_reuse, row_hashes
from sureset._base.inputs import Array, Bools, Floats, check_count, require_array
from sureset.certification.decisions import Decisions
from sureset.certification.multilabel import MultilabelPolicy
from sureset.certification.policy import Policy
from sureset.certification.spec import RuleSpec
from sureset.certification.standing import FEWEST_ROWS, MixJudgement, each_part
from sureset.certification.tasks.answers import AnswerCalibration
from sureset.certification.tuning import KeptTuning, attach
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.label_sets import LabelAnswers
from sureset.conformal.multilabel import MultilabelCalibration
from sureset.conformal.regions import PredictorOutput, Regions, RowContext, as_forecast
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.regression.joint import JointCalibration
from sureset.conformal.sets import PredictionSets
from sureset.data.layout import Layout
from sureset.guard.counts import FAULTS
from sureset.guard.model import Guard, Inspection
from sureset.models.base import Model, ModelInput, as_matrix, row_count
from sureset.models.own import ReadyMade, ReadyMadeTargets
from sureset.pipeline.answering import (
    AnswerColumns,
    AnswerCounts,
    AnswerOptions,
    Answers,
    Batch,
    Judgement,
)
from sureset.pipeline.backtest import Backtest
from sureset.pipeline.provenance import Provenance, digest
from sureset.pipeline.recent import RecentRows
from sureset.pipeline.recipe import Recipe
from sureset.scores.residuals import Forecast

if TYPE_CHECKING:
    from sureset.pipeline.explaining.explainer import Explainer

_MOST_HASHES = 4_096
_WITHHELD = "the rule failed when tested on later rows"

AnyCalibration = (
    Calibration
    | CrossCalibration
    | RegressionCalibration
    | JointCalibration
    | MultilabelCalibration
    | AnswerCalibration
)
_TASKS: dict[type, str] = {
    Calibration: "classification",
    CrossCalibration: "classification",
    RegressionCalibration: "regression",
    JointCalibration: "joint",
    MultilabelCalibration: "multilabel",
    AnswerCalibration: "answers",
}


@dataclass(frozen=True, eq=False)
class Predictor:
    """All that a fit has learnt, for any task. `models` has one model, or one for each fold."""

    recipe: Recipe
    models: tuple[Model, ...]
    calibration: AnyCalibration
    policy: Policy | MultilabelPolicy | None = None
    guard: Guard | None = None
    layout: Layout | None = None
    """The part that each column played, where a command read the table."""
    backtests: tuple[Backtest, ...] = ()
    """The tests on later rows, failures first."""
    copies: int = 0
    seen: Array | None = None
    """The smallest hashes of the training rows, by which to notice those rows again."""
    has_groups: bool = False
    """Whether its rows came in groups, as fresh rows then will."""
    history: tuple[Provenance, ...] = field(default=(), metadata={"decides_nothing": True})
    """Its fit, and each later calibration."""
    tuning: tuple[KeptTuning, ...] = field(default=(), metadata={"decides_nothing": True})
    """What the tuning rows showed, for a rule with other limits."""
    eligible: Bools | None = field(default=None, metadata={"decides_nothing": True})
    """The calibration rows that the guard lets through, if a rule may be certified on them."""

    def __post_init__(self) -> None:
        require(
            self.recipe.task == _TASKS[type(self.calibration)]
            and len(self.models) == getattr(self.calibration, "fold_count", 1)
            and (self.policy is None or self.policy.calibration is self.calibration)
            and (self.guard is not None or self.recipe.model is None)
            and all(test.column in self._features for test in self._expiries),
            "The parts of the model don't fit together.",
        )
        check_count(self.copies, "copies", least=0)
        if self.seen is not None:
            require_array(self.seen, "seen", np.uint64, (None,))
        if self.eligible is not None:
            require_array(self.eligible, "eligible", np.bool_, (None,))
        attach(self.calibration, self.tuning)

    @classmethod
    def of(cls, content: object) -> "Predictor":
        """The predictor for whatever a file holds. A bare calibration or policy reads output."""
        if isinstance(content, Predictor):
            # Only a guard can say which rows are eligible.
            if content.policy and not content.guard:
                return replace(content, policy=content.policy._for_all_rows())
            return content
        policy = content._for_all_rows() if isinstance(content, Policy | MultilabelPolicy) else None
        calibration = policy.calibration if policy else content
        if not isinstance(calibration, AnyCalibration):
            raise InputError(
                f"The file holds a {type(content).__name__}, which can't answer for a table. Give "
                "a model made by sureset fit or sureset calibrate, or open it with sureset.load."
            )
        model, settings = ReadyMade(), {}
        if isinstance(calibration, JointCalibration):
            model = ReadyMadeTargets(calibration.calibrations[0].forecast.given)
        elif isinstance(calibration, RegressionCalibration):
            model = ReadyMade(calibration.forecast.given)
            settings = vars(policy.decisive) if isinstance(policy, Policy) else {}
        recipe = Recipe.of(task=_TASKS[type(calibration)], **settings)
        return cls(recipe, (model,), calibration, policy)

    @cached_property
    def id(self) -> str:
        """A digest of all that decides a row."""
        return digest(self)

    def after_step(
        self, step: str, X: object = None, y: Sized = (), old: Self | None = None
    ) -> Self:
        """With one more step in its history, which used these labelled rows and began at `old`."""
        previous_id = None
        with suppress(InputError):  # the user's own estimator may have no digest
            previous_id = old.id if old else None
        made = Provenance.now(step, X, y, len(y), previous_id)
        return replace(self, history=(*self.history, made))

    @property
    def reads_output(self) -> bool:
        """Whether its input is another model's output, and not features."""
        return isinstance(self.models[0], ReadyMade)

    @property
    def description(self) -> str:
        folds = len(self.models)
        return self.models[0].description + f" for each of {folds} folds" * (folds > 1)

    def parsed(self, X: ModelInput) -> ModelInput:
        """A batch, read once for the guard and every built-in model. Others get it untouched."""
        return self.guard.schema.parse(X) if self.guard and self.recipe.model else X

    def ask(self, X: ModelInput) -> PredictorOutput:
        """What the calibration takes: the model's output, or that of each fold's model."""
        if len(self.models) == 1:
            output: PredictorOutput = self.models[0].predict(X)
            return output
        X = self.parsed(X)
        outputs = [model.predict(X) for model in self.models]
        if isinstance(outputs[0], Forecast):
            return Forecast.joined([*map(as_forecast, outputs)], np.stack)
        return [*map(as_matrix, outputs)]

    def read(
        self,
        X: Any,
        context: RowContext | None = None,
        ids: Callable[[], Sequence[pa.Array]] = tuple,
        first_row: int = 0,
    ) -> Batch:
        """Some rows, parsed and inspected. `ids` gives the columns of text that name them."""
        rows, context = self.parsed(X), context or RowContext()
        if not isinstance(self.calibration, AnswerCalibration) and self.calibration._reads_features:
            context = replace(context, features=X)
        content = partial(self._content, rows)
        outdated = self._outdated(rows)
        return Batch(rows, context, self.inspected(rows), outdated, content, ids, first_row)

    def answer(
        self,
        batch: Batch,
        options: AnswerOptions,
        *,
        lazily: bool = False,
        earlier: tuple[PredictorOutput, Array | None] | None = None,
    ) -> Answers:
        """Answer each row on its own. `lazily`, sets that no decision needs wait for a table.

        `earlier` is the `output` and `because` of these rows' answers, if they have had any.
        """
        output, because = earlier or (self.ask(batch.X), None)
        batch = self.gated(batch, output)
        context, alpha = self.context(batch, options), self.alpha(options)
        regions = None if lazily and self.policy else self.regions(output, alpha, context, options)
        if options.explain and because is None:
            because = self.explainer.because(batch.X)
        made = self._decided(batch, options, context, output, regions)
        if made is not None and because is not None:
            because[made.for_audit] = None
        return Answers(batch, options, context, output, regions, made, self.columns, None, because)

    def _decided(
        self,
        batch: Batch,
        options: AnswerOptions,
        context: RowContext,
        output: PredictorOutput,
        regions: Regions | None,
    ) -> Decisions | LabelAnswers | None:
        """The rule's decisions, less the rows that the guard flags or the audit draws."""
        if self.policy is None:
            return None
        inspection, unlike = batch.inspection, batch.unlike
        made = self.policy._decide_rows(
            output,
            context,
            inspection.eligible if inspection else None,
            regions,
            self.alpha(options),
        )
        draws = None if options.audit is None else self.audit_draws(batch, options)

        def completed(part: Decisions) -> Decisions:
            if inspection and inspection.has_faults:
                part = part.sent_to_review(inspection.reason_codes, self.reasons)
            if options.audit is not None and draws is not None:
                part = part.audited(options.audit, draws)
            return part if unlike is None else replace(part, _unlike=unlike)

        return each_part(made, completed)

    def gated(self, batch: Batch, output: PredictorOutput) -> Batch:
        """With the rows that are strange as a whole flagged too, which takes the model's output."""
        if not (self.guard and self.guard.gate and batch.inspection):
            return batch
        return replace(batch, inspection=self.guard._gated(batch.inspection, batch.X, output))

    def judge(self, counts: AnswerCounts, options: AnswerOptions) -> Judgement:
        """What a whole batch's counts do to its answers. It is for the caller to stop or warn."""
        drift = self.guard.judge(counts.guard) if self.guard and counts.guard else None
        alpha, allow_drift = self.alpha(options), options.allow_drift
        mix = MixJudgement(self.calibration, self.policy, counts.mix, alpha, allow_drift)
        return Judgement(drift, mix, self.guard._strange(counts.grades) if self.guard else None)

    def answer_whole(self, batch: Batch, options: AnswerOptions) -> Answers:
        """Answer and judge a batch in memory: stop if it is broken, and warn if it has drifted."""
        if self.guard and batch.inspection:
            # Before the model is asked, since the user's own may fail on such rows.
            report = self.guard.judge(batch.inspection.tally)
            if not options.allow_drift:
                report.raise_if_broken()
            if report.broken or report.drifted:
                warn(" ".join(map(str, report._blocks())))
        answers = self.answer(batch, options, lazily=True)
        if answers.decisions is not None and len(answers.decisions) < FEWEST_ROWS:
            return answers
        judgement = self.judge(replace(answers.counts(), guard=None), options)
        judgement.warn_of_lapses()
        return answers.under(judgement)

    @property
    def usual_alpha(self) -> float:
        return self.recipe.alpha

    def _monitored(self) -> tuple[Self, RecentRows]:
        return self, RecentRows(self)

    def errors_of(self, sets: PredictionSets, X: ModelInput) -> Floats:
        """The `error` column of a whole batch's sets."""
        inspection = self.inspected(X) if self.guard and self.guard.gate else None
        batch = Batch(X, RowContext(), inspection, self._outdated(X), partial(self._content, X))
        batch = self.gated(batch, sets.preference)
        options = AnswerOptions(alpha=sets.alpha)
        answers = Answers(batch, options, batch.context, sets.preference, sets, None, self.columns)
        return answers.under(self.judge(answers.counts(), options)).errors(sets.errors)

    def alpha(self, options: AnswerOptions) -> float:
        return self.recipe.alpha if options.alpha is None else options.alpha

    def context(self, batch: Batch, options: AnswerOptions) -> RowContext:
        """The batch's, with what fixes its draws if the calibration is smoothed."""
        if not (self._of_classes and self._of_classes.smooth):
            return batch.context
        return replace(batch.context, ids=batch.keys, seed=options.seed)

    def regions(
        self, output: PredictorOutput, alpha: float, context: RowContext, options: AnswerOptions
    ) -> Regions | None:
        calibration = self.calibration
        if isinstance(calibration, AnswerCalibration):
            return None
        if isinstance(calibration, MultilabelCalibration) and options.control:
            return calibration._regions(output, alpha, context, options.control)
        return calibration._regions(output, alpha, context)

    def audit_draws(self, batch: Batch, options: AnswerOptions) -> Floats:
        """A number from 0 to 1 for each row. An audit takes those below its share."""
        return audit_draws(batch.keys, options.seed)

    @cached_property
    def columns(self) -> AnswerColumns:
        return AnswerColumns(self.calibration, self.recipe.rule.decisive)

    @cached_property
    def explainer(self) -> "Explainer":
        from sureset.pipeline.explaining.explainer import Explainer

        require(
            not self.reads_output,
            "This model reads another model's output, so it has no features by which to explain "
            "an answer. Leave out --explain.",
        )
        names = getattr(self.calibration, "_outcome_names", None) or ()
        is_forest = "forest" in self.description.lower()
        return Explainer(self.ask, self.models, self.recipe, self.guard, names, is_forest)

    @cached_property
    def reasons(self) -> tuple[str, ...]:
        """Why a row may be outside the rule: the guard's reasons, and then a date's."""
        return (*(self.guard.reasons if self.guard else ()), *(t.reason for t in self._expiries))

    def inspected(self, X: Any) -> Inspection | None:
        """Each row's place in `reasons`, or -1, and the guard's counts."""
        if self.guard is None:
            return None
        inspection = self.guard.inspect(X)
        for at, test in enumerate(self._expiries, len(self.guard.reasons)):
            dates = self.dates(test, X)
            inspection.reason_codes[dates > test.latest] = at
            # A row without a date may be just as late.
            blank = self.reasons.index(f"{FAULTS[0]} in {test.column}")
            inspection.reason_codes[np.isnan(dates)] = blank
        return inspection

    def uncovered(self, X: ModelInput) -> int:
        """How many of the rows have no promise of coverage, since the data changes with time."""
        if any(test.is_rolling and test.coverage_failure for test in self.backtests):
            return row_count(X)
        outdated = self._outdated(X)
        return 0 if outdated is None else int(np.count_nonzero(outdated))

    def _outdated(self, X: ModelInput) -> Bools | None:
        later = [self.dates(test, X) > test.latest for test in self._expiries]
        return np.any(later, axis=0) if later else None

    def _content(self, X: ModelInput) -> Array:
        if self.guard:
            return self.guard.schema.read(X)
        # Rows that only the user's own estimator can read get fresh draws.
        return np.asarray(X) if is_numeric(X) else np.random.default_rng().random((row_count(X), 2))

    def disclaimer(self, rows: int) -> str:
        """The words for so many such rows."""
        test = self.backtests[0]
        which = "" if test.is_rolling else f" dated after {test._shown_time(test.latest)}"
        subject = amount(rows, f"row{which} has", f"rows{which} have")
        return (
            f"{subject} no promise of coverage: in a test on later rows, the data "
            f"changed with {test.column!r}."
        )

    def dates(self, test: Backtest, X: ModelInput) -> Floats:
        assert self.guard is not None
        return self.guard.schema.read(X)[:, self._features.index(test.column)]

    def with_policy(self, policy: Policy | MultilabelPolicy | None) -> Self:
        """With another rule on the same calibration, whose options then hold for fresh rows too."""
        if policy is self.policy:
            return self
        rule = policy.terms if isinstance(policy, Policy) else RuleSpec()
        if isinstance(policy, MultilabelPolicy):  # each label has only its own part of the options
            rule = replace(self.recipe.rule, strictness=policy.policies[0].terms.strictness)
        return replace(self, policy=policy, recipe=replace(self.recipe, rule=rule))

    def after_backtests(self) -> Self:
        return self.tightened(min((test.strictness for test in self.backtests), default=1))

    def tightened(self, strictness: float) -> Self:
        """With the rule certified at this share of its limits. At 0 it accepts nothing."""
        if strictness == 1 or self.policy is None:
            return self
        policy = self.policy
        changed = policy.tightened(strictness) if strictness else policy.withheld(_WITHHELD)
        return replace(self, policy=changed)

    def sketch(self, X: ModelInput) -> Array | None:
        """What to keep of these training rows as `seen`."""
        return np.sort(self._hashes(X))[:_MOST_HASHES] if self.guard or is_numeric(X) else None

    def refuse_training_rows(self, X: ModelInput) -> None:
        if self.seen is not None and len(hashes := self._sketched(X)):
            refuse_reuse(self.seen, hashes, "to fit the model")

    def count_training_rows(self, X: ModelInput) -> Array:
        """Of the rows that `seen` can speak for, how many are new and how many it holds."""
        is_seen = () if self.seen is None else np.isin(self._sketched(X), self.seen)
        return np.bincount(np.asarray(is_seen, np.intp), minlength=2)

    def _sketched(self, X: ModelInput) -> Array:
        if self.seen is None or not len(self.seen) or not (self.guard or is_numeric(X)):
            return np.empty(0, np.uint64)
        hashes = self._hashes(X)
        return np.asarray(hashes[hashes <= self.seen[-1]])

    def _hashes(self, X: ModelInput) -> Array:
        if self.guard is None:
            return row_hashes(np.asarray(X))
        # Sorted by name, since the order of a file's columns must change nothing.
        return row_hashes(self.guard.schema.read(X)[:, np.argsort(self._features)])

    @cached_property
    def _of_classes(self) -> Calibration | None:
        calibration = self.calibration
        return (
            pooled(calibration) if isinstance(calibration, Calibration | CrossCalibration) else None
        )

    @property
    def _features(self) -> tuple[str, ...]:
        return self.guard.schema.names if self.guard else ()

    @cached_property
    def _expiries(self) -> list[Backtest]:
        return [test for test in self.backtests if test.expires]


def is_numeric(X: Any) -> bool:
    """Whether it is a dense matrix, or a data frame, of nothing but plain numbers."""
    if len(getattr(X, "shape", ())) != 2 or hasattr(X, "nnz"):
        return False
    return bool(np.asarray(X[:1]).dtype.kind in "biuf")
