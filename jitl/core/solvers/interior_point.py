"""Primal-dual interior-point methods, for `MixtureLikelihood` and for `BoxQuadratic`."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jitl.core.elimination import eliminate
from jitl.core.linalg import combine_rows, saddle_solver
from jitl.core.precision import epsilon
from jitl.core.problems import BoxQuadratic, MixtureLikelihood
from jitl.core.solvers.central_path import Point, follow_central_path


def mixture_interior_point(problem: MixtureLikelihood, tolerance: float, max_steps: int) -> tuple[Array, Array]:
    """The optimum satisfies v (L x) = share, Lᵀv + slack = 1 and x slack = 0, which also make x sum to 1."""
    # A row without a share is cut loose: its v stays at 1 and touches nothing.
    used = problem.share > 0
    L, share = jnp.where(used[:, None], problem.L, 0), jnp.where(used, problem.share, 1)

    def likelihood_of(x: Array) -> Array:
        return jnp.where(used, L @ x, 1)

    def newton_system(point: Point) -> Callable[[Array], Point]:
        x, slack, v, nothing = point
        likelihood, infeasibility = likelihood_of(x), 1 - combine_rows(v, L) - slack
        solve = saddle_solver(L, likelihood / v, x / slack)

        def towards(products: Array) -> Point:
            dv, dx = solve(share / v - likelihood, products / x - slack - infeasibility)
            return Point(dx, infeasibility - combine_rows(dv, L), dv, nothing)

        return towards

    x = problem.start()
    v = share / likelihood_of(x)
    v = jnp.where(used, v / jnp.maximum(2 * combine_rows(v, L).max(), 1), 1)
    first, goal = Point(x, 1 - combine_rows(v, L), v, x[:0]), jnp.minimum(tolerance, epsilon(L) ** 0.7)
    return follow_central_path(first, newton_system, lambda p: p.left / p.left.sum(), problem.residual, goal, max_steps)


def _constraints(x: Array) -> Array:
    return jnp.concatenate([-x, x, -x.sum(keepdims=True), x.sum(keepdims=True)])


def _constraints_transposed(z: Array) -> Array:
    below, above = z[:-2].reshape(2, -1)
    return above - below + (z[-1] - z[-2])


def box_interior_point(problem: BoxQuadratic, tolerance: float, max_steps: int, panels: int) -> tuple[Array, Array]:
    """The constraints are G x + slack = limits: each entry from below and above, then the sum from below and above."""
    n, ones = len(problem.c), jnp.ones_like(problem.c)
    sums = n * jnp.array([-problem.least_mean, problem.most_mean], ones.dtype)
    limits = jnp.concatenate([0 * ones, problem.upper * ones, sums])
    # Q may be singular, and rounded to slightly indefinite. The jitter bends the steps but not where they lead.
    jitter = 128 * epsilon(ones) * jnp.diag(problem.Q).max()

    def newton_system(point: Point) -> Callable[[Array], Point]:
        slack, multiplier, nothing, x = point
        stiffness, excess = multiplier / slack, _constraints(x) + slack - limits
        stationarity = problem.gradient(x) + _constraints_transposed(multiplier)
        diagonal = problem.ridge + jitter + stiffness[:-2].reshape(2, -1).sum(axis=0)
        factor = eliminate(problem.Q, diagonal, panels)

        def towards(products: Array) -> Point:
            pull = products / slack - multiplier + stiffness * excess
            free, spread = factor.solve(jnp.column_stack([-stationarity - _constraints_transposed(pull), ones])).T
            # The two constraints on the sum add a matrix of rank one.
            dx = free - spread * free.sum() / (1 / stiffness[-2:].sum() + spread.sum())
            return Point(-excess - _constraints(dx), pull + stiffness * _constraints(dx), nothing, dx)

        return towards

    x = problem.start()
    slack = jnp.maximum(limits - _constraints(x), 1)
    first = Point(slack, (jnp.abs(problem.gradient(x)).mean() + jitter) / slack, x[:0], x)
    goal = jnp.minimum(tolerance, epsilon(x) ** 0.6)
    return follow_central_path(
        first, newton_system, lambda p: problem.project(p.free), problem.residual, goal, max_steps
    )
