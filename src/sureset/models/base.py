"""What a learner is given, and what a trained model does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from sureset._base.inputs import Array, Ints
from sureset._base.labels import Label
from sureset.data.schema.schema import Schema
from sureset.scores.residuals import Forecast

Output = Any
"""What a model says of some rows: probabilities (rows by classes or labels), or a `Forecast`."""

Progress = Callable[[str, int, int | None], None]
"""Told what is being done, how much of it is done, and of how much."""


def no_progress(doing: str, done: int, total: int | None) -> None:
    pass


def take_output(output: Output, rows: Any) -> Output:
    return output.take(rows) if isinstance(output, Forecast) else output[rows]


def join_outputs(outputs: Sequence[Output]) -> Output:
    """The outputs for several lots of rows, end to end."""
    is_forecast = isinstance(outputs[0], Forecast)
    return Forecast.joined(outputs, np.hstack) if is_forecast else np.concatenate(outputs)


@dataclass(frozen=True, eq=False)
class Target:
    """What is to be predicted.

    `values` holds each row's place in `classes`; or, without `classes`, numbers; or, for
    multi-label data, a row of True and False with one for each of `classes`; or, for several
    targets, a row of numbers with one for each of them.
    """

    values: Array
    classes: tuple[Label, ...] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Any) -> Self:
        return replace(self, values=self.values[rows])


@dataclass(frozen=True, kw_only=True)
class Training:
    """How to train once. `rows` are the places of the training rows in the user's table."""

    rows: Ints
    seed: int = 0
    trees: int = 300
    alpha: float = 0.1
    groups: Ints | None = None
    """Rows with the same code must stay on one side of any split that the learner makes."""
    wants_held_out: bool = False
    """Whether held-out output would be used, if the learner can give it at little cost."""
    out_of_bag: bool = False
    """Every row must get held-out output from the bagged model itself, or else an error."""
    on_progress: Callable[[int, int], None] = lambda done, total: None


class Model(Protocol):
    """A trained model. A built-in one is plain arrays, and gives a row the same answer always."""

    @property
    def description(self) -> str:
        """A few words, such as "a random forest of 300 trees"."""

    def predict(self, X: Any) -> Output: ...


@dataclass(frozen=True)
class Trained:
    """A model, and the output for some of its training rows from parts that never saw them."""

    model: Model
    held_out: Output | None = None
    held_out_rows: Ints | None = None
    """Places among the training rows. None stands for all of them, in order."""


class Learner(ABC):
    """Makes models. The defaults suit a built-in learner, which reads any table."""

    is_trained: ClassVar[bool] = False
    """Whether `train` only hands over a model that exists, and has seen none of the rows."""
    reads_columns: ClassVar[bool] = True
    """Whether sureset reads the columns for it, and so may leave some out or respell them."""
    reads_prose: ClassVar[bool] = True

    @property
    def classes(self) -> Any:
        """The classes of a model that is already trained, in the order of its columns."""
        return None

    def prepared(self, X: Any) -> Any:
        """The whole table, in the form from which `take` picks rows."""
        return Schema.settle(X)

    def take(self, X: Any, rows: Ints) -> Any:
        return X.take(rows)

    def is_table(self, X: Any) -> bool:
        """Whether `X` has columns that a guard can watch."""
        return True

    def check_unseen(self, X: Any, target: Target, model: Model) -> None:  # noqa: B027
        """Refuse rows that a model which is already trained has evidently been trained on."""

    @abstractmethod
    def train(self, X: Any, target: Target, training: Training) -> Trained: ...
