"""A kernel matrix as its leading directions, plus a diagonal, plus a remainder that is small enough for float32.

Most of a kernel's spectrum lies below the ridge, so the first two parts precondition any weighted ridge problem.
"""

from collections.abc import Callable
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
    """K = leadingᵀ leading + diag(diagonal) + the remainder."""

    K: Array  # (n, n)
    leading: Array  # (rank, n)
    diagonal: Array
    remainder: Array  # (n, n), in float32

    def coefficients(self, duals: Array) -> Array:
        return duals

    def expand(self, coefficients: Array) -> Array:
        return coefficients @ self.K

    def remainder_times(self, rows: Array) -> Array:
        return narrow_product(rows, self.remainder)


class SplitFeatures(NamedTuple):
    """A `SplitKernel` for K = featuresᵀ features, which is never formed."""

    features: Array  # (P, n)
    leading: Array
    diagonal: Array
    remainder: Array  # (P, n), in float32: what the leading directions leave of the features

    def coefficients(self, duals: Array) -> Array:
        return duals @ self.features.T

    def expand(self, coefficients: Array) -> Array:
        return coefficients @ self.features

    def remainder_times(self, rows: Array) -> Array:
        whole = narrow_product(narrow_product(rows, self.remainder.T), self.remainder)
        return whole - rows * self.diagonal.astype(rows.dtype)[None]


def _power_steps(times: Callable[[Array], Array], images: Array, size: Array) -> tuple[Array, Array]:
    """Rows Q with Q K Qᵀ = I but for a jitter, and Q K. `times` multiplies by K, whose trace is `size`."""

    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rows = state[1] * lax.rsqrt((state[1] ** 2).sum(axis=1, keepdims=True) + epsilon(images) ** 2)
        images_of_rows = times(rows)
        whitening = inverse_factor(images_of_rows @ rows.T, 8 * epsilon(images) * size * len(rows) ** 0.5)
        return whitening @ rows, whitening @ images_of_rows

    return lax.fori_loop(0, _POWER_STEPS, step, (images, images))


@precise_jit("rank")
def split_kernel(K: Array, present: Array, rank: int) -> SplitKernel:
    """Split K (n, n) along the leading directions of the rows where `present` is 1. The others' part becomes 0."""
    chex.assert_shape(K, (len(present), len(present)))
    K = K * present[None] * present[:, None]
    start = K[np.linspace(0, len(K) - 1, rank).astype(int)]
    leading = _power_steps(lambda rows: rows @ K, start, jnp.trace(K))[1]
    left = K - leading.T @ leading
    remainder = jnp.where(jnp.eye(len(K), dtype=bool), 0, left).astype(jnp.float32)
    return SplitKernel(K, leading, jnp.maximum(jnp.diag(K) - (leading**2).sum(axis=0), 0), remainder)


@precise_jit("rank")
def split_features(features: Array, present: Array, rank: int) -> SplitFeatures:
    """`split_kernel` for the features (P, n) of `nystrom_features`."""
    chex.assert_shape(features, (None, len(present)))
    features = features * present[None]
    moments = symmetric(lower_moments(features, present[None]))
    directions = _power_steps(lambda rows: rows @ moments, moments[:rank], jnp.trace(moments))[1]
    # Twice, as the first pass leaves rows that are nearly dependent short of orthogonal.
    for _ in range(2):
        directions *= lax.rsqrt((directions**2).sum(axis=1, keepdims=True) + epsilon(features) ** 2)
        directions = inverse_factor(directions @ directions.T, 8 * rank * epsilon(features)) @ directions
    leading = directions @ features
    left = features - directions.T @ leading
    return SplitFeatures(features, leading, (left**2).sum(axis=0), left.astype(jnp.float32))
