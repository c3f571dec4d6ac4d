"""The sums over two whole samples that a final fit needs, taken in blocks."""

from functools import cached_property

import numpy as np
from jax import Array

from jitl.core import squared_distances
from jitl.search.streaming import GaussianBasis, Stream
from jitl.search.task import pad, padded_rows


class AllRows:
    """Sums are remembered for each width, which several settings may share."""

    def __init__(self, stream: Stream, X_source: np.ndarray, X_target: np.ndarray, centres: np.ndarray) -> None:
        self.stream, self.X_source, self.X_target, self.centres = stream, X_source, X_target, centres
        self._moments: dict[float, tuple[np.ndarray, ...]] = {}

    def basis(self, width: float) -> GaussianBasis:
        centres = self.centres.astype(self.stream.dtype)
        return GaussianBasis(centres, centres[:0], np.array(width, self.stream.dtype))

    def source_means(self, width: float) -> np.ndarray:
        """Each bump's mean over the source."""
        shares = np.full((1, len(self.X_source)), 1 / len(self.X_source))
        return self.stream.sums(self.basis(width), self.X_source, shares)[0].astype(self.stream.dtype)

    def moments(self, width: float) -> tuple[np.ndarray, ...]:
        """The bumps' second moments over the source and over the target, and their means over the target."""
        if width not in self._moments:
            source, target = (
                self.stream.moments(self.basis(width), None, X, np.ones((len(X), 1)), np.ones((1, len(X))))[0] / len(X)
                for X in (self.X_source, self.X_target)
            )
            parts = source[:-1, :-1], target[:-1, :-1], target[-1, :-1]
            self._moments[width] = tuple(part.astype(self.stream.dtype) for part in parts)
        return self._moments[width]

    @cached_property
    def target_distances(self) -> tuple[Array, np.ndarray]:
        """Squared, from the padded target rows to the centres; and those rows' shares."""
        rows, count, dtype = padded_rows(self.X_target), len(self.X_target), self.stream.dtype
        distances = squared_distances(rows.astype(dtype), self.centres.astype(dtype))
        return distances, pad(np.full(count, 1 / count, dtype), len(rows))
