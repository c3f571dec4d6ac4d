"""How every estimator keeps its fitted state, reads new rows and scores itself."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, _safe_indexing
from sklearn.utils.validation import check_is_fitted

from jitl.data.arguments import domain_ids
from jitl.data.encoding import Encoding
from jitl.data.labels import Labels
from jitl.data.table import Table
from jitl.estimators.diagnostics import WeightDiagnostics


class JitlEstimator(BaseEstimator):
    """Remembers how its data were encoded, and replaces its fitted state in one step."""

    __metadata_request__fit: ClassVar = {"sample_domain": True}
    __metadata_request__predict: ClassVar = {"sample_domain": True}
    __metadata_request__predict_proba: ClassVar = {"sample_domain": True}
    __metadata_request__decision_function: ClassVar = {"sample_domain": True}

    n_features_in_: int
    _encoding: Encoding

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _column_kinds(self) -> tuple[str, ...]:
        return self._encoding.kinds

    def _set_fitted(self, attributes: dict[str, Any], encoding: Encoding) -> Self:
        """Nothing is changed before this, so a failed fit leaves the previous one whole."""
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)
        self.__dict__.update(attributes, n_features_in_=len(encoding.kinds), _encoding=encoding)
        if encoding.columns and all(isinstance(name, str) for name in encoding.columns):
            self.feature_names_in_ = np.array(encoding.columns, dtype=object)
        return self

    def _checked_table(self, X: ArrayLike, sample_domain: ArrayLike | None = None) -> Table:
        """Every row is predicted as a target row, whatever its `sample_domain`."""
        check_is_fitted(self)
        table = self._encoding.table(X, type(self).__name__)
        if sample_domain is not None:
            domain_ids(sample_domain, len(table))
        return table

    def _own_rows(self, table: Table) -> Any:
        """For a user's model that reads the table itself."""
        if (filled := self._encoding.without_new_gaps(table)) is not table:
            # This names the gaps.
            self._encoding(table)
        return filled.as_given()

    def _checked_rows(self, X: ArrayLike, sample_domain: ArrayLike | None = None) -> np.ndarray:
        table = self._checked_table(X, sample_domain)
        return self._encoding(table)


class ScoresTheTarget:
    """For a regressor or classifier, before scikit-learn's mixin."""

    __metadata_request__score: ClassVar = {"sample_domain": True}

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        sample_domain: ArrayLike | None = None,
    ) -> float:
        """R² or accuracy, or a wrapped model's own score.

        With `sample_domain`, that of the labelled target rows, if there are any.
        """
        if sample_domain is not None:
            is_target = domain_ids(sample_domain, np.shape(y)[0]) < 0
            labels = Labels("y", y, "X", len(is_target), optional=is_target)
            known = ~pd.isna(labels.unmasked(labels.cells()) if is_classifier(self) else labels.numbers()[:, 0])
            rows = np.flatnonzero(known & is_target if (known & is_target).any() else known)
            X, y = _safe_indexing(X, rows), np.array(labels.cells()[rows].tolist())
            sample_weight = None if sample_weight is None else np.asarray(sample_weight)[rows]
        return self._score(X, y, sample_weight)

    def _score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> float:
        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))  # type: ignore[attr-defined]


class Regressor(ScoresTheTarget, RegressorMixin):
    pass


class Classifier(ScoresTheTarget, ClassifierMixin):
    pass


class WeightingEstimator(WeightDiagnostics, JitlEstimator):
    """An estimator with `weights_`."""
