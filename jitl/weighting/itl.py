"""Garcke & Vanck's two methods of importance-weighted inductive transfer learning."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jitl.core import SOLVERS, klitl_alpha
from jitl.estimators.checks import check_choice
from jitl.tuning.estimator import CoreFunction, Hyperparameter
from jitl.tuning.grids import left_to_us
from jitl.tuning.settings import Settings
from jitl.tuning.tuner import Model, has_choices
from jitl.weighting import paper
from jitl.weighting.evaluator import RidgeEvaluator, Study
from jitl.weighting.grids import complete_grid
from jitl.weighting.methods import DensityWeighting, DITLWeighting, Weighting
from jitl.weighting.regressor import KernelRegressor
from jitl.weighting.task import Task


class _LearntWeights(KernelRegressor):
    _choose_as_published: ClassVar[Callable[[RidgeEvaluator, Weighting], Settings]]

    eta: Hyperparameter
    procedure: str
    solver: str
    alpha_: np.ndarray
    n_copies_: int

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        X_target: ArrayLike | None = None,
        y_target: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Tune and fit, on data in one of three forms.

        - With `X_target` and `y_target`, X and y are the source.
        - With `sample_domain`, X and y stack all rows: a negative id marks the target, whose labels may be NaN.
        - With neither, all rows are the target, and this is a tuned kernel ridge.

        `groups` keeps related rows in one fold. It has one entry per row of `X_target`, or else of X.
        """
        self._fit(X, y, X_target=X_target, y_target=y_target, sample_domain=sample_domain, groups=groups)
        has_source = len(self.weights_) > self.n_copies_
        if has_source and not self.weights_.any():
            message = "Every source weight is 0, so the model uses the target alone. A larger eta reaches farther."
            warnings.warn(message, stacklevel=2)
        elif has_source and self.eta is not None and not self.alpha_.any():
            warnings.warn(
                "The weight function vanished, so the weights are equal. A larger eta reaches farther.", stacklevel=2
            )
        return self

    def _study_of(self, task: Task, given: dict[str, np.ndarray | None]) -> Study:
        check_choice("procedure", self.procedure, ("default", "paper"))
        check_choice("solver", self.solver, SOLVERS)
        if not len(task.source.y):
            return super()._study_of(task, {name: given[name] for name in ("sigma", "ridge", "source_strength")})
        as_published = self.procedure == "paper"
        grid = complete_grid(given, task, as_published)
        return Study(task, grid, self._weighting, self.solver, as_published, left_to_us(given))

    def _search(self, evaluator: RidgeEvaluator, average: bool) -> Model:
        if self.procedure != "paper" or evaluator.weighting is None or not has_choices(evaluator):
            return super()._search(evaluator, average)
        chosen = type(self)._choose_as_published(evaluator, evaluator.weighting)
        return paper.fit_under_fixed_weights(evaluator, evaluator.weighting, chosen)


class DITL(_LearntWeights):
    """Direct inductive transfer learning: weighs source rows so that a source model fits the target's labels.

    The weight function is w(z) = Σ_l alpha_l k_eta(z, z_l) over the source rows, with z = (x, label_scale · y). The
    model is `WeightedKernelRidge` under those weights, and shares its other parameters and attributes.

    Parameters
    ----------
    eta
        The width of the weight function's bumps.
    gamma
        The penalty on |alpha|².
    label_scale
        How much the label counts in z. None makes it count as much as all features together, or 1 in the paper's
        procedure.
    procedure
        "default" scales the weights to mean 1, searches `source_strength` down to 0, and refits the weights in every
        fold that it scores. "paper" follows the published steps, which can do far worse than the target alone.
    solver
        "auto", "newton", "projected_gradient" or "jaxopt". All reach the same optimum; "auto" is the fastest.

    Attributes
    ----------
    weights_, alpha_
        The best setting's weight function at each source row, and its coefficients.
    weight_params_
        After a search by the paper's procedure, the setting that gave the weights. Its sigma and ridge are step 1's,
        while those of `best_params_` are step 3's.
    """

    _hyperparameters = ("sigma", "ridge", "label_scale", "eta", "gamma", "source_strength")
    _choose_as_published = paper.choose_ditl_weights

    def __init__(
        self,
        *,
        sigma: Hyperparameter = None,
        ridge: Hyperparameter = None,
        eta: Hyperparameter = None,
        gamma: Hyperparameter = None,
        source_strength: Hyperparameter = None,
        label_scale: Hyperparameter = None,
        procedure: str = "default",
        solver: str = "auto",
        cv: Any = 5,
        n_centers: int | str | None = None,
        standardize: bool = True,
        average: bool | str = "auto",
        dtype: DTypeLike | None = None,
    ) -> None:
        self.sigma = sigma
        self.ridge = ridge
        self.eta = eta
        self.gamma = gamma
        self.source_strength = source_strength
        self.label_scale = label_scale
        self.procedure = procedure
        self.solver = solver
        self.cv = cv
        self.n_centers = n_centers
        self.standardize = standardize
        self.average = average
        self.dtype = dtype

    @property
    def _weighting(self) -> Callable[..., Weighting]:
        return DITLWeighting


class KLITL(_LearntWeights):
    """Kullback-Leibler inductive transfer learning: weighs source rows so that (x, y) is distributed as in the target.

    It maximises the mean of log w over the target rows, with a mean source weight of 1. Parameters and attributes are
    those of `DITL`, without `gamma`.
    """

    _hyperparameters = ("sigma", "ridge", "label_scale", "eta", "source_strength")
    _alpha = staticmethod(klitl_alpha)
    _choose_as_published = paper.choose_klitl_weights

    def __init__(
        self,
        *,
        sigma: Hyperparameter = None,
        ridge: Hyperparameter = None,
        eta: Hyperparameter = None,
        source_strength: Hyperparameter = None,
        label_scale: Hyperparameter = None,
        procedure: str = "default",
        solver: str = "auto",
        cv: Any = 5,
        n_centers: int | str | None = None,
        standardize: bool = True,
        average: bool | str = "auto",
        dtype: DTypeLike | None = None,
    ) -> None:
        self.sigma = sigma
        self.ridge = ridge
        self.eta = eta
        self.source_strength = source_strength
        self.label_scale = label_scale
        self.procedure = procedure
        self.solver = solver
        self.cv = cv
        self.n_centers = n_centers
        self.standardize = standardize
        self.average = average
        self.dtype = dtype

    @property
    def _weighting(self) -> Callable[..., Weighting]:
        return partial(DensityWeighting, CoreFunction(type(self), "_alpha"))
