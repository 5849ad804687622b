"""Tensors on any device and in any precision, for every array argument."""

import numpy as np
import pytest

import sureset
from sureset._base.display import plain

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
ROWS = 400


class Elsewhere(torch.Tensor):
    """Refuses to become an array unless asked to move, as a tensor on a GPU does."""

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert this device's tensor to numpy")
        return self.as_subclass(torch.Tensor).numpy(force=True)

    def __array__(self, *args, **options):
        return self.numpy()


def on_device(values, precision):
    tensor = torch.tensor(values)
    if tensor.is_floating_point():
        tensor = tensor.to(precision).requires_grad_()
    return tensor.cuda() if torch.cuda.is_available() else tensor.as_subclass(Elsewhere)


def arrays():
    """Values that bfloat16 holds exactly."""
    random = np.random.default_rng(0)
    logits = np.rint(random.normal(size=(ROWS, 3)) * 24) / 8
    y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    top = logits.argmax(axis=1)
    return {
        "logits": logits,
        "proba": np.where(np.arange(3) == top[:, None], 0.75, 0.125),
        "y": y,
        "classes": np.arange(3),
        "right": top == y,
        "several": logits > 0,
        "ids": np.arange(ROWS),
        "strata": np.arange(ROWS) % 2,
        "point": logits[:, 0].copy(),
        "value": logits[:, 0] + random.integers(-8, 9, ROWS) / 8,
        "positive": random.integers(1, 9, ROWS) / 4,
    }


def sets(logits, y, classes, strata, ids, positive, **_):
    options = {"classes": classes, "smooth": True, "seed": 0, "logits": True}
    cal = sureset.calibrate(logits, y, strata=strata, weights=positive, **options)
    found = cal.predict(logits, strata=strata, row_ids=ids, weights=positive)
    return found, sureset.evaluate(found, y, strata=strata, groups=ids)


def batches(logits, y, **_):
    return sureset.calibrate(list(logits), list(y), logits=True).p_values(list(logits))


def decisions(logits, y, right, **_):
    cal = sureset.calibrate(logits, y, logits=True, seed=0)
    policy = sureset.certify(cal, 0.3, eligible=right | (y == 0))
    decided = policy.decide(logits, eligible=right)
    others = sureset.select(cal, logits), sureset.calibrate_probabilities(cal).predict(logits)
    return decided, policy.evaluate(decided, y), others


def monitor(logits, y, ids, **_):
    watch = sureset.Monitor(sureset.calibrate(logits, y, logits=True, seed=0))
    watch.update(logits, y, row_ids=ids)
    return watch.status()


def intervals(point, value, positive, strata, **_):
    given = {"spread": positive, "lower": point, "upper": point, "strata": strata}
    cal = sureset.calibrate_regression(point, value, **given)
    found, chances = cal.predict(point, **given), cal.predict_distribution(point, **given)
    checked = sureset.evaluate(found, value)
    return found, found.contains(value), checked, chances.probability_above(value)


def several_labels(proba, several, **_):
    answers = sureset.calibrate_multilabel(proba, several).predict(proba)
    return answers, sureset.evaluate(answers, several)


def scores(logits, proba, y, point, **_):
    distance = sureset.scores.KnnDistance.fit(logits[:100], y[:100])
    cal = sureset.calibrate(proba[100:], y[100:], nonconformity=distance, features=logits[100:])
    outliers = sureset.calibrate_outliers(point).select(point)
    return cal.p_values(proba, features=logits), sureset.tune(proba, y), outliers


def features(logits, y, value, ids, **_):
    clf = sureset.ConformalClassifier(trees=3).fit(logits, y, groups=ids)
    reg = sureset.ConformalRegressor(trees=3).fit(logits, value)
    weights = sureset.shift_weights(logits[:60], logits[60:120])
    return clf.predict_set(logits), reg.predict_interval(logits), weights


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(
    "job", [sets, batches, decisions, monitor, intervals, several_labels, scores, features]
)
def test_tensors_give_what_arrays_do(job, precision):
    tensors = {name: on_device(values, precision) for name, values in arrays().items()}
    assert plain(job(**tensors)) == plain(job(**arrays()))
