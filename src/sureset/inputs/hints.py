"""The types that public signatures give to what users pass.

They describe objects by what they can do, so that no other library is imported for a type.
"""

from collections.abc import Iterable
from typing import Any, Literal, Protocol, TypeAlias

from numpy.typing import ArrayLike


class Shaped(Protocol):
    """A pandas, polars or Arrow table, or a sparse matrix."""

    @property
    def shape(self) -> tuple[int, ...]: ...


class Classifier(Protocol):
    """A model that gives class probabilities, as scikit-learn's do."""

    def predict_proba(self, *args: Any, **kwargs: Any) -> object: ...


class Regressor(Protocol):
    """A model that predicts numbers, as scikit-learn's do."""

    def predict(self, *args: Any, **kwargs: Any) -> object: ...


class Splitter(Protocol):
    """A scikit-learn splitter, such as `GroupKFold`."""

    def split(self, *args: Any, **kwargs: Any) -> Iterable[object]: ...


TableLike: TypeAlias = ArrayLike | Shaped | Iterable[object]
"""Rows: a data frame, an array, a sparse matrix, or a list of rows."""
Folds: TypeAlias = int | Splitter | Iterable[tuple[ArrayLike, ArrayLike]]
"""A number of folds, a splitter, or each fold's training rows and held-out rows."""

BuiltIn: TypeAlias = Literal["auto", "forest"]
ByClass: TypeAlias = bool | Literal["auto", "clustered"]
Method: TypeAlias = Literal["split", "cv", "oob"]
Objective: TypeAlias = Literal["size", "singletons"]

OtherKinds: TypeAlias = Any
"""In `Calibration | OtherKinds`, the rarer results that only the data or the settings can tell.

A type checker then checks the usual kind, and asks for no `isinstance` before each use of it.
"""
