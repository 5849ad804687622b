"""How many rows a review shows to people, beside its peers and beside a random sample.

python -m benchmarks.review answers [--runs 200]     # needs `pip install bargain`
python -m benchmarks.review checks | months | speed
python -m benchmarks.review unlabelled [SET ...]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.stats import binom, gmean

from benchmarks import datasets
from benchmarks.tables import print_table
from benchmarks.timing import duration, race

LIMITS, RISK = (0.02, 0.05, 0.1), 0.1


def answer_set(name):
    """The confidence of each answer, and whether it is wrong."""
    table = pd.read_csv(datasets.path(name))
    wrong = table.correct == 0 if "correct" in table else table.answer != table.truth
    return table.confidence.to_numpy(), wrong.to_numpy()


def in_order(confidence, wrong, random):
    return wrong[np.lexsort((random.random(len(wrong)), -confidence))]


def oracle(wrong, limit, error_of="all"):
    """The rows beyond the best cut, for someone who knows every label. The surest come first."""
    among = len(wrong) if error_of == "all" else np.arange(1, len(wrong) + 1)
    return len(wrong) - 1 - np.flatnonzero(wrong.cumsum() <= limit * among).max(initial=-1)


def ours(confidence, wrong, limit, seed, error_of="all"):
    """The rows asked about, whether the limit was passed, and the rounds."""
    import sureset

    review = sureset.Review.from_answers(
        np.zeros(len(wrong), int), confidence, max_error=limit, error_of=error_of, seed=seed
    ).run(lambda rows: wrong[rows].astype(int))
    unseen = ~review.reviewed
    among = len(wrong) if error_of == "all" else unseen.sum()
    return review.reviewed.sum(), wrong[unseen].sum() > limit * among, review.rounds


def pac(wrong, limit, size, random):
    """PAC labelling with uniform draws and an exact binomial bound."""
    drawn = np.sort(random.integers(len(wrong), size=size))
    allowed = np.count_nonzero(binom.cdf(np.arange(size), size, limit) <= RISK)
    finds = np.append(drawn[wrong[drawn]], np.full(allowed, len(wrong)))
    unseen = np.arange(len(wrong)) < (finds[allowed - 1] if allowed else 0)
    unseen[drawn] = False
    return len(wrong) - unseen.sum(), wrong[unseen].sum() > limit * len(wrong)


def bargain(wrong, limit, thresholds, seed):
    """BARGAIN's own package. Its proxy and oracle are look-ups, with no pool of threads."""
    from BARGAIN import BARGAIN_A
    from BARGAIN.models.AbstractModels import Oracle, Proxy

    class Answers(Proxy):
        def get_preds_and_scores(self, indxs, data_records):
            return np.zeros(len(indxs), int), -np.asarray(indxs, float)

    class People(Oracle):
        def get_pred(self, data_records, indxs=None):
            return wrong[indxs].astype(int)

        def is_answer_correct(self, data_indxs, data_records, proxy_output_at_indxs):
            return ~wrong[data_indxs]

    method = BARGAIN_A(Answers(), People(), 1 - limit, RISK, thresholds, verbose=False, seed=seed)
    labels, asked = method.process(np.arange(len(wrong)), return_oracle_usage=True)
    return sum(asked), (np.array(labels) != wrong).sum() > limit * len(wrong)


def trials(method, confidence, wrong, orders, limit, peer_runs):
    """For each of a method's settings, each run's rows and whether it passed the limit."""
    if method == "review":
        return [[ours(confidence, wrong, limit, run)[:2] for run in range(len(orders))]]
    if method == "PAC":
        random = np.random.default_rng(0)
        sizes = np.unique(np.geomspace(50, min(len(wrong), 10_000), 30).astype(int))
        return [[pac(order, limit, size, random) for order in orders] for size in sizes]
    runs = list(enumerate(orders[:peer_runs]))
    return [[bargain(order, limit, m, run) for run, order in runs] for m in (10, 20, 50, 100)]


def answers(runs, peer_runs, methods):
    """Rows beyond an oracle's. Each peer has the setting that is best for that set and limit."""
    lines, beyond = [], {method: [] for method in methods}
    for name in ("mmlu", "stance", "imagenet"):
        confidence, wrong = answer_set(name)
        orders = [in_order(confidence, wrong, np.random.default_rng(run)) for run in range(runs)]
        for limit in LIMITS:
            least = np.array([oracle(order, limit) for order in orders])
            line = [name, f"{limit:.0%}", f"{least.mean():,.0f}"]
            for method in methods:
                outcomes = np.array(trials(method, confidence, wrong, orders, limit, peer_runs))
                best = outcomes[outcomes[..., 0].mean(axis=1).argmin()]
                beyond[method].append((best[:, 0] - least[: len(best)]).mean())
                line.append(f"{beyond[method][-1]:,.0f} ({best[:, 1].mean():.0%})")
            lines.append(line)
    lines.append(["geometric mean", "", "", *(f"{gmean(own):,.1f}" for own in beyond.values())])
    print_table(["Set", "Limit", "Oracle", *methods], lines)


