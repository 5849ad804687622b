"""The fast search: try a short list of scores, and keep hinge unless one clearly does better."""

import numpy as np

from sureset.conformal.levels import threshold_rank
from sureset.inputs.arrays import Array, Ints
from sureset.scores import HCS, SOCOP, Hinge
from sureset.scores.base import Score


def choose_score(
    proba: Array,
    labels: Ints,
    *,
    alpha: float,
    by_class: bool | str,
    objective: str,
    seed: int,
    calibration_rows: int,
    same_rows: bool,
    family: str = "auto",
) -> Score:
    """The score to calibrate with, from checked out-of-bag or out-of-fold probabilities."""
    rank = int(threshold_rank(len(labels), alpha))
    if proba.shape[1] <= 2 or rank > len(labels):
        return Hinge()

    def cost(score: Score) -> float:
        scores = score.compute(proba, None, None)
        limit = np.sort(scores[np.arange(len(labels)), labels])[rank - 1]
        sizes = (scores <= limit).sum(axis=1)
        return float(np.mean(np.where(sizes, sizes, 2) if objective == "size" else sizes != 1))

    others: list[Score] = [SOCOP(0.1)] if family == "auto" else []
    return min([Hinge(), HCS(), *others], key=cost)
