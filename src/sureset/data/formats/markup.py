"""What a workbook's XML says and fastexcel does not: sizes, formats, formulas and merged cells."""

import io
import math
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from sureset._base.errors import listing, require
from sureset.data.formats import limits
from sureset.data.formats.xls import require_whole

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^<>]*?\br=["\']([A-Za-z]{1,9})(\d{1,12})[^<>]*[^/<>]>')
_SHARED_CELL = re.compile(rb't=["\']s["\'][^<>]*>\s*<(?:\w+:)?v>(\d{1,12})')
_SHARED_END = re.compile(rb"</(?:\w+:)?si>")
_REFERENCE = rb"([A-Za-z]{1,3})(\d{1,9})"
_MERGED = re.compile(rb'mergeCell\s+ref=["\']' + _REFERENCE + rb":" + _REFERENCE)
_FORMULA_CELL = re.compile(
    rb'<(?:\w+:)?c\s(?P<before>[^<>]*?)\br=["\']' + _REFERENCE + rb"(?P<after>[^<>]*)>\s*"
    rb"<(?:\w+:)?f\b[^<>]*>(?:[^<]*</(?:\w+:)?f>)?\s*(?:<(?:\w+:)?v>(?P<result>[^<]*))?"
)
_ERROR_TYPE = re.compile(rb'(<(?:\w+:)?c\s[^<>]*?\bt=["\'])e(?=["\'])')
_TYPE = re.compile(rb'\st=["\'](\w+)["\']')
_BUILT_IN_FORMATS = {str(number): "h:mm" for number in (18, 19, 20, 21, 45, 46, 47)}
_FIRST_DATE = 10_000  # in 1927: a larger number shown as a time is a date and a time
_FORMAT_PART = re.compile(r'"([^"]*)"|\\(.)|\[([^]]*)\]|_.|(.)')
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


@dataclass
class Markup:
    """Facts about one sheet, by column. Rows and columns count from 0."""

    merged: dict[int, list[range]] = field(default_factory=lambda: defaultdict(list))
    uncalculated: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))


