"""Weighs each source row by how well its label agrees with the target's model, and refits that model."""

import chex
import jax.numpy as jnp
from jax import Array, lax

from jitl.core.learnt_kernel import LearntKernel
from jitl.core.linalg import combine_rows, in_groups
from jitl.core.precision import precise_jit, safe_divide
from jitl.core.ridge import ridge_dual

_ROUNDS = 4
# In variances of the standardised labels. Widening the next tolerance keeps it from collapsing on a few rows.
_FIRST_TOLERANCE, _LEAST_TOLERANCE, _WIDENING = 0.25, 1e-3, 1.5


@precise_jit()
def agreeing_fit(K: Array, y: Array, in_source: Array, in_target: Array, ridge: float = 0.1) -> tuple[Array, Array]:
    """Start from the target alone. In each round, a source row with residual r weighs exp(-r² / (2 tolerance)).

    K (N + M, N + M) and y hold the source rows first, and the masks are 0 at rows to leave out. Returns the last dual
    coefficients, and the tolerance that the weighted residuals then suggest.
    """
    n = len(in_source)
    chex.assert_shape(K, (len(y), n + len(in_target)))

    def refit(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        dual, tolerance = state
        weights = in_source * jnp.exp(-((y - combine_rows(dual, K))[:n] ** 2) / (2 * tolerance))
        dual = ridge_dual(K, y, jnp.concatenate([weights, in_target]), ridge)
        spread = safe_divide((weights * (y - combine_rows(dual, K))[:n] ** 2).sum(), weights.sum())
        return dual, jnp.maximum(_WIDENING * spread, _LEAST_TOLERANCE)

    alone = jnp.pad(ridge_dual(K[n:, n:], y[n:], in_target, ridge), (n, 0))
    return lax.fori_loop(0, _ROUNDS, refit, (alone, jnp.asarray(_FIRST_TOLERANCE, alone.dtype)))


def agreeing_fits(
    X: Array, y: Array, in_source: Array, masks: Array, centres: Array, at_once: int = 1
) -> tuple[LearntKernel, tuple[Array, Array]]:
    """An isotropic kernel, and its `agreeing_fit` for each of the target's `masks` and label `centres`."""
    kernel = LearntKernel.isotropic(X)
    K = kernel(X, X)
    return kernel, in_groups(lambda lane: agreeing_fit(K, y - lane[1], in_source, lane[0]), (masks, centres), at_once)
