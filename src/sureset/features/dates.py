"""Dates as people spell them, as days since 1970."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sureset.features.cells import blanked, matches, per_distinct

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY = r"(\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(\d{4}|\d\d)"
_END = r"($|[ t,])"
_EITHER_WAY = rf"^(\d\d?)[/-](\d\d?)[/-]{_YEAR}{_END}"
# Each spelling, and how it is rewritten as year|month|day.
_SPELLINGS = (
    (rf"^(\d{{4}})[/.-](\d\d?)[/.-](\d\d?){_END}", r"\1|\2|\3\4"),
    (rf"^((?:19|20)\d\d)(\d\d)(\d\d){_END}", r"\1|\2|\3\4"),
    (rf"^(\d\d?)\. ?(\d\d?)\. ?(\d{{4}}){_END}", r"\3|\2|\1\4"),
    (rf"^(\d\d)\.(\d\d)\.(\d\d){_END}", r"\3|\2|\1\4"),
    (rf"^{_WEEKDAY}{_DAY}[ /-]?([a-z]{{3,9}})\.?,?[ /-]?{_YEAR}{_END}", r"\3|\2|\1\4"),
    (rf"^{_WEEKDAY}([a-z]{{3,9}})\.?[ -]{_DAY},?[ -]{_YEAR}{_END}", r"\3|\1|\2\4"),
)
_PARTS = (
    r"^(?P<year>\d+)\|(?P<month>\w+)\|(?P<day>\d+)"
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hours>[01]\d):?(?P<zone_minutes>[0-5]\d)?)?)?$"
)
_MONTH_NUMBERS = {"sept": 9} | {
    spelling: number
    for number, name in enumerate(_MONTHS, 1)
    for spelling in (name, name[:3], str(number), f"{number:02}")
}
_DAY_MICROSECONDS = 86_400_000_000


def days_since_1970(moments: pa.Array) -> pa.Array:
    """Arrow dates or timestamps as float64. Times with a zone count in UTC."""
    exact = moments.cast(pa.timestamp("us", getattr(moments.type, "tz", None)), safe=False)
    return pc.divide(exact.cast(pa.int64()).cast(pa.float64(), safe=False), _DAY_MICROSECONDS)


def parse_dates(text: pa.Array, day_first: bool | None) -> pa.Array:
    """Trimmed text as days since 1970: null where it cannot be read.

    Without `day_first`, only what reads one way is read.

    >>> cells = pa.array(["1970-01-02 12:00", "3 Jan 1970", "13/01/1970", "02/01/1970"])
    >>> parse_dates(cells, None).to_pylist(), parse_dates(cells, False).to_pylist()
    ([1.5, 2.0, 12.0, None], [1.5, 2.0, None, 31.0])
    """
    if matches(text[:50].drop_null(), r"\d{4}-\d\d-\d\d[ T][\d:.]+").true_count:
        with suppress(pa.ArrowInvalid):
            if not matches(text, r".{10}[ T]\d\d").true_count:
                return days_since_1970(text.cast(pa.timestamp("us")))
    return per_distinct(text, lambda distinct: _parse_spelled(distinct, day_first))


def day_orders(text: pa.Array) -> set[bool]:
    """The values of `day_first` without which some cell could not be read."""
    distinct = text.unique()
    open_cells = distinct.filter(pc.match_substring_regex(distinct, _EITHER_WAY))
    day, month = (_parse_spelled(open_cells, order).is_valid() for order in (True, False))
    needs = {True: pc.and_not(day, month), False: pc.and_not(month, day)}
    return {order for order, cells in needs.items() if cells.true_count}


def looks_like_date(text: pa.Array) -> pa.Array:
    """Whether each cell is a date in either order."""
    return pc.or_(*(_parse_spelled(text, order).is_valid() for order in (True, False)))


def _parse_spelled(text: pa.Array, day_first: bool | None) -> pa.Array:
    if day_first is None:
        day, month = _parse_spelled(text, True), _parse_spelled(text, False)
        return blanked(pc.coalesce(day, month), pc.not_equal(day, month).fill_null(False))
    text = pc.replace_substring_regex(pc.ascii_lower(text), "[|\u00a0\u202f]", " ")
    either_way = (_EITHER_WAY, r"\3|\2|\1\4" if day_first else r"\3|\1|\2\4")
    for pattern, rewritten in (*_SPELLINGS, either_way):
        text = pc.replace_substring_regex(text, pattern, rewritten)
    parts = pc.extract_regex(text, _PARTS)

    def field(name: str) -> pa.Array:
        return pc.struct_field(parts, name).fill_null("")

    def number(name: str) -> NDArray[np.int64]:
        return np.asarray(pc.utf8_lpad(field(name), 1, "0").cast(pa.int64()))

    def equals(name: str, value: str) -> NDArray[np.bool_]:
        return np.asarray(pc.equal(field(name), value))

    spelling = pc.index_in(field("month"), pa.array(list(_MONTH_NUMBERS)))
    month = np.asarray(pa.array(list(_MONTH_NUMBERS.values())).take(spelling).fill_null(0))
    year, day, hour = number("year"), number("day"), number("hour")
    short_year = np.asarray(pc.binary_length(field("year"))) == 2
    year = year + short_year * np.where(year < 69, 2000, 1900)  # the pivot of POSIX strptime
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    date = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    on_24_hours = equals("half", "")
    valid = (month > 0) & (date.astype("datetime64[M]") == months)
    valid &= hour < np.where(on_24_hours, 24, 13)
    hour = np.where(on_24_hours, hour, hour % 12 + 12 * equals("half", "pm"))
    zone = (number("zone_hours") * 60 + number("zone_minutes")) * (1 - 2 * equals("sign", "-"))
    seconds = (hour * 60 + number("minute") - zone) * 60 + number("second")
    fraction = np.asarray(pc.utf8_rpad(field("fraction"), 6, "0").cast(pa.int64()))
    moments = date.astype(np.int64) * _DAY_MICROSECONDS + seconds * 1_000_000 + fraction
    return days_since_1970(pa.array(moments, pa.timestamp("us"), mask=~valid))
