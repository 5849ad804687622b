"""The columns of a chunk that are not features: ids, strata, weights, outcomes and output."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureset._base.errors import InputError, listing, require, warn
from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset._base.labels import Label
from sureset._base.multilabel import label_probabilities
from sureset._base.probabilities import BadRow, as_probabilities
from sureset.conformal.regions import as_forecast
from sureset.conformal.regression.joint import target_lines
from sureset.data.formats.chunks import Chunk
from sureset.data.labels import id_keys, read_labels
from sureset.data.layout import Input, Layout, find_columns
from sureset.data.schema.cells import first_true
from sureset.data.schema.schema import LARGEST_VALUE, ParsedFeatures, Schema
from sureset.evaluation.fairness import DRAW_COLUMN
from sureset.models.base import Model
from sureset.monitoring.memory import is_repeated
from sureset.scores.residuals import Forecast, finite

_LARGEST_TARGET = 1e150
_NOT_BY_PEOPLE = ({"model"}, {"model", "person"})

Outcomes = tuple[Array | pa.Array, Bools]
"""The outcomes of the rows that have one, and which rows those are."""


class LateOutcomes:
    """Outcomes that came later, in a table of their own, and are matched to rows by id.

    The table is held in memory, as a hash of each id and its outcome.
    """

    def __init__(
        self,
        table: Input,
        usual: Mapping[str, str],
        ids: tuple[str, ...],
        target: str,
        read: Callable[[Chunk, str, Input], Outcomes],
    ) -> None:
        """`usual` is how the rows were read, which holds here unless the file shows otherwise."""
        require(ids, "--outcomes are matched to rows by id. Name the id column with --id.")
        source = table.open(usual=usual)
        self._ids, its_ids = ids, find_columns(source, ids, "--id")
        target = ",".join(find_columns(source, [target], "--target"))
        chunk = source.read()
        require(
            "source" not in source.columns
            or set(chunk.table["source"].unique().to_pylist()) not in _NOT_BY_PEOPLE,
            f"Where 'source' is 'model', {source.name} has the model's own answers, which can't "
            "check it. Give outcomes that people found, such as a review's fair sample.",
        )
        self._y, has_outcome = read(chunk, target, table)
        hashes, is_named = named_rows(chunk, its_ids)
        _require_distinct(chunk, its_ids, hashes, has_outcome & is_named)
        self._order = np.argsort(hashes[has_outcome])
        self._hashes = hashes[has_outcome][self._order]
        self._name, self._bare = source.name, np.sort(_without_zeros(chunk, its_ids)[has_outcome])

    def of(self, chunk: Chunk) -> Outcomes:
        hashes, is_named = named_rows(chunk, self._ids)
        places = np.searchsorted(self._hashes, hashes)
        has_outcome = is_named & (places < np.searchsorted(self._hashes, hashes, "right"))
        if (is_left := is_named & ~has_outcome).any():
            self._refuse_lost_zeros(chunk, has_outcome, is_left)
        _require_distinct(chunk, self._ids, hashes, has_outcome)
        rows = self._order[places[has_outcome]]
        return self._y.take(rows) if isinstance(self._y, pa.Array) else self._y[rows], has_outcome

    def _refuse_lost_zeros(self, chunk: Chunk, has_outcome: Bools, is_left: Bools) -> None:
        """Only the short ids would go without an outcome, and they are no fair sample."""
        bare = _without_zeros(chunk, self._ids)
        is_near = np.searchsorted(self._bare, bare) < np.searchsorted(self._bare, bare, "right")
        near = np.flatnonzero(is_left & is_near)
        if len(lost := near[~np.isin(bare[near], bare[has_outcome])]):
            raise InputError(
                f"The id {spelled_id(chunk, self._ids, int(lost[0]))} is in {self._name} only "
                "with other leading zeros, as when a spreadsheet has read ids as numbers. Export "
                "both tables with the ids as text."
            )


def _without_zeros(chunk: Chunk, id_columns: tuple[str, ...]) -> Array:
    bare = [pc.utf8_ltrim(column, "0") for column in read_ids(chunk, id_columns)]
    return id_keys(bare, len(chunk.table))[0]


def outcomes_among(outcomes: Array | pa.Array, rows: Bools) -> Array | pa.Array:
    return outcomes.filter(pa.array(rows)) if isinstance(outcomes, pa.Array) else outcomes[rows]


def read_ids(chunk: Chunk, names: Sequence[str]) -> list[pa.Array]:
    return [read_labels(chunk, name) for name in names]


def named_rows(chunk: Chunk, id_columns: tuple[str, ...]) -> tuple[Array, Bools]:
    """A hash of each row's id, and which rows have one."""
    return id_keys(read_ids(chunk, id_columns), len(chunk.table))


def distinct_ids(chunk: Chunk, id_columns: tuple[str, ...], rows: Bools) -> Array | None:
    """Some rows' ids. A row that has none gets one of its own."""
    if not id_columns:
        return None
    ids, is_named = (part[rows] for part in named_rows(chunk, id_columns))
    return np.where(is_named, ids, np.arange(len(ids), dtype=np.uint64))


