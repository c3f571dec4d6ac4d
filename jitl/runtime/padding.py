"""Pads arrays to a few sizes, so that compiled programs are reused."""

from typing import Any

import numpy as np

# A field of a record that travels: a NumPy array on the host, and a JAX array inside a program.
Leaf = Any


def padded_size(rows: int) -> int:
    """Rows are padded to a few sizes, so that data of a similar size reuse compiled programs."""
    if 384 < rows <= 896:
        return next(size for size in (480, 640, 896) if size >= rows)
    step = 64 if rows <= 256 else 128
    return -(-rows // step) * step


def pad(values: np.ndarray, size: int) -> np.ndarray:
    """Pad a vector with zeros."""
    return np.pad(values, (0, size - len(values)))


def padded_rows(X: np.ndarray) -> np.ndarray:
    """Padding repeats the rows, which keeps their mean among the data."""
    return np.resize(X, (padded_size(len(X)), X.shape[1]))
