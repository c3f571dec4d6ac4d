"""Derivatives of a solution, from its optimality conditions rather than from the steps that found it.

The entries off their bounds keep the objective's gradient balanced, so their tangent solves a system in its Hessian.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve

from jitl.core.linalg import cholesky, combine_rows, saddle_solver
from jitl.core.precision import epsilon, precise_jit, safe_divide
from jitl.core.problems import BoxQuadratic, MixtureLikelihood, NonNegativeRidge, Problem

_REFINEMENTS = 3

Linear = Callable[[Array], Array]


@jax.custom_jvp
def differentiable(problem: Problem, x: Array) -> Array:
    """The optimum `x` itself, as a function of the problem."""
    return x


@differentiable.defjvp
def _with_tangent(primals: tuple[Problem, Array], tangents: tuple[Problem, Array]) -> tuple[Array, Array]:
    x = differentiable(*primals)
    return x, _tangent(primals[0], tangents[0], x)


@precise_jit()
def _tangent(problem: Problem, change: Problem, x: Array) -> Array:
    gradient, tilt = jax.jvp(lambda moved: moved.gradient(x), (problem,), (change,))
    if isinstance(problem, NonNegativeRidge):
        return _gram_solver(problem.A, problem.gamma, 0, x > 0)(-tilt / 2)
    if isinstance(problem, MixtureLikelihood):
        return _mixture_tangent(problem, x, gradient, tilt)
    assert isinstance(change, BoxQuadratic)
    return _box_tangent(problem, change, x, gradient, tilt)


def _refined(approximate: Linear, hessian_times: Linear, right: Array) -> Array:
    """Each round wins back digits that rounding or a jitter took from the approximate solve."""
    solution = approximate(right)
    for _ in range(_REFINEMENTS):
        solution += approximate(right - hessian_times(solution))
    return solution


def _gram_solver(A: Array, ridge: Array | float, jitter: Array | float, free: Array) -> Linear:
    """For the Hessian AᵀA + ridge I on the free entries."""
    solve = saddle_solver(A, jnp.ones_like(A[:, 0]), free / jnp.where(free, ridge + jitter, 1))
    return partial(
        _refined,
        lambda right: solve(jnp.zeros_like(A[:, 0]), right)[1],
        lambda move: combine_rows(A @ move, A) + ridge * move,
    )


def _mixture_tangent(problem: MixtureLikelihood, x: Array, gradient: Array, tilt: Array) -> Array:
    # An interior point only nears the bound. Entries that their own slope would carry past it belong on it.
    free = x > jnp.maximum(1 + gradient, 0)
    root = problem.L * safe_divide(jnp.sqrt(problem.share), problem.L @ x)[:, None]
    # Equal components make the Hessian singular. With the jitter, they share their change.
    move = _gram_solver(root, 0, epsilon(x) ** 0.5 * (root**2).sum(axis=0), free)(-tilt)
    return move - x * move.sum()


def _box_tangent(problem: BoxQuadratic, change: BoxQuadratic, x: Array, gradient: Array, tilt: Array) -> Array:
    # A projected step lands on the bounds that bind, which an interior point only nears.
    curvature = jnp.diag(problem.Q).max() + problem.ridge
    stepped = x - safe_divide(gradient, curvature)
    landed, mean = problem.project(stepped), stepped.clip(0, problem.upper).mean()
    free = (landed > 0) & (landed < problem.upper)
    diagonal = jnp.where(free, problem.ridge + epsilon(x) ** 0.5 * curvature, 1)
    factor = cholesky(problem.Q * free[None] * free[:, None], diagonal)
    solve = partial(_refined, lambda right: free * cho_solve((factor, True), free * right), problem.curvature_times)
    move = jnp.where(landed < problem.upper, 0, change.upper)
    move += solve(-tilt - problem.curvature_times(move))
    # Where a bound on the mean binds, its multiplier changes so that the mean follows it.
    binds, spread = (mean <= problem.least_mean) | (mean >= problem.most_mean), solve(jnp.ones_like(x))
    limit = jnp.where(mean <= problem.least_mean, change.least_mean, change.most_mean)
    return move + binds * safe_divide(spread, spread.mean()) * (limit - move.mean())
