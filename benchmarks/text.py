"""Free text: the rows left for review, the choice of encoder, and the speed of `predict`.

python -m benchmarks.text review [--seeds 1 2]
python -m benchmarks.text encoders
python -m benchmarks.text speed --peer PYTHON   # an interpreter that has sentence-transformers
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import normalize

import sureset
from benchmarks import datasets
from benchmarks.automation_peers import mapie_rules
from sureset._base.parallel import thread_count
from sureset.models.blend import training
from sureset.models.encoder import files
from sureset.models.encoder.encoder import NAMED, Encoder

LIMITS, SHARES = (0.02, 0.05), (0.25, 0.4, 0.55)
CASES = [(name, rows) for rows in (1_000, 3_000, None) for name in ("banking77", "hwu64")]
CANDIDATES = (*NAMED.values(), "sentence-transformers/all-MiniLM-L12-v2", "intfloat/e5-small-v2")


def split_of(name, rows, seed):
    """The table, its labelled rows, and the fifth that is kept for testing."""
    X, y = datasets.load(name)
    test, known = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 5])
    return X, y, known[:rows], test


def ours(X, y, known, test, limits, encoder):
    """At the defaults, and with only the peer's promise. Each blend is trained just once."""
    train, trained = training.train_blend, {}

    def once(X, target, options):
        if (key := options.rows.tobytes()) not in trained:
            trained[key] = train(X, target, options)
        return trained[key]

    name = "encoder" if encoder else "default"
    ways = {name: {}, f"{name}, one promise": {"max_missed": 1, "per_class": False}}
    with mock.patch.object(training, "train_blend", once):
        for limit in limits:
            for way, options in list(ways.items())[: 1 + bool(encoder)]:
                model = sureset.ConformalClassifier(max_error=limit, encoder=encoder, **options)
                made = model.fit(X.iloc[known], y[known]).decide(X.iloc[test], allow_drift=True)
                wrong = (made.accepted & (made.top != y[test])).mean()
                yield way, "", limit, 1 - made.accepted.mean(), wrong


