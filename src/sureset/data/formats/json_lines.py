"""JSON Lines: one object to a line, whose keys are the columns."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json

from sureset._base.errors import InputError
from sureset.data.formats import limits
from sureset.data.formats.chunks import OPENING_ROWS, Chunk, Lines, Origin, Span, cut
from sureset.data.formats.text import TextFile, arrow_bytes

_KEY = r'[{,]\s*"(%s)"\s*:\s*'
_LONG_INTEGER = re.compile(_KEY % r'(?:[^"\\]|\\[^"])*' + r"(-?\d{19,99})\s*(?=[,}])")


class JsonLinesFile:
    """The first block of lines gives the columns. A nested key is named as in `user.age`."""

    rows = None

    def __init__(self, text: TextFile) -> None:
        self._text = text
        with closing(text.pieces()) as pieces:
            first = next(pieces)
        self._quoted = set(_beyond_64_bits(first))
        table, _ = self._parse(first, 1)
        limits.check_columns(table.num_columns, text.name)
        self.columns: tuple[str, ...] = tuple(table.column_names)
        self._opening = table.take(np.arange(min(len(table), OPENING_ROWS)))

    def chunks(self, first_row: int, rows: int) -> Iterator[Chunk]:
        origin, line = Origin(self._text.name, lambda: self._opening), 1
        for piece in self._text.pieces():
            if not piece.isspace():
                table, lines = self._parse(piece, line)
                held = dict(zip(table.column_names, table.columns, strict=True))
                table = pa.table({n: held.get(n, pa.nulls(len(table))) for n in self.columns})
                yield from cut(table, Span(origin, lines), first_row, rows)
                first_row += len(table)
            line += piece.count("\n")

    def _parse(self, piece: str, first_line: int) -> tuple[pa.Table, Lines]:
        self._text.require_decoded(piece, first_line)
        for key, at in _beyond_64_bits(piece).items():
            if key not in self._quoted:
                line = first_line + piece.count("\n", 0, at)
                raise self._malformed(line, f"{key!r} is too long for a number, and needs quoting")
        for key in self._quoted:
            number = f"({_KEY % re.escape(key)})" + r"(-?\d[\d.eE+-]*)"
            piece = re.sub(number, r'\1"\3"', piece)
        texts = piece.split("\n")
        lines = first_line + np.flatnonzero([bool(text.strip()) for text in texts])
        table = _objects(piece)
        if isinstance(table, str):
            # Arrow seldom says where, so this finds the fewest lines on which it fails.
            def fails(last: int) -> bool:
                return isinstance(_objects("\n".join(texts[: last - first_line + 1])), str)

            raise self._malformed(lines[bisect_left(lines[:-1], True, key=fails)], table)
        if len(table) != len(lines):
            raise self._malformed(first_line, "from there on, objects and lines do not match")
        return table, lines

    def _malformed(self, line: int, cause: str) -> InputError:
        return InputError(
            f"Cannot read {self._text.place(line)} as JSON Lines ({cause}). Each line needs one "
            "whole object, and each key one type of value, with null for a blank."
        )


def _beyond_64_bits(text: str) -> dict[str, int]:
    """The keys of whole numbers that Arrow would round, though they may be ids, and where."""
    if not pc.match_substring_regex(pa.scalar(text), r":\s*-?\d{19}").as_py():
        return {}
    found = reversed(list(_LONG_INTEGER.finditer(text)))
    return {number[1]: number.start() for number in found if abs(int(number[2])) >= 2**63}


def _objects(text: str) -> pa.Table | str:
    """The table, or why there is none."""
    data = arrow_bytes(text)
    options = arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    try:
        table = arrow_json.read_json(data, options)
    except pa.ArrowException as error:
        return str(error).partition(". ")[0]
    # Arrow turns text that looks like a date into UTC, but an id must stay as typed.
    if dated := [(f.name, pa.string()) for f in table.schema if pa.types.is_timestamp(f.type)]:
        as_typed = arrow_json.ParseOptions(explicit_schema=pa.schema(dated))
        table = arrow_json.read_json(data, options, as_typed).select(table.column_names)
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table
