"""`Review`: finishing one table with people's help, under a promise about that very table."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Result, amount, plain
from sureset._base.errors import InputError, require
from sureset._base.frames import Choices, Frame
from sureset._base.inputs import Array, Bools, ColumnLike, Floats, Ints, TableLike
from sureset._base.labels import Label
from sureset._base.probabilities import row_index
from sureset.certification.policy import Policy
from sureset.certification.spec import RuleSpec
from sureset.conformal.regions import Conformal
from sureset.data.schema.schema import ParsedFeatures, Schema
from sureset.data.schema.screening import screen
from sureset.models.encoder.encoder import encoder_choice, encoder_for
from sureset.pipeline.predictor import Predictor
from sureset.review import starting, suggestions
from sureset.review.labels import CANT_TELL as CANT_TELL
from sureset.review.labels import LabelIndex, NewLabels, read_labels
from sureset.review.progress import Progress, account, statement
from sureset.review.rounds import next_round
from sureset.review.state import (
    ErrorOf,
    MissedShares,
    ReviewSpec,
    ReviewState,
    Suggestions,
)
from sureset.review.table import table_digest

if TYPE_CHECKING:  # a review of answers needs neither
    import pandas as pd

    from sureset.pipeline.estimator import ConformalEstimator


class Review(Result):
    """Finish a table within a limit on errors, and show people as few rows as that allows.

    People answer rounds of rows, and the model's answers stand for the rest. The rows that serve as
    evidence are drawn at random from this table, so the promise assumes nothing about it.

    Parameters
    ----------
    X : table or array
        The rows to label.
    y : array-like, optional
        The labels that some rows already have, with None or NaN for the others.
    model : fitted estimator, policy or calibration, optional
        Without one, the built-in blend is trained round by round. For a policy or a calibration,
        `X` holds your own model's output.
    max_error : float, optional
        The share that may be wrong. With no limit given, the model's limits hold, or else 0.05.
    max_missed : float or dict, optional
        The share of a class's rows that may end with another label: for each class that is known
        when the checks begin, or for those that a dict names.
    assurance : float, optional
        The chance that every limit is kept. By default it is the model's, or 0.9.
    error_of : {"accepted", "all"}, default "accepted"
        Whether `max_error` is a share of the rows that nobody looked at, or of the whole table.
    classes : list, optional
        Every label that people may give. Without it, a new label makes a new class.
    tolerance : float or str, optional
        For regression, a width: an answer is wrong if it is off by more than half of it.
    cutoff : float, optional
        For regression, an answer is wrong if the true value is on the other side of this.
    encoder : str or path, optional
        Without a `model`, a pretrained reader of prose, as for `ConformalClassifier`.
    seed : int, default 0
        Fixes the draws, together with the table. Choose it once: `statement` names any but 0.

    Attributes
    ----------
    done : bool
    pending : ndarray of int
        The positions of the rows that wait for an answer, in the order to show them.
    blind : bool
        Whether this round is a random sample, whose rows must be shown with no suggestion.
    progress : Progress
        How far it has come, and an estimate of the rows that it will ask about in all.
    statement : str
        The sentence of what is verified, once it is done.
    labels : ndarray
        Each row's label. It is None where people could not tell, and for the model's rows until
        the review is done.
    source : ndarray of str
        "person" or "model".
    reviewed : ndarray of bool
        The rows that people were asked about.
    fair : ndarray of bool
        The labelled rows that make a random sample of the table, and so may calibrate a rule.
        Rows for which people could not tell are left out, and it says nothing of such rows.
    rounds : int
    classes : tuple

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> confidence = 1 - random.random(5000) ** 4 / 2
    >>> truth = np.where(random.random(5000) < confidence, "yes", "no")
    >>> review = Review.from_answers(["yes"] * 5000, confidence, max_error=0.05)
    >>> review = review.run(lambda rows: truth[rows])
    >>> bool(review.reviewed.mean() < 0.4), bool((review.labels != truth).mean() < 0.05)
    (True, True)
    """

    def __init__(
        self,
        X: TableLike,
        y: ColumnLike | None = None,
        *,
        model: "ConformalEstimator | Predictor | Policy | Conformal | None" = None,
        max_error: float | None = None,
        max_missed: MissedShares | None = None,
        assurance: float | None = None,
        error_of: ErrorOf = "accepted",
        classes: Sequence[Label] | None = None,
        tolerance: float | str | None = None,
        cutoff: float | None = None,
        encoder: str | Path | None = None,
        seed: int = 0,
    ) -> None:
        require(model is None or encoder is None, "A model brings its own encoder. Give only one.")
        predictor = None if model is None else starting.predictor_of(model)
        rule = predictor.recipe.rule if predictor else RuleSpec()
        if (tolerance, cutoff) != (None, None):
            rule = replace(rule, tolerance=tolerance, cutoff=cutoff)
        spec = starting.spec_of(rule, max_error, max_missed, assurance, error_of, seed)
        self._take(starting.with_table(X, y, predictor, spec, classes))
        self._join(X)
        if encoder is not None:
            self._state.encoder = encoder_for(
                encoder_choice(encoder), Schema.settle(self._features)
            )

    @classmethod
    def from_answers(
        cls,
        answers: ColumnLike,
        confidence: ColumnLike,
        *,
        y: ColumnLike | None = None,
        max_error: float | None = None,
        max_missed: MissedShares | None = None,
        assurance: float = 0.9,
        error_of: ErrorOf = "accepted",
        classes: Sequence[Label] | None = None,
        tolerance: float | str | None = None,
        cutoff: float | None = None,
        seed: int = 0,
    ) -> Self:
        """Review any system's answers, such as a language model's.

        Parameters
        ----------
        answers : array-like
            An answer for each row. A row goes to people if its answer is blank, or is not one of
            the `classes`. Answers that differ only in case, spacing or a final stop are the same.
        confidence : array-like
            Any number that is larger for surer answers. A poor one costs rows, and nothing else.
        y, max_error, max_missed, assurance, error_of, classes, tolerance, cutoff, seed : optional
            As for `Review`.

        Returns
        -------
        Review
        """
        rule = RuleSpec(tolerance=tolerance, cutoff=cutoff)
        spec = starting.spec_of(rule, max_error, max_missed, assurance, error_of, seed)
        review = cls._resume(starting.with_answers(answers, confidence, y, spec, classes))
        review._join(answers)
        return review

    @classmethod
    def _resume(cls, state: ReviewState) -> Self:
        review = cls.__new__(cls)
        review._take(state)
        return review

    def _take(self, state: ReviewState) -> None:
        self._state, self._is_verified = state, False
        self._features: ParsedFeatures | None = None
        self._taught: suggestions.Taught | None = None
        self._index: LabelIndex | None = None
        self.index: pd.Index | None = None

    def _join(self, X: TableLike | ColumnLike) -> None:
        state = self._state
        self.index = row_index(X, len(state))
        if state.learns:
            # Ids are left out. A column that gives the label away is welcome, as the check judges.
            self._features = screen(X, (state.ties < 0.5).astype(np.int64)).features

    def attach(self, X: TableLike | ColumnLike, confidence: ColumnLike | None = None) -> Self:
        """Join a loaded review to its table. One that trains its own model needs this to go on.

        Parameters
        ----------
        X : table or array
            The same rows in the same order; or, after `from_answers`, the answers.
        confidence : array-like, optional
            After `from_answers`, their confidence.

        Returns
        -------
        self
        """
        require(
            table_digest(*((X,) if confidence is None else (X, confidence))) == self.digest,
            "The table has changed since this review began, and what it verifies would not hold. "
            "Give the table as it was, or start a new review with the labels so far as y.",
        )
        self._join(X)
        return self

    def record(self, rows: ArrayLike, labels: ColumnLike) -> None:
        """Take people's labels for some or all of the pending rows, or correct earlier ones.

        Parameters
        ----------
        rows : array-like of int
            Positions in the table.
        labels : array-like
            One for each. "?" means that the person can't tell, which counts as a wrong answer. A
            blank leaves the row as it was.
        """
        state, places = self._state, self._begun().asked(rows)
        index = None if self.is_regression else self._labels()
        self._index = None  # until all is well, since reading may add classes to it
        new: NewLabels = "refuse" if state.is_closed else "add"
        said = read_labels([labels] if np.isscalar(labels) else labels, index, "labels", new=new)
        require(
            len(said) == len(places),
            f"There are {amount(len(places))}, but {len(said):,} labels. Give one for each.",
        )
        is_given = ~np.isnan(said)
        state.said[places[is_given]] = said[is_given]
        state.classes = tuple(index.classes) if index else ()
        self._index, self._is_verified = index, False

    def undo(self, rows: ArrayLike) -> None:
        """Take back answers of the latest round, whose rows then wait again.

        Parameters
        ----------
        rows : array-like of int
            Positions in the table. To change an answer of an earlier round, `record` it again.
        """
        state, places = self._state, self._begun().asked(rows)
        require(
            (state.asked_in[places] == len(state.rounds) - 1).all(),
            "Only answers of the latest round can be taken back. Record the right label instead.",
        )
        state.said[places], self._is_verified = np.nan, False

    def run(self, ask: Callable[[Ints], ColumnLike]) -> Self:
        """Ask for round after round, until the table is finished.

        Parameters
        ----------
        ask : callable
            Given the positions of some rows, it returns their labels. If it raises an error, the
            review keeps all earlier answers, and can be run again.

        Returns
        -------
        self
        """
        while len(rows := self.pending):
            self.record(rows, ask(rows.copy()))
            require(
                not np.isnan(self._state.said[rows]).all(),
                'ask left every row blank. It must give a label, or "?" where it can\'t tell.',
            )
        return self

    def shortlist(self, rows: ArrayLike) -> list[tuple[Label, ...]]:
        """The likeliest labels of some rows, to show beside them. A random sample gets none.

        Parameters
        ----------
        rows : array-like of int
            Positions of rows that have been asked about.

        Returns
        -------
        list of tuple
        """
        state, places = self._state, self._begun().asked(rows)
        if (own := state.suggestions) is None:
            return [()] * len(places)
        best = own.values[places, None]
        if own.runners_up is not None:
            best = np.column_stack([best, own.runners_up[places]])
        is_blind = np.array([*(one.rate > 0 for one in state.rounds), True])[state.asked_in[places]]
        lists = self._state.spelled(np.where(is_blind[:, None], np.nan, best)).tolist()
        return [tuple(label for label in one if label is not None) for one in lists]

    def read_label(self, text: Label) -> Label | None:
        """The class that a typed label stands for, or None if it would be a new one.

        Parameters
        ----------
        text : str or number

        Returns
        -------
        label or None
        """
        at = self._labels().find(text)
        return None if at is None else self.classes[at]

    @property
    def round_complete(self) -> bool:
        """Whether no row waits. Unlike `pending` and `done`, this never begins the next round."""
        return self._state.is_answered

    @property
    def done(self) -> bool:
        state = self._state
        while not self._is_verified and self.round_complete:
            if choice := next_round(state, self._train):
                state.asked_in[choice.rows] = len(state.rounds)
                state.rounds += (choice.round,)
            self._is_verified = choice is None
        return self._is_verified

    @property
    def round_rows(self) -> Ints:
        """All rows of the latest round, shuffled."""
        state = self._begun()
        rows = np.flatnonzero(state.asked_in == max(len(state.rounds) - 1, 0))
        return rows[np.argsort(state.draws[rows])]

    @property
    def pending(self) -> Ints:
        rows = np.empty(0, np.int64) if self.done else self.round_rows
        return rows[np.isnan(self._state.said[rows])]

    @property
    def blind(self) -> bool:
        return not self.done and self._state.rounds[-1].rate > 0

    @property
    def history(self) -> tuple[tuple[str, int, int | None], ...]:
        """Each round's step, its rows, and the wrong answers in it unless it trained the model."""
        _ = self.done
        return self._state.history

    @property
    def rounds(self) -> int:
        return len(self.history)

    @property
    def progress(self) -> Progress:
        return Progress._of(self._state, self.done)

    @property
    def statement(self) -> str:
        if not self.done:
            raise InputError(f"Nothing is verified until the review is done. {self.progress}")
        return statement(self._state)

    @property
    def labels(self) -> Array:
        labels = self._state.spelled(self._final())
        is_plain = len(kinds := set(map(type, labels))) == 1 and kinds < {int, float, bool}
        return np.array(labels.tolist()) if is_plain else labels

    @property
    def said(self) -> Array:
        """What people said of each row: a label, `CANT_TELL` or None."""
        said = self._state.spelled(self._state.said)
        said[np.isinf(self._state.said)] = np.array([CANT_TELL], object)
        return said

    @property
    def source(self) -> Array:
        return self._sources().to_numpy()

    @property
    def reviewed(self) -> Bools:
        _ = self.done
        return self._state.reviewed

    @property
    def fair(self) -> Bools:
        return np.asarray(self._state.sampled & np.isfinite(self._state.said))

    @property
    def answers(self) -> Array | None:
        """The model's answer for every row, once there is a model."""
        own = self._state.suggestions
        return None if own is None else self._state.spelled(own.values)

    @property
    def confidence(self) -> Floats | None:
        """The chance that the model gives each answer, or else its score."""
        if (own := self._state.suggestions) is None:
            return None
        return own.confidence if own.doubt is None else 1 - own.doubt

    @property
    def wrong(self) -> Bools:
        return self._state.wrong

    @property
    def classes(self) -> tuple[Label, ...]:
        return self._state.classes

    @property
    def is_regression(self) -> bool:
        return self.options.decisive is not None

    @property
    def options(self) -> ReviewSpec:
        return self._state.spec

    @property
    def digest(self) -> str:
        return self._state.digest

    @property
    def notes(self) -> dict[str, str]:
        """Any text that should be saved with the review."""
        return self._state.notes

    def to_dict(self) -> dict[str, Any]:
        """The options, the progress and the statement, as plain values that JSON can hold."""
        verified = {"done": self.done, "statement": self.statement if self.done else None}
        return {**plain(asdict(self.options)), **self.progress.to_dict(), **verified}

    def _columns(self) -> Frame:
        final = self._final()
        codes = np.nan_to_num(final, nan=-1).astype(np.int64) if self.classes else None
        labels = final if codes is None else Choices(codes, self.classes)
        return {"label": labels, "source": self._sources()}

    def _blocks(self) -> list[Block]:
        return account(self._state, self.done)

    def _begun(self) -> ReviewState:
        """With its first round chosen, but never a later one."""
        _ = self._state.rounds or self.done
        return self._state

    def _train(self) -> Suggestions | None:
        if self._features is None:
            raise InputError("This review trains on its table. Give it with review.attach(X).")
        self._taught = suggestions.Taught(self._features, self._state, len(self._state.rounds))
        return self._taught.suggestions()

    def _teaching(self) -> suggestions.Taught | None:
        """What gave the suggestions, if it was trained here. A saved review trains it again."""
        if self._taught is None and self._features is not None and self._state.suggestions:
            since = self._state.suggestions.since
            self._taught = suggestions.Taught(self._features, self._state, since)
        return self._taught

    def _labels(self) -> LabelIndex:
        self._index = self._index or LabelIndex(self.classes)
        return self._index

    def _final(self) -> Floats:
        state = self._state
        said = np.where(np.isinf(state.said), np.nan, state.said)
        if self.done and state.suggestions is not None:
            return np.where(state.is_open, state.suggestions.values, said)
        return said

    def _sources(self) -> Choices:
        state, by_model = self._state, 1 if self.done else -1
        return Choices(np.where(np.isnan(state.said), by_model, 0), ("person", "model"))
