"""The rival of `benchmarks.automation`, and the splits that every contender shares."""

import numpy as np
import pandas as pd

from benchmarks import datasets

LIMITS = (0.01, 0.02, 0.05)
ASSURANCE = 0.9
MOST_LABELLED, MOST_TESTED = 6_000, 4_000
SHORT_GRID = np.array([0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999])
# Boosted probabilities crowd near 1, so most grids follow their quantiles on held-out rows.
QUANTILES, LOWER_QUANTILES = np.linspace(0.02, 0.8, 19), np.linspace(0.01, 0.35, 18)
PROCEDURES = {
    "Holm, short grid": ("bonferroni_holm", SHORT_GRID),
    "Holm, quantiles": ("bonferroni_holm", QUANTILES),
    "split sequence": ("split_fixed_sequence", SHORT_GRID),
    "split sequence, quantiles": ("split_fixed_sequence", QUANTILES),
    "sequence with one start": (1, LOWER_QUANTILES),
    "sequence with three starts": (3, QUANTILES),
}


def split_of(name, seed):
    """(X, y) of the labelled rows, and of the rows kept for testing."""
    X, y = datasets.load(name)
    if name == "bank":  # shuffled, it is an ordinary table
        X = X.drop(columns=["id", "date"], errors="ignore")
    order = np.random.default_rng(seed).permutation(len(y))
    labelled = min(MOST_LABELLED, len(y) * 3 // 4)
    parts = order[:labelled], order[labelled:][:MOST_TESTED]
    return [(X.iloc[rows].reset_index(drop=True), y[rows]) for rows in parts]


def outcome(accepted, wrong):
    return {"review": float(1 - accepted.mean()), "wrong": float((accepted & wrong).mean())}


def _coded(name, seed):
    """All rows, with the text columns as categories, the class codes, and the labelled count."""
    (X, y), (new, truth) = split_of(name, seed)
    table = pd.concat([X, new], ignore_index=True).dropna(axis=1, how="all")
    table.columns = [f"c{at}" for at in range(table.shape[1])]
    for column in table.select_dtypes(exclude="number"):
        table[column] = table[column].astype(str).fillna("").astype("category")
    return table, np.unique(np.concatenate([y, truth]), return_inverse=True)[1], len(y)


def boosted_probabilities(name, seed, calibration_share):
    """(proba, y) for the rows that stop the boosting, that calibrate and that test."""
    import lightgbm

    table, y, labelled = _coded(name, seed)
    training = int(labelled * (1 - calibration_share))
    fit, stop, calibrate, test = np.split(
        np.arange(len(y)), [training * 85 // 100, training, labelled]
    )
    known = stop[np.isin(y[stop], y[fit])]
    watched = [(table.iloc[known], y[known])]
    model = lightgbm.LGBMClassifier(
        n_estimators=1000, learning_rate=0.05, colsample_bytree=0.7, reg_lambda=0.1
    ).set_params(n_jobs=1, verbose=-1, random_state=seed)
    patience = [lightgbm.early_stopping(30, verbose=False)]
    model.fit(table.iloc[fit], y[fit], eval_set=watched, callbacks=patience)
    proba = np.zeros((len(y), y.max() + 1))
    proba[:, model.classes_] = model.predict_proba(table)
    return [(proba[rows], y[rows]) for rows in (stop, calibrate, test)]


def mapie_rules(guide, calibration, test):
    """One precision controller for each class, under each of MAPIE's testing procedures."""
    from mapie.risk_control import BinaryClassificationController, FWERFixedSequenceTesting

    def given(label, proba, y):
        rows = proba.argmax(axis=1) == label
        return proba[rows, label], y[rows] == label

    def threshold(label, limit, procedure):
        confidence, right = given(label, *calibration)
        earlier = given(label, *guide)
        if len(right) < np.log(1 - ASSURANCE) / np.log(1 - limit) or not len(earlier[0]):
            return np.inf  # too few rows for any test
        method, grid = PROCEDURES[procedure]
        if grid is not SHORT_GRID:
            grid = np.unique([0, *np.quantile(earlier[0], grid)])
        method = FWERFixedSequenceTesting(method) if isinstance(method, int) else method
        controller = BinaryClassificationController(
            lambda top: np.column_stack([1 - top, top]),
            "precision",
            1 - limit,
            confidence_level=ASSURANCE,
            list_predict_params=grid,
            fwer_method=method,
        )
        if method == "split_fixed_sequence":
            controller.learn_fixed_sequence_order(*earlier, binary=True)
        return min(controller.calibrate(confidence, right).valid_predict_params, default=np.inf)

    proba, y = test
    top, found = proba.argmax(axis=1), {}
    for procedure in PROCEDURES:
        for limit in LIMITS:
            bars = np.array([threshold(at, limit, procedure) for at in range(proba.shape[1])])
            found[procedure, limit] = outcome(proba.max(axis=1) >= bars[top], top != y)
    return found
