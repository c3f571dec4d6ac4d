"""What a fitted kernel model needs in order to predict: plain NumPy arrays."""

from typing import NamedTuple

import jax
import numpy as np

from jitl.core import ridge_predict
from jitl.core.kernels import distances_to_domains
from jitl.estimators.scaling import Scaling
from jitl.search.hardware import widest_dtype
from jitl.search.selection import Model
from jitl.search.task import Task

# Rows go through in blocks of these sizes alone, which bounds both memory and compilations.
_SMALL_BLOCK, _LARGE_BLOCK = 16, 256


class Predictor(NamedTuple):
    scaling: Scaling
    X_source: np.ndarray
    X_target: np.ndarray
    sigmas: np.ndarray
    duals: np.ndarray  # (sigmas, rows): members that share a sigma are summed
    centre: float

    @classmethod
    def of(cls, model: Model, task: Task, scaling: Scaling) -> "Predictor":
        sigmas, member_sigma = np.unique(model.settings["sigma"], return_inverse=True)
        shares = (member_sigma == np.arange(len(sigmas))[:, None]) * model.shares
        arrays = (task.source.padded().X, task.target.padded().X, sigmas, shares @ model.fitted.duals)
        X_source, X_target, sigmas, duals = (array.astype(task.dtype) for array in arrays)
        return cls(scaling, X_source, X_target, sigmas, duals, model.fitted.centre)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        size = _SMALL_BLOCK if len(X) <= 2 * _SMALL_BLOCK else _LARGE_BLOCK
        predictions = np.empty(len(X))
        # Far beyond the data the kernel is 0 anyway, and the clip keeps squares from overflowing.
        farthest = np.finfo(self.duals.dtype).max ** 0.45
        with jax.enable_x64(self.duals.dtype == widest_dtype() == np.float64):
            X_source, X_target, duals, sigmas = jax.device_put((self.X_source, self.X_target, self.duals, self.sigmas))
            for start in range(0, len(X), size):
                rows = self.scaling.features(X[start : start + size]).clip(-farthest, farthest)
                block = jax.device_put(np.resize(rows, (size, X.shape[1])).astype(self.duals.dtype))
                values = ridge_predict(distances_to_domains(block, X_source, X_target), duals, sigmas)
                predictions[start : start + size] = np.asarray(values)[: len(rows)]
        return self.scaling.original_labels(predictions + self.centre)
