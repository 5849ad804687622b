"""A small object of every kind that can be saved, and what each answers.

`python -m tests.store.kinds` saves them under the current format version. Files that a release
has saved must never be made again: later releases are tested against them.
"""

import json
import warnings
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import sureset
from sureset import scores
from sureset._base.display import plain
from sureset.data.layout import Input
from sureset.jobs import fit as workflow
from sureset.jobs.labelled import Roles
from sureset.pipeline.recipe import Recipe
from sureset.scores.base import BY_NAME, Score
from sureset.store.archive import FORMAT_VERSION
from tests import encoders

SAVED = Path(__file__).parent / "saved"
IDS = {"row_ids": ["a", "b", "c", "d"]}
PROBA = np.array([[0.9, 0.05, 0.05], [0.2, 0.5, 0.3], [0.0, 0.25, 0.75], [0.4, 0.35, 0.25]])
FRAME = pd.DataFrame({"amount": [-2.0, 0.1, None, 2.0], "area": ["n", "s", "n", "new"]})
FRAME["note"] = ["very low", "it was very high today", None, "mid"]


def own_score(proba):
    return -np.sqrt(proba)


def save_all(folder):
    random = np.random.default_rng(0)
    proba = random.dirichlet([0.4] * 3, 60)
    labels = (random.random((60, 1)) > proba.cumsum(axis=1)[:, :2]).sum(axis=1)
    X = pd.DataFrame({"amount": random.normal(size=120).round(1), "area": ["n", "s"] * 60})
    number = X["amount"] + random.normal(size=120) / 3
    word = np.array(["low", "mid", "high"])[np.digitize(number, [-0.5, 0.5])]
    notes = [f"they said that case {row} was very {size} today" for row, size in enumerate(word)]
    plain_cal = sureset.calibrate(proba, labels)
    monitor = sureset.Monitor(sureset.certify(plain_cal, 0.4), window=50, recent=20)
    monitor.update(proba[:40], labels[:40], row_ids=range(40))
    points = random.normal(size=(60, 3))
    regression = sureset.calibrate_regression(proba[:, 0], labels, spread=proba[:, 1] + 1)
    multilabel = sureset.calibrate_multilabel(proba, random.random((60, 3)) < proba)

    def calibrated(score, **options):
        return sureset.calibrate(proba, labels, nonconformity=score, **options)

    def classifier(**options):
        return sureset.ConformalClassifier("forest", trees=3, folds=2, alpha=0.2, **options).fit(
            X, word
        )

    def regressor(**options):
        return sureset.ConformalRegressor("forest", trees=3, folds=2, alpha=0.2, **options).fit(
            X, number
        )

    review = sureset.Review(proba, model=plain_cal, max_error=0.4, max_missed={0: 0.5})
    review.record(review.pending[:3], labels[review.pending[:3]])
    objects = {
        "scores": (*(make() for make in BY_NAME.values()), scores.Tempered("aps", 2)),
        "smoothed": calibrated("aps", smooth=True, seed=1, by_class="clustered"),
        "strata": calibrated("hcs", strata=[True, False] * 30, by_class="auto"),
        "many-classes": sureset.calibrate(
            random.dirichlet([0.01] * 257, 12), range(12), classes=range(257)
        ),
        "own-function": calibrated(own_score),
        "ready-made": sureset.calibrate_scores(1 - proba, labels),
        "neighbours": calibrated(scores.KnnDistance.fit(points, labels, k=2), features=proba),
        "embedding": calibrated(scores.EmbeddingDistance.fit(points, labels), features=proba),
        "policy": sureset.certify(plain_cal, {0: 0.4, 2: 0.01}),
        "probabilities": sureset.calibrate_probabilities(plain_cal),
        "logits": sureset.calibrate(points, labels, logits=True),
        "weighted": calibrated("hinge", weights=proba[:, 0]),
        "answers": sureset.certify_answers(proba[:, 0], labels == 0, 0.4),
        "outliers": sureset.calibrate_outliers(points[:, 0]),
        "monitor": monitor,
        "review": review,
        "classifier": classifier(max_error=0.4),
        "classifier-cv": classifier(method="cv"),
        "regression": sureset.certify(regression, 0.4, cutoff=0.5),
        "several-targets": sureset.calibrate_regression(proba, proba**2, bounds=(0, 1)),
        "regressor": regressor(nonconformity="quantile", max_error=0.4, tolerance=1.5),
        "regressor-cv": regressor(method="cv"),
        "blend": sureset.ConformalClassifier(trees=3, max_error=0.4).fit(
            X.assign(note=notes), word
        ),
        "regressor-targets": sureset.ConformalRegressor("forest", trees=3, alpha=0.2).fit(
            X, np.c_[number, number**2]
        ),
        "grouped": sureset.ConformalClassifier("forest", trees=3).fit(
            X, number > np.median(number), groups=np.arange(120) // 2
        ),
        "timed": sureset.ConformalRegressor(trees=3).fit(X, number, time=np.arange(120)),
        "blend-regressor": sureset.ConformalRegressor(trees=3).fit(X, number**2),
        "multilabel": sureset.certify(multilabel, 0.3),
    }
    messages, topics = encoders.messages(120)
    # The file must not name a path of this machine.
    with chdir(folder), mock.patch.object(Path, "resolve", lambda path, **_: path):
        (beside := Path("encoded.encoder")).mkdir()
        encoded = sureset.ConformalClassifier(trees=3, encoder=str(encoders.exported(beside)))
        objects["encoded"] = encoded.fit(messages.set_axis(["note"], axis=1), topics)
    for score in objects.pop("scores"):
        objects[f"score-{type(score).__name__.lower()}"] = score
    for name, value in objects.items():
        sureset.save(value, folder / f"{name}.sureset")

    table = folder / "table.csv"
    tags = np.where(labels == 0, "p, q", np.array(list("pqr"))[labels])
    probabilities = pd.DataFrame(proba, columns=list("pqr"))
    for name, make, frame, recipe in (
        ("fit", workflow.fit, X.assign(y=word), Recipe(trees=3)),
        ("fit-regression", workflow.fit, X.assign(y=number), Recipe(task="regression", trees=3)),
        (
            "calibrate-multilabel",
            workflow.calibrate,
            probabilities.assign(y=tags),
            Recipe(task="multilabel"),
        ),
    ):
        frame.to_csv(table, index=False)
        make(Input(table), Roles(target="y"), recipe, folder / f"{name}.sureset")
    outputs = pd.DataFrame(points[:, :2], columns=["prediction_p", "prediction_q"])
    outputs.join(probabilities[["p", "q"]]).to_csv(table, index=False)
    workflow.calibrate(
        Input(table),
        Roles(target="p,q"),
        Recipe(task="regression"),
        folder / "calibrate-targets.sureset",
    )
    table.unlink()


