"""Kernel mean matching for a kernel of low rank, through its dual, which has one unknown a feature."""

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jitl.core.linear_models import newton
from jitl.core.precision import epsilon, precise_jit, promoted
from jitl.core.solution import Solution


def kmm_dual_loss(score: Array, bound: Array) -> Array:
    """A source row's term in the dual. Its slope is the row's weight, clip(1 + score, 0, bound)."""
    weight = jnp.clip(1 + score, 0, bound)
    return weight * (1 + score - weight / 2)


@precise_jit()
def low_rank_kmm(S: Array, target_means: Array, ridge: ArrayLike, bound: ArrayLike) -> Solution:
    """`kmm` for K = S Sᵀ, a ridge of n `ridge` > 0, and no slack: the weights average 1.

    S (n, B) holds the source's features, and `target_means` (B,) their means over the target.
    """
    chex.assert_shape(S, (None, len(target_means)))
    S, target_means, ridge, bound = promoted((S, target_means, ridge, bound))
    n, size = S.shape
    # The target enters as one more row, and the constraint on the mean as a constant feature without a penalty.
    # That feature absorbs any offset, so centring the others only spares float32 a cancellation.
    features = jnp.pad(jnp.vstack([S, target_means]) - S.mean(axis=0)[None], ((0, 0), (0, 1)), constant_values=1)
    is_target = jnp.arange(n + 1) == n
    penalty = jnp.where(jnp.arange(size + 1) < size, ridge / 2, epsilon(S))

    def loss(score: Array, is_target: Array) -> Array:
        return jnp.where(is_target, -score, kmm_dual_loss(score, jnp.asarray(bound))).sum()

    shares = jnp.where(is_target, 1, 1 / n).astype(S.dtype)
    solved = newton(loss, features.T, is_target[:, None], shares, penalty, jnp.zeros((size + 1, 1), S.dtype))
    return solved._replace(solution=jnp.clip(1 + (features[:n] * solved.solution.T).sum(axis=1), 0, bound))
