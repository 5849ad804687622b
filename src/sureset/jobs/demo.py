"""The whole job, on a real data set that scikit-learn ships."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from sureset.data.formats.writing import table_writer
from sureset.data.layout import Input
from sureset.jobs.evaluate import evaluate
from sureset.jobs.fit import fit
from sureset.jobs.labelled import Roles
from sureset.jobs.summary import Prominence, Summary
from sureset.jobs.tasks.task import Request
from sureset.models.base import Progress
from sureset.pipeline.fitting.splitting import DuplicateGroups, Units
from sureset.pipeline.recipe import Recipe

LABELLED, LATER, MODEL = "biopsies.csv", "later-biopsies.csv", "biopsies.sureset"
_MAX_ERROR = 0.05
_RECIPE = Recipe.of(max_error=_MAX_ERROR)


def demo(folder: Path, on_progress: Progress) -> Summary:
    """Fit on most of the rows, and check the promises on the rest."""
    _write_tables(folder)
    data, model = Input(folder / LABELLED), folder / MODEL
    fitted = fit(data, Roles(target="diagnosis"), _RECIPE, model, on_progress=on_progress)
    checked = evaluate(model, Input(folder / LATER), Request())
    source = (
        "The data is 569 breast biopsies from Wisconsin (Wolberg, Street and Mangasarian; UCI), "
        "each benign or malignant."
    )
    words = [
        source,
        f"$ sureset fit {LABELLED} --target diagnosis --max-error {_MAX_ERROR} -o {MODEL}",
        *fitted.answer,
        f"$ sureset evaluate {MODEL} {LATER}",
        *checked.answer[:2],
    ]
    facts = {"fit": fitted, "evaluate": checked}
    return Summary((fitted + checked).ranked(Prominence.DETAIL), facts, headline=words)


def _write_tables(folder: Path) -> None:
    from sklearn.datasets import load_breast_cancer

    data = load_breast_cancer()
    columns = dict(zip(data.feature_names, data.data.T, strict=True))
    table = pa.table({**columns, "diagnosis": data.target_names[data.target]})
    units = Units.of(
        np.arange(len(table)), DuplicateGroups(), np.random.default_rng(0), data.target
    )
    split = units.hold_out(0.2)
    for name, rows in ((LABELLED, split.training), (LATER, split.held_out)):
        with table_writer(folder / name, inputs=[]) as writer:
            writer.write(table.take(rows))
