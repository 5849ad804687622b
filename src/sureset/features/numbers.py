"""Numbers as people spell them."""

import pyarrow as pa
import pyarrow.compute as pc

from sureset.features.cells import blanked, flat, matches, per_distinct, raw_bytes, without_missing

_SPACES = " \u00a0\u2009\u202f"
_CURRENCY = f"[$€£¥₹][{_SPACES}]?|[{_SPACES}]?[$€£¥₹]"
_AMBIGUOUS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}%?"
_REWRITES = (
    (_CURRENCY, ""),
    ("[\u2212\u2013]", "-"),
    (f"[{_SPACES}]%", "%"),
    (r"^\((.+)\)$|^([\d.,].*)-$", r"-\1\2"),
)


def _pattern(mark: str) -> str:
    point, other = (r"\.", ",") if mark == "." else (",", r"\.")
    groups = [rf"[1-9]\d{{0,2}}(?:{gap}\d{{3}})+" for gap in (other, f"[{_SPACES}'\u2019]")]
    if mark == ".":
        groups.append(r"[1-9]\d?(?:,\d\d)+,\d{3}")  # lakhs and crores
    return rf"[-+]?(?:(?:\d+|{'|'.join(groups)})(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+|%)?"


_PATTERNS = {mark: _pattern(mark) for mark in ".,"}


def parse_numbers(text: pa.Array, mark: str | None) -> pa.Array:
    """Trimmed text as float64: null where it is missing or cannot be read.

    `mark` is the decimal mark. Without one, only what reads one way is read.

    >>> cells = pa.array(["1.234,5", "(12)", "7 %", "n/a", "1,234"])
    >>> parse_numbers(cells, ",").to_pylist()
    [1234.5, -12.0, 0.07, None, 1.234]
    >>> parse_numbers(cells, None).to_pylist()
    [1234.5, -12.0, 0.07, None, None]
    """
    if mark == "." or not (raw_bytes(text) == ord(".")).any():
        plain = pc.replace_substring(text, ",", ".") if mark == "," else text
        for prepare in (flat, without_missing):
            # A cast that fails is slow, so a few cells go first.
            if _cast(prepare(plain[:50])) is not None:
                values = _cast(prepare(plain))
                if values is not None:
                    return finite(values)
    return per_distinct(text, lambda distinct: _parse_spelled(_tidied(distinct), mark))


def finite(values: pa.Array) -> pa.Array:
    good = pc.is_finite(values)
    return values if not good.false_count else blanked(values, pc.invert(good))


def decimal_marks(text: pa.Array) -> set[str]:
    """The decimal marks without which some cell could not be read.

    >>> decimal_marks(pa.array(["1,234", "7"])), decimal_marks(pa.array(["1,234", "0,5"]))
    (set(), {','})
    """
    content = raw_bytes(text)
    if not ((content == ord(",")) | (content == ord("."))).any():
        return set()
    tidy = _tidied(text.unique())
    point, comma = (matches(tidy, _PATTERNS[mark]) for mark in ".,")
    needs = {".": pc.and_not(point, comma), ",": pc.and_not(comma, point)}
    return {mark for mark, cells in needs.items() if cells.true_count}


def looks_numeric(text: pa.Array) -> pa.Array:
    """Whether each cell is a number under either decimal mark."""
    return matches(_tidied(text), "|".join(_PATTERNS.values()))


def _cast(text: pa.Array) -> pa.Array | None:
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _tidied(text: pa.Array) -> pa.Array:
    if not pc.any(pc.match_substring_regex(text, r"[^\d.,+eE-]|-$")).as_py():
        return text
    for pattern, replacement in _REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _parse_spelled(tidy: pa.Array, mark: str | None) -> pa.Array:
    if mark is None:
        either = pc.coalesce(_parse_spelled(tidy, "."), _parse_spelled(tidy, ","))
        return blanked(either, matches(tidy, _AMBIGUOUS))
    valid = blanked(tidy, pc.invert(matches(tidy, _PATTERNS[mark])))
    bare = pc.replace_substring_regex(valid, rf"[^\d{mark}eE%+-]", "")
    # As an exponent, a percentage rounds exactly as its decimal spelling does.
    plain = pc.replace_substring(pc.replace_substring(bare, ",", "."), "%", "e-2")
    return finite(plain.cast(pa.float64()))
