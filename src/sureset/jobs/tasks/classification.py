"""The classification task: what a table's sets and decisions come to."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields

import pyarrow as pa

from sureset._base.display import Block, Table, level, number, percent
from sureset._base.errors import listing, warn
from sureset._base.frames import Frame
from sureset._base.inputs import Array
from sureset._base.labels import Label, encode
from sureset._base.rates import Count, Counts, Sample, counted, labelled
from sureset.certification.automation import automation_curve
from sureset.certification.decisions import Decisions
from sureset.certification.outcomes import DecisionCounts
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.label_sets import LabelAnswers
from sureset.conformal.regions import CoverageStatement
from sureset.conformal.sets import PredictionSets
from sureset.data.formats.chunks import Chunk
from sureset.data.labels import check_spellings, read_labels
from sureset.data.layout import Input
from sureset.evaluation.evaluate import count_outcomes
from sureset.evaluation.outcomes import refuse_slips
from sureset.evaluation.profile import level_profile
from sureset.evaluation.reliability import ReliabilityCounts
from sureset.evaluation.sets import OutcomeCounts, SetCounts
from sureset.evaluation.singletons import SingletonError, posterior_from, singleton_error
from sureset.jobs import wording
from sureset.jobs.counts import CountsList, EvaluateCounts, PredictCounts, too_few_errors
from sureset.jobs.rows import Outcomes, is_filled
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Request, Task
from sureset.pipeline.answering import Answers, Judgement
from sureset.pipeline.predictor import Predictor

_MOST_NAMED = 20


@dataclass(frozen=True, eq=False)
class ClassOutcomeCounts(Counts):
    """Sets and probabilities against the true classes."""

    sets: OutcomeCounts
    by_level: CountsList[OutcomeCounts]
    """For the figures, if they are asked for."""
    calibrated: ReliabilityCounts | None
    top: Count
    """The rows whose top label is right, and those where it is wrong."""
    unknown: Counter[Label]
    """Some of the labels that are no class of the model's."""


