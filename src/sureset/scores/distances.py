"""Scores that read features, not probabilities: distances to the training rows of class y."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.errors import InputError, listing, require
from sureset._base.hashing import row_hashes
from sureset._base.inputs import (
    Array,
    Floats,
    Ints,
    as_floats,
    check_count,
    require_array,
    require_indices,
    require_same_length,
)
from sureset._base.labels import Label, factorize, positions
from sureset._base.parallel import thread_count
from sureset.scores.base import Score

if TYPE_CHECKING:
    from scipy.spatial import KDTree


@dataclass(frozen=True, eq=False)
class _Distance(Score):
    """Distances to labelled points. A class without points scores infinity."""

    points: Floats = field(repr=False)
    point_labels: Ints = field(repr=False)
    class_names: tuple[Label, ...] = field(repr=False)
    feature_names: tuple[str, ...] = field(repr=False)

    def __post_init__(self) -> None:
        require_array(self.points, "points", np.float64, (None, None))
        require(np.isfinite(self.points).all(), "points must be finite.")
        labels = range(-1, len(self.class_names))
        require_indices(self.point_labels, "point_labels", (len(self.points),), labels)

    @classmethod
    def _of_rows(cls, features: ArrayLike, y: ArrayLike) -> Self:
        points, feature_names = _read_features(features)
        labels, class_names = factorize(y, "y")
        require_same_length(len(points), "features", y=labels)
        require(len(points) > 0, "A distance score needs at least one reference row.")
        return cls(points, labels, class_names, feature_names, tuned_on=row_hashes(points))

    @property
    def reads_features(self) -> bool:
        return True

    def calibrated_on(
        self, proba: Array, labels: Ints, classes: Sequence[Label], features: object
    ) -> Self:
        columns = positions(self.class_names, classes)
        require(
            columns.max() >= 0,
            f"None of the reference labels ({listing(self.class_names)}) is among the classes "
            f"({listing(classes)}).",
        )
        point_labels = np.append(columns, -1)[self.point_labels]
        return replace(self, point_labels=point_labels, class_names=tuple(classes))

    def fingerprints(self, proba: Array, features: object) -> Array:
        return row_hashes(self._read(features))

    def _read(self, features: object) -> Floats:
        require(features is not None, f"{self!r} reads features: pass features= as well.")
        matrix, _ = _read_features(features, self.feature_names)
        require(
            matrix.shape[1] == self.points.shape[1],
            f"features has {matrix.shape[1]} columns but the reference rows have "
            f"{self.points.shape[1]}.",
        )
        return matrix

    @cached_property
    def _trees(self) -> list["KDTree"]:
        from scipy.spatial import KDTree

        labels = range(len(self.class_names))
        return [KDTree(self.points[self.point_labels == label]) for label in labels]

    def _mean_distances(self, proba: Array, features: object, nearest: int) -> Floats:
        matrix = self._read(features)
        require_same_length(len(proba), "proba", features=matrix)
        require(proba.shape[1] == len(self.class_names), "The classes differ from the reference's.")
        scores = np.full(proba.shape, np.inf)
        for label, tree in enumerate(self._trees):
            if tree.n and len(matrix):
                wanted = list(range(1, min(nearest, tree.n) + 1))
                scores[:, label] = tree.query(matrix, wanted, workers=thread_count())[0].mean(1)
        return scores


def _read_features(features: object, names: Sequence[str] = ()) -> tuple[Floats, tuple[str, ...]]:
    import narwhals.stable.v2 as nw

    table = nw.from_native(features, eager_only=True, pass_through=True)
    columns: tuple[str, ...] = ()
    if isinstance(table, nw.DataFrame):
        columns = tuple(map(str, table.columns))
        missing = [name for name in names if name not in columns]
        require(not missing, f"features has no column {listing(missing)}.")
        features = table[:, [columns.index(name) for name in names or columns]].to_numpy()
    matrix = np.atleast_2d(as_floats(features, "features"))
    require(matrix.ndim == 2, f"features must be rows by columns, not of shape {matrix.shape}.")
    unusable = ~(np.abs(matrix) <= np.finfo(np.float32).max)
    if unusable.any():
        raise InputError(
            f"features is missing or infinite in row {np.argwhere(unusable)[0, 0]} (counting "
            "from 0). Distances need finite numbers: fill in such values first."
        )
    # Rounded as probabilities are, so that a cast can't break ties.
    return matrix.astype(np.float32).astype(np.float64), columns


@dataclass(frozen=True, eq=False)
class KnnDistance(_Distance):
    """The mean Euclidean distance to the `k` nearest reference rows of class y.

    Make one with `fit`. Calibrating and predicting then take `features=`.

    Attributes
    ----------
    points : ndarray of shape (points, features)
        The reference rows, which a saved file also holds.
    k : int
        The number of neighbours.

    Examples
    --------
    >>> score = KnnDistance.fit([[0], [2], [9]], ["a", "a", "b"], k=2)
    >>> score([0.5, 0.5], features=[[3]])
    array([[2., 6.]])
    """

    k: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.k, "k")

    @classmethod
    def fit(cls, features: ArrayLike, y: ArrayLike, *, k: int = 5) -> Self:
        """Keep training rows as the reference.

        Parameters
        ----------
        features : array or data frame of shape (rows, features)
            Finite numbers, from rows that will not calibrate.
        y : array of shape (rows,)
            Their labels.
        k : int, default 5
            The number of neighbours. A smaller class uses all that it has.

        Returns
        -------
        KnnDistance
            The score, to pass as `nonconformity=`.
        """
        return replace(cls._of_rows(features, y), k=k)

    def compute(self, proba: Array, draws: Floats | None, features: object) -> Floats:
        return self._mean_distances(proba, features, self.k)


@dataclass(frozen=True, eq=False)
class EmbeddingDistance(_Distance):
    """The Euclidean distance to the mean embedding of class y, or of all rows.

    Make one with `fit`. Calibrating and predicting then take `features=`. Carreno et al. take the
    mean over the calibration rows, which would spoil the guarantee, so this takes training rows.

    Attributes
    ----------
    points : ndarray of shape (points, features)
        The mean that each class is measured from.

    Examples
    --------
    >>> rows, y = [[0], [2], [10]], ["a", "a", "b"]
    >>> EmbeddingDistance.fit(rows, y)([0.5, 0.5], features=[[3]])
    array([[2., 7.]])
    >>> EmbeddingDistance.fit(rows, y, single_mean=True)([0.5, 0.5], features=[[3]])
    array([[1., 1.]])
    """

    @classmethod
    def fit(cls, features: ArrayLike, y: ArrayLike, *, single_mean: bool = False) -> Self:
        """Take the means of training rows.

        Parameters
        ----------
        features : array or data frame of shape (rows, features)
            Finite numbers, from rows that will not calibrate.
        y : array of shape (rows,)
            Their labels.
        single_mean : bool, default False
            Use one mean for all classes, as the paper's formula does. The score then ignores y, so
            without `by_class` a set holds every label or none.

        Returns
        -------
        EmbeddingDistance
            The score, to pass as `nonconformity=`.
        """
        reference = cls._of_rows(features, y)
        points, labels = reference.points, reference.point_labels
        present = np.arange(len(reference.class_names))
        groups = (points if single_mean else points[labels == label] for label in present)
        means = np.array([group.mean(axis=0) for group in groups])
        return replace(reference, points=means, point_labels=present)

    def compute(self, proba: Array, draws: Floats | None, features: object) -> Floats:
        return self._mean_distances(proba, features, 1)
