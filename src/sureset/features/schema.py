"""The columns that a model was trained on, and reading a new batch in their terms."""

import datetime
import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sureset.errors import InputError, listing, require, suggestion
from sureset.inputs.arrays import Floats
from sureset.inputs.columns import Columns, Kind, as_columns, days_since_1970

UNSEEN = -1
"""The code of a category that training never saw."""

MOST_CATEGORIES = 50_000
_FEW_CATEGORIES = 32
LARGEST_VALUE = float(np.finfo(np.float32).max)
_LARGEST_EXACT = 2.0**53
_ISO_DATE = re.compile(r"[12]\d{3}-\d\d(-\d\d([T ].+)?)?")
_WORDS = {"": math.nan, "none": math.nan, "true": 1.0, "false": 0.0}
_HOLDS = {"number": "numbers", "date": "dates", "text": "text", "empty": "nothing"}


@dataclass(frozen=True, eq=False)
class Feature:
    """One training column. Categories run from the commonest to the rarest."""

    name: str
    kind: str
    categories: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require(
            isinstance(self.categories, tuple)
            and all(isinstance(text, str) for text in (self.name, self.kind, *self.categories))
            and self.kind in _HOLDS
            and (self.kind == "text" or not self.categories),
            "A column has an unknown kind.",
        )

    @classmethod
    def learn(cls, name: str, kind: Kind, cells: Floats, *, typed: bool) -> "Feature":
        """`typed` says that text is text; in an array it may be a number that NumPy spelled out."""
        if isinstance(kind, str):
            return cls(name, "empty" if np.isnan(cells).all() else kind)
        counts = np.bincount(cells.astype(np.intp) + 1, minlength=len(kind) + 1)[1:]
        seen = {text: count for text, count in zip(kind, counts.tolist(), strict=True) if count}
        if not seen:
            return cls(name, "empty")
        if all(_as_date(text) is not None for text in seen):
            return cls(name, "date")
        if not typed and all(_as_number(text) is not None for text in seen):
            return cls(name, "number")
        once = [text for text, count in seen.items() if count == 1]
        if len(once) > max(_FEW_CATEGORIES, counts.sum() / 2):
            # Names, ids or free text: nothing to learn from, and not ours to copy into a model.
            seen = {text: count for text, count in seen.items() if count > 1}
        ranked = sorted(seen, key=lambda text: (-seen[text], text))
        return cls(name, "text", tuple(ranked[:MOST_CATEGORIES]))

    def read(self, kind: Kind, cells: Floats) -> Floats:
        """A batch's column as this feature's numbers or category codes, with NaN for blanks."""
        if self.kind == "empty":
            return np.full(len(cells), np.nan)
        if isinstance(kind, tuple):
            if self.kind != "text":
                return self._parse(kind, cells, _as_date if self.kind == "date" else _as_number)
            codes = self._codes
            recoded = np.array([*[codes.get(text, UNSEEN) for text in kind], np.nan])
            return recoded[cells.astype(np.intp)]
        if kind == self.kind or np.isnan(cells).all():
            return cells
        if (self.kind, kind) == ("text", "number") and (self._codes_by_number or not self._codes):
            numbers, positions = np.unique(cells, return_inverse=True)
            return np.array([self._code_of(number) for number in numbers.tolist()])[positions]
        raise InputError(
            f"Column {self.name!r} held {_HOLDS[self.kind]} in training, but holds {_HOLDS[kind]} "
            "now. Give it the same type as in training."
        )

    def _parse(
        self,
        texts: tuple[str, ...],
        cells: Floats,
        parse: Callable[[str], float | None],
    ) -> Floats:
        codes = cells.astype(np.intp)
        parsed = [*map(parse, texts), math.nan]
        unreadable = np.array([value is None for value in parsed])[codes]
        if unreadable.any():
            row = int(unreadable.argmax())
            wanted = "a date such as 2024-12-31" if self.kind == "date" else "a number"
            raise InputError(
                f"Column {self.name!r} held {_HOLDS[self.kind]} in training, but row {row} holds "
                f"{texts[codes[row]][:80]!r}. Make it {wanted}, or leave it blank."
            )
        return np.array(parsed, dtype=np.float64)[codes]

    def _code_of(self, number: float) -> float:
        if math.isnan(number):
            return number
        codes = self._codes_by_number.get(number, [UNSEEN])
        if len(codes) > 1 or abs(number) >= _LARGEST_EXACT:
            raise InputError(
                f"Column {self.name!r} held text in training, but holds numbers now, and "
                f"{number:g} could stand for more than one category. Read the column as text."
            )
        return codes[0]

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {text: code for code, text in enumerate(self.categories)}

    @cached_property
    def _codes_by_number(self) -> dict[float, list[int]]:
        codes: dict[float, list[int]] = {}
        for code, text in enumerate(self.categories):
            number = _as_number(text)
            if number is not None and not math.isnan(number):
                codes.setdefault(number, []).append(code)
        return codes


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """The training columns. Without `named` they came from an array, and go by position."""

    features: tuple[Feature, ...]
    named: bool

    def __post_init__(self) -> None:
        require(
            isinstance(self.features, tuple)
            and self.features
            and all(isinstance(feature, Feature) for feature in self.features),
            "There is no list of columns.",
        )
        require(isinstance(self.named, bool), "named must be true or false.")
        _require_unique(self.names, self.names)

    @classmethod
    def learn(cls, X: Any) -> "FeatureSet":
        columns = as_columns(X)
        require(
            len(columns),
            f"X has 0 sample(s) (shape=(0, {columns.width})) while a minimum of 1 is required. "
            "Give some rows to train on.",
        )
        named = columns.names is not None
        names = columns.names or tuple(f"x{position}" for position in range(columns.width))
        parts = zip(names, columns.kinds, columns.values.T, strict=True)
        return cls(tuple(Feature.learn(*part, typed=named) for part in parts), named)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @cached_property
    def _kinds(self) -> tuple[str, ...]:
        return tuple(feature.kind for feature in self.features)

    def read(self, X: Any) -> Floats:
        """Rows by features: numbers, and category codes or `UNSEEN`. A blank is NaN."""
        columns = as_columns(X)
        sources = self._sources(columns)
        if columns.kinds == self._kinds and sources == range(columns.width):
            values = columns.values
        else:
            cells, kinds = columns.values.T, columns.kinds
            pairs = zip(self.features, sources, strict=True)
            values = np.array([feature.read(kinds[at], cells[at]) for feature, at in pairs]).T
        return np.require(values, requirements=("C", "W"))  # so each kernel compiles only once

    def _sources(self, columns: Columns) -> range | list[int]:
        """Where each feature stands among the batch's columns."""
        if not self.named or columns.names is None or columns.names == self.names:
            if columns.width != len(self.features):
                raise InputError(
                    f"X has {columns.width} features, but sureset is expecting "
                    f"{len(self.features)} features as input. Give the columns of the training "
                    "data, in the same order."
                )
            return range(columns.width)
        positions = {name: position for position, name in enumerate(columns.names)}
        if missing := [name for name in self.names if name not in positions]:
            spare = positions.keys() - self.names
            raise InputError(
                f"The data lacks {listing(missing)}, which the model was trained on."
                + (suggestion(missing[0], sorted(spare)) or " Add what is missing.")
            )
        if len(positions) < columns.width:
            _require_unique(self.names, columns.names)
        return [positions[name] for name in self.names]


def _require_unique(wanted: tuple[str, ...], names: tuple[str, ...]) -> None:
    counts = Counter(names)
    repeated = dict.fromkeys(name for name in wanted if counts[name] > 1)
    require(not repeated, f"More than one column is named {listing(repeated)}. Rename them.")


def _as_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return _WORDS.get(text.strip().lower())


def _as_date(text: str) -> float | None:
    """An ISO 8601 month, date or time as days since 1970."""
    if not (match := _ISO_DATE.fullmatch(text)):
        return None
    try:
        return days_since_1970(datetime.datetime.fromisoformat(text if match[1] else f"{text}-01"))
    except ValueError:
        return None
