"""How a blend mixes and scores its members' predictive distributions.

A distribution at a row is a vector of parameters, so predictions are arrays (members, rows, parameters). The shares are
found by a few dozen tiny steps on the host, so these take NumPy arrays.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

#: From shares (members,) to the blend's negative log-likelihood, up to a constant, and its gradient.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Likelihood(Protocol):
    def mixed(self, shares: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """The blend's distributions (rows, parameters)."""

    def loss(self, predictions: np.ndarray, y: np.ndarray) -> tuple[Loss, float]:
        """Also how many rows' worth of evidence it holds, which is 0 if they cannot tell members apart."""


class GaussianLikelihood:
    """The parameters are a mean and a standard deviation, which is NaN for a member that states none."""

    def mixed(self, shares: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """The mixture's moments, so members that disagree widen it."""
        (means, deviations), roots = np.moveaxis(predictions, -1, 0), np.sqrt(shares)[:, None]
        mean, stated = (shares[:, None] * means).sum(axis=0), shares @ ~np.isnan(deviations)
        within = np.hypot.reduce(roots * np.nan_to_num(deviations)) / np.sqrt(np.where(stated > 0, stated, 1))
        return np.column_stack([mean, np.hypot(within, np.hypot.reduce(roots * np.abs(means - mean)))])

    def loss(self, predictions: np.ndarray, y: np.ndarray) -> tuple[Loss, float]:
        """n / 2 · log(the blend's squared error): the likelihood under the one variance that suits the blend best.

        A row that every member misses counts for less, or one outlier would choose the blend.
        """
        residuals, count = y - predictions[..., 0], len(y)
        if not residuals.any():
            return lambda shares: (0.0, 0 * shares), 0
        residuals = residuals / np.abs(residuals).max()
        unavoidable = (residuals**2).min(axis=0) + 1e-100
        residuals = residuals / np.sqrt(1 + unavoidable / unavoidable.mean())
        gram = residuals @ residuals.T
        gram = gram + 1e-12 * np.diag(gram).min() + 1e-300

        def loss(shares: np.ndarray) -> tuple[float, np.ndarray]:
            error = shares @ gram @ shares
            return count / 2 * np.log(error), count * (gram @ shares) / error

        return loss, count
