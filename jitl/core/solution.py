"""The record that every solver returns."""

from enum import IntEnum
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class Status(IntEnum):
    """How a solve ended. Larger is worse, so the maximum summarises several."""

    CONVERGED = 0
    NOT_CONVERGED = 1
    NOT_FINITE = 2


class Solution(NamedTuple):
    """Failure is data rather than an exception, so that a bad grid point leaves its neighbours usable."""

    solution: Array
    status: Array
    residual: Array
    iterations: Array


def status_of(residual: Array, tolerance: ArrayLike) -> Array:
    """The `Status` that an optimality residual earns."""
    finished = jnp.where(residual <= tolerance, Status.CONVERGED, Status.NOT_CONVERGED)
    return jnp.where(jnp.isfinite(residual), finished, Status.NOT_FINITE).astype(jnp.int32)
