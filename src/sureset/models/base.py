"""What a learner is given, and what a trained model does."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, Self, TypeAlias

import numpy as np

from sureset._base.columns import FeatureTable, as_columns
from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Ints, TableLike
from sureset._base.labels import Label
from sureset._base.parallel import over_rows, thread_count
from sureset.conformal.regions import as_forecast
from sureset.data.schema.schema import Schema
from sureset.models.encoder.encoder import Encoder
from sureset.scores.residuals import Forecast

ModelInput: TypeAlias = TableLike | FeatureTable
"""Rows of features: as the user gave them, or parsed for a built-in model."""

Output: TypeAlias = Array | Forecast
"""What a model says of some rows: probabilities (rows by classes or labels), or a `Forecast`."""

Progress = Callable[[str, int, int | None], None]
"""Told what is being done, how much of it is done, and of how much."""


def no_progress(doing: str, done: int, total: int | None) -> None:
    pass


@contextmanager
def training_threads() -> Iterator[ThreadPoolExecutor]:
    """A pool for scikit-learn's fits, whose warnings are about choices that are ours.

    It rebuilds the warning filters as it works, and its threads see each other's half built. So
    the user's filters are out of its reach, and whatever slips through is recorded and dropped.
    """
    with warnings.catch_warnings(record=True), ThreadPoolExecutor(thread_count()) as pool:
        warnings.resetwarnings()
        warnings.simplefilter("ignore")
        yield pool


def row_count(X: object) -> int:
    if hasattr(X, "shape"):
        return int(X.shape[0])
    return len(X if isinstance(X, Sized) else np.asarray(X))


def over_blocks(work: Callable[[slice], None], rows: int, block_rows: int, row_cost: int) -> None:
    """Share the rows among threads, each of which takes them in blocks that fit its cache."""

    def in_blocks(start: int, stop: int) -> None:
        for first in range(start, stop, block_rows):
            work(slice(first, min(first + block_rows, stop)))

    over_rows(in_blocks, rows, row_cost)


def as_matrix(output: Output) -> Array:
    """The output of a model that is known to give probabilities, or confidences."""
    assert not isinstance(output, Forecast)
    return output


def take_output(output: Output, rows: Ints | Bools | slice) -> Output:
    return output.take(rows) if isinstance(output, Forecast) else output[rows]


def join_outputs(outputs: Sequence[Output]) -> Output:
    """The outputs for several lots of rows, end to end."""
    if isinstance(outputs[0], Forecast):
        return Forecast.joined(list(map(as_forecast, outputs)), np.hstack)
    return np.concatenate(list(map(as_matrix, outputs)))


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

    def take(self, rows: Ints | Bools | slice) -> Self:
        return replace(self, values=self.values[rows])


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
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
    encoder: Encoder | None = None
    on_progress: Callable[[int, int], None] = lambda done, total: None


class Model(Protocol):
    """A trained model. A built-in one is plain arrays, and gives a row the same answer always."""

    @property
    def description(self) -> str:
        """A few words, such as "a random forest of 300 trees"."""

    def predict(self, X: ModelInput) -> Output: ...


@dataclass(frozen=True, eq=False)
class TargetModels:
    """One model for each target, in order. Its forecasts have a line for each target."""

    models: tuple[Model, ...]

    def __post_init__(self) -> None:
        require(len(self.models) > 1, "Each target needs a model.")

    @property
    def description(self) -> str:
        kinds = {model.description for model in self.models}
        kind = kinds.pop() if len(kinds) == 1 else "a model"
        return f"{kind} for each of {len(self.models)} targets"

    def predict(self, X: ModelInput) -> Forecast:
        return Forecast.joined([as_forecast(model.predict(X)) for model in self.models], np.stack)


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
    def classes(self) -> Sequence[Label] | None:
        """The classes of a model that is already trained, in the order of its columns."""
        return None

    def prepared(self, X: ModelInput) -> ModelInput:
        """The whole table, in the form from which `take` picks rows."""
        return Schema.settle(X)

    def take(self, X: ModelInput, rows: Ints) -> ModelInput:
        return as_columns(X).take(rows)

    def is_table(self, X: ModelInput) -> bool:
        """Whether `X` has columns that a guard can watch."""
        return True

    def check_unseen(self, X: ModelInput, target: Target, model: Model) -> None:  # noqa: B027
        """Refuse rows that a model which is already trained has evidently been trained on."""

    @abstractmethod
    def train(self, X: ModelInput, target: Target, options: TrainingOptions) -> Trained: ...
