"""Small Gaussian processes, averaged by marginal likelihood, with exact predictions for any rows left out."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve

from jitl.core.linalg import cholesky, in_groups, inverse_factor
from jitl.core.precision import epsilon, precise_jit

# What a free offset is charged in the likelihood: as much as a prior with this many times the noise's variance.
_FREE_OFFSET = 1e3


class Priors(NamedTuple):
    """S priors, each relative to a signal variance that is fitted."""

    amplitudes: Array  # (S, C): of each kernel
    offset_precision: Array  # (S,): of a constant term; 0 leaves it free
    noise: Array  # (S, M)
    mean: Array  # (S, M)


class Averaged(NamedTuple):
    """The fit to all rows is Σ_c kernel_c(x, rows) · coefficients_c + offset, plus the priors' means by `shares`."""

    coefficients: Array  # (C, M)
    offset: Array
    shares: Array  # (S,)
    residuals: Array  # (sets, E)
    log_evidence: Array  # (S, sets): of the other rows' labels, up to a constant that depends on their count
    variances: Array  # (sets, C + 1): the averaged amplitudes and noise, in the labels' units


@precise_jit("at_once")
def average_processes(
    kernels: Array, priors: Priors, y: Array, present: Array, left_out: Array, at_once: int = 1
) -> Averaged:
    """Average the processes whose covariances are sums of `kernels` (C, M, M). `present` (M,) is 0 at padding.

    Each row of `left_out` (sets, E) names some rows, padded with -1. Their residuals are those of a fit to the other
    rows: their labels reach neither the processes nor the weights of the average. A singular prior is left out.
    `at_once` priors are vectorised.
    """
    chex.assert_shape(kernels, (priors.amplitudes.shape[1], len(y), len(y)))
    chex.assert_shape([priors.noise, priors.mean], (len(priors.amplitudes), len(y)))
    labels, kernels = y, kernels * present[None, None] * present[None, :, None]

    def fit(prior: Priors) -> tuple[Array, ...]:
        y = (labels - prior.mean) * present
        factor = inverse_factor(jnp.tensordot(prior.amplitudes, kernels, 1), jnp.where(present > 0, prior.noise, 1))
        inverse = factor.T @ factor
        pull = (inverse * present[None]).sum(axis=1)
        precision = pull.sum() + prior.offset_precision
        offset = (pull * y).sum() / precision
        dual = (inverse * (y - offset * present)[None]).sum(axis=1)
        misfit = (dual * (y - offset)).sum() + prior.offset_precision * offset**2
        volume = jnp.log(precision / jnp.maximum(prior.offset_precision, 1 / _FREE_OFFSET))
        volume -= 2 * jnp.log(jnp.diag(factor)).sum()

        def scored(count: Array, explained: Array | float) -> tuple[Array, Array]:
            """The deviance, and the signal variance that is fitted."""
            left = jnp.maximum(misfit - explained, 64 * epsilon(y) * misfit + epsilon(y) ** 2)
            return (count - 1) * jnp.log(left) + volume, left / jnp.maximum(count - 1, 1)

        def without(rows: Array) -> tuple[Array, Array, Array]:
            real = rows >= 0
            block = inverse[rows[:, None], rows] - pull[rows, None] * pull[None, rows] / precision
            root = cholesky(jnp.where(real[:, None] & real[None], block, 0), ~real)
            residuals = cho_solve((root, True), real * dual[rows])
            kept, scale = scored(present.sum() - real.sum(), (residuals * dual[rows]).sum())
            return residuals, kept + 2 * jnp.log(jnp.diag(root)).sum(), scale

        return dual, offset, scored(present.sum(), 0.0)[0], *jax.vmap(without)(left_out)

    duals, offsets, deviances, residuals, deviances_without, scales = in_groups(fit, priors, at_once)
    duals, offsets, residuals, scales = map(jnp.nan_to_num, (duals, offsets, residuals, scales))
    logs, logs_without = (
        jnp.where(jnp.isfinite(values), -values / 2, -jnp.inf) for values in (deviances, deviances_without)
    )
    shares, shares_without = jax.nn.softmax(logs), jax.nn.softmax(logs_without, axis=0)
    return Averaged(
        (priors.amplitudes.T * shares[None]) @ duals,
        (shares * offsets).sum(),
        shares,
        (shares_without[:, :, None] * residuals).sum(axis=0),
        logs_without,
        (shares_without * scales).T @ jnp.c_[priors.amplitudes, priors.noise @ present / present.sum()],
    )
