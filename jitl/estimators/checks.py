"""Checks of single parameters."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jitl.data.centres import default_centres
from jitl.runtime.hardware import widest_dtype


def check_choice(name: str, value: Any, choices: tuple) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise ValueError(f"{name} must be one of {choices}, got {value!r}.")


def checked_count(name: str, value: Any, least: int, most: float = np.inf) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        limit = f" and at most {most:,}" if most < np.inf else ""
        raise ValueError(f"{name} must be an integer of at least {least}{limit}, got {value!r}.")
    return int(value)


def checked_number(name: str, value: Any, least: float, most: float) -> float:
    if not isinstance(value, Real) or not least <= float(value) <= most:
        raise ValueError(f"{name} must be a number from {least:g} to {most:g}, got {value!r}.")
    return float(value)


def checked_centres(n_centers: Any, n_source: int, n_target: int, fixed_weights: bool = False) -> int | None:
    """How many centres each domain may have, or None for the exact path."""
    if n_centers is None:
        return default_centres(n_source, n_target, fixed_weights)
    if isinstance(n_centers, str) and n_centers == "exact":
        return None
    if isinstance(n_centers, bool) or not isinstance(n_centers, Integral) or int(n_centers) < 1:
        raise ValueError(f"n_centers must be None, 'exact' or a positive integer, got {n_centers!r}.")
    return int(n_centers)


def checked_dtype(dtype: DTypeLike | None) -> np.dtype:
    for allowed in (widest_dtype(), np.dtype(np.float32)):
        if dtype is None or allowed == dtype:
            return allowed
    raise ValueError(f"dtype must be None, float32 or, on a device that has it, float64; got {dtype!r}.")
