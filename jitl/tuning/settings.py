"""Tables of hyperparameter settings: NumPy structured arrays with one float field per hyperparameter."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

Settings = np.ndarray


def table(columns: Mapping[str, ArrayLike]) -> Settings:
    """The settings with these columns, broadcast together and flattened."""
    arrays = np.broadcast_arrays(*columns.values())
    settings = np.empty(arrays[0].size, [(name, np.float64) for name in columns])
    for name, values in zip(columns, arrays, strict=True):
        settings[name] = values.ravel()
    return settings


def columns_of(settings: Settings) -> dict[str, np.ndarray]:
    return {name: settings[name] for name in settings.dtype.names or ()}


def product(grid: Mapping[str, ArrayLike], base: Settings | None = None) -> Settings:
    """Every combination of the grid's values, the last varying fastest, for each row of `base` if there is one."""
    row, *axes = np.ix_(np.arange(1 if base is None else len(base)), *(np.atleast_1d(v) for v in grid.values()))
    kept = {} if base is None else {name: values[row] for name, values in columns_of(base).items()}
    return table({**kept, **dict(zip(grid, axes, strict=True))})


def distinct(settings: Settings, names: Sequence[str]) -> tuple[Settings, np.ndarray]:
    """The distinct values of some fields, sorted by them in turn, and each setting's position among those."""
    rows, positions = np.unique(np.column_stack([settings[name] for name in names]), axis=0, return_inverse=True)
    return table(dict(zip(names, rows.T, strict=True))), positions.ravel()


def as_params(settings: Settings) -> list[dict[str, float]]:
    return [dict(zip(settings.dtype.names or (), values, strict=True)) for values in settings.tolist()]


def rounded(values: np.ndarray, digits: int) -> np.ndarray:
    """To about that many significant digits, so that values which differ only by rounding compare as equal."""
    mantissa, exponent = np.frexp(values.astype(float))
    return np.ldexp(mantissa.round(digits), exponent)
