"""What a fitted kernel model needs in order to predict: plain NumPy arrays."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jitl.core import ridge_predict
from jitl.core.kernels import distances_to_domains
from jitl.data.scaling import Scaling
from jitl.runtime.padding import pad
from jitl.search.hardware import bulk_jit, default_device, own_settings, widest_dtype
from jitl.search.scores import chunks_of
from jitl.search.selection import Model
from jitl.search.task import Task
from jitl.search.threads import overlapped, useful_threads

# Rows go through in blocks of these sizes alone, which bounds both memory and compilations.
_BLOCKS = (16, 256, 1024)
# In kernel values. Less than this is done before threads would repay their start.
_THREADED_WORK = 2**22


class Predictor(NamedTuple):
    scaling: Scaling
    X_source: np.ndarray
    X_target: np.ndarray
    sigmas: np.ndarray
    duals: np.ndarray  # (sigmas, rows): members that share a sigma are summed
    centre: float

    @classmethod
    def of(cls, model: Model, scaling: Scaling) -> "Predictor":
        merged = merge_by_width(model.settings["sigma"], model.shares, model.fitted.duals)
        return cls.of_duals(model.fitted.task, scaling, *merged, model.fitted.centre)

    @classmethod
    def of_duals(
        cls, task: Task, scaling: Scaling, sigmas: np.ndarray, duals: np.ndarray, centre: float
    ) -> "Predictor":
        source, target = (rows.padded().X for rows in task.bumps())
        duals = duals * np.repeat([1, task.within_domain], [len(source), len(target)])
        source, target, sigmas, duals = (array.astype(task.dtype) for array in (source, target, sigmas, duals))
        return cls(scaling, source, target, sigmas, duals, centre)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.scaling.original_labels(in_blocks(_predict, X, tuple(self[1:5]), self.scaling) + self.centre)


@bulk_jit()
def _predict(X: Array, X_source: Array, X_target: Array, sigmas: Array, duals: Array) -> Array:
    return ridge_predict(distances_to_domains(X, X_source, X_target), duals, sigmas)


def in_blocks(
    function: Callable[..., Array], X: np.ndarray, arrays: tuple, scaling: Scaling | None = None
) -> np.ndarray:
    """`function(scaled rows, *arrays)` for any number of rows, computed in the dtype of the arrays."""
    leaves, device = jax.tree.leaves(arrays), default_device()
    centres = max(max(leaf.shape, default=0) for leaf in leaves)
    # On CPU, a large block beside many centres would fall out of the cache, and take twice as long.
    large = len(X) > 2 * _BLOCKS[2] and not (device.platform == "cpu" and centres > 512)
    size, dtype = _BLOCKS[(len(X) > 2 * _BLOCKS[0]) + large], leaves[0].dtype
    # Far beyond the data the kernel is 0 anyway, and the clip keeps squares from overflowing.
    farthest = np.finfo(dtype).max ** 0.45

    def run(rows: np.ndarray) -> np.ndarray:
        block = (
            (rows if scaling is None else scaling.features(rows)).clip(-farthest, farthest).astype(dtype, copy=False)
        )
        full = block if len(rows) == size else block.take(np.arange(size), axis=0, mode="wrap")
        return np.asarray(function(full, *arrays))[: len(rows)]

    threads = useful_threads([device]) if len(X) * centres > _THREADED_WORK else 1
    with own_settings(min(dtype, widest_dtype())):
        arrays = jax.device_put(arrays, device)
        return np.concatenate(list(overlapped(run, chunks_of(X, size), threads)), dtype=np.float64)


def merge_by_width(widths: np.ndarray, shares: np.ndarray, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct widths among a model's members, padded with 0, and the members' summed coefficients at each."""
    widths, shares, coefficients = (values[shares > 0] for values in (widths, shares, coefficients))
    distinct, which = np.unique(widths, return_inverse=True)
    distinct = pad(distinct, 12 * -(-len(distinct) // 12))
    return distinct, np.tensordot((which == np.arange(len(distinct))[:, None]) * shares, coefficients, 1)
