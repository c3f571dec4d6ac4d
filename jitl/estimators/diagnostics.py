"""How far a set of weights is from equal."""

import numpy as np
from scipy.stats import entropy


class WeightDiagnostics:
    """Properties of any fitted estimator with `weights_`. None depends on the weights' scale."""

    weights_: np.ndarray

    def _shares(self) -> np.ndarray:
        if not self.weights_.any():
            raise AttributeError("Diagnostics need a source row with a positive weight.")
        return self.weights_ / self.weights_.sum()

    @property
    def effective_sample_size_(self) -> float:
        """(Σw)² / Σw²: how many equally weighted rows would give a mean as precise."""
        return float(1 / (self._shares() ** 2).sum())

    @property
    def max_weight_share_(self) -> float:
        """The largest weight, as a share of their sum."""
        return float(self._shares().max())

    @property
    def divergence_(self) -> float:
        """The Kullback-Leibler divergence of the weighted source from the source, which estimates the target's."""
        return max(0.0, float(np.log(len(self.weights_)) - entropy(self._shares())))
