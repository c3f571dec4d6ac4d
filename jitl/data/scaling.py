"""Puts features and labels in standard units.

The units come from the source rows, but for `_widened`. Every fold then sees the same numbers as a fit on its training
rows alone, and no held-out label reaches it.
"""

from typing import NamedTuple

import numpy as np

from jitl.data.domain import Domain

# In standard deviations. Log losses and networks have no bound, so one row beyond this could decide a whole fit.
FARTHEST = 6
# Larger tables are summarised a column at a time, which spares several copies of them.
_MOST_AT_ONCE = 2**21


def moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weighted mean and standard deviation along the first axis. What varies only by rounding has deviation 0.

    Values far outside the bulk are pulled in first, so that one stray -9999 cannot flatten a feature.
    """
    if values.ndim == 2 and values.size > _MOST_AT_ONCE:
        means, deviations = zip(*(moments(column, weights) for column in values.T), strict=True)
        return np.array(means), np.array(deviations)
    values, weights = values[weights > 0], weights[weights > 0]
    if not len(values):
        return np.zeros(values.shape[1:]), np.zeros(values.shape[1:])
    # Weighted quantiles take a full sort, which equal weights can do without.
    uneven = weights if np.ptp(weights) else None
    low, high = (sign * np.quantile(sign * values, 0.05, 0, weights=uneven, method="inverted_cdf") for sign in (1, -1))
    reach = np.where(high > low, 2 * (high - low), np.inf)
    values = values.clip(low - reach, high + reach)
    size = np.abs(values).max(axis=0)
    # Dividing by a power of two is exact, and keeps the squares in range.
    size = np.ldexp(0.5, np.frexp(size)[1])
    changes = (values - values[0]) / size
    mean = np.average(changes, axis=0, weights=weights)
    deviation = np.sqrt(np.average((changes - mean) ** 2, axis=0, weights=weights))
    return values[0] + mean * size, np.where(deviation > 4 * np.finfo(float).eps, deviation * size, 0)


def spreads(values: np.ndarray) -> np.ndarray:
    """The deviations of `moments`, but where most rows share one value, outliers are judged among the others."""
    found, middle = moments(values, np.ones(len(values)))[1], np.median(values, axis=0)
    for column in np.flatnonzero(((values == middle).mean(axis=0) > 0.8) & (found > 0)):
        distances = values[:, column] - middle[column]
        reach = 3 * np.quantile(np.abs(distances[distances != 0]), 0.95, method="lower")
        found[column] = max(found[column], reach * (distances / reach).clip(-1, 1).std())
    return found


def _widened(spread: np.ndarray, offset: np.ndarray, target: Domain) -> np.ndarray:
    """A feature that varies over three times as much in the target would swamp every distance, so its unit grows.

    It grows in coarse steps, or to half the target's reach, so that leaving out a fold seldom changes it.
    """
    target_spread = moments(target.X, target.weights)[1]
    excess: np.ndarray = np.divide(target_spread / 0.75, spread, out=np.ones_like(spread), where=spread > 0)
    doublings: np.ndarray = np.log2(excess.clip(min=1))
    stepped: np.ndarray = spread * 4 ** (doublings // 2)
    reach: np.ndarray = np.abs(target.X[target.weights > 0] - offset).max(axis=0)
    return np.where(spread > 0, stepped, (target_spread > 0) * reach / 2)


def in_units(spread: np.ndarray, units: np.ndarray) -> np.ndarray:
    """An infinite unit drops a feature that never varied, whose later values could only be arbitrary."""
    return np.where(spread > 0, np.where(np.isnan(units), spread, units), np.inf)


def standardised(values: np.ndarray, offset: np.ndarray | float, unit: np.ndarray | float) -> np.ndarray:
    """A new array, and no second one on the way."""
    scaled = values - offset
    scaled /= unit
    return scaled


def unstandardised(scaled: np.ndarray, offset: np.ndarray | float, unit: np.ndarray | float) -> np.ndarray:
    return scaled * unit + offset


class Scaling(NamedTuple):
    feature_offset: np.ndarray
    feature_unit: np.ndarray
    label_offset: float
    label_unit: float
    feature_limit: float = np.inf

    @classmethod
    def of(cls, source: Domain, target: Domain, units: np.ndarray, standardize: bool) -> Scaling:
        """`units` are the encoding's."""
        reference = source if source.weights.any() else target
        offset, spread = moments(reference.X, reference.weights)
        if not standardize:
            # The kernel cannot see an offset, and removing it saves float32 from cancellation.
            return cls(offset, np.ones_like(offset), 0.0, 1.0)
        spread = in_units(_widened(spread, offset, target), units)
        label_offset, label_spread = map(float, moments(reference.y, reference.weights))
        # No result depends on the unit when the source's labels are constant; it only has to keep numbers near 1.
        label_unit = label_spread or float(np.abs(target.y - label_offset).max()) or 1.0
        return cls(offset, spread, label_offset, label_unit)

    @classmethod
    def pooled(cls, domains: list[np.ndarray], units: np.ndarray, standardize: bool = True) -> Scaling:
        """For features alone, by the rows of all domains."""
        rows = np.vstack(domains)
        offset, spread = moments(rows, np.ones(len(rows)))
        if not standardize:
            return cls(offset, np.ones_like(spread), 0.0, 1.0)
        return cls(offset, in_units(spread, units), 0.0, 1.0, FARTHEST)

    def features(self, X: np.ndarray) -> np.ndarray:
        scaled = standardised(X, self.feature_offset, self.feature_unit)
        return scaled.clip(-self.feature_limit, self.feature_limit, out=scaled)

    def labels(self, y: np.ndarray) -> np.ndarray:
        return standardised(y, self.label_offset, self.label_unit)

    def domain(self, rows: Domain) -> Domain:
        return Domain(self.features(rows.X), self.labels(rows.y), rows.weights.copy())

    def original_labels(self, y: np.ndarray) -> np.ndarray:
        return unstandardised(y, self.label_offset, self.label_unit)
