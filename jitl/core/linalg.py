"""The dense factorisations that the rest of the core shares. A failed one gives NaN, in its own lane only."""

from collections.abc import Callable
from typing import Any

import chex
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.typing import ArrayLike


def combine_rows(u: Array, A: Array) -> Array:
    """Aᵀu. Written as `u @ A`, XLA's CPU back end often picks a scalar loop that is ten times slower."""
    return (jnp.stack([u, jnp.zeros_like(u)]) @ A)[0]


def second_moments(columns: Array, shares: Array) -> Array:
    """Σ shares c cᵀ over the `columns` (B, n). From rows, this takes twice as long on CPU."""
    chex.assert_shape(columns, (None, len(shares)))
    return (columns * shares[None]) @ columns.T


def cholesky(matrix: Array, diagonal: ArrayLike) -> Array:
    """The lower factor of a symmetric `matrix` plus a diagonal."""
    row = jnp.expand_dims(diagonal, 0) if jnp.ndim(diagonal) else diagonal
    shifted = jnp.where(jnp.eye(len(matrix), dtype=bool), matrix + row, matrix)
    # LAPACK is column-major, so handing it the transpose saves a transposing copy.
    return lax.linalg.cholesky(shifted.T, symmetrize_input=False)


def solve_shifted(matrix: Array, diagonal: ArrayLike, right: Array) -> Array:
    """(matrix + diagonal)⁻¹ right."""
    return cho_solve((cholesky(matrix, diagonal), True), right)


def inverse_factor(matrix: Array, diagonal: ArrayLike) -> Array:
    """The lower triangular T with TᵀT = (matrix + diagonal)⁻¹."""
    return solve_triangular(cholesky(matrix, diagonal), jnp.eye(len(matrix), dtype=matrix.dtype), lower=True)


def saddle_solver(A: Array, row_diagonal: Array, column_scale: Array) -> Callable[[Array, Array], tuple[Array, Array]]:
    """Factor, in the smaller dimension of A, the system

        row_diagonal u + A x = f,    x = column_scale (Aᵀu + g),

    and return the map from (f, g) to (u, x). A `column_scale` of 0 pins its x to 0.
    """
    if A.shape[0] <= A.shape[1]:
        factor = cholesky((A * column_scale[None]) @ A.T, row_diagonal)

        def solve_rows(f: Array, g: Array) -> tuple[Array, Array]:
            u = cho_solve((factor, True), f - A @ (column_scale * g))
            return u, column_scale * (combine_rows(u, A) + g)

        return solve_rows

    root = jnp.sqrt(column_scale)
    factor = cholesky(root[:, None] * ((A.T / jnp.atleast_2d(row_diagonal)) @ A) * root[None], 1)

    def solve_columns(f: Array, g: Array) -> tuple[Array, Array]:
        x = root * cho_solve((factor, True), root * (combine_rows(f / row_diagonal, A) + g))
        return (f - A @ x) / row_diagonal, x

    return solve_columns


def in_groups(function: Callable[[Any], Any], items: Any, at_once: int) -> Any:
    """Map over the items' first axis, with so many vectorised at a time."""
    return lax.map(function, items, batch_size=at_once if at_once > 1 else None)
