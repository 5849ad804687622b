"""An experiment, for any task: which rows train, calibrate and test in each of its runs."""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import DASH, level
from sureset._base.errors import InputError, require
from sureset._base.inputs import Floats, Ints, check_count, check_share
from sureset._base.parallel import THREADS_VARIABLE, Outcome, thread_count
from sureset.models.base import Progress, no_progress
from sureset.pipeline.fitting.splitting import DuplicateGroups, Units

SPLIT, SEEDS = "60/30/10", (13, 25, 45, 50, 56)
_CALIBRATION_SIZE = 0.25
_MOST_RUNS, _MOST_LEVELS = 10_000, 200


@dataclass(frozen=True)
class Run:
    """One division of the rows. With groups, calibration and test have one row of each group."""

    training: Ints
    calibration: Ints
    test: Ints
    seed: int


@dataclass(frozen=True)
class Experiment:
    """Each seed gives one split, or one round of `folds` folds."""

    seeds: tuple[int, ...]
    folds: int | None
    test_size: float
    calibration_size: float
    """A share of the rows that the test leaves."""

    @classmethod
    def read(
        cls,
        *,
        split: object = None,
        seeds: object = None,
        cv: object = None,
        calibration_size: float | None = None,
    ) -> Self:
        """`split` is training/calibration/test, and `cv` is folds or repeats x folds.

        >>> print(Experiment.read(split="60/30/10", seeds="13,25"))
        2 splits into 60% training, 30% calibration and 10% test rows
        >>> print(Experiment.read(cv="3x10"))
        3 x 10 folds, with 25% of each fold's other rows for calibration
        """
        given = None if seeds is None else _read_seeds(seeds)
        if cv is None:
            require(calibration_size is None, "calibration_size goes with cv. Give it in split.")
            training, calibration, test = _read_split(SPLIT if split is None else split)
            return cls(given or SEEDS, None, test, calibration / (training + calibration))
        require(split is None, "split and cv are two ways to divide the rows. Give one of them.")
        found = re.fullmatch(r"(?:(\d{1,9})x)?(\d{1,9})", str(cv).lower().replace(" ", ""))
        if found is None:
            raise InputError(f"cv must be folds or repeats x folds, as 5 or 10x10, not {cv!r}.")
        repeats = check_count(int(found[1] or len(given or [0])), "The repeats of cv")
        folds = check_count(int(found[2]), "The folds of cv", least=2)
        require(repeats * folds <= _MOST_RUNS, f"cv may ask for at most {_MOST_RUNS:,} runs.")
        require(
            given is None or len(given) == repeats,
            f"cv={cv!r} takes one seed for each of its {repeats} repeats, or none.",
        )
        share = _CALIBRATION_SIZE if calibration_size is None else calibration_size
        share = check_share(share, "calibration_size")
        return cls(given or tuple(range(repeats)), folds, 1 / folds, share)

    def __len__(self) -> int:
        return len(self.seeds) * (self.folds or 1)

    def __str__(self) -> str:
        if self.folds:
            return (
                f"{len(self.seeds)} x {self.folds} folds, with {level(self.calibration_size)} of "
                "each fold's other rows for calibration"
            )
        calibration = (1 - self.test_size) * self.calibration_size
        shares = (1 - self.test_size - calibration, calibration, self.test_size)
        return "{} split{} into {} training, {} calibration and {} test rows".format(
            len(self), "s" if len(self) > 1 else "", *(level(round(share, 3)) for share in shares)
        )

    def runs(self, strata: Ints, duplicates: DuplicateGroups | None = None) -> Iterator[Run]:
        """Every run, with `strata` in step in all three parts, and no group in two of them."""
        duplicates = duplicates or DuplicateGroups()
        groups = duplicates.units
        count = len(strata) if groups is None else len(np.unique(groups))
        needed = max(self.folds or 0, math.ceil(2.5 / (1 - self.test_size)))
        or_else = ", or ask for fewer folds" if self.folds else ""
        require(
            count >= needed,
            f"{self} need at least {needed:,} {'rows' if groups is None else 'groups'}, and "
            f"there are {count:,}. Give more rows{or_else}.",
        )
        for seed in self.seeds:
            random = np.random.default_rng(seed)
            units = Units.of(np.arange(len(strata)), duplicates, random, strata)
            for outer in (
                units.folds(self.folds) if self.folds else [units.hold_out(self.test_size)]
            ):
                others = Units.of(outer.training, duplicates, random, strata)
                inner = others.hold_out(self.calibration_size)
                yield Run(
                    inner.training, inner.held_out, outer.held_out, int(random.integers(2**31))
                )

    def beats(self, costs: Floats, others: Floats) -> bool:
        """Whether one score's cost in each run is below another's by more than their noise."""
        with np.errstate(invalid="ignore"):  # infinite intervals can't be told apart
            gain = others - costs
            return bool(gain.mean() > self.margin(gain))

    def margin(self, differences: Floats) -> float:
        """Half the width of a 95% interval for the mean of a difference measured in every run.

        Runs share rows, so more of them can't take the noise to zero: the variance has Nadeau
        and Bengio's correction. One run gives no interval.
        """
        from scipy.special import stdtrit

        runs = len(differences)
        if runs < 2:
            return math.inf
        overlap = self.test_size / (1 - self.test_size)
        error = np.std(differences, ddof=1) * math.sqrt(1 / runs + overlap)
        return float(stdtrit(runs - 1, 0.975) * error)


def _numbers(value: object, separator: str, kind: type) -> list[Any] | None:
    """Numbers from text, a sequence or a single one. None if the text holds something else."""
    if not isinstance(value, str):
        return list(value) if np.iterable(value) else [value]
    try:
        return [kind(part) for part in value.split(separator)]
    except ValueError:
        return None


