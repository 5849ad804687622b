"""The ways of dividing one table's rows that every task's fit shares."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sureset.errors import require
from sureset.estimators.learners import Learner, Trained
from sureset.estimators.splitting import Split, Units, read_groups
from sureset.guard.model import Guard
from sureset.inputs.arrays import Bools, Ints

_TUNING_FOLDS, _FEWEST_TO_FOLD = 3, 30
_SPARED_SHARE = 0.25


class Fitting:
    """`balanced` holds the codes that every split keeps in proportion."""

    def __init__(self, learner: Learner, balanced: Ints, groups: Any, strata: Any) -> None:
        self.learner, self.recipe, self.strata = learner, learner.recipe, strata
        self._balanced, self._groups = balanced, read_groups(groups, len(balanced))
        self._random = np.random.default_rng(self.recipe.random_state)
        self.everything = np.arange(len(balanced))
        self.is_own = learner.estimator is not None
        # With groups, a row's near-copies are in the bag even when the row is not.
        self.has_free_tuning_rows = not self.is_own and groups is None

    def units(self, rows: Ints) -> Units:
        return Units.of(self._balanced, self._groups, rows, self._random)

    def tuning_folds(self, training: Ints) -> list[Split]:
        """Folds of the training rows, or none if there are too few to learn anything from."""
        units = self.units(training)
        return list(units.folds(_TUNING_FOLDS)) if len(units) >= _FEWEST_TO_FOLD else []

    def train_folds(self, splits: Iterable[Split], doing: str) -> tuple[list[Trained], Ints, Ints]:
        """Each fold's model; then all the held-out rows, with the fold of each."""
        trained, rows = [], []
        for fold, split in enumerate(splits, 1):
            trained.append(self.learner.train(split.training, doing=f"{doing}, fold {fold}"))
            rows.append(split.held_out)
        return trained, np.concatenate(rows), np.repeat(range(len(rows)), list(map(len, rows)))

    def spare(self, is_needed: bool) -> Split:
        """For a ready-made model: rows for tuning or a guard must be spared from calibration."""
        require(
            self.recipe.method == "split",
            f"The method {self.recipe.method!r} trains models, and this one is already trained. "
            "Use the method 'split'.",
        )
        units = self.units(self.everything)
        if is_needed:
            return units.hold_out(1 - _SPARED_SHARE)
        return Split(self.everything[:0], np.sort(units.representatives))

    def refuse_groups(self) -> None:
        require(
            self._groups is None,
            "The method 'oob' can't keep groups whole: a row's near-copies are in the bag even "
            "when it is not, so coverage would fail. Use the method 'split' or 'cv'.",
        )

    def eligible(self, guard: Guard | None, rows: Ints) -> Bools | None:
        return guard.inspect(self.learner.features(rows)).eligible if guard else None
