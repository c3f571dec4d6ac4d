"""Weighted ridge for many lanes of weights at once, by conjugate gradients that a split kernel preconditions.

With s² = w / (ridge + w · diagonal) and B = s · leading, a lane's dual is s x for (I + B Bᵀ + s remainder s) x = s y.
The iteration carries Bᵀx beside x, and a residual as a pair (z, u) that stands for z + B u. The large part B Bᵀ then
never meets a vector, so every step can run in float32. After each run of steps, the whole kernel gives the true
residual.

Inside, lanes are the last axis. XLA's CPU back end copies the right side of a product, so that must be the small one.
"""

from functools import partial
from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jitl.core.linalg import in_groups, inverse_factor
from jitl.core.patience import prediction_scale, worth_a_step
from jitl.core.precision import epsilon, precise_jit, safe_divide
from jitl.core.solution import Solution, status_of
from jitl.core.split_kernel import SplitFeatures, SplitKernel, narrow_product

# What one run of float32 steps can take off a residual.
_LEAST_SHRINKAGE = 3e-5
_MOST_RUNS = 6
# Of rows, in a product for one lane. Larger ones leave the cache, and their copies pile up in the allocator.
_BLOCK = 576

# A vector's part at the rows (n, lanes), and its part along the leading directions (rank, lanes).
Pair = tuple[Array, Array]


class _Fit(NamedTuple):
    x: Array
    residual: Pair
    coefficients: Array
    misfit: Array  # the labels less the predictions
    error: Array  # (1, lanes)
    advanced: Array  # whether the last run came near its aim
    steps: Array
    runs: Array


class _Run(NamedTuple):
    move: Pair
    residual: Pair
    direction: Pair
    square: Array  # (1, lanes): of the residual's length
    steps: Array


def _total(values: Array) -> Array:
    return values.sum(axis=0, keepdims=True)


def _dot(first: Pair, second: Pair) -> Array:
    return _total(first[0] * second[0]) + _total(first[1] * second[1])


def _plus(first: Pair, factor: Array, second: Pair) -> Pair:
    return first[0] + factor * second[0], first[1] + factor * second[1]


