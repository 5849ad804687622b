"""What each kind of model does with a chunk, and says about a whole table."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sureset.errors import require
from sureset.evaluation.profile import LEVELS
from sureset.inputs.arrays import Array, Bools
from sureset.inputs.options import check_share
from sureset.tables.chunks import Chunk
from sureset.tables.layout import Input
from sureset.workflows.rows import Rows
from sureset.workflows.summary import Summary

_OF_SOME_TASKS = {
    "p_values": "--p-values",
    "quantiles": "--quantile",
    "exceeding": "--exceeding",
    "control": "--control",
}
Tally = dict[Any, Any]
"""Counts that add across chunks, key by key."""


def add_tallies(first: Tally, second: Tally) -> Tally:
    return first | {key: first[key] + n if key in first else n for key, n in second.items()}


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asks of a saved model. Whatever is None comes from the model."""

    alpha: float | None = None
    target: str | None = None
    ids: tuple[str, ...] = ()
    strata: str | None = None
    p_values: bool = False
    audit: float | None = None
    allow_drift: bool = False
    seed: int | None = None
    figures: bool = False
    quantiles: tuple[float, ...] = ()
    exceeding: tuple[float, ...] = ()
    control: str | None = None


class Task(ABC):
    """Chunk methods return tallies and keep nothing, so one machine and many share them."""

    options: tuple[str, ...] = ()
    """The task-specific parts of a request that this task understands."""
    input_names: tuple[str, ...]
    """The columns that a calibration without a model of ours reads by default."""
    stratum_names: tuple[Any, ...] = ()

    def __init__(self, predictor: Any, request: Request) -> None:
        self.predictor, self.request = predictor, request
        asked = predictor.recipe.alpha if request.alpha is None else request.alpha
        self.alpha = check_share(asked, "alpha")
        self.levels = sorted({self.alpha, *(LEVELS if request.figures else ())})
        for name, option in _OF_SOME_TASKS.items():
            require(
                name in self.options or not getattr(request, name),
                f"{option} doesn't apply to this kind of model. Leave it out.",
            )
        if request.audit is not None:
            check_share(request.audit, "--audit")
            require(
                predictor.policy,
                "--audit samples the rows that a certified rule accepts, and this model has no "
                "such rule. Make it with --max-error.",
            )

    @abstractmethod
    def checked_input(self, numbers: Array) -> Array:
        """Another model's numbers, checked. May raise `BadRow`."""

    @abstractmethod
    def describe(self) -> Summary:
        """What the model promises, from its calibration rows."""

    @abstractmethod
    def answer(self, rows: Rows) -> tuple[dict[str, pa.Array], Tally]:
        """The output columns for some rows."""

    @abstractmethod
    def summarise(self, tally: Tally) -> Summary:
        """What the answers to a whole table come to."""

    @abstractmethod
    def outcomes(self, chunk: Chunk, target: str, data: Input) -> tuple[Any, Bools]:
        """The true outcomes of the rows that have one, and which rows those are."""

    @abstractmethod
    def check(self, rows: Rows, outcomes: Any) -> Tally:
        """Count the answers against the true outcomes."""

    @abstractmethod
    def judge(self, tally: Tally) -> Summary:
        """Whether a whole table bears the promises out."""
