"""Statistics under covariate shift: an information criterion, and a test of whether there is a shift at all."""

from itertools import pairwise
from typing import Any

import chex
import jax.numpy as jnp
from jax import Array

from jitl.core.precision import epsilon, precise_jit


@precise_jit()
def information_criterion(features: Array, y: Array, ratios: Array, weights: Array) -> Array:
    """Shimodaira's (2000) estimate of the target's deviance, for least squares under `weights`. Lower is better.

    The model is linear in `features` (n, B), with Gaussian noise of estimated variance. `ratios` are the full density
    ratios, whatever weights train the model.
    """
    chex.assert_shape([y, ratios, weights], (len(features),))
    weighted = jnp.sqrt(weights)[:, None] * features
    unit = jnp.linalg.norm(weighted, axis=0)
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
    target, source = ((mask & present).astype(K.dtype) for mask in (in_target, ~in_target))
    contrasts = target / target.sum(axis=1, keepdims=True) - source / source.sum(axis=1, keepdims=True)
    # Strips of the upper triangle spare almost half of the product.
    strips = min(8, max(1, len(K) // 256))
    total = jnp.zeros_like(contrasts[:, 0])
    for start, stop in pairwise(len(K) * strip // strips for strip in range(strips + 1)):
        counted = jnp.where(jnp.arange(stop) < start, 2, 1)[:, None] * K[:stop, start:stop]
        total += (contrasts[:, :stop] @ counted * contrasts[:, start:stop]).sum(axis=1)
    return total


def jackknife_spread(by_fold: Any) -> Any:
    """The standard error of an estimate, from its values in each fold along the first axis. NumPy's arrays work too."""
    return (by_fold.var(axis=0) * (len(by_fold) - 1)) ** 0.5