def _in_blocks(rows: Array) -> Array:
    """(k, n) as (blocks, k, n / blocks), padded with 0."""
    count = -(-rows.shape[1] // _BLOCK)
    return jnp.pad(rows, ((0, 0), (0, -rows.shape[1] % count))).reshape(len(rows), count, -1).swapaxes(0, 1)


def _coarse_inverse(directions: Array, scale: Array) -> Array:
    """(I + BᵀB)⁻¹, from blocks. A lane without weights costs nothing."""
    identity = jnp.eye(directions.shape[1], dtype=directions.dtype)

    def add(index: Array, total: Array) -> Array:
        columns = directions[index] * scale[index][None]
        return total + narrow_product(columns, columns.T)

    def inverse() -> Array:
        moments = lax.fori_loop(0, len(directions), add, jnp.zeros_like(identity))
        factor = inverse_factor(moments, 1 + 4 * epsilon(moments) * jnp.diag(moments))
        return narrow_product(factor.T, factor)

    return lax.cond(scale.any(), inverse, lambda: identity)


@precise_jit("at_once")
def ridge_fits(
    kernel: SplitKernel | SplitFeatures,
    y: Array,
    weights: Array,
    ridge: Array,
    shares: Array,
    tolerance: ArrayLike = 1e-6,
    patience: Array | int = 1_000_000,
    at_once: int = 1,
) -> tuple[Solution, Array]:
    """Each lane's coefficients, and its residuals (lanes, n). y, `weights` and `shares` are (lanes, n).

    The coefficients are duals, or belong to the features of `SplitFeatures`. The solution's residual bounds the
    relative error of Σ shares residuals². For `patience`, see `worth_a_step`. `at_once` lanes are set up together.
    """
    chex.assert_shape([y, weights, shares], (len(ridge), len(kernel.diagonal)))
    y, weights, ridge, shares = y.T, weights.T, ridge[None], shares.T
    noise = ridge + weights * kernel.diagonal[:, None]
    scale = jnp.sqrt(weights / noise)
    s, leading = scale.astype(jnp.float32), kernel.leading.astype(jnp.float32)
    directions = lax.optimization_barrier(leading.T)
    inverses = in_groups(partial(_coarse_inverse, _in_blocks(directions)), _in_blocks(s.T).swapaxes(0, 1), at_once)
    present = (weights > 0).astype(y.dtype)
    label_size = jnp.sqrt(safe_divide(_total(present * y**2), _total(present)))
    largest = jnp.sqrt((kernel.diagonal + (kernel.leading**2).sum(axis=1)).max())

    def preconditioned(z: Array, u: Array | float) -> Pair:
        """The pair with the same z + B u, and u = Bᵀz."""
        change = narrow_product((narrow_product(directions, s * z) - u).T[:, None, :], inverses)[:, 0].T
        return z - s * narrow_product(leading, change), u + change

    def error_of(x: Array, residual: Pair, misfit: Array, settled: Array | bool) -> Array:
        """Whatever the pair, this bounds the model's error in the kernel's norm, and so that of every prediction."""
        bound = jnp.sqrt(_total(noise * residual[0] ** 2) / (4 * ridge)) + jnp.sqrt(_total(residual[1] ** 2))
        # Once the steps have `settled` the rest, the rounding of the product with K remains, as after a direct solve.
        rounding = 4 * epsilon(y) * largest**2 * jnp.sqrt(_total((scale * x) ** 2) * _total(weights) / ridge)
        allowed = prediction_scale(misfit, shares, label_size[0])[None] / largest + settled * rounding / tolerance
        return safe_divide(bound, allowed)

    def run(fit: _Fit) -> _Fit:
        unit, going = jnp.sqrt(_dot(fit.residual, fit.residual)), fit.error > tolerance
        first = preconditioned(*(safe_divide(part, unit).astype(jnp.float32) for part in fit.residual))
        needed = jnp.where(going, jnp.log(2 * fit.error / tolerance), 0).astype(jnp.float32)
        start, aim = _dot(first, first), jnp.minimum(needed, -jnp.log(jnp.float32(_LEAST_SHRINKAGE)))

        def gained(state: _Run) -> Array:
            return jnp.log(start / state.square) / 2

        def step(state: _Run) -> _Run:
            live, direction = gained(state) < aim, state.direction
            image = s * kernel.remainder_times(s * direction[0])
            length = jnp.where(live, state.square / (_dot(direction, direction) + _total(direction[0] * image)), 0)
            residual = _plus(_plus(state.residual, -length, direction), -length, preconditioned(image, 0.0))
            square = _dot(residual, residual)
            following = _plus(residual, jnp.where(live, square / state.square, 0), direction)
            return _Run(_plus(state.move, length, direction), residual, following, square, state.steps + 1)

        def worthwhile(state: _Run) -> Array:
            left = jnp.where(gained(state) < aim, needed - gained(state), 0)
            return worth_a_step(left, gained(state), state.steps, patience)

        still = (jnp.zeros_like(first[0]), jnp.zeros_like(first[1]))
        last = lax.while_loop(worthwhile, step, _Run(still, first, first, start, jnp.int32(0)))
        move, move_along, left_along = (unit * part for part in (*last.move, last.residual[1]))
        x, u = fit.x + move, left_along + move_along - kernel.leading.T @ (scale * move)
        coefficients = kernel.coefficients(scale * x)
        misfit = y - kernel.expand(coefficients)
        residual = scale * (misfit - kernel.leading @ u) - x * ridge / noise, u
        error, advanced = error_of(x, residual, misfit, gained(last) >= needed), gained(last) >= aim / 2
        return _Fit(x, residual, coefficients, misfit, error, advanced, fit.steps + going * last.steps, fit.runs + 1)

    def unfinished(fit: _Fit) -> Array:
        return (fit.advanced & (fit.error > tolerance)).any() & (fit.runs < _MOST_RUNS)

    x, residual = jnp.zeros_like(y), (scale * y, jnp.zeros((len(directions), y.shape[1]), y.dtype))
    error, blank = error_of(x, residual, y, False), jnp.zeros((len(kernel.remainder), y.shape[1]), y.dtype)
    first = _Fit(x, residual, blank, y, error, error > tolerance, jnp.zeros(ridge.shape, jnp.int32), jnp.int32(0))
    last = lax.while_loop(unfinished, run, first)
    status = status_of(last.error[0], tolerance)
    return Solution(last.coefficients.T, status, last.error[0], last.steps[0]), last.misfit.T
