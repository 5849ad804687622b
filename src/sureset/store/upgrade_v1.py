"""Turning the records of format version 1 into those of version 2.

Each step changes one record in place, after the records inside it. A field that a step leaves out
takes its default. A rule accepts the same rows as before.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from sureset._base.errors import InputError
from sureset._base.inputs import Array
from sureset.data.formats.grid import STORED_CELLS
from sureset.data.schema.categories import EXACT, NEUTRAL
from sureset.store.nodes import Saved

# Version 1 named each record after its class. All others only turn from CamelCase to snake_case.
_RENAMED = {
    "FeatureSet": "schema",
    "Feature": "column",
    "Settings": "monitor_settings",
    "Totals": "monitor_totals",
}
_ROWS_PER_ROUND = 16
_LABEL_NOT_KEPT = 2
_NO_LEAST, _NO_MOST = np.zeros(2), np.full(2, np.inf)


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


def _share_spellings(content: Saved, layout: Saved) -> None:
    """Only the layout knew how the table spelled its numbers and dates."""
    spelled = {one.fields["name"]: one.fields for one in layout.fields["schema"].fields["columns"]}
    for record in records_in(content):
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


def _certificate(record: Saved) -> None:
    old = record.fields
    del old["error_bound"]
    old |= {
        "limit": old.pop("max_error"),
        "chance": old.pop("risk"),
        "counted": old.pop("accepted"),
    }
    old |= {"risk": "error", "stratum": None}


def _policy(record: Saved) -> None:
    """It had a certificate or None for each class, or one for all, and no cap on missed rows."""
    old = record.fields
    own, certificates = old["calibration"].fields, old["certificates"]
    names, is_pooled = own["class_names"], len(certificates) == 1
    for at, one in enumerate(certificates):
        if one:
            one.fields["answers"] = tuple(range(len(names))) if is_pooled else (at,)
    kept = tuple(filter(None, certificates))
    limits = {names[at]: one.fields["limit"] for one in kept for at in one.fields["answers"]}
    is_seen = np.isin(range(len(names)), own["labels"])
    rule = {"answers": len(names), "strata": len(own["stratum_names"]), "certificates": kept}
    rule["withheld"] = {
        at: "no certified rule for this class"
        for at, name in enumerate(names)
        if not (is_seen[at] and name in limits)
    }
    is_alike = len(limits) == len(names) and len(set(limits.values())) == 1
    terms = {
        "limits": {"max_error": limits[names[0]] if is_alike else limits, "max_missed": 1},
        "assurance": old["assurance"],
        "per_class": not is_pooled,
        "simultaneous": old["simultaneous"],
        "per_stratum": False,
    }
    record.fields = {
        "proposer": Saved("class_task", {"calibration": old["calibration"], "by_odds": False}),
        "rule": Saved("rule", rule),
        "terms": Saved("terms", terms),
        "eligible": old["eligible"],
    }


def _interval_policy(record: Saved) -> None:
    """It held a rule for two classes, on margins that were squeezed into float32 probabilities."""
    old, policy = record.fields, record.fields["rule"].fields
    rule, limits = policy["rule"].fields, policy["terms"].fields["limits"]
    if old["decisive"].fields["cutoff"] is None:  # the second class stood for "not within"
        rule |= {"answers": 1, "certificates": rule["certificates"][:1]}
        rule["certificates"][0].fields["answers"] = (0,)
        rule["withheld"].pop(1, None)
        limits["max_error"] = rule["certificates"][0].fields["limit"]
    rule["strata"] = len(old["calibration"].fields["stratum_names"])
    for one in rule["certificates"]:
        if (threshold := np.float32(one.fields["threshold"])) < 1:
            # A hair above the least number that rounds up to the threshold.
            least = (float(threshold) + float(np.nextafter(threshold, -threshold))) / 2 + 1e-15
            squeezed = (least - 0.75) / 0.249
            one.fields["threshold"] = old["unit"] * squeezed / max(1 - abs(squeezed), 1e-15)
    task = Saved("value_task", {name: old[name] for name in ("calibration", "decisive")})
    record.name, record.fields = "policy", policy | {"proposer": task}


def _monitor_state(state: Saved) -> None:
    """Its rows, batches, counts, level and alarms all carry over.

    Version 1 kept only totals, so the stream so far becomes one period. It kept no labels, so
    those that it took can't be corrected.
    """
    old = state.fields
    totals, adapts = old["totals"].fields, old["settings"].fields["adapt"]
    rows, errors = totals["rows"], old["errors"].fields
    remembered = _remembered(old["remembered"].fields, rows, has_rule=len(errors["rounds"]) > 1)
    tallies = _tallies(totals, remembered, errors["rounds"][:-1].sum(), errors["hits"][:-1].sum())

    counts, raised_at, watches = [tallies[:, :1]], [np.zeros(1, np.int64)], {}
    for name, evidence, layer, per_round in (
        ("drift", old["drift"].fields, 0, _ROWS_PER_ROUND),
        ("error", errors, 1, 1),
        ("coverage", old["misses"].fields, 0, 1),
    ):
        if size := len(evidence["rounds"]):
            watches[name], own = size, np.zeros((2, size, 2))
            own[layer] = np.column_stack([evidence["rounds"] * per_round, evidence["hits"]])
            counts.append(own)
            raised_at.append(evidence["raised_at"])
    evidence = {
        "periods": _one_period(np.concatenate(counts, axis=1)),
        "stakes": np.array([1 - 4 / (4 + np.log2(1 + rows / 256))]),
        "raised_at": np.concatenate(raised_at),
        "watches": watches,
    }
    old["totals"].fields = {k: totals[k] for k in ("rows", "repeats", "labelled", "lost_labels")}
    kept = ("fingerprint", "settings", "totals", "batch_keys", "batch_rows")
    state.fields = {name: old[name] for name in kept} | {
        "remembered": remembered,
        "evidence": Saved("evidence", evidence),
        "history": _one_period(tallies),
        "adapted": np.array([[rows, totals["labelled"], old["level"]]], float) if adapts else None,
    }


def _one_period(counts: Array) -> Saved:
    return Saved("periods", {"starts": np.zeros(1, np.int64), "counts": counts[None]})


def _remembered(old: dict[str, Array], rows: int, *, has_rule: bool) -> dict[str, Array]:
    cell, stratum, accepted_as, _, missed = old["facts"].T
    count = len(cell)
    return {
        "id": old["ids"],
        "mark": np.full(count, np.nan),
        "group": np.zeros(count, np.uint32),
        "stratum": stratum,
        "missed": (missed > 0).astype(np.float32),
        "labelled": np.where(missed < 0, 0, _LABEL_NOT_KEPT).astype(np.uint8),
        "decided": accepted_as[:, None][:, : int(has_rule)],
        "outcome": np.zeros(count, np.int32),
        "cell": cell,
        "size": np.bitwise_count(old["sets"]).sum(axis=1, dtype=np.int32),
        "set": old["sets"],
        "turn": np.arange(rows - count, rows) + 1,
        "labels_before": old["labels_before"],
    }


def _tallies(totals: dict[str, int], rows: dict[str, Array], audited: int, wrong: int) -> Array:
    """By layer, tally, and trials or hits. Forgotten rows divide as the remembered ones do."""
    is_accepted, is_labelled = (rows["decided"] >= 0).any(axis=1), rows["labelled"] > 0
    is_missed, is_lone = rows["missed"] > 0, is_labelled & (rows["size"] == 1)

    def divided(
        total: float, like: Array, most: Array = _NO_MOST, least: Array = _NO_LEAST
    ) -> Array:
        accepted = round(total * np.count_nonzero(like & is_accepted) / max(like.sum(), 1))
        accepted = np.clip(accepted, max(total - most[0], least[1]), min(most[1], total - least[0]))
        return np.array([total - accepted, accepted])

    labelled = np.array([totals["labelled"] - audited, audited])
    lone = divided(totals["labelled_singletons"], is_lone, labelled)
    tallies = [
        (divided(totals["rows"], np.ones_like(is_lone), least=labelled), labelled),
        (np.array([len(is_lone), 0]), np.array([rows["size"].sum(), 0])),
        (labelled, divided(totals["missed"], is_missed, labelled)),
        (lone, divided(totals["wrong_singletons"], is_lone & is_missed, lone)),
        (np.array([0, audited]), np.array([0, wrong])),
    ]
    return np.array(tallies, np.float64).transpose(2, 0, 1)


_STEPS: dict[str, Callable[[Saved], None]] = {
    "Certificate": _certificate,
    "Policy": _policy,
    "IntervalPolicy": _interval_policy,
    "Calibration": _calibration,
    "ClassPredictor": partial(_predictor, "classification"),
    "IntervalPredictor": partial(_predictor, "regression"),
    "MultilabelPredictor": partial(_predictor, "multilabel"),
    "Column": _column,
    "Feature": _column,
    "FeatureSet": _schema,
    "MonitorState": _monitor_state,
    "MultilabelCalibration": _multilabel_calibration,
}
"""By the record's name in version 1."""


def to_version_2(content: object, layout: object) -> None:
    """Change a file's content in place. Version 1 kept the layout of its table apart from it."""
    for record in records_in((content, layout)):
        old = record.name
        record.name = _RENAMED.get(old) or re.sub("(?<=[a-z])(?=[A-Z])", "_", old).lower()
        if old in _STEPS:
            _STEPS[old](record)
    if layout is not None:
        if not (isinstance(content, Saved) and isinstance(layout, Saved)):
            raise InputError("its layout is for no model")
        _share_spellings(content, layout)
        if content.fields.get("guard"):
            layout.fields["schema"] = None
        layout.fields["stated"] = dict(STORED_CELLS)
        content.fields["layout"] = layout


def records_in(content: object) -> list[Saved]:
    """Each record once, the inner ones first."""
    seen: set[Saved] = set()

    def walk(value: object) -> Iterator[Saved]:
        if isinstance(value, tuple | dict):
            for item in value.values() if isinstance(value, dict) else value:
                yield from walk(item)
        elif isinstance(value, Saved) and value not in seen:
            seen.add(value)
            yield from walk(value.fields)
            yield value

    return list(walk(content))
