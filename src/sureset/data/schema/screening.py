"""Screening a labelled table for columns that would only mislead a model."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sureset._base.columns import Kind, Texts, as_columns
from sureset._base.display import amount
from sureset._base.errors import InputError, listing, require, suggestion
from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset.data.schema import dates
from sureset.data.schema.categories import E_MAIL
from sureset.data.schema.cells import matches, quoted
from sureset.data.schema.column import CATEGORY, CLOCK, DATE, NUMBER, PROSE, Column
from sureset.data.schema.conventions import RawTable
from sureset.data.schema.kinds import TableKinds, learn_kinds
from sureset.data.schema.schema import (
    Parsed,
    ParsedFeatures,
    Schema,
    column_names,
    frame_kinds,
    parse_files,
    parse_frame,
    require_rows,
)

_FEWEST_ROWS = 20
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|no|nr|number)\W*$|^id[\W_]|^unnamed: 0$|^column 1$)"
    r"|[a-z]I[dD]$"
)
_MOST_ROWS = 5_000
_FEWEST_CHANCES = 25
_FEWEST_TELLING = 3
_CLASS_SLACK, _NUMBER_SLACK = 0.01, 0.0005
GIVES_AWAY = "gives the target away, as if it were filled in after the outcome"


@dataclass(frozen=True)
class ScreenedTable:
    """A table that is ready to train on.

    Attributes
    ----------
    features : Features
        The columns that are kept, with their kinds and spellings settled on the whole table.
    left_out : dict of str to str
        The other columns, each with a reason that completes the sentence "The column ...".
    notes : list of str
        What the user should be told: each column left out, and each merging of spellings.
    """

    features: ParsedFeatures
    left_out: dict[str, str]
    notes: list[str]


def screen(
    X: object,
    target: Array,
    keep: Collection[str | int] = (),
    *,
    text: Collection[str | int] = (),
    categories: Collection[str | int] = (),
    recurring: Collection[str | int] = (),
    reads_prose: bool = True,
) -> ScreenedTable:
    """Settle how each column is read, and leave out ids, e-mail addresses and give-aways.

    An array's columns have no names to go by, so only a copy of the target is left out of one.

    Parameters
    ----------
    X : table or 2-D array
        All the labelled rows. What was screened before is passed through.
    target : ndarray
        Class codes, or floats for regression.
    keep, text, categories, recurring : collections of names or positions
        The columns to keep whatever they look like; those that hold prose; those that hold codes;
        and those that order the rows in time, of which only the hour, weekday and season are used.
    reads_prose : bool
        False for a model that cannot use prose, which is then left out.

    Examples
    --------
    >>> rows = [{"row": row, "age": row % 7} for row in range(30)]
    >>> screen(rows, np.arange(30) % 2).left_out
    {'row': 'counts the rows'}
    """
    if isinstance(X, ParsedFeatures):
        return ScreenedTable(X, {}, [])
    table = as_columns(X)
    require(
        len(table) == len(target),
        f"X has {amount(len(table))} but y has {len(target):,}. Give one label for each row.",
    )
    require_rows(table)
    names = column_names(table)
    prose, codes = _named(text, names, "text"), _named(categories, names, "categories")
    kinds = frame_kinds(table, categories=codes, text=prose)
    cells = [table.column(at) for at in range(table.width)]
    options = _ColumnOptions(
        {*_named(keep, names, "keep"), *prose},
        _named(recurring, names, "time"),
        reads_prose,
        "keep=[{!r}]",
    )
    parsed = _parsed(kinds, lambda columns: parse_frame(columns, cells), options)
    is_named = table.names is not None
    if not is_named:  # a stray word stops nothing where no column could be named to mend it
        for at, name in enumerate(names):
            if any([kinds.problems.pop(name, ""), parsed[1].pop(name, "")]):
                kinds.columns[name], parsed[0][at] = Column(name, CATEGORY), cells[at]
    screened = _screened(kinds, parsed, target, None, options, is_named)
    schema = replace(screened.features.schema, given=names if screened.left_out else ())
    return replace(screened, features=replace(screened.features, schema=schema))


def screen_file(
    whole: RawTable,
    files: Sequence[RawTable],
    names: Sequence[str],
    target: Array,
    labelled: Bools,
    *,
    keep: Collection[str] = (),
    text: Collection[str] = (),
    categories: Collection[str] = (),
    recurring: Collection[str] = (),
    reads_prose: bool = True,
) -> ScreenedTable:
    """`screen` for some columns of a table on disk. `target` is that of the `labelled` rows."""
    kinds = learn_kinds(whole, names, categories=categories, text=text)
    # The names are the table's own. Finding one raises its file's faults, so that comes last.
    unchecked = [replace(cells, find=list) for cells in files]
    options = _ColumnOptions({*keep, *text}, recurring, reads_prose, "--keep {!r}")
    parsed = _parsed(kinds, lambda columns: parse_files(columns, unchecked), options)
    rows = None if labelled.all() else labelled
    screened = _screened(kinds, parsed, target, rows, options, True)
    whole.find(screened.features.schema.names)
    return screened


def giveaways(X: object, target: Array) -> dict[str, int]:
    """The columns that give the target away, each with its position."""
    table = as_columns(X)
    columns = (table.column(at)[1] for at in range(table.width))
    test = _giveaway_test(target, columns, table.names is not None)
    return {name: at for at, name in enumerate(column_names(table)) if test(table.column(at))}


@dataclass(frozen=True)
class _ColumnOptions:
    keep: Collection[str]
    recurring: Collection[str]
    reads_prose: bool
    how_to_keep: str


_CellsAndProblems = tuple[list[Parsed], dict[str, str]]


def _parsed(
    kinds: TableKinds, parse: Callable[[list[Column]], _CellsAndProblems], options: _ColumnOptions
) -> _CellsAndProblems:
    """Every column's cells, with ids that repeat read as categories.

    A model learns each customer by their id. The guard knows a new one only as an unseen category.
    """
    parsed, as_given = parse(list(kinds.columns.values())), {*options.keep, *options.recurring}
    ids = [
        column.name
        for column, cells in zip(kinds.columns.values(), parsed[0], strict=True)
        if column.name not in as_given and _is_repeating_id(column, *cells)
    ]
    for name in ids:
        kinds.columns[name] = Column(name, CATEGORY)
        kinds.notes.setdefault(name, []).append(
            f"The column {name!r} is named like an id, so its numbers are read as categories. If "
            f"they are amounts, give {options.how_to_keep.format(name)}."
        )
    return parse(list(kinds.columns.values())) if ids else parsed


def _is_repeating_id(column: Column, kind: Kind, cells: Floats) -> bool:
    # An index that repeats is a measure, such as of body mass.
    is_named = _ID_NAME.search(column.name) and "index" not in column.name.lower()
    if column.kind != NUMBER or not is_named or _names_rows(column, kind, cells):
        return False
    values = cells[~np.isnan(cells)]
    return bool(2 < len(np.unique(values)) < len(values) and (values == np.floor(values)).all())


def _screened(
    kinds: TableKinds,
    parsed: _CellsAndProblems,
    target: Array,
    labelled: Bools | None,
    options: _ColumnOptions,
    is_named: bool,
) -> ScreenedTable:
    columns = dict(zip(kinds.columns.values(), parsed[0], strict=True))
    naming = {
        column: _names_rows(column, *cells)
        for column, cells in columns.items()
        if is_named and column.kind != PROSE
    }
    described = (
        cells if labelled is None else cells[labelled]
        for column, (_, cells) in columns.items()
        if not naming.get(column)
    )
    gives_away, problems = _giveaway_test(target, described, is_named), parsed[1] | kinds.problems
    kept: dict[Column, Parsed] = {}
    left_out, notes = {}, []
    for column, (kind, cells) in columns.items():
        name, labelled_cells = column.name, (kind, cells if labelled is None else cells[labelled])
        why = ""
        if name in options.recurring and column.kind in (NUMBER, DATE, CLOCK):
            column = replace(column, cycles=tuple(dates.CYCLES) if column.kind == DATE else ())
        elif column.kind == PROSE:
            if not options.reads_prose:
                left_out[name] = "holds free text, which the forest cannot use"
                notes.append(f"The column {name!r} {left_out[name]}, so it is left out.")
                continue
        elif name not in options.keep:
            why = naming.get(column) or (GIVES_AWAY if gives_away(labelled_cells) else "")
        if why and (is_named or len(left_out) + 1 < len(kinds.columns)):
            left_out[name] = why
            fix = options.how_to_keep.format(name)
            notes.append(
                f"The column {name!r} {why}, so it is left out. To use it anyway, give {fix}."
            )
            continue
        require(name not in problems, problems.get(name, ""))
        kept[column] = labelled_cells
        notes += kinds.notes.get(name, [])
    require(kept, " ".join([*notes, "That leaves no column to predict from."]))
    return ScreenedTable(
        ParsedFeatures.of(Schema(tuple(kept), is_named), list(kept.values())), left_out, notes
    )


def _named(given: Collection[str | int], names: Sequence[str], option: str) -> set[str]:
    found = set()
    for column in given:
        if str(column) in names:
            found.add(str(column))
        elif isinstance(column, int | np.integer) and 0 <= column < len(names):
            found.add(names[column])
        else:
            raise InputError(
                f"{option} names {column!r}, but the columns are {listing(names, most=12)}."
                + suggestion(column, names)
            )
    return found


def _names_rows(column: Column, kind: Kind, cells: Floats) -> str:
    """Why a column names a row and does not describe it, or nothing."""
    if isinstance(kind, Texts):
        return _text_reason(kind, cells[cells >= 0].astype(np.intp))
    values = cells[~np.isnan(cells)]
    if column.kind != NUMBER or len(values) < _FEWEST_ROWS or (values != np.floor(values)).any():
        return ""
    is_named = bool(_ID_NAME.search(column.name))
    counts_up = values[0] in (0, 1) and bool((np.diff(values) > 0).all())
    if not is_named and not counts_up:
        return ""
    distinct = np.unique(values)
    if len(distinct) == len(values) and distinct[-1] - distinct[0] < 1.1 * len(values):
        return "counts the rows"
    if is_named and len(distinct) > 0.95 * len(values):
        return "is named like an id, and has a different whole number in nearly every row"
    return ""


def _text_reason(texts: Texts, codes: Array) -> str:
    distinct = np.count_nonzero(np.bincount(codes))
    if distinct < _FEWEST_ROWS:
        return ""
    if matches(texts.array, E_MAIL).true_count > len(texts) / 2:
        return "holds e-mail addresses"
    if distinct > 0.9 * len(codes):
        return f"has a different value in nearly every row, such as {quoted(texts[codes[0]])}"
    return ""


def _evidence(target: Array, columns: Iterable[Floats]) -> Ints:
    """A sample of the rows, in which copies count once.

    Rows of a few categories repeat honestly. Equal rows are copies only where several columns each
    tell nearly all the different rows apart, and between them leave no doubt about the target.
    """
    # In random order, so that a file sorted by its target doesn't make ties look telling.
    rows = np.random.default_rng(0).permutation(len(target))[:_MOST_ROWS]
    outcomes = np.unique(target[rows], axis=0, return_inverse=True)[1].ravel()
    patterns, coded = outcomes, []
    for cells in columns:
        coded.append(np.unique(cells[rows], return_inverse=True)[1])
        patterns = np.unique(patterns * len(rows) + coded[-1], return_inverse=True)[1]
        if patterns.max(initial=-1) == len(rows) - 1:
            return rows
    firsts = np.sort(np.unique(patterns, return_index=True)[1])
    fewest = max(0.9 * len(firsts), len(np.unique(outcomes)) + 1)
    telling = [codes[firsts] for codes in coded if codes.max() + 1 >= fewest]
    if len(telling) < _FEWEST_TELLING or np.unique(telling, axis=1).shape[1] < len(firsts):
        return rows
    return rows[firsts]


def _giveaway_test(
    target: Array, columns: Iterable[Floats], is_named: bool
) -> Callable[[Parsed], bool]:
    """Whether a column gives away any of several numbers, or the combination of several labels."""
    rows = _evidence(target, columns)
    sample = target[rows] if is_named and target.dtype.kind != "f" else None
    if target.ndim > 1 and target.dtype.kind != "f":
        target = np.unique(target, axis=0, return_inverse=True)[1]
    tests = [_GiveawayTest(values, rows, is_named) for values in np.atleast_2d(target.T)]
    return lambda column: (
        any(test(column) for test in tests)
        or (sample is not None and _marks_one_class(column[0], column[1][rows], sample))
    )


def _marks_one_class(kind: Kind, cells: Floats, target: Array) -> bool:
    """Whether just the rows of one class, or with one label, have anything in a column.

    Nothing is a blank, or one value for all the others, such as 0 or "none". A measure or a
    category that only sets a class apart, as a petal's length does, is an honest feature.
    """
    is_blank = cells < 0 if isinstance(kind, Texts) else np.isnan(cells)
    values, counts = np.unique(cells, return_counts=True)
    for is_marked in (is_blank, ~is_blank, cells != values[counts.argmax()]):
        marked = np.count_nonzero(is_marked)
        chances = marked * (1 - marked / len(cells))
        if 2 * chances < _FEWEST_CHANCES:
            continue
        if target.ndim > 1:
            has_class = target[:, target[is_marked].sum(axis=0).argmax()] != 0
        else:
            has_class = target == np.bincount(target[is_marked]).argmax()
        if np.count_nonzero(is_marked != has_class) <= _CLASS_SLACK * chances:
            return True
    return False


class _GiveawayTest:
    """Tests whether rows that are neighbours by a column nearly always have the same target."""

    def __init__(self, target: Array, rows: Ints, is_named: bool) -> None:
        self._rows, self._target, self._only_copies = rows, target[rows], not is_named
        self._is_number = target.dtype.kind == "f"
        _, codes, counts = np.unique(self._target, return_inverse=True, return_counts=True)
        shares = counts / len(self._rows)
        self._classes, self._differ = len(counts), 1 - shares @ shares
        self._ranks = (np.cumsum(shares) - shares / 2)[codes]

    def __call__(self, column: Parsed) -> bool:
        is_text, cells = isinstance(column[0], Texts), column[1][self._rows]
        if self._only_copies and not self._may_be_copy(cells):
            return False
        order = np.argsort(cells, kind="stable")
        gaps = np.diff(self._ranks[order]) ** 2
        if is_text:  # categories have no order: only equal ones are neighbours
            gaps = gaps[np.diff(cells[order]) == 0]
        if self._is_number:
            borders, slack = 0, _NUMBER_SLACK * 2 * self._ranks.var()
        else:
            gaps = np.sign(gaps)
            borders, slack = 0 if is_text else self._classes - 1, _CLASS_SLACK * self._differ
        return bool(
            len(gaps) * self._differ >= _FEWEST_CHANCES + borders
            and len(gaps) >= len(cells) / 2
            and gaps.sum() <= borders + slack * len(gaps)
        )

    def _may_be_copy(self, cells: Floats) -> bool:
        if self._is_number:
            return np.array_equal(cells, self._target)
        return len(np.unique(cells)) == self._classes
