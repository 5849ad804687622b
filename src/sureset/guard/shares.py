"""Whether something is commoner in a batch than the noise of both samples can explain."""

import math
from typing import NamedTuple

import numpy as np

from sureset._base.errors import require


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
