"""Estimators of the density ratio p_target(x) / p_source(x) that can be evaluated at new rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jitl.core import Solution, lsif
from jitl.data.centres import sample_size
from jitl.data.copies import copies
from jitl.data.parsing import Needs, parse
from jitl.data.record import Data
from jitl.estimators.checks import checked_count, checked_number
from jitl.runtime.hardware import default_device, policy_for
from jitl.runtime.policy import MANY
from jitl.shift import methods
from jitl.shift.base import Expansion, ShiftEstimator, checked_solver, checked_weights
from jitl.shift.programs import Method
from jitl.tuning.estimator import CoreFunction, Hyperparameter, Plan
from jitl.tuning.tuner import Model

# Multiples of the distance between rows. The widest is all but flat, for samples that do not differ.
_SIGMAS = np.array([0.12, 0.18, 0.24, 0.31, 0.4, 0.52, 0.68, 0.9, 1.4, 3, 12])
_RIDGES = (1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3)
_LARGEST_LOG_RATIO = 80


class RatioEstimator(ShiftEstimator):
    """A subclass names its core function as `_coefficients`. One that needs more than moments overrides `_method`."""

    _hyperparameters: ClassVar[tuple[str, ...]] = ("sigma", "ridge")
    _coefficients: ClassVar[Callable[..., Solution]]
    _ratio: Expansion
    _mass: float

    def __init__(
        self,
        *,
        sigma: Hyperparameter = None,
        ridge: Hyperparameter = None,
        cv: Any = 5,
        n_centers: int = 100,
        standardize: bool = True,
        average: bool | str = "auto",
        random_state: int = 0,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.sigma = sigma
        self.ridge = ridge
        self.cv = cv
        self.n_centers = n_centers
        self.standardize = standardize
        self.average = average
        self.random_state = random_state
        self.dtype = dtype

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        X_target: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Tune and fit. X is the source beside `X_target`, or has its target rows negative in `sample_domain`.

        y is ignored. `groups` keeps related target rows in one fold.
        """
        return self._fit(X, y, X_target=X_target, sample_domain=sample_domain, groups=groups)

    def predict(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        """The ratio at each row of X."""
        rows = self._checked_rows(X, sample_domain)
        return self._link(self._ratio(rows)[:, 0]) / self._mass

    def _method(self) -> Method:
        solver = checked_solver(self.solver) if hasattr(self, "solver") else None
        return methods.MomentsMethod(CoreFunction(type(self), "_coefficients"), solver)

    def _link(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def _streams(self, n_source: int, n_target: int, n_centres: int) -> bool:
        return max(n_source, n_target) > sample_size(n_centres)

    def _plan(self, X: Any, y: Any, **data: Any) -> Plan:
        return self._plan_samples(parse(X, None, Needs("none", as_checkpoint_1=self._as_checkpoint_1), **data))

    def _default_grid(self, distance: float, n_source: int) -> dict[str, Any]:
        return {"sigma": distance * _SIGMAS, "ridge": _RIDGES}

    def _attributes(self, model: Model, plan: Plan) -> dict[str, Any]:
        ratio, centres = Expansion.of(model, "sigma", plan), plan.study.centres
        (X_source, _), (X_target,) = plan.data.values()
        weights, mass = checked_weights(self._link(ratio(X_source)[:, 0])), 1.0
        if model.averaged:
            # A true ratio averages 1 over its denominator. Penalties and clipping lose that, so restore it.
            alpha = plan.study.constants.get("alpha", 0)
            mass = (1 - alpha) * weights.mean() + (alpha and alpha * ratio(X_target).mean())
        return {
            "_ratio": ratio,
            "_mass": mass,
            "_score_unit": 1.0,
            "weights_": weights / mass,
            "centers_": X_target[centres],
            "alpha_": model.fitted["sigma"][0, : len(centres), 0].astype(np.float64),
        }


class KLIEP(RatioEstimator):
    """The ratio Σ_l alpha_l k_sigma(x, c_l), alpha >= 0, with a source mean of 1 and the target's highest mean log.

    Parameters
    ----------
    sigma
        The bumps' width: a number, a sequence to search, or None. Scores are held-out target means of the log ratio.
    solver
        "auto", "newton", "projected_gradient" or "jaxopt".
    cv
        A count of shuffled folds, a splitter or a list of (train, test) indices, over the target rows.
    n_centers
        How many target rows carry a bump.
    standardize
        Scale each feature by its spread over both samples. Widths are then in those units.
    average
        Average the settings that come close to the best, and rescale to mean 1. "auto" does so for a default grid.
    random_state
        Seeds the centres and the folds.
    dtype
        float32 or float64. None means float64 where the device has it.

    Attributes
    ----------
    weights_
        The ratio at each source row.
    centers_, alpha_
        The bumps' centres, and the best setting's coefficients for them.
    path_
        "low-rank" where a sample was large enough to be tuned on a part and streamed, or else "exact".
    best_params_, members_, cv_results_, n_failed_
        As for `WeightedKernelRidge`.
    effective_sample_size_, max_weight_share_, divergence_
        Diagnostics of `weights_`.
    """

    _hyperparameters = ("sigma",)

    def __init__(
        self,
        *,
        sigma: Hyperparameter = None,
        solver: str = "auto",
        cv: Any = 5,
        n_centers: int = 100,
        standardize: bool = True,
        average: bool | str = "auto",
        random_state: int = 0,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.sigma = sigma
        self.solver = solver
        self.cv = cv
        self.n_centers = n_centers
        self.standardize = standardize
        self.average = average
        self.random_state = random_state
        self.dtype = dtype

    def _method(self) -> Method:
        return methods.KLIEPMethod(checked_solver(self.solver))


class LSIF(RatioEstimator):
    """Least-squares importance fitting: alpha >= 0 minimises mean_source g² / 2 - mean_target g + ridge Σ alpha.

    Scores are held-out values of mean_target g - mean_source g² / 2, with both samples folded. Otherwise as `KLIEP`.
    """

    _coefficients = staticmethod(lsif)

    def __init__(
        self,
        *,
        sigma: Hyperparameter = None,
        ridge: Hyperparameter = None,
        solver: str = "auto",
        cv: Any = 5,
        n_centers: int = 100,
        standardize: bool = True,
        average: bool | str = "auto",
        random_state: int = 0,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.sigma = sigma
        self.ridge = ridge
        self.solver = solver
        self.cv = cv
        self.n_centers = n_centers
        self.standardize = standardize
        self.average = average
        self.random_state = random_state
        self.dtype = dtype

    def _validated_by(self, data: Data) -> tuple[Method, Any]:
        size = min(checked_count("n_centers", self.n_centers, 1), len(data.unlabelled))
        method: Any = self._method()
        return replace(method, panels=policy_for([default_device()]).panels(size, MANY)), self.cv

    def _default_grid(self, distance: float, n_source: int) -> dict[str, Any]:
        return {"sigma": distance * _SIGMAS, "ridge": (1e-4, 1e-3, 0.01, 0.03)}


class ULSIF(RatioEstimator):
    """Unconstrained `LSIF`: the penalty is ridge |alpha|² / 2, and negative coefficients are then set to 0.

    It has no `cv` and no `solver`. It is scored by exact leave-one-out or, where target rows have `groups` or copies,
    by five folds.
    """

    cv = 2  # Leave-one-out reads no fold.

    def __init__(
        self,
        *,
        sigma: Hyperparameter = None,
        ridge: Hyperparameter = None,
        n_centers: int = 100,
        standardize: bool = True,
        average: bool | str = "auto",
        random_state: int = 0,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.sigma = sigma
        self.ridge = ridge
        self.n_centers = n_centers
        self.standardize = standardize
        self.average = average
        self.random_state = random_state
        self.dtype = dtype

    def _method(self) -> Method:
        return methods.LeaveOneOutRuLSIFMethod()

    def _validated_by(self, data: Data) -> tuple[Method, Any]:
        related = self._minds_copies and (data.unlabelled.groups is not None or copies(data.unlabelled.X) is not None)
        return (methods.RuLSIFMethod(), 5) if related else super()._validated_by(data)

    def _constants(self) -> dict[str, float]:
        return {"alpha": 0.0}


class RuLSIF(ULSIF):
    """`ULSIF` for the relative ratio p_target / (alpha p_target + (1 - alpha) p_source), which is at most 1 / alpha.

    `alpha` is one number from 0 to 1: scores at different values cannot be compared.
    """

    def __init__(
        self,
        *,
        alpha: float = 0.1,
        sigma: Hyperparameter = None,
        ridge: Hyperparameter = None,
        n_centers: int = 100,
        standardize: bool = True,
        average: bool | str = "auto",
        random_state: int = 0,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.alpha = alpha
        self.sigma = sigma
        self.ridge = ridge
        self.n_centers = n_centers
        self.standardize = standardize
        self.average = average
        self.random_state = random_state
        self.dtype = dtype

    def _constants(self) -> dict[str, float]:
        return {"alpha": checked_number("alpha", self.alpha, 0, 1)}


class ClassifierRatio(RatioEstimator):
    """The ratio from the odds of target against source, by logistic regression with a linear plus Gaussian kernel.

    `ridge` penalises the summed log loss, and scores are held-out negative log losses. Otherwise as `KLIEP`.
    """

    def _method(self) -> Method:
        return methods.LogisticMethod()

    def _default_grid(self, distance: float, n_source: int) -> dict[str, Any]:
        return {"sigma": distance * np.array([0.3, 0.6, 1.2, 30]), "ridge": (0.03, 0.3, 3, 30, 300, 3000)}

    def _link(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(scores, _LARGEST_LOG_RATIO))
