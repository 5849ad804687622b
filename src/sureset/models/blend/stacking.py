"""Stacking: training the members in folds, and weighting them by their held-out output."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from scipy.optimize import minimize
from sklearn import config_context
from threadpoolctl import ThreadpoolController

from sureset._base.inputs import Array, Floats, Floats32, Ints
from sureset.models.blend.design import FeatureRows, learn_design
from sureset.models.blend.members import EncodedRows, Member, TreeSum, WordSum
from sureset.models.blend.model import Ensemble
from sureset.models.blend.networks import (
    linear_model,
    neural_network,
    radial_network,
)
from sureset.models.blend.training_set import Response, TrainingSet
from sureset.models.blend.trees import boosted_trees, randomised_trees, rounds_used
from sureset.models.blend.vectors import vector_model, vector_network
from sureset.models.blend.words import word_counts, word_model

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

RANDOMISED, BOOSTED = "randomised trees", "boosted trees"
NEURAL, RADIAL, LINEAR = "a neural network", "a radial-basis network", "a linear model"
WORDS, WORD_COUNTS = "a linear model of the prose", "counts of the prose"
VECTOR_NEURAL = "a network of the encoded prose"
VECTOR_LINEAR = "a linear model of the encoded prose"
TRAINERS: dict[str, Callable[[TrainingSet], Member | None]] = {
    WORDS: word_model,
    VECTOR_NEURAL: vector_network,
    VECTOR_LINEAR: vector_model,
    BOOSTED: boosted_trees,
    NEURAL: neural_network,
    RADIAL: radial_network,
    LINEAR: linear_model,
    WORD_COUNTS: word_counts,
}
"""The members besides the randomised trees, which come first because these use their relevance."""

THREAD_POOLS = ThreadpoolController()
_FOLDS = 3
_FEWEST_HELD, _MOST_HELD, _MOST_HELD_CELLS = 6_000, 30_000, 10_000_000
# From here on, the model that left out an eighth of the rows is not worth training again.
_LARGE = 40_000
_RACE_TRAINING, _RACE_HELD = 8_000, 4_000
_MOST_CELLS = 40_000_000
_WEIGHING_CELLS = 200_000


@dataclass(frozen=True, eq=False)
class Fold:
    """Members that were trained without the `held` rows, and what each says of those."""

    training: TrainingSet
    held: Ints
    members: dict[str, Member]
    outputs: dict[str, Floats32]

    def add(self, name: str, member: Member) -> None:
        total = np.zeros((self.training.response.outputs, len(self.held)), np.float32)
        if self.training.validation is not None:
            member.add(self.training.validation[0], total)
        self.members[name], self.outputs[name] = member, total


@dataclass(frozen=True, eq=False)
class Stack:
    """The final ensemble; each fold's, with the rows that it left out; and its totals for them."""

    ensemble: Ensemble
    folds: list[tuple[Ensemble, Ints]]
    held: Ints
    totals: Floats32
    relevance: Floats
    """Each feature's share in the randomised trees' gain."""


