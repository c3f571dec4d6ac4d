"""Finds values that cannot be measurements, such as a -9999 that marks a gap."""

import warnings
from typing import NamedTuple

import numpy as np

from jitl.estimators.encoding import Encoding
from jitl.search.centres import sampled_rows

_SAMPLE, _FEWEST_ROWS = 8192, 5
# In multiples of the distance between the 5% and the 95% quantile: about 100 and 25 standard deviations.
FEATURE_REACH, LABEL_REACH = 30, 8
# In a tail of real labels, none is more than so many times as far from the median as the one before.
_WIDEST_STEP = 10
# These often mark gaps, in any number. They do not shape a fence, unless little else is there.
_MARKERS = np.outer([-1, 1], 10.0 ** np.arange(3, 10) - 1)


class Fences(NamedTuple):
    """One entry a column."""

    low: np.ndarray
    high: np.ndarray
    median: np.ndarray

    @classmethod
    def of(cls, domains: list[np.ndarray], reach: float) -> "Fences":
        """A value is stray if it is for every domain (rows, columns). A long tail moves its own fence further out."""
        lows, medians, highs, spans = np.array([_fences(rows, reach) for rows in domains if len(rows)]).swapaxes(0, 1)
        judged = (spans > 0).any(axis=0)
        return cls(np.where(judged, lows.min(0), -np.inf), np.where(judged, highs.max(0), np.inf), medians[-1])

    def strays(self, values: np.ndarray) -> np.ndarray:
        return (values < self.low) | (values > self.high)

    def mended(self, argument: str, X: np.ndarray, encoding: Encoding) -> np.ndarray:
        """Encoded rows with a gap in place of each stray value, of which the user is told."""
        strays = self.strays(X)
        if not strays.any():
            return X
        warn_of_strays(argument, X[strays], "They are treated as gaps")
        rows = np.where(strays, self.median, X)
        encoding.mark(rows, strays)
        return rows


def detached_labels(y: np.ndarray) -> np.ndarray:
    """The stray labels, less any that others lead up to: those are the tail of some rare events."""
    fences = Fences.of([y[:, None]], LABEL_REACH)
    strays, reached = fences.strays(y), np.zeros(len(y), bool)
    for distances in (y - fences.median, fences.median - y) if strays.any() else ():
        rungs = np.unique(distances[(distances > 0) & strays & ~is_marker(y)])
        rungs = np.r_[distances[~strays].max(), rungs]
        last = np.r_[rungs[1:] > _WIDEST_STEP * rungs[:-1], True].argmax()
        reached |= (distances > 0) & (distances <= rungs[last])
    return strays & (is_marker(y) | ~reached)


def is_marker(values: np.ndarray) -> np.ndarray:
    return np.isin(values, _MARKERS)


def _fences(values: np.ndarray, reach: float) -> tuple[np.ndarray, ...]:
    values = values[sampled_rows(len(values), _SAMPLE)]
    marked = is_marker(values)
    marked &= (~marked).sum(axis=0) >= _FEWEST_ROWS
    values, counts = np.sort(np.where(marked, np.inf, values), axis=0), (~marked).sum(axis=0)
    trimmed = np.maximum(counts // 20, counts >= _FEWEST_ROWS)
    low, median, high = np.take_along_axis(values, np.array([trimmed, counts // 2, counts - 1 - trimmed]), axis=0)
    below, above, span = median - low, high - median, high - low
    with np.errstate(divide="ignore", invalid="ignore"):
        down, up = (reach * span * np.fmax(1, ratio) for ratio in (below / above, above / below))
    return low - down, median, high + up, span * (len(values) >= _FEWEST_ROWS)


def warn_of_strays(argument: str, values: np.ndarray, consequence: str) -> None:
    message = f"{argument}: {len(values)} value(s), such as {values[0]:g}, lie far outside all others. {consequence}."
    warnings.warn(message, stacklevel=5)
