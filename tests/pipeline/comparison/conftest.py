import numpy as np
import pytest


@pytest.fixture(scope="session")
def blobs():
    def make(rows=400, classes=3, seed=0, apart=1.2):
        random = np.random.default_rng(seed)
        labels = random.integers(classes, size=rows)
        X = apart * np.eye(classes)[labels] + random.normal(size=(rows, classes))
        return X, np.array(list("abcdefgh"))[labels]

    return make
