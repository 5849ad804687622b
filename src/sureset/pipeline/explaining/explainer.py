"""Each column's part in a row's answer, for any model, from nothing but its outputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sureset._base.columns import FeatureTable, Texts, as_columns
from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset._base.labels import Label
from sureset._base.probabilities import as_probabilities, row_index
from sureset.conformal.regions import PredictorOutput
from sureset.data.schema.column import PROSE, Column
from sureset.data.schema.schema import ParsedFeatures, Schema
from sureset.guard.model import Guard
from sureset.models import DEFAULT
from sureset.models.base import Model, ModelInput, row_count
from sureset.models.blend.model import Blend, ForecastLink
from sureset.models.fit_params import take_rows
from sureset.pipeline.explaining.background import background_of
from sureset.pipeline.explaining.mixing import (
    Mixer,
    OwnMixer,
    ParsedMixer,
    is_texts,
    joined,
    texts_of,
)
from sureset.pipeline.explaining.shapley import CELLS_AT_ONCE, Walks
from sureset.pipeline.explaining.wording import clause, largest, telling_words
from sureset.pipeline.recipe import Recipe
from sureset.scores.residuals import Forecast

if TYPE_CHECKING:
    import pandas as pd

# A forest's 0 means only that no tree voted so, and must not outweigh all its other votes.
_LEAST_VOTE, _LEAST_PROBABILITY = 1e-3, 1e-15
# The blend is smooth. A forest's votes jump, and need more rounds; so may the user's own model.
_BLEND_GAP, _ROUGH_GAP = 0.5, 1.5
_ONE_TEXT = Schema((Column("text", PROSE),), named=False)


class Block(NamedTuple):
    """Some rows of a batch: as the model takes them, parsed, and what is explained of each."""

    X: ModelInput
    rows: ParsedFeatures
    outputs: Ints
    """Rows by the places of their outputs: one class, or every label or target."""
    values: Floats
    parts: Floats
    """Rows by columns by outputs."""
    baselines: Floats


def without_spread(model: Model) -> Model:
    """A blend spends as long on the size of its errors as on the prediction that is explained."""
    if not (isinstance(model, Blend) and isinstance(link := model.link, ForecastLink)):
        return model
    return replace(model, link=replace(link, sizes=replace(link.sizes, names=(), members=())))


@dataclass(frozen=True, eq=False)
class Explainer:
    """`names` has the classes, labels or targets, and is empty for a single number."""

    ask: Callable[[ModelInput], PredictorOutput]
    recipe: Recipe
    guard: Guard | None
    names: tuple[Label, ...]
    is_forest: bool

    def frame(self, X: ModelInput) -> "pd.DataFrame":
        """Rows by the columns of training, under each label or target if there are several."""
        import pandas as pd

        schema, is_of_classes = self._schema, self.recipe.task == "classification"
        names, outputs = schema.input_names, 1 if is_of_classes else len(self.names) or 1
        places, done = [names.index(name) for name in schema.names], 0
        parts, baseline = np.zeros((row_count(X), outputs, len(names))), {}
        for block in self._blocks(X):
            parts[done : done + len(block.rows), :, places] = block.parts.transpose(0, 2, 1)
            done, baseline = done + len(block.rows), block.baselines.tolist()
        columns = names if outputs == 1 else pd.MultiIndex.from_product([self.names, names])
        frame = pd.DataFrame(parts.reshape(done, len(columns)), row_index(X, done), columns)
        if baseline:
            by_name = dict(zip(self.names, baseline, strict=False))
            frame.attrs["baseline"] = by_name or baseline[0]
        return frame

    def because(self, X: ModelInput) -> Array:
        """For each row, its largest parts in words."""
        return np.array([line for block in self._blocks(X) for line in self._lines(block)], object)

    def _lines(self, block: Block) -> Iterator[str]:
        is_shown = np.ones(block.values.shape, np.bool_)
        if self.recipe.task == "multilabel":  # the likely labels, or else the likeliest
            is_shown = block.values >= np.minimum(block.values.max(axis=1, keepdims=True), 0)
        rows, outputs = np.nonzero(is_shown)
        parts = block.parts[rows, :, outputs]
        named = largest(parts)
        words: dict[tuple[int, int], list[str]] = {}
        for at, column in enumerate(self._schema.columns):
            if column.kind == PROSE and len(some := np.flatnonzero((named == at).any(axis=1))):
                found = self._words(block, at, rows[some], outputs[some], parts[some, at])
                words |= {(line, at): own for line, own in zip(some.tolist(), found, strict=True)}
        lines: list[list[str]] = [[] for _ in block.values]
        for line, (row, output) in enumerate(zip(rows.tolist(), outputs.tolist(), strict=True)):
            clauses = [
                clause(block.rows, row, at, parts[line, at], words.get((line, at)))
                for at in named[line].tolist()
                if at >= 0
            ]
            text = "; ".join(clauses) or "no column moved the answer"
            if self.names:
                text = f"for {self.names[block.outputs[row, output]]}: {text}"
            lines[row].append(text)
        return map(" | ".join, lines)

    def _words(
        self, block: Block, at: int, rows: Ints, outputs: Ints, parts: Floats
    ) -> list[list[str]]:
        """The words of one column of prose that pull the way that the whole column does."""
        empty = self._background

        def pull(which: Ints, texts: list[str]) -> Floats:
            values = np.repeat(empty.values[:1], len(texts), axis=0)
            values[:, at] = np.where(list(map(bool, texts)), np.arange(len(texts)), -1)
            kinds = (*empty.kinds[:at], Texts(texts), *empty.kinds[at + 1 :])
            mixer = self._mixer(block.X, block.rows, FeatureTable(empty.names, kinds, values))
            is_own = np.tile(np.arange(empty.width) != at, (len(texts), 1))
            mixed = mixer.mixed(rows[which], np.arange(len(texts)), is_own)
            chosen = block.outputs[rows[which], outputs[which], None]
            return np.asarray(
                self._values(self._output(mixed), chosen)[:, 0] * np.sign(parts[which])
            )

        return telling_words(texts_of(block.rows.kinds[at], block.rows.values[rows, at]), pull)

    def _blocks(self, X: Any) -> Iterator[Block]:
        require(
            self.guard or is_texts(X),
            "Only a table's columns, or a list of texts, can be explained. Fit the model on a data "
            "frame or a dense array, and move any step that makes other input into its pipeline.",
        )
        parsed = self._schema.parse(X if self.guard else [[text] for text in X])
        is_of_classes, outputs = self.recipe.task == "classification", len(self.names) or 1
        widest = max(parsed.width, outputs) if is_of_classes else parsed.width * outputs
        at_once = max(CELLS_AT_ONCE // (widest * 2 * len(self._background)), 1)
        for first in range(0, len(parsed), at_once):
            some = np.arange(first, min(first + at_once, len(parsed)))
            rows = parsed.take(some)
            given = rows if self.recipe.model else take_rows(X, some)
            yield self._block(given, rows)

    def _block(self, X: ModelInput, rows: ParsedFeatures) -> Block:
        background, count = self._background, len(rows)
        mixer, starts = self._mixer(X, rows, background), np.arange(len(background))
        none_own = np.zeros(background.values.shape, np.bool_)
        usual = self._output(mixer.mixed(np.zeros_like(starts), starts, none_own))
        every = np.arange(usual.shape[1])
        first = np.hstack([self._values(usual, np.full((len(usual), 1), at)) for at in every])
        output, outputs = self._output(X), np.tile(every, (count, 1))
        if self.recipe.task == "classification":
            outputs = output.argmax(axis=1)[:, None]

        def hybrids(own: Ints, starts: Ints, is_own: Bools) -> Floats:
            return self._values(self._output(mixer.mixed(own, starts, is_own)), outputs[own])

        cells = joined(rows, background).values
        own, others = cells[:count, None], cells[None, count:]
        differs = (own != others) & ~(np.isnan(own) & np.isnan(others))
        values = self._values(output, outputs)
        parts = self._walks.parts(hybrids, differs, first.T[outputs].transpose(0, 2, 1), values)
        return Block(X, rows, outputs, values, parts, first.mean(axis=0))

    def _mixer(self, X: ModelInput, rows: ParsedFeatures, background: FeatureTable) -> Mixer:
        if self.recipe.model:
            return ParsedMixer(joined(rows, background), len(rows))
        schema = self._schema
        places = schema._sources(as_columns(X)) if self.guard else [0]
        return OwnMixer(X, places, background, [column.kind for column in schema.columns])

    def _output(self, X: ModelInput) -> Array:
        """Rows by classes, labels or targets: the mean over the folds' models, if there are any."""
        output = self.ask(X)
        if isinstance(output, Forecast):
            lines = output.prediction if self.recipe.task == "joint" else output.mean[None]
            return np.asarray(lines.T, np.float64)
        folds = output if isinstance(output, list) else [output]
        if self.recipe.logits:
            folds = [as_probabilities(fold, True) for fold in folds]
        return np.asarray(np.mean(np.asarray(folds), axis=0, dtype=np.float64))

    def _values(self, output: Array, chosen: Ints) -> Floats:
        """What the parts add up to: the log odds of the chosen outputs, or the predictions."""
        values = np.take_along_axis(output, chosen, axis=1)
        if self.recipe.task not in ("classification", "multilabel"):
            return values
        rest = 1 - values
        if self.recipe.task == "classification":  # a sum keeps the digits that 1 - p would lose
            rest = np.where(np.arange(output.shape[1]) == chosen, 0, output).sum(1, keepdims=True)
        least = _LEAST_VOTE if self.is_forest else _LEAST_PROBABILITY
        return np.asarray(np.log(np.maximum(values, least) / np.maximum(rest, least)))

    @property
    def _schema(self) -> Schema:
        return self.guard.schema if self.guard else _ONE_TEXT

    @cached_property
    def _background(self) -> FeatureTable:
        if self.guard is None:
            return FeatureTable(_ONE_TEXT.names, (Texts(),), np.full((1, 1), -1.0))
        return background_of(self.guard)

    @cached_property
    def _walks(self) -> Walks:
        gap = _BLEND_GAP if self.recipe.model == DEFAULT else _ROUGH_GAP
        return Walks.plan(len(self._background), np.argsort(self._schema.names), gap)
