"""Telling from all of a table's cells what each column holds, and how it is spelled."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureset._base.errors import listing
from sureset._base.inputs import Floats
from sureset.data.schema import dates, numbers
from sureset.data.schema.categories import LOOSE, grouped
from sureset.data.schema.cells import (
    as_text,
    flat,
    is_date,
    is_number,
    matches,
    quoted,
    raw_bytes,
    without_missing,
)
from sureset.data.schema.column import BLANK, CATEGORY, CLOCK, DATE, NUMBER, PROSE, Column
from sureset.data.schema.conventions import RawTable, marks_shown, sole

# A scale such as 1, 2, 3, more has few figures, and its words are not rare.
_MOST_STEPS = 20
_RARE = 0.02
_CODE, _FEWEST_CODES = r"\pL[\pL./ ]*-?\d[\d./ ]*|\d+-?\pL{1,2}|\d+(\.\d+){2,}[\pL +]*", 3
_OPEN_ENDED = ("or ", "and ")  # what follows the figure in "2.1 or later" is no unit
_MANY_WORDS, _MIXED = 10, 0.1
_MOST_MARKERS, _FEWEST_MARKED = 3, 3  # a word that recurs is meant, and is no slip
_FEWEST_MEASURES, _MAIN_UNIT = 10, 0.9
_FEWEST_TEXTS, _FEWEST_WORDS = 20, 4
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"  # about two characters to a word
_WORD = rf"[{_UNSPACED}]{{2}}|[^\s{_UNSPACED}]+"
_MOST_CHECKED_CATEGORIES = 10_000
_SAMPLE = 1_000
_PLURALS = {NUMBER: "numbers", DATE: "dates", CLOCK: "times of day"}


@dataclass
class TableKinds:
    """Each column as the whole table shows it, with what is wrong with some and notes on others."""

    columns: dict[str, Column] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)


def learn_kinds(
    cells: RawTable,
    names: Sequence[str],
    *,
    categories: Collection[str] = (),
    text: Collection[str] = (),
) -> TableKinds:
    """`categories` and `text` name the columns that are codes or prose, whatever they hold."""
    kinds, marks, orders = TableKinds(), {}, {}
    for name in names:
        values = flat(cells.table[name])
        if name in categories or name in text:
            column = Column(name, PROSE if name in text else CATEGORY)
        elif values.is_null(nan_is_null=True).false_count == 0:
            column = Column(name, BLANK)
        elif is_number(values.type):
            column = _of_arrow(name, numbers.as_float64(values))
        elif is_date(values.type):
            column = Column(name, DATE)
        elif (plain := numbers.parse_plain(as_text(values, name))) is not None:
            column, spelling = _of_arrow(name, plain), as_text(values, name)
            if column.kind == NUMBER:
                marks[name] = marks_shown(spelling[:_SAMPLE]) or marks_shown(spelling)
        else:
            spelled = _TextColumn(cells, name)
            column = spelled.column(kinds)
            if column.kind == NUMBER:
                marks[name] = marks_shown(spelled.values)
            elif column.kind == DATE and dates.either_way(spelled.values).true_count:
                orders[name] = dates.day_orders(spelled.values)
        kinds.columns[name] = column
    overall_mark, overall_order = sole(marks.values()), sole(orders.values())
    for name, column in kinds.columns.items():
        if column.kind == NUMBER:
            mark = (sole([marks[name]]) or overall_mark) if name in marks else None
            mark = None if mark == "." and cells.delimiter in (",", None) else mark
            kinds.columns[name] = replace(column, decimal=cells.decimal or mark)
        elif column.kind == DATE:
            known = [
                cells.day_first,
                *([sole([orders[name]]), overall_order] if name in orders else []),
            ]
            order = next((order for order in known if order is not None), None)
            kinds.columns[name] = replace(column, day_first=order)
    return kinds


def of_numbers(name: str, values: Floats) -> Column:
    """A column of true numbers, which may be dates such as 20240314."""
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    if low > high:
        return Column(name, BLANK)
    if 1900_00_00 < low < high < 2100_00_00:
        distinct = as_text(pa.array(np.unique(values)), name).drop_null()
        if dates.are_compact(distinct):
            return Column(name, DATE)
    return Column(name, NUMBER)


def _of_arrow(name: str, values: pa.Array) -> Column:
    return of_numbers(name, values.to_numpy(zero_copy_only=False))


class _TextColumn:
    """A column of text, by its distinct values."""

    def __init__(self, cells: RawTable, name: str) -> None:
        self._cells, self._name = cells, name
        self._text = as_text(cells.table[name], name)
        tally = self._text.value_counts()
        tally = tally.filter(without_missing(tally.field("values")).is_valid())
        self.values, self._counts = tally.field("values"), tally.field("counts").to_numpy()
        self._filled = int(self._counts.sum())

    def column(self, kinds: TableKinds) -> Column:
        name, values = self._name, self.values
        if not len(values):
            return Column(name, BLANK)
        if dates.are_compact(values):
            return Column(name, DATE)
        # The patterns are slow on long texts, and a sample shows when they would be wasted.
        sample = values[:: max(len(values) // _SAMPLE, 1)]
        if pc.any(pc.match_substring_regex(sample, r"^.{0,24}\d")).as_py():
            units, fits = self._as_numbers()
            numeric = Column(name, NUMBER, percent=ord("%") in raw_bytes(values), units=units)
            readings = [(numeric, fits)]
            for kind, recognise in ((DATE, dates.looks_like_date), (CLOCK, dates.looks_like_clock)):
                if all(fit.false_count for _, fit in readings) and recognise(sample).true_count:
                    readings.append((Column(name, kind), recognise(values)))
            best = max(readings, key=lambda reading: self._counts[np.asarray(reading[1])].sum())
            if column := self._despite_strays(*best, kinds):
                if column.units[1:]:
                    kinds.notes.setdefault(name, []).append(self._other_units(units))
                return column
        if self._is_prose():
            return Column(name, PROSE)
        if len(values) <= _MOST_CHECKED_CATEGORIES and (note := self._variants()):
            kinds.notes.setdefault(name, []).append(note)
        return Column(name, CATEGORY, match=LOOSE)

    def _as_numbers(self) -> tuple[tuple[str, ...], pa.Array]:
        """The column's units, the commonest first, and which values are numbers."""
        figures, units = numbers.split_units(self.values)
        if not pc.any(pc.not_equal(units, "")).as_py():
            return (), numbers.looks_numeric(self.values)
        rows: dict[str, Counter[str]] = {}
        for unit, count in zip(units.to_pylist(), self._counts.tolist(), strict=True):
            if unit:
                rows.setdefault(numbers.unit_key(unit), Counter())[unit] += count
        ranked = sorted(rows.values(), key=Counter.total, reverse=True)
        found = tuple(spellings.most_common(1)[0][0] for spellings in ranked)
        with_unit = sum(spellings.total() for spellings in ranked)
        is_measure = len(figures.unique()) >= _FEWEST_MEASURES and with_unit > self._filled / 2
        is_measure &= not found[0].lower().startswith(_OPEN_ENDED)
        if ranked[0].total() >= _MAIN_UNIT * with_unit and (
            is_measure or numbers.is_currency(found[0])
        ):
            figures = numbers.in_units(self.values, found)[0]
            return found, pc.or_(numbers.looks_numeric(figures), figures.is_null())
        if len(found) > 1 and all(map(numbers.is_currency, found)):
            return found[:1], pc.or_(numbers.looks_numeric(figures), figures.is_null())
        return (), pc.and_(numbers.looks_numeric(self.values), pc.equal(units, ""))

    def _despite_strays(self, column: Column, fits: pa.Array, kinds: TableKinds) -> Column | None:
        """A stray word among numbers or dates makes no categories of them, unless all are codes."""
        others = ~fits.to_numpy(zero_copy_only=False)
        counts, words = self._counts[others], self.values.filter(others)
        strays, name = int(counts.sum()), self._name
        if not strays:
            return column
        is_common = strays > max(1, _RARE * self._filled)
        if strays >= self._filled / 2 or (is_common and fits.true_count <= _MOST_STEPS):
            return None
        codes = matches(words, _CODE).true_count if column.kind == NUMBER else 0
        is_mixed = len(words) >= _MANY_WORDS and strays > _MIXED * self._filled
        if is_mixed or codes >= max(_FEWEST_CODES, len(words) / 2):
            kinds.notes[name] = [
                f"The column {name!r} mixes {_PLURALS[column.kind]} with {strays:,} cells such as "
                f"{quoted(words[0])}, so it is read as categories."
            ]
            return None
        holds = f"{name!r} holds {_PLURALS[column.kind]}"
        if len(words) <= _MOST_MARKERS and counts.min() >= _FEWEST_MARKED:
            kinds.notes[name] = [
                f"The column {holds}, so its {strays:,} cells of {listing(words.to_pylist())} are "
                "read as blank."
            ]
            return replace(column, blanks=tuple(words.to_pylist()))
        rarest = words[int(counts.argmin())]
        kinds.problems[name] = (
            f"Column {holds}, but has {quoted(rarest)} in "
            f"{self._cells.place(pc.index(self._text, rarest).as_py())}"
            f"{f' and {strays - 1:,} more such cells' if strays > 1 else ''}. Correct that or "
            f"leave it blank; if the column holds codes, {self._as_categories}."
        )
        return column

    @property
    def _as_categories(self) -> str:
        return (
            "give it the type 'category'" if self._cells.is_frame else "name it with --categories"
        )

    def _is_prose(self) -> bool:
        if len(self.values) < max(_FEWEST_TEXTS, self._filled / 2):
            return False
        sample = self.values[:: max(len(self.values) // _SAMPLE, 1)]
        words = pc.mean(pc.count_substring_regex(sample, _WORD)).as_py()
        return bool(words >= _FEWEST_WORDS and matches(sample, r"(?s).*\pL.*").true_count)

    def _variants(self) -> str:
        counts = zip(self.values.to_pylist(), self._counts.tolist(), strict=True)
        merged = [spellings for spellings in grouped(counts, LOOSE) if len(spellings) > 1]
        if not merged:
            return ""
        (usual, _), (rarer, _) = merged[0].most_common(2)
        rows = sum(spellings.total() - max(spellings.values()) for spellings in merged)
        return (
            f"In the column {self._name!r}, spellings such as {quoted(rarer)} and {quoted(usual)} "
            f"count as one category, which changes {rows:,} of the rows. To keep them apart, "
            f"{self._as_categories}."
        )

    def _other_units(self, units: tuple[str, ...]) -> str:
        foreign = numbers.in_units(self.values, units[:1])[1].to_numpy(zero_copy_only=False)
        return (
            f"The column {self._name!r} is in {units[0]}, so its {self._counts[foreign].sum():,} "
            f"cells in {listing(units[1:])} are read as blank. Convert them to have them used."
        )
