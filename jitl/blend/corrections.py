"""Fits small Gaussian processes on the target's rows, averaged over priors that no label has seen."""

from functools import cache

import numpy as np
from scipy.special import gammaincinv
from scipy.stats import qmc

from jitl.blend.constants import Constants
from jitl.blend.nesting import Nesting
from jitl.core import Priors, average_processes
from jitl.core.correction import N_KERNELS, Correction, SourcePosterior, TargetRows, unit_kernels
from jitl.runtime.hardware import program_jit
from jitl.runtime.jobs import Job
from jitl.runtime.padding import listed, pad, padded_rows
from jitl.runtime.streaming import Stream

_average_processes, _unit_kernels = program_jit("at_once")(average_processes), program_jit()(unit_kernels)


@cache
def _draws(count: int, constants: Constants) -> tuple[np.ndarray, np.ndarray]:
    """Each prior's amplitudes, and whether it keeps the source's offset."""
    uniform = qmc.Sobol(N_KERNELS + 2, rng=0).random(count)
    shares, (least, most) = gammaincinv(constants.concentration, uniform[:, 2:]), constants.signal_to_noise
    amplitudes = shares / shares.sum(axis=1, keepdims=True) * least * (most / least) ** uniform[:, :1]
    return amplitudes, uniform[:, 1] < constants.offset_share


def fit_correction(
    rows: np.ndarray,
    y: np.ndarray,
    source: SourcePosterior | None,
    nesting: Nesting,
    stream: Stream,
    constants: Constants,
) -> Job[tuple[Correction, float, np.ndarray, np.ndarray]]:
    """The fit to all target rows, and the multiple of the guess that it adds to.

    Also each mask's predictions (sets, M) at the rows that it leaves out, and its log evidence.
    """
    padded, xp, left_out = padded_rows(rows).astype(stream.dtype), stream.xp, listed(~nesting.masks)
    anchor = TargetRows(padded, pad(np.ones(len(y), stream.dtype), len(padded)), source)
    kernels, units, guess, bands = _unit_kernels(anchor)
    amplitudes, keeps_offset = _draws(constants.n_priors >> (len(y) > constants.many_rows), constants)
    noise = xp.exp(xp.outer(np.resize(constants.noise_slopes, len(amplitudes)), stream.batcher.kept(guess).clip(-2, 2)))
    slopes = (np.arange(len(amplitudes)) % constants.unscaled_period > 0) | keeps_offset
    offset_precision = constants.offset_precision * keeps_offset * (source is not None)
    fields = amplitudes, offset_precision, noise, np.outer(slopes, padded[:, -1])
    priors = Priors._make(field.astype(stream.dtype) for field in fields)
    at_once = stream.steps_at_once(len(amplitudes), 6 * len(padded) ** 2 + 3 * left_out.size * left_out.shape[1])
    labels = pad(y, len(padded)).astype(stream.dtype)
    fitted = _average_processes(kernels, priors, labels, anchor.present, left_out.astype(np.int32), at_once)
    fitted, units, bands = yield fitted, units, bands
    predictions, (mask, place) = np.tile(y, (len(left_out), 1)), np.nonzero(left_out >= 0)
    predictions[mask, left_out[mask, place]] -= fitted.residuals[mask, place]
    # Only free offsets count here: sharing the mean label says nothing for the rest of a source.
    evidence = np.logaddexp.reduce(fitted.log_evidence[~keeps_offset], axis=0)
    correction = Correction(anchor._replace(bands=bands), fitted.coefficients * units[:, None], fitted.offset)
    return correction, float(fitted.shares @ slopes), predictions, evidence
