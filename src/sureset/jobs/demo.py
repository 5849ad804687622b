"""Both jobs, on real data sets that scikit-learn ships."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from sureset._base.display import percent
from sureset._base.inputs import Ints
from sureset.data.formats.writing import table_writer
from sureset.data.layout import Input
from sureset.jobs.evaluate import evaluate
from sureset.jobs.fit import fit
from sureset.jobs.labelled import Roles
from sureset.jobs.queue.folder import ReviewFolder
from sureset.jobs.queue.table import ReviewRoles, ReviewTable
from sureset.jobs.review import queue_beside, review
from sureset.jobs.summary import Prominence, Summary
from sureset.jobs.tasks.task import Request
from sureset.models.base import Progress
from sureset.pipeline.fitting.splitting import DuplicateGroups, Units
from sureset.pipeline.recipe import Recipe

LABELLED, LATER, MODEL = "biopsies.csv", "later-biopsies.csv", "biopsies.sureset"
DIGITS, FINAL = "digits.csv", "final.csv"
_MAX_ERROR, _TRAINING_DIGITS, _SHADES = 0.05, 400, " ░▒▓█"
_RECIPE = Recipe.of(max_error=_MAX_ERROR)


def review_demo(folder: Path, ask: Callable[[ReviewFolder], object] | None = None) -> Summary:
    """Finish a table of a small model's readings. Without `ask`, the known digits answer."""
    truth, wrong = _write_digits(folder), list[float]()

    def answer(work: ReviewFolder) -> None:
        state = work.review
        if ask is not None:
            ask(work)
        while ask is None and len(rows := state.pending):
            work.record({row: str(truth[row]) for row in rows.tolist()}, "queue")
        if state.done and not state.reviewed.all():
            wrong.append(np.mean((state.labels != truth.astype(str))[~state.reviewed]))

    roles = ReviewRoles(target="digit", answer="guess", confidence="score", ids=("id",))
    table = ReviewTable(
        Input(folder / DIGITS), roles, {"max_error": _MAX_ERROR, "error_of": "accepted"}
    )
    result = review(table, folder / FINAL, queue_beside(folder / FINAL), ask=answer)
    who = "" if ask else " Here their known labels stand in for people. With --web, you answer."
    words = [
        f"A model has read {table.rows:,} handwritten digits (Alpaydin and Kaynak; UCI)." + who,
        f"$ sureset review {DIGITS} --target digit --id id --answer guess --confidence score "
        f"--max-error {_MAX_ERROR} -o {FINAL}",
        " ".join(
            [
                *map(str, result.answer),
                *(f"The known labels show that {percent(w)} of the rest are wrong." for w in wrong),
            ]
        ),
    ]
    return Summary(result.ranked(Prominence.DETAIL), {"review": result}, headline=words)


def _write_digits(folder: Path) -> Ints:
    """Each picture is drawn in text, so that a person can read it. It gives the true digits."""
    from sklearn.datasets import load_digits
    from sklearn.linear_model import LogisticRegression

    X, y = load_digits(return_X_y=True)
    known, rows = np.split(np.random.default_rng(0).permutation(len(y)), [_TRAINING_DIGITS])
    proba = LogisticRegression(max_iter=1000).fit(X[known], y[known]).predict_proba(X[rows])
    shades = np.array(list(_SHADES))[(X[rows].astype(int) + 2) // 4].reshape(-1, 8, 8)
    pictures = ["\n".join(f"|{''.join(line)}|" for line in one.repeat(2, axis=1)) for one in shades]
    answers = {"guess": proba.argmax(axis=1), "score": proba.max(axis=1).round(4)}
    with table_writer(folder / DIGITS, inputs=[]) as writer:
        writer.write(pa.table({"id": rows, "picture": pictures, **answers}))
    return np.asarray(y[rows])


def fit_demo(folder: Path, on_progress: Progress) -> Summary:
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
        *fitted.answer[:2],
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
