"""A kernel matrix as its leading directions, plus a diagonal, plus a remainder that is small enough for float32.

Most of a kernel's spectrum lies below the ridge, so the first two parts precondition any weighted ridge problem.
"""

from typing import NamedTuple

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jitl.core.linalg import inverse_factor
from jitl.core.nystrom import lower_moments, symmetric
from jitl.core.precision import epsilon, precise_jit

# Each brings the directions nearer to the eigenvectors, which save half the steps that chosen rows' would take.
_POWER_STEPS = 2


def narrow_product(left: Array, right: Array) -> Array:
    """In float32, which accelerators would otherwise round further."""
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


class SplitKernel(NamedTuple):
    """K = leading leadingᵀ + diag(diagonal) + the remainder."""

    K: Array  # (n, n)
    leading: Array  # (n, rank)
    diagonal: Array
    remainder: Array  # (n, n), in float32

    def coefficients(self, duals: Array) -> Array:
        return duals

    def expand(self, coefficients: Array) -> Array:
        return self.K @ coefficients

    def remainder_times(self, columns: Array) -> Array:
        return narrow_product(self.remainder, columns)


class SplitFeatures(NamedTuple):
    """A `SplitKernel` for K = featuresᵀ features, which is never formed."""

    features: Array  # (P, n)
    leading: Array
    diagonal: Array
    remainder: Array  # (P, n), in float32: what the leading directions leave of the features
    transposed: Array  # the same (n, P), as a product reads its left side by rows

    def coefficients(self, duals: Array) -> Array:
        return self.features @ duals

    def expand(self, coefficients: Array) -> Array:
        return self.features.T @ coefficients

    def remainder_times(self, columns: Array) -> Array:
        whole = narrow_product(self.transposed, narrow_product(self.remainder, columns))
        return whole - columns * self.diagonal.astype(columns.dtype)[:, None]


def _leading(K: Array, start: np.ndarray) -> Array:
    """Columns L with L Lᵀ <= K: Nyström's approximation, along directions that begin as the rows at `start`."""
    jitter = 8 * epsilon(K) * jnp.trace(K) * len(start) ** 0.5

    def step(_: int, leading: Array) -> Array:
        directions = leading * lax.rsqrt((leading**2).sum(axis=0, keepdims=True) + epsilon(K) ** 2)
        images = K @ directions
        return images @ inverse_factor(images.T @ directions, jitter).T

    return lax.fori_loop(0, _POWER_STEPS, step, K[start].T)


@precise_jit("rank")
def split_kernel(K: Array, present: Array, rank: int) -> SplitKernel:
    """Split K (n, n) along the leading directions of the rows where `present` is 1. The others' part becomes 0."""
    chex.assert_shape(K, (len(present), len(present)))
    K = K * present[None] * present[:, None]
    leading = _leading(K, np.linspace(0, len(K) - 1, rank).astype(int))
    left = K - leading @ leading.T
    remainder = jnp.where(jnp.eye(len(K), dtype=bool), 0, left).astype(jnp.float32)
    return SplitKernel(K, leading, jnp.maximum(jnp.diag(K) - (leading**2).sum(axis=1), 0), remainder)


@precise_jit("rank")
def split_features(features: Array, present: Array, rank: int) -> SplitFeatures:
    """`split_kernel` for the features (P, n) of `nystrom_features`."""
    chex.assert_shape(features, (None, len(present)))
    features = features * present[None]
    moments = symmetric(lower_moments(features, present[None]))
    directions = _leading(moments, np.arange(rank)).T
    # Twice, as the first pass leaves rows that are nearly dependent short of orthogonal.
    for _ in range(2):
        directions *= lax.rsqrt((directions**2).sum(axis=1, keepdims=True) + epsilon(features) ** 2)
        directions = inverse_factor(directions @ directions.T, 8 * rank * epsilon(features)) @ directions
    leading = directions @ features
    left = features - directions.T @ leading
    remainder = left.astype(jnp.float32)
    return SplitFeatures(features, leading.T, (left**2).sum(axis=0), remainder, remainder.T)
