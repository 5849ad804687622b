"""A review's first state: from a model, from another system's answers, or from rows alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import sha256

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import ColumnLike, Floats, TableLike
from sureset._base.labels import Label, check_classes
from sureset.certification.policy import Policy
from sureset.certification.spec import USUAL_MAX_ERROR, RuleSpec
from sureset.models.base import row_count
from sureset.pipeline.predictor import Predictor
from sureset.review import suggestions
from sureset.review.labels import LabelIndex, read_labels
from sureset.review.state import (
    GIVEN,
    NOT_ASKED,
    ErrorOf,
    MissedShares,
    ReviewSpec,
    ReviewState,
    Suggestions,
)
from sureset.review.table import table_digest


def with_table(
    X: TableLike,
    y: ColumnLike | None,
    predictor: Predictor | None,
    spec: ReviewSpec,
    classes: Sequence[Label] | None,
) -> ReviewState:
    require(row_count(X), "There are no rows to review.")
    index, is_closed = _index(classes), classes is not None
    if predictor is None:
        suggestions.missed_limits(spec, index, is_closed=is_closed)
        return _state(spec, (X,), y, index, is_closed, None)
    if known := suggestions.classes_of(predictor):
        require(not spec.decisive, "tolerance and cutoff are for regression. Leave them out.")
    else:
        require(spec.decisive, "Say when a predicted value is wrong, with tolerance or cutoff.")
    for label in known:
        index.place(label, exactly=not is_closed)
    own = suggestions.from_model(predictor, X, spec, index)
    output = () if predictor.reads_output else (own.values, own.confidence)
    return _state(spec, (X,), y, index, is_closed, own, output)


def with_answers(
    answers: ColumnLike,
    confidence: ColumnLike,
    y: ColumnLike | None,
    spec: ReviewSpec,
    classes: Sequence[Label] | None,
) -> ReviewState:
    index, is_closed = _index(classes), classes is not None
    into = None if spec.decisive else index
    values = read_labels(answers, into, "answers", new="blank" if is_closed else "add")
    require(len(values), "There are no rows to review.")
    limits = suggestions.missed_limits(spec, index, is_closed=is_closed)
    own = suggestions.from_answers(values, confidence, limits)
    return _state(spec, (answers, confidence), y, index, is_closed, own)


def _index(classes: Sequence[Label] | None) -> LabelIndex:
    return LabelIndex(() if classes is None else check_classes(classes))


def _state(
    spec: ReviewSpec,
    table: tuple[object, ...],
    y: ColumnLike | None,
    index: LabelIndex,
    is_closed: bool,
    own: Suggestions | None,
    output: tuple[Floats, ...] = (),
) -> ReviewState:
    rows = row_count(table[0])
    said = np.full(rows, np.nan)
    if y is not None:
        into = None if spec.decisive else index
        said = read_labels(y, into, "y", new="refuse" if is_closed else "add")
        require(len(said) == rows, f"There are {rows:,} rows, but y has {len(said):,}.")
    said[np.isinf(said)] = np.nan
    asked_in, classes = np.where(np.isnan(said), NOT_ASKED, GIVEN), tuple(index.classes)
    # Labels and models may come from an earlier review of this table, whose draws are then spent.
    earlier = output if np.isnan(said).all() else (*output, said)
    salt = sha256(np.concatenate(earlier).tobytes()).hexdigest() if earlier else "0"
    digest, learns = table_digest(*table), own is None
    return ReviewState(spec, digest, classes, is_closed, said, asked_in, own, learns, salt=salt)


def predictor_of(model: object) -> Predictor:
    if hasattr(model, "_fitted"):
        model = model._fitted()
    require(
        not hasattr(model, "fit"),
        f"model must be one of sureset's, not a {type(model).__name__}. Give its answers and their "
        "probabilities to Review.from_answers.",
    )
    predictor = Predictor.of(model)
    if isinstance(model, Policy):
        return replace(predictor, recipe=replace(predictor.recipe, rule=model.terms))
    return predictor


def spec_of(
    rule: RuleSpec,
    max_error: float | None,
    max_missed: MissedShares | None,
    assurance: float | None,
    error_of: ErrorOf,
    seed: int,
) -> ReviewSpec:
    """The options, with the model's limits where none is given. Of several, the strictest holds."""
    if max_error is None and max_missed is None:
        error, missed = rule.max_error, rule.max_missed
        max_error = min(error.values()) if isinstance(error, Mapping) else error
        if isinstance(missed, Mapping):
            max_missed = {key: v for key, v in missed.items() if v != "auto" and v != 1} or None
        elif missed != "auto" and missed != 1:
            max_missed = missed
    return ReviewSpec(
        max_error=USUAL_MAX_ERROR if max_error is None and max_missed is None else max_error,
        max_missed=max_missed,
        assurance=rule.assurance if assurance is None else assurance,
        error_of=error_of,
        tolerance=rule.tolerance,
        cutoff=rule.cutoff,
        seed=seed,
    )
