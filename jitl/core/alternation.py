"""One-step covariate shift adaptation (Zhang, Yamane, Lu & Sugiyama 2020), for models linear in their parameters.

It minimises J = (mean_source g loss)² + mean_source g² - 2 mean_target g, a bound on the target's risk, over the
predictor and the weight function g together.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jitl.core.linalg import combine_rows, second_moments
from jitl.core.linear_models import LOSSES, linear_model, row_scores
from jitl.core.precision import precise_jit, promoted
from jitl.core.ratios import ulsif


class OneStepFit(NamedTuple):
    coefficients: Array  # (B, C)
    theta: Array  # g's coefficients
    status: Array


@precise_jit()
def one_step_weights(S: Array, target_means: Array, shares: Array, losses: Array, ratio_ridge: ArrayLike) -> Array:
    """The θ of g that minimises J + ratio_ridge |θ|² at fixed source losses, clipped at 0."""
    chex.assert_shape([shares, losses], (len(S),))
    return _weights(second_moments(S.T, shares), combine_rows(shares * losses, S), target_means, ratio_ridge)


def _weights(moments: Array, weighted_losses: Array, target_means: Array, ratio_ridge: ArrayLike) -> Array:
    return ulsif(moments + jnp.outer(weighted_losses, weighted_losses), target_means, ratio_ridge)


@precise_jit("loss")
def one_step(
    features: Array,
    targets: Array,
    S: Array,
    target_means: Array,
    shares: Array,
    ridge: ArrayLike,
    ratio_ridge: ArrayLike,
    loss: str = "squared",
    rounds: int = 5,
    H: Array | None = None,
) -> OneStepFit:
    """Alternate between g and the predictor, starting from uLSIF's g.

    `features` (n, B) and `targets` (n, C) are as for `linear_model`. S (n, B') holds g's bumps at the source rows, and
    `target_means` (B',) their means over the target. `shares` (n,) weigh the source rows and sum to 1. Several fits
    can share the second moments of S, `H`.
    """
    features, targets, S, target_means, shares, ridge, ratio_ridge = promoted(
        (features, targets, S, target_means, shares, ridge, ratio_ridge)
    )
    columns, bumps = features.T, S.T
    moments = second_moments(bumps, shares) if H is None else H

    def alternate(done: Array, fit: OneStepFit) -> OneStepFit:
        losses = (done > 0) * jax.vmap(LOSSES[loss])(row_scores(columns, fit.coefficients), targets)
        theta = _weights(moments, bumps @ (shares * losses), target_means, ratio_ridge)
        solved = linear_model(columns.T, targets, shares * combine_rows(theta, bumps), ridge, loss, fit.coefficients)
        return OneStepFit(solved.solution, theta, solved.status)

    blank = jnp.zeros((features.shape[1], targets.shape[1]), features.dtype)
    return lax.fori_loop(0, rounds, alternate, OneStepFit(blank, jnp.zeros_like(target_means), jnp.int32(0)))
