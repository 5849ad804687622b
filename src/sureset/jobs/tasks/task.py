"""What each kind of model does with a chunk, and says about a whole table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa

from sureset._base.errors import InputError, require
from sureset._base.hashing import DrawPurpose, uniforms
from sureset._base.inputs import Array, Bools, Floats, check_choice, check_share
from sureset._base.labels import Label
from sureset.certification.decisions import Decisions
from sureset.data.formats.chunks import Chunk
from sureset.data.layout import Input
from sureset.evaluation.profile import LEVELS
from sureset.jobs.checking import Known
from sureset.jobs.labelled import LabelledTable
from sureset.jobs.revision import Revision
from sureset.jobs.rows import Rows
from sureset.jobs.summary import Summary
from sureset.jobs.tasks import TASKS
from sureset.jobs.wording import reliance
from sureset.models.own import ReadyMade
from sureset.pipeline.fitting.calibrators.base import Calibrator
from sureset.pipeline.predictor import Predictor
from sureset.pipeline.recipe import Recipe

_OF_SOME_TASKS = {
    "p_values": "--p-values",
    "probabilities": "--probabilities",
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
    groups: str | None = None
    weights: str | None = None
    outcomes: Path | None = None
    p_values: bool = False
    probabilities: bool = False
    audit: float | None = None
    allow_drift: bool = False
    seed: int | None = None
    figures: bool = False
    quantiles: tuple[float, ...] = ()
    exceeding: tuple[float, ...] = ()
    control: str | None = None


@dataclass(frozen=True)
class Outcomes:
    """The outcomes of a table's rows that have one, and which rows those are."""

    y: Any
    rows: Bools
    classes: tuple[Label, ...] | None = None
    """The classes or labels in order, where `y` alone doesn't settle that."""


@dataclass(frozen=True)
class OutputColumns:
    """The columns that hold another model's output, and how to read them."""

    names: tuple[str, ...]
    check: Callable[[Array], Array]
    """Gives the checked numbers. May raise `BadRow`."""
    model: ReadyMade