def _read_split(split: object) -> list[float]:
    parts = _numbers(split, "/", float) or []
    require(
        len(parts) == 3
        and all(isinstance(part, Real) and float(part) > 0 for part in parts)
        and any(math.isclose(sum(parts), whole) for whole in (1, 100)),
        "split must be the training, calibration and test shares, each above 0 and adding up to "
        f"100, as in 60/30/10, not {split!r}.",
    )
    return [float(part / sum(parts)) for part in parts]


def _read_seeds(seeds: object) -> tuple[int, ...]:
    parts = _numbers(seeds, ",", int)
    require(parts, f"seeds must be whole numbers, as in 13,25,45, not {seeds!r}.")
    checked = tuple(check_count(seed, "A seed", least=0) for seed in parts or ())
    require(len(set(checked)) == len(checked), "A repeated seed would only repeat its runs.")
    return checked


def read_levels(
    alphas: object, alpha: float | None, usual: Sequence[float]
) -> tuple[tuple[float, ...], float]:
    """All the levels, in order, and the one to describe in full. Text can be first:last:step.

    >>> read_levels("0.01:0.04:0.01", None, ())
    ((0.01, 0.02, 0.03, 0.04), 0.01)
    >>> read_levels(None, 0.05, (0.1, 0.2))
    ((0.05, 0.1, 0.2), 0.05)
    """
    is_range = isinstance(alphas, str) and ":" in alphas
    parts = _numbers(usual if alphas is None else alphas, ":" if is_range else ",", float) or []
    levels = [check_share(part, "alpha") for part in parts]
    if is_range and len(levels) == 3:
        first, last, step = levels
        count = math.floor(min((last - first) / step, _MOST_LEVELS) + 1e-9) + 1
        levels = [round(first + step * at, 12) for at in range(count)]
    require(
        levels and (len(parts) == 3 or not is_range),
        f"alphas must be levels, as in 0.01,0.1, or a range, as in 0.01:0.25:0.01, not {alphas!r}.",
    )
    require(len(levels) <= _MOST_LEVELS, f"alphas may hold at most {_MOST_LEVELS} levels.")
    chosen = (0.1 if 0.1 in levels else levels[0]) if alpha is None else check_share(alpha, "alpha")
    return tuple(sorted({*levels, chosen})), chosen


@dataclass(frozen=True, eq=False)
class Spread:
    """The mean and the standard deviation over runs: floats, or arrays with one for each class."""

    mean: Any
    deviation: Any

    @classmethod
    def of(cls, values: ArrayLike) -> Self:
        """`values` has one entry for each run, which is NaN where the run has nothing to say.

        >>> Spread.of([0.25, np.nan, 0.75]).shown(".1%")
        '50.0% (35.4%)'
        """
        values = np.asarray(values, np.float64)
        count = np.count_nonzero(~np.isnan(values), axis=0)
        with np.errstate(invalid="ignore", divide="ignore"):
            mean = np.nansum(values, axis=0) / count
            squares = np.nansum((values - mean) ** 2, axis=0)
            deviation = np.sqrt(squares / np.maximum(count - 1, 0))
        return cls(*(part if part.ndim else float(part) for part in (mean, deviation)))

    def at(self, index: int) -> Self:
        return type(self)(float(self.mean[index]), float(self.deviation[index]))

    def shown(self, form: str) -> str:
        if math.isnan(self.mean):
            return DASH
        beside = "" if math.isnan(self.deviation) else f" ({self.deviation:{form}})"
        return f"{self.mean:{form}}{beside}"

    def columns(self, name: str) -> dict[str, float | Floats]:
        return {name: self.mean, f"{name}_deviation": self.deviation}


# A new process spends seconds on imports, which only many runs repay.
_RUNS_WORTH_PROCESSES = 20
# A small tree's growth is mostly Python, which leaves threads idle. A larger table keeps them
# busy, and processes would only multiply the memory.
_MOST_ROWS_FOR_PROCESSES = 5_000


def each_run(
    work: Callable[[Run], Outcome],
    runs: Iterator[Run],
    total: int,
    rows: int,
    on_progress: Progress = no_progress,
) -> list[Outcome]:
    """What `work` makes of each run, in order, however many cores share them.

    The first run is done here, where it meets any bad input and compiles the kernels.
    """
    on_progress("Comparing", 0, total)
    outcomes = [work(next(runs))]
    workers = min(thread_count(), total - 1)
    others: Iterator[Outcome] = map(work, runs)
    if workers > 1 and total >= _RUNS_WORTH_PROCESSES and rows <= _MOST_ROWS_FOR_PROCESSES:
        from joblib import Parallel, delayed

        threads = thread_count() // workers
        pool = Parallel(
            workers, backend="loky", return_as="generator", batch_size=1, max_nbytes=None
        )
        others = pool(delayed(_in_worker)(work, run, threads, os.getpid()) for run in runs)
    on_progress("Comparing", 1, total)
    for outcome in others:
        outcomes.append(outcome)
        on_progress("Comparing", len(outcomes), total)
    return outcomes


def _in_worker(work: Callable[[Run], Outcome], run: Run, threads: int, parent: int) -> Outcome:
    if os.getpid() == parent:  # joblib stays in this process where it may not start others
        return work(run)
    before = os.environ.get(THREADS_VARIABLE, "")
    os.environ[THREADS_VARIABLE] = str(threads)
    try:
        return work(run)
    finally:  # joblib lends its workers to the user's next job too
        os.environ[THREADS_VARIABLE] = before
