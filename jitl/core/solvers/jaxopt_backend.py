"""jaxopt's solvers, run in rounds until our own residual is met: their stopping rules fire far from the optimum.

jaxopt is unmaintained, so this is the only module that imports it, and only when asked to solve.
"""

import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jitl.core.problems import BoxQuadratic, MixtureLikelihood, NonNegativeRidge, Problem

_STEPS_PER_ROUND = 20
# The least curvature that matters in a singular problem, as a share of the largest.
_ASSUMED_CURVATURE = 1e-7

# A jaxopt solver as (its first state, its step, how to read x from a state).
_Iteration = tuple[Any, Callable[[Any], Any], Callable[[Any], Array]]


def _import_jaxopt() -> ModuleType:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        import jaxopt
    return jaxopt


def _operator_splitting(problem: NonNegativeRidge | BoxQuadratic, start: Array) -> _Iteration:
    zeros, ones = jnp.zeros_like(start), jnp.ones_like(start)
    limits: tuple[Array | float, ...]
    if isinstance(problem, NonNegativeRidge):
        least_curvature, limits = 2 * problem.gamma, (0, jnp.inf, 0, jnp.inf)
    else:
        least_curvature = problem.ridge + _ASSUMED_CURVATURE * problem.curvature_guess()
        limits = (0, problem.upper, problem.least_mean, problem.most_mean)
    # OSQP's constants are absolute. This scale makes 1 the geometric mean of the extreme curvatures, which is the
    # best fixed penalty.
    scale, linear = jnp.sqrt(least_curvature * problem.curvature_guess()), problem.gradient(zeros)
    root = len(start) ** 0.5
    solver = _import_jaxopt().BoxOSQP(
        matvec_Q=lambda _, x: problem.curvature_times(x) / scale,
        matvec_A=lambda _, x: (x, x.sum(keepdims=True) / root),
        tol=0.0,
        rho_start=ones[0],
        rho_min=1.0,
        rho_max=1.0,
        check_primal_dual_infeasability=False,
        implicit_diff=False,
    )
    lower, upper = ((ones * limits[side], ones[:1] * root * limits[2 + side]) for side in (0, 1))
    arguments = ((None, linear / scale), None, (lower, upper))
    params = solver.init_params(start, *arguments)
    first = solver.update(params, solver.init_state(params, *arguments)._replace(error=jnp.inf * ones[0]), *arguments)
    return first, lambda now: solver.update(*now, *arguments), lambda now: problem.project(now.params.primal[1][0])


def _projected_gradient(problem: MixtureLikelihood, start: Array) -> _Iteration:
    solver = _import_jaxopt().ProjectedGradient(
        problem.objective, lambda x, _: problem.project(x), maxls=40, implicit_diff=False
    )

    def step(previous: Any) -> Any:
        x, state = moved = solver.update(*previous)
        # jaxopt never restarts its momentum, without which it takes many times as long.
        uphill = (previous.state.velocity - x) @ (x - previous.params) > 0
        restarted = state._replace(t=jnp.where(uphill, 1, state.t), velocity=jnp.where(uphill, x, state.velocity))
        return moved._replace(state=restarted)

    return solver.update(start, solver.init_state(start)), step, lambda state: state.params


def jaxopt_solver(problem: Problem, start: Array, tolerance: float, max_steps: int) -> tuple[Array, Array]:
    if isinstance(problem, MixtureLikelihood):
        first, step, solution_of = _projected_gradient(problem, start)
    else:
        first, step, solution_of = _operator_splitting(problem, start)

    last = lax.while_loop(
        lambda now: (problem.residual(solution_of(now)) > tolerance) & (now.state.iter_num < max_steps),
        lambda now: lax.fori_loop(0, _STEPS_PER_ROUND, lambda _, state: step(state), now),
        first,
    )
    return solution_of(last), last.state.iter_num
