"""Kernels as values, which compose: `0.5 * GAUSSIAN + LINEAR.on(slice(2)) * EXPONENTIAL.stretched(3)`."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jitl.core.kernels import gaussian, squared_distances
from jitl.core.precision import safe_sqrt


class Kernel:
    """A function from rows X (n, D) and Y (m, D) to their matrix (n, m). A number counts as a constant kernel."""

    def __init__(self, matrix: Callable[[Array, Array], Array]) -> None:
        self._matrix = matrix

    def __call__(self, X: Array, Y: Array) -> Array:
        return self._matrix(X, Y)

    def diagonal(self, X: Array) -> Array:
        return jax.vmap(lambda row: self(row, row)[0, 0])(X[:, None])

    def _joined(self, operation: Callable[[Array, ArrayLike], Array], other: Kernel | ArrayLike) -> Kernel:
        return Kernel(lambda X, Y: operation(self(X, Y), other(X, Y) if isinstance(other, Kernel) else other))

    def __add__(self, other: Kernel | ArrayLike) -> Kernel:
        return self._joined(jnp.add, other)

    def __mul__(self, other: Kernel | ArrayLike) -> Kernel:
        return self._joined(jnp.multiply, other)

    __radd__, __rmul__ = __add__, __mul__

    def on(self, columns: slice | list[int]) -> Kernel:
        """The kernel of these columns alone."""
        return Kernel(lambda X, Y: self(X[:, columns], Y[:, columns]))

    def stretched(self, length_scale: ArrayLike) -> Kernel:
        """With one length scale, or one for each column."""
        return Kernel(lambda X, Y: self(*(rows / jnp.asarray(length_scale).reshape(1, -1) for rows in (X, Y))))

    def additive(self) -> Kernel:
        """The sum of this kernel on each column alone."""

        def matrix(X: Array, Y: Array) -> Array:
            columns, blank = (X.T[:, :, None], Y.T[:, :, None]), jnp.zeros((len(X), len(Y)), X.dtype)
            return lax.scan(lambda total, pair: (total + self(*pair), None), blank, columns)[0]

        return Kernel(matrix)


@dataclass(eq=False)
class Radial(Kernel):
    """A function of the squared distance. Sums and products of these, at one scale, share their distances."""

    profile: Callable[[Array], Array]
    length_scale: ArrayLike | None = None

    def __call__(self, X: Array, Y: Array) -> Array:
        if self.length_scale is not None:
            return self.profile(squared_distances(X, Y, self.length_scale))
        return self.profile((X - Y.T) ** 2 if X.shape[1] == 1 else squared_distances(X, Y))

    def _joined(self, operation: Callable[[Array, ArrayLike], Array], other: Kernel | ArrayLike) -> Kernel:
        if not isinstance(other, Kernel):
            return Radial(lambda distances: operation(self.profile(distances), other), self.length_scale)
        if isinstance(other, Radial) and other.length_scale is self.length_scale:
            return Radial(lambda d: operation(self.profile(d), other.profile(d)), self.length_scale)
        return super()._joined(operation, other)

    def stretched(self, length_scale: ArrayLike) -> Kernel:
        length_scale = jnp.asarray(length_scale) if isinstance(length_scale, list | tuple) else length_scale
        if jnp.ndim(length_scale) == 0:
            return Radial(lambda distances: self.profile(distances / length_scale**2), self.length_scale)
        return Radial(self.profile, length_scale if self.length_scale is None else length_scale * self.length_scale)


@dataclass(eq=False)
class Linear(Kernel):
    """Stretching one side twice spares a gradient one of its two matrix products."""

    length_scale: ArrayLike = 1.0

    def __call__(self, X: Array, Y: Array) -> Array:
        return (X / jnp.reshape(self.length_scale, (1, -1)) ** 2) @ Y.T

    def stretched(self, length_scale: ArrayLike) -> Kernel:
        return Linear(self.length_scale * jnp.asarray(length_scale))


LINEAR = Linear()
GAUSSIAN = Radial(lambda distances: gaussian(distances, 1.0))
EXPONENTIAL = Radial(lambda distances: jnp.exp(-safe_sqrt(distances)))
