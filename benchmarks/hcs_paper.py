"""The protocol of Carreno et al. on the public multi-class sets, since theirs is not among them.

python -m benchmarks.hcs_paper [--bayes] [SET ...]
"""

import argparse

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.tables import print_table
from sureset.pipeline.comparison.compare import compare

STUDY = {
    "split": "60/30/10",
    "seeds": "13,25,45,50,56",
    "alphas": "0.01:0.25:0.01",
    "alpha": 0.01,
    "by_class": False,
    "find_copies": False,
}
SCORES = ["hinge", "gap", "brier", "hcs_sweep"]
# The paper's Table 1.
HOUSEHOLDS = {
    "Couple with young kids": 143,
    "Couple with teenagers": 1_514,
    "Couple with adult children": 3_567,
    "Only young adults": 3_550,
    "Only middle-aged adults": 6_985,
    "Seniors": 3_627,
}


def synthetic_households(seed: int = 0) -> pd.DataFrame:
    """SYNTHETIC: only the class counts are the paper's. It tests the command and shows nothing."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(range(len(HOUSEHOLDS)), list(HOUSEHOLDS.values())))
    centres = random.normal(scale=1.5, size=(len(HOUSEHOLDS), 4))
    values = (centres[labels] + random.normal(size=(len(labels), 4))).round(2)
    table = pd.DataFrame(values).add_prefix("synthetic_")
    return table.assign(synthetic_household=np.array(list(HOUSEHOLDS))[labels])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--bayes", action="store_true", help="also try the paper's slow search")
    parser.add_argument("--trees", type=int, default=300)
    options = parser.parse_args()
    scores, rows, frames = SCORES + ["hcs_bayes"] * options.bayes, [], []
    for name in options.sets or datasets.names("multiclass"):
        result = compare(*datasets.load(name), scores=scores, trees=options.trees, **STUDY)
        frames.append(result.to_frame().assign(set=name))
        rows += [
            (
                name,
                one.score + " (advised)" * (one.score == result.advice.score),
                one.coverage.shown(".2%"),
                one.mean_size.shown(".3f"),
                one.singleton_rate.shown(".1%"),
                f"{one.matched_size.mean:.3f}",
            )
            for one in map(result.at, scores)
        ]
    print_table(("set", "score", "coverage", "mean size", "one label", "size at 99%"), rows)
    print_table(
        ("score", "compliant", "marginal", "non-compliant", "size at 99%, to hinge's"),
        over_sets(pd.concat(frames)),
    )


def over_sets(frame: pd.DataFrame):
    """Compliance at every level of every set, and sizes at equal coverage (geometric mean)."""
    sizes = frame[frame.alpha == STUDY["alpha"]].pivot(
        index="set", columns="score", values="matched_size"
    )
    for score, own in frame.groupby("score", sort=False):
        counts = [(own.compliance == c).sum() for c in ("compliant", "marginal", "non-compliant")]
        ratios = sizes[score] / sizes["hinge"]
        mean = np.exp(np.log(ratios).mean())
        yield score, *counts, f"{mean:.3f} ({ratios.min():.3f} to {ratios.max():.3f})"


if __name__ == "__main__":
    main()
