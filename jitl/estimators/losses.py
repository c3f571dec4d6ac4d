"""A fitted model's loss at each row."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import is_classifier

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
