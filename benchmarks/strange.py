"""What the gate for strange rows stops, and what it costs on honest rows.

Run as `python -m benchmarks.strange unknown`, `honest` or `time`, with SURESET_DATA naming the
folder of public data sets.
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd

import sureset
from benchmarks import datasets
from benchmarks.tables import print_table
from sureset.pipeline.answering import AnswerOptions
from sureset.pipeline.fitting.fit import Fitting
from sureset.pipeline.predictor import Predictor

# The first five guided the design, with other classes left out.
WITH_UNKNOWN = ["pendigits", "optdigits", "segment", "letter", "banking77"]
WITH_UNKNOWN += ["semeion", "robot-nav", "page-blocks", "hwu64"]
SHARES = (0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3)
MOST_ROWS, BATCH_ROWS, BATCHES = 3_000, 1_000, 3


def fitted_both_ways(X: pd.DataFrame, y: np.ndarray) -> tuple[Predictor, Predictor]:
    """One trained model, certified without the gate and with it."""
    calibrated, ungated = Fitting.calibrated, []

    def both(fitting, stage):
        gated = calibrated(fitting, stage)
        guard = replace(gated.guard, gate=None)
        without_gate = replace(gated, guard=guard, policy=None, tuning=())
        ungated.append(calibrated(fitting, stage, without_gate))
        return gated

    with mock.patch.object(Fitting, "calibrated", both):
        gated = sureset.ConformalClassifier(max_error=0.05).fit(X, y).predictor_
    return ungated[0], gated


def accepted(predictor: Predictor, X: pd.DataFrame, *, alone: bool = False) -> np.ndarray:
    answer = predictor.answer if alone else predictor.answer_whole
    try:
        return answer(predictor.read(X), AnswerOptions()).decisions.accepted
    except sureset.DriftError:
        return np.zeros(len(X), bool)


def shuffled(name: str, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    X, y = datasets.load(name)
    order = rng.permutation(len(X))
    return X.iloc[order], np.asarray(y)[order]


def unknown_cases(rng: np.random.Generator) -> Iterator[tuple]:
    """A name, the two predictors, new rows of known classes, and rows of a tenth of the classes."""
    for name in WITH_UNKNOWN:
        X, y = shuffled(name, rng)
        classes, sizes = np.unique(y, return_counts=True)
        able = classes[(sizes >= 50) & (sizes < len(y) / 2)]
        is_out = np.isin(y, rng.choice(able, max(round(len(classes) / 10), 1), replace=False))
        known, labels = X[~is_out], y[~is_out]
        rows = min(MOST_ROWS, len(known) * 2 // 3)
        models = fitted_both_ways(known[:rows], labels[:rows])
        yield name, models, known[rows:], X[is_out]
        if name == "banking77":
            other = shuffled("hwu64", rng)[0].set_axis(X.columns, axis=1)
            yield "banking77, off topic", models, known[rows:], other


def unknown() -> None:
    rng, lines = np.random.default_rng(7), {}
    for name, (ungated, gated), known, others in unknown_cases(rng):
        found = []
        for share in SHARES * BATCHES:
            size = min(BATCH_ROWS, len(known), int(len(others) / share))
            odd = round(share * size)
            parts = others.sample(odd, random_state=rng), known.sample(size - odd, random_state=rng)
            batch = pd.concat(parts)
            ways = accepted(ungated, batch), accepted(gated, batch, alone=True)
            ways += (accepted(gated, batch),)
            added = [way[:odd].sum() / max(way.sum(), 1) for way in ways]
            found.append([*added, ways[0][odd:].mean(), ways[2][odd:].mean()])
        lines[name] = np.mean(found, axis=0)
    lines["Mean"] = np.mean(list(lines.values()), axis=0)
    header = ["Set", "Added error: no gate", "one row at a time", "in batches"]
    header += ["Known rows accepted: no gate", "in batches"]
    print_table(header, [[name, *(f"{x:.1%}" for x in line)] for name, line in lines.items()])


def honest() -> None:
    """Each batch is judged against calibration rows that are drawn afresh, as a new fit's are."""
    rng, lines = np.random.default_rng(0), {}
    for kind in ("binary", "multiclass", "extra", "text", "production"):
        for name in sorted(set(datasets.names(kind)) - {"ames"}):
            X, y = shuffled(name, rng)
            rows = min(MOST_ROWS, len(X) * 2 // 3)
            ungated, gated = fitted_both_ways(X[:rows], y[:rows])
            if (gate := gated.guard.gate) is None:
                continue
            X, y = X[rows : rows + 5_000], y[rows : rows + 5_000]
            answers = gated.answer(gated.read(X), AnswerOptions())
            grades, shape = answers.batch.inspection.cells, gate.calibration.shape
            cells = (gate.calibration + answers.counts().grades).ravel()
            held, known = 0, gate.calibration.sum()
            for size in np.geomspace(10, cells.sum() - known, 500).astype(int):
                drawn = rng.multivariate_hypergeometric(cells, known)
                batch = rng.multivariate_hypergeometric(cells - drawn, size)
                again = replace(gate, calibration=drawn.reshape(shape))
                held += bool(again.judge(batch.reshape(shape)))
            of_one = [bool(gate.judge(gate.counts(grades[y == label]))) for label in np.unique(y)]
            before, after = (accepted(model, X).mean() for model in (ungated, gated))
            top = (grades % shape[1] == len(gate.cuts)).mean()
            lines[name] = [before, after, top, held / 500, np.mean(of_one)]
    lines["Mean"] = np.mean(list(lines.values()), axis=0)
    header = ["Set", "Automated: no gate", "with it", "Rows flagged", "Random batches held"]
    header += ["Batches of one class held"]
    print_table(header, [[name, *(f"{x:.3%}" for x in line)] for name, line in lines.items()])


def seconds(work: Callable[[], object], repeats: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def timed(rows: int = 200_000) -> None:
    """The time with the gate, as a multiple of that without."""
    lines = []
    for name in ("telco", "pendigits", "banking77"):
        X, y = shuffled(name, np.random.default_rng(0))
        X, y = X[:MOST_ROWS], y[:MOST_ROWS]
        models = fitted_both_ways(X, y)
        clf = sureset.ConformalClassifier(max_error=0.05)
        fit = seconds(lambda clf=clf, X=X, y=y: clf.fit(X, y), 1)
        with mock.patch("sureset.guard.gate.Gate.learn", return_value=None):
            ratios = [fit / seconds(lambda clf=clf, X=X, y=y: clf.fit(X, y), 1)]
        many = X.sample(rows // (10 if X.shape[1] == 1 else 1), replace=True, random_state=0)
        for batch, repeats in ((many, 3), (X[:1], 200)):
            without, gated = (
                seconds(lambda model=model, batch=batch: accepted(model, batch), repeats)
                for model in models
            )
            ratios.append(gated / without)
        lines.append([name, *(f"{ratio:.2f}" for ratio in ratios)])
    print_table(["Set", "fit", "decide, a large batch", "decide, one row"], lines)


if __name__ == "__main__":
    warnings.simplefilter("ignore", sureset.SuresetWarning)
    {"unknown": unknown, "honest": honest, "time": timed}[sys.argv[1]](*map(int, sys.argv[2:]))
