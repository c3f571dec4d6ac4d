"""The rule of every damped Newton method here: which steps to take, how to shorten the others, and when to stop.

A move's `gain` is the decrease that the objective's slope promises for it. The arrays may be JAX's or NumPy's, so
`eps` is given: sums that the host holds in float64 may have been computed in float32.
"""

from typing import Any

SHORTENING = 4


def is_too_long(value: Any, reached: Any, gain: Any, length: Any, eps: float) -> Any:
    """Whether that `length` of a move fails Armijo's test by more than rounding."""
    return ~(reached <= value + 8 * eps * abs(value) - 1e-4 * length * gain)


def relative_gain(gain: Any, value: Any, size: Any = 1) -> Any:
    """For an objective whose terms add up to about `size`."""
    return gain / abs(value).clip(min=size)


def negligible_gain(eps: float) -> float:
    """The relative gain at which a move is the last."""
    return eps**0.75
