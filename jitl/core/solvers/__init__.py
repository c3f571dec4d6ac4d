"""Solvers for the problems in `jitl.core.problems`, behind one signature."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jitl.core.precision import precise_jit, promoted
from jitl.core.problems import BoxQuadratic, NonNegativeRidge, Problem, default_tolerance
from jitl.core.solution import Solution, status_of
from jitl.core.solvers.dual_newton import dual_newton
from jitl.core.solvers.implicit import differentiable
from jitl.core.solvers.interior_point import box_interior_point, mixture_interior_point
from jitl.core.solvers.jaxopt_backend import jaxopt_solver
from jitl.core.solvers.projected_gradient import projected_gradient

# A method maps (problem, start, tolerance, max_steps) to (x, steps). `solve` alone decides whether x is optimal.
Method = Callable[[Problem, Array, float, int], tuple[Array, Array]]


def _newton(problem: Problem, start: Array, tolerance: float, max_steps: int, panels: int = 1) -> tuple[Array, Array]:
    if isinstance(problem, NonNegativeRidge):
        return dual_newton(problem, start, max_steps)
    if isinstance(problem, BoxQuadratic):
        return box_interior_point(problem, tolerance, max_steps, panels)
    return mixture_interior_point(problem, tolerance, max_steps)


_METHODS: dict[str, tuple[Method, int]] = {
    "auto": (_newton, 500),
    "newton": (_newton, 500),
    "projected_gradient": (projected_gradient, 500_000),
    "jaxopt": (jaxopt_solver, 200_000),
}
SOLVERS = tuple(_METHODS)


@precise_jit("solver", "panels")
def solve(
    problem: Problem,
    solver: str = "auto",
    *,
    start: Array | None = None,
    tolerance: float | None = None,
    max_steps: int | None = None,
    panels: int = 1,
) -> Solution:
    """Solve a `NonNegativeRidge`, a `MixtureLikelihood` or a `BoxQuadratic`.

    `solver` is "newton" (which "auto" means, as it is the fastest), "projected_gradient" or "jaxopt". `start` is a
    feasible guess; the interior-point methods ignore it. The status is CONVERGED if `problem.residual` is within
    `tolerance`, whatever the method itself believes. Newton's methods go on past it, to near the rounding error.
    They factor a `BoxQuadratic` in `panels`: see `jitl.core.elimination`.

    Under every solver, the solution can be differentiated with respect to each field of the problem.
    """
    if solver not in _METHODS:
        raise ValueError(f"solver must be one of {SOLVERS}, got {solver!r}.")
    method, usual_steps = _METHODS[solver]
    method = partial(_newton, panels=panels) if method is _newton else method
    problem, start = promoted((problem, start))
    constant, start = lax.stop_gradient((problem, start))
    cold = constant.start()
    tolerance = default_tolerance(cold) if tolerance is None else tolerance
    x, steps = method(
        constant, cold if start is None else start, tolerance, usual_steps if max_steps is None else max_steps
    )
    residual = constant.residual(x)
    return Solution(differentiable(problem, x), status_of(residual, tolerance), residual, jnp.asarray(steps, jnp.int32))
