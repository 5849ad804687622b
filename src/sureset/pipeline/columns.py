"""What a user may ask of a predictor, and the columns that this adds to its answers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.inputs import Floats, check_share
from sureset.certification.standing import MixJudgement
from sureset.certification.tasks.answers import AnswerCalibration
from sureset.certification.tasks.values import Values
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.multilabel.calibration import MultilabelCalibration
from sureset.conformal.regions import Conformal, PredictorOutput, Regions, RowContext, as_forecast
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.sets import PredictionSets
from sureset.conformal.venn_abers import ProbabilityCalibration, calibrate_probabilities
from sureset.evaluation.decisive import Decisive

_OF_SOME_TASKS: dict[str, tuple[str, tuple[type, ...]]] = {
    "p_values": ("--p-values", (Calibration, CrossCalibration)),
    "probabilities": ("--probabilities", (Calibration, CrossCalibration)),
    "quantiles": ("--quantile", (RegressionCalibration,)),
    "exceeding": ("--exceeding", (RegressionCalibration,)),
    "control": ("--control", (MultilabelCalibration,)),
}
_AFTER_THE_ADDED = ("empty", "confidence")


@dataclass(frozen=True, kw_only=True)
class AnswerOptions:
    """Whatever is None comes from the model."""

    alpha: float | None = None
    audit: float | None = None
    """The share of the accepted rows to send to review as well."""
    allow_drift: bool = False
    seed: int | None = None
    p_values: bool = False
    probabilities: bool = False
    quantiles: tuple[float, ...] = ()
    exceeding: tuple[float, ...] = ()
    control: str | None = None

    def require_fit(self, calibration: object, has_rule: bool) -> None:
        """Refuse what this kind of model can't give."""
        for name, (option, kinds) in _OF_SOME_TASKS.items():
            require(
                isinstance(calibration, kinds) or not getattr(self, name),
                f"{option} doesn't apply to this kind of model. Leave it out.",
            )
        if self.alpha is not None:
            check_share(self.alpha, "alpha")
            require(
                not isinstance(calibration, AnswerCalibration),
                "Answers have no sets, so leave out --alpha.",
            )
        if self.audit is not None:
            check_share(self.audit, "--audit")
            require(
                has_rule,
                "--audit samples the rows that a certified rule accepts, and this model has no "
                "such rule. Make it with --max-error.",
            )


@dataclass(frozen=True, eq=False)
class AnswerColumns:
    """Makes one calibration's columns, and keeps what they need from chunk to chunk."""

    calibration: Conformal | AnswerCalibration
    decisive: Decisive | None

    def of_regions(self, regions: Regions) -> Frame:
        """The columns of some sets or intervals, where no rule decides."""
        return self._values.columns(regions, None) if self._values else regions._columns()

    def added(
        self,
        output: PredictorOutput,
        regions: Regions | None,
        context: RowContext,
        options: AnswerOptions,
        mix: MixJudgement | None,
    ) -> Frame:
        """The columns beyond those of the regions and of a decision."""
        calibration, columns = self.calibration, Frame()
        if isinstance(calibration, MultilabelCalibration):
            assert regions is not None
            answers = calibration._answers(output, regions.alpha, context)
            columns |= {f"answer_{name}": own for name, own in answers._columns().items()}
        if isinstance(regions, PredictionSets):
            if options.p_values:
                columns |= _by_class("p", regions, self._of_classes._p_values(output, context))
            if options.probabilities:
                columns |= _by_class("prob", regions, self._probabilities(regions, mix))
        if isinstance(calibration, RegressionCalibration) and (
            options.quantiles or options.exceeding
        ):
            found = calibration._distributions(as_forecast(output), context)
            columns |= {f"quantile_{at:.15g}": found.quantile(at) for at in options.quantiles}
            columns |= {f"p_above_{v:.15g}": found.probability_above(v) for v in options.exceeding}
        return columns

    @staticmethod
    def joined(columns: Frame, added: Frame) -> Frame:
        pairs = list(columns.items())
        at = next((at for at, name in enumerate(columns) if name in _AFTER_THE_ADDED), len(pairs))
        return dict([*pairs[:at], *added.items(), *pairs[at:]])

    @cached_property
    def venn_abers(self) -> ProbabilityCalibration:
        return calibrate_probabilities(pooled(self._of_classes))

    def _probabilities(self, sets: PredictionSets, judged: MixJudgement | None) -> Floats:
        """Calibrated, and then moved to the batch's class mix by Bayes' rule."""
        proba = self.venn_abers.calibrated(sets.preference).proba
        mix = judged and judged.has_moved and judged.estimate and judged.estimate.class_mix
        if not (mix and mix.has_moved):
            return proba
        # A class keeps at least a row's share, since the mix is only an estimate.
        now = np.maximum([*map(float, mix.batch.values())], 1 / mix.rows)
        moved = proba * (now / np.maximum(pooled(self._of_classes).class_rows, 1))
        return np.asarray(moved / moved.sum(axis=1, keepdims=True))

    @property
    def _of_classes(self) -> Calibration | CrossCalibration:
        assert isinstance(self.calibration, Calibration | CrossCalibration)
        return self.calibration

    @cached_property
    def _values(self) -> Values | None:
        if self.decisive is None or not isinstance(self.calibration, RegressionCalibration):
            return None
        return Values(self.calibration, self.decisive)


def _by_class(prefix: str, sets: PredictionSets, values: Floats) -> Frame:
    pairs = zip(sets.promise.class_names, values.T, strict=True)
    return {f"{prefix}_{name}": column for name, column in pairs}
