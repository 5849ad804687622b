"""Labels, strata and groups: when two are the same, and their integer codes."""

import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sureset._base.errors import InputError, listing, require, suggestion, warn
from sureset._base.inputs import Array, Ints, frozen, on_host

if TYPE_CHECKING:
    import pyarrow as pa

# Includes the non-breaking, thin, zero-width and wide spaces that come with pasted text, and
# the NUL of fixed-width exports.
PADDING = "\0 \t\r\n\v\f\u00a0\u2007\u2009\u200b\u202f\u3000\ufeff"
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
        warn(f"In {where}, {', and '.join(taken[:3])}{', and so on' if taken[3:] else ''}.")
    return found


def _loose(label: str) -> str:
    return folded(essence(label))


Label = str | int | float | bool
MOST_CLASSES = 100_000
UNKNOWN_LABEL_ADVICE = (
    "If the model can't predict a label, train it again with that label, or give such rows a "
    "label that it has, such as 'other'. Leave them out only if new rows won't have that label."
)


def factorize(values: object, name: str) -> tuple[Ints, tuple[Label, ...]]:
    """Each value's position among the sorted distinct values, and those values.

    A Series counts by position, whatever its index.

    >>> factorize(["b", "a", "b"], "y")
    (array([1, 0, 1]), ('a', 'b'))
    """
    column = filled_column(values, name)
    if len(column) == 0:
        return np.empty(0, np.int64), ()
    encoded = column.dictionary_encode()
    distinct = [_plain_label(value) for value in encoded.dictionary.to_pylist()]
    order = sorted(range(len(distinct)), key=distinct.__getitem__)
    codes = np.argsort(order)[np.asarray(np.from_dlpack(encoded.indices), np.int32)]
    return codes, tuple(distinct[position] for position in order)


def filled_column(values: object, name: str) -> "pa.Array":
    """The values as an Arrow array of one plain type, with none missing."""
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        column = as_arrow(values, name)
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_nested(column.type):
            raise pa.ArrowTypeError(f"it holds {column.type}")
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(
            f"{name} must hold one value to a row, all text or all numbers ({error})."
        ) from None
    missing = pc.is_null(column, nan_is_null=True)
    if missing.true_count:
        raise InputError(
            f"{name} is missing in row {pc.index(missing, True).as_py()} (counting from 0). "
            "Fill it in, or leave such rows out."
        )
    return column


def as_arrow(values: object, name: str) -> "pa.Array":
    import pyarrow as pa

    if isinstance(values, pa.Array):
        return values
    import narwhals.stable.v2 as nw

    values = on_host(values)
    if _holds_ranges(values):
        ranges = np.asarray(values, dtype=object)
        return pa.array([str(cell) if cell == cell else None for cell in ranges], pa.string())
    native = nw.from_native(values, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(native, nw.DataFrame) and native.shape[1] == 1:
        native = native.get_column(native.columns[0])
    if isinstance(native, nw.Series):
        column = native.to_arrow()
        return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    # As objects, so that NumPy can't turn a list of 1, "1" and nan into three texts.
    array = np.asarray(values, dtype=None if hasattr(values, "__array__") else object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    require(
        array.ndim == 1,
        f"{name} must hold one value to a row, but its shape is {array.shape}. "
        "For one-hot rows, take argmax(axis=1); for a single row, use a list.",
    )
    return pa.array(array, from_pandas=True)


def _holds_ranges(values: Any) -> bool:
    """Whether these are pandas' intervals or periods, as `cut` gives. Their text is their label."""
    pandas = sys.modules.get("pandas")
    if pandas is None or getattr(values, "ndim", 0) != 1 or not len(values):
        return False
    first = values.iloc[0] if isinstance(values, pandas.Series) else values[0]
    return isinstance(first, pandas.Interval | pandas.Period)


def _plain_label(value: object) -> Label:
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, Label) else str(value)


def check_classes(classes: Any, *, fewest: int = 2) -> tuple[Label, ...]:
    """The classes as plain values, in the order given."""
    require(
        hasattr(classes, "__len__") and not isinstance(classes, str | set | frozenset),
        f"classes must be a list of labels in column order, not {classes!r}.",
    )
    names = tuple(map(_plain_label, classes.tolist() if hasattr(classes, "tolist") else classes))
    needed = "two classes are" if fewest > 1 else "one label is"
    require(len(names) >= fewest, f"At least {needed} needed, but there are {len(names)}.")
    require(len(names) <= MOST_CLASSES, f"At most {MOST_CLASSES:,} classes are supported.")
    if not len(set(names)) == len(set(map(str, names))) == len(names):
        raise InputError(f"The classes must all differ, but they are {listing(names, most=20)}.")
    return names


def require_labels(names: object, name: str) -> None:
    """Check stored labels."""
    is_sound = isinstance(names, tuple) and all(isinstance(label, Label) for label in names)
    require(is_sound, f"{name} must be a list of labels.")


def positions(values: Sequence[object], known: Sequence[Label], rows_of: str = "") -> Ints:
    """Where each value stands in `known`, or -1. A column named "1" matches the label 1.

    If the values are labels from the `rows_of` something, other spellings match, with a notice.
    """
    by_value: dict[object, int] = {name: position for position, name in enumerate(known)}
    found = np.array([by_value.get(value, -1) for value in values], dtype=np.int64)
    if len(others := np.flatnonzero(found < 0)):
        texts = [_as_text(values[at]) for at in others.tolist()], list(map(_as_text, known))
        found[others] = match_labels(*texts, rows_of) if rows_of else find_labels(*texts)
    return found


def _as_text(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def encode(values: object, known: Sequence[Label], name: str) -> tuple[Ints, list[Label]]:
    """Each value's position in `known`, or -1; and the distinct values that aren't there."""
    codes, distinct = factorize(values, name)
    found = positions(distinct, known, name)
    return found[codes], [value for value, at in zip(distinct, found, strict=True) if at < 0]


def labels_and_classes(y: object, classes: object, width: int) -> tuple[Ints, tuple[Label, ...]]:
    """The column of each true label, and the class of each of the `width` columns."""
    if classes is None:
        labels, names = factorize(y, "y")
        require(
            len(names) == width,
            f"There are {width} unnamed columns but y has {len(names):,} distinct labels "
            f"({listing(names)}). Pass classes= to say which column is which, "
            "such as classes=model.classes_.",
        )
        return labels, check_classes(names)
    names = check_classes(classes)
    require(len(names) == width, f"There are {len(names)} classes but {width} columns.")
    labels, unknown = encode(y, names, "y")
    if unknown:
        require(
            labels.max() >= 0 or not set(unknown) <= set(range(width)),
            f"y holds numbers, but the classes are {listing(names)}. If they are the columns' "
            f"numbers, pass classes=range({width}); or else spell y as the classes are.",
        )
        raise InputError(
            f"There is no column for the label {listing(unknown)}; the classes are "
            f"{listing(names)}.{suggestion(unknown[0], names)} " + UNKNOWN_LABEL_ADVICE
        )
    return labels, names


def label_array(names: Sequence[Label]) -> Array:
    """Labels as a read-only array that keeps their type."""
    is_numeric = len(set(map(type, names))) == 1 and not isinstance(names[0], str)
    return frozen(np.array(names, dtype=None if is_numeric else object))
