"""The alarms that need labels: the error of accepted rows, and coverage."""

from collections.abc import Iterator

import numpy as np

from sureset.certification.policy import Policy
from sureset.conformal.pools import EVERYONE
from sureset.conformal.promise import Promise
from sureset.display import level
from sureset.errors import listing
from sureset.inputs.arrays import Array, Ints
from sureset.inputs.labels import Label
from sureset.monitoring.betting import Detectors
from sureset.monitoring.memory import ACCEPTED_AS, MISSED, STRATUM
from sureset.monitoring.status import COVERAGE, ERROR, AcceptedError, Alarm
from sureset.stats import Rate, upper_bound


class ErrorWatch:
    """Bets that accepted rows are wrong more often than certified.

    There is a detector for each class, and a last one for all together. Those that the policy
    makes no promise for have a limit of 1, so they only count.
    """

    def __init__(self, policy: Policy | None, risk: float) -> None:
        self._names = () if policy is None else policy.class_names
        self._accepted, limits = np.empty(0, np.int64), np.ones(len(self._names) + 1)
        if policy is not None:
            self._accepted = np.flatnonzero(np.isfinite(policy.thresholds))
            promised = self._accepted if policy.per_class else np.full(len(self._accepted), -1)
            limits[promised] = policy.max_errors[promised]
        self.detectors = Detectors(limits, risk)

    def observe(self, facts: Array, labels: Ints, rows_seen: Ints) -> None:
        given, everyone = facts[:, ACCEPTED_AS], len(self._names)
        if len(self._accepted):
            self.detectors.play(given, given != labels, rows_seen)
        if self.detectors.limits[everyone] < 1:
            self.detectors.play(np.where(given < 0, -1, everyone), given != labels, rows_seen)

    def by_predicted(self) -> dict[Label, AcceptedError]:
        return {self._names[at]: self._error(at) for at in self._accepted.tolist()}

    def together(self) -> AcceptedError | None:
        return self._error(-1) if self.detectors.limits[-1] < 1 else None

    def _error(self, at: int) -> AcceptedError:
        limit, seen = float(self.detectors.limits[at]), self.detectors.evidence
        error = Rate.of(seen.hits[at], seen.rounds[at])
        return AcceptedError(limit if limit < 1 else np.nan, error, bool(seen.raised_at[at]))

    def alarms(self) -> Iterator[Alarm]:
        raised_at = self.detectors.evidence.raised_at
        for at in np.flatnonzero(raised_at):
            name = self._names[at] if at < len(self._names) else None
            rows = "accepted rows" if name is None else f"rows accepted as {name!r}"
            finding = f"over {level(self.detectors.limits[at])} of the {rows} are wrong"
            yield Alarm(ERROR, int(raised_at[at]), finding, name)


class CoverageWatch:
    """Bets, for each pool, that sets miss more often than a sound calibration plausibly would."""

    def __init__(self, promise: Promise, risk: float, *, is_on: bool) -> None:
        pool_of, sizes, ranks = promise.pools.pool_of, promise.ranks.sizes, promise.pool_ranks
        is_promised = np.zeros(len(sizes), np.bool_)
        # A class that borrows the overall threshold has no promise of its own.
        has_promise = (promise.pools.sharing != EVERYONE) | (not promise.by_class)
        is_promised[pool_of[:-1][has_promise]] = is_on
        self._pools = np.flatnonzero(is_promised & (ranks <= sizes))
        detector_of = np.full(len(sizes), -1)
        detector_of[self._pools] = np.arange(len(self._pools))
        self._promise, self._detector_of = promise, detector_of[pool_of]
        # The miss rate is Beta(n + 1 - k, k) at worst. Smoothing can cost one more rank.
        above = (sizes - ranks)[self._pools] + promise.smooth
        limits = upper_bound(above, sizes[self._pools], risk / 2 / max(len(self._pools), 1))
        self.detectors = Detectors(limits, risk / 2)

    def observe(self, facts: Array, labels: Ints, rows_seen: Ints) -> None:
        if len(self._pools):
            detectors = self._detector_of[facts[:, STRATUM], labels]
            if self._promise.by_class:
                detectors[labels < 0] = -1
            self.detectors.play(detectors, facts[:, MISSED], rows_seen)

    def alarms(self) -> Iterator[Alarm]:
        promise, raised_at = self._promise, self.detectors.evidence.raised_at
        for at in np.flatnonzero(raised_at):
            strata, columns = np.nonzero(self._detector_of == at)
            names = [promise.class_names[column] for column in columns]
            finding = f"coverage is below {level(1 - promise.alpha)}"
            if promise.by_class:
                finding += f" for the class {listing(names)}"
            if promise.stratum_names:
                finding += f" in the stratum {promise.stratum_names[strata[0]]!r}"
            yield Alarm(COVERAGE, int(raised_at[at]), finding, None if names[1:] else names[0])