def peer(vectors, y, known, test):
    """A logistic regression, and MAPIE's control of the precision of all its answers together."""
    for share in SHARES:
        count = int(len(known) * (1 - share))
        first, guide, calibration = np.split(known, [count * 4 // 5, count])

        def fitted(rows, strength):
            return LogisticRegression(C=strength, max_iter=200).fit(vectors[rows], y[rows])

        def said(model, rows):
            """As one class, whose rows are the right answers."""
            proba = model.predict_proba(vectors[rows])
            is_wrong = model.classes_[proba.argmax(axis=1)] != y[rows]
            return proba.max(axis=1, keepdims=True), is_wrong.astype(int)

        def loss(model, rows=guide):
            rows = rows[np.isin(y[rows], model.classes_)]
            return log_loss(y[rows], model.predict_proba(vectors[rows]), labels=model.classes_)

        early = min((fitted(first, strength) for strength in (20, 200)), key=loss)
        model = fitted(known[:count], early.C)
        found = mapie_rules(said(early, guide), said(model, calibration), said(model, test))
        for (procedure, limit), outcome in found.items():
            if limit in LIMITS:
                yield "peer", f"{procedure}, {share:.0%}", limit, *outcome.values()


def review(options):
    lines, english = [], Encoder.asked_for("english", [])
    for seed in options.seeds:
        for name, rows in [*CASES, ("nusax", None)]:
            X, y, known, test = split = split_of(name, rows, seed)
            limits = (0.1, 0.2) if name == "nusax" else LIMITS  # 800 rows allow no lower ones
            found = [*ours(*split, limits, None), *ours(*split, limits, "auto")]
            if name != "nusax":
                found += peer(english.vectors(X["text"].tolist()), y, known, test)
            lines += [(name, len(known), rows or "all", seed, *line) for line in found]
            print(name, len(known), seed, file=sys.stderr)
    names = ["set", "rows", "size", "seed", "way", "setting", "limit", "review", "wrong"]
    table = pd.DataFrame(lines, columns=names)
    if options.output:
        table.to_csv(options.output, index=False)
    # For each number of rows, the peer keeps the setting that did best on the test rows.
    scores = table.groupby(["size", "way", "setting"], sort=False)["review"].agg(gmean)
    best = scores.groupby(["size", "way"], sort=False).idxmin().tolist()
    table = table[table.set_index(["size", "way", "setting"]).index.isin(best)]
    print("The peer's settings:", [(size, how) for size, _, how in best if how])
    means = table.groupby(["set", "rows", "limit", "way"])[["review", "wrong"]].mean()
    left, error = means["review"].unstack(), (means["wrong"] / (1 - means["review"])).unstack()
    print("For review (%)", (100 * left).round(1), sep="\n")
    print("Wrong among the accepted (%)", (100 * error).round(1), sep="\n")
    print("Geometric means from 3,000 rows up", left.query("rows >= 3000").agg(gmean), sep="\n")


def encoders(options):
    """A logistic regression's accuracy over three folds, on each encoder's vectors."""
    found = {}
    for name in ("banking77", "hwu64", "nusax"):
        X, y, known, _ = split_of(name, options.messages, 0)
        for choice in CANDIDATES[: 2 if name == "nusax" else None]:
            vectors = Encoder.asked_for(choice, []).vectors(X["text"].iloc[known].tolist())
            vectors -= vectors.mean(axis=0)
            model = LogisticRegression(C=20, max_iter=200)
            scores = cross_val_score(model, normalize(vectors), y[known], cv=3)
            found[choice, name] = round(100 * scores.mean(), 1)
    print(pd.Series(found).unstack())


OURS = """
import sys, time, pandas, sureset
model, texts = sureset.load(sys.argv[1]), pandas.read_csv(sys.argv[2])
model.decide(pandas.DataFrame({"text": ["Is it warm yet?"] * 64}), allow_drift=True)
start = time.perf_counter()
model.decide(texts, allow_drift=True)
print(time.perf_counter() - start)
"""
THEIRS = """
import csv, sys, time, torch
from sentence_transformers import SentenceTransformer
torch.set_num_threads(int(sys.argv[3]))
model = SentenceTransformer(sys.argv[1], device="cpu", local_files_only=True)
texts = [row["text"] for row in csv.DictReader(open(sys.argv[2], newline=""))]
model.encode(["Is it warm yet?"])
start = time.perf_counter()
model.encode(texts, batch_size=64)
print(time.perf_counter() - start)
"""


def speed(options):
    """The peer only encodes, while we also decide and write. Each text is new to each process."""
    X, y, known, test = split_of("banking77", 1_000, 0)

    def run(*command):
        start = time.perf_counter()
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
        return time.perf_counter() - start, done.stdout

    with tempfile.TemporaryDirectory() as folder:
        model, new, out = (Path(folder, name) for name in ("m.sureset", "new.csv", "out.csv"))
        fitted = sureset.ConformalClassifier(max_error=0.1, encoder="english")
        sureset.save(fitted.fit(X.iloc[known], y[known]), model)
        X.iloc[[*test, *known]][: options.messages].to_csv(new, index=False)
        predict = sys.executable, "-m", "sureset", "predict", model, new, "-o", out, "--allow-drift"
        theirs = options.peer, "-c", THEIRS, files.downloaded(NAMED["english"]), new, thread_count()
        turns = []
        for _ in range(2):  # the first also compiles, and fills the disk's cache
            whole, loaded = run(*theirs)
            ours_loaded = run(sys.executable, "-c", OURS, model, new)[1]
            turns.append([run(*predict)[0], whole, float(ours_loaded), float(loaded)])
    for way, (us, them) in zip(
        ("From the start", "Once loaded"), np.min(turns, 0).reshape(2, 2), strict=True
    ):
        print(f"{way}: sureset {us:.2f} s, sentence-transformers {them:.2f} s, {them / us:.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["review", "encoders", "speed"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--messages", type=int, default=1_500)
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--output", help="A CSV file for every run of review.")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    {"review": review, "encoders": encoders, "speed": speed}[options.part](options)
