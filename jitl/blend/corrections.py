"""Fits small Gaussian processes on the target's rows, averaged over priors that no label has seen."""

from collections.abc import Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from scipy.special import gammaincinv
from scipy.stats import qmc

from jitl.blend.constants import Constants
from jitl.blend.linear import linear_ratios
from jitl.blend.nesting import Nesting
from jitl.core import Averaged, Priors
from jitl.core.correction import N_KERNELS, Correction, SourcePosterior, TargetRows, average_corrections, unit_kernels
from jitl.core.precision import precise_jit
from jitl.runtime.jobs import Job
from jitl.runtime.padding import listed, pad, padded_rows, padded_size
from jitl.runtime.streaming import Stream

_average_corrections: Any = precise_jit("at_once")(average_corrections)
_unit_kernels = precise_jit()(unit_kernels)


@cache
def _draws(count: int, constants: Constants) -> tuple[np.ndarray, np.ndarray]:
    """Each prior's amplitudes, and whether it keeps the source's offset."""
    uniform = qmc.Sobol(N_KERNELS + 2, rng=0).random(count)
    shares, (least, most) = gammaincinv(constants.concentration, uniform[:, 2:]), constants.signal_to_noise
    amplitudes = shares / shares.sum(axis=1, keepdims=True) * least * (most / least) ** uniform[:, :1]
    return amplitudes, uniform[:, 1] < constants.offset_share


def _with_linear(amplitudes: np.ndarray, n_rows: int, dtype: np.dtype, constants: Constants) -> np.ndarray:
    """A quarter of the priors give way to the linear kernel alone, which is the first."""
    ratios = linear_ratios(1, constants.linear_signal_to_noise[1], len(amplitudes) // 4, n_rows, dtype)
    return np.r_[amplitudes[: -len(ratios)], np.outer(ratios, np.eye(N_KERNELS)[0])]


def _numbers_per_prior(nesting: Nesting) -> int:
    left_out = listed(~nesting.masks)
    return 6 * padded_size(nesting.masks.shape[1]) ** 2 + 3 * left_out.size * left_out.shape[1]


def members_at_once(count: int, nesting: Nesting, stream: Stream, constants: Constants) -> int:
    """How many of `count` members to give `fit_corrections` at a time."""
    return stream.steps_at_once(max(1, count), constants.n_priors * _numbers_per_prior(nesting))


def fit_corrections(
    members: Sequence[tuple[np.ndarray, np.ndarray, SourcePosterior | None]],
    nesting: Nesting,
    stream: Stream,
    constants: Constants,
    collinear: bool,
) -> Job[list[tuple[Correction, float, np.ndarray, np.ndarray]]]:
    """For each member's rows, labels and source: the fit to all rows, and the multiple of the guess that it adds to.

    Also each mask's means and deviations (sets, M, 2) at the rows that it leaves out, and its log evidence.
    """
    count, xp, dtype, left_out = nesting.masks.shape[1], stream.xp, stream.dtype, listed(~nesting.masks)
    amplitudes, keeps_offset = _draws(constants.n_priors, constants)
    slopes = (np.arange(len(amplitudes)) % constants.unscaled_period > 0) | keeps_offset
    present, anchors, problems = pad(np.ones(count, dtype), padded_size(count)), [], []
    for rows, y, source in members:
        anchor = TargetRows(padded_rows(rows).astype(dtype), present, source)
        kernels, bands = stream.batcher.kept(_unit_kernels(anchor))
        noise = np.ones((len(amplitudes), len(present)))
        offset_precision = constants.offset_precision * keeps_offset * (source is not None)
        own = _with_linear(amplitudes, count, dtype, constants) if collinear and source is None else amplitudes
        priors = Priors._make((own, offset_precision, noise, np.outer(slopes, anchor.rows[:, -1])))
        anchors.append(anchor._replace(bands=bands))
        problems.append((kernels, priors, pad(y, len(present))))
    stacked = jax.tree.map(lambda *leaves: xp.stack([leaf.astype(dtype) for leaf in leaves]), *problems)
    at_once = stream.steps_at_once(len(amplitudes), _numbers_per_prior(nesting))
    fits, all_bands = yield (
        _average_corrections(stacked, present, left_out.astype(np.int32), at_once),
        [anchor.bands for anchor in anchors],
    )
    found = []
    for index, (anchor, bands) in enumerate(zip(anchors, all_bands, strict=True)):
        fitted, deviations = jax.tree.map(itemgetter(index), fits)
        # Only free offsets count here: sharing the mean label says nothing for the rest of a source.
        evidence = np.logaddexp.reduce(fitted.log_evidence[~keeps_offset], axis=0)
        offset, predictions = np.asarray(fitted.offset), held_out(members[index][1], left_out, fitted, deviations)
        correction = Correction(anchor._replace(bands=bands), fitted.coefficients, offset, fitted.variances[0])
        found.append((correction, float(fitted.shares @ slopes), predictions, evidence))
    return found


def held_out(y: np.ndarray, left_out: np.ndarray, fitted: Averaged, deviations: np.ndarray) -> np.ndarray:
    """Each set's means and deviations (sets, M, 2), from those at the rows that it leaves out."""
    predictions, (mask, place) = np.tile(np.c_[y, 0 * y], (len(left_out), 1, 1)), np.nonzero(left_out >= 0)
    predictions[mask, left_out[mask, place]] += np.stack([-fitted.residuals, deviations], axis=-1)[mask, place]
    return predictions
