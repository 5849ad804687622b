"""Numbers as people spell them, with their units."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from sureset.data.schema.cells import (
    blanked,
    flat,
    matches,
    per_distinct,
    raw_bytes,
    without_missing,
)

_SPACES = " \u00a0\u2009\u202f"
_CURRENCY = rf"\p{{Sc}}[{_SPACES}]?|[{_SPACES}]?\p{{Sc}}"
_SYMBOLS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹", "rs": "₹"}
_EXPONENTS = {"k": "e3", "m": "e6", "mn": "e6", "b": "e9", "bn": "e9"}
_MONEY = (
    r"[A-Z]{0,3}\p{Sc}|Rs\.?|Rp\.?|kr\.?|zł|USD|EUR|GBP|JPY|INR|CNY|CHF|CAD|AUD|NZD|SEK|NOK|DKK|"
    "PLN|CZK|BRL|MXN|ZAR|SGD|HKD|AED|SAR|PKR|NGN|KES|TRY|RUB|KRW"
)
_MEASURE = (
    rf"^(?P<sign>[-+(\x{{2212}}]?)(?:(?P<before>{_MONEY})[{_SPACES}]?)?"
    rf"(?P<figure>[-+\x{{2212}}]?\.?\d(?:[\d.,'{_SPACES}]*\d)?-?|(?i:null|nan|n/?a|none|[?-]) )"
    rf"(?:[{_SPACES}]?(?P<after>(?:{_MONEY}|[\pL°])[\pL°²³/. ]{{0,11}}|[kc]?m[23]|ft2))?"
    r"(?P<close>\)?)$"
)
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
        if (values := parse_plain(plain)) is not None:
            return values
    return per_distinct(text, lambda distinct: _parse_spelled(_tidied(distinct), mark))


def parse_plain(text: pa.Array) -> pa.Array | None:
    """The quick way, for cells that are all missing or spelled as programs spell numbers."""
    for prepare in (flat, without_missing):
        # A cast that fails is slow, so a few cells go first.
        if _cast(prepare(text[:50])) is not None and (values := _cast(prepare(text))) is not None:
            return finite(values)
    return None


def parse_flags(text: pa.Array) -> pa.Array | None:
    """1 and 0, if the cells hold only true and false, which Python takes as numbers."""
    flags = pc.index_in(pc.ascii_lower(without_missing(text)), pa.array(["false", "true"]))
    return (
        flags.cast(pa.float64()) if flags.null_count == without_missing(text).null_count else None
    )


def as_float64(values: pa.Array) -> pa.Array:
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.string())  # Arrow's direct cast can be off in the last bit
    return values.cast(pa.float64(), safe=False)


def split_units(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell without its unit or currency, and that unit, which is "" where there is none.

    >>> figures, units = split_units(pa.array(["74 bhp", "null bhp", "-$1.2M", "1e3", "A4"]))
    >>> figures.to_pylist(), units.to_pylist()
    (['74', None, '-1.2e6', '1e3', 'A4'], ['bhp', 'bhp', '$', '', ''])
    """
    content = raw_bytes(text)
    if not ((content < ord("%")) | (content > ord("9"))).any():
        return text, pa.repeat("", len(text))
    parts = pc.extract_regex(text, _MEASURE)
    sign, before, figure, after, close = (part.fill_null("") for part in parts.flatten())
    size = pc.index_in(pc.ascii_lower(after), pa.array(list(_EXPONENTS)))
    exponent = blanked(pa.array(list(_EXPONENTS.values())).take(size), pc.equal(before, ""))
    units = pc.binary_join_element_wise(before, pc.if_else(exponent.is_valid(), "", after), "")
    figure = pc.utf8_rtrim(figure, " ")
    figures = pc.binary_join_element_wise(sign, figure, exponent.fill_null(""), close, "")
    return pc.if_else(pc.equal(units, ""), text, without_missing(figures)), units


def unit_key(unit: str) -> str:
    """What the spellings of one unit share.

    >>> [unit_key(unit) for unit in ("Years", "year", "Sq. Ft.", "EUR", "mW", "MW")]
    ['year', 'year', 'sqft', '€', 'mW', 'MW']
    """
    bare = unit.replace(".", "").replace(" ", "")
    if len(bare) <= 2 and set(bare) & set("mMbB"):  # milli or mega, bits or bytes
        return bare
    folded = bare.casefold()
    return _SYMBOLS.get(folded, folded.removesuffix("s") if len(folded) > 2 else folded)


def is_currency(unit: str) -> bool:
    return bool(matches(pa.array([unit]), _MONEY).true_count)


def in_units(text: pa.Array, units: Sequence[str]) -> tuple[pa.Array, pa.Array]:
    """The figures that are in the first unit or have none; and which cells are in no known unit."""
    encoded = text.dictionary_encode()
    figures, found = split_units(encoded.dictionary)
    ranks = {unit_key(unit): rank for rank, unit in enumerate(units)} | {"": 0}
    spellings = found.dictionary_encode()
    rank = pa.array(
        [ranks.get(unit_key(unit), -1) for unit in spellings.dictionary.to_pylist()], pa.int64()
    ).take(spellings.indices)
    foreign = pc.and_(pc.less(rank, 0), figures.is_valid())
    is_bare_unit = pc.is_in(figures, pa.array(units, pa.string()))
    figures = blanked(figures, pc.or_(pc.not_equal(rank, 0), is_bare_unit))
    return figures.take(encoded.indices), foreign.take(encoded.indices).fill_null(False)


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


def looks_finite(text: pa.Array) -> pa.Array:
    return pc.and_not(looks_numeric(text), matches(text, r".*[eE]\+?\d{3,}"))


def _cast(text: pa.Array) -> pa.Array | None:
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _tidied(text: pa.Array) -> pa.Array:
    if not pc.any(pc.match_substring_regex(text, r"[^\d.,+eE-]|-$")).as_py():
        return text
    is_wide = matches(text, r"[\x{ff0b}-\x{ff19}.,+-]+")  # as East Asian keyboards type them
    if is_wide.true_count:
        text = pc.if_else(is_wide, pc.utf8_normalize(text, "NFKC"), text)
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
