"""The classification task: sets and decisions for a chunk, and what they come to."""

from collections import Counter
from dataclasses import fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from sureset._base.display import Block, Table, level, number, percent
from sureset._base.errors import InputError, listing, warn
from sureset._base.inputs import Array, Bools, Floats
from sureset._base.labels import encode
from sureset._base.probabilities import as_probabilities
from sureset._base.rates import counted, labelled
from sureset.certification.automation import automation_curve
from sureset.certification.outcomes import DecisionCounts, decision_summary
from sureset.certification.standing import CertificateStanding, mix_counts
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.sets import PredictionSets
from sureset.conformal.shift.class_mix import BatchCounts, ClassMix
from sureset.conformal.venn_abers import ProbabilityCalibration, calibrate_probabilities
from sureset.data.formats.chunks import Chunk
from sureset.data.formats.labels import check_spellings, read_labels
from sureset.data.layout import Input
from sureset.evaluation.profile import LevelProfile
from sureset.evaluation.reliability import Reliability, ReliabilityCounts
from sureset.evaluation.sets import OutcomeCounts, SetCounts, evaluation_from
from sureset.evaluation.singletons import posterior_from, singleton_error, singleton_error_from
from sureset.jobs import model_columns, outputs, wording
from sureset.jobs.checking import Known
from sureset.jobs.labelled import LabelledTable
from sureset.jobs.revision import PRIVATE, STRATUM, Revision, judged, values_of
from sureset.jobs.rows import Rows, is_filled
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Outcomes, OutputColumns, Request, Tally, Task
from sureset.models.own import ReadyMade
from sureset.pipeline.fitting.calibrators.base import Calibrator
from sureset.pipeline.predictor import Predictor
from sureset.pipeline.recipe import Recipe

_LONE = f"{PRIVATE}lone"


