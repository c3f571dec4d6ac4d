"""What every estimator with a grid does in `fit`, and offers to `sweep`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils.validation import check_is_fitted

from jitl.data.domain import Split
from jitl.data.record import Data
from jitl.data.scaling import Scaling
from jitl.estimators.base import WeightingEstimator
from jitl.estimators.checks import check_choice
from jitl.runtime.hardware import Hardware, computing_in
from jitl.tuning.grids import checked_values
from jitl.tuning.results import count_failures, cv_results
from jitl.tuning.scores import TOLERANCE
from jitl.tuning.settings import as_params
from jitl.tuning.tuner import Model, score_grid, tune

# The entry of `Plan.options` that a low-rank study adds.
LOW_RANK = "low-rank path"

Hyperparameter = float | Sequence[float] | np.ndarray | None


@dataclass(frozen=True)
class CoreFunction:
    """The function that an estimator's class names. Unlike a jitted function, this can be pickled."""

    owner: type
    name: str

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return getattr(self.owner, self.name)(*arguments, **options)


class Plan(NamedTuple):
    """Checked data and parameters: a study for the search, and what it takes to report on it."""

    study: Any  # has a grid, a dtype and an evaluator, and says whether it streams
    scaling: Scaling
    given: Data
    splits: Sequence[Split]
    data: dict[str, Iterable[np.ndarray]]  # unscaled; with `options`, it identifies a sweep
    options: dict[str, Any]
    any_path: bool = True  # False if the user chose the path and its centres

    def with_centres(self, count: int) -> Plan:
        """0 is the exact path."""
        options = {
            name: value for name, value in (self.options | {LOW_RANK: count}).items() if name != LOW_RANK or count
        }
        return self._replace(study=self.study.with_centres(count), options=options)

    def with_tolerance(self, tolerance: float) -> Plan:
        """A family that solves everything in full has no use for one."""
        if tolerance == TOLERANCE or not hasattr(self.study, "with_tolerance"):
            return self
        return self._replace(
            study=self.study.with_tolerance(tolerance), options=self.options | {"tolerance": tolerance}
        )


class TunedEstimator(WeightingEstimator, ABC):
    """A family of methods fills in two steps, and gets `fit`'s skeleton and `jitl.sweep`."""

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

    def _search(self, evaluator: Any, average: bool) -> Model:
        return tune(evaluator, average)

    @abstractmethod
    def _attributes(self, model: Model, plan: Plan) -> dict[str, Any]:
        """The family's own fitted attributes, among them `_score_unit`."""

    @cached_property
    def cv_results_(self) -> dict[str, Any]:
        """`fit` sets this when it searches. With every hyperparameter fixed, the folds are scored on first use."""
        check_is_fitted(self)
        if outputs := getattr(self, "_outputs", None):
            return {name: own.cv_results_ for name, own in outputs.items()}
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

    def _adopt(self, model: Model, plan: Plan) -> Self:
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
