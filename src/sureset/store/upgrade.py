"""Turning the records of an earlier format version into today's, one version at a time.

Each step changes one record in place, after the records inside it. A field that a step leaves out
takes its default, so a new field needs no step.
"""

from collections.abc import Callable

from sureset.store.nodes import Saved
from sureset.store.upgrade_v1 import records_in, to_version_2

_RULE_OPTIONS = (
    *("max_error", "max_missed", "review_cost", "miss_cost", "tolerance", "cutoff"),
    *("assurance", "per_class", "per_stratum", "simultaneous"),
)


def _terms(record: Saved) -> None:
    """The limits and the costs were one dict."""
    record.name = "rule_spec"
    record.fields |= record.fields.pop("limits")


def _policy(record: Saved) -> None:
    """Only the task knew the tolerance or the cut-off."""
    if decisive := record.fields["proposer"].fields.get("decisive"):
        record.fields["terms"].fields |= decisive.fields


def _recipe(record: Saved) -> None:
    """The rule's options stood among the other settings."""
    options = {name: record.fields.pop(name) for name in _RULE_OPTIONS if name in record.fields}
    record.fields["rule"] = Saved("rule_spec", options)


_STEPS: dict[str, Callable[[Saved], None]] = {"terms": _terms, "policy": _policy, "recipe": _recipe}
"""From version 2, by the record's name there."""
_RENAMED_FIELDS: dict[str, dict[str, str]] = {}
"""By the record's name today, each old field's new name."""


def upgraded(content: object, layout: object, version: int) -> object:
    """A file's content as today's records. Only version 1 has a `layout` beside it."""
    if version == 1:
        to_version_2(content, layout)
    for record in records_in(content):
        if record.name in _STEPS:
            _STEPS[record.name](record)
        renamed = _RENAMED_FIELDS.get(record.name, {})
        record.fields = {renamed.get(name, name): value for name, value in record.fields.items()}
    return content
