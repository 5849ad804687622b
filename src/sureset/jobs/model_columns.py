"""Finding which columns of a table hold another model's output."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sureset._base.errors import InputError, listing, require, suggestion
from sureset._base.inputs import Array
from sureset._base.labels import UNKNOWN_LABEL_ADVICE, find_labels, folded
from sureset.data.labels import LabelLists, read_labels
from sureset.data.schema.schema import Schema
from sureset.jobs.labelled import KnownOutcomes, LabelledTable, label_matrix
from sureset.jobs.rows import is_filled
from sureset.models.own import ReadyMade, ReadyMadeTargets

_FORECAST_PARTS = ("prediction", "spread", "lower", "upper")


@dataclass(frozen=True)
class OutputColumns:
    """The columns that hold another model's output, how to read them, and the rows' outcomes."""

    names: tuple[str, ...]
    known: KnownOutcomes
    model: ReadyMade = field(default_factory=ReadyMade)


def output_columns(table: LabelledTable, task: str) -> OutputColumns:
    readers = {
        "classification": _for_classes,
        "multilabel": _for_labels,
        "regression": _for_target,
        "joint": _for_targets,
        "answers": _for_answers,
    }
    return readers[task](table)


def _for_classes(table: LabelledTable) -> OutputColumns:
    labels, rows = table.class_labels()
    present = sorted(labels.unique().to_pylist())
    columns = _class_columns(table, present)
    known = KnownOutcomes(labels, rows, tuple(dict.fromkeys([*columns.values(), *present])))
    return OutputColumns(tuple(columns), known)


def _for_labels(table: LabelledTable) -> OutputColumns:
    lists = LabelLists(table.chunk, table.target)
    columns = _matched(table, lists.labels(table.candidates), may_lack=False)[0]
    return OutputColumns(tuple(columns), label_matrix(lists, tuple(columns.values())))


def _for_target(table: LabelledTable) -> OutputColumns:
    known, columns = table.outcomes("regression"), _forecast_columns(table)
    return OutputColumns(tuple(columns), known, ReadyMade(tuple(columns.values())))


def _for_targets(table: LabelledTable) -> OutputColumns:
    known, present = table.outcomes("joint"), {folded(name): name for name in table.candidates}
    wanted = {part: [f"{part}_{name}" for name in table.targets] for part in _FORECAST_PARTS}
    parts = tuple(part for part in wanted if present.keys() >= set(map(folded, wanted[part])))
    require(
        "prediction" in parts,
        f"Name the model's columns {listing(wanted['prediction'])}. If it has them, name its "
        "'spread', 'lower' and 'upper' columns in the same way.",
    )
    names = tuple(present[folded(name)] for part in parts for name in wanted[part])
    return OutputColumns(names, known, ReadyMadeTargets(parts))


def _for_answers(table: LabelledTable) -> OutputColumns:
    found = [name for name in table.inputs if folded(name) == "confidence"] or table.inputs
    require(
        len(found) == 1,
        f"Name the column that says how sure each answer was, with --confidence. "
        f"{table.source.name} has {listing(table.inputs)}.",
    )
    marks = read_labels(table.chunk, table.target)
    known = KnownOutcomes(marks.drop_null(), is_filled(marks))
    return OutputColumns(tuple(found), known)


def columns_by_class(columns: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """Each column that may be a class's, with that class. All may share a prefix or a suffix.

    >>> columns_by_class(["id", "p_cat", "p_dog", "p_owl"], ["dog", "Cat"])
    {'p_cat': 'Cat', 'p_dog': 'dog', 'p_owl': 'owl'}
    """
    exact = set(labels)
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
        found = find_labels(list(cores.values()), labels, loosely=True)
        return {
            column: core if at < 0 else labels[at]
            for (column, core), at in zip(cores.items(), found, strict=True)
            if core
        }

    # Of equally good readings the first wins, which is the one without affixes.
    readings = (stripped(*affix) for affix in list(affixes)[:50])
    return max(readings, key=lambda reading: len(exact.intersection(reading.values())))


def _class_columns(table: LabelledTable, labels: Sequence[str]) -> dict[str, str]:
    """The probability columns, each with its class. Of two classes, one column will do."""
    found, labelled = _matched(table, labels, may_lack=len(labels) == 2)
    if len(labelled) < len(labels):
        return labelled
    if table.logits:  # no sum shows which columns belong, but a shared prefix or --features does
        others = columns_by_class(table.inputs, labels)
        is_marked = table.trusted or all(
            folded(name) != folded(labelled[name]) for name in labelled
        )
        return others if is_marked else labelled
    # Other columns count if the sums need them.
    if len(found) > len(labelled) and not table.trusted:
        shortfall = [np.nansum(abs(1 - _sums(table, list(names)))) for names in (labelled, found)]
        return found if shortfall[1] <= shortfall[0] else labelled
    return found


def _forecast_columns(table: LabelledTable) -> dict[str, str]:
    """The columns of a regression model's output, each with the part that it is."""
    candidates = table.inputs
    by_folded = {folded(name): name for name in candidates}
    found = {by_folded[part]: part for part in _FORECAST_PARTS if part in by_folded}
    if len(candidates) == 1:
        return {candidates[0]: "prediction"}
    require(
        "prediction" in found.values(),
        f"{table.source.name} has no column 'prediction'. Name the model's columns 'prediction' "
        "and, if it has them, 'spread', 'lower' and 'upper'; or give just one with --features.",
    )
    return found


def _matched(
    table: LabelledTable, labels: Sequence[str], may_lack: bool
) -> tuple[dict[str, str], dict[str, str]]:
    """The columns that could hold probabilities, and those among them that some row is labelled."""
    candidates = table.inputs
    found, present = columns_by_class(candidates, labels), set(labels)
    labelled = {column: label for column, label in found.items() if label in present}
    missing = sorted(present.difference(labelled.values()))
    if missing and not (may_lack and labelled):
        raise InputError(
            f"{table.source.name} has no column for the label {listing(missing)}."
            f"{suggestion(missing[0], set(candidates) - set(labelled))} Its columns are "
            f"{listing(candidates)}. Name each column after its label. {UNKNOWN_LABEL_ADVICE}"
        )
    usable = [column for column in found if column in labelled or _holds_shares(table, column)]
    return {column: found[column] for column in usable}, labelled


def _holds_shares(table: LabelledTable, column: str) -> bool:
    try:
        values = _sums(table, [column])
    except InputError:
        return False
    return bool(((values >= 0) & (values <= 1)).all())


def _sums(table: LabelledTable, columns: Sequence[str]) -> Array:
    return np.asarray(table.data.parse(Schema.numbers(columns), table.chunk).values.sum(axis=1))
