"""Which columns a model relies on."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from sureset._base.display import Block, Result, Table, columns_of, percent
from sureset._base.frames import Frame
from sureset.models.blend.model import Blend, in_prose

_MOST_NAMED, _MOST_LISTED = 3, 15
_WORTH_NAMING, _NEARLY_ALL = 0.02, 0.9


@dataclass(frozen=True, repr=False, eq=False)
class Reliance(Result):
    """How much the built-in blend relies on each column.

    Each column in turn is shuffled in training rows that were held out from the model. Its share
    is the rise in the model's loss, divided by the sum of those rises over all columns. This is
    permutation importance (Breiman, 2001). It describes the model, and says nothing about causes.

    Attributes
    ----------
    shares : dict of str to float
        Each column's share, largest first. They add up to 1, or are all 0 if no column helps.

    Examples
    --------
    >>> import numpy as np, pandas as pd, sureset
    >>> X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["age", "luck"])
    >>> reg = sureset.ConformalRegressor().fit(X, X["age"] ** 2 + np.sin(np.arange(200)))
    >>> reg.reliance_.shares["age"] > 0.9
    True
    """

    shares: dict[str, float]

    @classmethod
    def of(cls, models: Iterable[object]) -> "Reliance | None":
        """The mean over the blends among `models`, or None if there is none."""
        blends = [model for model in models if isinstance(model, Blend)]
        if not blends:
            return None
        totals: Counter[str] = Counter()
        for blend in blends:
            totals.update(dict(zip(blend.schema.names, blend.reliance.tolist(), strict=True)))
        whole = sum(totals.values()) or 1
        return cls({name: share / whole for name, share in totals.most_common()})

    def _blocks(self) -> list[Block]:
        ranked = list(self.shares.items())[:_MOST_LISTED]
        rows = [(name, percent(share)) for name, share in ranked if share]
        table = Table("Reliance on each column", ("column", "share"), rows)
        return [self._headline(), table] if rows else [self._headline()]

    def _headline(self) -> str:
        ranked = list(self.shares.items())
        if not ranked[0][1]:
            return "No column helped the model by more than chance could explain."
        named = [
            f"{name!r} ({percent(share, 0)})"
            for name, share in ranked[:_MOST_NAMED]
            if share >= min(_WORTH_NAMING, ranked[0][1])
        ]
        answer = f"The model relies most on {in_prose(named)}."
        if len(ranked) > 1 and ranked[0][1] >= _NEARLY_ALL:
            answer += f" Check that {ranked[0][0]!r} is known before the answer is."
        return answer

    def _columns(self) -> Frame:
        shares = self.shares.items()
        return columns_of([{"column": name, "share": share} for name, share in shares])
