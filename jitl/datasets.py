"""Transfer problems that need no download."""

from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_diabetes


class TransferSplit(NamedTuple):
    X_source: np.ndarray
    y_source: np.ndarray
    X_target: np.ndarray
    y_target: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


def make_toy(n_source: int = 200, n_target: int = 10, seed: int = 0) -> TransferSplit:
    """Garcke & Vanck's toy problem: a sine as the source, and a target that follows it only for x > 1/2.

    The test rows are an even grid, with labels free of noise.
    """
    rng = np.random.default_rng(seed)
    source, target, test = rng.random(n_source), rng.random(n_target), np.linspace(0, 1, 500)
    y_source = np.sin(2 * np.pi * source) + 0.1 * rng.normal(size=n_source)
    y_target, y_test = (np.where(x > 0.5, np.sin(2 * np.pi * x), 0) for x in (target, test))
    return TransferSplit(
        source[:, None], y_source, target[:, None], y_target + 0.4 * rng.normal(size=n_target), test[:, None], y_test
    )


def split_diabetes(n_target: int = 20, seed: int = 0) -> TransferSplit:
    """scikit-learn's diabetes data (Efron et al. 2004): one sex is the source, the other the target."""
    X, y = load_diabetes(return_X_y=True, scaled=False)
    is_source, X = X[:, 1] == 1, np.delete(X, 1, axis=1)
    others = np.random.default_rng(seed).permutation(np.flatnonzero(~is_source))
    if not 0 < n_target < len(others):
        raise ValueError(f"n_target must be between 1 and {len(others) - 1}, got {n_target}.")
    target, test = others[:n_target], others[n_target:]
    return TransferSplit(X[is_source], y[is_source], X[target], y[target], X[test], y[test])
