"""Labelled rows in their plainest form, and ways to name some of them."""

from typing import NamedTuple

import numpy as np

from jitl.runtime.padding import pad, padded_rows, padded_size

Split = tuple[np.ndarray, np.ndarray]


class Domain(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    def rows(self, which: np.ndarray | slice) -> Domain:
        return Domain(*(values[which] for values in self))

    def padded(self) -> Domain:
        """Padding has weight 0."""
        size = padded_size(len(self.y))
        return Domain(padded_rows(self.X), pad(self.y, size), pad(self.weights, size))


def sampled_rows(count: int, most: int, seed: int = 0) -> np.ndarray:
    """All rows, or `most` random ones, in order."""
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(seed).choice(count, most, False))


def shares_of(weights: np.ndarray) -> np.ndarray:
    totals = weights.sum(axis=1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1)
