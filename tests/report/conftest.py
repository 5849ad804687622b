import numpy as np
import pytest

from sureset.certification.certify import certify
from sureset.conformal.calibrate import calibrate
from sureset.evaluation.profile import across_levels
from sureset.evaluation.singletons import singleton_error
from sureset.jobs import wording
from sureset.jobs.summary import Summary

AWKWARD = (
    "<script>document.title='ran'</script>",
    "$x^$ and $y$",
    "_private",
    "שלום עולם",
    "猫と犬",
    '"><img src=missing.png>{{ 7 * 7 }}\u202e\n' + "long" * 60,
)


@pytest.fixture(scope="session")
def awkward():
    return AWKWARD


@pytest.fixture(scope="session")
def draw_rows():
    def draw(names, rows, seed=0):
        """Probabilities, and labels that follow them."""
        rng = np.random.default_rng(seed)
        proba = rng.dirichlet(np.full(len(names), 0.3 / len(names)), rows)
        at = (proba.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1).clip(max=len(names) - 1)
        return proba, [names[one] for one in at]

    return draw


@pytest.fixture(scope="session")
def summary_for(draw_rows):
    def summarise(names, rows):
        calibration = calibrate(*draw_rows(names, rows), classes=names)
        policy, error = certify(calibration, 0.1), singleton_error(calibration, 0.1)
        opening = Summary(
            facts={"alpha": 0.1, "calibration": calibration},
            figures=[across_levels(calibration, *draw_rows(names, rows, seed=1)), policy],
            headline=[*wording.rule(policy), wording.sets_beside_rule(0.1, True)],
        )
        return opening + Summary.of(singleton_error=error, policy=policy)

    return summarise
