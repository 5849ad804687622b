"""The saved format: every record that a file may hold, and the class that it builds.

A record's name is fixed by the format version, while its class may be renamed or moved. Its fields
are those of the dataclass, and tests/store/records.txt lists them so that none changes unnoticed.
"""

import builtins
import dataclasses
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module

_PLACES = {
    # Fitted models
    "predictor": "pipeline.predictor.Predictor",
    "recipe": "pipeline.recipe.Recipe",
    "provenance": "pipeline.provenance.Provenance",
    "layout": "data.layout.Layout",
    "backtest": "pipeline.backtest.Backtest",
    "period": "pipeline.backtest.Period",
    # Columns, and the guard
    "schema": "data.schema.schema.Schema",
    "column": "data.schema.column.Column",
    "encoding": "data.schema.encoding.Encoding",
    "guard": "guard.model.Guard",
    "tally": "guard.counts.GuardCounts",
    "gate": "guard.gate.Gate",
    "column_view": "guard.views.ColumnView",
    "prototypes": "guard.prototypes.Prototypes",
    # Trained models
    "ready_made": "models.own.ReadyMade",
    "ready_made_targets": "models.own.ReadyMadeTargets",
    "target_models": "models.base.TargetModels",
    "blend": "models.blend.model.Blend",
    "row_reader": "models.blend.design.RowReader",
    "ensemble": "models.blend.model.Ensemble",
    "odds": "models.blend.model.LogitLink",
    "errors": "models.blend.model.ForecastLink",
    "design": "models.blend.design.Design",
    "tree_sum": "models.blend.members.TreeSum",
    "network": "models.blend.members.Network",
    "word_sum": "models.blend.members.WordSum",
    "vector_network": "models.blend.members.VectorNetwork",
    "encoder": "models.encoder.encoder.Encoder",
    "vocabulary": "data.schema.text.Vocabulary",
    "forest_forecaster": "models.forest.model.ForestForecaster",
    "forest": "models.forest.model.Forest",
    "trees": "models.forest.trees.Trees",
    "class_leaves": "models.forest.trees.ClassLeaves",
    "value_leaves": "models.forest.trees.ValueLeaves",
    # Calibrations
    "calibration": "conformal.calibration.Calibration",
    "twins": "conformal.twins.Twins",
    "top_probabilities": "_base.probabilities.TopProbabilities",
    "cross_calibration": "conformal.cross.CrossCalibration",
    "multilabel_calibration": "conformal.multilabel.MultilabelCalibration",
    "regression_calibration": "conformal.regression.calibration.RegressionCalibration",
    "joint_calibration": "conformal.regression.joint.JointCalibration",
    "forecast": "scores.residuals.Forecast",
    "probability_calibration": "conformal.venn_abers.ProbabilityCalibration",
    "outlier_calibration": "certification.selection.OutlierCalibration",
    # Rules
    "policy": "certification.policy.Policy",
    "rule": "certification.rule.Rule",
    "rule_spec": "certification.spec.RuleSpec",
    "guide": "certification.guide.Guide",
    "tuning_values": "certification.tuning.TuningValues",
    "certificate": "certification.risk.Certificate",
    "class_task": "certification.tasks.classes.ClassProposer",
    "value_task": "certification.tasks.values.ValueProposer",
    "answer_task": "certification.tasks.answers.AnswerProposer",
    "answer_calibration": "certification.tasks.answers.AnswerCalibration",
    "multilabel_policy": "certification.multilabel.MultilabelPolicy",
    "decisive": "evaluation.decisive.Decisive",
    # Monitors
    "monitor_state": "monitoring.state.MonitorState",
    "monitor_settings": "monitoring.state.MonitorSettings",
    "monitor_totals": "monitoring.state.StreamTotals",
    "evidence": "monitoring.detectors.DetectorState",
    "periods": "monitoring.detectors.PeriodCounts",
    # Reviews
    "review_state": "review.state.ReviewState",
    "review_spec": "review.state.ReviewSpec",
    "review_round": "review.state.Round",
    "suggestions": "review.state.Suggestions",
    # Scores
    "aps": "scores.APS",
    "brier": "scores.Brier",
    "embedding_distance": "scores.EmbeddingDistance",
    "entropy": "scores.Entropy",
    "gap": "scores.Gap",
    "hcs": "scores.HCS",
    "hinge": "scores.Hinge",
    "knn_distance": "scores.KnnDistance",
    "log_loss": "scores.LogLoss",
    "margin": "scores.Margin",
    "own_function": "scores.base.OwnFunction",
    "rank": "scores.Rank",
    "raps": "scores.RAPS",
    "ratio": "scores.Ratio",
    "residual": "scores.Residual",
    "saps": "scores.SAPS",
    "socop": "scores.SOCOP",
    "tempered": "scores.Tempered",
    "top_margin": "scores.TopMargin",
}


@dataclass(frozen=True)
class Record:
    """One kind of saved object. `place` is its class, which is imported only when it is needed."""

    name: str
    place: str

    @property
    def type(self) -> builtins.type:
        module, _, name = self.place.rpartition(".")
        kind: builtins.type = getattr(import_module(f"sureset.{module}"), name)
        return kind

    @cached_property
    def fields(self) -> tuple[str, ...]:
        """All that the class is built from, but for fields with "unsaved" in their metadata."""
        given = (field for field in dataclasses.fields(self.type) if field.init)
        return tuple(field.name for field in given if not field.metadata.get("unsaved"))


RECORDS = {name: Record(name, place) for name, place in _PLACES.items()}


def record_of(value: object) -> Record | None:
    """The record that saves this object, if there is one. A subclass has none."""
    kind = type(value)
    named_alike = (one for one in RECORDS.values() if one.place.endswith(f".{kind.__name__}"))
    return next((record for record in named_alike if record.type is kind), None)
