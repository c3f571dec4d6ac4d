"""A Gaussian plus an exponential plus a linear kernel, whose length scales are learnt by marginal likelihood."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jitl.core.kernel_algebra import GAUSSIAN, LINEAR, Radial
from jitl.core.linalg import in_groups, inverse_factor, solve_shifted
from jitl.core.precision import precise_jit, safe_divide

_LEAST_NOISE = 1e-3
# Rounds off the exponential kernel's cusp, where its gradient would be infinite.
_CUSP = 1e-5
_ROUNDED_EXPONENTIAL = Radial(lambda distances: jnp.exp(-jnp.sqrt(distances + _CUSP)))


class LearntKernel(NamedTuple):
    """For standardised features and labels. Every field is a logarithm."""

    relevance: Array  # (D,): one over the length scale
    slope: Array  # (D,): the linear term's standard deviation
    variances: Array  # (3,): of the Gaussian term, the exponential term and the noise

    @classmethod
    def isotropic(cls, X: Array) -> LearntKernel:
        """The prior's centre, at which the rows of X vary by 1 in all."""
        relevance = jnp.full(X.shape[1], -jnp.log(X.var(axis=0).sum().clip(min=1)) / 2)
        return cls(relevance, relevance - 1, jnp.log(jnp.array([0.5, 0.15, 0.15], X.dtype)))

    @property
    def noise(self) -> Array:
        return jnp.exp(self.variances[2]) + _LEAST_NOISE

    def __call__(self, X: Array, Y: Array) -> Array:
        variances = jnp.exp(self.variances)
        stationary = (GAUSSIAN * variances[0] + _ROUNDED_EXPONENTIAL * variances[1]).stretched(jnp.exp(-self.relevance))
        return (stationary + LINEAR.stretched(jnp.exp(-self.slope)) + 1)(X, Y)


def _penalised_deviance(
    kernel: LearntKernel, prior: LearntKernel, X: Array, y: Array, present: Array
) -> tuple[Array, Array]:
    """Also returns the leave-one-out residuals."""
    K = kernel(X, X) * present[None] * present[:, None] + jnp.diag(jnp.where(present > 0, kernel.noise, 1))
    factor = inverse_factor(lax.stop_gradient(K), 0)
    inverse = factor.T @ factor
    dual = (inverse * y[None]).sum(axis=1)
    # The gradient is known in closed form, which is several times cheaper than differentiating the factorisation.
    linear = ((inverse - dual[:, None] * dual[None]) * K).sum()
    deviance = (dual * y).sum() - 2 * jnp.log(jnp.diag(factor)).sum() + (linear - lax.stop_gradient(linear))
    penalty = ((kernel.relevance - prior.relevance) / 1.5) ** 2 + ((kernel.slope - prior.slope) / 2) ** 2
    return deviance + penalty.sum(), dual / jnp.diag(inverse)


@precise_jit()
def learn_kernel(
    X: Array, y: Array, present: Array, start: LearntKernel | None = None
) -> tuple[LearntKernel, Array, Array]:
    """One step of Adam on each batch of X (steps, n, D) and y (steps, n); `present` (n,) is 0 at padding.

    Also returns how far the features explain the labels: the log-likelihood's gain over white noise, less the prior's
    penalty, on the last batches; and the last batch's leave-one-out residuals. A few dozen steps stop short of the
    optimum, which regularises. They begin at `start`, or at the prior's centre.
    """
    chex.assert_shape(y, (len(X), len(present)))
    prior = LearntKernel.isotropic(X[0])
    adam = optax.adam(optax.linear_schedule(0.3, 0.05, len(X)), b1=0.6, b2=0.9)

    def step(carry: tuple[LearntKernel, optax.OptState], batch: tuple[Array, Array]) -> tuple[tuple, tuple]:
        (kernel, state), labels, count = carry, batch[1] * present, present.sum()
        (deviance, residuals), slope = jax.value_and_grad(_penalised_deviance, has_aux=True)(
            kernel, prior, batch[0], labels, present
        )
        # A batch that is singular to working precision asks for more noise.
        retreat = jax.tree.map(jnp.zeros_like, prior)._replace(variances=-count * (jnp.arange(3) == 2))
        slope = jax.tree.map(lambda found, safe: jnp.where(jnp.isfinite(deviance), found, safe), slope, retreat)
        updates, state = adam.update(slope, state)
        white = count * (1 + jnp.log((labels**2).sum() / count + _LEAST_NOISE))
        return (optax.apply_updates(kernel, updates), state), ((white - deviance) / 2, residuals)

    (kernel, _), (gains, residuals) = lax.scan(step, (start or prior, adam.init(prior)), (X, y))
    return kernel, jnp.nan_to_num(jnp.nanmean(gains[-3:])), jnp.nan_to_num(residuals[-1])


def learn_on_each(X: Array, y: Array, masks: Array, steps: int, at_once: int = 1) -> tuple[LearntKernel, Array, Array]:
    """A process for each training set in `masks` (sets, M), with a kernel that is learnt on its rows alone.

    Returns the kernels, the coefficients (sets, M) and the means (sets, M), which add to the means of the sets' labels.
    """

    def fit(mask: Array) -> tuple[LearntKernel, Array, Array]:
        centred = (y - (mask * y).sum() / mask.sum()) * mask
        labels = safe_divide(centred, jnp.sqrt((centred**2).sum() / mask.sum()))
        kernel = learn_kernel(jnp.broadcast_to(X, (steps, *X.shape)), jnp.broadcast_to(labels, (steps, len(y))), mask)[
            0
        ]
        K = kernel(X, X)
        dual = solve_shifted(K * mask[None] * mask[:, None], jnp.where(mask > 0, kernel.noise, 1), centred)
        return kernel, dual, K @ dual

    return in_groups(fit, masks, at_once)


class Covariance(NamedTuple):
    """A learnt kernel, on features in the units of the rows that it was learnt on."""

    kernel: LearntKernel
    origin: Any
    scale: Any  # 0 for a feature that never varied there

    def __call__(self, X: Array, Y: Array) -> Array:
        return self.kernel((X - self.origin) * self.scale, (Y - self.origin) * self.scale)


class LearntBasis(NamedTuple):
    covariance: Covariance
    centres: Any

    def __call__(self, X: Array) -> Array:
        return self.covariance(X, self.centres)
