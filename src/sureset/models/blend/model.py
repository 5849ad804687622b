"""The trained blend: predictions from plain arrays, without scikit-learn."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Floats, Floats32, require_array, require_within
from sureset._base.parallel import kernel
from sureset.data.schema.schema import Schema
from sureset.models.base import Model, ModelInput, TargetModels, over_blocks
from sureset.models.blend.design import Design, FeatureRows, RowReader
from sureset.models.blend.members import EncodedRows, Member, VectorNetwork
from sureset.models.encoder.encoder import Encoder
from sureset.scores.residuals import Forecast

# A block should stay in the second cache, and be long enough to keep the vector units busy.
# Lines of 1,024 rows would all compete for the same places in the first cache.
_BLOCK_CELLS, _FEWEST_BLOCK_ROWS, _MOST_BLOCK_ROWS = 250_000, 64, 960
_STEPS_PER_ROW = 1_000
_LARGEST_PLAIN_GAP = 20.0
_ROUNDING = 1e-4


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Members whose weighted outputs add up, from `biases`, to log odds or to an estimate."""

    design: Design
    names: tuple[str, ...]
    members: tuple[Member, ...]
    biases: Floats32

    def __post_init__(self) -> None:
        require(len(self.names) == len(self.members), "A part of the blend is missing.")
        require_array(self.biases, "biases", np.float32, (None,))
        require(len(self.biases) and np.isfinite(self.biases).all(), "A bias is not a number.")

    @property
    def vector_widths(self) -> set[int]:
        """How many of an encoder's numbers its members read. It is empty if none reads any."""
        return {len(m.network.columns) for m in self.members if isinstance(m, VectorNetwork)}

    def check(self, features: int, prose: int) -> None:
        """Refuse parts that would read or write out of bounds, given rows of this shape."""
        require_within(self.design.sources, "sources", 0, features - 1)
        for member in self.members:
            member.check(self.design.width, len(self.biases), prose)

    def totals(self, rows: FeatureRows) -> Floats32:
        """A line for each output, and a column for each of a block's rows."""
        block = EncodedRows.of(rows, self.design)
        total = self._bias_column.repeat(len(rows.values), axis=1)
        for member in self.members:
            member.add(block, total)
        return total

    @cached_property
    def _bias_column(self) -> Floats32:
        return self.biases[:, None]

    @cached_property
    def block_rows(self) -> int:
        fitting = _BLOCK_CELLS // (self.design.width + len(self.biases)) // 64 * 64
        return min(max(fitting, _FEWEST_BLOCK_ROWS), _MOST_BLOCK_ROWS)


@dataclass(frozen=True, eq=False)
class LogitLink:
    """Turns log odds into probabilities: of `width` classes, or of as many separate labels."""

    width: int
    is_multilabel: bool = False

    @property
    def outputs(self) -> int:
        return 1 if self.width == 2 and not self.is_multilabel else self.width

    def check(self, features: int, prose: int) -> None:
        pass

    def fill(self, totals: Floats32, rows: FeatureRows, out: Floats) -> None:
        _probabilities(totals, self.is_multilabel, out)

    def output(self, filled: Floats) -> Floats:
        return filled


@kernel
def _probabilities(totals: Floats32, is_multilabel: bool, out: Floats) -> None:
    """The softmax, but a gap past 20 grows only as its logarithm.

    At 37 a probability would round to 1, and tie with every other sure row, right or wrong.
    """
    outputs, rows = totals.shape
    is_paired = is_multilabel or outputs == 1
    for row in range(rows):
        top, total = -np.inf, 0.0
        for output in range(outputs):
            top = max(top, totals[output, row])
        for output in range(outputs):
            value = totals[output, row] * 1.0
            gap = abs(value) if is_paired else top - value
            if gap > _LARGEST_PLAIN_GAP:
                gap = _LARGEST_PLAIN_GAP + math.log(1 + gap - _LARGEST_PLAIN_GAP)
            odds = math.exp(-gap)
            if is_paired:
                more, less = 1 / (1 + odds), odds / (1 + odds)
                if not is_multilabel:
                    out[row, 0] = less if value > 0 else more
                out[row, output + (not is_multilabel)] = more if value > 0 else less
            else:
                out[row, output], total = odds, total + odds
        if not is_paired:
            for output in range(outputs):
                out[row, output] /= total


