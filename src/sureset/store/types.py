"""The types that a file may hold. Their names and fields are the file format."""

from importlib import import_module
from typing import Any

from sureset import scores

_MODULES = {
    "conformal.calibration": "Calibration",
    "conformal.cross": "CrossCalibration",
    "estimators.classifying": "ClassPredictor",
    "conformal.multilabel.calibration": "MultilabelCalibration",
    "conformal.regression.calibration": "RegressionCalibration",
    "estimators.forecasters": "ForestForecaster",
    "estimators.multilabel": "MultilabelPredictor",
    "estimators.recipe": "ClassifierRecipe MultilabelRecipe RegressorRecipe",
    "estimators.regressing": "IntervalPredictor",
    "features.encoding": "Encoding",
    "models.leaves": "ClassLeaves ValueLeaves",
    "models.forest": "Forest",
    "features.schema": "Feature FeatureSet",
    "models.trees": "Trees",
    "guard.model": "Guard",
    "guard.tally": "Tally",
    "certification.certificates": "Certificate",
    "evaluation.decisive": "Decisive",
    "certification.interval_policy": "IntervalPolicy",
    "monitoring.betting": "Evidence",
    "monitoring.memory": "Remembered",
    "monitoring.state": "MonitorState Settings Totals",
    "certification.multilabel": "MultilabelPolicy",
    "certification.policy": "Policy",
    "scores": " ".join(name for name in scores.__all__ if name[0].isupper()),
    "scores.base": "OwnFunction",
    "scores.residuals": "Forecast",
    "tables.layout": "Layout",
    "tables.schema": "Column Schema",
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names.split()}


def type_named(name: str) -> Any:
    """The class with this name, or None. Only these classes are ever built from a file."""
    module = _MODULE_OF.get(name)
    return module and getattr(import_module(f"sureset.{module}"), name)
