"""Small Gaussian processes on the target's rows: alone, or correcting a source model's predictions."""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jitl.core.averaging import Averaged, Priors, average_processes
from jitl.core.kernel_algebra import EXPONENTIAL, GAUSSIAN, LINEAR, Kernel
from jitl.core.learnt_kernel import LearntBasis
from jitl.core.linalg import cholesky, in_groups

N_KERNELS = 8
# The place of what a source leaves unexplained, which is known only against the target's rows.
_UNEXPLAINED = 3
# The prior variance of a constant term, over that of everything else.
_LOOSE_OFFSET = 10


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

    def scaled(self, values: Array, at_rows: Array) -> Array:
        """In the units in which the target rows have mean 0 and a total variance of 1."""
        shares = self.present[:, None] / self.present.sum()
        mean = (shares * at_rows).sum(axis=0)
        variance, size = (shares * (at_rows - mean) ** 2).sum(), (shares * at_rows**2).sum()
        return (values - mean) * jnp.where(variance > 1e-9 * (1 + size), variance, jnp.inf) ** -0.5

    def inputs(self, rows: Array, bands: Array | None) -> Array:
        """What `kernels` read: the features, then those rescaled, and with a source the bands and the guess.

        They are rescaled by the source's length scales or, without a source, each by its own spread.
        """
        X, X_target = rows[:, :-1], self.rows[:, :-1]
        if self.source is None:
            each = jax.vmap(self.scaled, 1, 1)(X[:, :, None], X_target[:, :, None])[:, :, 0]
            return jnp.hstack([self.scaled(X, X_target), each])
        covariance = self.source.basis.covariance
        relevance = jnp.exp(covariance.kernel.relevance) * covariance.scale
        blocks = (X, X_target), (X * relevance, X_target * relevance), (bands, self.bands)
        return jnp.hstack([self.scaled(*block) for block in (*blocks, (rows[:, -1:], self.rows[:, -1:]))])

    def kernels(self) -> list[Kernel]:
        width = self.rows.shape[1] - 1
        features, rescaled, bands, guess = slice(width), slice(width, 2 * width), slice(2 * width, -1), slice(-1, None)
        shared = [kernel.on(features) for kernel in (LINEAR, EXPONENTIAL.stretched(2))]
        if self.source is None:
            joint = [*map(GAUSSIAN.stretched, (0.4, 1, 3)), EXPONENTIAL.stretched(0.7)]
            additive = EXPONENTIAL.stretched(3).additive(), GAUSSIAN.stretched(2).additive()
            return [*shared, *(kernel.on(features) for kernel in joint), *(kernel.on(rescaled) for kernel in additive)]
        on_guess = (kernel.on(guess) for kernel in (LINEAR, GAUSSIAN.stretched(2**0.5), EXPONENTIAL.stretched(2)))
        # A label that is any smooth function of the source's has a mean that is linear in the bands.
        return [*shared, GAUSSIAN.on(rescaled), LINEAR.on(bands), *on_guess]

    def matrices(self, rows: Array) -> tuple[list[Array], Array]:
        """The C kernels (n, M) between some rows and the target's, and those rows' inputs."""
        bands, unexplained = None, []
        if self.source is not None:
            basis, X, count = self.source.basis, rows[:, :-1], len(self.rows)
            fits = basis(X) @ jnp.hstack([self.source.explained, self.source.bands])
            bands, unexplained = fits[:, count:], [basis.covariance(X, self.rows[:, :-1]) - fits[:, :count]]
        new, old = self.inputs(rows, bands), self.inputs(self.rows, self.bands)
        found = [kernel(new, old) for kernel in self.kernels()]
        return [*found[:_UNEXPLAINED], *unexplained, *found[_UNEXPLAINED:]], new


class Correction(NamedTuple):
    anchor: TargetRows
    coefficients: Any  # (C, M)
    offset: Any
    variances: Any = None  # (C + 1,): of each kernel and of the noise, in the one process that stands for the average


def corrected(rows: Array, correction: Correction) -> Array:
    terms = map(jnp.multiply, correction.anchor.matrices(rows)[0], correction.coefficients, strict=True)
    return reduce(jnp.add, terms).sum(axis=1) + correction.offset


