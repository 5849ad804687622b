"""Whether an xls file is whole. It has no checksum, and fastexcel reads whatever is left."""

import struct

import numpy as np

from sureset._base.errors import InputError

_END_OF_CHAIN, _MINI_SECTOR, _LEAST_FULL_SIZE = 0xFFFFFFFE, 64, 4096
_STREAMS = ("workbook\0", "book\0")
_BEGIN, _END, _SHEET, _STRINGS, _CONTINUE = 0x809, 0x0A, 0x85, 0xFC, 0x3C
_HOLE = bytes(256)


def require_whole(data: bytes, name: str) -> None:
    """Refuse what a broken download leaves: a file that is cut short, or has zeros in it."""
    try:
        stream = _workbook_stream(data)
        is_whole = stream is None or _has_all_records(stream)
    except (ValueError, IndexError, struct.error):
        is_whole = False
    if not is_whole:
        raise InputError(
            f"{name} is damaged, as by a download that broke off, so rows would be lost. "
            "Copy or export it again."
        )


def _workbook_stream(data: bytes) -> bytes | None:
    """The file is a small file system, in which a table links each sector to the next.

    None if it holds no plain workbook, as when an xlsx file has a password.
    """
    size = 2 ** struct.unpack_from("<H", data, 30)[0]
    tables, directory, _, _, mini_table, _, more = struct.unpack_from("<7I", data, 44)
    sectors = [data[at : at + size] for at in range(size, len(data), size)]
    places = _links(data[76:512])
    while len(places) < min(tables, len(sectors)):
        *further, more = _links(sectors[more])
        places += further
    links = _links(b"".join(sectors[at] for at in places[:tables]))
    entries = list(struct.iter_unpack("<64s52xII4x", _chain(sectors, links, directory)))
    if not entries[0][0].strip(b"\0"):
        raise ValueError("There is no root entry.")
    for title, start, length in entries:
        if title.decode("utf-16-le", "ignore").lower().startswith(_STREAMS):
            if length < _LEAST_FULL_SIZE:
                pool = _chain(sectors, links, entries[0][1])
                links = _links(_chain(sectors, links, mini_table))
                sectors = [pool[at : at + _MINI_SECTOR] for at in range(0, len(pool), _MINI_SECTOR)]
            return _chain(sectors, links, start)[:length]
    return None


def _links(table: bytes) -> list[int]:
    return list(np.frombuffer(table, "<u4").tolist())


def _chain(sectors: list[bytes], links: list[int], at: int) -> bytes:
    found: dict[int, bytes] = {}
    while at != _END_OF_CHAIN:
        if at in found:
            raise ValueError("The sectors go round in a circle.")
        found[at], at = sectors[at], links[at]
    return b"".join(found.values())


def _has_all_records(stream: bytes) -> bool:
    """Whether each record leads to the next, through the opening part and every sheet."""
    at, depth, parts_left, subject = 0, 0, 1, 0
    while parts_left:
        kind, length = struct.unpack_from("<HH", stream, at)
        at += 4 + length
        subject = subject if kind == _CONTINUE else kind
        if depth and (not kind or (subject == _STRINGS and _HOLE in stream[at - length : at])):
            return False
        depth += (kind == _BEGIN) - (kind == _END)  # a chart is a part within a sheet
        parts_left += (kind == _SHEET) - (kind == _END and not depth)
    return True
