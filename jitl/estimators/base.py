"""What every estimator with a grid does in `fit`, and offers to `sweep`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, _safe_indexing
from sklearn.utils.validation import check_is_fitted

from jitl.data.arguments import domain_ids
from jitl.data.domain import Split
from jitl.data.encoding import Encoding
from jitl.data.labels import Labels
from jitl.data.record import Data
from jitl.data.scaling import Scaling
from jitl.data.table import Table
from jitl.estimators.checks import check_choice
from jitl.estimators.diagnostics import WeightDiagnostics
from jitl.estimators.grids import checked_values
from jitl.estimators.results import count_failures, cv_results
from jitl.search.exhaustive import score_grid
from jitl.search.hardware import Hardware, computing_in
from jitl.search.scores import Scores
from jitl.search.settings import as_params

# The entry of `Plan.options` that a low-rank study adds.
LOW_RANK = "low-rank path"

Hyperparameter = float | Sequence[float] | np.ndarray | None


class Plan(NamedTuple):
    """Checked data and parameters: a study for the search, and what it takes to report on it."""

    study: Any  # has a grid, a dtype and an evaluator, and says whether it streams
    scaling: Scaling
    given: Data
    splits: Sequence[Split]
    data: dict[str, Iterable[np.ndarray]]  # unscaled; with `options`, it identifies a sweep
    options: dict[str, Any]
    any_path: bool = True  # False if the user chose the path and its centres

    def with_centres(self, count: int) -> "Plan":
        """0 is the exact path."""
        options = {
            name: value for name, value in (self.options | {LOW_RANK: count}).items() if name != LOW_RANK or count
        }
        return self._replace(study=self.study.with_centres(count), options=options)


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
        """R² or accuracy. With `sample_domain`, that of the labelled target rows, if there are any."""
        if sample_domain is not None:
            is_target = domain_ids(sample_domain, np.shape(y)[0]) < 0
            labels = Labels("y", y, "X", len(is_target), optional=is_target)
            known = ~pd.isna(labels.unmasked(labels.cells()) if is_classifier(self) else labels.numbers()[:, 0])
            rows = np.flatnonzero(known & is_target if (known & is_target).any() else known)
            X, y = _safe_indexing(X, rows), np.array(labels.cells()[rows].tolist())
            sample_weight = None if sample_weight is None else np.asarray(sample_weight)[rows]
        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))  # type: ignore[attr-defined]


class Regressor(ScoresTheTarget, RegressorMixin):
    pass


class Classifier(ScoresTheTarget, ClassifierMixin):
    pass


class WeightingEstimator(WeightDiagnostics, JitlEstimator):
    """An estimator with `weights_`."""


class TunedEstimator(WeightingEstimator, ABC):
    """A family of methods fills in four steps, and gets `fit`'s skeleton and `jitl.sweep`."""

    __metadata_request__fit: ClassVar = {"groups": True}
    _hyperparameters: ClassVar[tuple[str, ...]]

    cv: Any
    standardize: bool
    average: bool | str
    dtype: DTypeLike | None
    best_params_: dict[str, float]
    n_failed_: int
    _study: Any = None
    _minds_copies = True  # False for a checkpoint whose folds took all rows as independent
    _as_checkpoint_1 = False  # True to read the data as the sweep that began such a checkpoint did
    _score_unit: float

    @abstractmethod
    def _plan(self, X: Any, y: Any, **data: Any) -> Plan:
        """Check the data and the parameters, and state the search that they ask for."""

    @abstractmethod
    def _search(self, evaluator: Any, average: bool) -> Any:
        """Tune and fit. The model has `settings`, best first, their `shares`, and `scores` if there was a choice."""

    @abstractmethod
    def _fit_best(self, evaluator: Any, scores: Scores) -> Any:
        """The model of the best of these settings."""

    @abstractmethod
    def _attributes(self, model: Any, plan: Plan) -> dict[str, Any]:
        """The family's own fitted attributes, among them `_score_unit`."""

    @cached_property
    def cv_results_(self) -> dict[str, Any]:
        """`fit` sets this when it searches. With every hyperparameter fixed, the folds are scored on first use."""
        check_is_fitted(self)
        if self._study is None:
            raise AttributeError("There is no cv_results_: a network has no grid to score.")
        with computing_in(self._study.dtype):
            return cv_results(score_grid(self._study.evaluator(Hardware.one_device())), self._score_unit)

    def _given_grid(self) -> dict[str, np.ndarray | None]:
        check_choice("standardize", self.standardize, (True, False))
        check_choice("average", self.average, ("auto", True, False))
        values = {name: getattr(self, name) for name in self._hyperparameters}
        return {name: None if value is None else checked_values(name, value) for name, value in values.items()}

    def _fit(self, X: Any, y: Any, **data: Any) -> Self:
        plan = self._plan(X, y, **data)
        our_choice = any(getattr(self, name) is None and len(values) > 1 for name, values in plan.study.grid.items())
        with computing_in(plan.study.dtype):
            evaluator = plan.study.evaluator(Hardware.for_fit(plan.study.streams))
            return self._adopt(
                self._search(evaluator, our_choice if self.average == "auto" else bool(self.average)), plan
            )

    def _adopt(self, model: Any, plan: Plan) -> Self:
        attributes, params = self._attributes(model, plan), as_params(model.settings)
        members = [(float(share), setting) for share, setting in zip(model.shares, params, strict=True) if share]
        # The study holds a copy of the data, which only scores that are still to come need.
        attributes |= {"_study": plan.study.sample if model.scores is None else None}
        attributes |= {
            "path_": "low-rank" if plan.study.streams else "exact",
            "best_params_": params[0],
            "members_": members,
            "n_failed_": 0,
        }
        if model.scores is not None:
            attributes |= {
                "cv_results_": cv_results(model.scores, attributes["_score_unit"]),
                "n_failed_": count_failures(model.scores),
            }
        return self._set_fitted(attributes, plan.given.encoding)
