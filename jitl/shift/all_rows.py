"""The sums over two whole samples that a final fit needs, taken in blocks."""

from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jax import Array

from jitl.core import squared_distances
from jitl.runtime.padding import pad, padded_rows
from jitl.runtime.streaming import GaussianBasis, Stream


class AllRows:
    """Sums are remembered for each width, which several settings may share."""

    def __init__(self, stream: Stream, X_source: np.ndarray, X_target: np.ndarray, centres: np.ndarray) -> None:
        self.stream, self.X_source, self.X_target, self.centres = stream, X_source, X_target, centres
        self._moments: dict[float, tuple[Array, ...]] = {}

    def basis(self, width: float) -> GaussianBasis:
        centres = self.centres.astype(self.stream.dtype)
        return GaussianBasis(centres, centres[:0], np.array(width, self.stream.dtype))

    def source_means(self, width: float) -> Array:
        """Each bump's mean over the source."""
        shares = np.full((1, len(self.X_source)), 1 / len(self.X_source))
        return jnp.asarray(self.stream.sums(self.basis(width), self.X_source, shares)[0], self.stream.dtype)

    def moments(self, width: float) -> tuple[Array, ...]:
        """The bumps' second moments over the source and over the target, and their means over the target."""
        if width not in self._moments:
            source, target = (
                self.stream.moments(self.basis(width), None, X, np.ones((len(X), 1)), np.ones((1, len(X))))[0] / len(X)
                for X in (self.X_source, self.X_target)
            )
            parts = source[:-1, :-1], target[:-1, :-1], target[-1, :-1]
            self._moments[width] = tuple(jnp.asarray(part, self.stream.dtype) for part in parts)
        return self._moments[width]

    @cached_property
    def target_distances(self) -> tuple[Array, Array]:
        """Squared, from the padded target rows to the centres; and those rows' shares."""
        rows, count, dtype = padded_rows(self.X_target), len(self.X_target), self.stream.dtype
        distances = squared_distances(jnp.asarray(rows, dtype), jnp.asarray(self.centres, dtype))
        return distances, jnp.asarray(pad(np.full(count, 1 / count), len(rows)), dtype)
