"""Small Gaussian processes on the target's rows: alone, or as a correction to a source model's predictions."""

from functools import cache, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import gammaincinv
from scipy.stats import qmc

from jitl.blend.nesting import Nesting
from jitl.blend.process import LearntBasis
from jitl.core import Priors, average_processes, squared_distances
from jitl.runtime.hardware import bulk_jit, program_jit
from jitl.runtime.padding import Leaf, listed, pad, padded_rows

_KERNELS = 8
_SIGNAL_TO_NOISE = (0.03, 1000)
# Below 1, most of a prior's signal goes to a few of the kernels.
_CONCENTRATION = 0.4
# Each prior costs a factorisation, and many rows leave few of them plausible anyway.
_PRIORS, _FEWER_PRIORS, _MANY_ROWS = 128, 64, 384
# How fast the noise's log variance may grow with the standardised guess.
_NOISE_SLOPES = (0, 0.5, 0, 1, 0, -0.5, 0.5, 1)
_average_processes = program_jit()(average_processes)


class Uncertainty(NamedTuple):
    """What a source process knows beyond its mean."""

    basis: LearntBasis
    explained: Leaf  # (B, M): its posterior covariance with the target rows is the kernel, less basis · explained
    bands: Leaf  # (B, k): its fits to bumps on the label, which sketch the label's distribution at a row


class Anchor(NamedTuple):
    """The padded target rows: features, then the source model's guess at the label."""

    rows: Leaf
    present: Leaf
    source: Uncertainty | None
    bands: Leaf = None  # the source's, at these rows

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
    anchor: Anchor
    coefficients: Leaf  # (C, M)
    offset: Leaf


@bulk_jit()
def corrected(rows: Array, correction: Correction) -> Array:
    terms = map(jnp.multiply, correction.anchor.kernels(rows), correction.coefficients)
    return reduce(jnp.add, terms).sum(axis=1) + correction.offset


@program_jit()
def _unit_kernels(anchor: Anchor) -> tuple[Array, Array, Array, Array | None]:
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


@cache
def _draws(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Amplitudes that no label has seen, and which of them keep the source's offset."""
    uniform = qmc.Sobol(_KERNELS + 2, rng=0).random(count)
    shares, (least, most) = gammaincinv(_CONCENTRATION, uniform[:, 2:]), _SIGNAL_TO_NOISE
    return shares / shares.sum(axis=1, keepdims=True) * least * (most / least) ** uniform[:, :1], uniform[:, 1] < 0.25


def fit_correction(
    rows: np.ndarray, y: np.ndarray, source: Uncertainty | None, nesting: Nesting, dtype: np.dtype
) -> tuple[Correction, float, np.ndarray, np.ndarray]:
    """The fit to all target rows, and the multiple of the guess that it adds to.

    Also each mask's predictions (sets, M) at the rows that it leaves out, and its log evidence.
    """
    padded = padded_rows(rows).astype(dtype)
    anchor = Anchor(padded, pad(np.ones(len(y), dtype), len(padded)), source)
    kernels, units, guess, bands = _unit_kernels(anchor)
    amplitudes, keeps_offset = _draws(_PRIORS if len(y) <= _MANY_ROWS else _FEWER_PRIORS)
    noise = np.exp(np.outer(np.resize(_NOISE_SLOPES, len(amplitudes)), np.clip(guess, -2, 2)))
    # Most priors expect the guess as it is. The others suit a source in other units.
    slopes = (np.arange(len(amplitudes)) % 7 > 0) | keeps_offset
    fields = amplitudes, 20 * keeps_offset * (source is not None), noise, np.outer(slopes, padded[:, -1])
    priors = Priors(*(jnp.asarray(field, dtype) for field in fields))
    left_out = listed(~nesting.masks)
    labels = jnp.asarray(pad(y, len(padded)), dtype)
    fitted = jax.device_get(
        _average_processes(kernels, priors, labels, anchor.present, jnp.asarray(left_out, np.int32))
    )
    predictions, (mask, place) = np.tile(y, (len(left_out), 1)), np.nonzero(left_out >= 0)
    predictions[mask, left_out[mask, place]] -= fitted.residuals[mask, place]
    # Only free offsets count here: sharing the mean label says nothing for the rest of a source.
    evidence = np.logaddexp.reduce(fitted.log_evidence[~keeps_offset], axis=0)
    correction = Correction(
        anchor._replace(bands=jax.device_get(bands)), fitted.coefficients * np.asarray(units)[:, None], fitted.offset
    )
    return correction, float(fitted.shares @ slopes), predictions, evidence
