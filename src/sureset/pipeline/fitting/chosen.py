"""Fitting on labels that a rule chose: every label trains, and only a fair sample calibrates."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Floats, Ints, require_same_length
from sureset._base.rates import Share, chance_of_rise
from sureset.certification.decisions import Decisions
from sureset.certification.multilabel import MultilabelPolicy
from sureset.certification.policy import Policy
from sureset.certification.standing import parts_of
from sureset.conformal.label_sets import LabelAnswers
from sureset.evaluation.fairness import HOW_TO_AUDIT, ChosenLabels, are_unlike, ordered_by
from sureset.models.base import Model, ModelInput, Output, as_matrix
from sureset.pipeline.answering import AnswerOptions, Batch
from sureset.pipeline.fitting.calibrator import Calibrator
from sureset.pipeline.fitting.duplicates import duplicate_groups
from sureset.pipeline.fitting.labelled import HeldOut, LabelledRows
from sureset.pipeline.fitting.splitting import DuplicateGroups
from sureset.pipeline.predictor import Predictor
from sureset.scores.residuals import Forecast

_BEYOND_CHANCE = 1e-3
_PLAINLY_FEWER = 3
_NEARLY_ALL = 0.9
_FEWEST_FAIR, _MOST_COMPARED = 10, 20_000


def chosen_by(
    previous: Predictor,
    batch: Batch,
    has_label: Bools,
    draws: Floats | None = None,
    *,
    if_whole: str | None,
) -> ChosenLabels:
    """A batch's labels, beside what this rule made of its rows.

    A table that lacks the unlabelled rows is refused, with the advice `if_whole`, unless None.
    """
    require(
        previous.policy,
        "The previous model has no certified rule, so it can't have chosen which rows got labels. "
        "Leave it out.",
    )
    options = AnswerOptions()
    decisions = previous.answer(batch, options, lazily=True).decisions
    assert decisions is not None
    require_same_length(len(decisions), "X", y=has_label)
    rule = previous.policy
    rule = rule.policies[0] if isinstance(rule, MultilabelPolicy) else rule  # any will show it
    require(
        not (
            if_whole and has_label.all() and rule and _lacks_accepted(rule, parts_of(decisions)[0])
        ),
        "The old rule accepts far fewer of these rows than it did in calibration, as if they "
        "were only the reviewed and audited ones, which would bias the new rule. Give the "
        "whole batch, with the label left blank where it is unknown. If this is the whole "
        f"batch, {if_whole}.",
    )
    draws = previous.audit_draws(batch, options) if draws is None else draws
    chosen = ChosenLabels.of(decisions, has_label, draws)
    return replace(chosen, passed=_passed(decisions, has_label))


def fair_rows(chosen: ChosenLabels) -> Bools:
    """The labelled rows that are a random sample of the batch, or an error that says why none."""
    if chosen.has_label.all():
        return chosen.has_label
    fair = chosen.fair()
    blind = [
        f"None of the {layer.rows:,} rows that the old rule {did} has a label, so nothing can "
        "stand for them. Label a random share of them; sureset predict --audit draws one."
        for did, layer in zip(("sent to review", "accepted"), chosen.layers, strict=True)
        if layer.rows and not layer.labelled
    ]
    require(
        int(fair.sum()) >= min(_FEWEST_FAIR, int(chosen.has_label.sum())),
        "These labels hold no fair sample of the batch, so no promise can rest on them. "
        + " ".join(blind or chosen.findings() or [HOW_TO_AUDIT]),
    )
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


@dataclass(frozen=True, eq=False)
class PartlyLabelled:
    """A batch of which only some rows have a label. A fit splits `sample`, and tests on it."""

    batch: ModelInput
    """All the rows, in the learner's form."""
    has_label: Bools
    labelled: LabelledRows
    is_fair: Bools | None = None
    """Which of the batch's rows are a fair sample. None takes the labelled ones, and checks."""

    @cached_property
    def sample(self) -> LabelledRows:
        return self.labelled if self.is_fair is None else self.labelled.take(self._places)

    @cached_property
    def duplicates(self) -> DuplicateGroups:
        return duplicate_groups(self.labelled)

    def training(self, table: LabelledRows, rows: Ints) -> Ints:
        """Among the labelled rows: these rows of the sample, and all others that may join them.

        A row may not if it is related to the sample's other rows, or is as late as they are.
        """
        own, units = self._places[rows], self.duplicates.units
        joins = np.ones(len(self.labelled), np.bool_)
        joins[self._places] = False
        if self.labelled.time:
            joins &= self.labelled.time.values <= self.labelled.time.values[own].max()
        elif table.time:  # found in the sample alone, so only their places can date the others
            steps, places = np.diff(table.time.values), np.arange(len(joins))
            joins &= (steps >= 0).all() & (places < own.max()) | (steps <= 0).all() & (
                places > own.min()
            )
        if units is not None and not self.labelled.time:
            joins &= ~np.isin(units, units[np.setdiff1d(self._places, own)])
        return np.union1d(own, np.flatnonzero(joins))

    def in_sample(self, rows: Ints) -> Ints:
        """Each of these labelled rows' place in the sample, or -1."""
        places = np.full(len(self.labelled), -1)
        places[self._places] = np.arange(len(self._places))
        return places[rows]

    def typical(self, rows: Ints) -> ModelInput:
        """For the guard: the whole batch, but for those of the sample that are not these rows."""
        others = np.flatnonzero(self.has_label)[np.delete(self._places, rows)]
        return self.labelled.learner.take(
            self.batch, np.delete(np.arange(len(self.has_label)), others)
        )

    def require_unchosen(
        self, task: Calibrator, model: Model, held_out: HeldOut, units: Ints | None
    ) -> None:
        """Refuse labelled rows that the model can tell from those without a label."""
        blank = np.random.default_rng(0).permutation(np.flatnonzero(~self.has_label))
        if not len(blank):
            return
        share = len(blank) / len(self.has_label)
        alone = 1 if units is None else len(np.unique(units)) / len(units)
        blank = np.sort(blank[: min(int(len(blank) * alone) + 1, _MOST_COMPARED)])
        output = task.checked(model.predict(self.labelled.learner.take(self.batch, blank)))
        known, unknown = (_signals(own, task.recipe.method) for own in (held_out.output, output))
        is_known = np.arange(len(known) + len(unknown)) < len(known)
        require(
            not are_unlike(np.vstack([known, unknown]), is_known, share),
            f"The {np.count_nonzero(~self.has_label):,} rows without a label are unlike those "
            "with one, so a promise from the labelled rows would not hold for all. If a model's "
            "rule chose which rows got labels, name it with sureset fit --previous MODEL, or use "
            "sureset recalibrate. If future rows will be like the labelled ones, delete the "
            "others.",
        )

    @cached_property
    def _places(self) -> Ints:
        assert self.is_fair is not None
        return np.flatnonzero(self.is_fair[self.has_label])


def _signals(output: Output, method: str) -> Array:
    if isinstance(output, Forecast):
        lines = [part for part in output.parts().values() if part is not None]
        return np.column_stack(lines)
    matrix = as_matrix(output).reshape(len(output), -1)
    # Out of bag, a row has fewer trees than a new one, which shows in the last digits.
    confidence = matrix.max(axis=1) if method == "split" else matrix.max(axis=1).round(1)
    return np.column_stack(
        [ordered_by(confidence, matrix.argmax(axis=1)), matrix.sum(axis=1).round(2)]
    )
