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
from sureset.pipeline.recent import RecentRows

# These guided the design, with other seeds. The others had no say in it.
SHAPING = ["pendigits", "optdigits", "segment", "letter", "banking77", "semeion", "robot-nav"]
SHAPING += ["splice", "waveform5000"]
OTHERS = ["page-blocks", "hwu64", "theorems", "nursery", "hypothyroid"]
SHARES, SEEDS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3), (0, 1)
MOST_ROWS, BATCH_ROWS, STREAM_STEP, HONEST_BATCHES = 3_000, 1_000, 25, 500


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


def streamed(predictor: Predictor, X: pd.DataFrame) -> np.ndarray:
    """From a cold start, each row gets the verdict on the rows before it, as in a monitor."""
    recent, options, found = RecentRows(predictor), AnswerOptions(), []
    for at in range(0, len(X), STREAM_STEP):
        answers = predictor.answer(predictor.read(X[at : at + STREAM_STEP]), options, lazily=True)
        verdict = recent.judgement
        is_open = not (verdict and verdict.is_broken)
        found.append((answers.under(verdict) if verdict else answers).decisions.accepted & is_open)
        recent.judged(answers)
    return np.concatenate(found)


def shuffled(name: str, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    X, y = datasets.load(name)
    order = rng.permutation(len(X))
    return X.iloc[order], np.asarray(y)[order]


def with_unknown(name: str, seed: int) -> Iterator[tuple]:
    """Models that never saw a tenth of the classes, with batches and their unknown rows."""
    rng = np.random.default_rng(seed)
    X, y = shuffled(name, rng)
    classes, sizes = np.unique(y, return_counts=True)
    able = classes[(sizes >= 50) & (sizes < len(y) / 2)]
    is_out = np.isin(y, rng.choice(able, max(round(len(classes) / 10), 1), replace=False))
    rows = min(MOST_ROWS, np.count_nonzero(~is_out) * 2 // 3)
    models = fitted_both_ways(X[~is_out][:rows], y[~is_out][:rows])
    known, others = X[~is_out][rows:][:MOST_ROWS], X[is_out][:BATCH_ROWS]
    rng = np.random.default_rng(seed)
    for share in SHARES:
        size = min(BATCH_ROWS, len(known), int(len(others) / share))
        odd = rng.choice(len(others), round(share * size), replace=False)
        usual = rng.choice(len(known), size - len(odd), replace=False)
        order = np.random.default_rng(seed).permutation(size)
        yield (
            *models,
            pd.concat([others.iloc[odd], known.iloc[usual]]).iloc[order],
            order < len(odd),
        )


def unknown() -> None:
    lines = {}
    for name in SHAPING + OTHERS:
        found = []
        for ungated, gated, X, is_odd in (one for at in SEEDS for one in with_unknown(name, at)):
            ways = [accepted(ungated, X, alone=True), accepted(gated, X, alone=True)]
            ways += [streamed(gated, X), accepted(ungated, X), accepted(gated, X)]
            found.append([way[is_odd].sum() / max(way.sum(), 1) for way in ways])
            found[-1] += [way[~is_odd].mean() for way in (ways[0], ways[-1])]
        lines[name] = np.mean(found, axis=0)
    for title, names in (("Shaping", SHAPING), ("Others", OTHERS), ("All", SHAPING + OTHERS)):
        lines[title] = np.mean([lines[name] for name in names], axis=0)
    header = ["Set", "Added error: no check", "a lone row", "a stream", "a batch, no gate"]
    header += ["a batch", "Known rows accepted: no check", "a batch"]
    print_table(header, [[name, *(f"{x:.1%}" for x in line)] for name, line in lines.items()])


def honest() -> None:
    """Each batch is judged against calibration rows that are drawn afresh, as a new fit's are."""
    rng, lines = np.random.default_rng(0), {}
    for kind in ("binary", "multiclass", "extra", "text", "production"):
        for name in sorted(set(datasets.names(kind)) - {"ames"}):
            X, y = shuffled(name, np.random.default_rng(0))
            rows = min(MOST_ROWS, len(X) * 2 // 3)
            ungated, gated = fitted_both_ways(X[:rows], y[:rows])
            if (gate := (guard := gated.guard).gate) is None:
                continue
            X, y = X[rows : rows + 5_000], y[rows : rows + 5_000]
            seen = gated.answer(gated.read(X), AnswerOptions(), lazily=True).batch.inspection
            held, known, cells = 0, gate.calibration[0].sum(), seen.cells[:, seen.eligible]
            # New rows, drawn with replacement, stand in for both sides.
            for size in np.geomspace(10, 5_000, HONEST_BATCHES).astype(int):
                drawn, batch = (
                    gate.counts(
                        cells.take(rng.integers(cells.shape[1], size=n), 1), np.ones(n, bool)
                    )
                    for n in (known, size)
                )
                held += bool(replace(guard, gate=replace(gate, calibration=drawn))._strange(batch))
            of_one = [bool(guard._strange(gate.counts(seen.cells, y == k))) for k in np.unique(y)]
            before, after = (accepted(model, X).mean() for model in (ungated, gated))
            far = np.mean(seen.reason_codes == len(guard.reasons) - 1)
            lines[name] = [before, after, far, held / HONEST_BATCHES, np.mean(of_one)]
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
