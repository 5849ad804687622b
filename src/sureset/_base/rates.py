"""Shares of rows with their uncertainty, also in groups or samples, and whether one has risen."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import DASH, percent
from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Floats, Ints

FALSE_ALARM_RATE = 0.01
"""How often a test of a promise that holds may say that it does not."""
TOO_FEW_LABELS = "too few labels"

# Whole groups fall into a bucket, so buckets are independent, and their counts add across chunks.
_BUCKETS = 251
_MOST_UNSEEN = 0.02

Counted = TypeVar("Counted")


class Count(Protocol):
    """What `counted` gives: an array of plain counts, or a `SampleCount`."""

    def __getitem__(self, at: Any, /) -> "Count": ...
    def __len__(self) -> int: ...
    def __sub__(self, other: Any, /) -> "Count": ...
    def __int__(self) -> int: ...
    def sum(self, axis: int | tuple[int, ...] | None = None) -> "Count": ...
    def reshape(self, first: int, second: int, /) -> "Count": ...


@dataclass(frozen=True)
class Rate:
    """A share of some rows, with a 95% interval.

    Attributes
    ----------
    value : float
        The share. It is NaN where there are no rows, or too few labels to tell.
    low, high : float
        The ends of the interval.
    rows : int
        How many rows were counted.

    Examples
    --------
    >>> print(Rate.of(5, 20))
    25.0% (8.7% to 49.1%)
    """

    value: float
    low: float
    high: float
    rows: int

    @classmethod
    def of(cls, count: Any, rows: Any) -> Self:
        """The share that `count` is of `rows`.

        Parameters
        ----------
        count, rows : int or SampleCount
            Plain counts get the exact (Clopper-Pearson) interval. Counts from a `Sample` are
            weighted, and their interval allows for the weights and for groups.

        Returns
        -------
        Rate
        """
        if not rows:
            return cls(math.nan, math.nan, math.nan, 0)
        hits, among = independent(count, rows)
        low = 1 - upper_bound(among - hits, among, 0.025)
        others, among = independent(rows - count, rows)
        high = upper_bound(among - others, among, 0.025)
        return cls(ratio(count, rows), float(low), float(high), int(rows))

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return self.described("no rows")

    def described(self, if_undefined: str) -> str:
        """The rate with its interval, or a dash with the reason that there is none.

        Parameters
        ----------
        if_undefined : str
            The reason to give where there are no rows.

        Returns
        -------
        str
        """
        if math.isnan(self.value):
            return f"{DASH} ({TOO_FEW_LABELS if self.rows else if_undefined})"
        return f"{percent(self.value)} ({percent(self.low)} to {percent(self.high)})"


def upper_bound(count: float | Array, rows: float | Array, risk: Any) -> Any:
    """The exact binomial bound that the true rate exceeds with probability at most `risk`."""
    from scipy.special import betaincinv

    if not isinstance(count, np.ndarray) and not isinstance(rows, np.ndarray) and count < rows:
        return betaincinv(count + 1, rows - count, 1 - risk)
    others = np.where(count >= rows, 1, rows - count)
    return np.where(count >= rows, 1.0, betaincinv(count + 1, others, 1 - risk))


def benjamini_hochberg(p_values: Floats, limit: float) -> Bools:
    """Which p-values to call discoveries, so that the expected share of false ones is `limit`.

    >>> benjamini_hochberg(np.array([0.01, 0.5, 0.06]), 0.1).tolist()
    [True, False, True]
    """
    ordered = np.sort(p_values)
    passing = ordered[ordered * len(ordered) <= limit * np.arange(1, len(ordered) + 1)]
    return np.asarray(p_values <= passing.max(initial=0))


def ratio(part: Count | ArrayLike, whole: Count | ArrayLike) -> float:
    return float(estimated(part) / estimated(whole)) if whole else math.nan


def ratios(parts: Count | ArrayLike, wholes: Count | ArrayLike) -> Floats:
    """As `ratio`, for arrays of counts."""
    totals = estimated(wholes)
    return np.where(totals > 0, estimated(parts) / np.maximum(totals, 1), np.nan)


@dataclass(frozen=True, eq=False)
class Counts:
    """Counts and sums that add across chunks, field by field. None adds to None."""

    def __add__(self, other: Self) -> Self:
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        return type(self)(*(None if mine is None else mine + theirs for mine, theirs in pairs))


@dataclass(frozen=True, eq=False)
class SampleCount(Counts):
    """A count of labelled rows, or an array of them, that remembers what each row stands for.

    The last two axes of `cells` are the layer and the bucket of groups. A layer is rows that had
    the same chance of a label: it has `rows` rows, and `labelled` of them have one. Indexing,
    `sum` and `-` work as on plain counts, `+` joins chunks, and `int` is the rows really counted.
    """

    cells: Array
    rows: Array
    labelled: Array

    def __getitem__(self, at: Any) -> Self:
        return replace(self, cells=self.cells[at])

    def __len__(self) -> int:
        return len(self.cells)

    def __sub__(self, other: Self) -> Self:
        return replace(self, cells=self.cells - other.cells)

    def __int__(self) -> int:
        return int(np.rint(self.cells.sum()))

    def __bool__(self) -> bool:
        return bool(self.cells.any())

    def sum(self, axis: int | tuple[int, ...] | None = None) -> Self:
        every = tuple(range(self.cells.ndim - 2))
        return replace(self, cells=self.cells.sum(axis=every if axis is None else axis))

    def reshape(self, *shape: int) -> Self:
        return replace(self, cells=self.cells.reshape(*shape, *self.cells.shape[-2:]))

    @property
    def weights(self) -> Array:
        """How many rows a labelled row of each layer stands for."""
        return np.asarray(self.rows / np.maximum(self.labelled, 1))


@dataclass(frozen=True, eq=False)
class Sample:
    """The labelled rows of a batch, with the layer and the bucket of each.

    Reviewed rows all get a label, and accepted rows only when they are audited. Within each of
    these two layers, the labelled rows are taken to be a random sample.

    >>> accepted = np.arange(1_100) < 1_000
    >>> sample = Sample.of((np.arange(1_100) % 50 == 0) | ~accepted, accepted)
    >>> by_layer = counted(sample.layers, 2, sample)
    >>> int(by_layer[1]), round(ratio(by_layer[1], by_layer.sum()), 3)
    (20, 0.909)
    """

    is_labelled: Bools
    """Which rows of the batch these are."""
    layers: Ints
    buckets: Ints | None
    rows: Ints
    """The rows of each layer, with or without a label."""

    @classmethod
    def of(
        cls, is_labelled: Bools, accepted: Bools | None = None, groups: Array | None = None
    ) -> Self:
        """Each argument has a value for every row of the batch. `groups` are 64-bit hashes."""
        layers = np.zeros(len(is_labelled), np.int64) + (0 if accepted is None else accepted)
        buckets = None if groups is None else (groups[is_labelled] % _BUCKETS).astype(np.int64)
        return cls(is_labelled, layers[is_labelled], buckets, np.bincount(layers, minlength=2))

    def holding(self, cells: Array) -> SampleCount:
        return SampleCount(cells, self.rows, np.bincount(self.layers, minlength=len(self.rows)))


def labelled(values: Any, sample: Sample | None) -> Any:
    """Of a value for each row of a batch, those of the rows with a label."""
    return (
        values
        if sample is None or len(sample.layers) == len(values)
        else values[sample.is_labelled]
    )


def counted(
    codes: Array, length: int, sample: Sample | None = None, values: Array | None = None
) -> Any:
    """How many rows have each code below `length`, or the sum of their `values`. -1 is no code.

    With a `sample`, the codes are those of its labelled rows, and the result is a `SampleCount`.
    """
    if sample is None:
        return np.bincount(codes + 1, values, length + 1)[1:]
    shape = (length + 1, len(sample.rows), 1 if sample.buckets is None else _BUCKETS)
    places = ((codes + 1) * shape[1] + sample.layers) * shape[2]
    places += 0 if sample.buckets is None else sample.buckets
    return sample.holding(np.bincount(places, values, math.prod(shape)).reshape(shape)[1:])


def counted_hits(
    codes: Array, is_hit: Bools, length: int, sample: Sample | None = None
) -> tuple[Any, Any]:
    """As `counted`, in one pass: the hits that have each code, and all the rows that do."""
    size, places = 2 * length + 2, np.multiply(codes, 2, dtype=np.int64)
    places += is_hit + np.uint8(2)
    flat = np.bincount(places, None, size) if sample is None else counted(places, size, sample)
    both = flat.reshape(-1, 2)[1:]
    return both[:, 1], both.sum(axis=1)


def with_accepted(counts: Any, rows: float) -> Any:
    """Any nest of counts, for a batch that had this many accepted rows before some were cut."""
    if isinstance(counts, SampleCount):
        return replace(counts, rows=np.array([counts.rows[0], round(rows)]))
    if type(counts) is dict:
        return {key: with_accepted(part, rows) for key, part in counts.items()}
    if isinstance(counts, np.ndarray) and counts.dtype == object:
        return np.array([with_accepted(part, rows) for part in counts], object)
    if isinstance(counts, Counts):
        return replace(counts, **with_accepted(vars(counts), rows))
    return counts


def seen(count: Count | ArrayLike) -> Any:
    """The rows that were really counted, as plain counts."""
    return count.cells.sum(axis=(-2, -1)) if isinstance(count, SampleCount) else count


def unweighted(count: Counted) -> Counted:
    """For a rate within one layer, such as the error of accepted rows. Groups still count."""
    return replace(count, rows=count.labelled) if isinstance(count, SampleCount) else count


def estimated(count: Count | ArrayLike) -> Any:
    """The count among all rows, labelled or not. NaN where a sizeable layer has no label."""
    if not isinstance(count, SampleCount):
        return count
    totals = count.cells.sum(axis=-1).astype(np.float64) @ count.weights
    is_blind = count.rows[count.labelled == 0].sum() > _MOST_UNSEEN * count.rows.sum()
    return totals * math.nan if is_blind else totals


def independent(count: Count | ArrayLike, rows: Any) -> tuple[Any, Any]:
    """The plain counts that are as good evidence that the rate `count` / `rows` is high.

    An exact binomial bound or test can take them in place of weighted or grouped counts. They
    have the same mean and variance, once one more row or group, as heavy as any, is added to
    those that are not hits. That row is the one which Clopper-Pearson adds, so with equal weights
    nothing changes; and an audit that finds no error does not pass for proof that there is none.
    """
    if not isinstance(count, SampleCount):
        return count, rows
    weights, buckets = rows.weights, rows.cells.shape[-1]
    if buckets == 1 and (rows.rows == rows.labelled).all():
        return seen(count), seen(rows)
    hits, every = weights @ count.cells, weights @ rows.cells
    total, heaviest = every.sum(axis=-1), weights.max()
    if buckets > 1:
        # The spread of the buckets' sizes gives the size of the group that a typical row is in.
        heaviest = np.maximum(heaviest, every.var(axis=-1) * buckets / np.maximum(total, 1))
    share = hits.sum(axis=-1) / (total + heaviest)
    squares, all_squares = (part.cells.sum(axis=-1) @ weights**2 for part in (count, rows))
    variance = (1 - share) ** 2 * squares + share**2 * (all_squares - squares)
    if buckets > 1:
        used = np.count_nonzero(every, axis=-1)
        between = ((hits - share[..., None] * every) ** 2).sum(axis=-1)
        variance = np.maximum(variance, between * used / np.maximum(used - 1, 1))
    variance += (share * heaviest) ** 2
    size = share * (1 - share) * (total + heaviest) ** 2 / np.where(share > 0, variance, 1)
    return share * size, np.where(share > 0, np.maximum(size - 1, share * size), seen(rows))


class Share(NamedTuple):
    """`hits` out of `total`."""

    hits: int
    total: int

    @property
    def value(self) -> float:
        return self.hits / max(self.total, 1)

    @property
    def rest(self) -> "Share":
        return Share(self.total - self.hits, self.total)


def chance_of_rise(before: Share, now: Share) -> float:
    """The one-sided p-value of Fisher's exact test that `now` is no larger a share than `before`.

    It is the hypergeometric chance that, of all the hits, at least this many fall in the batch.
    It also holds where a hit is a value beyond one of the training sample's order statistics.

    >>> round(chance_of_rise(Share(1, 4), Share(3, 4)), 4)
    0.2429
    """
    require(min(*before, *now, before.rest.hits, now.rest.hits) >= 0, "The counts are damaged.")
    hits = before.hits + now.hits
    first = (
        _log_choose(now.total, now.hits)
        + _log_choose(before.total, before.hits)
        - _log_choose(before.total + now.total, hits)
    )
    # Each further term moves one more hit from the training sample to the batch.
    moved = np.arange(min(before.hits, now.rest.hits), dtype=np.float64)
    ways_gained = (before.hits - moved) * (now.rest.hits - moved)
    ways_lost = (before.rest.hits + moved + 1) * (now.hits + moved + 1)
    others = first + np.cumsum(np.log(ways_gained / ways_lost))
    return math.exp(first) + float(np.exp(others).sum())


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
