"""What an estimator that wraps another passes on to it."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from jitl.estimators.base import WeightingEstimator


def _wrapped_has(method: str) -> Any:
    return available_if(lambda self: hasattr(getattr(self, "estimator_", self._model()), method))


class Wrapper(MetaEstimatorMixin, WeightingEstimator, ABC):
    __metadata_request__fit: ClassVar = {"groups": True}
    estimator_: Any

    @abstractmethod
    def _model(self) -> Any:
        """The estimator to wrap, unfitted."""

    @abstractmethod
    def _rows_for(self, X: Any) -> Any:
        """Checked rows, as the wrapped estimator takes them."""

    def _delegate(self, method: str, X: Any, *arguments: Any, **options: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.estimator_, method)(self._rows_for(X), *arguments, **options)

    @_wrapped_has("predict")
    def predict(self, X: ArrayLike) -> np.ndarray:
        return self._delegate("predict", X)

    @_wrapped_has("predict_proba")
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        return self._delegate("predict_proba", X)

    @_wrapped_has("decision_function")
    def decision_function(self, X: ArrayLike) -> np.ndarray:
        return self._delegate("decision_function", X)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The wrapped model's own score: R² or accuracy."""
        return self._delegate("score", X, y, sample_weight=sample_weight)

    @property
    def classes_(self) -> np.ndarray:
        return self.estimator_.classes_

    def __sklearn_tags__(self) -> Tags:
        tags, wrapped = super().__sklearn_tags__(), get_tags(self._model())
        tags.estimator_type, tags.target_tags.required = wrapped.estimator_type, True
        tags.classifier_tags, tags.regressor_tags = wrapped.classifier_tags, wrapped.regressor_tags
        return tags