class Task(ABC):
    """Chunk methods return tallies and keep nothing, so one machine and many share them."""

    calibrations: ClassVar[tuple[type, ...]]
    """The kinds of calibration that this task answers with."""
    settings: ClassVar[tuple[str, ...]] = ()
    """The options of fit and calibrate that apply to this task, but not to every one."""
    options: tuple[str, ...] = ()
    """The task-specific parts of a request that this task understands."""
    input_names: tuple[str, ...]
    """The columns that a calibration without a model of ours reads by default."""
    stratum_names: tuple[Any, ...] = ()
    sentences: Sequence[str] = ()
    """The promise of coverage, and then any exceptions to it."""

    def __init__(self, predictor: Predictor, request: Request) -> None:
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

    @property
    def audit_seed(self) -> int:
        return self.predictor.recipe.random_state

    def audit_draws(self, rows: Rows) -> Floats:
        """A number from 0 to 1 for each row. `--audit` takes those below its share."""
        seed = self.audit_seed if self.request.seed is None else self.request.seed
        return uniforms(seed, rows.ids, DrawPurpose.AUDIT)

    def audited(self, decisions: Decisions, rows: Rows) -> Decisions:
        share = self.request.audit
        return decisions if share is None else decisions.audited(share, self.audit_draws(rows))

    @property
    def usually_accepted(self) -> float | None:
        """The share of the calibration rows that the rule accepts, if there is one."""
        automated = getattr(self.predictor.policy, "automated", None)
        return automated and float(automated)

    @staticmethod
    @abstractmethod
    def calibrator(recipe: Recipe) -> Calibrator:
        """The task's part in a fit."""

    @staticmethod
    @abstractmethod
    def known_outcomes(table: LabelledTable) -> Outcomes:
        """The outcomes to train a model on."""

    @classmethod
    @abstractmethod
    def model_output(cls, table: LabelledTable) -> tuple[Outcomes, OutputColumns]:
        """The outcomes in a table of another model's output, and where that output is."""

    @classmethod
    def around(cls, name: str, calibration: Any, policy: Any) -> Predictor:
        """The predictor for a calibration or policy that was saved on its own."""
        return Predictor(Recipe(task=name), (ReadyMade(),), calibration, policy)

    @abstractmethod
    def checked_input(self, numbers: Array) -> Array:
        """Another model's numbers, checked. May raise `BadRow`."""

    def description(self) -> Summary:
        """All that a model promises. A failure on later rows comes before all else."""
        predictor, tests = self.predictor, self.predictor.backtests
        found, failures = predictor.findings(), sum(not test.holds for test in tests)
        own = Summary(
            [block for test in tests for block in test.blocks()],
            {"copies": predictor.copies, "backtest": tests[0] if tests else None},
            [test for test in tests if test.is_rolling and test.periods],
            alerts=found[:failures],
            notes=[*found[failures:], *(t.verdict() for t in tests if t.is_rolling and t.holds)],
        )
        return self.promised(self.is_covered) + self.describe() + own + reliance(predictor.models)

    @property
    def is_covered(self) -> bool:
        """False if a backtest has refuted the promise of coverage."""
        return not any(t.is_rolling and t.coverage_failure for t in self.predictor.backtests)

    def promised(self, is_kept: bool) -> Summary:
        """The promise of coverage, unless the rows are outside it."""
        sentences = self.sentences if is_kept else []
        return Summary(sentences, {"guarantee": " ".join(sentences)}, notes=self.warnings)

    @property
    def warnings(self) -> list[str]:
        """Where coverage is not what was asked for. The first sentence is the promise itself."""
        return list(self.sentences[1:])

    @abstractmethod
    def describe(self) -> Summary:
        """What the model promises, from its calibration rows."""

    @abstractmethod
    def answer(self, rows: Rows) -> tuple[dict[str, pa.Array], Tally]:
        """The output columns for some rows."""

    def reconsidered(self, tally: Tally) -> tuple[Tally, Revision | None]:
        """The whole table's tally, and the change to its answers, now that all rows are known."""
        return tally, None

    @abstractmethod
    def summarise(self, tally: Tally) -> Summary:
        """What the answers to a whole table come to."""

    @abstractmethod
    def outcomes(self, chunk: Chunk, target: str, data: Input) -> tuple[Any, Bools]:
        """The true outcomes of the rows that have one, and which rows those are."""

    @abstractmethod
    def check(self, rows: Rows, known: Known) -> Tally:
        """Count the answers to all the rows against the outcomes of those that have one."""

    @abstractmethod
    def judge(self, tally: Tally) -> Summary:
        """Whether a whole table bears the promises out."""

    @property
    def is_weighted(self) -> bool:
        """Whether the calibration rows are unlike the new ones, and so can estimate nothing."""
        return getattr(self.predictor.calibration, "weights", None) is not None

    def monitored(self, rows: Rows) -> dict[str, Any]:
        """The model's output for some rows, and what goes with it, as `Monitor.update` takes it."""
        given = {"proba": self.predictor.ask(rows.X), "strata": rows.strata}
        return self.predictor.with_features(rows.X, given)

    def set_columns(self, sets: Any) -> dict[str, pa.Array]:
        """The output columns for some rows' sets or intervals."""
        raise InputError("This model gives no sets or intervals to write. Leave out --output.")


def task_named(name: str) -> type[Task]:
    check_choice(name, "--task", TASKS)
    module, _, kind = TASKS[name].rpartition(".")
    task: type[Task] = getattr(import_module(f"sureset.jobs.tasks.{module}"), kind)
    return task


def task_for(content: Any, request: Request) -> Task:
    """The task for whatever a file holds. A bare calibration or policy reads a model's output."""
    if isinstance(content, Predictor):
        task = task_named(content.recipe.task)
        require(isinstance(content.calibration, task.calibrations), "The model file is damaged.")
        return task(content, request)
    policy = content.for_all_rows() if hasattr(content, "for_all_rows") else None
    calibration = policy.calibration if policy else content
    for name in TASKS:
        if isinstance(calibration, (task := task_named(name)).calibrations):
            return task(task.around(name, calibration, policy), request)
    raise InputError(
        f"The file holds a {type(content).__name__}, which can't answer for a table. "
        "Give a model made by sureset fit or sureset calibrate, or open it with sureset.load."
    )
