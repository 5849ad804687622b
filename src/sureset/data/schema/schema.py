"""The one description of a table's columns, which frames, files, the guard and the model share."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from sureset._base.columns import FeatureTable, Kind, Texts, arrow_column, as_columns
from sureset._base.errors import InputError, listing, require, suggestion
from sureset._base.inputs import Floats
from sureset._base.parallel import over_rows
from sureset.data.schema.categories import EXACT, UNSEEN, learn_categories
from sureset.data.schema.cells import as_text, is_text, matches, trimmed
from sureset.data.schema.column import CATEGORY, CLOCK, DATE, NUMBER, PROSE, Column, ColumnReader
from sureset.data.schema.conventions import RawTable
from sureset.data.schema.kinds import TableKinds, learn_kinds, of_numbers

LARGEST_VALUE = float(np.finfo(np.float32).max)
_WORK_PER_CELL = 20

Parsed = tuple[Kind, Floats]


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns that a model reads.

    Attributes
    ----------
    columns : tuple of Column
    named : bool
        False if the columns came from an array, and so go by position.
    given : tuple of str
        Every column of the training table in order, if some of them were left out.

    Examples
    --------
    >>> schema = Schema.learn([["13/01/1970", "red"], ["02/01/1970", "red"]])
    >>> [column.describe() for column in schema.columns]
    ['dates, with the day first', "1 category: 'red'"]
    >>> schema.read([["03/01/1970", "pink"]]).tolist()
    [[2.0, -1.0]]
    """

    columns: tuple[Column, ...]
    named: bool = True
    given: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require(
            self.columns and set(self.input_names).issuperset(self.names),
            "There is no list of columns.",
        )
        _require_unique(self.names, self.names)

    @classmethod
    def learn(cls, X: object) -> "Schema":
        """Learn the categories of training rows, whose kinds and spellings `settle` gives."""
        rows = cls.settle(X)
        require_rows(rows)
        parts = zip(rows.schema.columns, rows.kinds, rows.values.T, strict=True)
        columns = tuple(column.trained_on(kind, cells) for column, kind, cells in parts)
        return replace(rows.schema, columns=columns)

    @staticmethod
    def settle(X: object, *, keeps_text: bool = False) -> "ParsedFeatures":
        """The rows parsed, with the kind and spelling of each column settled.

        Rows that were screened keep those of their whole table. Of any others nothing is refused
        and no categories are merged. `keeps_text` is for a table that a user's own model will
        see as it is: only dates are read from its text, since they are bound to move on.
        """
        return X if isinstance(X, ParsedFeatures) else _leniently(as_columns(X), keeps_text)

    @classmethod
    def numbers(cls, names: Sequence[str]) -> "Schema":
        """Columns that must all hold numbers, such as probabilities."""
        return cls(tuple(Column(name, NUMBER, percent=True) for name in names))

    @classmethod
    def learn_numbers(cls, cells: RawTable, names: Sequence[str]) -> tuple["Schema", list[str]]:
        """`numbers` with the spellings and units that a file gives them, and any notes on those."""
        kinds, columns = learn_kinds(cells, names), []
        for name, found in kinds.columns.items():
            column = found if found.kind == NUMBER else Column(name, NUMBER)
            has_comma = cells.decimal_mark(name, {name: column.decimal}) == ","
            decimal = "," if has_comma and is_text(cells.table[name].type) else column.decimal
            columns.append(replace(column, decimal=decimal, percent=True))
        numeric = [name for name in names if kinds.columns[name].kind == NUMBER]
        return cls(tuple(columns)), [note for name in numeric for note in kinds.notes.get(name, [])]

    def with_categories_of(self, X: object) -> "Schema":
        """Also knowing the categories that recur in these rows. The others keep their codes."""
        rows, columns = self.parse(X), list(self.columns)
        for at, (column, kind) in enumerate(zip(self.columns, rows.kinds, strict=True)):
            if column.kind == CATEGORY and isinstance(kind, Texts):
                cells = rows.values[:, at]
                unseen = cells[column.read(kind, cells) == UNSEEN]
                counts = np.bincount(unseen.astype(np.intp))
                recurring = [(kind[code], int(counts[code])) for code in np.flatnonzero(counts > 1)]
                added = learn_categories(recurring, column.match)
                columns[at] = replace(column, categories=column.categories + added)
        return replace(self, columns=tuple(columns))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The columns that an array must have, whether they are read or not."""
        return self.given or self.names

    @cached_property
    def prose_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns if column.kind == PROSE)

    def parse(self, X: object) -> "ParsedFeatures":
        """This schema's columns of a table or array, with numbers and dates parsed from text.

        Parse a batch once, and give the result to the guard and to every model.
        """
        if isinstance(X, ParsedFeatures) and X.names == self.names:
            return X
        batch = as_columns(X)
        sources = self._sources(batch)
        if batch.kinds == self._kinds and sources == range(batch.width):
            return ParsedFeatures(
                self.names, batch.kinds, batch.values, self, training_order=batch.training_order
            )
        parsed, problems = parse_frame(self.columns, [batch.column(at) for at in sources])
        require(not problems, next(iter(problems.values()), ""))
        return ParsedFeatures.of(self, parsed, batch.training_order)

    def parse_cells(self, files: Sequence[RawTable]) -> "ParsedFeatures":
        """This schema's columns of a chunk, which may span several files."""
        parsed, problems = parse_files(self.columns, files)
        require(not problems, next(iter(problems.values()), ""))
        return ParsedFeatures.of(self, parsed)

    def read(self, X: object) -> Floats:
        """Rows by columns, with NaN for a blank. The result may be shared, so do not change it.

        A date is days since 1970 (UTC), a time of day is hours, a category is its code or
        `UNSEEN`, and prose is a checksum, which serves only to tell rows apart.
        """
        rows = self.parse(X)
        if (values := rows.readings.get(self._fingerprint)) is not None:
            return values
        values = rows.values
        if rows.kinds != self._kinds:
            values = np.array(values, order="C")
            for at, (column, kind) in enumerate(zip(self.columns, rows.kinds, strict=True)):
                if kind != column.kind:
                    values[:, at] = column.read(kind, values[:, at])
        if not values.flags.carray:  # so each kernel compiles only once
            values = np.array(values, order="C")
        rows.readings.clear()
        rows.readings[self._fingerprint] = values
        return values

    def prose(self, X: object) -> list[pa.Array]:
        """The text of each of `prose_names`, with null for a blank."""
        rows = self.parse(X)
        return [_text(*rows.column(self.names.index(name))) for name in self.prose_names]

    @cached_property
    def _kinds(self) -> tuple[str, ...]:
        return tuple(column.kind for column in self.columns)

    @cached_property
    def _fingerprint(self) -> int:
        """The same for the guard's schema and the model's, if they were learnt on the same rows."""
        return hash(self.columns)

    def _sources(self, batch: FeatureTable) -> range | list[int]:
        """Where each column stands in the batch."""
        names = batch.names
        if not self.named or names is None:
            if self.named and batch.width == len(self.columns):
                return range(batch.width)
            names = self.input_names
            require(
                batch.width == len(names),
                f"X has {batch.width} features, but sureset is expecting {len(names)} features as "
                "input. Give the columns of the training data, in the same order.",
            )
        if names == self.names:
            return range(batch.width)
        positions = {name: position for position, name in enumerate(names)}
        if len(positions) < batch.width:
            _require_unique(self.names, names)
        if missing := [name for name in self.names if name not in positions]:
            spare = positions.keys() - self.names
            raise InputError(
                f"The data lacks {listing(missing)}, which the model was trained on."
                + (suggestion(missing[0], sorted(spare)) or " Add what is missing.")
            )
        return [positions[name] for name in self.names]


