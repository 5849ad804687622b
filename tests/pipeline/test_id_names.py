"""An id column may not have the name of a column that the model's answers have."""

import numpy as np
import pytest

from sureset._base.errors import InputError
from sureset.data.layout import Input
from sureset.jobs.fit import calibrate, fit
from sureset.jobs.labelled import Roles
from sureset.pipeline.recipe import Recipe

X = np.random.default_rng(0).normal(size=200)
CASES = {
    "width": (fit, "regression", {"x": X, "y": X + X[::-1]}),
    "low": (calibrate, "regression", {"prediction": X, "y": X + X[::-1]}),
    "high_z": (fit, "joint", {"x": X, "y": X + X[::-1], "z": X - X[::-1]}),
    "answer_pop": (fit, "multilabel", {"x": X, "y": ["pop", "rock;pop", "rock", "pop"] * 50}),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_refused_before_anything_is_saved(name, tmp_path):
    job, task, columns = CASES[name]
    data, model = Input(columns | {name: np.arange(len(X))}), tmp_path / "model"
    roles = Roles(target="y,z" if task == "joint" else "y", ids=(name,))
    with pytest.raises(InputError, match=f"{name}.*predict writes"):
        job(data, roles, Recipe(task=task, trees=5), model)
    assert not model.exists()
