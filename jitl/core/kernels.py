"""Kernel matrices between the rows of X (n, D) and of Y (m, D).

`length_scale` is one number or one per feature.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jitl.core.precision import epsilon, precise_jit, safe_sqrt


def _rescaled(X: Array, Y: Array, length_scale: ArrayLike) -> tuple[Array, Array]:
    chex.assert_rank([X, Y], 2)
    chex.assert_equal_shape([X, Y], dims=1)
    length_scale = jnp.asarray(length_scale)
    if length_scale.ndim:
        chex.assert_shape(length_scale, (X.shape[1],))
        length_scale = length_scale[None]
    return X / length_scale, Y / length_scale


@precise_jit()
def squared_distances(X: Array, Y: Array, length_scale: ArrayLike = 1.0) -> Array:
    """|x - y|² / length_scale², shape (n, m)."""
    # The expansion below cancels catastrophically far from the origin. A median is among the rows even beside outliers.
    few = jax.lax.stop_gradient(Y[:: -(-len(Y) // 15)])
    centre = jnp.sort(few, axis=0, stable=False)[None, len(few) // 2]
    chex.assert_rank([X, Y], 2)
    chex.assert_equal_shape_suffix([X, Y], 1)
    X, Y = _rescaled(X - centre, Y - centre, length_scale)
    norms = (X**2).sum(axis=1)[:, None] + (Y**2).sum(axis=1)[None]
    distances = norms - 2 * X @ Y.T
    # Equal rows must be exactly 0 apart: a square root or a narrow kernel would magnify the rounding.
    return jnp.where(distances < 4 * epsilon(distances) * norms, 0, distances)


@precise_jit()
def distances_to_domains(X: Array, X_source: Array, X_target: Array) -> Array:
    """Squared distances to the source rows, then the target rows: accurate within each, however far apart they lie."""
    return jnp.hstack([squared_distances(X, domain) for domain in (X_source, X_target) if len(domain)])


def gaussian(distances: Array, length_scale: ArrayLike) -> Array:
    """The Gaussian kernel of squared distances that are already known."""
    return jnp.exp(distances * (-0.5 / length_scale**2))


def by_domain(K: Array, n_source: int, within: ArrayLike, across: ArrayLike) -> Array:
    """A square K, whose source rows come first, times one factor within each domain and another across them."""
    is_source = jnp.arange(len(K)) < n_source
    return K * jnp.where(is_source[:, None] == is_source[None], within, across)


@precise_jit()
def gaussian_kernel(X: Array, Y: Array, length_scale: ArrayLike = 1.0) -> Array:
    """exp(-|x - y|² / (2 length_scale²)), shape (n, m)."""
    return gaussian(squared_distances(X, Y, length_scale), 1.0)


@precise_jit("nu")
def matern_kernel(X: Array, Y: Array, length_scale: ArrayLike = 1.0, nu: float = 1.5) -> Array:
    """The Matérn kernel of smoothness `nu` (0.5, 1.5 or 2.5), shape (n, m)."""
    if nu not in (0.5, 1.5, 2.5):
        raise ValueError(f"nu must be 0.5, 1.5 or 2.5, got {nu!r}.")
    r = safe_sqrt(2 * nu * squared_distances(X, Y, length_scale))
    return (1 + (nu > 1) * r + (nu > 2) * r**2 / 3) * jnp.exp(-r)


@precise_jit()
def linear_kernel(X: Array, Y: Array, length_scale: ArrayLike = 1.0) -> Array:
    """x · y / length_scale², shape (n, m)."""
    X, Y = _rescaled(X, Y, length_scale)
    return X @ Y.T
