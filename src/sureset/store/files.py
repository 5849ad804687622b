"""Saving and loading."""

from collections.abc import Callable
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from sureset._base.display import Result
from sureset._base.errors import InputError, require
from sureset._base.inputs import Array
from sureset.conformal.calibrate import true_label_scores
from sureset.conformal.calibration import Calibration
from sureset.models.encoder.encoder import Encoder, folder_beside
from sureset.pipeline.predictor import Predictor
from sureset.scores.base import Score
from sureset.scores.residuals import Residual
from sureset.store.archive import FORMAT_VERSION, open_archive, write_archive
from sureset.store.nodes import SAVEABLE, Builder, Packer, Unpacker
from sureset.store.records import RECORDS, record_of

if TYPE_CHECKING:  # none is needed to predict
    from sureset.monitoring.monitor import Monitor
    from sureset.pipeline.estimator import ConformalEstimator
    from sureset.review.review import Review

_ESTIMATORS = {
    "classification": "ConformalClassifier",
    "multilabel": "ConformalClassifier",
    "regression": "ConformalRegressor",
    "joint": "ConformalRegressor",
}
_STATES = ("review_state", "monitor_state", "MonitorState")  # the last in version 1
_ORIGIN = "_predictor"
"""Where a loaded calibration keeps the rest of its file, so that it and its rules save whole."""


def write_file(path: Path | str, content: object) -> None:
    packer = Packer()
    parts = {"content": packer.node(content)}
    if isinstance(content, Predictor):
        parts["model_id"] = content.id
    write_archive(path, parts, packer.arrays)


def read_file(path: Path | str, function: Callable[[Array], Array] | None = None) -> Any:
    with open_archive(path) as (manifest, read_array):
        unpacker, builder = Unpacker(read_array), Builder(function)
        saved = unpacker.value(manifest["content"])
        if manifest["version"] < FORMAT_VERSION:
            from sureset.store.upgrade import upgraded

            saved = upgraded(saved, unpacker.value(manifest.get("layout")), manifest["version"])
        content = builder.built(saved)
        require(is_dataclass(content) or _is_monitor(content), "it holds no model")
        if isinstance(content, Predictor) and "model_id" in manifest:
            # As it was written, so that no later release gives the file another.
            vars(content)["id"] = str(manifest["model_id"])
    require(
        builder.used_function or function is None,
        f"{path} holds its own score, so leave out nonconformity=.",
    )
    for part in builder.objects.values():
        if function is not None and isinstance(part, Calibration):
            _require_same_scores(part)
        if isinstance(part, Encoder):
            part.beside = folder_beside(path)
    return content


def holds_model(path: Path | str) -> bool:
    """Whether this is one of our files, and no monitor or review. It reads only the manifest."""
    try:
        with open_archive(path) as (manifest, _):
            content = manifest["content"]
            return isinstance(content, dict) and content["type"] not in _STATES
    except InputError:
        return False


def _is_monitor(content: object) -> bool:
    return isinstance(content, tuple) and len(content) == 3


def _require_same_scores(calibration: Calibration) -> None:
    assert calibration.nonconformity is not None
    assert calibration.proba is not None
    scores = true_label_scores(calibration.nonconformity, calibration.proba, calibration.labels)
    require(
        np.allclose(scores, calibration.scores, rtol=1e-9, atol=1e-12),
        f"{calibration.nonconformity!r} gives other scores than the function that made this "
        "calibration, so its thresholds would be wrong. Pass that same function.",
    )


def save(obj: "Result | Score | Residual | Monitor | ConformalEstimator", path: Path | str) -> None:
    """Save a calibration, policy, score, monitor or review, or an estimator with a built-in model.

    The file appears whole or not at all. It holds no pickle, and every later release opens it.

    Parameters
    ----------
    obj : calibration, policy, score, monitor, review or fitted estimator
        An estimator that wraps a model of your own is refused: pickle it, or save its
        `calibration_` or `policy_` here.
    path : path
        Where to write. A file that is already there is replaced.

    Examples
    --------
    >>> import tempfile, sureset
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(sureset.scores.RAPS(), f"{folder}/score.sureset")
    ...     load(f"{folder}/score.sureset") == sureset.scores.RAPS()
    True
    """
    from sureset.monitoring.monitor import Monitor  # not needed to predict, so not loaded for it

    content: object = obj
    if hasattr(obj, "_from_predictor"):
        obj = cast("ConformalEstimator", obj)
        predictor = obj._fitted()
        require(
            predictor.recipe.model,
            "Your own estimator is yours to pickle, and the whole wrapper pickles with it. "
            "Its .calibration_ and .policy_ can be saved here on their own.",
        )
        content = predictor
        if obj.alpha != predictor.recipe.alpha:
            content = replace(predictor, recipe=replace(predictor.recipe, alpha=obj.alpha))
    elif hasattr(obj, "_resume"):
        content = cast("Review", obj)._state
    elif isinstance(obj, Monitor):
        require(
            not isinstance(obj._model, Predictor) or obj._model.recipe.model,
            "The monitor of your own estimator is yours to pickle. Its .state can be saved here.",
        )
        content = (obj.state, obj._model or obj.calibration, obj.policy)
    else:
        require(is_dataclass(obj), f"The type {type(obj).__name__} can't be saved. {SAVEABLE}")
        calibration = getattr(obj, "calibration", obj)
        if origin := vars(calibration).get(_ORIGIN):
            content = origin.with_policy(None if calibration is obj else obj)
    write_file(path, content)


def load(path: Path | str, *, nonconformity: Callable[[Array], Array] | None = None) -> Any:
    """Open what `save` or a command wrote. No code from the file is ever run.

    Parameters
    ----------
    path : path
        A file from this release or an earlier one.
    nonconformity : callable, optional
        For a calibration that was made with your own function, that function again. It is checked
        against the saved scores.

    Returns
    -------
    estimator, calibration, policy, score, monitor or review
        What was saved. A file of `sureset fit` gives a fitted estimator. One of `sureset calibrate`
        gives its policy if it has one, and else its calibration.

    Raises
    ------
    InputError
        If the file is damaged, is not a sureset file, or needs a later release.

    Examples
    --------
    >>> import tempfile, sureset
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(sureset.calibrate_regression([0] * 19, range(1, 20)), f"{folder}/cal.sureset")
    ...     cal = load(f"{folder}/cal.sureset")
    >>> cal.predict([100]).high.tolist()
    [118.0]
    """
    import sureset

    content = read_file(path, nonconformity)
    if _is_monitor(content):
        return sureset.Monitor.resume(*content)
    if record_of(content) is RECORDS["review_state"]:
        return sureset.Review._resume(content)
    if not isinstance(content, Predictor):
        return content
    if content.reads_output:
        vars(content.calibration)[_ORIGIN] = content
        return content.policy or content.calibration
    return getattr(sureset, _ESTIMATORS[content.recipe.task])._from_predictor(content)
