"""Whether the served model may still decide: its feed, its class mix and its promises."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sureset._base.errors import InputError
from sureset.data.formats.ledger import BROKEN_FEED
from sureset.monitoring.monitor import Monitor
from sureset.monitoring.status import DRIFT
from sureset.pipeline.recent import RecentRows
from sureset.web.ledger import Cells, Ledger
from sureset.web.served import ServedModel

FAILED_PROMISE, CLASS_MIX, STRANGE_ROWS = "failed promise", "class mix", "strange rows"
HOLDS = (BROKEN_FEED, FAILED_PROMISE, CLASS_MIX, STRANGE_ROWS)
RECENT_ROWS = 1_000
_LATEST_ROWS, _LABELS_REMEMBERED = 100, 50_000


@dataclass(frozen=True)
class Hold:
    """Why rows that the rule would accept go to review, and how that ends."""

    kind: str
    why: str
    ends: str


class Watch:
    """All that it knows comes from the ledger, so a restart loses nothing."""

    def __init__(self, model: ServedModel, ledger: Ledger) -> None:
        self._model, self._ledger, self._id = model, ledger, model.predictor.id
        self.recent = RecentRows(model.predictor)
        self.alarm = ledger.alarm(self._id)
        self.monitor = self._new_monitor()

    def _new_monitor(self) -> Monitor | None:
        predictor, task = self._model.predictor, self._model.job.task
        if task.is_weighted:  # its calibration rows are not meant to be like the new ones
            return None
        return Monitor(predictor.calibration, policy=predictor.policy, alpha=task.alpha)

    def recall(self, rows: Sequence[Cells]) -> None:
        """Take in the ledger's latest rows, which may not be fit for this model."""
        job = self._model.job
        for part in filter(None, (rows[:-_LATEST_ROWS], rows[-_LATEST_ROWS:])):
            self.recent.judged(job.predictor.answer(job.read(self._model.chunk(part)), job.request))

    def recall_outcomes(self) -> None:
        self.take_outcomes(self._ledger.labelled(_LABELS_REMEMBERED))

    def take_outcomes(self, rows: Sequence[int]) -> None:
        """Show the monitor those of these rows' outcomes that are a fair sample, in order."""
        if self.monitor is None:
            return
        failure = self._failure()
        for part in self._ledger.evidence(self._id, set(rows)):
            try:
                self._show(self.monitor, part)
            except InputError:  # clients may spell numbers in ways that no one table can hold
                for row, cells in part.items():
                    self._show(self.monitor, {row: cells})
            before, failure = failure, self._failure()
            # Only corrected labels lift an alarm. One from before a restart is not theirs to lift.
            if (failure and not self.alarm) or (before and not failure):
                self.alarm = failure
                self._ledger.set_alarm(self._id, failure, max(part) if failure else None)

    def _show(self, monitor: Monitor, rows: dict[int, Cells]) -> None:
        model, job = self._model, self._model.job
        chunk = model.chunk(list(rows.values()), (*model.kinds, *model.targets))
        batch = job.read(chunk)
        output = job.predictor.ask(batch.X)
        batch = job.predictor.gated(batch, output)
        monitor._update(
            output,
            replace(batch.context, ids=np.array(list(rows))),
            job.outcomes(chunk)[0],
            groups=job.group_hashes(chunk),
            eligible=batch.inspection.eligible if batch.inspection else None,
        )

    def _failure(self) -> str | None:
        alarms = self.monitor.alarms if self.monitor else ()
        return ", and ".join(alarm.finding for alarm in alarms if alarm.kind != DRIFT) or None

    def resume(self) -> None:
        """End the hold for a failed promise, and watch only the rows to come."""
        self._ledger.watch_afresh(self._id)
        self.alarm, self.monitor = None, self._new_monitor()

    @property
    def stop(self) -> str | None:
        """The kind of hold that sends every row to review, if there is one."""
        if self.recent.judgement and self.recent.judgement.is_broken:
            return BROKEN_FEED
        return FAILED_PROMISE if self.alarm else None

    @property
    def has_lapsed(self) -> bool:
        found = self.recent.judgement
        return bool(found and not found.is_broken and (found.strange or found.mix.notices))

    def holds(self, renewal: str) -> list[Hold]:
        """`renewal` says how to get a new certificate."""
        judgement, holds = self.recent.judgement, []
        if judgement and judgement.drift and judgement.drift.broken:
            why = " ".join(map(str, judgement.drift.broken))
            ends = f"Mend the feed. The hold ends by itself within {_LATEST_ROWS} sound rows."
            holds.append(Hold(BROKEN_FEED, why, ends))
        if self.alarm:
            ends = f"{renewal} If the cause has been mended instead, send POST /resume."
            holds.append(Hold(FAILED_PROMISE, f"The outcomes show that {self.alarm}.", ends))
        by_itself = f"It ends by itself once the latest {RECENT_ROWS:,} rows are as before."
        ends = f"{by_itself} If the change lasts: {renewal}"
        if judgement and self.has_lapsed and judgement.mix.notices:
            lapsed = [one._cause for one in judgement.mix.standings.values() if not one.applies]
            why = " ".join(dict.fromkeys(lapsed))
            holds.append(Hold(CLASS_MIX, why, ends))
        if judgement and self.has_lapsed and judgement.strange:
            why = f"Roughly {judgement.strange.unknown:.0%} of the latest rows look unfamiliar."
            holds.append(Hold(STRANGE_ROWS, why, f"{ends} For a new class, fit again instead."))
        return holds

    def warnings(self) -> list[str]:
        """Changes that hold back no row."""
        drift = self.recent.judgement and self.recent.judgement.drift
        alarms = self.monitor.alarms if self.monitor else ()
        return [
            *map(str, drift.drifted if drift else ()),
            *(f"Among rows with outcomes, {a.finding}." for a in alarms if a.kind == DRIFT),
        ]
