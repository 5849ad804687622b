"""Each column's part in a row's answer, for any model, from its outputs for mixed rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sureset._base.columns import FeatureTable, Texts, as_columns
from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset._base.labels import Label
from sureset._base.parallel import kernel, over_rows
from sureset._base.probabilities import as_probabilities, row_index
from sureset.conformal.regions import PredictorOutput
from sureset.data.schema.column import PROSE, Column
from sureset.data.schema.schema import ParsedFeatures, Schema
from sureset.guard.model import Guard
from sureset.models.base import Model, ModelInput, TargetModels, row_count
from sureset.models.blend.model import Blend
from sureset.models.fit_params import take_rows
from sureset.pipeline.explaining.background import background_of
from sureset.pipeline.explaining.blends import BlendMixer, BlendParts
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
_BLEND_ROUNDS, _ROUGH_ROUNDS = 16, 32
_STEPS_PER_ROW = 50_000
_ONE_TEXT = Schema((Column("text", PROSE),), named=False)

Ask = Callable[[Ints, Ints, Bools], Array]
"""The output for mixtures of rows and background rows, with a line of marks for each column."""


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


@dataclass(frozen=True, eq=False)
class Explainer:
    """`names` has the classes, labels or targets, and is empty for a single number."""

    ask: Callable[[ModelInput], PredictorOutput]
    models: tuple[Model, ...]
    recipe: Recipe
    guard: Guard | None
    names: tuple[Label, ...]
    is_forest: bool

    def frame(self, X: ModelInput) -> "pd.DataFrame":
        """Rows by the columns of training, under each label or target if there are several."""
        import pandas as pd

        columns, places = self._layout
        parts, done, baseline = np.zeros((row_count(X), len(columns))), 0, []
        for block in self._blocks(X):
            parts[done : done + len(block.rows), places] = block.parts
            done, baseline = done + len(block.rows), block.baselines.tolist()
        frame = pd.DataFrame(parts, row_index(X, done), columns.view(), copy=False)
        if baseline:
            by_name = dict(zip(self.names, baseline, strict=False))
            frame.attrs["baseline"] = by_name or baseline[0]
        return frame

    @cached_property
    def _layout(self) -> "tuple[pd.Index, Ints]":
        """The frame's columns, and the place among them of each part, by column and output."""
        import pandas as pd

        names = self._schema.input_names
        places = np.array([[names.index(name)] for name in self._schema.names])
        if self.recipe.task == "classification" or len(self.names) < 2:
            return pd.Index(names), places
        columns = pd.MultiIndex.from_product([self.names, names])
        return columns, places + len(names) * np.arange(len(self.names))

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
            rows = parsed if len(some) == len(parsed) else parsed.take(some)
            given = rows if self.recipe.model else take_rows(X, some)
            yield self._block(given, rows)

    def _block(self, X: ModelInput, rows: ParsedFeatures) -> Block:
        (ask, differs), count, starts = self._asking(X, rows), len(rows), len(self._background)
        # The rows themselves and the background's are mixtures too.
        ends = np.arange(count + starts)
        is_own = np.empty((rows.width, len(ends)), np.bool_)
        is_own[:] = ends < count
        output = ask(ends * is_own[0], (ends - count) * ~is_own[0], is_own)
        every = np.arange(output.shape[1])[None]
        first = self._values(output[count:], every.repeat(starts, axis=0))
        if self.recipe.task == "classification":
            outputs = output[:count].argmax(axis=1).reshape(-1, 1)
        else:
            outputs = every.repeat(count, axis=0)

        values = self._values(output[:count], outputs)
        firsts = np.ascontiguousarray(first.T[outputs].swapaxes(1, 2))

        def walk(begin: int, end: int) -> Floats:
            def hybrids(own: Ints, starts: Ints, is_own: Bools) -> Floats:
                own += begin
                return self._values(ask(own, starts, is_own), outputs.take(own, axis=0))

            some = slice(begin, end)
            return self._walks.parts(hybrids, differs[some], firsts[some], values[some])

        # A forest has threads of its own, and the user's model may not be safe in several.
        parts = np.concatenate(over_rows(walk, count, _STEPS_PER_ROW * bool(self._blends)))
        return Block(X, rows, outputs, values, parts, first.sum(axis=0) / starts)

    def _asking(self, X: ModelInput, rows: ParsedFeatures) -> tuple[Ask, Bools]:
        """How to ask about mixtures of these rows; and where each differs from the background."""
        if self._blends:
            first, *others = mixers = [BlendMixer(parts, rows) for parts in self._blends]
            if not others:
                return first.output, first.differs()

            def ask_each(own: Ints, starts: Ints, is_own: Bools) -> Array:
                outputs = [mixer.output(own, starts, is_own) for mixer in mixers]
                is_joint = self.recipe.task == "joint"
                return np.hstack(outputs) if is_joint else np.asarray(np.mean(outputs, axis=0))

            return ask_each, np.logical_or.reduce([mixer.differs() for mixer in mixers])
        mixer, cells = self._mixer(X, rows, self._background), joined(rows, self._background).values
        own, usual = cells[: len(rows), None], cells[None, len(rows) :]
        differs = np.ascontiguousarray((own != usual) & ~(np.isnan(own) & np.isnan(usual)))
        return lambda own, starts, is_own: self._output(mixer.mixed(own, starts, is_own.T)), differs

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
        output, task = np.ascontiguousarray(output), self.recipe.task
        if task not in ("classification", "multilabel"):
            return output if chosen.shape == output.shape else np.take_along_axis(output, chosen, 1)
        least = _LEAST_VOTE if self.is_forest else _LEAST_PROBABILITY
        return _log_odds(output, np.ascontiguousarray(chosen), task == "multilabel", least)

    @property
    def _schema(self) -> Schema:
        return self.guard.schema if self.guard else _ONE_TEXT

    @cached_property
    def _background(self) -> FeatureTable:
        if self.guard is None:
            return FeatureTable(_ONE_TEXT.names, (Texts(),), np.full((1, 1), -1.0))
        return background_of(self.guard)

    @cached_property
    def _blends(self) -> list[BlendParts]:
        schema, usual = self._schema, self._background
        background = ParsedFeatures(schema.names, usual.kinds, usual.values, schema)
        first = self.models[0]
        models = first.models if isinstance(first, TargetModels) else self.models
        return [BlendParts(model, background) for model in models if isinstance(model, Blend)]

    @cached_property
    def _walks(self) -> Walks:
        rounds = _BLEND_ROUNDS if self._blends else _ROUGH_ROUNDS
        return Walks.plan(len(self._background), np.argsort(self._schema.names), rounds)


@kernel
def _log_odds(probabilities: Floats, chosen: Ints, is_multilabel: bool, least: float) -> Floats:
    values = np.empty(chosen.shape)
    for row in range(len(chosen)):
        for at in range(chosen.shape[1]):
            own = probabilities[row, chosen[row, at]]
            rest = 1 - own if is_multilabel else 0.0
            # A sum keeps the digits that 1 - p would lose.
            for other in range(0 if is_multilabel else probabilities.shape[1]):
                rest += probabilities[row, other] * (other != chosen[row, at])
            values[row, at] = math.log(max(own, least) / max(rest, least))
    return values
