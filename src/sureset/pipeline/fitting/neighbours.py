"""Finding near-copies, and rows that were made up between two others, from their neighbours.

Among independent rows, the number within a distance grows as a power of that distance. So a row's
outer neighbours say how many inner ones to expect, and a family of near-copies is a surplus.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset.certification.proposals import rows_by

OutcomeGap = Callable[[Ints, Ints], Floats]
"""How far the outcomes of some rows are from those of as many others."""

# These bound the work. Rows are searched in cells, so that time grows in step with the table.
_CELL_ROWS, _NEIGHBOURS, _WIDTH, _PARENTS, _SEARCHES = 2048, 256, 64, 32, 3
_PROBED_ROWS, _PROBED_SHARE = 768, 0.004
FEWEST_ROWS = 16
# Near-copies explain up to the first share of the outcome in public tables. From there up, the
# chance that is allowed to a link rises steadily to the second.
_HONESTLY_EXPLAINED, _LOOSEST = 0.52, 0.6


def chance_limit(chances: Floats, most: float = 0.5) -> float:
    """How likely a coincidence may be and still be taken for a copy, or -1 if none is.

    The more rows are found, the less proof each one needs, as in Benjamini and Hochberg's rule.
    Luck may explain a twentieth of them, and up to `most` where nearly every row has a twin.
    """
    ordered = np.sort(chances)
    found = np.arange(1, len(ordered) + 1) / len(ordered)
    allowed = found * (0.05 + (most - 0.05) * found**16)
    return float(allowed[ordered <= allowed].max(initial=-1))


def is_smaller(gaps: Floats, others: Floats) -> bool:
    """Whether paired gaps are smaller than the others, by three standard errors."""
    gains = others - gaps
    return bool(gains.sum() > 3 * np.sqrt(gains @ gains))


def standardised(values: Array) -> Array:
    """Columns of numbers with a mean of 0 and a spread of 1. A blank is at the mean."""
    sample = np.ma.masked_invalid(values[:: max(len(values) // 20_000, 1)])
    size = np.ma.abs(sample).max(axis=0)  # squares of huge cells would overflow
    mean, spread = (sample / size).mean(axis=0) * size, (sample / size).std(axis=0) * size
    with np.errstate(all="ignore"):
        scaled = ((values - mean.filled(0)) / spread.filled(0)).astype(np.float32)
    scaled[~(np.abs(scaled) < 1e6)] = 0
    return np.asarray(scaled)


def as_points(values: Array, is_category: Bools, weights: Floats) -> Array:
    """Rows as points, in which each column has its weight for a spread."""
    random, width = np.random.default_rng(0), values.shape[1]
    size = min(_WIDTH, width + _WIDTH * int(is_category.any()))
    axes = np.eye(width, size) if width <= size else random.normal(size=(width, size)) / size**0.5
    axes, used = (axes * weights[:, None]).astype(np.float32), weights > 0
    points = standardised(values[:, used & ~is_category]) @ axes[used & ~is_category]
    for at in np.flatnonzero(used & is_category):
        codes = values[:, at].astype(np.int64) + 1
        directions = np.random.default_rng(at).standard_normal((codes.max() + 1, size), np.float32)
        points += (directions * np.float32(weights[at] / size**0.5))[codes]
    return np.asarray(points)


@dataclass(frozen=True)
class Neighbours:
    """Some rows of a cell, with the places in it of the nearest others, and their distances."""

    cell: Ints
    places: Ints
    distances: Array

    @classmethod
    def among(cls, points: Array, cell: Ints, count: int, most: int | None = None) -> Self:
        """The `count` nearest to each of a cell's rows, or to each of its first `most`."""
        centred = points[cell] - points[cell].mean(axis=0, dtype=np.float64)
        lengths = np.square(centred).sum(axis=1)
        squares = -2 * centred[:most] @ centred.T
        squares += lengths
        squares += lengths[:most, None]
        keys = squares.astype(np.float32).clip(1e-12, 1e30)
        np.fill_diagonal(keys, np.inf)
        # A distance and its place in one integer sort several times faster than argsort does.
        packed = keys.view(np.int32) & -_CELL_ROWS | np.arange(len(cell), dtype=np.int32)
        packed.sort()
        packed = packed[:, : min(count, len(cell) - 1)]
        return cls(cell, packed & (_CELL_ROWS - 1), np.sqrt((packed & -_CELL_ROWS).view("f4")))

    @property
    def rows(self) -> Ints:
        return self.cell[: len(self.places)]

    def at(self, rows: Ints | slice, ranks: Ints | int) -> Ints:
        return np.asarray(self.cell[self.places[rows, ranks]])

    @cached_property
    def outer(self) -> Ints:
        """For each rank that a near-copy may have, the rank that it is compared with."""
        count = self.distances.shape[1]
        return np.asarray(np.minimum(2 * np.arange(count // 2) + 15, count - 1))

    @cached_property
    def chances(self) -> Floats:
        """For each inner neighbour, the rows expected so near, as a share of those that are."""
        logs, inner = np.log(self.distances), np.arange(len(self.outer))
        typical = np.median(logs, axis=0)
        start = np.minimum(self.outer, len(inner) - 1)
        dimension = np.log(2) / np.maximum(typical[2 * start + 1] - typical[start], 0.01)
        shrinking = np.exp((logs[:, inner] - logs[:, self.outer]) * dimension)
        return np.asarray(shrinking * (self.outer + 1) / (inner + 1))

    def family_sizes(self, limit: float, room: Ints) -> Ints:
        """How many of each row's neighbours are its near-copies: those before the widest gap."""
        is_near = self.chances <= limit
        ranks = np.arange(1, is_near.shape[1] + 1)
        gaps = np.diff(np.log(self.distances[:, : len(ranks) + 1])) * ranks
        sizes = np.where(is_near, gaps, -1).argmax(axis=1) + 1
        return np.where(is_near.any(axis=1) & (sizes <= room[self.rows]), sizes, 0)


def probes(points: Array, count: int = _NEIGHBOURS) -> list[Neighbours]:
    """The neighbours of a sample of the rows."""
    wanted = max(_PROBED_ROWS, _PROBED_SHARE * len(points))
    cells = list(cells_of(points, np.random.default_rng(0), most=int(wanted // 128)))
    count, each = min(count, len(points) // 2), int(wanted / len(cells))
    return [Neighbours.among(points, cell, count, each) for cell in cells]


def near_copies(
    points: Array,
    sample: list[Neighbours],
    shuffled: Callable[[], list[Neighbours]],
    gap: OutcomeGap,
    room: Ints,
) -> tuple[Ints, Ints] | None:
    """Pairs of near-copies, unless they tell no more of each other's outcome than others do.

    `shuffled` gives a `sample` of independent points with the same columns, since categories and
    skewed numbers bunch rows too. `room` is the most near-copies that each row can have.
    """
    chances = np.sort(_least_chances(sample))

    def gaps(limit: float) -> tuple[Floats, Floats]:
        """From each row with near-copies to its nearest, and to a row well beyond them."""
        twins, others = [], []
        for found in sample:
            sizes = found.family_sizes(limit, room)
            at = np.flatnonzero(sizes)
            twins.append(gap(found.rows[at], found.at(at, 0)))
            others.append(gap(found.rows[at], found.at(at, found.outer[sizes[at] - 1])))
        return np.concatenate(twins), np.concatenate(others)

    # Loose families overlap, and show only where they explain nearly all of the outcome.
    twins, others = gaps(_LOOSEST)
    usual = gap(*np.random.default_rng(0).integers(len(points), size=(2, _CELL_ROWS))).mean()
    gains = (others - twins) / max(usual, 1e-9)
    explained = (gains.sum() - np.sqrt(gains @ gains)) / len(chances)
    if explained <= _HONESTLY_EXPLAINED and not is_smaller(*gaps(chance_limit(chances))):
        return None
    by_luck = np.sort(_least_chances(shuffled()))
    checked = np.maximum(chances, by_luck.searchsorted(chances, "right") / len(by_luck))
    tight = chances[checked <= chance_limit(checked)].max(initial=-1)
    tight = tight if is_smaller(*gaps(tight)) else -1
    explained -= max(np.mean(by_luck <= _LOOSEST) - _LOOSEST, 0)
    limit = max(tight, min(6 * (explained - _HONESTLY_EXPLAINED), _LOOSEST))
    if limit < 0:
        return None
    pairs = []
    for cell in _searched(points):
        found = Neighbours.among(points, cell, min(_NEIGHBOURS, len(points) // 2))
        sizes = found.family_sizes(limit, room)
        reach = np.where(sizes > 0, found.distances[np.arange(len(cell)), sizes - 1], 0)
        at = np.flatnonzero(sizes)
        for third in range(4):
            ranks = (sizes[at] - 1) * third // 3
            rows, twin = cell[at], found.at(at, ranks)
            # One stray row must not join two families.
            is_mutual = (ranks == 0) | (
                found.distances[at, ranks] <= reach[found.places[at, ranks]]
            )
            is_alike = (found.chances[at, ranks] <= tight) | (gap(rows, twin) < usual / 2)
            pairs.append((rows[is_mutual & is_alike], twin[is_mutual & is_alike]))
    first, second = map(np.concatenate, zip(*pairs, strict=True))
    return first, second


def interpolated(numbers: Array, steps: Floats, labels: Ints) -> Bools:
    """The rows that lie on the line between two others of their class, as SMOTE's do.

    `steps` are the columns' precisions. No oversampler adds to every class, so the class with
    the fewest such rows shows how often they come about honestly.
    """
    is_made, points = np.zeros(len(labels), np.bool_), standardised(numbers)
    classes = [rows for rows in rows_by(labels, labels.max() + 1) if len(rows) >= FEWEST_ROWS]
    # An oversampler may have looked for neighbours before the columns were scaled, or after.
    spreads = np.ptp(numbers, axis=0)
    spaces = (points, points * (spreads / spreads.max()).astype(np.float32))

    def chances(rows: Ints, space: Array, cell: Ints, most: int | None = None) -> Floats:
        found = Neighbours.among(space, cell, _PARENTS, most)
        return _chances_between(numbers, points, steps, rows[found.rows], rows[cell[found.places]])

    each, sampled = max(_PROBED_ROWS // 8 // max(len(classes), 1), 8), []
    for rows in classes:
        views = [space[rows] for space in spaces]
        cells = [next(cells_of(view, np.random.default_rng(0), most=1)) for view in views]
        sampled.append([chances(rows, *both, each) for both in zip(views, cells, strict=True)])
    by_luck = min((np.mean(np.less(found, 0.05)) for found in sampled), default=0)
    for rows, found in zip(classes, sampled, strict=True):
        limit = chance_limit(np.maximum(np.ravel(found), by_luck))
        if np.count_nonzero(np.maximum(found, by_luck) <= limit) > 1:
            for view in (space[rows] for space in spaces):
                for cell in _searched(view):
                    is_made[rows[cell]] |= chances(rows, view, cell) <= limit
    return is_made


def _chances_between(
    numbers: Array, points: Array, steps: Floats, rows: Ints, nearest: Ints
) -> Floats:
    """The chance that luck puts each row as exactly between two of its nearest, or else 1."""
    count = nearest.shape[1]
    rays = points[nearest] - points[rows, None]
    rays /= np.maximum(np.linalg.norm(rays, axis=2, keepdims=True), 1e-12)
    pairs = (rays @ rays.transpose(0, 2, 1)).reshape(len(rows), -1).argmin(axis=1)
    start, end = (numbers[nearest[np.arange(len(rows)), at]] for at in np.divmod(pairs, count))
    line, offset = (end - start) / steps, (numbers[rows] - start) / steps
    along = (line * offset).sum(axis=1) / np.maximum(np.square(line).sum(axis=1), 1)
    is_on = (np.abs(offset - along[:, None] * line) <= 2).all(axis=1) & (along > 0) & (along < 1)
    # One column only says where on the line the row is. Each of the others could have missed.
    shorter = np.abs(line) * np.minimum(along, 1 - along).clip(0)[:, None]
    misses = np.sort(4 / np.maximum(shorter, 4), axis=1)[:, 1:].prod(axis=1)
    return np.where(is_on, np.minimum(misses * count**2 / 2, 1), 1)


def _least_chances(sample: list[Neighbours]) -> Floats:
    return np.concatenate([found.chances.min(axis=1) for found in sample])


def _searched(points: Array) -> Iterator[Ints]:
    """Cells that hold every row. A wall may part a family, but hardly in every search."""
    for seed in range(_SEARCHES if len(points) > _CELL_ROWS else 1):
        yield from cells_of(points, np.random.default_rng(seed))


def cells_of(points: Array, random: np.random.Generator, most: float = np.inf) -> Iterator[Ints]:
    """Halve the rows along the line between two of them, down to cells, and give about `most`."""
    parts = [(np.arange(len(points)), most)]
    while parts:
        rows, wanted = parts.pop()
        if len(rows) <= _CELL_ROWS:
            yield random.permutation(rows)
            continue
        first, second = points[random.choice(rows, 2, replace=False)]
        order = np.argpartition(points[rows] @ (first - second), len(rows) // 2)
        halves = np.array_split(rows[order], 2)[: 2 if wanted > 1 else 1]
        parts += [(half, wanted / 2) for half in halves]
