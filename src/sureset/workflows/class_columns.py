"""Finding each class's column in a table of another model's probabilities."""

from collections.abc import Sequence

import numpy as np

from sureset.errors import InputError, listing, suggestion
from sureset.inputs.columns import as_columns
from sureset.tables.names import folded
from sureset.tables.schema import Schema
from sureset.workflows.labelled import LabelledTable


def columns_by_class(columns: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """Each column that may be a class's, with that class. All may share a prefix or a suffix.

    >>> columns_by_class(["id", "p_cat", "p_dog", "p_owl"], ["dog", "Cat"])
    {'p_cat': 'Cat', 'p_dog': 'dog', 'p_owl': 'owl'}
    """
    exact, by_folded = set(labels), {folded(label): label for label in labels}
    affixes = {("", ""): None}
    for label in labels[:3]:
        for column in columns:
            if (at := column.lower().rfind(label.lower())) >= 0:
                affixes[column[:at], column[at + len(label) :]] = None

    def stripped(prefix: str, suffix: str) -> dict[str, str]:
        cores = {
            column: column[len(prefix) : len(column) - len(suffix)]
            for column in columns
            if column.startswith(prefix) and column.endswith(suffix)
        }
        return {
            column: core if core in exact else by_folded.get(folded(core), core)
            for column, core in cores.items()
            if core
        }

    # Of equally good readings the first wins, which is the one without affixes.
    readings = (stripped(*affix) for affix in list(affixes)[:50])
    return max(readings, key=lambda reading: len(exact.intersection(reading.values())))


def probability_columns(table: LabelledTable, labels: Sequence[str]) -> dict[str, str]:
    """The columns that hold probabilities, with their classes, which no row need have as label."""
    candidates = [name for name in table.candidates if name != table.strata]
    found, present = columns_by_class(candidates, labels), set(labels)
    own = {column: label for column, label in found.items() if label in present}
    missing = sorted(present.difference(own.values()))
    if missing and (len(own), len(labels)) != (1, 2):
        raise InputError(
            f"{table.source.name} has no column for the label {listing(missing)}."
            f"{suggestion(missing[0], set(candidates) - set(own))} Its columns are "
            f"{listing(candidates)}. Name each column after its class; if the model can't predict "
            "a label, give it a column of zeros."
        )
    spare = {column: label for column, label in found.items() if column not in own}
    others = {column: spare[column] for column in spare if holds_shares(table, column)}
    if others and not missing and not table.trusted:
        shortfall = [abs(1 - _sums(table, list(names))) for names in (own, own | others)]
        others = others if np.nansum(shortfall[1]) <= np.nansum(shortfall[0]) else {}
    return {column: found[column] for column in found if column in own or column in others}


def holds_shares(table: LabelledTable, column: str) -> bool:
    try:
        values = _sums(table, [column])
    except InputError:
        return False
    return bool(((values >= 0) & (values <= 1)).all())


def _sums(table: LabelledTable, columns: Sequence[str]) -> np.ndarray:
    typed = table.data.typed(Schema.numbers(columns), table.chunk)
    return np.asarray(as_columns(typed).values.sum(axis=1))