@dataclass(frozen=True, eq=False)
class ForecastLink:
    """Turns a standardised estimate into a forecast, in the target's own units.

    The prediction is `centre + scale * estimate`. From the features and the estimate, `sizes`
    predicts the square root of the error, of which at least `least_root` is believed. The spread
    is `unit` times its square, and the quantiles lie `low` and `high` spreads from the prediction.

    Members work in single precision, so a prediction that all but equals one of the target's
    `usual` values, such as a price from a list, becomes that value.
    """

    centre: float
    scale: float
    sizes: Ensemble
    least_root: float
    unit: float
    low: float
    high: float
    usual: Floats

    width = 2
    outputs = 1

    def __post_init__(self) -> None:
        numbers = [self.centre, self.scale, self.least_root, self.unit, self.low, self.high]
        require(
            len(self.sizes.biases) == 1 and all(map(math.isfinite, numbers)),
            "The blend's model of its errors is incomplete.",
        )
        require_array(self.usual, "usual", np.float64, (None,))
        require(np.isfinite(self.usual).all(), "A usual value is not a number.")

    def check(self, features: int, prose: int) -> None:
        self.sizes.check(features + 1, prose)
        require(not self.sizes.vector_widths, "The model of errors reads no encoder.")

    def fill(self, totals: Floats32, rows: FeatureRows, out: Floats) -> None:
        out[:, 0], out[:, 1] = totals[0], self.sizes.totals(rows.with_feature(totals[0]))[0]

    def output(self, filled: Floats) -> Forecast:
        prediction = snapped(self.centre + self.scale * filled[:, 0], self.usual, self.scale)
        spread = self.unit * np.square(np.maximum(filled[:, 1], self.least_root))
        ends = prediction + self.low * spread, prediction + self.high * spread
        return Forecast(prediction, spread, *ends)


def snapped(predictions: Floats, usual: Floats, scale: float) -> Floats:
    """Each prediction, or the one of the sorted `usual` values that it misses only by rounding."""
    if not len(usual):
        return predictions
    nearest = usual[np.searchsorted((usual[:-1] + usual[1:]) / 2, predictions)]
    return np.where(np.abs(predictions - nearest) <= _ROUNDING * scale, nearest, predictions)


@dataclass(frozen=True, eq=False)
class Blend:
    """The built-in model: trees, networks and linear models, weighted on held-out training rows.

    `reliance` has each column's share in what the model loses on those rows when that column is
    shuffled. It is all zeros if no column helps, or if there were too few rows to tell.
    """

    reader: RowReader
    ensemble: Ensemble
    link: LogitLink | ForecastLink
    reliance: Floats

    def __post_init__(self) -> None:
        require(len(self.ensemble.biases) == self.link.outputs, "A part of the blend is missing.")
        require_array(self.reliance, "reliance", np.float64, (len(self.schema.columns),))
        require_within(self.reliance, "reliance", 0, 1)
        for part in (self.ensemble, self.link):
            part.check(len(self.reader.owners), len(self.reader.prose_owners))
        encoder, prose = self.reader.encoder, len(self.reader.prose_owners)
        require(
            self.ensemble.vector_widths == ({encoder.width * prose} if encoder else set()),
            "The encoder doesn't fit the blend.",
        )

    @property
    def schema(self) -> Schema:
        return self.reader.schema

    @property
    def description(self) -> str:
        names = self.ensemble.names or ("a constant model",)
        return f"a blend of {in_prose(names)}" if len(names) > 1 else names[0]

    def predict(self, X: ModelInput) -> Floats | Forecast:
        """Probabilities, rows by classes or labels, or for regression a forecast."""
        rows = self.reader.read(X)
        ensemble, link = self.ensemble, self.link
        filled = np.empty((len(rows.values), link.width))
        if len(filled) == 1:
            link.fill(ensemble.totals(rows), rows, filled)
            return link.output(filled)

        def work(part: slice) -> None:
            block = rows.take(part)
            link.fill(ensemble.totals(block), block, filled[part])

        over_blocks(work, len(filled), ensemble.block_rows, _STEPS_PER_ROW)
        return link.output(filled)


def encoder_of(models: Iterable[Model]) -> Encoder | None:
    """The encoder that these models need, if any does. All the models of a fit share one."""
    for model in models:
        if isinstance(model, TargetModels) and (encoder := encoder_of(model.models)):
            return encoder
        if isinstance(model, Blend) and model.reader.encoder:
            return model.reader.encoder
    return None


def in_prose(items: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
