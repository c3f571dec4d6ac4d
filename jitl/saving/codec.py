"""Turns a fitted estimator into JSON and plain arrays, and back. Only the classes named here are ever built.

The names and fields of these records, and the estimators' attributes, are the file format. Changing one takes a new
version and a migration; the files in tests/models_v1 fail otherwise.
"""

import inspect
from dataclasses import is_dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn import model_selection
from sklearn.base import BaseEstimator

import jitl
from jitl.core import LearntKernel
from jitl.data.dates import Calendar
from jitl.data.encoding import Encoding
from jitl.data.far import Tail
from jitl.data.levels import Levels
from jitl.data.scaling import Scaling
from jitl.data.words import Words
from jitl.estimators.neural.network import TrainedNetwork
from jitl.estimators.predictor import Predictor
from jitl.estimators.shift.base import Expansion
from jitl.estimators.transfer.beyond import Beyond
from jitl.estimators.transfer.forest import Forest
from jitl.estimators.transfer.members import Corrected, Direct, Guess, Outside, Process
from jitl.estimators.transfer.report import TransferReport
from jitl.estimators.transfer.views import View, Warp
from jitl.search.transfer.corrections import Anchor, Correction, Uncertainty
from jitl.search.transfer.process import Covariance, LearntBasis

_RECORDS: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        *(Encoding, Expansion, Predictor, Scaling, TrainedNetwork),
        *(
            Corrected,
            Direct,
            Calendar,
            Beyond,
            Tail,
            Levels,
            Words,
            Forest,
            Guess,
            Outside,
            Process,
            TransferReport,
            View,
            Warp,
        ),
        *(Anchor, Correction, Covariance, LearntBasis, LearntKernel, Uncertainty),
    )
}
_SPLITTERS = {name: kind for name, kind in vars(model_selection).items() if hasattr(kind, "get_n_splits")}
# A study is a copy of the data, for scores that are still to come. They are computed instead.
_NOT_SAVED = {"_study", "_metadata_request"}


def _estimator_class(name: str) -> Any:
    found = getattr(jitl, name) if name in jitl.__all__ else None
    return found if isinstance(found, type) and issubclass(found, BaseEstimator) else None


def is_ours(model: Any) -> bool:
    return _estimator_class(type(model).__name__) is type(model)


class Encoder:
    """Gathers the arrays, each of them once, while it gives the JSON that names them."""

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        self._names: dict[int, str] = {}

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
        name = self._names.setdefault(id(array), f"array{len(self.arrays)}")
        self.arrays[name] = array
        return {"array": name}

    def _fields(self, fields: dict[str, Any], place: str) -> dict[str, Any]:
        return {name: self(value, f"{place}.{name}") for name, value in fields.items()}

    def _object(self, value: Any, place: str) -> dict[str, Any]:
        name = type(value).__name__
        if type(value) in _RECORDS.values():
            return {
                "record": name,
                "fields": self._fields(vars(value) if is_dataclass(value) else value._asdict(), place),
            }
        if _SPLITTERS.get(name) is type(value):
            known = vars(value) | getattr(value, "cvargs", {})
            fields = {field: known[field] for field in inspect.signature(type(value)).parameters}
            return {"splitter": name, "fields": self._fields(fields, place)}
        if is_ours(value):
            params = value.get_params(deep=False)
            fields = self._fields(params, place)
            state = {name: held for name, held in vars(value).items() if name not in params.keys() | _NOT_SAVED}
            state |= {} if getattr(value, "_study", None) is None else {"cv_results_": value.cv_results_}
            return {"estimator": name, "fields": fields, "state": self._fields(state, place)}
        remedy = (
            "give it a fold count with set_params(cv=5)" if place.endswith(".cv") else "use pickle or skops instead"
        )
        raise TypeError(f"{place} holds a {name} from outside jitl, which a model file cannot store: {remedy}.")


def decoded(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    def fields(name: str = "fields") -> dict[str, Any]:
        return {field: decoded(value, arrays) for field, value in node[name].items()}

    match node:
        case list():
            return [decoded(item, arrays) for item in node]
        case {"float": text}:
            return float(text)
        case {"scalar": value, "dtype": dtype}:
            return np.dtype(dtype).type(decoded(value, arrays))
        case {"array": name}:
            return arrays[name]
        case {"objects": items}:
            return np.fromiter(decoded(items, arrays), object, len(items))
        case {"tuple": items}:
            return tuple(decoded(items, arrays))
        case {"keys": keys, "values": values}:
            return dict(zip(decoded(keys, arrays), decoded(values, arrays), strict=True))
        case {"interval": items}:
            return pd.Interval(*decoded(items, arrays))
        case {"record": name}:
            return _RECORDS[name](**fields())
        case {"splitter": name}:
            return _SPLITTERS[name](**fields())
        case {"estimator": name}:
            if _estimator_class(name) is None:
                raise ValueError(f"it holds a {name}, which may need a newer jitl")
            model = _estimator_class(name)(**fields())
            vars(model).update(fields("state"))
            return model
        case dict():
            raise ValueError(f"it holds an entry of unknown kind, {list(node)}")
    return node
