"""Importance-weighted cross-validation: held-out source losses, weighted by the full density ratio."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jitl.data.arguments import per_row
from jitl.estimators.losses import RowLoss, check_loss, row_losses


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
