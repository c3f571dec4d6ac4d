"""What every kernel regressor does in `fit` and `predict`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from jitl.estimators import inputs
from jitl.estimators.grids import checked_values, complete_grid
from jitl.estimators.inputs import Samples
from jitl.estimators.predictor import Predictor
from jitl.estimators.results import count_failures, cv_results
from jitl.estimators.scaling import Scaling
from jitl.estimators.splits import target_splits
from jitl.search.evaluator import Evaluator, Study
from jitl.search.exhaustive import score_grid
from jitl.search.hardware import Hardware, computing_in, widest_dtype
from jitl.search.selection import Model, fit_setting
from jitl.search.settings import as_params
from jitl.search.task import Task
from jitl.search.tuning import tune

Hyperparameter = float | Sequence[float] | np.ndarray | None


def check_choice(name: str, value: Any, choices: tuple) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise ValueError(f"{name} must be one of {choices}, got {value!r}.")


def _checked_dtype(dtype: DTypeLike | None) -> np.dtype:
    for allowed in (widest_dtype(), np.dtype(np.float32)):
        if dtype is None or allowed == dtype:
            return allowed
    raise ValueError(f"dtype must be None, float32 or, on a device that has it, float64; got {dtype!r}.")


class KernelRegressor(RegressorMixin, BaseEstimator):
    """Weighted kernel ridge under some weighting of the source. Subclasses name their hyperparameters and weighting."""

    __metadata_request__fit: ClassVar = {"sample_domain": True, "groups": True}
    _hyperparameters: ClassVar[tuple[str, ...]]

    cv: Any
    standardize: bool
    average: bool | str
    dtype: DTypeLike | None

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the target's label for each row of X."""
        check_is_fitted(self)
        values = inputs.features("X", X)
        inputs.check_columns("X", inputs.column_names(X), "the data given to fit", self._columns)
        if values.shape[1] != self.n_features_in_:
            name = type(self).__name__
            raise ValueError(
                f"X has {values.shape[1]} features, but {name} is expecting {self.n_features_in_} features as input."
            )
        return self._predictor(values)

    @cached_property
    def cv_results_(self) -> dict[str, Any]:
        """`fit` sets this when it searches. With every hyperparameter fixed, the folds are scored on first use."""
        check_is_fitted(self)
        with computing_in(self._study.task.dtype):
            scores = score_grid(Evaluator(self._study, Hardware.one_device()))
        return cv_results(scores, self._predictor.scaling.label_unit)

    def _plan(self, samples: Samples) -> tuple[Study, Scaling]:
        """Check the parameters, and state the search that they ask for."""
        check_choice("standardize", self.standardize, (True, False))
        check_choice("average", self.average, ("auto", True, False))
        given = {
            name: None if getattr(self, name) is None else checked_values(name, getattr(self, name))
            for name in self._hyperparameters
        }
        scaling = Scaling.of(samples, self.standardize)
        task = Task(
            scaling.domain(samples.source),
            scaling.domain(samples.target),
            target_splits(self.cv, samples),
            self.standardize,
            _checked_dtype(self.dtype),
        )
        return self._study_of(task, given), scaling

    def _study_of(self, task: Task, given: dict[str, np.ndarray | None]) -> Study:
        return Study(task, complete_grid(given, task, paper=False))

    def _search(self, evaluator: Evaluator) -> Model:
        grid = evaluator.study.grid
        has_source = evaluator.space.n_source > 0
        our_choice = has_source and any(getattr(self, name) is None and len(grid[name]) > 1 for name in grid)
        return tune(evaluator, our_choice if self.average == "auto" else bool(self.average))

    def _fit(self, samples: Samples) -> Self:
        study, scaling = self._plan(samples)
        with computing_in(study.task.dtype):
            evaluator = Evaluator(study, Hardware.one_device())
            searching = any(len(values) > 1 for values in study.grid.values())
            model = self._search(evaluator) if searching else fit_setting(evaluator, evaluator.expand())
        return self._adopt(model, study, scaling, samples.columns)

    def _adopt(self, model: Model, study: Study, scaling: Scaling, columns: list | None) -> Self:
        """Take on a fitted model. Nothing is changed before this, so a failed fit leaves the previous one whole."""
        n_failed = 0 if model.scores is None else count_failures(model.scores)
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)
        n_source, self.n_features_in_ = study.task.source.X.shape
        if columns and all(isinstance(name, str) for name in columns):
            self.feature_names_in_ = np.array(columns, dtype=object)
        self._study, self._columns, self._predictor = study, columns, Predictor.of(model, study.task, scaling)
        params = as_params(model.settings)
        self.best_params_, self.n_failed_ = params[0], n_failed
        self.members_ = [(float(share), setting) for share, setting in zip(model.shares, params, strict=True) if share]
        self.weights_ = model.fitted.weights[0, :n_source].astype(np.float64)
        if model.fitted.alpha is not None:
            self.alpha_ = model.fitted.alpha[0, :n_source].astype(np.float64)
        if model.scores is not None:
            self.cv_results_ = cv_results(model.scores, scaling.label_unit)
        return self
