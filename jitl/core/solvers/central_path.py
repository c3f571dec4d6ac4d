"""Mehrotra's predictor-corrector loop, which the interior-point methods share."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jitl.core.precision import epsilon

_STEP_FRACTION = 0.99


class Point(NamedTuple):
    """`left` and `right` are positive, and their products vanish at the optimum."""

    left: Array
    right: Array
    positive: Array  # other variables that must stay positive
    free: Array

    def moved(self, move: Point, fraction: float) -> Point:
        """Take the whole move, or that fraction of the way to the boundary."""
        shrink = (-jnp.concatenate(move[:3]) / jnp.concatenate(self[:3])).max()
        length = fraction / jnp.maximum(shrink, fraction)
        return Point(*(value + length * change for value, change in zip(self, move, strict=True)))

    def gap(self) -> Array:
        return (self.left * self.right).mean()


# Factors the Newton system at a point, and returns the move towards any given products of `left` and `right`.
NewtonSystem = Callable[[Point], Callable[[Array], Point]]


class _State(NamedTuple):
    point: Point
    best: Array
    best_residual: Array
    steps: Array


def follow_central_path(
    first: Point,
    newton_system: NewtonSystem,
    solution_of: Callable[[Point], Array],
    residual_of: Callable[[Array], Array],
    goal: Array | float,
    max_steps: int,
) -> tuple[Array, Array]:
    def step(state: _State) -> _State:
        point, towards = state.point, newton_system(state.point)

        def refine(stage: Array, move: Point) -> Point:
            centre = point.gap() * (point.moved(move, 1.0).gap() / point.gap()) ** 3
            return towards(stage * (centre - move.left * move.right))

        # The predictor, then the corrector. As a loop, the solve is compiled once.
        point = point.moved(lax.fori_loop(0, 2, refine, Point(*map(jnp.zeros_like, point))), _STEP_FRACTION)
        candidate = solution_of(point)
        residual = residual_of(candidate)
        # The last steps can lose accuracy to rounding, so the best point is kept apart.
        better = residual < state.best_residual
        best, best_residual = jnp.where(better, candidate, state.best), jnp.where(better, residual, state.best_residual)
        return _State(point, best, best_residual, state.steps + 1)

    def unfinished(state: _State) -> Array:
        usable = state.point.gap() > epsilon(first.left) ** 1.5 * first.gap()
        return (state.best_residual > goal) & usable & (state.steps < max_steps)

    last = lax.while_loop(
        unfinished, step, _State(first, solution_of(first), residual_of(solution_of(first)), jnp.int32(0))
    )
    return last.best, last.steps
