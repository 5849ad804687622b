import numpy as np
import pytest


def _forest_like(random, rows, classes=6, votes=60):
    """A tree vote's tied probabilities, for rows of which some are plain and some confused."""
    logits = random.normal(size=(rows, classes)) * random.choice([1.0, 6.0], size=(rows, 1))
    labels = (2 * logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    soft = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return (random.multinomial(votes, soft) / votes).astype(np.float32), labels


@pytest.fixture
def forest_like():
    return _forest_like
