"""When two texts are the same label, category or column name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence

from sureset.errors import warn

# Includes the non-breaking, thin, zero-width and wide spaces that come with pasted text.
PADDING = " \t\r\n\v\f\u00a0\u2007\u2009\u200b\u202f\u3000\ufeff"
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)[.,]00?")
_SPACING = re.compile(r"[\s_\u200b\ufeff]+|(?<=\w)-(?=[^\W\d])")


def neutral(text: str) -> str:
    """One spelling for values that differ only by the program that saved them.

    >>> [neutral(text) for text in ("TRUE", "False", "2.0", "2,00", "007", "1.000", " Yes")]
    ['true', 'false', '2', '2', '007', '1.000', 'Yes']
    """
    text = text.strip(PADDING)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\u00a0", " ")
    if text.lower() in ("true", "false"):
        return text.lower()
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def essence(text: str) -> str:
    """A value without case, extra spaces or a final stop. A lone letter keeps its case.

    >>> essence("Head  Cook."), essence("A"), essence(".")
    ('head cook', 'A', '.')
    """
    text = neutral(text)
    words = " ".join(unicodedata.normalize("NFKC", text).split()).removesuffix(".")
    return words.casefold() if len(words) > 1 else words or text


def folded(name: str) -> str:
    """What is left of a name without its case and spacing.

    >>> folded(" Loan  Amount") == folded("loan_amount") == folded("loan-amount")
    True
    >>> folded("-1") == folded("1")
    False
    """
    return _SPACING.sub("", unicodedata.normalize("NFKC", name).casefold())


def find_labels(values: Sequence[str], known: Sequence[str], *, loosely: bool = False) -> list[int]:
    """Where each value stands in `known`, or -1. A spelling that fits several fits none.

    >>> find_labels(["TRUE", "<=50K.", "good"], ["true", "<=50K", "Good", "GOOD"], loosely=True)
    [0, 1, -1]
    """
    exact = {label: at for at, label in enumerate(known)}
    found = [exact.get(value, -1) for value in values]
    keys: list[Callable[[str], str]] = [neutral, _loose] if loosely else [neutral]
    for key in keys:
        if -1 not in found:
            break
        alike = defaultdict(list)
        for at, label in enumerate(known):
            alike[key(label)].append(at)
        for position, value in enumerate(values):
            if found[position] < 0 and len(fits := alike[key(value)]) == 1:
                found[position] = fits[0]
    return found


def match_labels(values: Sequence[str], known: Sequence[str], where: str) -> list[int]:
    """`find_labels` for the labels of rows. It says so if one was matched only loosely."""
    found = find_labels(values, known, loosely=True)
    taken = [
        f"{value!r} is taken for {known[at]!r}"
        for value, at in sorted(zip(values, found, strict=True))
        if at >= 0 and neutral(value) != neutral(known[at])
    ]
    if taken:
        warn(f"In {where}, {', and '.join(taken[:3])}{', and so on' * (len(taken) > 3)}.")
    return found


def _loose(label: str) -> str:
    return folded(essence(label))