@dataclass(frozen=True, eq=False)
class ParsedFeatures(FeatureTable):
    """Rows that a schema has parsed. Its kinds and spellings stay with any rows that are taken."""

    schema: Schema
    readings: dict[int, Floats] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls, schema: Schema, parsed: Sequence[Parsed], order: tuple[int, ...] | None = None
    ) -> "ParsedFeatures":
        kinds, cells = zip(*parsed, strict=True)
        values = np.array(cells, dtype=np.float64).T
        return cls(schema.names, kinds, values, schema, training_order=order)


def require_rows(rows: FeatureTable) -> None:
    require(
        len(rows),
        f"X has 0 sample(s) (shape=(0, {rows.width})) while a minimum of 1 is required. "
        "Give some rows to train on.",
    )


def column_names(table: FeatureTable) -> tuple[str, ...]:
    names = table.names or tuple(f"x{position}" for position in range(table.width))
    _require_unique(names, names)
    return names


def frame_kinds(
    table: FeatureTable, *, categories: Collection[str] = (), text: Collection[str] = ()
) -> TableKinds:
    """What each column of a data frame or array holds. Its text is read as a file's would be."""
    names, kinds = column_names(table), TableKinds()
    spelled = {
        name: _text(*table.column(at))
        for at, name in enumerate(names)
        if isinstance(table.kinds[at], Texts) or name in categories or name in text
    }
    if spelled:
        # Beside columns of true numbers, digits are text only because someone made them so.
        has_types = table.names is not None and NUMBER in table.kinds
        codes = [
            name
            for name, kind in zip(names, table.kinds, strict=True)
            if isinstance(kind, Texts)
            and (kind.are_categories or (has_types and _are_digits(kind)))
        ]
        cells = RawTable.of_frame(spelled)
        kinds = learn_kinds(cells, list(spelled), categories={*categories, *codes}, text=text)
    for at, name in enumerate(names):
        if name not in spelled:
            is_date = table.kinds[at] == DATE
            column = Column(name, DATE) if is_date else of_numbers(name, table.values[:, at])
            kinds.columns[name] = column
    kinds.columns = {name: kinds.columns[name] for name in names}
    return kinds


