"""A row's largest parts as one line of text, with the words that told in its prose."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from sureset._base.columns import Texts
from sureset._base.inputs import Floats, Ints
from sureset.data.schema.column import CLOCK, PROSE
from sureset.data.schema.schema import ParsedFeatures
from sureset.data.schema.text import MOST_CHARACTERS
from sureset.pipeline.explaining.mixing import moments_of
from sureset.pipeline.explaining.shapley import MOST_NAMED

_WORTH_NAMING = 0.02  # of the row's largest part
_CANDIDATES, _LONGEST_VALUE, _TEXTS_AT_ONCE = 12, 40, 200
# Anything between spaces and marks. \w would cut words at the vowel signs of Indian scripts.
_WORD = re.compile(r"[^\s!-/:-@\[-`{-~\u3001\u3002\uff0c\uff01\uff1f]+(?:['\u2019][a-z]+)?")

Pull = Callable[[Ints, list[str]], Floats]
"""How far the output goes in the direction of interest, when these rows have these texts."""


def largest(parts: Floats) -> Ints:
    """For each line of parts, the columns to name, largest first, and then -1."""
    sizes = np.abs(parts)
    order = np.argsort(-sizes, axis=1, kind="stable")[:, :MOST_NAMED]
    ranked = np.take_along_axis(sizes, order, axis=1)
    return np.where(ranked > _WORTH_NAMING * ranked[:, :1], order, -1)


def clause(rows: ParsedFeatures, row: int, at: int, part: float, words: list[str] | None) -> str:
    """Such as `age = 23 (+1.2)`, or `message has "lost", "card" (+4.1)`."""
    column, kind, cell = rows.schema.columns[at], rows.kinds[at], float(rows.values[row, at])
    size = f"({part:+,.{max(1 - math.floor(math.log10(abs(part))), 0)}f})"
    if words:
        return f"{column.name} has " + ", ".join(f'"{word}"' for word in words) + f" {size}"
    if math.isnan(cell) or (isinstance(kind, Texts) and cell < 0):
        return f"{column.name} is blank {size}"
    if column.kind == PROSE:
        return f"{column.name} as a whole {size}"
    if isinstance(kind, Texts):
        value = " ".join(kind[int(cell)].split())
        value = value if len(value) <= _LONGEST_VALUE else value[: _LONGEST_VALUE - 3] + "..."
    elif kind == "date":
        value = str(moments_of(np.array(cell + 1e-6))).replace("T", " ").removesuffix(" 00:00:00")
    elif column.kind == CLOCK:
        value = "{:02}:{:02}".format(*divmod(round(cell * 60), 60))
    else:
        value = f"{cell:.{15 if cell.is_integer() else 7}g} {''.join(column.units[:1])}".strip()
    return f"{column.name} = {value} {size}"


def telling_words(texts: Sequence[str], pull: Pull) -> list[list[str]]:
    """For each text, the words whose removal takes most from its pull.

    Trying every removal would take the square of a text's length, so only the words that pull
    hardest on their own are tried.
    """
    found: list[list[str]] = []
    for first in range(0, len(texts), _TEXTS_AT_ONCE):
        some = texts[first : first + _TEXTS_AT_ONCE]
        words = [
            list({word.casefold(): word for word in _WORD.findall(text[:MOST_CHARACTERS])}.values())
            for text in some
        ]
        candidates = [
            [own[at] for at in np.argsort(-alone, kind="stable")[:_CANDIDATES]]
            for own, alone in zip(words, _pulls(pull, first, words), strict=True)
        ]
        trials = [
            [text, *(_without(text, word) for word in own)]
            for text, own in zip(some, candidates, strict=True)
        ]
        for own, pulls in zip(candidates, _pulls(pull, first, trials), strict=True):
            losses = np.maximum(pulls[0] - pulls[1:], 0)
            found.append([own[at] for at in largest(losses[None])[0] if at >= 0])
    return found


def _pulls(pull: Pull, first: int, trials: list[list[str]]) -> list[Floats]:
    counts, texts = list(map(len, trials)), [text for own in trials for text in own]
    rows = np.repeat(first + np.arange(len(trials)), counts)
    return np.split(pull(rows, texts) if texts else np.empty(0), np.cumsum(counts)[:-1])


def _without(text: str, word: str) -> str:
    folded = word.casefold()
    return _WORD.sub(lambda match: "" if match[0].casefold() == folded else match[0], text)
