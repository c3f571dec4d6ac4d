"""Cao et al.'s (2010) Gaussian process, whose covariance is k within a domain and correlation · k across them."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from jitl.core.kernels import gaussian
from jitl.core.linalg import cholesky
from jitl.core.precision import epsilon, precise_jit
from jitl.core.ridge import regress_on_source


class TransferProcess(NamedTuple):
    """The noise variances are relative to the signal's."""

    sigma: ArrayLike
    correlation: ArrayLike
    source_noise: ArrayLike
    target_noise: ArrayLike


@precise_jit("panels")
def conditional_deviance(
    process: TransferProcess, distances: Array, y: Array, present: tuple[Array, Array], panels: int = 1
) -> Array:
    """-2 log p(y_target | y_source) - M (1 + log 2 pi), with the signal's variance at its best.

    The squared `distances` (N + M, N + M) and y hold the source rows first. `present` has a 0 or 1 for each source row
    and for each target row. First derivatives are exact, and cost no second factorisation; higher ones are not.
    """
    in_source, in_target = present
    n = len(in_source)
    chex.assert_shape(distances, (len(y), n + len(in_target)))
    K = gaussian(distances, process.sigma)
    solved = lax.stop_gradient(regress_on_source(K, y, in_source, process.source_noise, panels))
    # Rᵀ A⁻¹ R, in a form that is stationary in A⁻¹ R.
    right = jnp.column_stack([K[:n, n:], y[:n]])
    explained = right.T @ solved + solved.T @ (right - K[:n, :n] @ solved - process.source_noise * solved)
    covariance = (K[n:, n:] - process.correlation**2 * explained[:-1, :-1]) * in_target[None] * in_target[:, None]
    factor = cholesky((covariance + covariance.T) / 2, jnp.where(in_target > 0, process.target_noise, 1))
    errors = solve_triangular(factor, in_target * (y[n:] - process.correlation * explained[:-1, -1]), lower=True)
    count = in_target.sum()
    return count * jnp.log(errors @ errors / count + epsilon(K)) + 2 * jnp.log(jnp.diag(factor)).sum()
