"""From ranked scores to a bound on each row's value, for one model or for the folds of CV+."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from sureset._base.inputs import Array, Floats, Ints
from sureset._base.parallel import kernel, over_rows
from sureset.conformal.ranks import Ranks

_STEPS_PER_FOLD = 60


@dataclass(frozen=True, eq=False)
class FoldRanks:
    """Scores, ranked within each stratum and fold. The last stratum is an unseen one."""

    ranks: Ranks
    folds: int

    @classmethod
    def of(cls, scores: Floats, strata: Ints, fold_of: Ints, shape: tuple[int, int]) -> Self:
        count, folds = shape
        return cls(Ranks.of(scores, strata * folds + fold_of, (count + 1) * folds), folds)

    @property
    def sizes(self) -> Ints:
        """The rows of each stratum."""
        return np.asarray(self.ranks.sizes.reshape(-1, self.folds).sum(axis=1))

    def bounds(
        self, start: Floats, scale: Floats, strata: Ints, rank: Ints, sign: int = 1
    ) -> Floats:
        """The `rank[stratum]`-th smallest of start + score x scale, over the stratum's scores.

        With the sign -1, it is that many from the top of start - score x scale. A score goes
        with its own fold's line of `start` and `scale`, as in CV+ (arXiv:1905.02928).
        """
        if self.folds == 1:
            limits = sign * self._limits(rank)[_once(strata)]
            with np.errstate(over="ignore"):
                return np.asarray(start + limits * _once(scale)).ravel()
        start, scale = np.atleast_2d(start), np.atleast_2d(scale)
        out, ordered, starts = np.empty(start.shape[1]), self.ranks.ordered, self.ranks.starts

        def work(first: int, stop: int) -> None:
            lines = (start[:, first:stop], scale[:, first:stop], strata[first:stop])
            _merged(*lines, ordered, starts, rank, sign, out[first:stop])

        over_rows(work, len(out), _STEPS_PER_FOLD * self.folds)
        return out

    def _limits(self, rank: Ints) -> Floats:
        """Each stratum's score of that rank. The latest are kept, as the level seldom changes."""
        asked, limits = self._latest[0]
        if asked is not rank:
            limits = np.where(rank < 1, -np.inf, self.ranks.at(np.maximum(rank, 1)))
            self._latest[0] = rank, limits
        return limits

    @cached_property
    def _latest(self) -> list[tuple[Ints | None, Floats]]:
        return [(None, np.empty(0))]

    def counts(self, scores: Floats, strata: Ints) -> tuple[Ints, Ints]:
        """How many of its stratum's scores are above and equal to a row's, fold against fold."""
        pools = strata * self.folds + np.arange(self.folds)[:, None]
        greater, equal = self.ranks.counts(np.ravel(scores), pools.ravel())
        return greater.reshape(pools.shape).sum(axis=0), equal.reshape(pools.shape).sum(axis=0)


def _once(values: Array) -> Array:
    """One value that is broadcast over all the rows need be worked on only once."""
    return values[:1] if values.strides == (0,) else values


@kernel
def _merged(
    start: Floats,
    scale: Floats,
    strata: Ints,
    ordered: Floats,
    starts: Ints,
    rank: Ints,
    sign: int,
    out: Floats,
) -> None:
    """Select from the folds' sorted runs without ever forming rows x calibration rows values.

    Each round drops, from the top of one run, a stretch that is surely above the answer.
    """
    folds = len(start)
    ends = np.empty(folds, np.int64)
    for row in range(len(out)):
        first = strata[row] * folds
        size, wanted = starts[first + folds] - starts[first], rank[strata[row]]
        if not 1 <= wanted <= size:
            out[row] = sign * (np.inf if wanted > size else -np.inf)
            continue
        for fold in range(folds):
            ends[fold] = starts[first + fold + 1]
        above = size - wanted
        while True:
            step, best, best_fold, best_at = max(1, above // folds), -np.inf, -1, 0
            for fold in range(folds):
                if ends[fold] > starts[first + fold]:
                    at = max(ends[fold] - step, starts[first + fold])
                    value = sign * start[fold, row] + ordered[at] * scale[fold, row]
                    if value >= best or best_fold < 0:
                        best, best_fold, best_at = value, fold, at
            if above == 0:
                out[row] = sign * best
                break
            above -= ends[best_fold] - best_at
            ends[best_fold] = best_at
