"""The public functions that serve classification, regression and multi-label data alike."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any

from sureset.certification import multilabel, policy
from sureset.certification.interval_policy import certify_intervals
from sureset.conformal.multilabel.calibration import MultilabelCalibration
from sureset.conformal.regression.calibration import RegressionCalibration


def _serving(general: Callable[..., Any], special: dict[type, Callable[..., Any]]) -> Any:
    """`general`, but for the types of first argument that have a function of their own."""
    first = next(iter(signature(general).parameters))

    @wraps(general)
    def serve(*args: Any, **options: Any) -> Any:
        args = args or ((options.pop(first),) if first in options else ())
        return special.get(type(args[0]) if args else object, general)(*args, **options)

    return serve


certify = _serving(
    policy.certify,
    {RegressionCalibration: certify_intervals, MultilabelCalibration: multilabel.certify_labels},
)
