"""The convex problems over x >= 0 that the solvers accept."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
import optax
from jax import Array, lax

from jitl.core.linalg import combine_rows
from jitl.core.precision import epsilon, precise_jit, safe_divide


class NonNegativeRidge(NamedTuple):
    """Minimise |y - A x|² + gamma |x|² over x >= 0, for A (M, N), y (M,) and gamma > 0."""

    A: Array
    y: Array
    gamma: Array | float

    def on_rows(self, mask: Array) -> NonNegativeRidge:
        """The problem on the rows that `mask` keeps, in the same shapes."""
        return self._replace(A=jnp.where(mask[:, None], self.A, 0), y=jnp.where(mask, self.y, 0))

    def start(self) -> Array:
        chex.assert_shape(self.A, (len(self.y), None))
        chex.assert_rank([self.y, self.gamma], [1, 0])
        return jnp.zeros(self.A.shape[1], self.A.dtype)

    @precise_jit()
    def objective(self, x: Array) -> Array:
        return ((self.y - self.A @ x) ** 2).sum() + self.gamma * (x**2).sum()

    @precise_jit()
    def gradient(self, x: Array) -> Array:
        return 2 * (combine_rows(self.A @ x - self.y, self.A) + self.gamma * x)

    def curvature_times(self, x: Array) -> Array:
        return 2 * (combine_rows(self.A @ x, self.A) + self.gamma * x)

    def curvature_guess(self) -> Array:
        return 2 * ((self.A**2).sum() + self.gamma)

    def project(self, x: Array) -> Array:
        return optax.projections.projection_non_negative(x)

    @precise_jit()
    def residual(self, x: Array) -> Array:
        """A bound on |x - optimum| / |x|, from strong convexity, eased by what rounding leaves in the gradient."""
        gradient = self.gradient(x) / 2
        violation = jnp.linalg.norm(jnp.where(x > 0, gradient, jnp.minimum(gradient, 0)))
        size, length = jnp.linalg.norm(self.A), jnp.linalg.norm(x)
        rounding = epsilon(x) ** 0.5 / 16 * size * (size * length + jnp.linalg.norm(self.y))
        return safe_divide(violation, self.gamma * length + rounding)


class MixtureLikelihood(NamedTuple):
    """Maximise Σ_i share_i log (L x)_i over the simplex.

    L (M, N) is non-negative with a largest entry of 1 in each row, and `share` (M,) sums to 1.
    """

    L: Array
    share: Array

    def on_rows(self, mask: Array) -> MixtureLikelihood:
        """The problem on the rows that `mask` keeps, in the same shapes."""
        share = jnp.where(mask, self.share, 0)
        return MixtureLikelihood(jnp.where(mask[:, None], self.L, 1), safe_divide(share, share.sum()))

    def start(self) -> Array:
        chex.assert_shape(self.L, (len(self.share), None))
        chex.assert_rank(self.share, 1)
        return jnp.full(self.L.shape[1], 1 / self.L.shape[1], self.L.dtype)

    def _knee(self, x: Array) -> tuple[Array, Array]:
        # The optimum has L x >= share. Continuing the logarithm as a parabola below half of that leaves the optimum
        # alone, and keeps the objective finite wherever a first-order method extrapolates to.
        likelihood = self.L @ x
        knee = jnp.where(self.share > 0, jnp.maximum(likelihood, self.share / 2), 1)
        return knee, likelihood / knee - 1

    @precise_jit()
    def objective(self, x: Array) -> Array:
        """The negative log-likelihood."""
        knee, below = self._knee(x)
        return -self.share @ (jnp.log(knee) + below - below**2 / 2)

    @precise_jit()
    def gradient(self, x: Array) -> Array:
        knee, below = self._knee(x)
        return -combine_rows(self.share * (1 - below) / knee, self.L)

    def curvature_guess(self) -> Array:
        return jnp.asarray(len(self.L), self.L.dtype)

    def project(self, x: Array) -> Array:
        return optax.projections.projection_simplex(x).astype(x.dtype)

    @precise_jit()
    def residual(self, x: Array) -> Array:
        """log max_l Σ_i share_i L[i, l] / (L x)_i, which bounds the objective's distance from its optimum."""
        likelihood = jnp.maximum(self.L @ x, epsilon(x) ** 2)
        return jnp.log(jnp.maximum(combine_rows(self.share / likelihood, self.L).max(), 1))


class BoxQuadratic(NamedTuple):
    """Minimise xᵀ(Q + ridge I)x / 2 - cᵀx over 0 <= x <= upper and least_mean <= mean(x) <= most_mean.

    Q (n, n) is positive semi-definite, and the three bounds are finite numbers.
    """

    Q: Array
    c: Array
    ridge: Array | float
    upper: Array | float
    least_mean: Array | float
    most_mean: Array | float

    def start(self) -> Array:
        chex.assert_shape(self.Q, (len(self.c), len(self.c)))
        chex.assert_rank(self.c, 1)
        return self.project(jnp.ones_like(self.c))

    @precise_jit()
    def objective(self, x: Array) -> Array:
        return x @ (self.gradient(x) - self.c) / 2

    @precise_jit()
    def gradient(self, x: Array) -> Array:
        return self.curvature_times(x) - self.c

    def curvature_times(self, x: Array) -> Array:
        return self.Q @ x + self.ridge * x

    def curvature_guess(self) -> Array:
        return jnp.trace(self.Q) + self.ridge

    def project(self, x: Array) -> Array:
        """The projection is a clipped shift of x. Bisection finds the shift, if the mean needs one."""

        def clipped(shift: Array | float) -> Array:
            return optax.projections.projection_box(x - shift, 0, self.upper)

        mean = clipped(0).mean()
        wanted = jnp.clip(mean, self.least_mean, self.most_mean)

        def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bracket[0] + bracket[1]) / 2
            too_much = clipped(middle).mean() > wanted
            return jnp.where(too_much, middle, bracket[0]), jnp.where(too_much, bracket[1], middle)

        halvings = jnp.where(mean == wanted, 0, 8 * x.dtype.itemsize)
        shift, _ = lax.fori_loop(0, halvings, halve, (x.min() - wanted, x.max()))
        return clipped(jnp.where(mean == wanted, 0, shift))

    @precise_jit()
    def residual(self, x: Array) -> Array:
        """Frank and Wolfe's bound on the objective's distance from its optimum, relative to the objective's size."""
        n, gradient = len(x), self.gradient(x)
        total = jnp.clip(self.upper * (gradient < 0).sum(), n * self.least_mean, n * self.most_mean)
        steepest_vertex = jnp.clip(total - self.upper * jnp.arange(n), 0, self.upper).astype(x.dtype)
        pull = jnp.where(self.c.max() > 0, self.c.max(), self.c.min())
        size = jnp.abs(self.c) @ x + safe_divide(pull**2, jnp.diag(self.Q).max() + self.ridge)
        return safe_divide(jnp.maximum(gradient @ x - jnp.sort(gradient) @ steepest_vertex, 0), size)


Problem = NonNegativeRidge | MixtureLikelihood | BoxQuadratic


def default_tolerance(x: Array) -> float:
    """The residual that counts as converged: 1.2e-7 in float64, 2.8e-3 in float32."""
    return 8 * epsilon(x) ** 0.5