def corrected_deviation(rows: Array, correction: Correction) -> Array:
    """The standard deviation of a new label at each row."""
    anchor, variances = correction.anchor, correction.variances
    new, old = anchor.matrices(rows)[1], anchor.inputs(anchor.rows, anchor.bands)
    amplitudes = variances[:-1] if anchor.source is None else jnp.delete(variances[:-1], _UNEXPLAINED)
    kernel = reduce(Kernel.__add__, map(Kernel.__mul__, anchor.kernels(), amplitudes, strict=True))
    return _deviations(kernel(old, old), kernel(old, new), kernel.diagonal(new), variances[-1], anchor.present)


def _deviations(K: Array, cross: Array, diagonal: Array, noise: Array, trained: Array) -> Array:
    """Of new labels, given the labels where `trained` (M,) is 1. K is (M, M), `cross` (M, n) and `diagonal` (n,)."""
    offset = _LOOSE_OFFSET * (noise + (jnp.diag(K) * trained).sum() / trained.sum())
    root = cholesky((K + offset) * trained[None] * trained[:, None], jnp.where(trained > 0, noise, 1))
    explained = (solve_triangular(root, (cross + offset) * trained[:, None], lower=True) ** 2).sum(axis=0)
    return jnp.sqrt(noise + jnp.nan_to_num(diagonal + offset - explained).clip(min=0))


class UnitKernels(NamedTuple):
    """The kernels among the target rows, each scaled to vary by 1 there."""

    matrices: Array  # (C, M, M)
    units: Array  # (C,): what each was multiplied by
    is_noise: Array  # (C,): 1 for a kernel that counts as noise in a label's deviation, as its diagonal is not kept


def unit_kernels(anchor: TargetRows) -> tuple[UnitKernels, Array | None]:
    """Also the bands at the target rows."""
    bands = None if anchor.source is None else anchor.source.basis(anchor.rows[:, :-1]) @ anchor.source.bands
    kernels, shares = jnp.stack(anchor._replace(bands=bands).matrices(anchor.rows)[0]), anchor.present
    kernels, shares = (kernels + kernels.swapaxes(1, 2)) / 2, shares / shares.sum()
    sizes = (jnp.diagonal(kernels, axis1=1, axis2=2) * shares).sum(axis=1)
    variances = sizes - (kernels * shares * shares[:, None]).sum(axis=(1, 2))
    units = 1 / jnp.where(variances > 1e-5 * sizes + 1e-9, variances, jnp.inf)
    is_noise = jnp.zeros_like(units).at[_UNEXPLAINED].set(anchor.source is not None)
    return UnitKernels(kernels * units[:, None, None], units, is_noise), bands


def average_corrections(
    members: tuple[UnitKernels, Priors, Array], present: Array, left_out: Array, at_once: int = 1
) -> tuple[Averaged, Array]:
    """`average_processes` for several members at once. Each has its kernels, priors and labels along the first axis.

    The coefficients and variances are for the kernels as they come. Also returns the deviations (members, sets, E) of
    the labels that are left out.
    """

    def fit(member: tuple[UnitKernels, Priors, Array]) -> tuple[Averaged, Array]:
        (kernels, units, is_noise), priors, y = member
        fitted = average_processes(kernels, priors, y, present, left_out, at_once)
        amplitudes = fitted.variances[:, :-1] * (1 - is_noise[None])
        noise = fitted.variances[:, -1] + fitted.variances[:, :-1] @ (is_noise * (units > 0))

        def held_out(lane: tuple[Array, Array, Array]) -> Array:
            K, rows = jnp.tensordot(lane[0], kernels, 1), lane[2]
            trained = present * (jnp.arange(len(y))[:, None] != rows[None]).all(axis=1)
            return _deviations(K, K[:, rows], jnp.diag(K)[rows], lane[1], trained)

        variances, coefficients = jnp.c_[amplitudes * units[None], noise], fitted.coefficients * units[:, None]
        deviations = in_groups(held_out, (amplitudes, noise, left_out), len(noise) if at_once >= len(noise) else 1)
        return fitted._replace(coefficients=coefficients, variances=variances), deviations

    return in_groups(fit, members, len(members[2]))
