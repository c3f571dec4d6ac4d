"""What a fitted kernel model needs in order to predict: plain NumPy arrays."""

from typing import NamedTuple

import numpy as np
from jax import Array

from jitl.core import ridge_predict
from jitl.core.kernels import distances_to_domains
from jitl.core.precision import precise_jit
from jitl.data.scaling import Scaling
from jitl.runtime.blocks import in_blocks
from jitl.runtime.jobs import finished
from jitl.runtime.padding import pad


class Predictor(NamedTuple):
    scaling: Scaling
    X_source: np.ndarray
    X_target: np.ndarray
    sigmas: np.ndarray
    duals: np.ndarray  # (sigmas, rows): members that share a sigma are summed
    centre: float

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.scaling.original_labels(
            finished(in_blocks(_predict, X, tuple(self[1:5]), self.scaling.features)) + self.centre
        )


@precise_jit()
def _predict(X: Array, X_source: Array, X_target: Array, sigmas: Array, duals: Array) -> Array:
    return ridge_predict(distances_to_domains(X, X_source, X_target), duals, sigmas)


def merge_by_width(widths: np.ndarray, shares: np.ndarray, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct widths among a model's members, padded with 0, and the members' summed coefficients at each."""
    widths, shares, coefficients = (values[shares > 0] for values in (widths, shares, coefficients))
    distinct, which = np.unique(widths, return_inverse=True)
    distinct = pad(distinct, 12 * -(-len(distinct) // 12))
    return distinct, np.tensordot((which == np.arange(len(distinct))[:, None]) * shares, coefficients, 1)
