"""Lets any jitl estimator take tables with categories and gaps, as `TransferRegressor` does."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.validation import has_fit_parameter

from jitl.estimators.encoding import Encoding, encoded_domains
from jitl.estimators.inputs import column_names
from jitl.estimators.wrapper import Wrapper


class Encoded(Wrapper):
    """Turns a DataFrame's categories and gaps into numbers, for the `estimator` inside.

    Attributes
    ----------
    estimator_
        The fitted estimator.
    weights_, cv_results_
        Its own, if it has them.
    """

    _encoding: Encoding

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        X_target: ArrayLike | None = None,
        y_target: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit a copy of the estimator, with those of these arguments that are given."""
        encoding, rows, target_rows = encoded_domains(X, X_target)
        # Routing sends groups here for a splitter's sake too, whether or not the estimator has folds.
        groups = groups if has_fit_parameter(self.estimator, "groups") else None
        data = {"X_target": target_rows, "y_target": y_target, "sample_domain": sample_domain, "groups": groups}
        fitted = clone(self.estimator).fit(
            rows, y, **{name: value for name, value in data.items() if value is not None}
        )
        return self.adopt(fitted, encoding, column_names(X, X_target))

    def adopt(self, fitted: Any, encoding: Encoding, columns: list | None) -> Self:
        """Wrap an estimator that was fitted to encoded rows."""
        shown = {"weights_": fitted.weights_} if hasattr(fitted, "weights_") else {}
        return self._set_fitted({"estimator_": fitted, "_encoding": encoding, **shown}, len(encoding.medians), columns)

    @property
    def cv_results_(self) -> dict[str, Any]:
        return self.estimator_.cv_results_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _model(self) -> Any:
        return self.estimator

    def _rows_for(self, X: Any) -> np.ndarray:
        return self._encoding(X, self._checked_rows(X, self._encoding.numbers))
