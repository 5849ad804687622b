"""Saving and loading."""

from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sureset.conformal.calibrate import true_label_scores
from sureset.conformal.calibration import Calibration
from sureset.errors import require
from sureset.monitoring.monitor import Monitor
from sureset.store.archive import open_archive, write_archive
from sureset.store.nodes import SAVEABLE, Builder, Packer, Unpacker
from sureset.store.upgrade import upgraded


@dataclass(frozen=True)
class Stored:
    """A file's object, and the layout of the table that it was made from, if any."""

    content: Any
    layout: Any = None


def write_file(path: Path | str, stored: Stored) -> None:
    packer = Packer()
    parts = {"content": packer.node(stored.content), "layout": packer.node(stored.layout)}
    write_archive(path, parts, packer.arrays)


def read_file(path: Path | str, function: Any = None) -> Stored:
    with open_archive(path) as (manifest, read_array):
        unpacker, builder = Unpacker(read_array), Builder(function)
        parts = unpacker.value(manifest["content"]), unpacker.value(manifest["layout"])
        stored = Stored(*builder.built(upgraded(*parts) if manifest["version"] == 1 else parts))
        require(is_dataclass(stored.content) or _is_monitor(stored.content), "it holds no model")
    require(
        builder.used_function or function is None,
        f"{path} holds its own score, so leave out nonconformity=.",
    )
    for part in builder.objects.values():
        if function is not None and isinstance(part, Calibration):
            _require_same_scores(part)
    return stored


def _is_monitor(content: Any) -> bool:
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


def save(obj: Any, path: Path | str) -> None:
    """Save a calibration, policy, score, monitor, or estimator with the built-in forest.

    The file appears whole or not at all. It holds no pickle, and every later release opens it.
    """
    if hasattr(obj, "_from_predictor"):
        require(
            obj.estimator is None,
            "Your own estimator is yours to pickle, and the whole wrapper pickles with it. "
            "Its .calibration_ and .policy_ can be saved here on their own.",
        )
        predictor = obj._fitted()
        obj = replace(predictor, recipe=replace(predictor.recipe, alpha=obj.alpha))
    elif isinstance(obj, Monitor):
        obj = (obj.state, obj.calibration, obj.policy)
    else:
        require(is_dataclass(obj), f"The type {type(obj).__name__} can't be saved. {SAVEABLE}")
    write_file(path, Stored(obj))


def load(path: Path | str, *, nonconformity: Any = None) -> Any:
    """Open what `save` or a command wrote.

    A file of `sureset fit` gives a fitted estimator. One of `sureset calibrate` gives its policy
    if it has one, and else its calibration. `nonconformity` is for a calibration that was made
    with your own function: pass that function again.
    """
    import sureset

    content = read_file(path, nonconformity).content
    if _is_monitor(content):
        return Monitor.resume(*content)
    if not hasattr(content, "recipe"):
        return content
    if not content.models:
        return content.policy or content.calibration
    return getattr(sureset, content.estimator_name)._from_predictor(content)
