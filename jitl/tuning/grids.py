"""Checks hyperparameters, and fills in the grids of those left at None."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jitl.data.arguments import blaming

_MAY_BE_ZERO = ("ridge", "source_strength", "label_scale", "ratio_ridge", "flattening", "relative_alpha")
_MOST_SETTINGS = 10**7


def checked_values(name: str, value: Any) -> np.ndarray:
    with blaming(name):
        values = np.atleast_1d(value)
    if values.dtype.kind not in "iuf" or values.ndim > 1 or not values.size:
        raise ValueError(f"{name} must be a number, a non-empty flat sequence of numbers, or None; got {value!r}.")
    allowed = np.isfinite(values) & (values >= 0 if name in _MAY_BE_ZERO else values > 0)
    if not allowed.all():
        kind = "finite and not negative" if name in _MAY_BE_ZERO else "finite and positive (not zero or negative)"
        raise ValueError(f"{name} must be {kind}, got {values[~allowed][0]}.")
    return values.astype(np.float64)


def left_to_us(given: Mapping[str, np.ndarray | None]) -> frozenset[str]:
    return frozenset(name for name, values in given.items() if values is None)


def with_defaults(given: Mapping[str, np.ndarray | None], defaults: Mapping[str, Any]) -> dict[str, np.ndarray]:
    grid = {name: np.asarray(defaults[name], float) if values is None else values for name, values in given.items()}
    count = np.prod([float(len(values)) for values in grid.values()])
    if count > _MOST_SETTINGS:
        raise ValueError(
            f"The grids of {', '.join(grid)} make {count:,.0f} settings, and the limit is {_MOST_SETTINGS:,}."
        )
    return grid
