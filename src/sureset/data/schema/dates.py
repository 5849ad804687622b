"""Dates and times as people spell them, as days since 1970; and what recurs in them."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sureset._base.inputs import Floats
from sureset.data.schema.cells import blanked, matches, per_distinct

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY = r"(\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(\d{4}|\d\d)"
_CENTURY = r"((?:19|20)\d\d)"
_END = r"($|[ t,])"
_EITHER_WAY = rf"^(\d\d?)[/-](\d\d?)[/-]{_YEAR}{_END}"
# Each spelling, and how it is rewritten as year|month|day.
_SPELLINGS = (
    (r"^(\d{8}t\d\d)(\d\d)(\d\d)", r"\1:\2:\3"),
    (rf"^(\d{{4}})[/.-](\d\d?)[/.-](\d\d?){_END}", r"\1|\2|\3\4"),
    (rf"^((?:19|20)\d\d)(\d\d)(\d\d){_END}", r"\1|\2|\3\4"),
    (rf"^(\d\d?)\. ?(\d\d?)\. ?(\d{{4}}){_END}", r"\3|\2|\1\4"),
    (rf"^(\d\d)\.(\d\d)\.(\d\d){_END}", r"\3|\2|\1\4"),
    (rf"^{_WEEKDAY}{_DAY}[ /-]?([a-z]{{3,9}})\.?,?[ /-]?{_YEAR}{_END}", r"\3|\2|\1\4"),
    (rf"^{_WEEKDAY}([a-z]{{3,9}})\.?[ -]{_DAY},?[ -]{_YEAR}{_END}", r"\3|\1|\2\4"),
    (
        rf"^{_WEEKDAY}([a-z]{{3}}) +(\d\d?) ([\d:]+)( utc| gmt| [+-]\d{{4}})? (\d{{4}})$",
        r"\5|\1|\2 \3\4",
    ),
    # A month, a quarter or a week stands for its first day.
    (rf"^([a-z]{{3,9}})\.?,?[ /'-]{{1,2}}{_YEAR}$", r"\2|\1|1"),
    (rf"^{_CENTURY}(?:[/m-]|-m)(\d\d?)$", r"\1|\2|1"),
    (rf"^{_CENTURY}[ /-]([a-z]{{3,9}})$", r"\1|\2|1"),
    (rf"^(\d\d?)[/-]{_CENTURY}$", r"\2|\1|1"),
    (rf"^{_CENTURY}[ /-]?(q[1-4])$", r"\1|\2|1"),
    (rf"^(q[1-4])[ /-]?{_CENTURY}$", r"\2|\1|1"),
    (rf"^{_CENTURY}[ -]?w(0?[1-9]|[1-4]\d|5[0-3])$", r"\1|_week|\2"),
)
_CLOCK_SPELLINGS = (
    (r"^(\d\d)\.(\d\d)\.(\d\d)$", r"\1:\2:\3"),
    (r"^(\d+) ?m(?:in)?$", r"0h \1m"),
    (r"^(\d+) ?h$", r"\1:00"),
    (r"^(\d+) ?h ?(\d\d)(?: ?m(?:in)?)?$", r"\1:\2"),
    (r"^(\d+) ?h ?(\d) ?m(?:in)?$", r"\1:0\2"),
)
_CLOCK = (
    r"^(?P<hour>\d{1,3}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?"
    r"[ \x{a0}\x{202f}]?(?P<half>[ap]m)?$"
)
_PARTS = (
    r"^(?P<year>\d+)\|(?P<month>\w+)\|(?P<day>\d+)"
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hours>[01]\d):?(?P<zone_minutes>[0-5]\d)?)?)?$"
)
_MONTH_NUMBERS = {"sept": 9, "q1": 1, "q2": 4, "q3": 7, "q4": 10, "_week": 1} | {
    spelling: number
    for number, name in enumerate(_MONTHS, 1)
    for spelling in (name, name[:3], str(number), f"{number:02}")
}
_DAY_MICROSECONDS = 86_400_000_000
_YEAR_DAYS = 365.2425


def _around(turns: Floats) -> list[Floats]:
    """A point on a circle, so that the end of a cycle lies beside its start."""
    return [np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)]


def _hours(days: Floats) -> Floats:
    return np.round(days % 1 * 24, 6)


CYCLES: dict[str, Callable[[Floats], list[Floats]]] = {
    "hour": lambda days: [_hours(days), *_around(_hours(days) / 24)],
    "weekday": lambda days: [(np.floor(days) + 3) % 7],
    "season": lambda days: _around(np.floor(days) / _YEAR_DAYS),
}
"""The numbers that stand for each cycle of a date. Monday is weekday 0."""


def cycles_in(days: Floats) -> tuple[str, ...]:
    """The cycles that have come round in these dates. Any other would only stand for the trend."""
    days = days[~np.isnan(days)]
    span = np.ptp(days)
    recurs = {
        "hour": span >= 2 and np.ptp(_hours(days)) > 0,
        "weekday": span >= 14 and np.diff(np.unique(days)).min() < 7,
        "season": span >= 360,
    }
    return tuple(cycle for cycle in CYCLES if recurs[cycle])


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
    if matches(text[:50].drop_null(), r"\d{4}-\d\d-\d\d(?:[ T][\d:.]+)?").true_count:
        with suppress(pa.ArrowInvalid):
            if not matches(text, r".{10}[ T]\d\d").true_count:
                return days_since_1970(text.cast(pa.timestamp("us")))
    return per_distinct(text, lambda distinct: _parse_spelled(distinct, day_first))


def day_orders(text: pa.Array) -> set[bool]:
    """The values of `day_first` without which some cell could not be read."""
    distinct = text.unique()
    open_cells = distinct.filter(either_way(distinct))
    if not len(open_cells):
        return set()
    day, month = (_parse_spelled(open_cells, order).is_valid() for order in (True, False))
    needs = {True: pc.and_not(day, month), False: pc.and_not(month, day)}
    return {order for order, cells in needs.items() if cells.true_count}


def either_way(text: pa.Array) -> pa.Array:
    """Whether each cell is spelled in a way that puts the day first in some lands only."""
    return pc.match_substring_regex(text, _EITHER_WAY)


def are_compact(distinct: pa.Array) -> bool:
    """Whether there are several values, and all are dates such as 20240314."""
    return len(distinct) >= 5 and not any(
        matches(cells, r"(?:19|20)\d{6}").false_count or looks_like_date(cells).false_count
        for cells in (distinct[:5], distinct)
    )


def parse_clock(text: pa.Array) -> pa.Array:
    """Times of day, or lengths of time, as hours: null where they cannot be read.

    >>> parse_clock(pa.array(["6:30", "12:15 AM", "2h 45m", "13:00 pm"])).to_pylist()
    [6.5, 0.25, 2.75, None]
    """
    text = pc.ascii_lower(text)
    for pattern, rewritten in _CLOCK_SPELLINGS:
        text = pc.replace_substring_regex(text, pattern, rewritten)
    parts = pc.extract_regex(text, _CLOCK)
    *figures, half = (part.fill_null("") for part in parts.flatten())
    hour, minute, second = (
        np.asarray(pc.utf8_lpad(figure, 1, "0").cast(pa.float64())) for figure in figures
    )
    on_24_hours, is_late = (np.asarray(pc.equal(half, word)) for word in ("", "pm"))
    valid = np.asarray(parts.is_valid()) & (on_24_hours | (hour < 13))
    hour = np.where(on_24_hours, hour, hour % 12 + 12 * is_late)
    return pa.array(hour + minute / 60 + second / 3600, mask=~valid)


def looks_like_clock(text: pa.Array) -> pa.Array:
    """Whether each cell is a time. A bare 5m may be metres, so some cell must be plainer."""
    fits = parse_clock(text).is_valid()
    return pc.and_(fits, bool(matches(text.filter(fits), r"\d+\D+\d.*").true_count))


def looks_like_date(text: pa.Array) -> pa.Array:
    """Whether each cell is a date in either order."""
    return pc.or_(*(_parse_spelled(text, order).is_valid() for order in (True, False)))


def _parse_spelled(text: pa.Array, day_first: bool | None) -> pa.Array:
    if day_first is None and either_way(text).true_count:
        day, month = _parse_spelled(text, True), _parse_spelled(text, False)
        return blanked(pc.coalesce(day, month), pc.not_equal(day, month).fill_null(False))
    text = pc.replace_substring_regex(pc.ascii_lower(text), "[|_\u00a0\u202f]", " ")
    ordered = (_EITHER_WAY, r"\3|\2|\1\4" if day_first else r"\3|\1|\2\4")
    for pattern, rewritten in (*_SPELLINGS, ordered):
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
    is_week = equals("month", "_week")
    if is_week.any():  # week 1 is the one that holds January 4, and starts on a Monday
        fourth = months.astype("datetime64[D]").astype(np.int64) + 3
        monday = (fourth - (fourth + 3) % 7 + 7 * (day - 1)).astype("datetime64[D]")
        date, valid = np.where(is_week, monday, date), valid | is_week
    valid &= hour < np.where(on_24_hours, 24, 13)
    hour = np.where(on_24_hours, hour, hour % 12 + 12 * equals("half", "pm"))
    zone = (number("zone_hours") * 60 + number("zone_minutes")) * (1 - 2 * equals("sign", "-"))
    seconds = (hour * 60 + number("minute") - zone) * 60 + number("second")
    fraction = np.asarray(pc.utf8_rpad(field("fraction"), 6, "0").cast(pa.int64()))
    moments = date.astype(np.int64) * _DAY_MICROSECONDS + seconds * 1_000_000 + fraction
    return days_since_1970(pa.array(moments, pa.timestamp("us"), mask=~valid))
