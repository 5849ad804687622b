"""From a labelled table to a comparison of scores."""

from typing import Any

from sureset.comparison import comparing
from sureset.tables.layout import Input
from sureset.workflows.labelled import LabelledTable, Roles
from sureset.workflows.summary import Summary


def compare(data: Input, roles: Roles, **options: Any) -> Summary:
    """Read the table as `fit` does, and pass `options` to `sureset.compare`."""
    table = LabelledTable(data, roles)
    outcomes, has_outcome = table.outcomes(options.get("task") == "regression")
    X, _, about_table = table.features(outcomes, has_outcome)
    comparison = comparing.compare(X, outcomes, **table.groups_and_strata(has_outcome), **options)
    opening = f"Read {len(X):,} labelled rows with {X.width:,} features from {table.name}."
    return (
        Summary([opening], {"rows": len(X), "alpha": comparison.alpha})
        + about_table
        + Summary.of(comparison=comparison)
        + Summary(figures=[comparison], headline=comparison.advice.sentences)
    )