class Classification(Task):
    options = ("p_values", "probabilities")
    calibrations = (Calibration, CrossCalibration)
    settings = ("by_class", "clustered", "smooth", "objective", "logits", "weights")

    def __init__(self, predictor: Predictor, request: Request) -> None:
        super().__init__(predictor, request)
        self.calibration, self.policy = pooled(predictor.calibration), predictor.policy
        self.names, self.promise = (
            self.calibration.class_names,
            self.calibration.promise(self.alpha),
        )
        self.stratum_names = self.calibration.stratum_names
        self.input_names = tuple(map(str, self.names))
        self.sentences = self.promise.sentences()

    @staticmethod
    def calibrator(recipe: Recipe) -> Calibrator:
        from sureset.pipeline.fitting.calibrators.classification import ClassCalibrator

        return ClassCalibrator(recipe)

    @staticmethod
    def known_outcomes(table: LabelledTable) -> Outcomes:
        return Outcomes(*table.class_labels())

    @classmethod
    def model_output(cls, table: LabelledTable) -> tuple[Outcomes, OutputColumns]:
        outcomes = cls.known_outcomes(table)
        present = sorted(outcomes.y.unique().to_pylist())
        columns = model_columns.of_classes(table, present)
        classes = tuple(dict.fromkeys([*columns.values(), *present]))
        output = OutputColumns(tuple(columns), partial(_by_class, logits=table.logits), ReadyMade())
        return replace(outcomes, classes=classes), output

    def checked_input(self, numbers: Array) -> Array:
        is_scored = self.calibration.nonconformity is None
        return numbers if is_scored else _by_class(numbers, self.calibration.logits)

    def describe(self) -> Summary:
        calibration, policy = self.predictor.calibration, self.policy
        if self.is_weighted:
            return wording.weighted(calibration, self.alpha, "a set that holds the true label")
        estimate = singleton_error(calibration, self.alpha)
        facts = {"alpha": self.alpha, "calibration": calibration}
        headline = wording.rule(policy) + wording.estimate(estimate, is_covered=self.is_covered)
        summary = Summary(calibration.blocks(), facts, headline=headline)
        summary += Summary.of(singleton_error=estimate, policy=policy)
        if self.calibration.proba is None:
            return summary
        curve = policy.curve if policy else automation_curve(calibration)
        summary += Summary(curve.blocks() if policy else [], {"curve": curve})
        if not self.request.figures:
            return summary
        profile = LevelProfile.of(self.calibration, dict.fromkeys(self.levels))
        return summary + Summary(figures=[policy or curve, profile])

    def answer(self, rows: Rows) -> tuple[dict[str, pa.Array], Tally]:
        calibration = self.predictor.calibration
        asked, options = self.predictor.ask(rows.X), self.draws_and_strata(rows)
        sets = calibration.predict(asked, self.alpha, **options)
        columns = self.set_columns(sets)
        columns["error"] = outputs.numbers(sets.errors)
        tally: Tally = {"sets": SetCounts.of(sets), "mix": BatchCounts.of(sets, calibration)}
        if self.policy:
            decisions = self.predictor.decide(asked, rows.inspection, rows.strata, sets=sets)
            decisions = self.audited(decisions, rows)
            columns |= outputs.decision_columns(decisions, sets.errors)
            columns[STRATUM] = outputs.numbers(decisions.strata)
            tally |= {"decisions": DecisionCounts.of(decisions), "eligible": mix_counts(decisions)}
        columns[_LONE] = outputs.numbers(sets.lone_columns)
        if self.request.p_values:
            p_values = calibration.p_values(asked, **options)
            for at, name in enumerate(self.names):
                columns[f"p_{name}"] = outputs.numbers(p_values[:, at])
        if self.request.probabilities:
            columns |= self._probability_columns(self._venn_abers.calibrated(sets.preference).proba)
        is_settled = decisions.accepted if self.policy else sets.sizes == 1
        columns["confidence"] = (
            columns.pop("confidence")
            if self.policy
            else outputs.numbers(sets.confidence.astype(float).round(6))
        )
        listed, starts = sets.shortlisted(~is_settled)
        columns["shortlist"] = outputs.lists(listed, starts, self.names, is_settled)
        return columns, tally

    def _probability_columns(self, proba: Floats) -> dict[str, pa.Array]:
        return {
            f"prob_{name}": outputs.numbers(own)
            for name, own in zip(self.names, proba.T, strict=True)
        }

    def _under_mix(self, mix: ClassMix | None, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        """Calibrated probabilities by Bayes' rule for a new class mix; blank if none fits."""
        if not self.request.probabilities or mix is None or not mix.has_moved:
            return {}
        proba = np.column_stack([values_of(batch[f"prob_{name}"]) for name in self.names])
        # A class keeps at least a row's share, since the mix is only an estimate.
        now = np.maximum([*map(float, mix.batch.values())], 1 / mix.rows)
        proba *= now / np.maximum(self.calibration.class_rows, 1)
        return self._probability_columns(proba / proba.sum(axis=1, keepdims=True))

    def set_columns(self, sets: PredictionSets) -> dict[str, pa.Array]:
        return {
            "top": outputs.chosen(sets.top_columns, self.names),
            "set": outputs.lists(*sets.members(), self.names),
            "size": outputs.numbers(sets.sizes),
        }

    def reconsidered(self, tally: Tally) -> tuple[Tally, Revision | None]:
        if self.is_weighted:
            return tally, None
        estimate = singleton_error_from(self.calibration, self.alpha, tally["mix"])
        tally, standing = tally | {"estimate": estimate}, None
        if self.policy:
            standing, tally["decisions"], tally["notice"] = judged(
                self.policy, tally["eligible"], tally["decisions"], self.request.allow_drift
            )
            tally["standing"] = standing
        has_moved = estimate.class_mix and estimate.class_mix.has_moved
        if not has_moved and (standing is None or standing.errors is None):
            return tally, None
        lone = np.round([*map(float, estimate.by_predicted.values()), np.nan], 4)
        revised = partial(self._revised, lone, standing)
        return tally, lambda batch: revised(batch) | self._under_mix(estimate.class_mix, batch)

    def _revised(
        self, lone: Floats, standing: CertificateStanding | None, batch: pa.RecordBatch
    ) -> dict[str, pa.Array]:
        """With the errors under the batch's class mix, and no decision that has lapsed."""
        errors = lone[values_of(batch[_LONE])]
        if standing is None:
            return {"error": outputs.numbers(errors)}
        given, strata = values_of(batch["decision"]), values_of(batch[STRATUM])
        lapsed = (given >= 0) & standing.lapsed[strata, given] & (not self.request.allow_drift)
        given = np.where(lapsed, -1, given)
        own = self.policy.errors if standing.errors is None else standing.errors
        reasons = [*batch["reason"].dictionary.to_pylist(), standing.reason]
        codes = np.where(lapsed, len(reasons) - 1, values_of(batch["reason"]))
        # A row that was accepted has no shortlist yet: its set will do, or else its top label.
        rows, sizes = np.arange(len(given)), values_of(batch["size"])
        tops = outputs.lists(values_of(batch["top"]), np.append(rows, len(rows)), self.names)
        choices = pa.concat_arrays([batch["shortlist"], batch["set"], tops])
        places = rows + len(rows) * lapsed * np.where(sizes > 0, 1, 2)
        return {
            "error": outputs.numbers(np.where(given >= 0, own[strata, given], errors)),
            "decision": outputs.chosen(given, self.names),
            "reason": outputs.chosen(codes, reasons),
            "shortlist": choices.take(outputs.numbers(places)),
        }

    def summarise(self, tally: Tally) -> Summary:
        counts, posterior = tally["sets"], posterior_from(tally["sets"], self.promise)
        estimate = tally.get("estimate")
        is_unknown = not estimate or (estimate.class_mix and not estimate.class_mix.explains_batch)
        facts = {
            "alpha": self.alpha,
            "mean_size": counts.labels / counts.rows if counts.rows else None,
            "singleton_rate": posterior.singleton_rate,
            "empty_rate": posterior.empty_rate,
            "singleton_error": estimate,
            "posterior_error": None if is_unknown else posterior,
        }
        if not counts.rows:
            return Summary(facts=facts)
        sizes = (
            f"Of these {level(1 - self.alpha)} sets, {percent(posterior.singleton_rate)} have one "
            f"label and {percent(posterior.empty_rate)} are empty. Their mean size is "
            f"{number(counts.labels / counts.rows)}."
        )
        if estimate is None:
            return Summary(facts=facts, headline=[sizes])
        shown: list[Block] = [
            sizes,
            Table(
                "One-label sets, and how often they are wrong (an estimate, not a guarantee)",
                ("lone label", "rows", "wrong (95% interval)"),
                [
                    (name, f"{rows:,}", rate.described("never given alone in calibration"))
                    for name, rows, rate in zip(
                        [*map(str, self.names), "any label"],
                        [*counts.lone, counts.by_size[1]],
                        [*estimate.by_predicted.values(), estimate.overall],
                        strict=True,
                    )
                ],
            ),
        ]
        if estimate.class_mix and estimate.class_mix.has_moved:
            shown = shown[:-1] if is_unknown else shown
            shown += estimate.class_mix.blocks()
        decisions = decision_summary(tally["decisions"], self.policy) if self.policy else None
        headline = wording.decided(decisions)
        if not is_unknown:
            is_covered = not tally.get("uncovered")
            headline += wording.estimate(estimate, posterior.singleton_rate, is_covered=is_covered)
        mix = estimate.class_mix
        notes = [str(mix.blocks()[0])] if mix and mix.has_moved else []
        summary = Summary(shown, facts, headline=headline, notes=notes)
        if self.policy:
            summary += Summary.of(decisions=decisions)
            summary = tally["notice"] + summary + Summary(facts={"standing": tally["standing"]})
        return summary

    def outcomes(self, chunk: Chunk, target: str, data: Input) -> tuple[Any, Bools]:
        labels = read_labels(chunk, target, self.input_names)
        check_spellings(labels, chunk, target, self.input_names)
        return labels.drop_null(), is_filled(labels)

    def check(self, rows: Rows, known: Known) -> Tally:
        labels, unknown = encode(known.y, self.names, "y")
        calibration, asked = self.predictor.calibration, self.predictor.ask(rows.X)
        options = self.draws_and_strata(rows)
        sets = calibration.predict(asked, self.alpha, **options)
        made = self.policy and self.predictor.decide(asked, rows.inspection, rows.strata, sets=sets)
        sample = known.sample(made.passed if self.policy else None)
        decided: tuple[Bools, ...] = ()
        tally: Tally = {"unknown": Counter(unknown[: wording.MOST_NAMED])}
        for one in (
            calibration.predict_levels(asked, self.levels, **options) if self.levels[1:] else [sets]
        ):
            tally[one.alpha] = OutcomeCounts.of(one, labels, sample)
        own = labelled(sets, sample)
        if self.calibration.proba is not None:
            tally["stated"] = ReliabilityCounts.of(sets.preference, labels, sample)
            if not self.is_weighted:
                calibrated = self._venn_abers.calibrated(sets.preference).proba
                tally["calibrated"] = ReliabilityCounts.of(calibrated, labels, sample)
        tally["top_wrong"] = counted((own.top_columns != labels) * 1, 2, sample)
        if self.policy:
            tally["decisions"] = DecisionCounts.of(made, labels, sample)
            decided = (
                made.passed,
                (sample.layers == 1) & (labelled(made.top_columns, sample) != labels),
            )
        return tally | known.tally(sample, own.holds(labels), *decided)

    def judge(self, tally: Tally) -> Summary:
        counts = tally[self.alpha]
        self._mind_the_labels(tally, counts)
        evaluation = evaluation_from(counts, self.promise, tally.get("stated"))
        calibrated = Reliability.of(tally["calibrated"]) if "calibrated" in tally else None
        facts = {field.name: getattr(evaluation, field.name) for field in fields(evaluation)}
        if not self.is_weighted:
            facts["posterior_error"] = posterior_from(counts.sets, self.promise)
        summary = self._flattery(tally)
        summary += Summary([*evaluation.blocks(), *self.promise.sentences()[1:]], facts)
        if calibrated and calibrated.bins:
            line = f"With predict --probabilities, the ECE would be {percent(calibrated.ece)}."
            summary += Summary([line], {"calibrated_reliability": calibrated})
        decisions = decision_summary(tally["decisions"], self.policy) if self.policy else None
        summary += Summary.of(decisions=decisions)
        summary += Summary(headline=wording.decided(decisions) + wording.evaluated(evaluation))
        if not self.request.figures:
            return summary
        figures: list[Any] = []
        if not self.is_weighted:  # these draw on the calibration rows too
            if self.calibration.proba is not None:
                figures.append(self.policy or automation_curve(self.calibration))
            figures.append(LevelProfile.of(self.calibration, {a: tally[a] for a in self.levels}))
        if evaluation.reliability and evaluation.reliability.bins:
            named = {"the model's own": evaluation.reliability, "calibrated": calibrated}
            figures.append({name: own for name, own in named.items() if own})
        return summary + Summary(figures=figures)

    def draws_and_strata(self, rows: Rows) -> dict[str, Any]:
        options: dict[str, Any] = {"strata": rows.strata}
        if self.is_weighted:
            options["weights"] = rows.weights
        if self.calibration.smooth:
            options |= {"row_ids": rows.ids, "seed": self.request.seed}
        return self.predictor.with_features(rows.X, options)

    def _mind_the_labels(self, tally: Tally, counts: OutcomeCounts) -> None:
        unknown, rows = sorted(tally["unknown"]), tally["labelled"]
        if len(unknown) > 1 and int(counts.class_rows[-1]) == rows:
            raise InputError(
                f"None of the labels ({listing(unknown)}) is a class ({listing(self.names)}). "
                "Spell them as in calibration, or name another column with --target."
            )
        if unknown:
            warn(f"The model can't predict the label {listing(unknown)}.")

    def _flattery(self, tally: Tally) -> Summary:
        proba, labels = self.calibration.proba, self.calibration.labels
        if proba is None or self.is_weighted:
            return Summary()
        own_wrong = int(np.count_nonzero(proba.argmax(axis=1) != labels))
        return wording.flattery("is wrong", tally["top_wrong"], own_wrong, len(labels))

    @cached_property
    def _venn_abers(self) -> ProbabilityCalibration:
        return calibrate_probabilities(self.calibration)

    @property
    def audit_seed(self) -> int:
        return self.calibration.seed


def _by_class(numbers: Array, logits: bool) -> Array:
    """Checked probabilities or logits. A single column is the first of two classes."""
    if numbers.shape[1] == 1:
        numbers = np.hstack([numbers, np.zeros_like(numbers) if logits else 1 - numbers])
    proba = as_probabilities(numbers, logits)
    return numbers if logits else proba
