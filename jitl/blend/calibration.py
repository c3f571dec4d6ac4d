"""Turns a blend's mean and deviation at a row into a distribution that its held-out residuals bear out.

A residual is a scale times a draw from one shape. The scale's logarithm is linear in three cues: the log of the
members' deviation, the log of the source's noise, and the standardised prediction.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

from jitl.blend.constants import Constants

# In standard deviations of the labels: a prediction further out says no more about the noise.
_FARTHEST_LEVEL = 3
# In mean absolute residuals: a row that is predicted exactly must not drive its scale to 0.
_LEAST_SIZE = 0.02
_NEWTON_STEPS = 25
_TINY = np.finfo(float).tiny


def label_range(y_source: np.ndarray, y: np.ndarray, constants: Constants) -> tuple[float, float]:
    """The bounds that both domains' labels keep to: 0, 1 as well for shares, or an extreme at which they pile up."""
    labels, bounds = np.r_[y_source, y], [-np.inf, np.inf]
    if len(labels) < constants.rows_to_bound or not np.ptp(labels):
        return bounds[0], bounds[1]
    if labels.min() >= 0:
        bounds = [0, 1 if 0.5 < labels.max() <= 1 else np.inf]
    elif labels.max() <= 0:
        bounds[1] = 0
    for side, extreme in enumerate((labels.min(), labels.max())):
        # Both domains must show it, as one's labels may be offset from the other's.
        seen = all(extreme in own for own in (y_source, y) if len(own))
        if seen and (labels == extreme).sum() >= constants.piled_share * max(len(labels), 100):
            bounds[side] = extreme
    return float(bounds[0]), float(bounds[1])


class Scale(NamedTuple):
    """The size of a residual at a row."""

    centres: np.ndarray  # (3,): of the cues at the held-out rows
    least: np.ndarray  # (3,): of the centred cues there
    powers: np.ndarray  # (3,)
    label_unit: float
    size: float

    def __call__(self, predictions: np.ndarray, noise: np.ndarray) -> np.ndarray:
        cues = np.maximum(_cues(predictions, noise, self.label_unit) - self.centres, self.least)
        cues[:, 2] = cues[:, 2].clip(max=_FARTHEST_LEVEL)
        return self.size * np.exp(cues @ self.powers)


def _cues(predictions: np.ndarray, noise: np.ndarray, label_unit: float) -> np.ndarray:
    means, deviations = predictions.T / label_unit
    return np.c_[np.log(deviations + 1e-9), np.log(noise + _TINY), means]


def _fitted_scale(
    predictions: np.ndarray, noise: np.ndarray, y: np.ndarray, constants: Constants
) -> tuple[Scale, np.ndarray]:
    """The likeliest for Laplace residuals, given a prior on the powers. Also each row's scale without that row."""
    sizes, unit = np.abs(y - predictions[:, 0]), float(np.hypot.reduce(y - y.mean()) / np.sqrt(len(y)))
    size, cues = float(sizes.mean()) or _TINY, _cues(predictions, noise, unit := unit or float(sizes.max()) or 1)
    centres, sizes = cues.mean(axis=0), sizes / size + _LEAST_SIZE
    cues = np.c_[np.ones(len(y)), (cues - centres).clip(max=[np.inf, np.inf, _FARTHEST_LEVEL])]
    prior, precision = np.r_[0, constants.cue_powers], np.diag(np.r_[1e-6, np.power(constants.cue_doubts, -2.0)])
    powers = prior
    for _ in range(_NEWTON_STEPS):
        ratios = sizes * np.exp(-cues @ powers)
        # The floor on the curvature keeps a step from overshooting.
        curvature = (cues.T * ratios.clip(min=0.5)) @ cues + precision
        powers = powers - np.linalg.solve(curvature, (1 - ratios) @ cues + precision @ (powers - prior))
    # One Newton step takes a row's own residual out of its scale.
    leverages = (cues * np.linalg.solve((cues.T * ratios) @ cues + precision, cues.T).T).sum(axis=1)
    without = (leverages * (1 - ratios) / (1 - leverages * ratios).clip(min=0.3)).clip(-1, 1)
    scale = Scale(centres, cues[:, 1:].min(axis=0), powers[1:], unit, size * float(np.exp(powers[0])) or _TINY)
    return scale, scale(predictions, noise) * np.exp(without)


class Calibration(NamedTuple):
    """Each method takes the blend's means and deviations (rows, 2), and the source's noise at those rows."""

    residuals: np.ndarray  # held out, each over its scale
    n_scored: int  # repeated splits score a row several times, which makes it no more informative
    scale: Scale | None = None
    skew: float = 0  # how far the residuals' asymmetry is believed, from 0 to 1
    borrowed: float = 0  # how much of the source's noise is added, for events that the target has yet to show
    drift: float = 0  # the standard deviation of a change in the labels' level

    @classmethod
    def of(
        cls, predictions: np.ndarray, noise: np.ndarray, y: np.ndarray, n_scored: int, constants: Constants
    ) -> Calibration:
        scale, scales = _fitted_scale(predictions, noise, y, constants)
        skew = n_scored / (n_scored + constants.rows_to_skew)
        return cls((y - predictions[:, 0]) / scales, n_scored, scale, skew)

    def deviations(self, predictions: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return np.hypot(self._scales(predictions, noise) * _root_mean_square(self.residuals), self._unseen(noise))

    def quantiles(self, predictions: np.ndarray, noise: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """(rows, levels). Each side of the residuals' median is stretched by its own mean, and both share one shape."""
        median = self.skew * np.median(self.residuals)
        excess, scales = self.residuals - median, self._scales(predictions, noise)
        sides = np.array([(-excess).clip(min=0).sum(), excess.clip(min=0).sum()]) + np.abs(excess).mean() + _TINY
        below, above = (sides / sides.mean()) ** self.skew
        scores = np.sort(np.abs(excess) / np.where(excess > 0, above, below))
        confidences, signs = np.abs(2 * levels - 1), np.sign(levels - 0.5)
        reach = np.where(signs > 0, above, below) * [_conformal(scores, self.n_scored, c) for c in confidences]
        reach = np.hypot(np.outer(scales, reach), np.outer(self._unseen(noise), stats.norm.ppf(levels)))
        return (predictions[:, 0] + scales * median)[:, None] + signs * reach

    def _scales(self, predictions: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return np.ones(len(noise)) if self.scale is None else self.scale(predictions, noise)

    def _unseen(self, noise: np.ndarray) -> np.ndarray:
        """The deviation that no held-out residual shows. The noise is a mean absolute error."""
        return np.hypot(self.borrowed * np.sqrt(np.pi / 2) * noise, self.drift)


def _root_mean_square(values: np.ndarray) -> float:
    return np.hypot.reduce(np.abs(values)) / np.sqrt(len(values))


def _conformal(scores: np.ndarray, count: int, confidence: float) -> float:
    """The conformal quantile of sorted scores. With too few for that: the largest, or Student's t bound if larger."""
    rank = int(np.ceil(np.ceil((count + 1) * confidence - 1e-9) * len(scores) / count))
    if rank <= len(scores):
        return scores[rank - 1] if rank else 0
    return max(scores[-1], stats.t.ppf((1 + confidence) / 2, count) * _root_mean_square(scores))
