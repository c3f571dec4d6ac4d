"""A wrapper that saved models and their programs name."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from jitl.estimators.base import JitlEstimator
from jitl.estimators.wrapper import Wrapper


class Encoded(Wrapper):
    """Fits the jitl `estimator` inside, which reads tables just as well without it.

    Attributes
    ----------
    estimator_
        The fitted estimator.
    weights_, cv_results_
        Its own, if it has them.
    """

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
        if not isinstance(self.estimator, JitlEstimator):
            raise TypeError(f"estimator must be one of jitl's own, such as jitl.DITL(); got {self.estimator!r}.")
        # Routing sends groups here for a splitter's sake too, whether or not the estimator has folds.
        groups = groups if has_fit_parameter(self.estimator, "groups") else None
        data = {"X_target": X_target, "y_target": y_target, "sample_domain": sample_domain, "groups": groups}
        fitted = clone(self.estimator).fit(X, y, **{name: value for name, value in data.items() if value is not None})
        shown = {"weights_": fitted.weights_} if hasattr(fitted, "weights_") else {}
        return self._set_fitted({"estimator_": fitted, "_reads_table": True, **shown}, fitted._encoding)

    @property
    def cv_results_(self) -> dict[str, Any]:
        return self.estimator_.cv_results_

    def _model(self) -> Any:
        return self.estimator
