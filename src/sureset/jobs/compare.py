"""From a labelled table to a comparison of scores."""

from typing import Any

from sureset.data.layout import Input
from sureset.jobs.labelled import LabelledTable, Roles
from sureset.jobs.summary import Summary
from sureset.jobs.wording import table_read
from sureset.pipeline.comparison.compare import compare as compare_scores


def compare(data: Input, roles: Roles, **options: Any) -> Summary:
    """Read the table as `fit` does, and pass `options` to `sureset.compare`."""
    table = LabelledTable(data, roles)
    known = table.outcomes(options.get("task", "classification"))
    X, about_table = table.features(known)
    groups = table.labels(table.groups, "--groups", known.rows)
    strata = table.labels(table.strata, "--strata", known.rows)
    comparison = compare_scores(X, known.y, groups=groups, strata=strata, **options)
    opening = f"{table_read(len(X), X.width, table.name)}."
    return (
        Summary(facts={"rows": len(X), "alpha": comparison.alpha}, notes=[opening])
        + about_table
        + Summary.of(comparison=comparison)
        + Summary(figures=[comparison], headline=comparison._overview())
    )
