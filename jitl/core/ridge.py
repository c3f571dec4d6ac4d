"""Weighted kernel ridge regression by direct factorisation.

Minimises Σ weights (y - f(x))² + ridge |f|². Weights may be 0, and the ridge does not scale with the row count.
Results are NaN for a negative weight, or a system singular to working precision.
For `panels`, see `jitl.core.elimination`.
"""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jitl.core.elimination import eliminate
from jitl.core.kernels import gaussian
from jitl.core.linalg import inverse_factor, solve_shifted
from jitl.core.precision import precise_jit, promoted


def row_noise(weights: Array, ridge: ArrayLike) -> Array:
    """ridge / weights, the diagonal that weighting adds to K. Weight 0 gives a noise too large for its row to count."""
    weights, ridge = promoted((weights, ridge))
    huge = jnp.finfo(weights.dtype).max ** 0.5
    absent = weights * huge <= ridge
    return jnp.where(weights < 0, jnp.nan, jnp.where(absent, huge, ridge / jnp.where(absent, 1, weights)))


@precise_jit("panels")
def ridge_dual(K: Array, y: Array, weights: Array, ridge: ArrayLike, panels: int = 1) -> Array:
    """The dual coefficients a = (K + ridge / weights)⁻¹ y, so that f = K a. K is (n, n); the other arrays are (n,)."""
    chex.assert_shape([y, weights], (len(K),))
    chex.assert_shape(K, (len(K), len(K)))
    K, y, weights, ridge = promoted((K, y, weights, ridge))

    def solve(right: Array) -> Array:
        dual = eliminate(K, row_noise(weights, ridge), panels).solve(right[:, None])[:, 0]
        return dual * (weights > 0)

    # Differentiating this equation, rather than the solve, keeps the gradient right at a weight of 0.
    def equation(dual: Array) -> Array:
        return weights * (K @ dual - y) + ridge * dual

    def solve_linearised(linearised: Callable[[Array], Array], right: Array) -> Array:
        return lax.custom_linear_solve(
            linearised,
            right,
            solve=lambda _, b: (b - solve(K @ b)) / ridge,
            transpose_solve=lambda _, b: (b - K @ solve(b)) / ridge,
        )

    return lax.custom_root(equation, jnp.zeros_like(y), lambda *_: solve(y), solve_linearised)


def sum_of_models(predict: Callable[[Array, Array], Array], coefficients: Array, widths: Array) -> Array:
    """The sum of predict(coefficients[k], widths[k]). A width of 0 is padding, which costs nothing."""

    def unless_padding(model: tuple[Array, Array]) -> Array:
        return lax.cond(model[1] != 0, predict, lambda *_: jnp.zeros_like(jax.eval_shape(predict, *model)), *model)

    return lax.map(unless_padding, (coefficients, widths)).sum(axis=0)


@precise_jit()
def ridge_predict(distances: Array, duals: Array, sigmas: Array) -> Array:
    """The sum of several Gaussian-kernel models, `duals` (k, n) and `sigmas` (k,), at squared `distances` (q, n)."""
    chex.assert_shape(duals, (len(sigmas), distances.shape[1]))
    return sum_of_models(lambda dual, sigma: (gaussian(distances, sigma) * dual[None]).sum(axis=1), duals, sigmas)


@precise_jit("panels")
def condition_on_source(
    K: Array, Y: Array, source_weights: Array, source_ridge: ArrayLike, panels: int = 1
) -> tuple[Array, Array]:
    """Eliminate the source rows, leaving a ridge problem on the M target rows alone.

    K (N + M, N + M) and the label columns Y (N + M, k) hold the N source rows first. `source_ridge` is the ridge over
    the source strength. Returns the Schur complement (M, M) and the source model's residuals on the target (M, k).
    """
    chex.assert_shape(K, (len(Y), len(Y)))
    chex.assert_rank([Y, source_weights], [2, 1])
    K, Y, source_weights, source_ridge = promoted((K, Y, source_weights, source_ridge))
    remaining = eliminate(K, row_noise(source_weights, source_ridge), panels)
    return remaining.complement, remaining.forward(Y)[1]


@precise_jit("panels")
def regress_on_source(K: Array, y: Array, source_weights: Array, source_ridge: ArrayLike, panels: int = 1) -> Array:
    """The source's dual coefficients for each target column of K (N + M, N + M), then for each column of y."""
    chex.assert_shape(K, (len(y), len(y)))
    n = len(source_weights)
    source = eliminate(K[:n, :n], row_noise(source_weights, source_ridge), panels)
    return source.solve(jnp.column_stack([K[:n, n:], y[:n]])) * (source_weights > 0)[:, None]


@precise_jit()
def held_out_residuals(K: Array, Y: Array, weights: Array, ridge: ArrayLike, left_out: Array) -> Array:
    """Each fold's residuals at the rows that it leaves out, all from one factorisation.

    K is (M, M), the label columns Y (M, k) and `weights` (M,). `left_out` (folds, size) holds row indices, padded with
    -1. Returns (folds, size, k), which is 0 at padding and at rows of weight 0.
    """
    chex.assert_shape(K, (len(Y), len(Y)))
    chex.assert_shape(weights, (len(Y),))
    chex.assert_rank([Y, left_out], 2)
    factor = inverse_factor(K, row_noise(weights, ridge))
    inverse = factor.T @ factor
    dual = inverse @ Y

    def fold(rows: Array) -> Array:
        real = (rows >= 0) & (weights[rows] > 0)
        block = jnp.where(real[:, None] & real[None], inverse[rows[:, None], rows], 0)
        return solve_shifted(block, ~real, real[:, None] * dual[rows])

    return jax.vmap(fold)(left_out)
