"""The multi-label task: each label's answer and a set for a chunk, and what they come to."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sureset._base.display import Block, Table, number, percent
from sureset._base.errors import listing, warn
from sureset._base.inputs import Array, Bools
from sureset._base.multilabel import label_probabilities
from sureset._base.rates import labelled, ratio
from sureset.certification.automation import AutomationCurve
from sureset.certification.outcomes import DecisionCounts
from sureset.certification.standing import mix_counts
from sureset.conformal.multilabel.calibration import MultilabelCalibration
from sureset.conformal.multilabel.results import ANSWERS, LabelAnswers, LabelSets
from sureset.conformal.sets import members
from sureset.data.formats.chunks import Chunk
from sureset.data.formats.labels import LabelLists
from sureset.data.layout import Input
from sureset.evaluation.multilabel import (
    LabelSetCounts,
    LabelSetEvaluation,
    answer_evaluations,
    promised_shares,
)
from sureset.evaluation.sets import OutcomeCounts
from sureset.evaluation.singletons import singleton_error
from sureset.evaluation.verdict import BELOW_PROMISE
from sureset.jobs import model_columns, outputs, wording
from sureset.jobs.checking import Known
from sureset.jobs.labelled import LabelledTable
from sureset.jobs.revision import STRATUM, Revision, judged, values_of
from sureset.jobs.rows import Rows
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Outcomes, OutputColumns, Request, Tally, Task
from sureset.models.own import ReadyMade
from sureset.pipeline.fitting.calibrators.base import Calibrator
from sureset.pipeline.predictor import Predictor
from sureset.pipeline.recipe import Recipe


class Multilabel(Task):
    options = ("control",)
    calibrations = (MultilabelCalibration,)
    settings = ("by_class",)

    def __init__(self, predictor: Predictor, request: Request) -> None:
        super().__init__(predictor, request)
        self.calibration, self.policy = predictor.calibration, predictor.policy
        self.names, self.control = self.calibration.label_names, request.control or "missed_share"
        self.input_names = tuple(map(str, self.names))
        self.stratum_names = self.calibration.stratum_names
        self.promise = self.calibration.promise(self.alpha, self.control)
        self.sentences = self.calibration.sentences(self.alpha)
        self.sentences.append(str(self.promise))

    @staticmethod
    def calibrator(recipe: Recipe) -> Calibrator:
        from sureset.pipeline.fitting.calibrators.multilabel import LabelCalibrator

        return LabelCalibrator(recipe)

    @staticmethod
    def known_outcomes(table: LabelledTable) -> Outcomes:
        lists = LabelLists(table.chunk, table.target)
        names = tuple(lists.labels(()))
        return _outcomes(lists, names)

    @classmethod
    def model_output(cls, table: LabelledTable) -> tuple[Outcomes, OutputColumns]:
        lists = LabelLists(table.chunk, table.target)
        columns = model_columns.of_labels(table, lists.labels(table.candidates))
        names = tuple(columns.values())
        check = partial(label_probabilities, labels=names)
        output = OutputColumns(tuple(columns), check, ReadyMade())
        return _outcomes(lists, names), output

    def checked_input(self, numbers: Array) -> Array:
        return label_probabilities(numbers, self.names)

    def describe(self) -> Summary:
        facts = {"calibration": self.calibration, **self._promises}
        summary = Summary(
            [self.calibration.blocks()[0]],
            facts,
            headline=[*wording.rule(self.policy), str(self.promise)],
        )
        errors = singleton_error(self.calibration, self.alpha)
        return summary + Summary.of(singleton_error=errors, policy=self.policy) + self._figures()

    def answer(self, rows: Rows) -> tuple[dict[str, pa.Array], Tally]:
        proba = self.predictor.ask(rows.X)
        sets = self.calibration.predict_set(
            proba, self.alpha, control=self.control, strata=rows.strata
        )
        answers, sizes = self.calibration.predict(proba, self.alpha, strata=rows.strata), sets.sizes
        columns = self.set_columns(sets) | _columns("answer", answers)
        given = np.array([mask.sum(axis=0) for mask in (answers.yes, answers.no, answers.review)])
        tally: Tally = {"labels": int(sizes.sum()), "given": given}
        if self.policy:
            made = [
                self.audited(d, rows)
                for d in self.predictor.decide(
                    proba, rows.inspection, rows.strata, alpha=self.alpha
                ).parts
            ]
            columns |= _columns("decision", LabelAnswers.of(self.policy.label_names, tuple(made)))
            columns[STRATUM] = outputs.numbers(made[0].strata)
            tally["decisions"] = _addable(map(DecisionCounts.of, made))
            tally["eligible"] = np.array(list(map(mix_counts, made)))
        return columns, tally

    def reconsidered(self, tally: Tally) -> tuple[Tally, Revision | None]:
        if not self.policy:
            return tally, None
        left: list[DecisionCounts] = []
        lapsed, notice, is_allowed = {}, Summary(), self.request.allow_drift
        parts = zip(
            self.policy.by_label.items(), tally["eligible"], tally["decisions"], strict=True
        )
        for (name, policy), mix, counts in parts:
            opening = f"For the label {name!r}: "
            standing, kept, said = judged(policy, mix, counts, is_allowed, opening)
            left, notice = [*left, kept], notice + said
            if not (standing.applies or is_allowed):
                lapsed[f"decision_{name}"] = np.pad(standing.lapsed, ((0, 0), (0, 1)))

        def revised(batch: pa.RecordBatch) -> dict[str, pa.Array]:
            strata, given = values_of(batch[STRATUM]), {k: values_of(batch[k]) for k in lapsed}
            return {
                name: outputs.chosen(np.where(lapsed[name][strata, codes], 2, codes), ANSWERS)
                for name, codes in given.items()
            }

        return tally | {"decisions": _addable(left), "notice": notice}, revised if lapsed else None

    def set_columns(self, sets: LabelSets) -> dict[str, pa.Array]:
        return {
            "set": outputs.lists(*members(sets.mask, sets.proba, sets.sizes), self.names),
            "size": outputs.numbers(sets.sizes),
        }

    def summarise(self, tally: Tally) -> Summary:
        rows, given = tally["rows"], tally["given"].T.tolist()
        mean_size = tally["labels"] / rows if rows else np.nan
        answers = {
            k: dict(zip(("yes", "no", "review"), n, strict=True))
            for k, n in zip(self.names, given, strict=True)
        }
        lines = [(str(name), *(f"{n:,}" for n in own.values())) for name, own in answers.items()]
        opening = self._opening(tally)
        summary = Summary(
            [
                Table("Answers in this batch", ("label", "yes", "no", "review"), lines),
            ],
            {**self._promises, "mean_size": mean_size, "answers": answers},
            headline=[opening, f"The sets of labels have a mean size of {number(mean_size)}."],
        )
        errors = singleton_error(self.calibration, self.alpha)
        notice: Summary = tally.get("notice", Summary())
        return notice + summary + Summary.of(singleton_error=errors, decisions=self._decided(tally))

    def outcomes(self, chunk: Chunk, target: str, data: Input) -> tuple[Any, Bools]:
        return LabelLists(chunk, target).matrix(self.input_names)

    def check(self, rows: Rows, known: Known) -> Tally:
        proba, truth = self.predictor.ask(rows.X), known.y
        sets = self.calibration.predict_set(
            proba, self.alpha, control=self.control, strata=rows.strata
        )
        answers = self.calibration.predict(proba, self.alpha, strata=rows.strata)
        made = self.policy and self.predictor.decide(
            proba, rows.inspection, rows.strata, alpha=self.alpha
        )
        sample = known.sample(made.passed if self.policy else None)
        tally = {
            "sets": LabelSetCounts.of(sets, truth, sample),
            "answers": _addable(answers.counted(OutcomeCounts.of, truth, sample)),
        }
        decided: tuple[Array, ...] = ()
        if self.policy:
            asked = truth[:, self.policy.columns]
            tally["decisions"] = _addable(made.counted(DecisionCounts.of, asked, sample))
            wrong = np.where(asked, labelled(made.no, sample), labelled(made.yes, sample))
            decided = 1 - made.review.mean(axis=1), wrong.mean(axis=1)
        return tally | known.tally(sample, promised_shares(sets, truth, sample), *decided)

    def judge(self, tally: Tally) -> Summary:
        promises = [own.promise(self.alpha) for own in self.calibration.calibrations]
        answers = answer_evaluations(self.names, tally["answers"], promises)
        sets, decisions = (
            LabelSetEvaluation.of(tally["sets"], self.promise),
            self._decided(tally),
        )
        results = [*answers.by_label.items(), *(decisions.by_label.items() if decisions else ())]
        short = {name for name, result in results if result.verdict == BELOW_PROMISE}
        opening = f"On {sets.rows:,} labelled rows, " + (
            f"the answers for {listing(sorted(short, key=self.names.index))} are below promise."
            if short
            else "no label's answers are found to be below promise."
        )
        summary = Summary(
            [opening],
            {"alpha": self.alpha, "rows": sets.rows},
            headline=[self._opening(tally), opening, str(sets.blocks()[0])],
        )
        return (
            summary + Summary.of(sets=sets, answers=answers, decisions=decisions) + self._figures()
        )

    @property
    def warnings(self) -> list[str]:
        return list(self.sentences[1:-1])

    def _opening(self, tally: Tally) -> Block:
        """How many of the yes-or-no questions the rule settled, and how many of those wrongly."""
        if not self.policy:
            return wording.rule(None)[0]
        each = self._decided(tally).by_label.values()
        asked, settled = (sum(getattr(one, name) for one in each) for name in ("rows", "accepted"))
        opening = (
            f"The rule settles {settled:,} of {asked:,} yes-or-no questions "
            f"({percent(ratio(settled, asked))}), and sends the rest to review."
        )
        errors = [one.error for one in each if one.error and one.error.rows]
        wrong = ratio(sum(one.value * one.rows for one in errors), sum(one.rows for one in errors))
        return opening + f" Of those settled, {percent(wrong)} are wrong." * bool(errors)

    def _decided(self, tally: Tally) -> Any:
        return self.policy and self.policy.summaries(tally["decisions"], "Certified decisions")

    @property
    def _promises(self) -> dict[str, Any]:
        return {"alpha": self.alpha, "control": self.control}

    def _figures(self) -> Summary:
        if not self.request.figures:
            return Summary()
        return Summary(figures=[AutomationCurve.of_labels(self.calibration)])


def _outcomes(lists: LabelLists, names: tuple[str, ...]) -> Outcomes:
    truth, has_labels = lists.matrix(names)
    if truth.any(axis=1).all() and not has_labels.all():
        warn(
            f"The labels of {np.count_nonzero(~has_labels):,} rows are blank, which is read as "
            "not yet labelled, and every other row has a label. If a blank means that no label "
            "applies, write [] there and run this again: the promises do not cover such rows."
        )
    return Outcomes(truth, has_labels, names)


def _columns(prefix: str, answers: LabelAnswers) -> dict[str, pa.Array]:
    pairs = zip(answers.label_names, answers.codes.T, strict=True)
    return {f"{prefix}_{name}": outputs.chosen(codes, ANSWERS) for name, codes in pairs}


def _addable(counts: Any) -> Array:
    """Each label's counts, in an array that adds label by label."""
    return np.array(list(counts), object)