def spelled_id(chunk: Chunk, ids: tuple[str, ...], row: int) -> str:
    return f"{listing(str(cells[row]) for cells in read_ids(chunk, ids))}, in {chunk.place(row)},"


def _require_distinct(chunk: Chunk, ids: tuple[str, ...], hashes: Array, among: Bools) -> None:
    if len(twice := np.flatnonzero(among)[is_repeated(hashes[among])]):
        raise InputError(
            f"The id {spelled_id(chunk, ids, int(twice[0]))} is there more than once, so outcomes "
            "can't be matched to rows. Remove the repeats, or name a second id column with --id."
        )


def is_filled(column: pa.Array) -> Bools:
    return np.from_dlpack(column.is_valid().cast(pa.uint8())).view(np.bool_)


def read_filled(chunk: Chunk, name: str, role: str, known: Sequence[Label] = ()) -> pa.Array:
    """A column of labels that every row must have."""
    values = read_labels(chunk, name, [str(label) for label in known])
    if (row := first_true(pc.is_null(values))) is not None:
        raise InputError(
            f"Column {name!r} ({role}) is blank in {chunk.place(row)}. Fill it in; a word such "
            "as 'unknown' will do."
        )
    return values


def weights_in(
    chunk: Chunk, name: str, data: Input, kept: Bools | Ints | slice = slice(None)
) -> Floats:
    """The likelihood ratios of the `kept` rows."""
    values = data.parse(Schema.numbers([name]), chunk).values[:, 0]
    is_bad = np.zeros(len(values), np.bool_)
    is_bad[kept] = ~(values[kept] >= 0)
    if is_bad.any():
        place = chunk.place(int(is_bad.argmax()))
        raise InputError(
            f"Column {name!r} (--weights) is blank or negative in {place}. Give each row's "
            "likelihood ratio, and not its logarithm."
        )
    return np.asarray(values[kept])


def stated_draws(chunk: Chunk, data: Input) -> Floats | None:
    """What each row drew for the audit, where the table says so itself."""
    if DRAW_COLUMN not in chunk.table.column_names:
        return None
    draws = data.parse(Schema.numbers([DRAW_COLUMN]), chunk).values[:, 0]
    if (is_bad := (draws < 0) | (draws >= 1)).any():
        raise InputError(
            f"In {chunk.place(int(is_bad.argmax()))}, {DRAW_COLUMN!r} is not from 0 to below 1. "
            "Give each row's random draw for the audit, or rename the column."
        )
    return np.asarray(draws, np.float64)


def refuse_vast(
    chunk: Chunk, rows: ParsedFeatures, largest: float = LARGEST_VALUE, kept: Ints | None = None
) -> ParsedFeatures:
    """Name the line of a number that no model can hold. `rows` are the chunk's `kept` ones."""
    if (is_vast := (rows.values > largest) | (rows.values < -largest)).any():
        row, at = np.argwhere(is_vast)[0].tolist()
        raise InputError(
            f"{rows.values[row, at]:g} in column {rows.schema.names[at]!r}, "
            f"{chunk.place(row if kept is None else kept[row])}, is beyond the limit of "
            f"{largest:.2g}. Correct it, or leave it blank if it stands for no value."
        )
    return rows


def numeric_targets(
    chunk: Chunk, names: Sequence[str], data: Input, layout: Layout | None
) -> tuple[Array, Bools]:
    """The values of the rows that have one for every target, and which rows those are."""
    learnt = (layout and layout.outcomes) or Schema.numbers(names)
    pairs = zip(learnt.columns, names, strict=True)
    schema = Schema(tuple(replace(column, name=name) for column, name in pairs))
    values = refuse_vast(chunk, data.parse(schema, chunk), _LARGEST_TARGET).values
    is_whole = np.asarray(~np.isnan(values).any(axis=1))
    return values[is_whole], is_whole


def checked_output(
    task: str, model: Model, labels: Sequence[Label], logits: bool, numbers: Array
) -> Array:
    """Another model's numbers, checked. May raise `BadRow`."""
    if task == "answers":
        return finite(numbers, "the confidence")[:, None]
    if task == "multilabel":
        return label_probabilities(numbers, labels)
    if task == "classification":
        if numbers.shape[1] == 1:  # the first of two classes
            numbers = np.hstack([numbers, np.zeros_like(numbers) if logits else 1 - numbers])
        proba = as_probabilities(numbers, logits)
        return numbers if logits else proba
    forecast = as_forecast(model.predict(numbers))
    for line in target_lines(forecast) if task == "joint" else [forecast]:
        Forecast.read(*line.parts().values())
    return numbers


def checked_in(
    chunk: Chunk, check: Callable[[Array], Array], numbers: Array, kept: Ints | None = None
) -> Array:
    """Check another model's numbers, naming the line of the file where they fail."""
    try:
        return check(numbers)
    except BadRow as error:
        row = error.row if kept is None else kept[error.row]
        raise InputError(f"In {chunk.place(row)}, {error.cause}") from None


def number_schema(chunk: Chunk, names: Sequence[str], data: Input) -> Schema:
    """How a table spells some columns that must hold numbers."""
    schema, notes = Schema.learn_numbers(data.cells(chunk), names)
    for note in notes:
        warn(note)
    return schema
