"""A text file, which may be gzipped, decoded in pieces of whole lines."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import IO, cast

import pyarrow as pa

from sureset._base.errors import InputError, require
from sureset.data.formats import limits

BLOCK_CHARACTERS = 4_000_000
_SAMPLE_BYTES = 1_000_000
_UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_UNICODE = ("utf-8", "utf-16-le", "utf-16-be")
_CODE_PAGES = {
    "cp1252": "Western European",
    "cp1250": "Central European",
    "cp1251": "Cyrillic",
    "gbk": "Chinese",
    "cp932": "Japanese",
    "cp850": "DOS",
}


class TextFile:
    """`head` is its first megabyte. Without `encoding`, it is UTF-8, or UTF-16 with its mark.

    A file that is neither has the `usual` encoding, if one was stated for an earlier file. None is
    ever guessed: a table has too few words to tell one code page from another.
    """

    def __init__(
        self,
        open_bytes: Callable[[], IO[bytes]],
        name: str,
        encoding: str | None,
        usual: str | None,
    ) -> None:
        self._open_bytes, self.name = open_bytes, name
        with self._unpacked() as (stream, _):
            is_marked = stream.read(2) in _UTF_16_MARKS
        self._encoding = encoding or ("utf-16" if is_marked else "utf-8")
        if usual and not encoding and not is_marked and not self._is_utf_8():
            self._encoding = usual
        with closing(self.pieces(size=_SAMPLE_BYTES)) as pieces:
            self.head = next(pieces, "")
        if _is_binary(self.head):
            raise self._undecodable(1)
        self.require_decoded(self.head, 1)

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
                raise self._undecodable(None) from error

    def require_decoded(self, text: str, first_line: int) -> None:
        if (at := _first_undecoded(text)) is None:
            return
        line = first_line + text.count("\n", 0, at)
        decoded = len(text.encode(errors="ignore").decode())
        accented = decoded - len(text.encode("ascii", errors="ignore"))
        # Any code page would garble the letters that UTF-8 does read.
        require(
            accented <= len(text) - decoded or codecs.lookup(self._encoding).name != "utf-8",
            f"The text in {self.place(line)} is not valid utf-8, though most of the file is. "
            "Retype or remove that line's stray characters.",
        )
        raise self._undecodable(line)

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

    def _is_utf_8(self) -> bool:
        """As far as the first piece with more than plain letters shows."""
        with closing(self.pieces(size=_SAMPLE_BYTES)) as pieces:
            telling = next((text for text in pieces if not text.isascii() or _is_binary(text)), "")
        return not _is_binary(telling) and _first_undecoded(telling) is None

    def _fits(self, encoding: str, last_line: int) -> bool:
        """Whether the file is lines of text in this encoding, up to `last_line` and a while on."""
        lines = 0
        with self._unpacked() as (stream, _), io.TextIOWrapper(stream, encoding) as reader:
            try:
                while lines <= last_line and (text := reader.read(BLOCK_CHARACTERS)):
                    if _is_binary(text) or not (lines or "\n" in text):
                        return False
                    lines += max(1, text.count("\n"))
            except UnicodeError:
                return False
        return True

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

    def _undecodable(self, line: int | None) -> InputError:
        """Only encodings that get past the fault are advised, so the advice can't go in circles."""
        advised = [name for name in _UNICODE if self._fits(name, line or 1)][:1] or [
            f"{name} ({script})"
            for name, script in _CODE_PAGES.items()
            if self._fits(name, line or 1)
        ]
        if not advised:
            return InputError(
                f"{self.name} is not a text table. Save it as CSV, xlsx or Parquet, or give "
                "--encoding."
            )
        return InputError(
            f"The text in {self.place(line) if line else self.name} is not valid {self._encoding}. "
            "Save the file as UTF-8, or give its encoding, as in "
            f"--encoding {' or '.join(advised)}."
        )


def _is_binary(text: str) -> bool:
    """Below the first line, a NUL without other control characters is only a cell's padding."""
    head = text[:1000]
    return "\0" in head and bool(re.search(r"\A.*\0|[\x01-\x08\x0e-\x1a]", head))


def _first_undecoded(text: str) -> int | None:
    """Where the first stand-in is for a byte that could not be decoded."""
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError as error:
        return error.start
    return None


def arrow_bytes(text: str) -> pa.Buffer:
    """UTF-8 in Arrow's memory, which its threads can release while Python is shutting down."""
    data = text.encode()
    buffer = pa.allocate_buffer(len(data))
    memoryview(buffer).cast("B")[:] = data
    return buffer
