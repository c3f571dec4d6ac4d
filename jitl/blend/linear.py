"""Linear models, for where a learnt kernel fails: collinear tables such as spectra, and weak signals.

A spectrum's label often hides in directions that hold a millionth of the variance, far below what a learnt kernel
resolves. A weak signal cannot pay for a length scale on each feature.
"""

import numpy as np

from jitl.blend.constants import Constants
from jitl.core import LearntKernel
from jitl.core.learnt_kernel import Covariance
from jitl.data.domain import sampled_rows

# As a log variance: leaves a term out of a learnt kernel.
_ABSENT = -60.0
_RATIOS = 45
# Of the sample that a linear model is judged on, unless the kernel's sample is larger.
_MOST_CELLS = 2**16


def is_collinear(domains: list[np.ndarray], constants: Constants) -> bool:
    """Whether a few directions hold most of the standardised columns' variance within the domains."""
    if domains[0].shape[1] < constants.wide_columns:
        return False
    samples = [X[sampled_rows(len(X), constants.kernel_rows // 4)] for X in domains if len(X)]
    rows = np.vstack([X - X.mean(axis=0) for X in samples])
    rows = rows[:, np.ptp(rows, axis=0) > 0]
    rows = rows / np.abs(rows).max(axis=0)
    rows /= np.linalg.norm(rows, axis=0)
    gram = rows.T @ rows if rows.shape[1] < len(rows) else rows @ rows.T
    # The participation ratio counts the directions.
    return bool(np.trace(gram) ** 2 < constants.collinear_share * len(gram) * (gram**2).sum())


def linear_ratios(least: float, most: float, count: int, n_rows: int, dtype: np.dtype) -> np.ndarray:
    """Ratios of signal to noise, up to the largest at which so many rows can be factorised."""
    return np.geomspace(least, np.clip(0.01 / (np.finfo(dtype).eps * n_rows), least, most), count)


def linear_covariance(
    Z: np.ndarray, z: np.ndarray, units: np.ndarray, dtype: np.dtype, constants: Constants
) -> tuple[Covariance, float]:
    """The likeliest linear kernel, and its gain in log-likelihood over white noise.

    Its columns are either standardised, as Z's are, or on one common scale, from which they differ by `units`.
    """
    ratios = linear_ratios(*constants.linear_signal_to_noise, _RATIOS, len(z), dtype)
    rows = sampled_rows(len(z), max(constants.kernel_rows, _MOST_CELLS // Z.shape[1]))
    origin, labels, fits = Z[rows].mean(axis=0), z[rows] - z[rows].mean(), []
    for scale in (units / units.max(), 1.0 * (units > 0)):
        scale = scale / (np.sqrt(((Z[rows] - origin) * scale).var(axis=0).sum()) or 1)
        directions, sizes, _ = np.linalg.svd((Z[rows] - origin) * scale, full_matrices=False)
        shares, stretches = (labels @ directions) ** 2 / (labels @ labels or 1), 1 + np.outer(ratios, sizes**2)
        misfits = (shares / stretches).sum(axis=1) + max(1e-15, 1 - shares.sum())
        gains = -((len(rows) - 1) * np.log(misfits) + np.log(stretches).sum(axis=1)) / 2
        fits.append((float(gains.max()), ratios[gains.argmax()], scale))
    gain, ratio, scale = max(fits, key=lambda fit: fit[0])
    # Only the ratio matters to a mean, so the noise is 1.
    fields = np.zeros(len(scale)), np.full(len(scale), np.log(ratio) / 2), np.array([_ABSENT, _ABSENT, 0])
    kernel = LearntKernel._make(field.astype(dtype) for field in fields)
    return Covariance(kernel, origin.astype(dtype), scale.astype(dtype)), gain
