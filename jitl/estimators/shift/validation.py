"""Importance-weighted cross-validation: held-out source losses, weighted by the full density ratio."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier

from jitl.data.arguments import per_row
from jitl.estimators.checks import check_choice

# From labels and predictions to one loss per row.
RowLoss = Callable[[np.ndarray, np.ndarray], np.ndarray]

_LOSSES: dict[str, RowLoss] = {
    "squared": lambda y, predicted: (y - predicted) ** 2,
    "absolute": lambda y, predicted: np.abs(y - predicted),
    "zero_one": lambda y, predicted: y != predicted,
}


def row_losses(loss: str | RowLoss | None, model: Any, X: Any, y: np.ndarray) -> np.ndarray:
    if loss == "log":
        chances = (model.predict_proba(X) * (y[:, None] == model.classes_)).sum(axis=1)
        return -np.log(np.maximum(chances, 1e-15))
    return loss_function(loss, model)(y, np.ravel(model.predict(X)))


def loss_function(loss: str | RowLoss | None, model: Any) -> RowLoss:
    if callable(loss):
        return loss
    return _LOSSES[loss or ("zero_one" if is_classifier(model) else "squared")]


def check_loss(loss: Any) -> None:
    if loss is not None and not callable(loss):
        check_choice("loss", loss, (*_LOSSES, "log"))


@dataclass(frozen=True)
class _Scorer:
    ratio: Callable[[Any], ArrayLike]
    loss: str | RowLoss | None

    def __call__(self, estimator: Any, X: Any, y: ArrayLike) -> float:
        losses = row_losses(self.loss, estimator, X, np.ravel(y))
        return -float(np.mean(per_row("ratio", self.ratio(X), "X", len(losses)) * losses))


def importance_weighted_scorer(ratio: Any, loss: str | RowLoss | None = None) -> Callable[[Any, Any, ArrayLike], float]:
    """A `scoring=` for scikit-learn's searches that estimates the negative loss on the target, from source rows.

    `ratio` is a fitted ratio estimator, or a function from rows to their density ratios. `loss` is "squared",
    "absolute", "zero_one", "log", or a function from labels and predictions to one loss per row. None means squared for
    a regressor and zero-one for a classifier.
    """
    check_loss(loss)
    function = getattr(ratio, "predict", ratio)
    if not callable(function):
        raise TypeError(f"ratio must be a function, or a fitted estimator with predict (KMM has none); got {ratio!r}.")
    return _Scorer(function, loss)
