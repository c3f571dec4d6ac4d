"""The peers: jitl's methods as one would write them with scikit-learn, SciPy and himalaya."""

import time
from collections.abc import Sequence

import numpy as np
from joblib import Parallel, delayed
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import Bounds, minimize
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold
from threadpoolctl import ThreadpoolController

from jitl.datasets import TransferSplit

Grid = dict[str, Sequence[float]]
_BLAS = ThreadpoolController()


def kernel(A: np.ndarray, B: np.ndarray, width: float) -> np.ndarray:
    return rbf_kernel(A, B, gamma=0.5 / width**2)


def stacked(data: TransferSplit, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, list]:
    """All rows, their weights, and five folds that hold out target rows alone."""
    n, m = len(data.y_source), len(data.y_target)
    folds = [(np.r_[:n, n + train], n + test) for train, test in KFold(5).split(data.y_target)]
    return np.r_[data.X_source, data.X_target], np.r_[data.y_source, data.y_target], np.r_[weights, np.ones(m)], folds


def grid_search(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, cv: object, grid: Grid, jobs: int
) -> GridSearchCV:
    values = {"gamma": [0.5 / sigma**2 for sigma in grid["sigma"]], "alpha": grid["ridge"]}
    search = GridSearchCV(KernelRidge(kernel="rbf"), values, cv=cv, scoring="neg_mean_squared_error", n_jobs=jobs)
    return search.fit(X, y, sample_weight=weights)


def himalaya_search(data: TransferSplit, weights: np.ndarray, grid: Grid) -> None:
    from himalaya.kernel_ridge import KernelRidgeCV

    X, y, weights, folds = stacked(data, weights)
    for sigma in grid["sigma"]:
        KernelRidgeCV(grid["ridge"], kernel="rbf", kernel_params={"gamma": 0.5 / sigma**2}, cv=folds).fit(X, y, weights)


def ditl_matrix(data: TransferSplit, dual: np.ndarray, sigma: float, eta: float) -> np.ndarray:
    Z_source, Z_target = np.c_[data.X_source, data.y_source], np.c_[data.X_target, data.y_target]
    return dual * kernel(data.X_target, data.X_source, sigma) * kernel(Z_target, Z_source, eta)


def nonnegative_ridge(
    A: np.ndarray, y: np.ndarray, gamma: float, tight: bool, start: np.ndarray | None = None
) -> np.ndarray:
    """L-BFGS-B at SciPy's default tolerances, or at `tight` ones that come nearer to jitl's accuracy."""

    def objective(alpha: np.ndarray) -> tuple[float, np.ndarray]:
        residual = A @ alpha - y
        return residual @ residual + gamma * alpha @ alpha, 2 * (residual @ A + gamma * alpha)

    start, options = np.zeros(A.shape[1]) if start is None else start, {"ftol": 1e-14, "gtol": 1e-9} if tight else {}
    # The products are too small for BLAS threads to help.
    with _BLAS.limit(limits=1):
        return minimize(objective, start, jac=True, method="L-BFGS-B", bounds=Bounds(0, np.inf), options=options).x


def ditl_alphas(data: TransferSplit, dual: np.ndarray, sigma: float, grid: Grid, jobs: int, tight: bool) -> np.ndarray:
    """alpha for each eta, gamma and fold."""
    alphas = Parallel(jobs)(
        delayed(nonnegative_ridge)(A[train], data.y_target[train], gamma, tight)
        for A in (ditl_matrix(data, dual, sigma, eta) for eta in grid["eta"])
        for gamma in grid["gamma"]
        for train, _ in KFold(5).split(A)
    )
    return np.reshape(alphas, (len(grid["eta"]), len(grid["gamma"]), 5, -1))


