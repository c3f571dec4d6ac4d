"""The kernels of small Gaussian processes on the target's rows: alone, or correcting a source model's predictions."""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jitl.core.kernels import squared_distances
from jitl.core.learnt_kernel import LearntBasis

N_KERNELS = 8


class SourcePosterior(NamedTuple):
    """What a source process knows beyond its mean."""

    basis: LearntBasis
    explained: Any  # (B, M): its posterior covariance with the target rows is the kernel, less basis · explained
    bands: Any  # (B, k): its fits to bumps on the label, which sketch the label's distribution at a row


class TargetRows(NamedTuple):
    """The padded target rows: features, then the source model's guess at the label."""

    rows: Any
    present: Any
    source: SourcePosterior | None
    bands: Any = None  # the source's, at these rows

    def scaled(self, values: Array, at_rows: Array) -> tuple[Array, Array]:
        """Both in the units in which the target rows have mean 0 and a total variance of 1."""
        shares = self.present[:, None] / self.present.sum()
        mean = (shares * at_rows).sum(axis=0)
        variance, size = (shares * (at_rows - mean) ** 2).sum(), (shares * at_rows**2).sum()
        unit = jnp.where(variance > 1e-9 * (1 + size), variance, jnp.inf) ** -0.5
        return (values - mean) * unit, (at_rows - mean) * unit

    def kernels(self, rows: Array) -> list[Array]:
        """The C kernels (n, M) between some rows and the target's."""
        (X, guess), (X_target, guess_target) = ((values[:, :-1], values[:, -1:]) for values in (rows, self.rows))
        new, old = self.scaled(X, X_target)
        distances = squared_distances(new, old)
        shared = [new @ old.T, jnp.exp(-jnp.sqrt(distances) / 2)]
        if self.source is None:
            widths = [jnp.exp(-distances / (2 * width**2)) for width in (0.4, 1, 3)]
            return [*shared, *widths, jnp.exp(-jnp.sqrt(distances) / 0.7), *self._additive(X, X_target)]
        basis, explained, bands = self.source
        relevance = jnp.exp(basis.covariance.kernel.relevance) * basis.covariance.scale
        as_source = squared_distances(*self.scaled(X * relevance, X_target * relevance))
        new, old = self.scaled(guess, guess_target)
        on_guess = [new * old.T, jnp.exp(-((new - old.T) ** 2) / 4), jnp.exp(-jnp.abs(new - old.T) / 2)]
        fits = basis(X) @ jnp.hstack([explained, bands])
        unexplained = basis.covariance(X, X_target) - fits[:, : len(X_target)]
        # A label that is any smooth function of the source's has a mean that is linear in these.
        new, old = self.scaled(fits[:, len(X_target) :], self.bands)
        return [*shared, jnp.exp(-as_source / 2), unexplained, new @ old.T, *on_guess]

    def _additive(self, X: Array, X_target: Array) -> tuple[Array, Array]:
        def add(totals: tuple[Array, Array], columns: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
            apart = columns[0][:, None] - columns[1]
            return (totals[0] + jnp.exp(jnp.abs(apart) / -3), totals[1] + jnp.exp(apart**2 / -8)), None

        new, old = jax.vmap(self.scaled, 1)(X[:, :, None], X_target[:, :, None])
        blank = jnp.zeros((len(X), len(X_target)), X.dtype)
        return lax.scan(add, (blank, blank), (new[:, :, 0], old[:, :, 0]))[0]


class Correction(NamedTuple):
    anchor: TargetRows
    coefficients: Any  # (C, M)
    offset: Any


def corrected(rows: Array, correction: Correction) -> Array:
    terms = map(jnp.multiply, correction.anchor.kernels(rows), correction.coefficients)
    return reduce(jnp.add, terms).sum(axis=1) + correction.offset


def unit_kernels(anchor: TargetRows) -> tuple[Array, Array, Array, Array | None]:
    """The kernels among the target rows, each scaled to vary by 1 there; those scales; the guess; the bands."""
    bands = None if anchor.source is None else anchor.source.basis(anchor.rows[:, :-1]) @ anchor.source.bands
    kernels, shares = (
        jnp.stack(anchor._replace(bands=bands).kernels(anchor.rows)),
        anchor.present / anchor.present.sum(),
    )
    kernels = (kernels + kernels.swapaxes(1, 2)) / 2
    sizes = (jnp.diagonal(kernels, axis1=1, axis2=2) * shares).sum(axis=1)
    variances = sizes - (kernels * shares * shares[:, None]).sum(axis=(1, 2))
    units = 1 / jnp.where(variances > 1e-5 * sizes + 1e-9, variances, jnp.inf)
    return (
        kernels * units[:, None, None],
        units,
        anchor.scaled(anchor.rows[:, -1:], anchor.rows[:, -1:])[0][:, 0],
        bands,
    )
