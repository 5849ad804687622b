"""The default's interval score beside the peers', with the very same forest and rows.

python -m benchmarks.regression [splits] [trees]
"""

import sys
import warnings
from types import SimpleNamespace

import crepes
import numpy as np
from crepes.extras import DifficultyEstimator, binning
from mapie.conformity_scores import AbsoluteConformityScore
from mapie.regression import SplitConformalRegressor

import sureset
from benchmarks import datasets
from benchmarks.peers import GivenColumn
from benchmarks.tables import print_table
from sureset._base.display import quantity
from sureset.scores.residuals import interval_scores

ALPHA, TEST_SHARE = 0.1, 0.25


def for_crepes(trees, seed):
    """Our forest as crepes reads one. Its features are the trees' own predictions."""
    seeds = np.random.RandomState(seed).randint(2**31 - 1, size=trees)
    return SimpleNamespace(
        estimators_=[
            SimpleNamespace(predict=lambda X, at=at: X[:, at], random_state=seeds[at])
            for at in range(trees)
        ]
    )


def one_split(X, y, seed, trees):
    """Each method's (low, high) on the test rows, and their true values."""
    order = np.random.default_rng(1_000 + seed).permutation(len(y))
    test, known = np.split(order, [int(TEST_SHARE * len(y))])
    model = sureset.ConformalRegressor(
        "forest", calibration_size=0.25, trees=trees, random_state=seed
    ).fit(X.iloc[known], y[known])
    # The calibration keeps each row's prediction and value, which tells which rows they were.
    row_of = dict(zip(zip(model.predict(X.iloc[known]), y[known], strict=True), known, strict=True))
    cal = model.calibration_
    own = np.array([row_of[pair] for pair in zip(cal.forecast.prediction, cal.y, strict=True)])
    training = np.setdiff1d(known, own)

    forest = model.predictor_.models[0].forest
    votes = {
        name: forest.tree_predictions(X.iloc[rows])
        for name, rows in (("training", training), ("own", own), ("test", test))
    }
    point = {name: values.mean(axis=1) for name, values in votes.items()}
    residuals, ours = y[own] - point["own"], model.predict_interval(X.iloc[test])
    found = {"sureset": np.c_[ours.low, ours.high]}

    for name, symmetric in (("MAPIE absolute", True), ("MAPIE signed", False)):
        score = AbsoluteConformityScore(sym=symmetric)
        peer = SplitConformalRegressor(GivenColumn().unmoved(), conformity_score=score, prefit=True)
        peer.conformalize(point["own"][:, None], y[own])
        found[name] = peer.predict_interval(point["test"][:, None])[1][..., 0]

    encoded = forest.encoding.encode(X).astype(float)
    encoded = np.nan_to_num(encoded - np.nanmean(encoded[training], axis=0))
    encoded /= encoded[training].std(axis=0) + 1e-12
    by_variance = DifficultyEstimator().fit(
        votes["training"], learner=for_crepes(trees, seed), scaler=True
    )
    by_neighbours = DifficultyEstimator().fit(encoded[training], y=y[training], scaler=True)
    sigmas = {
        "variance": [by_variance.apply(votes[part]) for part in ("own", "test")],
        "neighbours": [by_neighbours.apply(encoded[rows]) for rows in (own, test)],
    }
    sigmas["deviation"] = np.sqrt(sigmas["variance"][0]), np.sqrt(sigmas["variance"][1])
    for name, (before, after) in sigmas.items():
        peer = crepes.ConformalRegressor().fit(residuals, sigmas=before)
        found[f"crepes {name}"] = peer.predict_int(
            point["test"], sigmas=after, confidence=1 - ALPHA
        )
    before, after = sigmas["variance"]
    bins, edges = binning(before, bins=int(np.clip(len(own) // 100, 2, 20)), seed=seed)
    peer = crepes.ConformalRegressor().fit(residuals, bins=bins)
    found["crepes binned"] = peer.predict_int(
        point["test"], bins=binning(after, bins=edges, seed=seed), confidence=1 - ALPHA
    )
    return found, y[test]


def main(splits=5, trees=100):
    lines = []
    for name in datasets.names("regression"):
        X, y = datasets.load(name)
        y, scores, covered = y.astype(float), {}, {}
        for seed in range(splits * (4 if len(y) < 1_000 else 1)):
            found, truth = one_split(X, y, seed, trees)
            for method, ends in found.items():
                scores.setdefault(method, []).append(interval_scores(*ends.T, truth, ALPHA).mean())
                covered.setdefault(method, []).append(
                    np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1]))
                )
        ours, *peers = scores
        best = min(peers, key=lambda method: np.mean(scores[method]))
        ratios = np.divide(scores[ours], scores[best])
        cells = [f"{quantity(np.mean(scores[m]))} ({np.mean(covered[m]):.1%})" for m in scores]
        lines.append(
            [name, *cells, f"{ratios.mean():.3f} ± {ratios.std(ddof=1) / len(ratios) ** 0.5:.3f}"]
        )
    print_table(["Interval score (coverage)", *scores, "ours / best peer"], lines)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*map(int, sys.argv[1:]))
