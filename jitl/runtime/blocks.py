"""Applies a fitted function to any number of rows."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from jitl.runtime.hardware import default_device, own_settings, widest_dtype
from jitl.runtime.padding import chunks_of
from jitl.runtime.threads import overlapped, useful_threads

# Rows go through in blocks of these sizes alone, which bounds both memory and compilations.
_BLOCKS = (16, 256, 1024)
# In kernel values. Less than this is done before threads would repay their start.
_THREADED_WORK = 2**22


def in_blocks(
    function: Callable[..., Array],
    X: np.ndarray,
    arrays: tuple,
    scaled: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """`function(scaled(rows), *arrays)` for any number of rows, computed in the dtype of the arrays."""
    leaves, device = jax.tree.leaves(arrays), default_device()
    centres = max(max(leaf.shape, default=0) for leaf in leaves)
    # On CPU, a large block beside many centres would fall out of the cache, and take twice as long.
    large = len(X) > 2 * _BLOCKS[2] and not (device.platform == "cpu" and centres > 512)
    size, dtype = _BLOCKS[(len(X) > 2 * _BLOCKS[0]) + large], leaves[0].dtype
    # Far beyond the data the kernel is 0 anyway, and the clip keeps squares from overflowing.
    farthest = np.finfo(dtype).max ** 0.45

    def run(rows: np.ndarray) -> np.ndarray:
        block = scaled(rows).clip(-farthest, farthest).astype(dtype, copy=False)
        full = block if len(rows) == size else block.take(np.arange(size), axis=0, mode="wrap")
        return np.asarray(function(full, *arrays))[: len(rows)]

    threads = useful_threads([device]) if len(X) * centres > _THREADED_WORK else 1
    with own_settings(min(dtype, widest_dtype())):
        arrays = jax.device_put(arrays, device)
        return np.concatenate(list(overlapped(run, chunks_of(X, size), threads)), dtype=np.float64)
