"""Training the blend: its ensemble, a model of its errors, and the columns that it relies on."""

import itertools
from dataclasses import replace

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Floats, Ints
from sureset.data.schema.schema import Schema
from sureset.models.base import (
    Learner,
    ModelInput,
    Target,
    Trained,
    TrainingOptions,
    training_threads,
)
from sureset.models.blend.design import FeatureRows, RowReader
from sureset.models.blend.model import Blend, Ensemble, ForecastLink, LogitLink, snapped
from sureset.models.blend.stacking import (
    LINEAR,
    RADIAL,
    RANDOMISED,
    THREAD_POOLS,
    Stack,
    Stacker,
    losses,
)
from sureset.models.blend.training_set import Response

_STEPS = 24
_SHUFFLED_COLUMNS, _SHUFFLED_ROWS, _SHUFFLED_CELLS = 64, 1_500, 10_000_000
_STANDARD_ERRORS = 2.5
_SIZE_TREES, _MOST_SIZE_ROWS = 40, 12_000


class BlendLearner(Learner):
    """Trains the built-in blend."""

    def train(self, X: ModelInput, target: Target, options: TrainingOptions) -> Trained:
        require(
            not options.out_of_bag,
            "The method 'oob' needs a bagged model, and the blend is not one. Use the model "
            "'forest', or the method 'cv' or 'split'.",
        )
        return train_blend(X, target, options)


def train_blend(X: ModelInput, target: Target, options: TrainingOptions) -> Trained:
    """Train the blend, and give held-out output for all rows, or for a sample of a large table."""
    columns = Schema.settle(X)
    reader = RowReader.learn(columns, options.encoder)
    random = np.random.default_rng(options.seed)
    order = random.permutation(len(target))
    units = np.arange(len(order))
    if options.groups is not None:
        codes = np.unique(options.groups, return_inverse=True)[1]
        units = random.permutation(codes.max() + 1)[codes[order]]
    rows = reader.read(columns).take(order)
    response, centre, scale = _response(target.take(order))
    steps = itertools.count(1)

    with THREAD_POOLS.select(user_api="blas").limit(limits=1), training_threads() as pool:
        stacker = Stacker(
            rows,
            reader.categories(columns.training_order),
            response,
            units,
            int(random.integers(2**31)),
            options.trees,
            pool,
            lambda: options.on_progress(min(next(steps), _STEPS - 1), _STEPS),
        )
        stack = stacker.stack()
        reliance = _reliance(stacker, stack, reader)
        link: LogitLink | ForecastLink
        if target.classes is None:
            link, held, filled = _forecast_link(
                stacker, stack, target.values[order], centre, scale, options
            )
        else:
            link, held = LogitLink(len(target.classes), target.values.ndim == 2), stack.held
            filled = np.empty((len(held), link.width))
            link.fill(stack.totals, rows, filled)
    options.on_progress(_STEPS, _STEPS)

    if not stack.ensemble.vector_widths:
        reader = replace(reader, encoder=None)
    blend = Blend(reader, stack.ensemble, link, reliance)
    if not len(held):
        return Trained(blend)
    in_order = np.argsort(order[held])
    return Trained(blend, link.output(filled[in_order]), order[held][in_order])


def _response(target: Target) -> tuple[Response, float, float]:
    """The response, and for a number the centre and scale that standardised it."""
    y = target.values
    if target.classes is None:
        return _standardised(y)
    if y.ndim == 2 or len(target.classes) == 2:
        labels = y.reshape(len(y), -1).astype(np.int8)
        return Response("labels", labels, labels.shape[1]), 0.0, 1.0
    names = tuple(map(str, target.classes))
    return Response("class", y.astype(np.int64), len(names), names), 0.0, 1.0


