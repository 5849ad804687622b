"""Categories: which of a column's values a model keeps, and which texts stand for them."""

import hashlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from sureset._base.errors import InputError
from sureset._base.labels import essence, neutral

UNSEEN = -1
"""The code of a category that training never saw."""

EXACT, NEUTRAL, LOOSE = MATCHES = "exact", "neutral", "loose"
"""How a text finds its category: as it is, whichever program saved it, or however it was typed."""

E_MAIL = r"[^@\s]+@[^@\s]+\.[A-Za-z]{2,}"
MOST_CATEGORIES = 50_000
_FEW_SINGLES, _NOTABLE_SINGLES = 32, 0.02
# pandas reads these as blank, and a frame must mean the same as its file.
_MISSING = {"NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NULL", "null", "NaN", "nan", "None"}
_LARGEST_EXACT = 2.0**53
_CONCEALED = re.compile(r"digest( [0-9a-f]{16}){1,2}")
_E_MAIL = re.compile(r"[^@\s]@[^@\s]+\.[A-Za-z]{2}")


def grouped(counts: Iterable[tuple[str, int]], match: str) -> list[Counter[str]]:
    """The spellings of each category, with their counts."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for text, count in counts:
        if count and not _is_missing(text, match) and (key := _key(text, match)):
            groups[key][text if match == EXACT else neutral(text)] += count
    return list(groups.values())


def learn_categories(counts: Iterable[tuple[str, int]], match: str) -> tuple[str, ...]:
    """The categories to keep, the commonest first, each in its commonest spelling.

    Where many values occur only once, new ones will keep coming. Those values are not kept: they
    teach the model what a new one means, and may be names, which are not ours to copy.

    >>> learn_categories([("cook", 1), ("Nurse", 2), ("Cook", 2)], LOOSE)
    ('Cook', 'Nurse')
    """
    seen = {}
    for spellings in grouped(counts, match):
        usual = min(spellings.items(), key=_commonest_first)[0]
        seen[_key(usual, match) if _has_address(usual) else usual] = spellings.total()
    singles = sum(count == 1 for count in seen.values())
    if singles > max(_FEW_SINGLES, _NOTABLE_SINGLES * sum(seen.values())):
        seen = {text: count for text, count in seen.items() if count > 1}
    return tuple(text for text, _ in sorted(seen.items(), key=_commonest_first)[:MOST_CATEGORIES])


def concealed(category: str, match: str) -> str:
    """A category as a file holds it, since any may be a name: as digests that still find it.

    >>> concealed("Cook", LOOSE) == concealed("COOK.", LOOSE) != concealed("Nurse", LOOSE)
    True
    """
    if is_concealed(category):
        return category
    keys = [_key(category, match)]
    with suppress(ValueError):
        number = float({"true": "1", "false": "0"}.get(category.lower(), category))
        keys += [] if math.isnan(number) else [repr(number + 0)]
    return " ".join(["digest", *map(_digest, keys)])


def is_concealed(category: str) -> bool:
    return bool(_CONCEALED.fullmatch(category))


class CategoryCodes:
    """Finds the code of a category from its text, or from the number that a program made of it."""

    def __init__(self, name: str, categories: Sequence[str], match: str) -> None:
        self._name, self._categories, self._match = name, categories, match
        self._exact = {text: code for code, text in enumerate(categories)}
        self._met: dict[int, str] = {}

    def of_text(self, text: str) -> float:
        """The code, `UNSEEN`, or NaN for a cell that holds only padding."""
        if (code := self._exact.get(text)) is not None:
            return code
        key = _key(text, self._match)
        if not key or _is_missing(text, self._match):
            return math.nan
        code = self._by_key.get(_digest(key), UNSEEN)
        if code != UNSEEN and code not in self._met:
            self._met[code], self._exact[text] = text, code
        return code

    def spelling(self, code: int) -> str | None:
        """A category's text. That of a concealed one is known once some row has had it."""
        category = self._categories[code]
        return self._met.get(code) if is_concealed(category) else category

    @property
    def takes_numbers(self) -> bool:
        return bool(self._by_number) or not self._categories

    def of_number(self, number: float) -> float:
        if math.isnan(number):
            return number
        codes = self._by_number.get(_digest(repr(number + 0)), [UNSEEN])
        if len(codes) > 1 or abs(number) >= _LARGEST_EXACT:
            raise InputError(
                f"Column {self._name!r} held text in training, but holds numbers now, and "
                f"{number:g} could stand for more than one category. Read the column as text."
            )
        self._met.setdefault(codes[0], f"{number:.16g}")
        return codes[0]

    @cached_property
    def _by_key(self) -> dict[str, int]:
        return {digests[0]: code for code, digests in reversed(list(enumerate(self._digests)))}

    @cached_property
    def _by_number(self) -> dict[str, list[int]]:
        codes = defaultdict(list)
        for code, digests in enumerate(self._digests):
            for digest in digests[1:]:
                codes[digest].append(code)
        return dict(codes)

    @cached_property
    def _digests(self) -> list[list[str]]:
        return [concealed(category, self._match).split()[1:] for category in self._categories]


def _key(text: str, match: str) -> str:
    """What the spellings of one category share. An e-mail address is known only by its digest."""
    key = text if match == EXACT else essence(text) if match == LOOSE else neutral(text)
    return f"address {_digest(key)}" if _has_address(key) else key


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:16]


def _is_missing(text: str, match: str) -> bool:
    return match == LOOSE and text in _MISSING


def _has_address(text: str) -> bool:
    return "@" in text and bool(_E_MAIL.search(text))


def _commonest_first(pair: tuple[str, int]) -> tuple[int, str]:
    return -pair[1], pair[0]
