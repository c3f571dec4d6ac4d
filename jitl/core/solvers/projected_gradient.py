"""Accelerated projected gradient (FISTA) with an adaptive step and restarts."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jitl.core.precision import safe_divide
from jitl.core.problems import Problem

_STEPS_PER_CHECK = 20


class _State(NamedTuple):
    x: Array
    ahead: Array
    momentum: Array
    curvature: Array
    steps: Array


def projected_gradient(problem: Problem, start: Array, tolerance: float, max_steps: int) -> tuple[Array, Array]:
    def step(_: int, state: _State) -> _State:
        gradient = problem.gradient(state.ahead)
        x = problem.project(state.ahead - gradient / state.curvature)
        move = x - state.ahead
        # Gradients still resolve the curvature where differences of the objective are lost to rounding.
        seen = safe_divide((problem.gradient(x) - gradient) @ move, move @ move)
        momentum = jnp.where(move @ (x - state.x) < 0, 1, state.momentum)
        next_momentum = (1 + jnp.sqrt(1 + 4 * momentum**2)) / 2
        ahead = x + (momentum - 1) / next_momentum * (x - state.x)
        too_long = seen > state.curvature
        return _State(
            jnp.where(too_long, state.x, x),
            jnp.where(too_long, state.ahead, ahead),
            jnp.where(too_long, state.momentum, next_momentum),
            state.curvature * jnp.where(too_long, 2, jnp.where(seen > 0, 0.97, 1)),
            state.steps + 1,
        )

    def unfinished(state: _State) -> Array:
        return (problem.residual(state.x) > tolerance) & (state.steps < max_steps)

    one = jnp.ones((), start.dtype)
    first = _State(start, start, one, problem.curvature_guess(), jnp.int32(0))
    last = lax.while_loop(unfinished, lambda state: lax.fori_loop(0, _STEPS_PER_CHECK, step, state), first)
    return last.x, last.steps
