"""Seeds and fits the user's own scikit-learn models."""

from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter


def seeded_clone(estimator: Any, seed: int) -> Any:
    """An unfitted copy, in which every `random_state` that was left at None is `seed`."""
    params = estimator.get_params()
    unseeded = [name for name, value in params.items() if name.split("__")[-1] == "random_state" and value is None]
    return clone(estimator).set_params(**dict.fromkeys(unseeded, seed))


def last_step(model: Any) -> Any:
    return last_step(model[-1]) if isinstance(model, Pipeline) else model


def weight_argument(model: Any) -> str:
    """The keyword of `fit` by which weights reach the model, or the last step of a pipeline."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return f"{name}__{weight_argument(last)}"
    if not has_fit_parameter(model, "sample_weight"):
        raise ValueError(
            f"estimator: {type(model).__name__} cannot take sample_weight, so the weights could not reach it."
        )
    return "sample_weight"


def configured(model: Any, params: dict[str, Any], seed: int) -> Any:
    """A copy with these parameters, and with every unset seed fixed, so that results repeat."""
    return seeded_clone(clone(model).set_params(**clone(params, safe=False)), seed)


def fit_weighted(model: Any, X: Any, y: np.ndarray, weights: np.ndarray) -> Any:
    # Under metadata routing, which importing skada turns on, a pipeline would refuse the keyword.
    with config_context(enable_metadata_routing=False):
        return clone(model).fit(X, y, **{weight_argument(model): weights})