def ditl_weights(
    data: TransferSplit, dual: np.ndarray, sigma: float, eta: float, gamma: float, tight: bool
) -> np.ndarray:
    Z_source = np.c_[data.X_source, data.y_source]
    return kernel(Z_source, Z_source, eta) @ nonnegative_ridge(
        ditl_matrix(data, dual, sigma, eta), data.y_target, gamma, tight
    )


def paper_ditl(data: TransferSplit, grid: Grid, jobs: int, tight: bool) -> np.ndarray:
    """The three published steps. Returns the test predictions."""
    source_model = grid_search(data.X_source, data.y_source, None, 5, grid, jobs).best_estimator_
    dual, sigma = source_model.dual_coef_, (0.5 / source_model.gamma) ** 0.5
    alphas, tests = (
        ditl_alphas(data, dual, sigma, grid, jobs, tight),
        [test for _, test in KFold(5).split(data.y_target)],
    )
    errors = np.zeros(alphas.shape[:2])
    for index, eta in enumerate(grid["eta"]):
        residuals = alphas[index] @ ditl_matrix(data, dual, sigma, eta).T - data.y_target
        errors[index] = sum((residuals[:, fold, test] ** 2).mean(axis=1) for fold, test in enumerate(tests))
    eta, gamma = np.unravel_index(errors.argmin(), errors.shape)
    weights = ditl_weights(data, dual, sigma, grid["eta"][eta], grid["gamma"][gamma], tight)
    return grid_search(*stacked(data, weights), grid, jobs).predict(data.X_test)


def ditl_scores(
    data: TransferSplit, sigma: float, ridge: float, eta: float, gammas: np.ndarray, strengths: np.ndarray
) -> tuple[float, np.ndarray]:
    """The seconds and the scores (gammas, strengths) of a part of a sweep, with the weights refitted in each fold.

    The kernels and the source model could serve many parts, so they are not timed. Each alpha starts from that of the
    next larger gamma, and each ridge is one Cholesky factorisation in place.
    """
    X, y, _, folds = stacked(data, np.ones(n := len(data.y_source)))
    K, bumps = kernel(X, X, sigma), kernel(np.c_[X, y], np.c_[X, y][:n], eta)
    A = np.linalg.solve(K[:n, :n] + ridge * np.eye(n), y[:n]) * K[:, :n] * bumps
    blocks = [(K[np.ix_(train, train)], K[np.ix_(test, train)]) for train, test in folds]
    errors, begun = np.zeros((len(gammas), len(strengths))), time.perf_counter()
    for (train, test), (K_train, K_test) in zip(folds, blocks, strict=True):
        alpha = None
        for index in np.argsort(-gammas):
            alpha = nonnegative_ridge(A[train[n:]], y[train[n:]], gammas[index], False, alpha)
            weights = bumps[:n] @ alpha
            weights = weights / weights.mean() if weights.any() else np.ones(n)
            for column, strength in enumerate(strengths):
                system = K_train.copy()
                system.flat[:: len(train) + 1] += ridge / np.r_[strength * weights + 1e-100, np.ones(len(train) - n)]
                factor = cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
                dual = cho_solve(factor, y[train], check_finite=False)
                errors[index, column] += np.mean((K_test @ dual - y[test]) ** 2) / len(folds)
    return time.perf_counter() - begun, -errors


def cvxopt_kmm(K: np.ndarray, target_means: np.ndarray, ridge: float, bound: float) -> np.ndarray:
    """KMM's weights with a mean of 1. Sparse bounds make cvxopt faster than it is in the published program."""
    from cvxopt import matrix, solvers, spmatrix

    n = len(K)
    bounds = spmatrix([-1.0] * n + [1.0] * n, range(2 * n), [*range(n)] * 2), matrix([0.0] * n + [float(bound)] * n)
    objective = matrix(K.astype(float) + ridge * np.eye(n)), matrix(-n * target_means.astype(float) - ridge)
    found = solvers.qp(*objective, *bounds, matrix(1.0, (1, n)), matrix(float(n)), options={"show_progress": False})
    return np.ravel(found["x"])