class Classification(Task[SetCounts, ClassOutcomeCounts]):
    coverage: CoverageStatement

    def __init__(self, predictor: Predictor, request: Request) -> None:
        super().__init__(predictor, request)
        assert isinstance(predictor.calibration, Calibration | CrossCalibration)
        self.calibration, self.pooled = predictor.calibration, pooled(predictor.calibration)
        self.names, self.promise = self.pooled.class_names, self.pooled._promise(self.alpha)
        self.input_names, self.reads_logits = tuple(map(str, self.names)), self.pooled.logits
        self.coverage = self.calibration._coverage(self.alpha)

    def describe(self) -> Summary:
        calibration, policy = self.calibration, self.policy
        if self.is_weighted:
            return wording.weighted(self.pooled, self.alpha, "a set that holds the true label")
        estimate = singleton_error(calibration, self.alpha)
        facts = {"alpha": self.alpha, "calibration": calibration}
        sets = wording.estimate(estimate, is_covered=self.is_covered)
        if self.usually_accepted:
            sets = [wording.sets_beside_rule(self.alpha, self.is_covered)]
        headline = wording.rule(policy) + sets
        summary = Summary(calibration._blocks(), facts, headline=headline)
        summary += Summary.of(singleton_error=estimate, policy=policy)
        if self.pooled.proba is None:
            return summary
        curve = policy.curve if policy else automation_curve(calibration)
        summary += Summary(curve._blocks() if policy else [], {"curve": curve})
        if not self.request.figures:
            return summary
        profile = level_profile(self.pooled, dict.fromkeys(self.levels))
        return summary + Summary(figures=[policy or curve, profile])

    def checked_input(self, numbers: Array) -> Array:
        is_scored = self.pooled.nonconformity is None
        return numbers if is_scored else super().checked_input(numbers)

    def count_regions(self, answers: Answers, columns: Frame) -> SetCounts:
        assert isinstance(answers.regions, PredictionSets)
        return SetCounts.of(answers.regions)

    def summarise(self, counts: PredictCounts[SetCounts], judgement: Judgement) -> Summary:
        sets, estimate = counts.regions, judgement.mix.estimate
        posterior, mix = posterior_from(sets, self.promise), estimate and estimate.class_mix
        is_explained = estimate is not None and (not mix or mix.explains_batch)
        is_explained &= not judgement.strange
        facts = {
            "alpha": self.alpha,
            "mean_size": sets.labels / sets.rows if sets.rows else None,
            "singleton_rate": posterior.singleton_rate,
            "empty_rate": posterior.empty_rate,
            "singleton_error": None if judgement.strange else estimate,
            "posterior_error": posterior if is_explained else None,
        }
        if not sets.rows:
            return Summary(facts=facts)
        sizes = (
            f"Of these {level(1 - self.alpha)} sets, {percent(posterior.singleton_rate)} have one "
            f"label and {percent(posterior.empty_rate)} are empty. Their mean size is "
            f"{number(sets.labels / sets.rows)}."
        )
        if estimate is None:
            return Summary(facts=facts, headline=[sizes])
        decisions = self.decided(counts.decisions)
        summary = Summary([sizes], facts, headline=wording.decided(decisions, self.policy))
        if is_explained:
            is_covered = not counts.inputs.uncovered
            given = {name for name, rows in zip(self.names, sets.lone, strict=True) if rows}
            said = wording.estimate(
                estimate, posterior.singleton_rate, given, is_covered=is_covered
            )
            if decisions and decisions.accepted:
                brief = wording.sets_beside_rule(self.alpha, is_covered)
                summary += Summary(said[:1], headline=[brief])
            else:
                summary += Summary(headline=said)
            summary += Summary([self._lone_labels(sets, estimate)] if given else [])
        if mix and mix.has_moved and not judgement.strange:
            summary += Summary(mix._blocks(), notes=[mix._headline()])
        if decisions is None:
            return summary
        standing = judgement.mix.standings[None]
        return summary + Summary.of(decisions=decisions) + Summary(facts={"standing": standing})

    def _lone_labels(self, sets: SetCounts, estimate: SingletonError) -> Block:
        lines = zip(
            [*self.input_names, "any label"],
            [*sets.lone, sets.by_size[1]],
            [*estimate.by_predicted.values(), estimate.overall],
            strict=True,
        )
        return Table(
            "One-label sets, and how often they are wrong (an estimate, not a guarantee)",
            ("lone label", "rows", "wrong (95% interval)"),
            [
                (name, f"{rows:,}", rate.described("never given alone in calibration"))
                for name, rows, rate in lines
                if rows
            ],
        )

    def outcomes(self, chunk: Chunk, target: str, data: Input) -> Outcomes:
        labels = read_labels(chunk, target, self.input_names)
        check_spellings(labels, chunk, target, self.input_names)
        return labels.drop_null(), is_filled(labels)

    def encoded(self, outcomes: Array | pa.Array) -> Array:
        return encode(outcomes, self.names, "y")[0]

    def count_outcomes(
        self, answers: Answers, outcomes: Array | pa.Array, y: Array, sample: Sample
    ) -> ClassOutcomeCounts:
        sets, calibrated = answers.regions, None
        assert isinstance(sets, PredictionSets)
        if self.pooled.proba is not None and not self.is_weighted:
            proba = self.predictor.columns.venn_abers._calibrated(sets.preference).proba
            calibrated = ReliabilityCounts.of(proba, y, sample)
        by_level: Iterable[PredictionSets] = ()
        if self.request.figures:
            by_level = self.calibration._regions_at(answers.output, self.levels, answers.context)
        unknown = encode(outcomes, self.names, "y")[1] if (y < 0).any() else []
        counts = count_outcomes(sets, y, sample)
        assert isinstance(counts, OutcomeCounts)
        return ClassOutcomeCounts(
            counts,
            CountsList.of(OutcomeCounts.of(at_level, y, sample) for at_level in by_level),
            calibrated,
            counted((labelled(sets.top_columns, sample) != y) * 1, 2, sample),
            Counter(unknown[:_MOST_NAMED]),
        )

    def count_decisions(
        self, decisions: Decisions | LabelAnswers, y: Array, sample: Sample
    ) -> Sequence[DecisionCounts]:
        assert isinstance(decisions, Decisions)
        return [DecisionCounts.of(decisions, y, sample)]

    def accepted_and_wrong(
        self, decisions: Decisions | LabelAnswers, y: Array, sample: Sample
    ) -> tuple[Array, Array]:
        assert isinstance(decisions, Decisions)
        is_wrong = labelled(decisions.top_columns, sample) != y
        return decisions.passed, labelled(decisions.passed, sample) & is_wrong

    def true_answers(self, decisions: Decisions, y: Array, sample: Sample) -> Array:
        return y

    def evaluation(self, counts: EvaluateCounts[ClassOutcomeCounts]) -> Summary:
        found, proba, summary = counts.regions, self.pooled.proba, Summary()
        self._mind_unknown_labels(found, counts.labelled)
        evaluation = found.sets.evaluation()
        calibrated = found.calibrated.evaluation() if found.calibrated else None
        facts = {field.name: getattr(evaluation, field.name) for field in fields(evaluation)}
        if not self.is_weighted:
            facts["posterior_error"] = posterior_from(found.sets.sets, self.promise)
        if proba is not None and not self.is_weighted:
            is_wrong = proba.argmax(axis=1) != self.pooled.labels
            summary = too_few_errors("is wrong", found.top, is_wrong)
        summary += Summary([*evaluation._blocks(), *self.coverage.exceptions], facts)
        if calibrated and calibrated.bins:
            line = f"With predict --probabilities, the ECE would be {percent(calibrated.ece)}."
            summary += Summary([line], {"calibrated_reliability": calibrated})
        decisions = self.decided(counts.decisions)
        summary += Summary.of(decisions=decisions)
        sets = wording.evaluated(evaluation, bool(decisions and decisions.accepted))
        decided = wording.decided(decisions, self.policy)
        summary += Summary(headline=wording.checked(decided, sets, evaluation.verdict))
        if not self.request.figures:
            return summary
        figures: list[object] = []
        if not self.is_weighted:  # these draw on the calibration rows too
            if proba is not None:
                figures.append(self.policy or automation_curve(self.pooled))
            by_level = dict(zip(self.levels, found.by_level, strict=True))
            figures.append(level_profile(self.pooled, by_level))
        if evaluation.reliability and evaluation.reliability.bins:
            named = {"the model's own": evaluation.reliability, "calibrated": calibrated}
            figures.append({name: curve for name, curve in named.items() if curve})
        return summary + Summary(figures=figures)

    def _mind_unknown_labels(self, counts: ClassOutcomeCounts, rows: int) -> None:
        unknown = sorted(counts.unknown)
        refuse_slips(unknown, self.names, has_known=int(counts.sets.class_rows[-1]) < rows)
        if unknown:
            warn(f"The model can't predict the label {listing(unknown)}.")
