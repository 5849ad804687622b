"""Kernels check no bounds, so whatever loading accepts must be safe to run."""

import dataclasses
import itertools
import os
import subprocess
import sys
from collections import Counter
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from sureset._base.errors import InputError
from sureset.guard.model import Guard
from sureset.models.base import Target, TrainingOptions
from sureset.models.blend import stacking
from sureset.models.blend.training import train_blend
from sureset.models.forest.training import train_forest
from sureset.models.forest.trees import LEAF, Trees
from sureset.store.nodes import check_types

STRANGERS = [None, True, -1, 0, 3, 10**30, 0.5, "text", "number", (), ("a",), {}, np.zeros(3)]


def damaged(value, rng):
    """A copy with one field, at any depth, replaced or changed."""
    if rng.random() < 0.05:
        return STRANGERS[rng.integers(len(STRANGERS))]
    if dataclasses.is_dataclass(value):
        name = rng.choice([field.name for field in dataclasses.fields(value)])
        return with_damaged_field(value, name, rng)
    if isinstance(value, tuple) and value:
        at = rng.integers(len(value))
        middle = (damaged(value[at], rng),) * rng.integers(3)
        return value[:at] + middle + value[at + 1 :]
    if isinstance(value, np.ndarray):
        return damaged_array(value, rng)
    return STRANGERS[rng.integers(len(STRANGERS))]


def with_damaged_field(record, name, rng):
    """A copy that is built as the store would build it."""
    fields = {name: damaged(getattr(record, name), rng)}
    check_types(type(record), fields, type(record).__name__)
    return dataclasses.replace(record, **fields)


def damaged_array(array, rng):
    if not array.size:
        return np.ones(3, array.dtype)
    flipped, nudged = array.copy(), array.copy()
    flipped.view(np.uint8).flat[rng.integers(array.nbytes)] ^= 1 << rng.integers(8)
    nudged.flat[rng.integers(array.size)] = rng.choice([-2, -1, 0, array.max() + 1])
    shuffled = rng.permutation(array.ravel()).reshape(array.shape)
    reshaped = [array[1:], array[:0], array[None], array[::-1], np.concatenate([array, array])]
    options = [flipped, flipped, nudged, nudged, shuffled, array.astype(np.complex64), *reshaped]
    return options[rng.integers(len(options))]


def whole_blends():
    """Blends with every kind of member, and the rows that they read."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=320)
    X = pd.DataFrame({"size": y + rng.normal(size=320), "shop": [f"s{n % 40}" for n in range(320)]})
    X["note"] = [f"they said that case {row} was of kind {kind}" for row, kind in enumerate(y)]
    training = TrainingOptions(rows=np.arange(320), trees=2)

    def all_alike(weighing):
        return dict.fromkeys(weighing.names, 0.2), 0.0

    with mock.patch.object(stacking, "_weights_of", all_alike):
        targets = Target(y, (0, 1, 2)), Target(y.astype(float))
        return [train_blend(X, target, training).model for target in targets], X[:9]


def fuzz_blends(rounds):
    rng, (blends, X) = np.random.default_rng(0), whole_blends()
    for blend in blends:
        outcomes = Counter()
        for _ in range(rounds):
            try:
                part = rng.choice(["ensemble", "ensemble", "link"])
                copy = with_damaged_field(blend, part, rng)
            except (InputError, TypeError, ValueError, OverflowError):  # load reports all as damage
                outcomes["refused"] += 1
                continue
            with np.errstate(all="ignore"):
                copy.predict(X)
            outcomes["ran"] += 1
        assert min(outcomes["ran"], outcomes["refused"]) > rounds / 20


def test_a_damaged_blend_is_refused_or_runs():
    fuzz_blends(400)


def fuzz(rounds):
    rng = np.random.default_rng(0)
    X = [[rng.normal(), rng.choice([None, 1.0, 2.0]), f"c{row % 40}"] for row in range(80)]
    y = rng.integers(3, size=80)
    options = {"trees": 3, "min_samples_leaf": 3, "max_features": 1.0}
    uses = [(train_forest(X, y, classes=count, **options).forest, "average") for count in (3, None)]
    for model, method in [*uses, (Guard.learn(X), "inspect")]:
        outcomes = Counter()
        for _ in range(rounds):
            try:
                copy = damaged(model, rng)
                if type(copy) is type(model):
                    result = getattr(copy, method)(X)
                    if method == "inspect":
                        repr(copy.judge(result.tally))
                    outcomes["ran"] += 1
            except InputError:
                outcomes["refused"] += 1
        assert min(outcomes["ran"], outcomes["refused"]) > rounds / 20


def test_a_damaged_model_is_refused_or_runs():
    fuzz(1_000)


@pytest.mark.slow
def test_no_accepted_model_makes_a_kernel_leave_its_arrays(tmp_path):
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    script = f"import runpy; run = runpy.run_path({__file__!r})"
    script += "; run['fuzz'](10_000); run['fuzz_blends'](2_000)"
    subprocess.run([sys.executable, "-c", script], env=checked, check=True, timeout=900)


def test_every_shape_of_up_to_nine_nodes_is_refused_or_leads_to_a_leaf_of_its_own_tree():
    accepted = Counter()
    for nodes in range(10):
        for shape in itertools.product([0, LEAF], repeat=nodes):
            splits = shape.count(0)
            try:
                trees = Trees(
                    np.array(shape, np.int32),
                    np.zeros(splits, np.float32),
                    np.zeros(splits, np.bool_),
                    np.arange(nodes - splits, dtype=np.int32),
                )
            except InputError:
                continue
            leaves = trees.outcomes(np.float32([[-1], [1]]))
            assert (leaves.max(axis=1)[:-1] < leaves.min(axis=1)[1:]).all()
            accepted[nodes] += len(trees) == 1
    assert [accepted[nodes] for nodes in (1, 3, 5, 7, 9)] == [1, 1, 2, 5, 14]  # Catalan's numbers


@pytest.mark.parametrize(
    ("part", "field", "value"),
    [
        ("trees", "node_columns", 1),
        ("trees", "node_columns", -2),
        ("trees", "thresholds", np.nan),
        ("trees", "leaf_outcomes", 1_000),
        ("trees", "leaf_outcomes", -1),
        ("leaves", "starts", -1),
        ("leaves", "labels", 2),
        ("leaves", "shares", np.nan),
    ],
)
def test_a_value_out_of_range_is_named(part, field, value):
    X, y = [[0], [1]] * 20, [0, 1, 1, 1, 0] * 8
    forest = train_forest(X, y, classes=2, trees=2).forest
    array = getattr(getattr(forest, part), field).copy()
    array[0] = value
    with pytest.raises(InputError, match=f"{field} holds a value that is out of range"):
        dataclasses.replace(
            forest, **{part: dataclasses.replace(getattr(forest, part), **{field: array})}
        )
