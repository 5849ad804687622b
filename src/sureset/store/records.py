"""The saved format: every record that a file may hold, its fields, and the class that it builds.

A record's name and fields are fixed by the format version. Its class may be renamed or moved.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

_FIELDS = {
    # Fitted models
    "predictor": (
        "pipeline.predictor.Predictor",
        "recipe models calibration policy guard layout backtests copies seen has_groups",
    ),
    "recipe": (
        "pipeline.recipe.Recipe",
        "task model alpha method calibration_size folds trees keep text random_state nonconformity "
        "objective by_class smooth max_error max_missed assurance per_class per_stratum "
        "simultaneous tolerance cutoff review_cost miss_cost bounds logits",
    ),
    "layout": ("data.layout.Layout", "schema outcomes target ids strata groups weights stated"),
    "backtest": (
        "pipeline.backtest.Backtest",
        "column is_date is_rolling latest alpha periods coverage_failure rule_failure strictness",
    ),
    "period": (
        "pipeline.backtest.Period",
        "start end rows checked covered answers accepted wrong missed",
    ),
    # Columns, and the guard
    "schema": ("data.schema.schema.Schema", "columns named given"),
    "column": (
        "data.schema.column.Column",
        "name kind categories match decimal day_first percent units blanks cycles point_in_csv",
    ),
    "encoding": ("data.schema.encoding.Encoding", "schema centres scales"),
    "guard": ("guard.model.Guard", "schema cuts training rare_categories"),
    "tally": ("guard.tally.Tally", "rows above"),
    # Trained models
    "ready_made": ("models.own.ReadyMade", "parts"),
    "ready_made_targets": ("models.targets.ReadyMadeTargets", "parts"),
    "target_models": ("models.targets.TargetModels", "models"),
    "blend": ("models.blend.model.Blend", "reader ensemble link reliance"),
    "row_reader": ("models.blend.design.RowReader", "schema spans"),
    "ensemble": ("models.blend.model.Ensemble", "design names members biases"),
    "odds": ("models.blend.model.Odds", "width is_multilabel"),
    "errors": ("models.blend.model.Errors", "centre scale sizes least_root unit low high usual"),
    "design": ("models.blend.design.Design", "sources kinds shifts scales table edges edge_starts"),
    "tree_sum": (
        "models.blend.members.TreeSum",
        "starts parents columns limits sizes outputs values weight floor is_odds",
    ),
    "network": ("models.blend.members.Network", "columns weights biases curvature"),
    "word_sum": ("models.blend.members.WordSum", "vocabulary weights biases"),
    "vocabulary": ("data.schema.text.Vocabulary", "buckets weights"),
    "forest_forecaster": ("models.forest.model.ForestForecaster", "forest tail"),
    "forest": ("models.forest.model.Forest", "encoding trees leaves"),
    "trees": ("models.forest.trees.Trees", "node_columns thresholds missing_left leaf_outcomes"),
    "class_leaves": ("models.forest.trees.ClassLeaves", "classes starts labels shares"),
    "value_leaves": ("models.forest.trees.ValueLeaves", "values"),
    # Calibrations
    "calibration": (
        "conformal.calibration.Calibration",
        "class_names nonconformity labels scores probabilities all_scores strata stratum_names "
        "by_class sharing smooth seed method floored logits weights",
    ),
    "top_probabilities": ("_base.probabilities.TopProbabilities", "classes columns values rest"),
    "cross_calibration": ("conformal.cross.CrossCalibration", "pooled folds"),
    "multilabel_calibration": (
        "conformal.multilabel.calibration.MultilabelCalibration",
        "label_names calibrations counts_empty_rows",
    ),
    "regression_calibration": (
        "conformal.regression.calibration.RegressionCalibration",
        "nonconformity forecast y strata stratum_names folds method bounds weights",
    ),
    "joint_calibration": (
        "conformal.regression.joint.JointCalibration",
        "target_names calibrations",
    ),
    "forecast": ("scores.residuals.Forecast", "prediction spread lower upper"),
    "probability_calibration": (
        "conformal.venn_abers.ProbabilityCalibration",
        "class_names rows logits starts cuts bounds",
    ),
    "outlier_calibration": ("certification.outliers.OutlierCalibration", "scores"),
    # Rules
    "policy": ("certification.policy.Policy", "proposer rule terms eligible"),
    "rule": ("certification.rule.Rule", "answers strata certificates withheld uncapped"),
    "terms": (
        "certification.risk.RuleSpec",
        "limits assurance per_class simultaneous per_stratum alpha strictness",
    ),
    "certificate": (
        "certification.risk.Certificate",
        "risk answers stratum limit chance rows threshold counted wrong reason certifiable_error "
        "more_rows",
    ),
    "class_task": ("certification.tasks.classes.Classes", "calibration by_odds"),
    "value_task": ("certification.tasks.values.Values", "calibration decisive"),
    "answer_task": ("certification.tasks.answers.Answers", "calibration"),
    "answer_calibration": (
        "certification.tasks.answers.AnswerCalibration",
        "confidence correct strata stratum_names",
    ),
    "multilabel_policy": (
        "certification.multilabel.MultilabelPolicy",
        "calibration label_names policies",
    ),
    "decisive": ("evaluation.decisive.Decisive", "tolerance cutoff"),
    # Monitors
    "monitor_state": (
        "monitoring.state.MonitorState",
        "fingerprint settings totals remembered batch_keys batch_rows evidence history adapted",
    ),
    "monitor_settings": (
        "monitoring.state.Settings",
        "alpha false_alarm adapt step window recent seed",
    ),
    "monitor_totals": (
        "monitoring.state.Totals",
        "rows repeats labelled lost_labels corrected reused_ids largest_group",
    ),
    "evidence": ("monitoring.ledger.Evidence", "periods stakes raised_at watches"),
    "periods": ("monitoring.ledger.Periods", "starts counts"),
    # Scores
    "aps": ("scores.APS", "tuned_on"),
    "brier": ("scores.Brier", "tuned_on"),
    "embedding_distance": (
        "scores.EmbeddingDistance",
        "tuned_on points point_labels class_names feature_names",
    ),
    "entropy": ("scores.Entropy", "tuned_on"),
    "gap": ("scores.Gap", "tuned_on"),
    "hcs": ("scores.HCS", "tuned_on w_brier w_log w_ece ece"),
    "hinge": ("scores.Hinge", "tuned_on"),
    "knn_distance": (
        "scores.KnnDistance",
        "tuned_on points point_labels class_names feature_names k",
    ),
    "log_loss": ("scores.LogLoss", "tuned_on"),
    "margin": ("scores.Margin", "tuned_on"),
    "own_function": ("scores.base.OwnFunction", "tuned_on function"),
    "rank": ("scores.Rank", "tuned_on"),
    "raps": ("scores.RAPS", "tuned_on lam k_reg"),
    "ratio": ("scores.Ratio", "tuned_on power"),
    "residual": ("scores.Residual", "tuned_on quantile_weight spread_weight constant signed"),
    "saps": ("scores.SAPS", "tuned_on lam"),
    "socop": ("scores.SOCOP", "tuned_on lam"),
    "tempered": ("scores.Tempered", "tuned_on score temperature"),
    "top_margin": ("scores.TopMargin", "tuned_on"),
}


@dataclass(frozen=True)
class Record:
    """One kind of saved object. `place` is its class, which is imported only when it is needed."""

    name: str
    place: str
    fields: tuple[str, ...]

    @property
    def type(self) -> Any:
        module, _, name = self.place.rpartition(".")
        return getattr(import_module(f"sureset.{module}"), name)


RECORDS = {
    name: Record(name, place, tuple(fields.split())) for name, (place, fields) in _FIELDS.items()
}


def record_of(value: object) -> Record | None:
    """The record that saves this object, if there is one. A subclass has none."""
    kind = type(value)
    named_alike = (one for one in RECORDS.values() if one.place.endswith(f".{kind.__name__}"))
    return next((record for record in named_alike if record.type is kind), None)
