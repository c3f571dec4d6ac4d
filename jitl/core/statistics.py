"""Statistics under covariate shift: an information criterion, and a test of whether there is a shift at all."""

from collections.abc import Callable
from math import gcd
from typing import Any

import chex
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jitl.core.precision import epsilon, precise_jit


@precise_jit()
def information_criterion(features: Array, y: Array, ratios: Array, weights: Array) -> Array:
    """Shimodaira's (2000) estimate of the target's deviance, for least squares under `weights`. Lower is better.

    The model is linear in `features` (n, B), with Gaussian noise of estimated variance. `ratios` are the full density
    ratios, whatever weights train the model.
    """
    chex.assert_shape([y, ratios, weights], (len(features),))
    weighted = jnp.sqrt(weights)[:, None] * features
    unit = jnp.linalg.norm(weighted, axis=0, keepdims=True)
    unit = jnp.where(unit > 0, unit, 1)
    # A pseudo-inverse, so that redundant features cost nothing.
    projector = jnp.linalg.pinv(weighted / unit, rtol=len(y) * epsilon(weighted))
    errors = y - features / unit @ (projector @ (jnp.sqrt(weights) * y))
    leverages = (weighted / unit * projector.T).sum(axis=1)
    variance = weights @ errors**2 / weights.sum()
    z = errors**2 / variance
    penalty = z * leverages + weights * (z - 1) ** 2 / (2 * weights.sum())
    return ratios @ (z + jnp.log(2 * jnp.pi * variance) + 2 * penalty)


@precise_jit()
def squared_mmd(K: Array, in_target: Array, present: Array | bool = True) -> Array:
    """The squared maximum mean discrepancy of each split (splits, n) of the `present` rows into two samples."""
    chex.assert_shape(K, (in_target.shape[1], in_target.shape[1]))
    contrasts = _contrasts(in_target, present, K.dtype)
    return (contrasts @ K * contrasts).sum(axis=1)


def squared_mmd_of_rows(kernel: Callable[[Array, Array], Array], X: Array, in_target: Array, present: Array) -> Array:
    """`squared_mmd` from blocks of one triangle of K, which stay in the cache."""
    size = gcd(len(X), 128)
    rows = X.reshape(-1, size, X.shape[1])
    contrasts = _contrasts(in_target, present, X.dtype).reshape(len(in_target), -1, size).swapaxes(0, 1)

    def add_strip(i: Array, total: Array) -> Array:
        def add_block(j: Array, strip: Array) -> Array:
            return strip + contrasts[j] @ (kernel(rows[j], rows[i]) * jnp.where(j < i, 2, 1))

        return total + lax.fori_loop(0, i + 1, add_block, jnp.zeros_like(total)) * contrasts[i]

    return lax.fori_loop(0, len(rows), add_strip, jnp.zeros_like(contrasts[0])).sum(axis=1)


def _contrasts(in_target: Array, present: Array | bool, dtype: DTypeLike) -> Array:
    target, source = ((mask & jnp.atleast_2d(present)).astype(dtype) for mask in (in_target, ~in_target))
    return target / target.sum(axis=1, keepdims=True) - source / source.sum(axis=1, keepdims=True)


def jackknife_spread(by_fold: Any) -> Any:
    """The standard error of an estimate, from its values in each fold along the first axis. NumPy's arrays work too."""
    return (by_fold.var(axis=0) * (len(by_fold) - 1)) ** 0.5
