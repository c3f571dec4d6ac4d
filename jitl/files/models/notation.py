"""How parts and the values in them are written as JSON, which names the arrays beside it."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Part:
    """One of the schema's kinds, or else an unfitted estimator or a splitter, which has no fields."""

    kind: str
    fields: dict[str, Any]
    params: dict[str, Any] | None = None  # of an estimator or a splitter


def map_parts(function: Callable[[Part], Any], value: Any) -> Any:
    """The value with each outermost part in it replaced."""
    if isinstance(value, Part):
        return function(value)
    if isinstance(value, list | tuple):
        return type(value)(map_parts(function, item) for item in value)
    if isinstance(value, dict):
        return {key: map_parts(function, item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return _object_array(map_parts(function, list(value)))
    return value


def _object_array(items: list) -> np.ndarray:
    return np.fromiter(items, object, len(items))


def _seal(array: np.ndarray) -> dict[str, Any]:
    """The zip's own checksums would not notice an array that another program has rewritten."""
    return {"dtype": array.dtype.str, "shape": list(array.shape), "crc32": zlib.crc32(array.tobytes())}


class Writer:
    """Gathers the arrays, each of them once, while it gives the JSON that names them."""

    def __init__(self, part_of: Callable[[Any], Part | None]) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._names: dict[int, str] = {}
        self._part_of = part_of

    def __call__(self, value: Any, place: str) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if np.isfinite(value) else {"float": str(value)}
        if isinstance(value, np.generic) and type(value.item()) in (bool, int, float, str):
            return {"scalar": self(value.item(), place), "dtype": value.dtype.str}
        if isinstance(value, np.ndarray | jax.Array | pd.Series | pd.Index):
            return self._array(np.asarray(value), place)
        if kind in (list, tuple, range):
            items = [self(item, place) for item in value]
            return {"tuple": items} if kind is tuple else items
        if kind is dict:
            return {"keys": self(list(value), place), "values": self(list(value.values()), place)}
        if isinstance(value, np.dtype) or (place.endswith(".dtype") and isinstance(value, type)):
            return np.dtype(value).name
        if kind is pd.Interval:
            return {"interval": self([value.left, value.right, value.closed], place)}
        return self._object(value, place)

    def _array(self, array: np.ndarray, place: str) -> dict[str, Any]:
        if array.dtype.hasobject:
            return {"objects": self(list(array), place)}
        name = self._names.setdefault(id(array), f"{len(self.arrays)}.{place.rpartition('.')[2]}")
        self.arrays[name] = array
        return {"array": name, **_seal(array)}

    def _object(self, value: Any, place: str) -> dict[str, Any]:
        if (part := self._part_of(value)) is None:
            remedy = (
                "give it a fold count with set_params(cv=5)" if place.endswith(".cv") else "use pickle or skops instead"
            )
            name = type(value).__name__
            raise TypeError(f"{place} holds a {name} from outside jitl, which a model file cannot store: {remedy}.")
        params = {} if part.params is None else {"params": self._named(part.params, place)}
        return {"kind": part.kind, **params, "fields": self._named(part.fields, place)}

    def _named(self, values: dict[str, Any], place: str) -> dict[str, Any]:
        return {name: self(value, f"{place}.{name}") for name, value in values.items()}


class Reader:
    """Gives back plain values and parts, which are still to be checked."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays = arrays

    def __call__(self, node: Any) -> Any:
        match node:
            case list():
                return [self(item) for item in node]
            case {"float": str(text)}:
                return float(text)
            case {"scalar": value, "dtype": str(dtype)} if np.dtype(dtype).kind in "biufUmM":
                with np.errstate(over="ignore"):
                    return np.dtype(dtype).type(self(value))
            case {"array": str(name)}:
                if name not in self.arrays:
                    raise ValueError(f"it lacks the array {name!r}")
                self._check_seal(name, node)
                return self.arrays[name]
            case {"objects": list(items)}:
                return _object_array(self(items))
            case {"tuple": list(items)}:
                return tuple(self(items))
            case {"keys": list(keys), "values": list(values)} if len(keys) == len(values):
                return dict(zip(self(keys), self(values), strict=True))
            case {"interval": list(items)}:
                return pd.Interval(*self(items))
            case dict():
                if (part := self._part(node)) is None:
                    raise ValueError(f"it holds an entry of unknown kind, {list(node)}")
                return part
        return node

    def _check_seal(self, name: str, node: dict[str, Any]) -> None:
        for key, found in _seal(self.arrays[name]).items():
            if found != node.get(key):
                raise ValueError(f"the array {name!r} has the {key} {found}, but was saved with {node.get(key)}")

    def _part(self, node: dict[str, Any]) -> Any:
        match node:
            case {"kind": str(kind), "fields": dict(fields)} if isinstance(node.get("params", {}), dict):
                return Part(kind, self._named(fields), self._named(node["params"]) if "params" in node else None)
        return None

    def _named(self, nodes: dict[str, Any]) -> dict[str, Any]:
        return {name: self(node) for name, node in nodes.items()}