def read_markup(data: bytes, name: str) -> tuple[bytes, dict[str, Markup]]:
    """The workbook as fastexcel should see it, and each sheet's markup. An xls file has no XML.

    In xlsx, error cells, times and zero-padded codes are rewritten as the text that they show.
    """
    if not data.startswith(b"PK"):
        require_whole(data, name)
        return data, {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        _check_size(archive, name)
        parts = archive.namelist()
        if "content.xml" in parts:
            return data, dict(_ods_markup(archive, name))
        require(
            any(part.startswith("xl/") for part in parts),
            f"{name} is a zip archive of {listing(parts, most=3)}, and not a workbook. Unpack it.",
        )
        if "xl/workbook.xml" not in parts:  # the binary xlsb
            return data, {}
        formats, markups, rewritten = _shown_formats(archive), {}, {}
        is_stale = bool(
            re.search(rb'fullCalcOnLoad=["\'](1|true)', archive.read("xl/workbook.xml"))
        )
        for title, part in _sheet_parts(archive):
            xml = archive.read(part)
            markups[title] = _xlsx_markup(xml, is_stale)
            if (shown := _as_shown(xml, formats)) != xml:
                rewritten[part] = shown
        if not rewritten:
            return data, markups
        with zipfile.ZipFile(copy := io.BytesIO(), "w") as repacked:
            for part in dict.fromkeys(parts):
                repacked.writestr(part, rewritten.pop(part, b"") or archive.read(part))
        return copy.getvalue(), markups


def clock(seconds: float) -> str:
    """A time of day or a duration.

    >>> clock(30_600), clock(108_000.25)
    ('08:30:00', '30:00:00.250')
    """
    minutes, milliseconds = divmod(round(abs(seconds) * 1000), 60_000)
    sign = "-" if seconds < 0 else ""
    text = f"{sign}{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
    return text.removesuffix(".000")


def _elements(archive: zipfile.ZipFile, part: str, path: str) -> list[ElementTree.Element]:
    is_there = part in archive.namelist()
    return ElementTree.fromstring(archive.read(part)).findall(path) if is_there else []


def _sheet_parts(archive: zipfile.ZipFile) -> Iterator[tuple[str, str]]:
    links = _elements(archive, "xl/_rels/workbook.xml.rels", "*")
    targets = {link.get("Id"): posixpath.join("/xl", link.get("Target", "")) for link in links}
    parts = {part.lower(): part for part in archive.namelist()}
    for sheet in _elements(archive, "xl/workbook.xml", "{*}sheets/*"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        if part := parts.get(posixpath.normpath(targets.get(link, ""))[1:].lower()):
            yield sheet.get("name", ""), part


def _xlsx_markup(xml: bytes, is_stale: bool) -> Markup:
    """`is_stale` says that the workbook asks to be recalculated, as a script's does."""
    markup, zeros, calculated = Markup(), defaultdict(list), set()
    for letters, first, _, last in _MERGED.findall(xml):
        markup.merged[_column_number(letters) - 1].append(range(int(first) - 1, int(last)))
    for cell in _FORMULA_CELL.finditer(xml) if b"f>" in xml else ():
        column, row = _column_number(cell[2]) - 1, int(cell[3]) - 1
        if cell["result"] == b"0":
            zeros[column].append(row)
        elif cell["result"] or _TYPE.findall(b" " + cell["before"] + cell["after"]) == [b"str"]:
            calculated.add(column)
        else:
            markup.uncalculated[column].append(row)
    # openpyxl stores no result. XlsxWriter stores 0 for every result that it was not given.
    for column in zeros.keys() - calculated if is_stale else ():
        markup.uncalculated[column] = sorted(markup.uncalculated[column] + zeros[column])
    return markup


def _shown_formats(archive: zipfile.ZipFile) -> dict[bytes, Callable[[float], str | None]]:
    """The styles whose cells mean something other than the number that they store."""
    custom = _elements(archive, "xl/styles.xml", "{*}numFmts/*")
    codes = _BUILT_IN_FORMATS | {e.get("numFmtId", ""): e.get("formatCode", "") for e in custom}
    shown = {number: _speller(code) for number, code in codes.items()}
    styles = _elements(archive, "xl/styles.xml", "{*}cellXfs/*")
    spellers = (shown.get(style.get("numFmtId", "")) for style in styles)
    return {b"%d" % style: spell for style, spell in enumerate(spellers) if spell}


def _speller(code: str) -> Callable[[float], str | None] | None:
    r"""How to spell a number under a format, if that is a time or a code with leading zeros.

    >>> _speller(r'"No. "000\-00')(501), _speller("[h]:mm")(1.25), _speller("0.00")
    ('No. 005-01', '30:00:00', None)
    """
    parts = _FORMAT_PART.findall(code.partition(";")[0])
    signs = "".join(sign or re.sub(r"(?i).*[^hms].*", "", unit) for *_, unit, sign in parts).lower()
    if re.fullmatch(r"[hms][hms:.0 /ap]*", signs) and re.search("[hs]", signs):
        return lambda days: clock(days * 86_400) if days < _FIRST_DATE else None
    if signs.count("0") < 2 or not re.fullmatch(r"[-0 ()+/]*", signs):
        return None
    pattern = [None if sign == "0" else text + single + sign for text, single, _, sign in parts]
    return partial(_padded, pattern)


def _padded(pattern: list[str | None], number: float) -> str | None:
    if number < 0 or number % 1:
        return None
    places = pattern.count(None)
    digits = f"{number:0{places}.0f}"
    filling = iter([digits[: 1 - places], *digits[1 - places :]])
    return "".join(next(filling) if part is None else part for part in pattern)


def _as_shown(xml: bytes, formats: dict[bytes, Callable[[float], str | None]]) -> bytes:
    def as_text(cell: re.Match[bytes]) -> bytes:
        start, number = cell["start"], float(cell["number"])
        is_number = _TYPE.findall(start) in ([], [b"n"]) and math.isfinite(number)
        if not is_number or (text := formats[cell["style"]](number)) is None:
            return cell[0]
        return _TYPE.sub(b"", start) + b' t="str"' + cell["middle"] + escape(text).encode()

    if b't="e"' in xml or b"t='e'" in xml:
        # fastexcel blanks the errors that it knows, and gives up on a sheet with any other.
        xml = _ERROR_TYPE.sub(rb"\1str", xml)
    if not formats:
        return xml
    styled = (
        rb'(?P<start><(?:\w+:)?c\s[^<>]*?\bs=["\'](?P<style>%b)["\'][^<>/]*)'
        rb"(?P<middle>>\s*(?:<(?:\w+:)?f\b[^<>]*>(?:[^<]*</(?:\w+:)?f>)?\s*)?<(?:\w+:)?v>)"
        rb"(?P<number>-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)(?=<)"
    )
    return re.sub(styled % b"|".join(formats), as_text, xml)


def _ods_markup(archive: zipfile.ZipFile, name: str) -> Iterator[tuple[str, Markup]]:
    """In ods a cell or a row is placed by counting those before it, and may stand for many."""
    markup, row, width = Markup(), 0, 0
    with archive.open("content.xml") as stream:
        for _, element in ElementTree.iterparse(stream):
            if element.tag == _ODS + "table":
                yield element.get(_ODS + "name", ""), markup
                markup, row, width = Markup(), 0, 0
            elif element.tag == _ODS + "table-row":
                column, height = 0, row + _count(element, "number-rows-repeated")
                for cell in element:
                    after = column + _count(cell, "number-columns-repeated")
                    if (spanned := _count(cell, "number-rows-spanned")) > 1:
                        markup.merged[column].append(range(row, row + spanned))
                    if any(key.endswith("value-type") for key in cell.attrib):
                        width = max(width, after)
                        _check_span(height, width, name)
                    elif _ODS + "formula" in cell.attrib and not len(cell):
                        markup.uncalculated[column].append(row)
                    column = after
                row = height
                element.clear()


def _count(element: ElementTree.Element, attribute: str) -> int:
    text = element.get(_ODS + attribute, "")
    return int(text) if text.isdecimal() else 1


def _check_span(height: int, width: int, name: str) -> None:
    require(
        width * height <= limits.MOST_WORKBOOK_CELLS,
        f"A sheet of {name} spans {height:,} rows by {width:,} columns, and the limit is "
        f"{limits.MOST_WORKBOOK_CELLS:,} cells. Clear any stray cell far from the table, or save "
        "the sheet as CSV.",
    )


def _check_size(archive: zipfile.ZipFile, name: str) -> None:
    """Refuse what would not fit in memory.

    The reader fills the whole rectangle up to the furthest cell and copies a shared string into
    every cell that uses it, so a tiny file can ask for any amount.
    """
    too_large = (
        f"{name} unpacks to more than the limit of {limits.MOST_WORKBOOK_BYTES // 10**6} MB "
        "for a workbook. Save the sheet as CSV."
    )
    parts = archive.infolist()
    require(sum(part.file_size for part in parts) <= limits.MOST_WORKBOOK_BYTES, too_large)
    parts.sort(key=lambda part: "sharedstrings" not in part.filename.lower())
    shared_sizes: list[int] = []
    copied = 0
    for part in parts:
        width = height = 0
        for xml in _whole_tags(archive, part):
            shared_sizes += map(len, _SHARED_END.split(xml)[:-1])
            used = map(int, _SHARED_CELL.findall(xml))
            copied += sum(shared_sizes[index] for index in used if index < len(shared_sizes))
            if cells := _FILLED_CELL.findall(xml):
                letters, rows = map(set, zip(*cells, strict=True))
                width = max(width, *map(_column_number, letters))
                height = max(height, *map(int, rows))
            require(copied <= limits.MOST_WORKBOOK_BYTES, too_large)
            _check_span(height, width, name)


def _whole_tags(archive: zipfile.ZipFile, part: zipfile.ZipInfo) -> Iterator[bytes]:
    """A part of the workbook in pieces that end with a whole cell or shared string."""
    rest = b""
    with archive.open(part) as stream:
        while block := stream.read(limits.LONGEST_CELL):
            xml = rest + block
            end = max(xml.rfind(tag) + len(tag) for tag in (b"c>", b"si>"))
            yield xml[:end]
            rest = xml[end:][-limits.LONGEST_ROW :]


def _column_number(letters: bytes) -> int:
    """
    >>> _column_number(b"A"), _column_number(b"XFD")
    (1, 16384)
    """
    return sum((letter % 32) * 26**power for power, letter in enumerate(reversed(letters)))
