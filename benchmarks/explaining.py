"""Explaining rows, beside LightGBM's pred_contrib and shap's permutation explainer.

python -m benchmarks.explaining [ROWS] [TABLE ...]

LightGBM has its default settings and is trained on the same rows. shap explains our own model,
with its default number of evaluations and a background as small as ours. Each may use every core.
"""

import sys
import time
import warnings
from itertools import cycle

import numpy as np
import pandas as pd
import shap
from lightgbm import LGBMClassifier, LGBMRegressor

import sureset
from benchmarks import datasets
from benchmarks.timing import duration, race, times
from sureset.pipeline.explaining.background import ROWS

TABLES = ("diabetes", "abalone", "telco", "spambase")
_MOST_TRAINING, _SHAP_ROWS = 5_000, 10


def compare(name, rows):
    table = pd.read_csv(datasets.path(name)).sample(frac=1, random_state=0)[:_MOST_TRAINING]
    X, y, is_number = table.iloc[:, :-1], table.iloc[:, -1], table.columns[-1] == "target"
    # shap's maskers take only numbers, so text goes to it, and to LightGBM, as codes.
    texts = {column: X[column].astype("category") for column in X.select_dtypes(exclude="number")}
    codes = X.assign(**{column: cells.cat.codes for column, cells in texts.items()})
    ours = sureset.ConformalRegressor if is_number else sureset.ConformalClassifier
    model = ours(random_state=0).fit(X, y)
    booster = (LGBMRegressor if is_number else LGBMClassifier)(verbose=-1)
    booster.fit(codes, y, categorical_feature=list(texts))

    def output(values):
        frame = pd.DataFrame(values, columns=X.columns)
        for column, cells in texts.items():
            frame[column] = pd.Categorical.from_codes(frame[column].astype(int), dtype=cells.dtype)
        return model.predict(frame) if is_number else model.predict_proba(frame)[:, 0]

    numbers, rows = codes.to_numpy(np.float64), min(rows, len(X))
    permuting = shap.PermutationExplainer(output, numbers[-ROWS:], seed=0)
    permuting(numbers[:1], silent=True)  # compiles
    start = time.perf_counter()
    permuting(numbers[:_SHAP_ROWS], silent=True)
    by_shap = (time.perf_counter() - start) / _SHAP_ROWS
    for count in (rows, 1):
        # Rows differ in how long they take, so those that come alone take turns.
        lots = [slice(first, first + count) for first in range(0, min(rows, 50), count)]
        frames, arrays = cycle([X[lot] for lot in lots]), cycle([numbers[lot] for lot in lots])
        took = race(
            2 if count > 1 else 0.5,
            ours=lambda some=frames: model.explain(next(some)),
            lightgbm=lambda some=arrays: booster.booster_.predict(next(some), pred_contrib=True),
        )
        each = took["ours"] / count
        print(
            f"{name} ({X.shape[1]} columns), {count:,} at once: {duration(each)} a row; "
            f"{times(took['lightgbm'] / took['ours'])} LightGBM's speed, "
            f"{times(by_shap / each)} shap's",
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[2:] or TABLES:
        compare(name, int(sys.argv[1]) if sys.argv[1:] else 500)
