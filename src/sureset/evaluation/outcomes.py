"""True outcomes as users have them: in groups, and often only for reviewed and audited rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import amount
from sureset._base.errors import InputError, listing, require, suggestion, warn
from sureset._base.hashing import id_hashes
from sureset._base.inputs import Array, Bools, Ints, on_host, require_same_length
from sureset._base.labels import Label, encode
from sureset._base.multilabel import true_labels
from sureset._base.probabilities import as_table
from sureset._base.rates import Count, Sample, SampleCount, estimated
from sureset.evaluation.fairness import ChosenLabels, Decided

_STILL_OPEN = {"pending", "open", "waiting", "in review", "not yet", "tbd", "tbc", "todo", "to do"}


def read_sample(
    y: ArrayLike, rows: int, decisions: Decided | None, groups: ArrayLike | None
) -> tuple[ArrayLike, Sample | None]:
    """The outcomes that are known, and how their rows were sampled, unless they are just rows.

    A label that can't stand for the rows that have none is left out.
    """
    y, is_labelled = without_blanks(y)
    accepted = None if decisions is None else decisions.passed
    require_same_length(rows, "the batch", y=is_labelled, groups=groups, decisions=accepted)
    if is_labelled.all() and groups is None:
        return y, None
    require(is_labelled.any() or not rows, "y is missing in every row. Give labelled rows.")
    if not is_labelled.all() and accepted is None:
        raise InputError(
            f"y is missing in row {is_labelled.argmin()} (counting from 0), and in "
            f"{amount(int((~is_labelled).sum()))} in all. If only reviewed and audited rows "
            "have labels, pass decisions= too, and they will be weighted to stand for all rows. "
            "Leave rows out only if their labels are missing by chance."
        )
    if decisions is not None and not is_labelled.all():
        chosen = ChosenLabels.of(decisions, is_labelled)
        for finding in chosen.findings():
            warn(finding)
        y, is_labelled = _among(y, chosen.usable()[is_labelled]), chosen.usable()
    return y, Sample.of(
        is_labelled, accepted, None if groups is None else id_hashes(groups, "groups")
    )


def without_blanks(y: Any) -> tuple[ArrayLike, Bools]:
    import pandas as pd

    y = y.toarray() if hasattr(y, "toarray") else on_host(y)
    values = _values(y)
    is_labelled = ~pd.isna(values).all(axis=tuple(range(1, values.ndim)))
    return _among(y, is_labelled), is_labelled


def _among(y: Any, rows: Bools) -> ArrayLike:
    """Some rows of outcomes in any form."""
    if rows.all():
        return y  # type: ignore[no-any-return]
    if (table := as_table(y)) is not None:
        return table[np.flatnonzero(rows)].to_native()  # type: ignore[no-any-return]
    kept = _values(y)[rows]
    return kept.tolist() if kept.dtype == object else kept


def _values(y: Any) -> Array:
    is_list = isinstance(y, list | tuple)
    return np.fromiter(y, object, len(y)) if is_list else np.atleast_1d(np.asarray(y))


def read_outcomes(y: ArrayLike, classes: tuple[Label, ...]) -> Ints:
    """The column of each true label, or -1 for one that the model can't predict."""
    labels, unknown = encode(y, classes, "y")
    refuse_slips(unknown, classes, has_known=bool(labels.max(initial=-1) >= 0))
    if unknown:
        warn(f"The model can't predict the label {listing(unknown)}; those rows count as misses.")
    return labels


def read_label_sets(y: object, labels: Sequence[Label]) -> Bools:
    """Rows by labels, and then by any that the model can't predict."""

    def admit(unknown: Sequence[Label], has_known: bool) -> None:
        refuse_slips(unknown, labels, has_known=has_known)
        warn(
            f"The model can't predict the label {listing(unknown)}.{suggestion(unknown[0], labels)}"
            " An evaluation counts it as missed by the sets, and the promises are about the "
            "model's own labels. Fit again to learn it."
        )

    return true_labels(y, labels, admit)


def refuse_slips(unknown: Sequence[Label], classes: Sequence[Label], *, has_known: bool) -> None:
    """A label that is no class counts as an error, unless it is plainly no new class either."""
    waiting = [label for label in unknown if str(label).strip().casefold() in _STILL_OPEN]
    require(
        not waiting,
        f"The label {listing(waiting)} is not a class, and would count as an error. Where an "
        "outcome is not known yet, leave it blank (in Python, None).",
    )
    require(
        has_known or len(unknown) < 2,
        f"None of the labels ({listing(unknown)}) is a class ({listing(classes)}). "
        "Spell them as in calibration, and check that they come from the right column.",
    )


def sampling(rows: Count) -> str:
    """What was done about accepted rows without a label, for a count of all the rows."""
    if (
        not isinstance(rows, SampleCount)
        or not rows.rows.all()
        or (rows.rows == rows.labelled).all()
    ):
        return ""
    (others, accepted), (reviewed, audited) = rows.rows, rows.labelled
    found = (
        f"{audited:,} of the {accepted:,} accepted rows have a label that counts, and "
        f"{reviewed:,} of the {others:,} rows for review."
    )
    if np.isnan(estimated(rows)):
        fix = "Label some of the rows for review." if audited else "Audit some accepted rows."
        return f"{found} So there is no figure for anything that depends on both kinds. {fix}"
    return (
        f"{found} Each labelled row is weighted to stand for the others of its kind, of which it "
        "must be a random sample."
    )
