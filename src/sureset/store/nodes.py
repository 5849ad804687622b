"""Between objects and the manifest's JSON nodes, by way of saved records."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from inspect import get_annotations
from types import UnionType
from typing import Any, Literal, Protocol, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from sureset._base.errors import InputError, require
from sureset._base.inputs import Array
from sureset.store.archive import WrongFile
from sureset.store.records import RECORDS, Record, record_of

SAVEABLE = "Save a calibration, policy, score or monitor, or an estimator with a built-in model."


@dataclass(eq=False)
class Saved:
    """A record as a file holds it: plain data, which an upgrade may change in place."""

    name: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class _FunctionName:
    name: str


class Packer:
    """Turns objects into nodes, and collects their arrays. A shared object is written once."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._ids: dict[int, int] = {}
        self._written: list[object] = []  # kept alive, since a freed object's id is used again

    def node(self, value: object) -> object:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, tuple):
            return [self.node(item) for item in value]
        if isinstance(value, dict):
            return {"dict": [[self.node(key), self.node(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray):
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        if record := record_of(value):
            return self._record(record, value)
        raise InputError(f"The type {type(value).__name__} can't be saved. {SAVEABLE}")

    def _record(self, record: Record, value: object) -> dict[str, object]:
        if id(value) in self._ids:
            return {"same": self._ids[id(value)]}
        number = self._ids[id(value)] = len(self._ids)
        self._written.append(value)
        value = value._for_saving() if hasattr(value, "_for_saving") else value
        fields = {
            name: {"function": repr(value)}
            if name == "function"
            else self.node(getattr(value, name))
            for name in record.fields
        }
        return {"type": record.name, "id": number, "fields": fields}


class Unpacker:
    """Turns nodes of any format version into plain data. It builds no object."""

    def __init__(self, read_array: Callable[[int], Array]) -> None:
        self._read_array = read_array
        self._records: dict[int, Saved] = {}

    def value(self, node: object) -> Any:
        match node:
            case list():
                return tuple(map(self.value, node))
            case {"float": str(text)}:
                return float(text)
            case {"dict": list(pairs)}:
                return {self.value(key): self.value(item) for key, item in pairs}
            case {"array": int(number)}:
                return self._read_array(number)
            case {"same": int(number)}:
                return self._records[number]
            case {"function": str(name)}:
                return _FunctionName(name)
            case {"type": str(name), "id": int(number), "fields": dict(fields)}:
                saved = Saved(name, {key: self.value(item) for key, item in fields.items()})
                self._records[number] = saved
                return saved
        require(not isinstance(node, dict), "it holds an unknown kind of entry")
        return node


class Builder:
    """Builds today's records, once each field is seen to have the type that its class declares.

    Ranges, shapes and how the parts fit together are for the constructors to check.
    """

    def __init__(self, function: object = None) -> None:
        self._function = function
        self.objects: dict[Saved, object] = {}
        self.used_function = False

    def built(self, value: object) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self.built, value))
        if isinstance(value, dict):
            return {key: self.built(item) for key, item in value.items()}
        if isinstance(value, _FunctionName):
            return self._own_function(value.name)
        if not isinstance(value, Saved):
            return value
        if value not in self.objects:
            require(value.name in RECORDS, f"it holds the unknown record {value.name!r}")
            kind, fields = RECORDS[value.name].type, self.built(value.fields)
            check_types(kind, fields, value.name)
            self.objects[value] = kind(**fields)
        return self.objects[value]

    def _own_function(self, name: str) -> object:
        if not callable(self._function):
            raise WrongFile(
                f"This model scores with your own function, {name}, and a file holds no code. "
                f"Open it in Python with sureset.load(path, nonconformity={name})."
            )
        self.used_function = True
        return self._function


def check_types(kind: type, fields: Mapping[str, object], record: str) -> None:
    """Refuse fields that the dataclass `kind` lacks, or annotates with another type."""
    annotations = _annotations(kind)
    for name, value in fields.items():
        require(name in annotations, f"its {record} record has the unknown field {name!r}")
        require(
            _has_type(value, annotations[name]),
            f"the field {name!r} of its {record} record has the wrong type",
        )


_annotations = cache(get_type_hints)


def _has_type(value: object, annotation: Any) -> bool:
    """Whether a value, with all that it holds, is what an annotation describes."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is None:
        return annotation is Any or _is_instance(value, annotation)
    if origin in (Union, UnionType):
        return any(_has_type(value, option) for option in arguments)
    if origin is Literal:
        return any(type(value) is type(option) and value == option for option in arguments)
    if origin in (np.ndarray, NDArray):  # which of the two depends on NumPy's version
        if not isinstance(value, np.ndarray) or not value.dtype.isnative:
            return False
        scalar = get_args(arguments[1])[0] if origin is np.ndarray else arguments[0]
        return _has_type(value.dtype.type(), scalar)
    if not _is_instance(value, origin):
        return False
    if isinstance(value, Mapping):
        return _all_have_type(value, arguments[0]) and _all_have_type(value.values(), arguments[1])
    if origin is tuple and isinstance(value, tuple) and ... not in arguments:
        return len(value) == len(arguments) and all(map(_has_type, value, arguments))
    return not isinstance(value, Sequence) or _all_have_type(value, arguments[0])


def _all_have_type(values: Iterable[object], annotation: object) -> bool:
    return all(_has_type(value, annotation) for value in values)


def _is_instance(value: object, kind: type) -> bool:
    """As `isinstance`, but a protocol goes by its members, and numbers by what users may give."""
    if kind is int:
        return type(value) is int
    if kind is float:  # NumPy would keep a larger int as an object
        return isinstance(value, float) or (type(value) is int and abs(value) < 2**63)
    if kind is bool:
        return isinstance(value, int) and value in (0, 1)
    if Protocol in kind.__bases__:
        return _members(kind) <= set(dir(value))  # `hasattr` would compute every property
    return isinstance(value, kind)


@cache
def _members(protocol: type) -> set[str]:
    """The names that a protocol asks for, special methods apart."""
    declared = {name for base in protocol.__mro__ for name in get_annotations(base)}
    names = {name for name in (*dir(protocol), *declared) if not name.startswith("__")}
    return names - {"_abc_impl", "_is_protocol", "_is_runtime_protocol"}
