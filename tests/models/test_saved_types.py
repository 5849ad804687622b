"""The store checks the type of every saved field, so that no constructor has to."""

from collections.abc import Callable, Mapping
from dataclasses import make_dataclass
from typing import Literal

import numpy as np
import pytest
from numpy.typing import NDArray

from sureset._base.errors import InputError
from sureset._base.inputs import Array, Floats
from sureset.models.base import Model
from sureset.models.own import ReadyMade
from sureset.store.nodes import Builder, Saved, check_types


@pytest.mark.parametrize(
    ("annotation", "right", "wrong"),
    [
        (int, [3, 10**30], [True, 3.0, None]),
        (float, [0.5, 3], [True, "3", 10**30]),
        (bool, [True, 0], [3, None]),
        ("str | None", ["a", None], [3, ()]),
        (bool | Literal["auto"], [False, "auto"], ["other", np.zeros(3)]),
        (tuple[str, ...], [(), ("a", "b")], ["ab", ("a", 1)]),
        (tuple[float, str], [(1, "a")], [(1,), ("a", 1), (1, "a", "b")]),
        (dict[str, int], [{}, {"a": 1}], [(), {1: 1}, {"a": "b"}]),
        (Mapping[str, float] | float, [{"a": 1}, 0.5], [{"a": None}]),
        (Array, [np.zeros(3, "u1")], [(0, 0), np.zeros(3, np.dtype("f8").newbyteorder())]),
        (Floats, [np.zeros(3)], [np.zeros(3, "f4"), 0.0]),
        (NDArray[np.floating], [np.zeros(3, "f4")], [np.zeros(3, "i4")]),
        (Callable[[int], int], [abs], ["abs"]),
        (Model, [ReadyMade()], [None, "forest"]),
    ],
)
def test_a_field_must_have_its_declared_type(annotation, right, wrong):
    kind = make_dataclass("Example", [("field", annotation)])
    kind.__module__ = __name__
    for value in right:
        check_types(kind, {"field": value}, "example")
    for value in wrong:
        with pytest.raises(InputError, match="wrong type"):
            check_types(kind, {"field": value}, "example")


def test_the_record_and_the_field_are_named():
    with pytest.raises(InputError, match="field 'values' of its value_leaves record"):
        Builder().built(Saved("value_leaves", {"values": np.zeros(3, "f4")}))
    with pytest.raises(InputError, match="value_leaves record has the unknown field 'other'"):
        Builder().built(Saved("value_leaves", {"other": 1}))
