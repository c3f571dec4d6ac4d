"""Mehrotra's primal-dual interior-point method for `MixtureLikelihood`.

The optimum satisfies v (L x) = share, Lᵀv + slack = 1 and x slack = 0, which also make x sum to 1.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jitl.core.linalg import combine_rows, saddle_solver
from jitl.core.precision import epsilon
from jitl.core.problems import MixtureLikelihood

_STEP_FRACTION = 0.99


class _Point(NamedTuple):
    x: Array
    slack: Array
    v: Array

    def moved(self, move: "_Point", fraction: float) -> "_Point":
        """Take the whole move, or that fraction of the way to the boundary."""
        shrink = (-jnp.concatenate(move) / jnp.concatenate(self)).max()
        length = fraction / jnp.maximum(shrink, fraction)
        return _Point(*(value + length * change for value, change in zip(self, move, strict=True)))


class _State(NamedTuple):
    point: _Point
    best: Array
    best_residual: Array
    steps: Array


def interior_point(problem: MixtureLikelihood, tolerance: float, max_steps: int) -> tuple[Array, Array]:
    # A row without a share is cut loose: its v stays at 1 and touches nothing.
    used = problem.share > 0
    L, share = jnp.where(used[:, None], problem.L, 0), jnp.where(used, problem.share, 1)
    goal = jnp.minimum(tolerance, epsilon(L) ** 0.7)

    def likelihood_of(x: Array) -> Array:
        return jnp.where(used, L @ x, 1)

    def step(state: _State) -> _State:
        point = x, slack, v = state.point
        likelihood, infeasibility = likelihood_of(x), 1 - combine_rows(v, L) - slack
        solve = saddle_solver(L, likelihood / v, x / slack)

        def towards(product: Array) -> _Point:
            dv, dx = solve(share / v - likelihood, product / x - slack - infeasibility)
            return _Point(dx, infeasibility - combine_rows(dv, L), dv)

        predictor = towards(jnp.zeros_like(x))
        reach = point.moved(predictor, 1.0)
        gap = (x * slack).mean()
        centre = gap * ((reach.x * reach.slack).mean() / gap) ** 3
        point = point.moved(towards(centre - predictor.x * predictor.slack), _STEP_FRACTION)
        candidate = point.x / point.x.sum()
        residual = problem.residual(candidate)
        # The last steps can lose accuracy to rounding, so the best point is kept apart.
        better = residual < state.best_residual
        return _State(
            point,
            jnp.where(better, candidate, state.best),
            jnp.where(better, residual, state.best_residual),
            state.steps + 1,
        )

    def unfinished(state: _State) -> Array:
        usable = (state.point.x * state.point.slack).sum() > epsilon(L)
        return (state.best_residual > goal) & usable & (state.steps < max_steps)

    x = problem.start()
    v = share / likelihood_of(x)
    v = jnp.where(used, v / jnp.maximum(2 * (combine_rows(v, L)).max(), 1), 1)
    last = lax.while_loop(
        unfinished, step, _State(_Point(x, 1 - combine_rows(v, L), v), x, problem.residual(x), jnp.int32(0))
    )
    return last.best, last.steps