def _standardised(y: Floats) -> tuple[Response, float, float]:
    # One slip of the keyboard must not drown every other row's error.
    ordered, wild = np.sort(y), (len(y) >= 20) + len(y) // 1_000
    middle = ordered[len(y) // 2]
    low, high = ordered[wild] - middle, ordered[-1 - wild] - middle
    tamed = np.clip(y - middle, low - 3 * (high - low), high + 3 * (high - low))
    mean, reach = tamed.mean(), np.abs(tamed).max() or 1.0
    scale = float(reach * (tamed / reach).std()) or 1.0
    # Rounding to single precision also hides the last bits, which an offset would change.
    standard = ((tamed - mean) / scale).astype(np.float32).astype(np.float64)
    return Response("number", standard[:, None], 1), float(middle + mean), scale


def _forecast_link(
    stacker: Stacker, stack: Stack, y: Floats, centre: float, scale: float, options: TrainingOptions
) -> tuple[ForecastLink, Ints, Floats]:
    """A model of the held-out errors' size; and rows, with their held-out estimate and size."""
    held, estimates = stack.held, stack.totals[0]
    if not len(held):
        guess = Ensemble(stack.ensemble.design, (), (), np.ones(1, np.float32))
        return (
            ForecastLink(centre, scale, guess, 1.0, scale, -1.0, 1.0, y[:0]),
            held,
            np.empty((0, 2)),
        )
    picked = np.argsort(held)[:_MOST_SIZE_ROWS]
    held, estimates = held[picked], estimates[picked]
    predictions = centre + scale * estimates.astype(np.float64)
    usual = _usual_values(y, y[held], predictions, scale)
    is_exact = snapped(predictions, usual, scale) == y[held]
    errors = np.where(is_exact, 0, stacker.response.y[held, 0] - estimates)
    response, mean_root, variation = _standardised(np.sqrt(np.abs(errors)))
    sizes = replace(
        stacker,
        rows=stacker.rows.take(held).with_feature(estimates),
        categories={**stacker.categories, stacker.rows.values.shape[1]: 0},
        response=response,
        units=stacker.units[held],
        trees=min(stacker.trees, _SIZE_TREES),
        names=(RANDOMISED, RADIAL, LINEAR),
        smallest_leaf=max(8, len(held) // 200),
        holds_all=True,
    ).stack()
    model = replace(
        sizes.ensemble,
        members=tuple(member.weighted(variation) for member in sizes.ensemble.members),
        biases=(mean_root + variation * sizes.ensemble.biases).astype(np.float32),
    )
    roots = mean_root + variation * sizes.totals[0].astype(np.float64)
    least = max(mean_root / 5, 1e-3)
    scaled = errors[sizes.held] / np.square(np.maximum(roots, least))
    tails = options.alpha / 2, 1 - options.alpha / 2
    typical = float(np.abs(scaled).mean() or 1.0) if len(scaled) else 1.0
    low, high = np.quantile(scaled / typical, tails) if len(scaled) else (-1, 1)
    link = ForecastLink(
        centre, scale, model, least, scale * typical, float(low), float(high), usual
    )
    return link, held[sizes.held], np.column_stack([estimates[sizes.held], roots])


def _usual_values(y: Floats, truths: Floats, predictions: Floats, scale: float) -> Floats:
    """The values that recur in `y`, if the model gets a fair share of held-out rows exactly."""
    values, counts = np.unique(y, return_counts=True)
    usual = values[counts > 1]
    return usual if (snapped(predictions, usual, scale) == truths).mean() >= 0.05 else usual[:0]


def _reliance(stacker: Stacker, stack: Stack, reader: RowReader) -> Floats:
    """Each column's share in the loss that shuffling it causes on held-out rows (Breiman, 2001).

    A wide table has only the columns tried that the randomised trees found most use for. Shares
    of mere noise would mislead, so the model must first beat its own output for other rows.
    """
    harm, gains = np.zeros(len(reader.schema.columns)), np.empty(0)
    relevance = np.bincount(reader.owners[: len(stack.relevance)], stack.relevance)
    ranked = np.argsort(-relevance, kind="stable")[:_SHUFFLED_COLUMNS]
    tried = {*ranked[relevance[ranked] > 0].tolist(), *reader.prose_owners}
    cells = (len(tried) + 1) * (stack.ensemble.design.width + stacker.response.outputs)
    wanted = min(_SHUFFLED_ROWS, max(_SHUFFLED_CELLS // cells, 100))
    for ensemble, held in stack.folds:
        held, wanted = held[:wanted], wanted - len(held[:wanted])
        if not len(held):
            break
        rows, response = stacker.rows.take(held), stacker.response.take(held)
        totals = ensemble.totals(rows).astype(np.float64)
        unit = max(np.abs(totals[0] - response.column(0)).mean(), 1e-6)
        usual = losses(response, totals, unit)[0]
        # The rows are in random order, so to shuffle, each takes its neighbour's value.
        gains = np.append(gains, losses(response, np.roll(totals, 1, axis=1), unit)[0] - usual)
        moved = rows.take(np.roll(np.arange(len(held)), 1))
        for column in tried:
            values = np.where(np.equal(reader.owners, column), moved.values, rows.values)
            sides = zip(reader.prose_owners, moved.prose, rows.prose, strict=True)
            prose = tuple(shuffled if at == column else kept for at, shuffled, kept in sides)
            totals = ensemble.totals(FeatureRows(values, prose)).astype(np.float64)
            harm[column] += losses(response, totals, unit)[0].sum() - usual.sum()
    is_beyond_noise = gains.sum() > _STANDARD_ERRORS * np.linalg.norm(gains)
    harm = np.maximum(harm, 0) * is_beyond_noise
    return np.asarray(harm / (harm.sum() or 1))
