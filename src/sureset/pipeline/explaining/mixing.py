"""Rows whose cells come partly from real rows and partly from the background.

A built-in model gets them parsed. The user's own gets them in the type of table that it was given.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pyarrow as pa

from sureset._base.columns import FeatureTable, Kind, Texts, as_columns
from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset.data.schema.column import CATEGORY, PROSE
from sureset.data.schema.schema import ParsedFeatures
from sureset.models.base import ModelInput
from sureset.pipeline.explaining.background import OTHER

if TYPE_CHECKING:
    import pandas as pd

_MICROSECONDS_A_DAY = 86_400e6


class Mixer(Protocol):
    """Made of some rows and a background."""

    def mixed(self, rows: Ints, starts: Ints, is_own: Bools) -> ModelInput:
        """For each of `rows`, its own cells where `is_own`, and elsewhere those of its start."""


def joined(rows: ParsedFeatures, background: FeatureTable) -> ParsedFeatures:
    """The rows and then the background, in which equal cells have equal numbers."""
    kinds: list[Kind] = []
    values = np.vstack([rows.values, background.values])
    for at, column in enumerate(rows.schema.columns):
        kind, cells = rows.column(at)
        usual, others = background.column(at)
        if isinstance(usual, Texts):
            known: dict[str, int] = {}
            texts = texts_of(kind, cells)
            if column.kind == CATEGORY:  # spelled as the background is, which may be in digests
                texts = [
                    column.categories[int(code)] if code >= 0 else text or OTHER * (code < 0)
                    for text, code in zip(texts, column.read(kind, cells).tolist(), strict=True)
                ]
            texts += texts_of(usual, others)
            values[:, at] = [known.setdefault(text, len(known)) if text else -1 for text in texts]
            usual = Texts(known)
        kinds.append(usual)
    return replace(rows, kinds=tuple(kinds), values=values)


def texts_of(kind: Kind, cells: Floats) -> list[str]:
    if not isinstance(kind, Texts):  # a column of blanks has no type
        return [""] * len(cells)
    return [kind[code] if code >= 0 else "" for code in cells.astype(np.int64).tolist()]


def moments_of(days: Floats) -> Array:
    return (days * _MICROSECONDS_A_DAY).astype("datetime64[us]").astype("datetime64[s]")


class ParsedMixer:
    def __init__(self, pool: ParsedFeatures, count: int) -> None:
        self._pool, self._count = pool, count

    def mixed(self, rows: Ints, starts: Ints, is_own: Bools) -> ModelInput:
        values = self._pool.values
        mixtures = np.where(is_own, values.take(rows, 0), values.take(self._count + starts, 0))
        return replace(self._pool, values=mixtures)


class OwnMixer:
    """`X` has the real rows, as the user gave them. Only its `places` are ever changed."""

    def __init__(
        self, X: Any, places: Sequence[int], background: FeatureTable, kinds: Sequence[str]
    ) -> None:
        self._given, self._places = X, {place: at for at, place in enumerate(places)}
        self._columns, self._count = _columns_of(X), len(X)
        for place, at in self._places.items():
            own, (kind, cells) = self._columns[place], background.column(at)
            if isinstance(kind, Texts):
                blank = "" if kinds[at] == PROSE else np.nan
                others = np.array([text or blank for text in texts_of(kind, cells)], object)
            else:
                others = moments_of(cells) if kind == "date" else cells
            self._columns[place] = _extended(own, others)

    def mixed(self, rows: Ints, starts: Ints, is_own: Bools) -> ModelInput:
        import pandas as pd

        sources, X = np.where(is_own, rows[:, None], self._count + starts[:, None]), self._given
        taken = [
            cells.take(sources[:, self._places[at]] if at in self._places else rows)
            for at, cells in enumerate(self._columns)
        ]
        frame = pd.concat([cells.reset_index(drop=True) for cells in taken], axis=1)
        rows_like_given: ModelInput = _in_form_of(X, frame)
        return rows_like_given


def _in_form_of(X: Any, frame: "pd.DataFrame") -> Any:
    if hasattr(X, "iloc"):
        return frame.set_axis(X.columns, axis=1) if X.ndim == 2 else frame.iloc[:, 0]
    if _is_arrow(X):
        table = pa.Table.from_pandas(frame, preserve_index=False)
        return table if isinstance(X, pa.Table) else type(X)(table)
    if is_texts(X):
        return frame.iloc[:, 0].tolist()
    return frame.to_numpy() if isinstance(X, np.ndarray) else frame.astype(object).values.tolist()


def is_texts(X: Any) -> bool:
    """Whether the rows are bare texts, as a pipeline that begins with a vectoriser takes."""
    is_flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    return is_flat and all(isinstance(text, str) for text in X)


def _is_arrow(X: object) -> bool:
    """Whether it is an Arrow or a polars table. A pandas column may be named "schema"."""
    return hasattr(type(X), "__arrow_c_stream__") and hasattr(type(X), "schema")


def _columns_of(X: Any) -> "list[pd.Series]":
    import pandas as pd

    if is_texts(X):
        return [pd.Series(list(X), name=getattr(X, "name", None))]
    return [
        cells for _, cells in (pa.table(X).to_pandas() if _is_arrow(X) else pd.DataFrame(X)).items()
    ]


def _extended(own: "pd.Series", others: Array) -> "pd.Series":
    """A column with the background's cells after its own, and of its own type where they fit."""
    import pandas as pd

    dtype, added = own.dtype, pd.Series(others, name=own.name)
    if isinstance(dtype, pd.CategoricalDtype):
        spelled = texts_of(
            *as_columns(pd.Series(dtype.categories, dtype=dtype).to_frame()).column(0)
        )
        added = added.astype(object).replace(dict(zip(spelled, dtype.categories, strict=True)))
        if len(new := added[added.notna() & ~added.isin(dtype.categories)].unique()):
            own = own.cat.add_categories(new.tolist())
        added = added.astype(own.dtype)
    elif others.dtype.kind == "M" and dtype.kind == "M":
        zone = getattr(dtype, "tz", None)
        added = (added.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else added).astype(dtype)
    elif others.dtype.kind == "M" and dtype.kind in "iuf":
        added = pd.to_numeric(added.dt.strftime("%Y%m%d"))
    elif others.dtype.kind == "M":
        is_text = own.map(type).eq(str).any()
        added = added.astype(str).where(added.notna()) if is_text else added.dt.date
    elif dtype.kind == "m":
        added = pd.to_timedelta(added, unit="D").astype(dtype)
    elif dtype.kind in "biu" and others.dtype.kind == "f":
        is_whole = added.mod(1).eq(0) | (added.isna() & (not isinstance(dtype, np.dtype)))
        own = own if is_whole.all() else own.astype(float)
        added = added.astype(own.dtype)
    elif (dtype.kind == "f") == (others.dtype.kind == "f"):
        added = added.astype(dtype)
    return pd.concat([own, added], ignore_index=True)
