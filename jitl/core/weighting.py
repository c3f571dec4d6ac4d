"""The weight function of Garcke & Vanck (2014), and the two problems that fit it.

With z = (x, label_scale · y), w(z) = Σ_l alpha_l k_eta(z, z_l) over the N source rows. The builders take squared
distances, which a whole grid of settings shares.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jitl.core.kernels import gaussian, gaussian_kernel, squared_distances
from jitl.core.precision import precise_jit, safe_divide
from jitl.core.problems import MixtureLikelihood, NonNegativeRidge
from jitl.core.solution import Solution
from jitl.core.solvers import solve


@precise_jit()
def joint_points(X: Array, y: Array, label_scale: ArrayLike) -> Array:
    """The rows z = (x, label_scale · y), shape (n, D + 1)."""
    chex.assert_shape(X, (len(y), None))
    return jnp.column_stack([X, label_scale * y])


def joint_distances(distances: Array, y_rows: Array, y_columns: Array, label_scale: ArrayLike) -> Array:
    """Squared distances between joint points, from those between their features."""
    chex.assert_shape(distances, (len(y_rows), len(y_columns)))
    return distances + (label_scale * (y_rows[:, None] - y_columns[None])) ** 2


@precise_jit()
def weight_function(Z: Array, Z_source: Array, alpha: Array, eta: ArrayLike) -> Array:
    """w at each row of Z."""
    chex.assert_shape(alpha, (len(Z_source),))
    return gaussian_kernel(Z, Z_source, eta) @ alpha


# jax 0.11 squares the denominator for its own derivative, which underflows in float32.
_quotient = jax.custom_jvp(lambda top, bottom: top / bottom)
_quotient.defjvps(lambda move, _, __, bottom: move / bottom, lambda move, value, _, bottom: -value * (move / bottom))


def scale_to_mean_one(alpha: Any, weights: Any, present: Any) -> tuple[Any, Any]:
    """Scale alpha and its weights (..., N) so that the weights average 1 over the rows where `present` is 1.

    A fit whose weights all vanish prefers no row to another, so it gives equal weights and an alpha of 0. The arrays
    may be JAX's or NumPy's.
    """
    xp = weights.__array_namespace__()
    mean = weights.sum(axis=-1, keepdims=True) / present.sum(axis=-1, keepdims=True)
    vanished = mean < xp.finfo(weights.dtype).tiny ** 0.75
    mean = xp.where(vanished, xp.inf, mean)
    divide = _quotient if isinstance(weights, Array) else xp.divide
    return divide(alpha, mean), xp.where(vanished, present, divide(weights, mean))


@precise_jit()
def ditl_problem(
    distances: Array,
    joint: Array,
    source_dual: Array,
    y_target: Array,
    sigma: ArrayLike,
    eta: ArrayLike,
    gamma: ArrayLike,
) -> NonNegativeRidge:
    """DITL's step 2, whose solution is alpha: A[i, l] = source_dual_l k_sigma(x_i, x_l) k_eta(z_i, z_l).

    `distances` and `joint` (M, N) are the squared distances from target to source rows, in x and in z.
    """
    chex.assert_shape([distances, joint], (len(y_target), len(source_dual)))
    return NonNegativeRidge(
        source_dual[None] * gaussian(distances / sigma**2 + joint / eta**2, 1.0), y_target, jnp.asarray(gamma)
    )


@precise_jit()
def klitl_problem(joint: Array, bump_means: Array, eta: ArrayLike) -> tuple[MixtureLikelihood, Array]:
    """KLITL as a mixture, whose solution x gives alpha = x / bump_means.

    `joint` (M, N) holds the squared distances in z from target to source rows. `bump_means` (N,) is each bump's mean
    over the source, or 0 to leave the bump out. Also returns the log of the factor taken out of each row, without
    which distant domains would underflow: log w(z_i) = log (L x)_i + that.
    """
    chex.assert_shape(joint, (None, len(bump_means)))
    # The derivative of log(0) would spread NaN.
    unused = bump_means == 0
    logs = joint * (-0.5 / eta**2) - jnp.where(unused, jnp.inf, jnp.log(jnp.where(unused, 1, bump_means)))[None]
    # Any factor would do. A maximum's own derivative is NaN where XLA rounds its operand differently the second time.
    row_logs = jax.lax.stop_gradient(logs.max(axis=1))
    share = jnp.full(len(joint), 1 / len(joint), logs.dtype)
    return MixtureLikelihood(jnp.exp(logs - row_logs[:, None]), share), row_logs


@precise_jit("solver")
def klitl_alpha(joint: Array, bump_means: Array, in_use: Array, eta: ArrayLike, solver: str = "auto") -> Solution:
    """The alpha of a `klitl_problem`, on the target rows where `in_use` (M,) is True."""
    solved = solve(klitl_problem(joint, bump_means, eta)[0].on_rows(in_use), solver)
    return solved._replace(solution=safe_divide(solved.solution, bump_means))


@precise_jit()
def ditl_objective(alpha: Array, A: Array, y_target: Array, gamma: Array) -> Array:
    """|y_target - A alpha|² + gamma |alpha|², which DITL minimises over alpha >= 0."""
    chex.assert_shape(A, (len(y_target), len(alpha)))
    return NonNegativeRidge(A, y_target, gamma).objective(alpha)


@precise_jit()
def klitl_objective(alpha: Array, Z_target: Array, Z_source: Array, eta: ArrayLike) -> Array:
    """The mean of log w over the target rows, which KLITL maximises over alpha >= 0 with a mean source weight of 1."""
    chex.assert_shape(alpha, (len(Z_source),))
    logs = -0.5 * squared_distances(Z_target, Z_source, eta)
    # Shifting by the nearest bump in use avoids underflow. The cap keeps 0 · inf from unused bumps that are nearer.
    shift = jax.lax.stop_gradient(jnp.where(alpha > 0, logs, -jnp.inf).max(axis=1, keepdims=True))
    cap = jnp.log(jnp.finfo(logs.dtype).max) / 2
    return (jnp.log(jnp.exp(jnp.minimum(logs - shift, cap)) @ alpha) + shift[:, 0]).mean()