def load(path):
    return sureset.load(path, nonconformity=own_score if path.stem == "own-function" else None)


def answers(model):
    """What a user would get from it."""
    if isinstance(model, Score):
        return plain(model(PROBA))
    if isinstance(model, sureset.Review):
        return plain([model.pending, model.run(lambda rows: rows % 3).labels])
    if isinstance(model, sureset.Monitor):
        model.update(PROBA, [0, 1, None, 2], row_ids=[0, 41, 42, 43])
        status = model.status()
        return plain([status.rows, status.labelled, status.coverage.value, status.holds])
    if isinstance(model, sureset.ConformalClassifier):
        decisions = model.policy_ and model.decide(FRAME)
        return plain([model.p_values(FRAME), model.predict_set(FRAME), decisions])
    if isinstance(model, sureset.ConformalRegressor):
        decisions = model.policy_ and model.decide(FRAME)
        return plain([model.predict(FRAME), model.predict_interval(FRAME), decisions])
    if isinstance(model, sureset.Calibration) and len(model.classes) > 3:
        return plain(model.p_values(np.eye(len(model.classes))[0])[0, :3])
    if isinstance(model, sureset.Calibration):
        options = {"strata": [True, False] * 2} if model.stratum_names else {}
        options |= {} if model.weights is None else {"weights": [0.1, 0.5, 1, 2]}
        return plain(model.p_values(PROBA - model.logits, features=PROBA, **options, **IDS))
    if hasattr(getattr(model, "calibration", None), "correct"):
        return plain(model.decide(PROBA[:, 0]))
    if hasattr(model, "_calibrated"):
        return plain(model.predict(PROBA))
    if hasattr(model, "select"):
        return plain(model.select(PROBA[:, 0] * 3))
    if hasattr(model, "by_target"):
        return plain(model.predict(PROBA[:, : len(model.by_target)]))
    if hasattr(model, "decisive"):
        given = {"predictions": PROBA[:, 0] * 3, "spread": PROBA[:, 1] + 1}
        return plain([model.decide(**given), model.calibration.predict(**given)])
    if hasattr(model, "decide"):
        return plain([model.decide(PROBA), model.calibration.predict(PROBA, 0.2)])
    return plain([model.predict(PROBA), model.predict_set(PROBA)])


def all_answers(folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sureset.SuresetWarning)
        found = {path.stem: answers(load(path)) for path in sorted(folder.glob("*.sureset"))}
    return json.loads(json.dumps(found))


if __name__ == "__main__":
    target = SAVED / f"version-{FORMAT_VERSION}"
    target.mkdir(parents=True)
    save_all(target)
    lines = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in all_answers(target).items())
    (target / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
