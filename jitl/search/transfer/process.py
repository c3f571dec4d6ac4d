"""A Gaussian process with a learnt kernel, on any number of rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jitl.core import LearntKernel, learn_kernel, nystrom_dual, nystrom_features, nystrom_whitening, regress_on_source
from jitl.core.precision import precise_jit
from jitl.search.centres import choose_centres, sample_size, sampled_rows
from jitl.search.scores import chunks_of
from jitl.search.streaming import Stream, low_rank_numbers
from jitl.search.task import Leaf, pad, padded_rows, padded_size

_STEPS, _BATCH_ROWS = 30, 640
# Sets of weights that share one pass over the rows.
_LANES = 4


class LearntBasis(NamedTuple):
    kernel: LearntKernel
    centres: Leaf

    def __call__(self, X: Array) -> Array:
        return self.kernel(X, self.centres)


def learnt(stream: Stream, X: np.ndarray, y: np.ndarray) -> tuple[LearntKernel, float]:
    """`learn_kernel`, on a new sample of the rows at each step."""
    count, size = min(len(y), _BATCH_ROWS), padded_size(min(len(y), _BATCH_ROWS))
    rows = np.array([np.resize(sampled_rows(len(y), count, step), size) for step in range(_STEPS)])
    arrays = (X[rows], y[rows], pad(np.ones(count), size))
    kernel, gain = jax.device_get(learn_kernel(*(array.astype(stream.dtype) for array in arrays)))
    return kernel, float(gain)


@precise_jit()
def _exact(basis: LearntBasis, y: Array, weights: Array, probes: Array) -> Array:
    rows = jnp.vstack([basis.centres, probes])
    K, y = basis.kernel(rows, rows), jnp.pad(y, (0, len(probes)))
    return lax.map(lambda lane: regress_on_source(K, y, lane, basis.kernel.noise), weights)


@precise_jit()
def _whitening(basis: LearntBasis, present: Array) -> Array:
    return nystrom_whitening(basis(basis.centres), present)


@precise_jit()
def _low_rank(basis: LearntBasis, whitening: Array, moments: Array, probes: Array) -> Array:
    gram = moments[:-1, :-1]
    right = moments[:-1, -1:]
    if len(probes):
        right = jnp.hstack([gram @ nystrom_features(basis(probes), whitening), right])
    return nystrom_dual(gram, right, whitening, basis.kernel.noise)


def check_memory(stream: Stream, n_rows: int, n_features: int, n_centres: int | None) -> None:
    """Refuse a process that cannot fit."""
    size = padded_size(min(n_rows, n_centres or n_rows))
    needed = 5 * size**2 if n_centres is None else low_rank_numbers(n_rows, 2 * n_features, size) + 4 * _LANES * size**2
    remedy = "give n_centers a smaller number, or use a sample of the rows"
    stream.hardware.spare_numbers(needed, stream.dtype, f"{n_rows:,} rows with {size:,} centres", remedy)


def regress(
    stream: Stream,
    kernel: LearntKernel,
    rows: tuple[np.ndarray, np.ndarray],
    weights: np.ndarray,
    probes: np.ndarray,
    n_centres: int | None,
) -> tuple[LearntBasis, np.ndarray]:
    """For each of the weights (L, n), the coefficients (L, B, Q + 1) of the fit to each probe's kernel, then to y.

    The last gives the posterior mean, and the others what the rows explain of the covariance with the Q probes.
    """
    (X, y), dtype = rows, stream.dtype
    probes = probes.astype(dtype)
    if n_centres is None:
        basis = LearntBasis(kernel, padded_rows(X).astype(dtype))
        padding = ((0, 0), (0, len(basis.centres) - len(y)))
        labels, weights = (np.pad(values, padding).astype(dtype) for values in (y[None], weights))
        return basis, np.array(_exact(basis, labels[0], weights, probes))
    candidates = X[sampled_rows(len(y), sample_size(n_centres))]
    centres = candidates[choose_centres(candidates * np.exp(kernel.relevance), n_centres)]
    basis = LearntBasis(kernel, padded_rows(centres).astype(dtype))
    whitening = np.array(_whitening(basis, pad(np.ones(len(centres), dtype), len(basis.centres))))
    moments = (
        lane for lanes in chunks_of(weights, _LANES) for lane in stream.moments(basis, whitening, X, y[:, None], lanes)
    )
    return basis, np.array([_low_rank(basis, whitening, lane.astype(dtype), probes) for lane in moments])
