"""Applies a fitted function to any number of rows."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from jitl.runtime.hardware import default_device, own_settings, policy_for, widest_dtype
from jitl.runtime.jobs import Job
from jitl.runtime.padding import chunks_of
from jitl.runtime.threads import overlapped

# In kernel values. Less than this is done before threads would repay their start.
_THREADED_WORK = 2**22


def in_blocks(
    function: Callable[..., Array],
    X: np.ndarray,
    arrays: tuple,
    scaled: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Job[np.ndarray]:
    """`function(scaled(rows), *arrays)` for any number of rows, computed in the dtype of the arrays."""
    leaves, policy = jax.tree.leaves(arrays), policy_for([default_device()])
    centres, dtype = max(max(leaf.shape, default=0) for leaf in leaves), leaves[0].dtype
    size = policy.block_rows(len(X), centres)
    # Far beyond the data the kernel is 0 anyway, and the clip keeps squares from overflowing.
    farthest = np.finfo(dtype).max ** 0.45

    def run(rows: np.ndarray) -> Array:
        block = scaled(rows).clip(-farthest, farthest).astype(dtype, copy=False)
        values = function(block if len(rows) == size else block.take(np.arange(size), axis=0, mode="wrap"), *arrays)
        return values if policy.keeps_results else np.asarray(values)  # type: ignore[return-value]

    threads = policy.threads if len(X) * centres > _THREADED_WORK else 1
    with own_settings(min(dtype, widest_dtype())):
        arrays = jax.device_put(arrays, default_device())
        blocks = list(overlapped(run, chunks_of(X, size), threads))
    return np.concatenate((yield blocks), dtype=np.float64)[: len(X)]
