"""Lawson and Hanson's active-set method, on a tableau that each step updates instead of factoring."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jitl.core.precision import epsilon


class _State(NamedTuple):
    # Its last row holds the optimum over the free entries and, at the others, the downward slope there.
    tableau: Array
    x: Array
    free: Array
    pivot: Array  # the entry to free or to pin next, or -1 at the end
    steps: Array


def _swept(tableau: Array, pivot: Array) -> Array:
    """The sweep operator, which is its own inverse."""
    row, here = tableau[pivot], jnp.arange(len(tableau)) == pivot
    edge = jnp.where(here, -1 / row[pivot], row / jnp.abs(row[pivot]))
    reduced = tableau - (row / row[pivot])[:, None] * row[None]
    return jnp.where(here[:, None], edge[None], jnp.where(here[None], edge[:, None], reduced))


def pivoted_minimum(Q: Array, c: Array) -> tuple[Array, Array]:
    """The x >= 0 that minimises xᵀQx / 2 - cᵀx, and the steps taken. Rounding builds up, so check the result."""
    size = jnp.abs(c).max()

    def choose(tableau: Array, x: Array, free: Array, steps: Array) -> _State:
        aim = tableau[-1, :-1]
        # A free entry that would pass 0 on the way to its aim comes first, and then the steepest of the others.
        overshoot = jnp.where(aim < 0, aim / (aim - x), -1)
        urgency = jnp.where(free, overshoot, jnp.where(aim > epsilon(c) ** 0.8 * size, -size / (size + aim), -1))
        most, pivot = urgency.max(), urgency.argmax().astype(jnp.int32)
        x = jnp.where(free, aim + jnp.maximum(most, 0) * (x - aim), 0).clip(min=0)
        return _State(tableau, x, free, jnp.where(most > -1, pivot, -1), steps)

    def step(state: _State) -> _State:
        free = state.free ^ (jnp.arange(len(c)) == state.pivot)
        return choose(_swept(state.tableau, state.pivot), state.x, free, state.steps + 1)

    tableau = jnp.block([[Q, c[:, None]], [c, jnp.zeros_like(c[:1])]])
    first = choose(tableau, jnp.zeros_like(c), jnp.zeros(len(c), bool), jnp.int32(0))
    last = lax.while_loop(lambda state: (state.pivot >= 0) & (state.steps < 3 * len(c)), step, first)
    return last.x, last.steps
