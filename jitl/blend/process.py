"""A Gaussian process with a learnt kernel, on any number of rows."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jitl.blend.constants import Constants
from jitl.core import learn_kernel, nystrom_dual, nystrom_features, regress_on_source
from jitl.core.learnt_kernel import Covariance, LearntBasis, LearntKernel
from jitl.core.precision import precise_jit
from jitl.data.centres import sampled_centres
from jitl.data.domain import sampled_rows
from jitl.runtime.jobs import Job
from jitl.runtime.padding import Leaf, chunks_of, pad, padded_rows, padded_size
from jitl.runtime.streaming import Stream, low_rank_numbers

# Sets of weights that share one pass over the rows.
_LANES = 4


class Learnt(NamedTuple):
    covariance: Covariance
    gain: float  # in log-likelihood, from the features
    rows: np.ndarray
    residuals: np.ndarray  # leave-one-out, at those rows


def _batches(X: np.ndarray, y: np.ndarray, in_units: np.ndarray, count: int, steps: range) -> tuple[np.ndarray, ...]:
    """A new sample of `count` rows for each step, padded, then its features and labels, and the former's units."""
    rows = np.array([np.resize(sampled_rows(len(y), count, step), padded_size(count)) for step in steps])
    seen = X[np.unique(rows)]
    origin = seen.mean(axis=0)
    scale = 1 / np.where(np.ptp(seen, axis=0) > 0, np.where(in_units, 1, seen.std(axis=0)), np.inf)
    return rows, (X[rows] - origin) * scale, (y[rows] - y.mean()) / (y.std() or 1), origin, scale


def learnt(
    stream: Stream, X: np.ndarray, y: np.ndarray, in_units: np.ndarray, constants: Constants, start: LearntKernel | None
) -> Job[Learnt]:
    """`learn_kernel` on samples of the rows. Columns are standardised unless `in_units` already."""
    count, steps = min(len(y), constants.kernel_rows), constants.shared_steps[1] if start else constants.kernel_steps
    rows, features, labels, origin, scale = _batches(X, y, in_units, count, range(steps))
    arrays: tuple = features, labels, pad(np.ones(count), rows.shape[1])
    features, labels, present = (array.astype(stream.dtype) for array in arrays)
    kernel, gain, residuals = yield learn_kernel(features, labels, present, start)
    covariance = Covariance(kernel, origin.astype(stream.dtype), scale.astype(stream.dtype))
    return Learnt(covariance, float(gain), rows[-1, :count], residuals[:count] * (y.std() or 1))


def shared_kernel(
    outputs: list[tuple[np.ndarray, np.ndarray, np.ndarray]], dtype: np.dtype, constants: Constants
) -> LearntKernel:
    """One kernel, on which some outputs take steps in turn. Each has the X, y and `in_units` of `learnt`."""
    count, steps = min(constants.kernel_rows, *(len(y) for _, y, _ in outputs)), range(constants.shared_steps[0])
    batches = [_batches(*outputs[step % len(outputs)], count, range(100 + step, 101 + step))[1:3] for step in steps]
    arrays: tuple = *map(np.concatenate, zip(*batches, strict=True)), pad(np.ones(count), padded_size(count))
    return learn_kernel(*(array.astype(dtype) for array in arrays))[0]


@precise_jit()
def _exact(basis: LearntBasis, Y: Array, weights: Array, probes: Array) -> Array:
    rows = jnp.vstack([basis.centres, probes])
    K, Y = basis.covariance(rows, rows), jnp.pad(Y, ((0, len(probes)), (0, 0)))
    return lax.map(lambda lane: regress_on_source(K, Y, lane, basis.covariance.kernel.noise), weights.T)


@precise_jit()
def _low_rank(basis: LearntBasis, whitening: Array, moments: Array, probes: Array) -> Array:
    gram, right = jnp.split(moments[: len(whitening)], [len(whitening)], axis=1)
    if len(probes):
        right = jnp.hstack([gram @ nystrom_features(basis(probes), whitening), right])
    return nystrom_dual(gram, right, whitening, basis.covariance.kernel.noise)


def check_memory(stream: Stream, n_rows: int, n_features: int, n_centres: int | None) -> None:
    """Refuse a process that cannot fit."""
    size = padded_size(min(n_rows, n_centres or n_rows))
    needed, on_host = (5 * size**2, 0) if n_centres is None else low_rank_numbers(n_rows, 2 * n_features, size)
    needed += 0 if n_centres is None else 4 * _LANES * size**2
    remedy = "give n_centers a smaller number, or use a sample of the rows"
    stream.hardware.spare_numbers(needed, stream.dtype, f"{n_rows:,} rows with {size:,} centres", remedy, on_host)


def regress(
    stream: Stream,
    covariance: Covariance,
    rows: tuple[np.ndarray, np.ndarray],
    weights: np.ndarray,
    probes: np.ndarray,
    n_centres: int | None,
) -> tuple[LearntBasis, Leaf]:
    """For each of the weights (L, n), the coefficients (L, B, Q + k) that fit each probe's kernel, then to Y (n, k).

    The latter give posterior means, and the former what the rows explain of the covariance with the Q probes.
    """
    (X, Y), dtype = rows, stream.dtype
    points = jnp.asarray(probes, dtype)
    if n_centres is None:
        basis = LearntBasis(covariance, padded_rows(X).astype(dtype))
        padding = ((0, len(basis.centres) - len(Y)), (0, 0))
        labels, lanes = (jnp.asarray(np.pad(values, padding), dtype) for values in (Y, weights.T))
        return basis, stream.batcher.kept(_exact(basis, labels, lanes, points))
    centres = sampled_centres(X, n_centres, covariance.scale * np.exp(covariance.kernel.relevance))
    basis = LearntBasis(covariance, padded_rows(centres).astype(dtype))
    whitening = stream.whitening(basis, pad(np.ones(len(centres)), len(basis.centres)))
    moments = (lane for lanes in chunks_of(weights, _LANES) for lane in stream.moments(basis, whitening, X, Y, lanes))
    return basis, stream.xp.stack([_low_rank(basis, whitening, jnp.asarray(lane, dtype), points) for lane in moments])
