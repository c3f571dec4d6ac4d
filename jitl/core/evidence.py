"""How plausible a kernel and ridge are for some labels, read as a Gaussian process."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jitl.core.linalg import inverse_factor
from jitl.core.precision import precise_jit
from jitl.core.ridge import row_noise


class Evidence(NamedTuple):
    deviance: Array  # -2 log marginal likelihood, up to a constant that depends on the row count alone
    degrees_of_freedom: Array


@precise_jit()
def ridge_evidence(K: Array, y: Array, weights: Array, ridge: ArrayLike) -> Evidence:
    """For y ~ N(mean, amplitude (K + ridge / weights)), with the mean integrated out and the amplitude at its best.

    Rows of weight 0 are absent.
    """
    chex.assert_shape([y, weights], (len(K),))
    present, noise = (weights > 0).astype(K.dtype), row_noise(weights, ridge)
    factor = inverse_factor(K, noise)
    labels, ones = factor @ (present * y), factor @ present
    misfit = ((labels - ones * (ones @ labels) / (ones @ ones)) ** 2).sum()
    # The floor makes constant labels favour the simplest kernel, instead of whichever rounds best.
    misfit = jnp.maximum(misfit, jnp.finfo(K.dtype).eps)
    deviance = (present.sum() - 1) * jnp.log(misfit) + jnp.log(ones @ ones) - 2 * present @ jnp.log(jnp.diag(factor))
    return Evidence(deviance, present @ (1 - noise * (factor**2).sum(axis=0)))