def checks(runs):
    """10,000 answers, of which 1 in 60 is wrong, under a limit of 5%."""
    lines, random = [], np.random.default_rng(0)
    doubt = random.beta(0.1, 5.9, 10_000)
    wrong = np.zeros(10_000, bool)
    wrong[np.argsort(random.random(10_000) / np.maximum(doubt, 1e-300))[:167]] = True
    for name, confidence in ("calibrated", 1 - doubt), ("useless", random.random(10_000)):
        asked, _, rounds = np.array(
            [ours(confidence, wrong, 0.05, s, "accepted") for s in range(runs)]
        ).T
        share = f"{np.mean(asked <= 250):.0%}"
        lines.append([name, f"{np.median(asked):.0f}", f"{asked.mean():.0f}", share, rounds.max()])
    print_table(["Confidence", "Median rows", "Mean rows", "At most 250", "Most rounds"], lines)


def unlabelled(names, limit=0.05):
    """From no labels, beside a random sample of the best size, `fit` and a review of the rest."""
    import sureset

    for name in names:
        X, y = datasets.load(name)
        review = sureset.Review(X, max_error=limit).run(y.__getitem__)
        unseen, order = ~review.reviewed, np.random.default_rng(0).permutation(len(y))
        totals, size = {}, 100
        while size < min(totals.values(), default=len(y)):  # no larger sample can do better
            sample, rest = order[:size], order[size:]
            with warnings.catch_warnings(action="ignore"):
                model = sureset.ConformalClassifier(trees=100).fit(X.iloc[sample], y[sample])
            after = sureset.Review(X.iloc[rest], model=model, max_error=limit)
            totals[size] = size + after.run(y[rest].__getitem__).reviewed.sum()
            size *= 2
        best, asked = min(totals, key=totals.get), review.reviewed.sum()
        error = np.mean(review.labels[unseen] != y[unseen])
        figures = f"{len(y):,}", f"{asked:,}", review.rounds, f"{error:.1%}", f"{totals[best]:,}"
        cells = [name, *figures, best, f"{asked / totals[best]:.2f}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def months(runs, limit=0.1):
    """Each later month of bank.csv, under a rule from its first three."""
    import sureset

    X, y = datasets.load("bank")
    month, X = X.date.str[:7].to_numpy(), X.drop(columns=["id", "date"])
    early = np.flatnonzero(month <= np.unique(month)[2])
    early = np.random.default_rng(0).permutation(early)[:6_000]
    model = sureset.ConformalClassifier("forest", trees=30, max_error=limit)
    model.fit(X.iloc[early], y[early])
    for name in np.unique(month)[3:]:
        rows, truth = X[month == name], y[month == name]
        proba, outcomes = model.predict_proba(rows), []
        wrong = model.classes_[proba.argmax(axis=1)] != truth
        accepted = model.decide(rows, partial=True).accepted
        for seed in range(runs):
            review = sureset.Review(proba, model=model.policy_, seed=seed).run(truth.__getitem__)
            unseen = ~review.reviewed
            outcomes.append((1 - unseen.mean(), wrong[unseen].sum() > limit * unseen.sum()))
        yield name, len(rows), wrong[accepted].sum() / max(accepted.sum(), 1), np.array(outcomes)


def print_months(runs):
    lines = [
        [name, f"{rows:,}", *(f"{share:.0%}" for share in (error, *outcomes.mean(axis=0)))]
        for name, rows, error, outcomes in months(runs)
    ]
    print_table(["Month", "Rows", "The rule's error", "Reviewed", "Runs over the limit"], lines)


def speed(rows):
    """Choosing each round from a million answers, and the wait between rounds with no model."""
    import time

    import sureset

    random = np.random.default_rng(0)
    confidence = 1 - random.random(rows) ** 3 / 2
    truth = (random.random(rows) > confidence).astype(int)
    X, y = datasets.load("letter")
    X, y = X[: rows // 50], y[: rows // 50]
    answers = np.zeros(rows, int)
    sureset.Review.from_answers(answers[:99], confidence[:99]).run(truth.__getitem__)  # compiles
    print("One sort:", duration(race(sort=lambda: np.argsort(confidence))["sort"]))
    for name, review, labels in [
        (f"{rows:,} answers", sureset.Review.from_answers(answers, confidence), truth),
        (f"{len(y):,} rows of letter, with no model", sureset.Review(X), y),
    ]:
        waits = []
        while (start := time.perf_counter()) and len(pending := review.pending):
            waits.append(time.perf_counter() - start)
            review.record(pending, labels[pending])
        print(f"{name}: the longest of {len(waits)} waits was {duration(max(waits))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["answers", "checks", "months", "unlabelled", "speed"])
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--peer-runs", type=int, default=20, help="for BARGAIN, which is slow")
    parser.add_argument("--methods", nargs="+", default=["review", "PAC", "BARGAIN"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    given = parser.parse_args()
    {
        "answers": lambda: answers(given.runs, given.peer_runs, given.methods),
        "checks": lambda: checks(given.runs),
        "months": lambda: print_months(given.runs),
        "unlabelled": lambda: unlabelled(given.sets),
        "speed": lambda: speed(given.rows),
    }[given.study]()