def parse_frame(
    columns: Sequence[Column], cells: Sequence[Parsed]
) -> tuple[list[Parsed], dict[str, str]]:
    """Each column parsed, and what is wrong with those in which some cells could not be."""
    pairs = list(zip(columns, cells, strict=True))
    spelled = {column: _text(*given) for column, given in pairs if column.needs_parsing(given[0])}
    if not spelled:
        return list(cells), {}
    frame = RawTable.of_frame({column.name: text for column, text in spelled.items()})
    parsed, problems = parse_files(list(spelled), [frame])
    done = dict(zip(spelled, parsed, strict=True))
    return [done.get(column, given) for column, given in pairs], problems


def parse_files(
    columns: Sequence[Column], files: Sequence[RawTable]
) -> tuple[list[Parsed], dict[str, str]]:
    """Each column parsed, and what is wrong with those in which some cells could not be."""
    readers = [ColumnReader(cells, columns) for cells in files]

    def parse(column: Column) -> tuple[Parsed, str]:
        if len(readers) == 1 and (floats := readers[0].plain_numbers(column)) is not None:
            return ("number", floats), ""
        parts, faults = zip(*(reader.read(column) for reader in readers), strict=True)
        kind, values = arrow_column(pa.chunked_array(parts))
        cells = np.asarray(values)
        return ("date" if column.kind == DATE else kind, cells), next(filter(None, faults), "")

    work = sum(len(cells.table) for cells in files) * _WORK_PER_CELL
    shares = over_rows(
        lambda start, stop: list(map(parse, columns[start:stop])), len(columns), work
    )
    parsed, faults = zip(*(pair for share in shares for pair in share), strict=True)
    problems = {column.name: why for column, why in zip(columns, faults, strict=True) if why}
    return list(parsed), problems


def _leniently(table: FeatureTable, keeps_text: bool) -> ParsedFeatures:
    """Columns that cannot be read throughout as numbers or dates are categories."""
    kinds, cells = frame_kinds(table), [table.column(at) for at in range(table.width)]
    columns = list(kinds.columns.values())
    parsed, problems = parse_frame(columns, cells)
    parses = (DATE, PROSE) if keeps_text and table.names else (DATE, PROSE, NUMBER, CLOCK)
    for at, column in enumerate(columns):
        is_read = column.kind in parses and column.name not in problems | kinds.problems
        if isinstance(cells[at][0], Texts) and not is_read:
            columns[at], parsed[at] = Column(column.name, CATEGORY, match=EXACT), cells[at]
    return ParsedFeatures.of(Schema(tuple(columns), table.names is not None), parsed)


def _text(kind: Kind, cells: Floats) -> pa.Array:
    if isinstance(kind, Texts):
        return trimmed(kind.array.take(pa.array(cells.astype(np.int64), mask=cells < 0)))
    return as_text(pa.array(cells), "")


def _are_digits(texts: Texts) -> bool:
    return not matches(texts.array, r"\d+").false_count


def _require_unique(wanted: tuple[str, ...], names: tuple[str, ...]) -> None:
    counts = Counter(names)
    repeated = dict.fromkeys(name for name in wanted if counts[name] > 1)
    require(not repeated, f"More than one column is named {listing(repeated)}. Rename them.")
