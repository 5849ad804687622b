"""Turning the records of format version 1 into today's.

Each step changes one version-1 record in place, after the records inside it. A field that a step
leaves out takes its default.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from sureset.data.schema.categories import EXACT, NEUTRAL
from sureset.store.nodes import Saved
from sureset.store.upgrade_monitor import upgrade_state
from sureset.store.upgrade_rules import RULE_STEPS

# Version 1 named each record after its class. All others only turn from CamelCase to snake_case.
_RENAMED = {
    "FeatureSet": "schema",
    "Feature": "column",
    "Settings": "monitor_settings",
    "Totals": "monitor_totals",
}


def _calibration(record: Saved) -> None:
    record.fields["probabilities"] = record.fields.pop("proba")


def _multilabel_calibration(record: Saved) -> None:
    record.fields["counts_empty_rows"] = True


def _column(record: Saved) -> None:
    """Version 1 described each column twice: as a file's Column, and as a model's Feature."""
    kind = record.fields["kind"]
    record.fields["kind"] = {"text": "category", "empty": "blank"}.get(kind, kind)
    record.fields |= {"point_in_csv": True, "match": EXACT}


def _schema(record: Saved) -> None:
    record.fields["columns"] = record.fields.pop("features")


def _share_spellings(content: Any, layout: Saved) -> None:
    """Only the layout knew how the table spelled its numbers and dates."""
    spelled = {one.fields["name"]: one.fields for one in layout.fields["schema"].fields["columns"]}
    for record in records_in(content, set()):
        if record.name == "column":
            own = spelled[record.fields["name"]]
            record.fields |= {habit: own[habit] for habit in ("decimal", "day_first", "percent")}
            record.fields["match"] = NEUTRAL  # only the command line took TRUE for true


def _predictor(task: str, record: Saved) -> None:
    """Each task had its own predictor and recipe, and another's output came with no model."""
    fields, recipe = record.fields, record.fields["recipe"]
    record.name, recipe.name = "predictor", "recipe"
    recipe.fields |= {"task": task, "model": "forest" if fields.get("models") else None}
    if recipe.fields["max_error"] is not None:
        recipe.fields |= {"per_class": True, "per_stratum": False, "simultaneous": False}
    if not fields.get("models"):
        forecast = fields["calibration"].fields.get("forecast")
        given = forecast.fields if forecast else {}
        parts = tuple(name for name, values in given.items() if values is not None)
        fields["models"] = (Saved("ready_made", {"parts": parts}),)


_STEPS: dict[str, Callable[[Saved], None]] = {
    **RULE_STEPS,
    "Calibration": _calibration,
    "ClassPredictor": partial(_predictor, "classification"),
    "IntervalPredictor": partial(_predictor, "regression"),
    "MultilabelPredictor": partial(_predictor, "multilabel"),
    "Column": _column,
    "Feature": _column,
    "FeatureSet": _schema,
    "MonitorState": upgrade_state,
    "MultilabelCalibration": _multilabel_calibration,
}
"""By the record's name in version 1."""


def upgraded(content: Any, layout: Any) -> Any:
    """A version-1 file's content and the layout of its table, as today's records."""
    for record in list(records_in((content, layout), set())):
        old = record.name
        record.name = _RENAMED.get(old) or re.sub("(?<=[a-z])(?=[A-Z])", "_", old).lower()
        if old in _STEPS:
            _STEPS[old](record)
    if layout is not None:
        _share_spellings(content, layout)
        if content.fields.get("guard"):
            layout.fields["schema"] = None
        layout.fields["stated"] = {}
        content.fields["layout"] = layout
    return content


def records_in(value: Any, seen: set[Saved]) -> Iterator[Saved]:
    """Each record once, the inner ones first."""
    if isinstance(value, tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from records_in(item, seen)
    elif isinstance(value, Saved) and value not in seen:
        seen.add(value)
        yield from records_in(value.fields, seen)
        yield value
