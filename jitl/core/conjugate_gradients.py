"""Weighted ridge for many lanes of weights at once, by conjugate gradients that a split kernel preconditions.

With s² = w / (ridge + w · diagonal) and B = s · leadingᵀ, a lane's dual is s x for (I + B Bᵀ + s remainder s) x = s y.
The iteration carries Bᵀx beside x, and a residual as a pair (z, u) that stands for z + B u. The large part B Bᵀ then
never meets a vector, so every step can run in float32. After each run of steps, the whole kernel gives the true
residual.
"""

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


class _Fit(NamedTuple):
    x: Array  # (lanes, n)
    z: Array
    u: Array  # (lanes, rank)
    coefficients: Array
    residuals: Array  # (lanes, n): the labels less the predictions
    error: Array  # (lanes,)
    advanced: Array  # (lanes,): whether the last run came near its aim
    steps: Array
    runs: Array


class _Steps(NamedTuple):
    """Each vector is a pair: its part at the rows, and its part along the leading directions."""

    move: tuple[Array, Array]
    residual: tuple[Array, Array]
    direction: tuple[Array, Array]
    square: Array  # (lanes, 1): of the residual's length
    steps: Array


def _dot(first: tuple[Array, Array], second: tuple[Array, Array]) -> Array:
    return (first[0] * second[0]).sum(axis=1, keepdims=True) + (first[1] * second[1]).sum(axis=1, keepdims=True)


def _plus(first: tuple[Array, Array], factor: Array, second: tuple[Array, Array]) -> tuple[Array, Array]:
    return first[0] + factor * second[0], first[1] + factor * second[1]


def _coarse_inverse(leading: Array, scale: Array) -> Array:
    """(I + BᵀB)⁻¹. A lane without weights costs nothing."""

    def inverse() -> Array:
        columns = leading * scale[None]
        moments = narrow_product(columns, columns.T)
        factor = inverse_factor(moments, 1 + 4 * jnp.finfo(moments.dtype).eps * jnp.diag(moments))
        return narrow_product(factor.T, factor)

    return lax.cond(scale.any(), inverse, lambda: jnp.eye(len(leading), dtype=leading.dtype))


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
    noise = ridge[:, None] + weights * kernel.diagonal[None]
    scale = jnp.sqrt(weights / noise)
    s, leading = scale.astype(jnp.float32), kernel.leading.astype(jnp.float32)
    inverses = in_groups(lambda lane: _coarse_inverse(leading, lane), s, at_once)
    label_size = jnp.sqrt(safe_divide(((weights > 0) * y**2).sum(axis=1), (weights > 0).sum(axis=1, dtype=y.dtype)))
    largest = jnp.sqrt((kernel.diagonal + (kernel.leading**2).sum(axis=0)).max())

    def preconditioned(z: Array, u: Array | float) -> tuple[Array, Array]:
        """The pair with the same z + B u, and u = Bᵀz."""
        change = (inverses * (narrow_product(s * z, leading.T) - u)[:, None, :]).sum(axis=2)
        return z - s * narrow_product(change, leading), u + change

    def error_of(x: Array, z: Array, u: Array, residuals: Array) -> Array:
        """Whatever the pair, this bounds the model's error in the kernel's norm, and so that of every prediction."""
        bound = jnp.sqrt((noise * z**2).sum(axis=1) / (4 * ridge)) + jnp.linalg.norm(u, axis=1)
        # No method, direct or not, leaves less than the rounding of the product with the kernel.
        rounding = 2 * epsilon(y) * jnp.sqrt(((scale * x) ** 2).sum(axis=1) * weights.sum(axis=1) / ridge)
        allowed = prediction_scale(residuals.T, shares.T, label_size) / largest + largest**2 * rounding / tolerance
        return safe_divide(bound, allowed)

    def run(fit: _Fit) -> _Fit:
        unit = jnp.sqrt(_dot((fit.z, fit.u), (fit.z, fit.u)))
        first = preconditioned(*(safe_divide(part, unit).astype(jnp.float32) for part in (fit.z, fit.u)))
        going = fit.error > tolerance
        needed = jnp.where(going, jnp.log(2 * fit.error / tolerance), 0).astype(jnp.float32)[:, None]
        start, aim = _dot(first, first), jnp.minimum(needed, -jnp.log(jnp.float32(_LEAST_SHRINKAGE)))

        def gained(state: _Steps) -> Array:
            return jnp.log(start / state.square) / 2

        def step(state: _Steps) -> _Steps:
            live, direction = gained(state) < aim, state.direction
            image = s * kernel.remainder_times(s * direction[0])
            curvature = _dot(direction, direction) + (direction[0] * image).sum(axis=1, keepdims=True)
            length = jnp.where(live, state.square / curvature, 0)
            residual = _plus(_plus(state.residual, -length, direction), -length, preconditioned(image, 0.0))
            square = _dot(residual, residual)
            following = _plus(residual, jnp.where(live, square / state.square, 0), direction)
            return _Steps(_plus(state.move, length, direction), residual, following, square, state.steps + 1)

        def worthwhile(state: _Steps) -> Array:
            left = jnp.where(gained(state) < aim, needed - gained(state), 0)
            return worth_a_step(left.T, gained(state).T, state.steps, patience)

        still = (jnp.zeros_like(first[0]), jnp.zeros_like(first[1]))
        last = lax.while_loop(worthwhile, step, _Steps(still, first, first, start, jnp.int32(0)))
        move, move_along, left_along = (unit * part for part in (*last.move, last.residual[1]))
        x, u = fit.x + move, left_along + move_along - (scale * move) @ kernel.leading.T
        coefficients = kernel.coefficients(scale * x)
        residuals = y - kernel.expand(coefficients)
        z = scale * (residuals - u @ kernel.leading) - x * ridge[:, None] / noise
        error, advanced = error_of(x, z, u, residuals), (gained(last) >= aim / 2)[:, 0]
        return _Fit(x, z, u, coefficients, residuals, error, advanced, fit.steps + going * last.steps, fit.runs + 1)

    def unfinished(fit: _Fit) -> Array:
        return (fit.advanced & (fit.error > tolerance)).any() & (fit.runs < _MOST_RUNS)

    x, u = jnp.zeros_like(y), jnp.zeros((len(y), len(leading)), y.dtype)
    error, steps = error_of(x, scale * y, u, y), jnp.zeros(len(y), jnp.int32)
    first = _Fit(x, scale * y, u, kernel.coefficients(x), y, error, error > tolerance, steps, jnp.int32(0))
    last = lax.while_loop(unfinished, run, first)
    return Solution(last.coefficients, status_of(last.error, tolerance), last.error, last.steps), last.residuals
