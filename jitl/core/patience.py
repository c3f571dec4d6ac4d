"""When a batch of iterative solves should leave its unfinished problems to a direct method."""

import jax.numpy as jnp
from jax import Array

_HORIZONS = (5, 10, 20, 40, 70, 120, 200, 400, 800, 1600)


def worth_a_step(left: Array, gained: Array, steps: Array, patience: Array | int) -> Array:
    """`left` and `gained` (problems, lanes) are the logs of each residual's way to go, and of its way in `steps`.

    `patience` is what solving one problem another way would cost, in steps of one lane. The iteration goes on until
    it has spent half of what the unfinished problems would cost, or longer if at its rate so far it would repay that.
    """
    horizons = jnp.array(_HORIZONS, left.dtype)
    within = (left[None] > 0) & (left[None] * steps <= horizons[:, None, None] * gained[None])
    repays = (horizons * left.shape[1] < patience * within.sum(axis=(1, 2), dtype=left.dtype)).any()
    return repays | (2 * steps < patience * (left > 0).mean(axis=1, dtype=left.dtype).sum())


def prediction_scale(residuals: Array, shares: Array, label_size: Array) -> Array:
    """An error of t times this in every prediction changes Σ shares residuals² (along the first axis) by under t of it.

    Beside residuals that are all but 0, only the labels' rounding is left to measure against. Large ones never loosen
    the bound, so that a wild held-out label cannot change where a solve stops.
    """
    size = jnp.sqrt((shares * residuals**2).sum(axis=0))
    return jnp.clip(size / 2.5, 1e-4 * label_size, 0.2 * label_size)
