"""A text file, which may be gzipped, decoded in pieces of whole lines."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import IO, cast

import chardet
import pyarrow as pa

from sureset._base.errors import InputError, require, warn
from sureset.data.formats import limits
from sureset.data.schema.cells import quoted

BLOCK_CHARACTERS = 4_000_000
_SAMPLE_BYTES = 1_000_000
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
_ACCENTED = re.compile(r"\w{0,20}[^\0-\x7f][^\0-/:-@|]{0,20}")


class TextFile:
    """`head` is its first megabyte. Without `encoding`, it is Unicode or else a code page.

    That is the `usual` encoding, if one was stated for an earlier file, or Windows-1252.
    """

    def __init__(
        self,
        open_bytes: Callable[[], IO[bytes]],
        name: str,
        encoding: str | None,
        usual: str | None,
    ) -> None:
        self._open_bytes, self.name = open_bytes, name
        self._encoding = encoding or self._detect_encoding()
        is_assumed = not encoding and self._encoding.lower() not in _UNICODE
        if is_assumed and usual and not codecs.lookup(usual).name.startswith("utf"):
            self._encoding, is_assumed = usual, False
        with closing(self.pieces(size=_SAMPLE_BYTES)) as pieces:
            self.head = next(pieces, "")
        require("\0" not in self.head[:1000], self._not_text())
        self.require_decoded(self.head, 1)
        if is_assumed and (word := _ACCENTED.search(self.head)):
            warn(
                f"{name} is not UTF-8, so it was read as {self._encoding}, which gives "
                f"{quoted(word[0])} in line {self.head.count(chr(10), 0, word.start()) + 1}. If "
                "that is garbled, give the file's encoding, as in --encoding cp1250, cp1251 or "
                "gbk; --encoding utf-8 finds a stray byte."
            )

    def place(self, line: int) -> str:
        return f"line {line} of {self.name}"

    def pieces(self, skip_lines: int = 0, size: int | None = None) -> Generator[str, None, None]:
        """The text in pieces of whole lines, each of which ends in a line feed."""
        with (
            self._unpacked() as (stream, stored),
            io.TextIOWrapper(stream, self._encoding, errors="surrogateescape") as reader,
        ):
            try:
                for _ in range(skip_lines):
                    reader.readline()
                while text := reader.read(size or BLOCK_CHARACTERS):
                    rest = "" if text[-1] == "\n" else reader.readline(limits.LONGEST_ROW)
                    self._check_sizes(len(rest), stream.tell(), stored.tell())
                    text = (text + rest).removeprefix("\ufeff")
                    yield text if text.endswith("\n") else text + "\n"
            except UnicodeError as error:
                raise self._undecodable(self.name) from error

    def require_decoded(self, text: str, first_line: int) -> None:
        try:
            if not text.isascii():
                text.encode()  # fails on the stand-ins for bytes that could not be decoded
        except UnicodeEncodeError as error:
            line = first_line + text.count("\n", 0, error.start)
            raise self._undecodable(self.place(line)) from None

    @contextmanager
    def _unpacked(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The table's bytes, and the file as it is stored."""
        try:
            with self._open_bytes() as stored:
                gzipped = stored.read(2) == b"\x1f\x8b"
                stored.seek(0)
                yield cast(IO[bytes], gzip.open(stored)) if gzipped else stored, stored  # noqa: SIM115
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(
                f"Cannot read {self.name}: {error}. Copy or export it again."
            ) from error

    def _detect_encoding(self) -> str:
        with self._unpacked() as (stream, _):
            sample = stream.read(_SAMPLE_BYTES)
        # A table has too few words to tell one code page from another, so only one is offered.
        offered = (*_UNICODE, "cp1252")
        found = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=offered)
        require(found["encoding"], self._not_text())
        # Later bytes that are not UTF-8 get a message, where Windows-1252 would misread any.
        return "utf-8" if found["encoding"] == "ascii" else str(found["encoding"])

    def _check_sizes(self, line: int, unpacked: int, packed: int) -> None:
        require(
            line < limits.LONGEST_ROW,
            f"{self.name} has a line longer than the limit of {limits.LONGEST_ROW:,} characters. "
            "Check that it is a table with one row to a line.",
        )
        require(
            unpacked <= max(limits.ALWAYS_UNPACKED, limits.MOST_PACKING * packed),
            f"{self.name} unpacks to more than the limit of {limits.MOST_PACKING} times its "
            "size. If it really is a table, unpack it first.",
        )

    def _not_text(self) -> str:
        return (
            f"{self.name} is not a text table. Save it as CSV, xlsx or Parquet, or give --encoding."
        )

    def _undecodable(self, place: str) -> InputError:
        example = "cp1250 or utf-8" if "1252" in str(self._encoding) else "cp1252"
        return InputError(
            f"The text in {place} is not valid {self._encoding}. "
            f"Give the file's encoding, as in --encoding {example}, or save it as UTF-8."
        )


def arrow_bytes(text: str) -> pa.Buffer:
    """UTF-8 in Arrow's memory, which its threads can release while Python is shutting down."""
    data = text.encode()
    buffer = pa.allocate_buffer(len(data))
    memoryview(buffer).cast("B")[:] = data
    return buffer
