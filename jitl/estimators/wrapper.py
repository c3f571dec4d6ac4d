"""What an estimator that wraps another passes on to it."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from jitl.estimators.base import JitlEstimator, ScoresTheTarget, WeightingEstimator


def _wrapped_has(method: str) -> Any:
    return available_if(lambda self: hasattr(getattr(self, "estimator_", self._model()), method))


class Wrapper(ScoresTheTarget, MetaEstimatorMixin, WeightingEstimator, ABC):
    __metadata_request__fit: ClassVar = {"groups": True}
    estimator_: Any
    _reads_table = False  # whether it gets the user's own table, or the encoded numbers

    @abstractmethod
    def _model(self) -> Any:
        """The estimator to wrap, unfitted."""

    def _delegate(self, method: str, X: Any, sample_domain: Any, *arguments: Any, **options: Any) -> Any:
        table = self._checked_table(X, sample_domain)
        if not self._reads_table:
            rows = self._encoding(table)
        else:
            rows = table.as_given() if isinstance(self.estimator_, JitlEstimator) else self._own_rows(table)
        return getattr(self.estimator_, method)(rows, *arguments, **options)

    def _score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> float:
        if not hasattr(getattr(self, "estimator_", None), "score"):
            return super()._score(X, y, sample_weight)
        # A search refuses the keyword, even with a value of None.
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._delegate("score", X, None, y, **weights)

    @_wrapped_has("predict")
    def predict(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        return self._delegate("predict", X, sample_domain)

    @_wrapped_has("predict_proba")
    def predict_proba(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        return self._delegate("predict_proba", X, sample_domain)

    @_wrapped_has("decision_function")
    def decision_function(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        return self._delegate("decision_function", X, sample_domain)

    @property
    def classes_(self) -> np.ndarray:
        return self.estimator_.classes_

    def __sklearn_tags__(self) -> Tags:
        tags, wrapped = super().__sklearn_tags__(), get_tags(self._model())
        tags.estimator_type, tags.target_tags.required = wrapped.estimator_type, True
        tags.classifier_tags, tags.regressor_tags = wrapped.classifier_tags, wrapped.regressor_tags
        return tags