@dataclass(frozen=True, eq=False)
class Stacker:
    """Trains an ensemble on rows in random order. Rows of one of the `units` stay together."""

    rows: FeatureRows
    categories: dict[int, int]
    response: Response
    units: Ints
    seed: int
    trees: int
    pool: Executor
    on_step: Callable[[], None]
    names: tuple[str, ...] = (RANDOMISED, *TRAINERS)
    smallest_leaf: int = 1
    holds_all: bool = False

    def stack(self) -> Stack:
        count, names = len(self.units), self.names
        if count >= _LARGE:
            names = self._raced(names)
        wanted = count if self.holds_all else min(max(count // 8, _FEWEST_HELD), _MOST_HELD)
        wanted = min(wanted, max(_MOST_HELD_CELLS // self.response.outputs, 1_000))
        folds = self._folds(self._splits(count, wanted), names)
        weights, biases = self._weighed(folds)
        ensembles = [(_assembled(fold, weights, biases), fold.held) for fold in folds]
        if folds and count >= _LARGE and len(folds[0].held) * 6 <= count:
            final = folds[0]
        else:
            used = [
                rounds_used(fold.training, boosted)
                for fold in folds
                if isinstance(boosted := fold.members.get(BOOSTED), TreeSum)
            ]
            everything = [(np.arange(count), np.arange(0))]
            share = min(1.0, 1.15 * float(np.mean(used or 1)))
            (final,) = self._folds(everything, tuple(weights), share)
        totals = [
            sum((fold.outputs[name] * np.float32(weight) for name, weight in weights.items()), 0)
            + biases[:, None].repeat(len(fold.held), axis=1)
            for fold in folds
        ]
        training = (folds or [final])[0].training
        return Stack(
            _assembled(final, weights, biases),
            ensembles,
            np.concatenate([np.arange(0), *(fold.held for fold in folds)]),
            np.hstack([np.empty((len(biases), 0), np.float32), *totals]),
            np.asarray(np.bincount(training.design.sources, training.relevance), np.float64),
        )

    def _splits(self, count: int, wanted: int) -> list[tuple[Ints, Ints]]:
        """Training and held rows among the first `count`, until about `wanted` have been held."""
        units = self.units[:count]
        sizes = np.bincount(units)
        # Units go in by number, which is random. Their first rows would favour the large ones.
        middles = np.cumsum(sizes) - sizes / 2
        size = min(count / _FOLDS, wanted)
        fold_of = (middles // size).astype(np.intp)[units]
        masks = [fold_of == fold for fold in range(min(_FOLDS, round(wanted / size)))]
        return [(np.flatnonzero(~m), np.flatnonzero(m)) for m in masks if m.any() and not m.all()]

    def _raced(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The members that help on a sample, and those that may with all of the rows."""
        held = min(_RACE_HELD, max(_MOST_HELD_CELLS // self.response.outputs // 4, 500))
        folds = self._folds(self._splits(_RACE_TRAINING + held, held)[:1], names)
        if not folds:
            return names
        weighing, kept = self._weighing(folds), self._weighed(folds)[0]
        best = weighing.fit(list(kept))[0]
        learners = [name for name in (BOOSTED, NEURAL) if name in weighing.names]
        close = [name for name in learners if weighing.fit([name])[0] < 1.5 * best]
        return tuple(name for name in names if name in kept or name in close)

    def _folds(
        self, splits: list[tuple[Ints, Ints]], names: Sequence[str], share_of_rounds: float = 1.0
    ) -> list[Fold]:
        def begun(split: tuple[Ints, Ints]) -> Fold:
            training = replace(self._training_set(*split), share_of_rounds=share_of_rounds)
            trees, relevance = randomised_trees(training, votes=RANDOMISED in names)
            fold = Fold(replace(training, relevance=relevance), split[1], {}, {})
            if RANDOMISED in names:
                fold.add(RANDOMISED, trees)
            return fold

        def train(task: tuple[Fold, str]) -> None:
            fold, name = task
            if (member := TRAINERS[name](fold.training)) is not None:
                fold.add(name, member)

        folds = self._each(begun, splits)
        self._each(train, [(fold, name) for name in TRAINERS if name in names for fold in folds])
        return folds

    def _each(self, work: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
        """Each task has one thread, so its sums don't depend on how many there are."""

        def alone(item: Item) -> Outcome:
            with (
                THREAD_POOLS.select(user_api="openmp").limit(limits=1),
                config_context(assume_finite=True, skip_parameter_validation=True),
                np.errstate(all="ignore"),
            ):
                return work(item)

        outcomes = []
        for outcome in self.pool.map(alone, items):
            outcomes.append(outcome)
            self.on_step()
        return outcomes

    def _training_set(self, trained_on: Ints, held: Ints) -> TrainingSet:
        width = 1 + sum(min(count + 1, 32) for count in self.categories.values())
        trained_on = trained_on[: max(_MOST_CELLS // width, 20_000)]
        rows, response = self.rows.take(trained_on), self.response.take(trained_on)

        def summary(most: int) -> Floats:
            return response.summary(most, np.random.default_rng(self.seed))

        units = self.units[trained_on]
        design, inputs, bins = learn_design(rows.values, self.categories, summary, units)
        validation = None
        if len(held):
            validation = EncodedRows.of(self.rows.take(held), design), self.response.take(held)
        block, leaf = EncodedRows(inputs, bins, rows.prose), self.smallest_leaf
        return TrainingSet(
            design, block, response, self.seed, self.trees, validation, smallest_leaf=leaf
        )

    def _weighing(self, folds: list[Fold]) -> "_Weighing":
        names = [name for name in self.names if all(name in fold.members for fold in folds)]
        most = max(_WEIGHING_CELLS // self.response.outputs, 500)
        held = np.concatenate([fold.held for fold in folds])[:most]
        lines = [np.hstack([fold.outputs[name] for fold in folds])[:, :most] for name in names]
        prior = self._prior()[:, None].repeat(len(held), axis=1)
        return _Weighing(names, np.array([*lines, prior], np.float64), self.response.take(held))

    def _weighed(self, folds: list[Fold]) -> tuple[dict[str, float], Floats32]:
        """The weight of each member that earns its place, and the biases."""
        if not folds:  # one row, or one group
            return {RANDOMISED: 1.0}, np.zeros(self.response.outputs, np.float32)
        weights, prior_weight = _weights_of(self._weighing(folds))
        return weights, (prior_weight * self._prior()).astype(np.float32)

    def _prior(self) -> Floats:
        """What is known without the features. Its weight makes up for counting it twice."""
        if self.response.kind == "number":
            return np.ones(1)
        shares = (self.response.means * len(self.units) + 0.5) / (len(self.units) + 1)
        return np.log(shares if self.response.kind == "class" else shares / (1 - shares))


def _assembled(fold: Fold, weights: dict[str, float], biases: Floats32) -> Ensemble:
    members: dict[str, Member] = {}
    for name in filter(fold.members.__contains__, weights):
        member = fold.members[name].weighted(weights[name])
        if isinstance(member, WordSum):  # they share a vocabulary, so one table serves for both
            earlier, name = members.get(WORDS), WORDS
            member = member + earlier if isinstance(earlier, WordSum) else member
        members[name] = member
    return Ensemble(fold.training.design, tuple(members), tuple(members.values()), biases)


def losses(response: Response, totals: Array, unit: float = 1.0) -> tuple[Floats, Floats]:
    """Each row's loss, and its slope in each total: log loss, or an error that is quadratic up to
    about `unit` and linear beyond."""
    if response.kind == "class":
        gaps, truth = totals - totals.max(axis=0), (response.y, np.arange(len(response.y)))
        slopes = np.exp(gaps)
        sums = slopes.sum(axis=0)
        slopes /= sums
        slopes[truth] -= 1
        return np.log(sums) - gaps[truth], slopes
    if response.kind == "labels":
        softplus = np.logaddexp(0, totals)
        return (softplus - response.y.T * totals).sum(axis=0), np.exp(
            totals - softplus
        ) - response.y.T
    errors = (totals - response.y.T) / unit
    roots = np.sqrt(1 + np.square(errors))
    return roots[0] - 1, errors / roots / unit


@dataclass(frozen=True, eq=False)
class _Weighing:
    """Held-out output: a matrix of outputs by rows for each of `names`, and one for the prior."""

    names: list[str]
    lines: Floats
    response: Response

    def fit(self, names: list[str]) -> tuple[float, Floats]:
        """The least loss from these members, and their weights, with the prior's last.

        A mild pull towards equal weights steadies them on few rows, and keeps them finite.
        """
        lines = self.lines[[*map(self.names.index, names), -1]]
        flat, rows, unit = lines.reshape(len(lines), -1), lines.shape[-1], 1.0
        if self.response.kind == "number":
            unit = max(np.abs(self.lines[:, 0] - self.response.y.T).mean(axis=1).min(), 1e-6)
        equal = np.append(np.full(len(names), 1 / max(len(names), 1)), float(not names))

        def objective(weights: Floats) -> tuple[float, Floats]:
            loss, slopes = losses(self.response, (weights @ flat).reshape(lines.shape[1:]), unit)
            pull = weights - equal
            return (loss.sum() + pull @ pull) / rows, (flat @ slopes.ravel() + 2 * pull) / rows

        bounds = [(0, None)] * len(names) + [(None, None)]
        options = {"maxiter": 40, "ftol": 1e-6}
        found = minimize(objective, equal, jac=True, bounds=bounds, options=options)
        return float(found.fun), found.x


def _weights_of(weighing: _Weighing) -> tuple[dict[str, float], float]:
    """Drop members, the lightest first, while that costs next to nothing. Each slows predict."""
    kept = weighing.names
    best, weights = weighing.fit(kept)
    slight = best * 0.004 + (0 if weighing.response.kind == "number" else 2e-4)
    # Where the columns tell little, even a slight loss is much of what they tell.
    allowed = best + min(slight, max(weighing.fit([])[0] - best, 0) * 0.01)
    for at in np.argsort(weights[:-1], kind="stable").tolist():
        others = [name for name in kept if name != weighing.names[at]]
        loss, trial = weighing.fit(others)
        if loss <= allowed:
            kept, weights = others, trial
    *by_member, prior_weight = weights.tolist()
    return {
        name: weight for name, weight in zip(kept, by_member, strict=True) if weight
    }, prior_weight
