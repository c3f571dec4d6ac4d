"""Ridge regression on Nyström features, φ(x) = whitening · k(centres, x).

The rows enter through sums alone, so they can come in blocks. With every row a centre, it is exact kernel ridge.
"""

from itertools import pairwise

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jitl.core.elimination import eliminate
from jitl.core.linalg import inverse_factor
from jitl.core.precision import epsilon, precise_jit


def _panels(size: int) -> list[tuple[int, int]]:
    """Working in panels skips most of a triangle's zeros and of a symmetric matrix's mirror half."""
    count = min(4, max(1, size // 256))
    return list(pairwise([*(size * panel // count // 32 * 32 for panel in range(count)), size]))


@precise_jit("tame")
def nystrom_whitening(K: Array, present: Array, tame: bool = False) -> Array:
    """The lower triangular map (B, B) from kernel values at the centres to features. Absent centres give 0.

    With `tame`, a larger jitter keeps the features of a very wide kernel from being mostly rounding errors.
    """
    chex.assert_shape(K, (len(present), len(present)))
    K = K * present[None] * present[:, None]
    jitter = epsilon(K) ** 0.5 if tame else 4 * epsilon(K) * jnp.trace(K)
    return inverse_factor(K, jnp.where(present > 0, jitter, 1)) * present[None]


@precise_jit()
def nystrom_features(K: Array, whitening: Array) -> Array:
    """The features (B, n) of the rows whose kernel values with the centres are K (n, B)."""
    chex.assert_shape(whitening, (K.shape[1], K.shape[1]))
    return jnp.vstack([whitening[start:stop, :stop] @ K[:, :stop].T for start, stop in _panels(len(whitening))])


def lower_moments(columns: Array, weights: Array) -> list[Array]:
    """Σ weights c cᵀ over the `columns` (P, n), as strips that cover its lower triangle. Strips can be summed."""
    return [(columns[start:stop] * weights) @ columns[:stop].T for start, stop in _panels(len(columns))]


def symmetric(strips: list[Array]) -> Array:
    """By blocks, because XLA has taken hours to compile a choice between a matrix and its transpose."""
    return jnp.vstack(
        [
            jnp.hstack([strip, *(below[:, start:stop].T for below in strips[index + 1 :])])
            for index, (strip, (start, stop)) in enumerate(zip(strips, _panels(strips[-1].shape[1]), strict=True))
        ]
    )


@precise_jit("panels")
def nystrom_dual(gram: Array, right: Array, whitening: Array, ridge: ArrayLike, panels: int = 1) -> Array:
    """The coefficients (B, k) of the kernel at the centres, from gram = Σ w φ φᵀ and right = Σ w φ yᵀ (B, k)."""
    chex.assert_shape([gram, whitening], (len(right), len(right)))
    # Without a ridge, features can outnumber the rows. The least one that rounding allows picks the smallest solution.
    least = 256 * epsilon(gram) * jnp.diag(gram).max()
    diagonal = jnp.where(jnp.diag(gram) > 0, jnp.where(ridge == 0, least, ridge), 1).astype(gram.dtype)
    return (eliminate(gram, diagonal, panels).solve(right).T @ whitening).T
