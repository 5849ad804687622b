"""Conformal prediction sets, the error of their one-label answers, and certified decisions."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `sureset --help` imports no numeric library.
_EXPORTS = {
    "Calibration": "conformal.calibration",
    "ConformalClassifier": "estimators.classifier",
    "Decisions": "reliability.decisions",
    "Policy": "reliability.policy",
    "across_levels": "reliability.profile",
    "certify": "reliability.policy",
    "select": "reliability.selection",
    "tune": "tuning.tune",
    "save": "store.files",
    "load": "store.files",
    "CrossCalibration": "conformal.cross",
    "DriftError": "errors",
    "InputError": "errors",
    "PredictionSets": "conformal.sets",
    "Rate": "reliability.rates",
    "SuresetWarning": "errors",
    "calibrate": "conformal.calibrate",
    "calibrate_scores": "conformal.calibrate",
    "evaluate": "reliability.evaluation",
    "posterior_error": "reliability.posterior",
    "singleton_error": "reliability.singletons",
}
_MODULES = ("dask", "plot", "scores")
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"sureset.{name}")
    if name not in _EXPORTS:
        raise AttributeError(f"module 'sureset' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"sureset.{_EXPORTS[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted([*_EXPORTS, *_MODULES, "__version__"])
