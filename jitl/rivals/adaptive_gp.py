"""Cao et al.'s (2010) adaptive transfer learning: ATL."""

import warnings
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, DTypeLike
from scipy.optimize import OptimizeResult, minimize
from sklearn.exceptions import ConvergenceWarning

from jitl.core import Status, TransferProcess, conditional_deviance, ridge_dual
from jitl.core.kernels import by_domain, gaussian
from jitl.core.precision import precise_jit
from jitl.data.parsing import parse
from jitl.estimators.base import JitlEstimator, Regressor
from jitl.estimators.checks import check_choice, checked_dtype, checked_number
from jitl.estimators.predictor import Predictor
from jitl.runtime.hardware import Hardware, computing_in
from jitl.runtime.jobs import fetch
from jitl.tuning.scores import no_usable_setting
from jitl.weighting.grids import complete_grid
from jitl.weighting.task import Task
from jitl.weighting.workspace import Rows, Workspace

_MOST_STEPS = 200
_LARGEST_NOISE = 100.0
# The correlation is searched as it is, and the others by their logarithms.
_IN_LOGS = np.array(TransferProcess(True, False, True, True))


@precise_jit()
def _deviance_and_slope(process: TransferProcess, rows: Rows) -> tuple[Array, TransferProcess]:
    present = rows.source_weights, rows.target_weights
    return jax.value_and_grad(conditional_deviance)(process, rows.distances, rows.y, present)


@precise_jit()
def _dual(process: TransferProcess, rows: Rows) -> Array:
    K = by_domain(gaussian(rows.distances, process.sigma), len(rows.source_weights), 1.0, process.correlation)
    precisions = rows.source_weights / process.source_noise, rows.target_weights / process.target_noise
    return ridge_dual(K, rows.y, jnp.concatenate(precisions), 1.0)


def _most_likely(rows: Rows, starts: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, OptimizeResult]:
    """Descend from the best of some settings, within `bounds` (2, 4)."""

    def searched(values: np.ndarray) -> np.ndarray:
        return np.log(values, out=values.copy(), where=_IN_LOGS)

    def natural(point: np.ndarray) -> np.ndarray:
        return np.where(_IN_LOGS, np.exp(point), point)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        values, count = natural(point), float(rows.target_weights.sum())
        deviance, slope = fetch(_deviance_and_slope(TransferProcess(*values.astype(rows.y.dtype)), rows))
        if not np.isfinite([deviance, *slope]).all():
            return 1e10, np.zeros(len(point))
        return float(deviance) / count, np.array(slope) * np.where(_IN_LOGS, values, 1) / count

    start = min(np.unique(searched(starts.clip(*bounds)), axis=0), key=lambda point: objective(point)[0])
    options = {"maxiter": _MOST_STEPS, "ftol": 1e-5, "gtol": 1e-3, "maxls": 8}
    found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=searched(bounds).T, options=options)
    return natural(found.x), found


class AdaptiveTransferGP(Regressor, JitlEstimator):
    """A Gaussian process that learns how strongly the two domains are correlated, and with which sign.

    Its covariance is k within a domain and correlation · k across. Parameters left at None maximise the likelihood of
    the target's labels given the source's.

    Parameters
    ----------
    sigma
        The Gaussian kernel's width.
    correlation
        From -1 to 1. At 0 the source is ignored.
    source_noise, target_noise
        Each domain's noise variance, over the signal's.
    standardize
        Scale the features and labels, and centre each domain's labels.
    dtype
        float32 or float64. None means float64 where the device has it.

    Attributes
    ----------
    best_params_
        The four parameters, as learnt or given.
    n_iter_
        The optimiser's steps.
    """

    _predictor: Predictor

    def __init__(
        self,
        *,
        sigma: float | None = None,
        correlation: float | None = None,
        source_noise: float | None = None,
        target_noise: float | None = None,
        standardize: bool = True,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.sigma = sigma
        self.correlation = correlation
        self.source_noise = source_noise
        self.target_noise = target_noise
        self.standardize = standardize
        self.dtype = dtype

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        X_target: ArrayLike | None = None,
        y_target: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
    ) -> Self:
        """Fit, on any form of data that `DITL.fit` takes."""
        check_choice("standardize", self.standardize, (True, False))
        data = parse(X, y, X_target=X_target, y_target=y_target, sample_domain=sample_domain)
        scaling = data.scaling(self.standardize)
        source, target = scaling.domain(data.source.domain), scaling.domain(data.target.domain)
        centres = [float(rows.y.mean()) if self.standardize and len(rows.y) else 0.0 for rows in (source, target)]
        source, target = source._replace(y=source.y - centres[0]), target._replace(y=target.y - centres[1])
        task = Task(source, target, [], False, checked_dtype(self.dtype)).whole()
        starts, bounds = self._search_space(task)
        with computing_in(task.dtype):
            space = Workspace(task, Hardware.one_device())
            values, found = _most_likely(space.rows, starts, bounds)
            process = TransferProcess(*values.astype(task.dtype))
            dual = np.array(fetch(_dual(process, space.rows)))
        if not np.isfinite(dual).all():
            raise no_usable_setting(np.array(Status.NOT_FINITE))
        if found.get("nit", 0) >= _MOST_STEPS:
            warnings.warn(f"The likelihood still rose after {_MOST_STEPS} steps.", ConvergenceWarning, stacklevel=2)
        dual[: space.n_source] *= values[1]
        attributes: dict[str, Any] = {
            "_predictor": task.predictor(scaling, values[:1], dual[None], centres[1]),
            "best_params_": dict(zip(TransferProcess._fields, values.tolist(), strict=True)),
            "n_copies_": data.n_copies,
            "n_iter_": found.get("nit", 0),
        }
        return self._set_fitted(attributes, data.encoding)

    def predict(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        """The posterior mean of the target's label at each row of X."""
        rows = self._checked_rows(X, sample_domain)
        return self._predictor(rows)

    def _search_space(self, task: Task) -> tuple[np.ndarray, np.ndarray]:
        """Settings to start from, and bounds that pin the given parameters."""
        grid = complete_grid({"sigma": None, "ridge": None}, task, paper=False)
        sigmas, least_noise = grid["sigma"], grid["ridge"].min()
        bounds = np.array(
            [[sigmas[0] / 4, -1, least_noise, least_noise], [4 * sigmas[-1], 1, _LARGEST_NOISE, _LARGEST_NOISE]]
        )
        for index, name in enumerate(TransferProcess._fields):
            if getattr(self, name) is not None:
                limits = (1e-30, 1e30) if _IN_LOGS[index] else (-1, 1)
                bounds[:, index] = checked_number(name, getattr(self, name), *limits)
        return np.array([(sigma, sign * 0.7, 0.1, 0.1) for sigma in sigmas[1::2] for sign in (1, -1)]), bounds
