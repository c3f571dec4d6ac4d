"""Pads and packs arrays to a few sizes, so that compiled programs are reused."""

from collections.abc import Callable, Sequence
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


def chunks_of(items: np.ndarray, size: int) -> list[np.ndarray]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def pack(groups: np.ndarray, width: int) -> np.ndarray:
    """Lay the items out in rows of `width` that never mix groups: their indices, in order, padded with -1."""
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    slots = -(-sizes // width) * width
    packed = np.full(slots.sum(), -1)
    packed[np.arange(len(order)) + np.repeat(slots.cumsum() - slots - starts, sizes)] = order
    return packed.reshape(-1, width)


def unpack(packed: np.ndarray, values: Leaf) -> Leaf:
    """Put values that are laid out like `packed` back in the items' order."""
    places = np.argsort(packed.ravel(), kind="stable")[np.count_nonzero(packed < 0) :]
    return values[np.unravel_index(places, packed.shape)]


def merged(parts: Sequence[tuple[np.ndarray, Leaf]]) -> Leaf:
    """One array in the items' order, from (items, values) pairs that hold each item once."""
    items, values = zip(*parts, strict=True)
    return unpack(np.concatenate(items), values[0].__array_namespace__().concatenate(values))


def completed(done: tuple[np.ndarray, Leaf], count: int, values_of: Callable[[np.ndarray], Leaf]) -> Leaf:
    """One array for `count` items, from an (items, values) pair and a function that gives the others' values."""
    rest = np.setdiff1d(np.arange(count), done[0])
    return merged([done] * (len(done[0]) > 0) + ([(rest, values_of(rest))] if len(rest) else []))


def listed(masks: np.ndarray, step: int = 16) -> np.ndarray:
    """The positions where each mask (sets, rows) is True, padded with -1 to a multiple of `step`."""
    size, masks = step * -(-max(1, int(masks.sum(axis=1).max())) // step), np.pad(masks, ((0, 0), (0, step)))
    rows = np.argsort(~masks, axis=1, kind="stable")[:, :size]
    return np.where(np.take_along_axis(masks, rows, axis=1), rows, -1)
