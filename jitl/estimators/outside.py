"""Seeds and fits the user's own scikit-learn models."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from jitl.data.domain import sampled_rows
from jitl.data.record import Rows

_TRIED_ROWS = 512


def seeded_clone(estimator: Any, seed: int) -> Any:
    """An unfitted copy, in which every `random_state` that was left at None is `seed`."""
    params = estimator.get_params()
    unseeded = [name for name, value in params.items() if name.split("__")[-1] == "random_state" and value is None]
    return clone(estimator).set_params(**dict.fromkeys(unseeded, seed))


def _weight_argument(model: Any) -> str | None:
    """The keyword of `fit` by which weights reach the model, or the one inside scikit-learn's wrappers."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return (inner := _weight_argument(last)) and f"{name}__{inner}"
    if isinstance(model, TransformedTargetRegressor):
        return "sample_weight" if model.regressor is None else _weight_argument(model.regressor)
    if hasattr(model, "refit") and hasattr(model, "estimator"):
        return _weight_argument(model.estimator)
    return "sample_weight" if hasattr(model, "fit") and has_fit_parameter(model, "sample_weight") else None


def takes_weights(model: Any) -> bool:
    return _weight_argument(model) is not None


def weight_argument(model: Any) -> str:
    if (argument := _weight_argument(model)) is None:
        last = type(model[-1] if isinstance(model, Pipeline) else model).__name__
        raise ValueError(f"estimator: {last} cannot take sample_weight, so the weights could not reach it.")
    return argument


def reads_table(model: Any, rows: Rows, y: np.ndarray) -> bool:
    """Whether a model gets the user's own table. It gets the encoded numbers if it can fit those alone.

    No tag says which columns a pipeline can read, so a few rows are tried.
    """
    numbers, typed = rows.table.plain_numbers()
    # Among the encoded numbers, it would pick other columns than the user meant.
    if any(isinstance(part, ColumnTransformer) for part in (model, *model.get_params().values())):
        return True
    if typed.all() and not np.isnan(numbers).any():
        return rows.table.names is not None
    gaps = [rows.table.column(position).isna().argmax() for position in range(len(typed))]
    # A classifier may need a few rows of each class.
    firsts = pd.Series(y).groupby(y).head(5).index[:_TRIED_ROWS]
    sample = np.unique(np.r_[sampled_rows(len(rows), _TRIED_ROWS), gaps, firsts])

    def fits(X: Any) -> bool:
        with warnings.catch_warnings(action="ignore"), suppress(Exception):
            seeded_clone(model, 0).fit(X, y[sample])
            return True
        return False

    # Codes such as 10 and 20 would pass for quantities with a model that cannot read categories.
    return fits(rows.table.rows(sample).with_worded_categories()) or not fits(rows.X[sample])


def configured(model: Any, params: dict[str, Any], seed: int) -> Any:
    """A copy with these parameters, and with every unset seed fixed, so that results repeat."""
    return seeded_clone(clone(model).set_params(**clone(params, safe=False)), seed)


def fit_weighted(model: Any, X: Any, y: np.ndarray, weights: np.ndarray) -> Any:
    # Under metadata routing, which importing skada turns on, a pipeline would refuse the keyword.
    with config_context(enable_metadata_routing=False):
        return clone(model).fit(X, y, **{weight_argument(model): weights})
