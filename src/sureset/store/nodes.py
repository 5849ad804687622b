"""Between objects and the manifest's JSON nodes."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sureset.errors import InputError, require
from sureset.inputs.arrays import Array
from sureset.store.archive import WrongFile
from sureset.store.types import type_named

SAVEABLE = "Save a calibration, policy, score or monitor, or an estimator with the built-in forest."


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
        if type_named(type(value).__name__) is type(value):
            return self._object(value)
        raise InputError(f"The type {type(value).__name__} can't be saved. {SAVEABLE}")

    def _object(self, value: Any) -> dict[str, Any]:
        if id(value) in self._ids:
            return {"same": self._ids[id(value)]}
        own_id = self._ids[id(value)] = len(self._ids)
        fields = {
            field.name: {"function": repr(value)}
            if field.name == "function"
            else self.node(getattr(value, field.name))
            for field in dataclasses.fields(value)
            if field.init
        }
        return {"type": type(value).__name__, "id": own_id, "fields": fields}


class Unpacker:
    """Rebuilds objects through their constructors, which check what they are given."""

    def __init__(self, read_array: Callable[[int], Array], function: Any) -> None:
        self._read_array, self._function = read_array, function
        self.objects: dict[int, Any] = {}
        self.used_function = False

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
                return self.objects[number]
            case {"function": str(name)}:
                return self._own_function(name)
            case {"type": str(name), "id": int(number), "fields": dict(fields)}:
                require(type_named(name), f"it holds the unknown type {name!r}")
                built = type_named(name)(**{key: self.value(item) for key, item in fields.items()})
                self.objects[number] = built
                return built
        require(not isinstance(node, dict), "it holds an unknown kind of entry")
        return node

    def _own_function(self, name: str) -> Any:
        if not callable(self._function):
            raise WrongFile(
                f"This model scores with your own function, {name}, and a file holds no code. "
                f"Open it in Python with sureset.load(path, nonconformity={name})."
            )
        self.used_function = True
        return self._function
