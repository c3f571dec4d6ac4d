"""Test data, and the methods written plainly with SciPy and scikit-learn."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize, nnls
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import KFold

from jitl import TransferRegressor
from jitl.datasets import TransferSplit

FIXED = {"sigma": 1.5, "ridge": 0.1, "eta": 1.2, "source_strength": 0.5, "label_scale": 1.3}


def make_data(n_source=60, n_target=15, seed=0):
    rng = np.random.default_rng(seed)

    def sample(rows, shift):
        X = rng.normal(size=(rows, 3)) + shift
        return X, np.sin(X[:, 0]) + 0.5 * X[:, 1] + shift * X[:, 2] / 2 + 0.1 * rng.normal(size=rows)

    return TransferSplit(*sample(n_source, 0), *sample(n_target, 0.3), *sample(200, 0.3))


def fit(model, data, **more):
    return model.fit(data.X_source, data.y_source, X_target=data.X_target, y_target=data.y_target, **more)


def with_target_rows(data, rows):
    return data._replace(X_target=data.X_target[rows], y_target=data.y_target[rows])


def kernel(A, B, width):
    return np.exp(-cdist(A, B, "sqeuclidean") / (2 * width**2))


def joint(data, label_scale):
    return np.c_[data.X_source, label_scale * data.y_source], np.c_[data.X_target, label_scale * data.y_target]


def nonnegative_ridge(A, y, gamma):
    n = A.shape[1]
    return nnls(np.r_[A, np.sqrt(gamma) * np.eye(n)], np.r_[y, np.zeros(n)], maxiter=100 * n)[0]


def ditl_matrix(data, sigma, ridge, eta, label_scale, **_):
    Z_source, Z_target = joint(data, label_scale)
    dual = np.linalg.solve(kernel(data.X_source, data.X_source, sigma) + ridge * np.eye(len(Z_source)), data.y_source)
    return dual * kernel(data.X_target, data.X_source, sigma) * kernel(Z_target, Z_source, eta)


def ditl_weights(data, raw=False, **setting):
    alpha = nonnegative_ridge(ditl_matrix(data, **setting), data.y_target, setting["gamma"])
    Z_source, _ = joint(data, setting["label_scale"])
    weights = kernel(Z_source, Z_source, setting["eta"]) @ alpha
    return weights if raw else weights / weights.mean()


def klitl_matrices(data, eta, label_scale, **_):
    Z_source, Z_target = joint(data, label_scale)
    return kernel(Z_target, Z_source, eta), kernel(Z_source, Z_source, eta)


def klitl_optimum(data, **setting):
    """The best objective. Subtracting the mean weight as a penalty makes that mean 1 at the optimum."""
    T, S = klitl_matrices(data, **setting)
    result = minimize(
        lambda a: (S.mean(0) @ a - np.log(T @ a).mean(), S.mean(0) - (T / (T @ a)[:, None]).mean(0)),
        np.ones(len(S)) / S.mean(0).sum(),
        jac=True,
        bounds=[(1e-14, None)] * len(S),
        options={"ftol": 1e-15, "gtol": 1e-10},
    )
    return 1 - result.fun


def klitl_bound(data, alpha, **setting):
    T, S = klitl_matrices(data, **setting)
    return np.log(((T / (T @ alpha)[:, None]).mean(0) / S.mean(0)).max())


def ridge_predictions(data, weights, X_new, sigma, ridge, source_strength, **_):
    model = KernelRidge(kernel="rbf", gamma=0.5 / sigma**2, alpha=ridge)
    sample_weight = np.r_[source_strength * weights, np.ones(len(data.y_target))]
    return model.fit(np.r_[data.X_source, data.X_target], np.r_[data.y_source, data.y_target], sample_weight).predict(
        X_new
    )


def refitted_scores(predict, data, splits=None):
    """Negative MSE per fold, where `predict(training data, X)` fits from nothing."""
    splits = KFold(5).split(data.X_target) if splits is None else splits
    return [
        -np.mean((predict(with_target_rows(data, train), data.X_target[test]) - data.y_target[test]) ** 2)
        for train, test in splits
    ]


def split_scores(results):
    return np.column_stack([column for name, column in results.items() if name.startswith("split")])


def waves(rng, n):
    X = rng.normal(size=(n, 3))
    return X, np.sin(1.5 * X[:, 0]) + X[:, 1] + 0.5 * X[:, 2] + rng.normal(0, 0.1, n)


def shops(rng, n, levels, effects):
    which, x = rng.integers(len(levels), size=n), rng.normal(size=n)
    y = x + np.array(effects)[which] + rng.normal(0, 0.1, n)
    return pd.DataFrame({"x": x, "shop": np.array(levels)[which]}), y


def fit_pairs(source, target, model=None, **more):
    """Each domain is (X, y). The model is a `TransferRegressor` unless one is given."""
    return (model or TransferRegressor()).fit(*source, X_target=target[0], y_target=target[1], **more)


def rmse(model, rows):
    return np.sqrt(np.mean((model.predict(rows[0]) - rows[1]) ** 2))
