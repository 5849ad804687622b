"""The monitor: rows in, sets or intervals out, and a watch on every promise."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import amount
from sureset._base.errors import InputError, require, warn
from sureset._base.hashing import id_hashes
from sureset._base.inputs import (
    Array,
    Bools,
    OtherKinds,
    TableLike,
    check_count,
    require_same_length,
)
from sureset._base.probabilities import row_index
from sureset.certification.decisions import Decisions
from sureset.certification.tasks.answers import AnswerCalibration
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration
from sureset.conformal.multilabel import MultilabelCalibration
from sureset.conformal.regions import Conformal, PredictorOutput, RowContext
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.regression.intervals import PredictionIntervals
from sureset.conformal.regression.joint import JointCalibration, JointIntervals
from sureset.conformal.weights import refuse_weights
from sureset.monitoring.assessment import Assessment
from sureset.monitoring.events import AnswerEvents, AnyPolicy, Events, RowResults, listed
from sureset.monitoring.fitted import FittedModel, GuardedFeed, Promises
from sureset.monitoring.intervals import IntervalEvents, JointEvents
from sureset.monitoring.memory import NO_ID, content_key, named_key, scrambled
from sureset.monitoring.sampling import draws_of
from sureset.monitoring.sets import ClassEvents, LabelEvents
from sureset.monitoring.state import MonitorSettings, MonitorState, StreamTotals, fingerprint
from sureset.monitoring.status import Alarm, MonitorStatus
from sureset.monitoring.stream import AmbiguousId, StreamRecorder

_EVENTS: dict[type, type[Events]] = {
    Calibration: ClassEvents,
    CrossCalibration: ClassEvents,
    RegressionCalibration: IntervalEvents,
    AnswerCalibration: AnswerEvents,
    JointCalibration: JointEvents,
    MultilabelCalibration: LabelEvents,
}
_WINDOW, _SET_BITS, _MOST_SET_BITS = 250_000, 2**28, 2**33

Ids = ArrayLike | range


class Monitor:
    """Watches rows that arrive singly or in batches, with labels late or never.

    While nothing changes, the chance of ever raising an alarm is at most `false_alarm`, however
    long the stream and however often it is read. Threads may share a monitor.

    Parameters
    ----------
    cal : fitted estimator, calibration or policy
        For classes, regression, multi-label data or answers. A policy's limits are watched too.
        With an estimator, the monitor takes rows of features, and guards the recent ones.
    alpha : float, optional
        The level of the sets or intervals: the estimator's, or else 0.1.
    policy : policy, optional
        The rule to watch, where `cal` is a calibration.
    false_alarm : float, default=0.01
        The chance of ever raising any false alarm.
    adapt : bool, default=False
        Let each label steer the sets or intervals, so that long-run coverage holds under any
        drift. Each stratum adapts on its own.
    step : float, default=0.005
        How far one label may move the level of sets. Intervals choose their own steps.
    window : int, optional
        How many of the latest rows can be recognised and labelled late: 250,000 by default, and
        fewer beyond 1,000 classes.
    recent : int, default=5000
        How many rows the running estimates are for.
    seed : int, optional
        For a smoothed calibration's draws. It defaults to the calibration's own.

    Attributes
    ----------
    calibration : calibration
    policy : policy or None

    Notes
    -----
    Alarms are test martingales, which Ville's inequality bounds. Sets adapt as in Gibbs and
    Candes (arXiv:2106.00170), and intervals by the quantile tracking of arXiv:2307.16895.

    Examples
    --------
    >>> import sureset
    >>> noise = np.random.default_rng(0).normal(size=3_500)
    >>> cal = sureset.calibrate_regression(np.zeros(500), noise[:500])
    >>> y = noise[500:] * np.linspace(1, 5, 3_000)  # the errors grow fivefold
    >>> monitor = sureset.Monitor(cal, adapt=True)
    >>> intervals = monitor.update(np.zeros(3_000), y)
    >>> round(float(intervals.contains(y).mean()), 2)
    0.9
    """

    def __init__(
        self,
        cal: FittedModel | Conformal | AnswerCalibration | AnyPolicy,
        *,
        alpha: float | None = None,
        policy: AnyPolicy | None = None,
        false_alarm: float = 0.01,
        adapt: bool = False,
        step: float = 0.005,
        window: int | None = None,
        recent: int = 5_000,
        seed: int | None = None,
    ) -> None:
        self._model: Promises | None = None
        self._recent: GuardedFeed | None = None
        if isinstance(cal, FittedModel):
            self._model, self._recent = cal._monitored()
            require(policy is None or policy is self._model.policy, "Pass one policy, not two.")
            policy, cal = self._model.policy, self._model.calibration
        if alpha is None:
            alpha = self._model.usual_alpha if self._model else 0.1
        if isinstance(cal, AnyPolicy):
            require(policy is None or policy is cal, "Pass one policy, not two.")
            policy, cal = cal, cal.calibration
        require(
            isinstance(policy, AnyPolicy | None), "policy must be what sureset.certify returned."
        )
        if type(cal) not in _EVENTS:
            raise InputError(
                "Pass a calibration or a policy, or one of sureset's fitted estimators, "
                f"not a {type(cal).__name__}."
            )
        refuse_weights(getattr(cal, "weights", None), "A monitor")
        self.calibration, self.policy, kind = cal, policy, _EVENTS[type(cal)]
        bits = kind.bits_per_label * len(getattr(cal, "_outcome_names", None) or ()) or 1
        window = min(_WINDOW, _SET_BITS // bits) if window is None else window
        seed = getattr(getattr(cal, "pooled", cal), "seed", 0) if seed is None else seed
        self.settings = MonitorSettings(alpha, false_alarm, adapt, step, window, recent, seed)
        require(
            window * bits <= _MOST_SET_BITS,
            f"With so many classes, window must be at most {_MOST_SET_BITS // bits:,}.",
        )
        self._events = kind(cal, policy, self.settings)
        described, arrays = self._events.identity()
        self._fingerprint = fingerprint(described, arrays + self._events.rules.identity())
        self._stream, self._lock = StreamRecorder(self._events), threading.Lock()

    def update(
        self,
        proba: TableLike | ArrayLike | Sequence[ArrayLike] | None = None,
        y: ArrayLike | None = None,
        *,
        row_ids: Ids | None = None,
        groups: Ids | None = None,
        eligible: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        features: ArrayLike | None = None,
        predictions: ArrayLike | None = None,
        spread: ArrayLike | None = None,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        batch_key: int | str | None = None,
        batch_start: int = 0,
        allow_drift: bool = False,
    ) -> RowResults:
        """Feed one row or a batch, and get the answer that each had before its label was seen.

        The order within a batch never raises an alarm. It matters only to an adapting monitor,
        which takes the rows as being in time order. A row that is fed again counts once, and its
        latest label stands.

        Parameters
        ----------
        proba, predictions : array-like
            The model's output, under either name: probabilities, predictions or confidences.
            For the monitor of an estimator, the rows themselves.
        y : array-like, optional
            The true outcomes, with None or NaN for a row that has none yet.
        row_ids : array-like, optional
            Names for the rows, by which they are recognised and labelled late. An id that comes
            again with other output from the model is a new row.
        groups : array-like, optional
            For rows that are not independent, such as those of one household.
        eligible, strata, features, spread, lower, upper : array-like, optional
            As for the calibration's `predict` and the policy's `decide`.
        batch_key : int or str, optional
            Names a batch, whose rows are then known by their places if they have no ids. With
            neither, a batch of at least 32 distinct rows is known by its content.
        batch_start : int, default=0
            Where this chunk begins in its batch.
        allow_drift : bool, default=False
            For an estimator, go on although the recent rows look broken.

        Returns
        -------
        PredictionSets, PredictionIntervals, JointIntervals, LabelSets or Decisions
            As the calibration gives them, but adapted if the monitor adapts.

        Raises
        ------
        DriftError
            If an estimator's recent rows are plainly unlike its training data.
        """
        require(proba is None or predictions is None, "Give proba or predictions, not both.")
        given = {"eligible": eligible, "strata": strata, "features": features}
        given |= {"spread": spread, "lower": lower, "upper": upper}
        inputs = [name for name, value in given.items() if value is not None]
        output = predictions if proba is None else proba
        if self._recent:
            if proba is None or inputs not in ([], ["strata"]):
                raise InputError("This monitor has an estimator: give it rows, and not its output.")
            answers = self._recent.checked(proba, RowContext(strata), allow_drift)
            read, context = answers.output, replace(answers.context, ids=row_ids)
            eligible = answers.eligible if self.policy else None
        else:
            if inputs:
                self._events.require_inputs(inputs)
            read = self._events.read(output, (spread, lower, upper))
            context = RowContext(strata, ids=row_ids, features=features)
        result = self._update(
            read,
            context,
            y,
            groups=groups,
            eligible=np.atleast_1d(eligible) if np.isscalar(eligible) else eligible,
            batch_key=batch_key,
            batch_start=batch_start,
            draws=None if self.policy is None or row_ids is None else draws_of(row_ids),
        )
        # A forecast has no index, and nor has an estimator's output.
        if self._recent or isinstance(result, PredictionIntervals | JointIntervals):
            rows = lower if output is None else output
            return replace(result, index=row_index(rows, len(result)))
        return result

    def decide(
        self,
        X: TableLike,
        y: ArrayLike | None = None,
        *,
        row_ids: Ids | None = None,
        groups: Ids | None = None,
        strata: ArrayLike | None = None,
        allow_drift: bool = False,
    ) -> Decisions:
        """Feed an estimator's rows, and get their decisions, judged with the recent rows.

        Parameters
        ----------
        X : table or array
            One row or many, with the columns of `fit`.
        y, row_ids, groups, strata : array-like, optional
            As for `update`.
        allow_drift : bool, default=False
            As for the estimator's `decide`.

        Returns
        -------
        Decisions

        Raises
        ------
        DriftError
            If the recent rows are plainly unlike the training data.
        """
        if not (self._recent and self.policy):
            raise InputError("To decide, give the monitor an estimator fitted with max_error.")
        answers = self._recent.checked(X, RowContext(strata), allow_drift)
        context = replace(answers.context, ids=row_ids)
        draws = None if row_ids is None else draws_of(row_ids)
        self._update(
            answers.output, context, y, groups=groups, eligible=answers.eligible, draws=draws
        )
        made: Decisions | OtherKinds = answers.decisions
        return replace(made, index=row_index(X, len(made)))

    def _update(
        self,
        output: PredictorOutput,
        context: RowContext,
        y: ArrayLike | None = None,
        *,
        groups: Ids | None = None,
        eligible: ArrayLike | None = None,
        batch_key: int | str | None = None,
        batch_start: int = 0,
        draws: Array | None = None,
    ) -> RowResults:
        """`update`, for a model's own output, and with the rows' `draws` for the audit.

        The context's `ids` are the `row_ids`.
        """
        events, stream = self._events, self._stream
        start = check_count(batch_start, "batch_start", least=0)
        require(batch_key is not None or not start, "batch_start needs a batch_key.")
        key = None if batch_key is None else named_key(batch_key)
        ids = None if context.ids is None else id_hashes(listed(context.ids))
        group_ids = None if groups is None else id_hashes(listed(groups), "groups")
        outcomes = None if y is None else events.outcomes(y)

        def named(rows: int, by: int | None) -> Array | None:
            places = np.arange(start, start + rows, dtype=np.uint64)
            return ids if ids is not None or by is None else scrambled(places, np.uint64(by))

        with self._lock:
            draw_ids = seed = None
            if events.is_smooth:
                count, seed = events.row_count(output), self.settings.seed
                if (draw_ids := named(count, key)) is None:
                    draw_ids = np.arange(count) + stream.rows
            context = RowContext(context.strata, None, draw_ids, context.features, seed)
            answered = events.answer(output, context, eligible)
            rows = answered.rows
            require_same_length(
                len(rows), "the batch", y=outcomes and outcomes[1], row_ids=ids, groups=group_ids
            )
            is_anew = False
            if (names := named(len(rows), key)) is not None:
                rows["id"] = scrambled(names, np.uint64(0))
            else:
                names = named(len(rows), key := content_key(answered.numbers))
                rows["id"] = NO_ID if names is None else names
                if names is not None and events.may_recur:
                    is_anew = stream.is_another_round(names, outcomes)
            if draws is not None and len(draws) == len(rows):
                rows["draw"] = draws
            if group_ids is not None:
                rows["group"] = scrambled(group_ids, np.uint64(0))
            rows = stream.feed(answered, outcomes, key, start, is_anew=is_anew)
        return events.adapted(answered.result, rows) if self.settings.adapt else answered.result

    def label(self, row_ids: Ids, y: ArrayLike, *, batch_start: int = 0) -> int:
        """Give labels to rows that were fed earlier with these ids, or correct their labels.

        Where an id has named several rows, the label is the latest one's. It is refused if the
        row before is in a batch that is still waiting for its labels.

        Parameters
        ----------
        row_ids : array-like
            The ids that `update` was given.
        y : array-like
            The true outcomes. None or NaN changes nothing.
        batch_start : int, default=0
            Where this chunk begins, if a batch of labels comes in several.

        Returns
        -------
        int
            How many of the labels found their row. A warning counts the others.
        """
        ids, outcomes = id_hashes(listed(row_ids)), self._events.outcomes(y)
        require_same_length(len(ids), "row_ids", y=outcomes[1])
        continues = check_count(batch_start, "batch_start", least=0) > 0
        with self._lock:
            try:
                lost: Bools = self._stream.label(scrambled(ids, np.uint64(0)), outcomes, continues)
            except AmbiguousId as error:
                row_id = np.asarray(listed(row_ids), object).ravel()[error.row]
                raise error.named(repr(row_id)) from None
        if lost.any():
            unused = "labels were not used: their ids are"
            warn(
                f"{amount(int(lost.sum()), 'label was not used: its id is', unused)} "
                "not among the latest "
                f"{self.settings.window:,} rows that were fed. Feed the rows first, with the same "
                "ids and their leading zeros, or raise the window."
            )
        return int(outcomes[1].sum() - lost.sum())

    @property
    def totals(self) -> StreamTotals:
        """How many rows and labels there have been."""
        with self._lock:
            return self._stream.totals

    @property
    def alarms(self) -> tuple[Alarm, ...]:
        """The alarms so far, earliest first. They are cheap enough to read after every row."""
        with self._lock:
            return Assessment(self._stream).alarms()

    def status(self) -> MonitorStatus:
        """Say whether the promises still hold.

        Returns
        -------
        MonitorStatus
            The alarms, the observed rates, the running estimates and the stream's history.
        """
        with self._lock:
            self._stream.sift()
            return Assessment(self._stream).status()

    @property
    def state(self) -> MonitorState:
        """A snapshot for `resume`, which later updates don't change."""
        with self._lock:
            return self._stream.state(self._fingerprint)

    @classmethod
    def resume(
        cls,
        state: MonitorState,
        cal: FittedModel | Conformal | AnswerCalibration | AnyPolicy,
        policy: AnyPolicy | None = None,
    ) -> Self:
        """Carry on from a state.

        Parameters
        ----------
        state : MonitorState
            A monitor's `state`, or what `sureset.load` gives for a file of `sureset monitor`.
        cal, policy : fitted estimator, calibration or policy
            Those that the state was made with. Any other is refused.

        Returns
        -------
        Monitor
        """
        require(
            isinstance(state, MonitorState),
            f"state must be a monitor's state, not a {type(state).__name__}.",
        )
        monitor = cls(cal, policy=policy, **vars(state.settings))
        require(
            monitor._fingerprint == state.fingerprint,
            "This state belongs to another model: its calibration or policy differs. Use that "
            "model, or start a new state for this one.",
        )
        monitor._stream.restore(state)
        return monitor

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[object, ...]]:
        return type(self).resume, (self.state, self._model or self.calibration, self.policy)

    def __repr__(self) -> str:
        return f"Monitor({amount(self.totals.rows)}, {amount(len(self.alarms), 'alarm')})"
