"""Newton's method on the dual of `NonNegativeRidge`, which has one unknown per row.

x = max(Aᵀu, 0) / gamma, where u minimises |u|²/2 + |max(Aᵀu, 0)|²/(2 gamma) - yᵀu. That function is piecewise
quadratic, so the method is exact as soon as the set of positive entries repeats.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jitl.core.linalg import cholesky, combine_rows, saddle_solver
from jitl.core.precision import epsilon
from jitl.core.problems import NonNegativeRidge

_LINE_SEARCH_STEPS = 30
# Every step lowers the dual, but for rounding. This many that do not mean that only rounding is left.
_MOST_STALLS = 4


class _State(NamedTuple):
    u: Array
    scores: Array  # Aᵀu
    x: Array
    finished: Array
    steps: Array
    least_dual: Array
    stalls: Array


def _step_length(problem: NonNegativeRidge, state: _State, move: Array, score_move: Array) -> Array:
    """Minimise the dual along `move`, by Newton's method on its increasing slope, kept within a bracket."""
    offset, curvature = problem.gamma * (state.u - problem.y) @ move, problem.gamma * move @ move

    def refine(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        length, _, low, high, count = carry
        scores = state.scores + length * score_move
        slope = offset + length * curvature + (jnp.maximum(scores, 0) * score_move).sum()
        low, high = jnp.where(slope < 0, length, low), jnp.where(slope < 0, high, length)
        guess = length - slope / (curvature + jnp.where(scores > 0, score_move**2, 0).sum())
        return jnp.where((low <= guess) & (guess <= high), guess, (low + high) / 2), length, low, high, count + 1

    def moving(carry: tuple[Array, ...]) -> Array:
        length, previous, _, _, count = carry
        return (jnp.abs(length - previous) > 0.01 * length) & (count < _LINE_SEARCH_STEPS)

    one = jnp.ones((), move.dtype)
    first: tuple[Array, ...] = (one, 0 * one, 0 * one, one, jnp.int32(0))
    return lax.while_loop(moving, refine, first)[0]


def dual_newton(problem: NonNegativeRidge, start: Array, max_steps: int) -> tuple[Array, Array]:
    A, y, gamma = problem

    def optimum_on(positive: Array) -> tuple[Array, Array, Array]:
        """u, Aᵀu and x if these entries stay the positive ones.

        Dividing by a small gamma magnifies the error of u. One refinement recovers those digits.
        """
        if len(y) > len(start):
            solve = saddle_solver(A, jnp.ones_like(y), positive.astype(A.dtype) / gamma)
            u, x = solve(y, jnp.zeros_like(start))
            u_error, x_error = solve(y - u - A @ x, combine_rows(u, A) - gamma * x)
            u, x = u + u_error, x + x_error
            return u, jnp.where(positive, gamma * x, combine_rows(u, A)), x
        # The same with three passes over A in place of seven, which cost as much as the factorisation.
        kept = jnp.where(positive[None], A, 0)
        factor = cholesky(kept @ kept.T / gamma, 1), True
        u = cho_solve(factor, y)
        scores = combine_rows(u, A)
        error = cho_solve(factor, y - u - kept @ scores / gamma)
        scores += combine_rows(error, A)
        return u + error, scores, jnp.where(positive, scores / gamma, 0)

    def step(state: _State) -> _State:
        positive = state.scores > 0
        u, scores, x = optimum_on(positive)
        # Entries that flip within rounding of 0 would otherwise cycle.
        flipped = jnp.where(positive, -scores, scores) > 16 * epsilon(A) * jnp.abs(scores).max()
        length = _step_length(problem, state, u - state.u, scores - state.scores)
        u, scores = state.u + length * (u - state.u), state.scores + length * (scores - state.scores)
        dual = (u * (u / 2 - y)).sum() + (jnp.maximum(scores, 0) ** 2).sum() / (2 * gamma)
        stalls = state.stalls + (dual >= state.least_dual)
        finished = ~flipped.any() | (stalls >= _MOST_STALLS)
        return _State(u, scores, x, finished, state.steps + 1, jnp.minimum(dual, state.least_dual), stalls)

    u = y - A @ start
    first = _State(
        u, combine_rows(u, A), start, jnp.bool_(False), jnp.int32(0), jnp.array(jnp.inf, A.dtype), jnp.int32(0)
    )
    last = lax.while_loop(lambda state: ~state.finished & (state.steps < max_steps), step, first)
    return problem.project(last.x), last.steps
