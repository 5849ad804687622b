"""Between objects and the manifest's JSON nodes, by way of saved records."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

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

    def node(self, value: Any) -> Any:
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

    def _record(self, record: Record, value: Any) -> dict[str, Any]:
        if id(value) in self._ids:
            return {"same": self._ids[id(value)]}
        own_id = self._ids[id(value)] = len(self._ids)
        value = value._for_saving() if hasattr(value, "_for_saving") else value
        fields = {
            name: {"function": repr(value)}
            if name == "function"
            else self.node(getattr(value, name))
            for name in record.fields
        }
        return {"type": record.name, "id": own_id, "fields": fields}


class Unpacker:
    """Turns nodes of any format version into plain data. It builds no object."""

    def __init__(self, read_array: Callable[[int], Array]) -> None:
        self._read_array = read_array
        self._records: dict[int, Saved] = {}

    def value(self, node: Any) -> Any:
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
    """Builds today's records through their constructors, which check what they are given."""

    def __init__(self, function: Any = None) -> None:
        self._function = function
        self.objects: dict[Saved, Any] = {}
        self.used_function = False

    def built(self, value: Any) -> Any:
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
            self.objects[value] = RECORDS[value.name].type(**self.built(value.fields))
        return self.objects[value]

    def _own_function(self, name: str) -> Any:
        if not callable(self._function):
            raise WrongFile(
                f"This model scores with your own function, {name}, and a file holds no code. "
                f"Open it in Python with sureset.load(path, nonconformity={name})."
            )
        self.used_function = True
        return self._function
