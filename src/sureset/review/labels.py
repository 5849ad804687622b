"""What people typed, as places among the classes or as numbers."""

import math
from collections import Counter
from typing import Literal

import numpy as np

from sureset._base.errors import InputError, listing, require, suggestion
from sureset._base.inputs import Floats, Ints, on_host
from sureset._base.labels import PADDING, Label, essence


class _CantTell(str):
    """Even where "?" is a class, this very object means that a person can't tell."""

    __slots__ = ()


CANT_TELL: str = _CantTell("?")
NewLabels = Literal["add", "refuse", "blank"]


class LabelIndex:
    """Finds a class however it is spelled. A spelling that fits several classes fits none.

    >>> index = LabelIndex(("Spam", 1))
    >>> [index.find(label) for label in (" spam", "1.0", "ham")]
    [0, 1, None]
    """

    def __init__(self, classes: tuple[Label, ...]) -> None:
        self.classes: list[Label] = []
        self._exact: dict[Label, int] = {}
        self._loose: dict[str, int | None] = {}
        for label in classes:
            self.place(label, exactly=True)

    def find(self, label: Label) -> int | None:
        return self._exact[label] if label in self._exact else self._loose.get(essence(str(label)))

    def place(self, label: Label, *, exactly: bool = False) -> int:
        """Where a label stands, once it has been added if it is new."""
        at = self._exact.get(label) if exactly else self.find(label)
        if at is None:
            at, key = len(self.classes), essence(str(label))
            self._exact[label], self._loose[key] = at, None if key in self._loose else at
            self.classes.append(label)
        return at


def read_labels(column: object, index: LabelIndex | None, name: str, *, new: NewLabels) -> Floats:
    """Places in `index`, or without one numbers. A blank is NaN, and "can't tell" is infinity."""
    codes, distinct = _factorized(column, name)
    values = np.full(len(distinct), np.nan)
    # The commonest spelling comes first, and so names its class.
    for at in np.argsort(-np.bincount(codes, minlength=len(distinct)), kind="stable").tolist():
        values[at] = _read(distinct[at], index, name, new)
    return values[codes]


def _factorized(column: object, name: str) -> tuple[Ints, list[object]]:
    """Unlike a table's column, this may mix numbers, text and blanks."""
    column = on_host(column)
    cells = np.asarray(column, dtype=None if hasattr(column, "__array__") else object)
    cells = cells[:, 0] if cells.shape[1:] == (1,) else cells
    require(
        cells.ndim == 1, f"{name} must hold one value to a row, but its shape is {cells.shape}."
    )
    plain = cells.tolist()
    if cells.dtype.kind == "O":  # ... stands in for "can't tell", which equals any other "?"
        plain = [... if cell is CANT_TELL else cell for cell in plain]
    elif cells.dtype.kind == "f":
        plain = [None if cell != cell else cell for cell in plain]
    try:
        places = {cell: at for at, cell in enumerate(Counter(plain))}
    except TypeError:
        raise InputError(f"{name} must hold one label or number to a row.") from None
    return np.fromiter(map(places.__getitem__, plain), np.int64, len(plain)), list(places)


def _read(cell: object, index: LabelIndex | None, name: str, new: NewLabels) -> float:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if cell is ...:
        return math.inf
    if cell is None or type(cell).__name__ in ("NAType", "NaTType") or cell != cell:
        return math.nan
    label = cell if isinstance(cell, int | float) else str(cell).strip(PADDING)
    if label == "":
        return math.nan
    if index and (at := index.find(label)) is not None:
        return at
    if label == CANT_TELL:
        return math.inf
    if index is None:
        return _number(label, name)
    if new == "refuse":
        raise InputError(
            f"{label!r} in {name} is not one of the classes ({listing(index.classes)})."
            + suggestion(label, index.classes)
        )
    # A column of whole numbers with blanks in it comes as floats.
    is_whole = isinstance(label, float) and label.is_integer()
    return index.place(int(label) if is_whole else label) if new == "add" else math.nan


def _number(label: Label, name: str) -> float:
    try:
        number = float(label)
    except ValueError:
        number = math.nan
    require(math.isfinite(number), f'{label!r} in {name} is not a number. Give one, or "?".')
    return number
