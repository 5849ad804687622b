"""Turning the records of an earlier format version into today's, one version at a time.

Each step changes one record in place, after the records inside it. A field that a step leaves out
takes its default, so a new field needs no step.
"""

from collections.abc import Callable

from sureset.store.nodes import Saved
from sureset.store.upgrade_v1 import records_in, to_version_2

_STEPS: dict[str, Callable[[Saved], None]] = {}
"""From version 2, by the record's name there."""


def upgraded(content: object, layout: object, version: int = 1) -> object:
    """A file's content as today's records. Only version 1 has a `layout` beside it."""
    if version == 1:
        to_version_2(content, layout)
    for record in records_in(content):
        if record.name in _STEPS:
            _STEPS[record.name](record)
    return content
