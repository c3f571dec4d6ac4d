"""Weighted ridge for tables of settings, as the search sees it. It has an exact form and a low-rank one."""

from abc import ABC, abstractmethod

import numpy as np

from jitl.runtime.jobs import Job
from jitl.runtime.padding import Leaf
from jitl.tuning.settings import Settings
from jitl.weighting.preconditioned import Preconditioned
from jitl.weighting.workspace import Workspace


class Ridge(ABC):
    """Settings need the fields sigma, ridge and source_strength. Results are NaN where a solve failed.

    Weights and results are arrays of the workspace's `xp`.

    Coefficients belong to the workspace's padded centres, the source's first. Residuals are (settings, folds, E), at
    `Folds.left_out`, and on the exact path need positive strengths. Setting s uses the source weights
    `weights[keys[s]]`.
    """

    space: Workspace
    preconditioned: Preconditioned

    @abstractmethod
    def fit(self, settings: Settings, weights: Leaf, keys: np.ndarray, centre: float) -> Leaf:
        """Each setting's coefficients on all rows, with `centre` taken off the labels. `weights` is (keys, N)."""

    @abstractmethod
    def fit_source(self, settings: Settings) -> Leaf:
        """The coefficients at the source's centres, for each (sigma, ridge), on the source alone."""

    @abstractmethod
    def shared_folds(self, settings: Settings, weights: Leaf) -> Job[np.ndarray]:
        """Residuals under source weights (N,) that no fold changes."""

    @abstractmethod
    def separate_folds(self, settings: Settings, weights: Leaf, keys: np.ndarray) -> Job[np.ndarray]:
        """Residuals under source weights (keys, folds, N)."""

    def _row_weights(self, settings: Settings, weights: Leaf, keys: np.ndarray) -> Leaf:
        """The final weights (settings, N + M) of a fit to all rows."""
        source = settings["source_strength"][:, None] * weights[keys]
        return self.space.xp.hstack([source, np.tile(self.space.target_weights, (len(settings), 1))])

    def _unsolved(self, settings: Settings) -> np.ndarray:
        return np.full((len(settings), *self.space.folds.left_out.shape), np.nan)
