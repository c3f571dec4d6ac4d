"""The units in which members see the data: as it is, and with skewed columns and labels straightened by logarithms.

Features of both domains shape a view, but only the source's labels do.
"""

from typing import NamedTuple

import numpy as np

from jitl.data.domain import Domain, sampled_rows
from jitl.data.scaling import in_units, moments, spreads, standardised, unstandardised

_SKEWED, _STRAIGHT = 0.5, 0.1
_SAMPLE = 4096
_MOST_FLATTENED = 3
# In standard deviations: keeps every product in range, in float32 too.
_FARTHEST = 1e6


def _skew(values: np.ndarray) -> float:
    centred = values - values.mean()
    centred /= np.abs(centred).max()
    return float((centred**3).mean() / (centred**2).mean() ** 1.5)


class Warp(NamedTuple):
    """t = (value - origin) / knee, then sign(t) log(1 + |t|) where `bent`, then standardised. One entry a column."""

    origin: np.ndarray
    knee: np.ndarray  # negative for a long lower tail
    bent: np.ndarray
    offset: np.ndarray
    unit: np.ndarray

    @classmethod
    def of(cls, domains: list[np.ndarray], straighten: bool, units: np.ndarray | None = None) -> Warp:
        """Each domain (rows, columns) counts equally in the unit, which is infinite for a constant.

        The encoding's `units`, where it has any, stay as they are.
        """
        domains = [values[sampled_rows(len(values), _SAMPLE)] for values in domains if len(values)]
        pooled = np.vstack(domains)
        units = np.full(pooled.shape[1], np.nan) if units is None else units
        bends = [
            _bend(column) if free else (0, 1, 0)
            for column, free in zip(pooled.T, straighten & np.isnan(units), strict=True)
        ]
        origin, knee, bent = np.array(bends, float).T
        raw = cls(origin, knee, bent > 0, np.zeros(len(knee)), np.ones(len(knee)))
        domains = [raw._bent(rows) for rows in domains]
        offset, own = moments(domains[-1], np.ones(len(domains[-1])))[0], np.array([spreads(rows) for rows in domains])
        unit = np.hypot.reduce(own, axis=0) / np.sqrt(len(domains))
        # A source in other units must not flatten a feature for the target.
        unit = np.where(own[-1] > 0, np.minimum(unit, _MOST_FLATTENED * own[-1]), unit)
        return raw._replace(offset=offset, unit=in_units(unit, units))

    def _bent(self, values: np.ndarray) -> np.ndarray:
        if not self.bent.any():
            return values
        t = (values - self.origin) / self.knee
        return np.where(self.bent, np.sign(t * self.knee) * np.log1p(np.abs(t)), values)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return standardised(self._bent(values), self.offset, self.unit)

    def inverse(self, z: np.ndarray, low: np.ndarray | float, high: np.ndarray | float) -> np.ndarray:
        """For one column. Outside [low, high] it goes on along its tangent, where an exponential could explode."""
        if not self.bent.any():
            return unstandardised(z, self.offset, self.unit)
        inside = z.clip(low, high)
        logs = unstandardised(inside, self.offset, self.unit)
        along = np.sign(logs) * np.expm1(np.abs(logs)) + np.exp(np.abs(logs)) * (z - inside) * self.unit
        return self.origin + np.abs(self.knee) * along

    def unwarped(
        self, mean: np.ndarray, deviation: np.ndarray | float, low: np.ndarray | float, high: np.ndarray | float
    ) -> np.ndarray:
        """A distribution (..., 2) in the label's own units: the mean by `inverse`, and the deviation by its slope."""
        logs = unstandardised(mean.clip(low, high), self.offset, self.unit)
        slope = self.unit * (np.abs(self.knee) * np.exp(np.abs(logs)) if self.bent.any() else np.ones_like(mean))
        return np.stack([self.inverse(mean, low, high), slope * deviation], axis=-1)


def _bend(values: np.ndarray) -> tuple[float, float, bool]:
    """The origin and knee of the gentlest logarithm that removes a column's skew, if it has any."""
    if len(np.unique(values)) < 4 or abs(skew := _skew(values)) < _SKEWED:
        return 0, 1, False
    origin = values.min() if skew > 0 else values.max()
    reach = np.abs(values - origin)
    knees = (np.quantile(reach, 0.9) or reach.max()) * np.geomspace(4, 0.01, 14)
    skews = np.array([abs(_skew(np.log1p(reach / knee))) for knee in knees])
    return origin, np.sign(skew) * knees[np.argmin(skews.clip(min=_STRAIGHT))], True


class View(NamedTuple):
    name: str
    feature_warp: Warp
    label_warp: Warp

    def features(self, X: np.ndarray) -> np.ndarray:
        """Columns of zeros pad the result, so that tables of a similar width share compiled programs."""
        Z = np.zeros((len(X), 8 * -(-X.shape[1] // 8)))
        for start in range(0, len(X), _SAMPLE):
            Z[start : start + _SAMPLE, : X.shape[1]] = self.feature_warp(X[start : start + _SAMPLE])
        return Z.clip(-_FARTHEST, _FARTHEST, out=Z)


def views_of(source: Domain, target: Domain, units: np.ndarray) -> list[View]:
    """The plain view, and the straightened one if it differs."""
    (X_source, y_source, _), (X_target, y_target, _), views = source, target, []
    # Without a source to scale by, the target's labels only put numbers near 1: no member's result depends on that.
    has_scale = len(y_source) > 0 and np.ptp(y_source) > 0
    for name, straighten in (("", False), (", log scale", True)):
        labels = Warp.of([(y_source if has_scale else y_target)[:, None]], straighten and has_scale)
        labels = labels._replace(unit=np.nan_to_num(labels.unit, posinf=1))
        features = Warp.of([X_source, X_target], straighten, units)
        if not straighten or labels.bent.any() or features.bent.any():
            views.append(View(name, features, labels))
    return views
