"""The public functions that serve classification, regression and multi-label data alike."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any

from sureset.certification import multilabel, policy
from sureset.certification.interval_policy import certify_intervals
from sureset.conformal.multilabel.calibration import MultilabelCalibration
from sureset.conformal.multilabel.results import LabelAnswers, LabelSets
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.regression.intervals import PredictionIntervals
from sureset.evaluation import sets as evaluation
from sureset.evaluation import singletons
from sureset.evaluation.intervals import evaluate_intervals
from sureset.evaluation.label_sets import evaluate_label_sets


def _serving(general: Callable[..., Any], special: dict[type, Callable[..., Any]]) -> Any:
    """`general`, but for the types of first argument that have a function of their own."""
    first = next(iter(signature(general).parameters))

    @wraps(general)
    def serve(*args: Any, **options: Any) -> Any:
        args = args or ((options.pop(first),) if first in options else ())
        return special.get(type(args[0]) if args else object, general)(*args, **options)

    return serve


evaluate = _serving(
    evaluation.evaluate,
    {
        PredictionIntervals: evaluate_intervals,
        LabelAnswers: multilabel.evaluate_answers,
        LabelSets: evaluate_label_sets,
    },
)
certify = _serving(
    policy.certify,
    {RegressionCalibration: certify_intervals, MultilabelCalibration: multilabel.certify_labels},
)
singleton_error = _serving(
    singletons.singleton_error, {MultilabelCalibration: multilabel.label_errors}
)
