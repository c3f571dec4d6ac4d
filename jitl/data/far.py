"""Values that lie far from all others: a -9999 for "unknown" as well as a real price of 999.

Their digits and size cannot tell the two apart, so a far feature is kept in a form that a model can learn from or
ignore, and a far label is set aside only if nothing predicts it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import hypergeom, mannwhitneyu, rankdata
from sklearn.ensemble import RandomForestRegressor

from jitl.data.domain import sampled_rows
from jitl.data.scaling import spreads

# A gap detaches values if it is so many times the range of those inside it, and more where those are few.
_GAP, _GAP_BY_COUNT = 3, 100
# The target's labels are few and dear, and one that is set aside is missing from the report too.
_TARGET_GAP = 6
# How likely chance may be to single out some far labels as well as a feature does.
_CHANCE = 0.01
_FEWEST_FOR_TREES = 10
_MOST_ENDS, _MOST_FITTED_ROWS, _MOST_SCANNED_ROWS = 16, 2048, 20_000


def usual_range(values: np.ndarray, gap: float = _GAP) -> tuple[float, float]:
    """From the middle outwards, the values that no wide gap detaches. A long tail may have wider gaps."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 3:
        return -np.inf, np.inf
    # A marker may be most of the rows, and must not count as their middle.
    mass = np.minimum(counts, max(1, counts.sum() / 10)).cumsum()
    low, middle, high = np.searchsorted(mass, mass[-1] * np.array([0.4, 0.5, 0.6]))
    if low == high:
        steps = np.r_[np.inf, np.diff(distinct), np.inf]
        low, high = (low - 1, high) if steps[low] < steps[low + 1] else (low, high + 1)
    while True:
        span, reach = distinct[high] - distinct[low], max(gap, _GAP_BY_COUNT / (high - low + 1))
        sides = np.array([distinct[middle] - distinct[low], distinct[high] - distinct[middle]]) / span + 0.02
        down, up = reach * span * np.sqrt(np.maximum(1, sides / sides[::-1]) if high - low > 10 else np.ones(2))
        wider = (
            np.searchsorted(distinct, distinct[low] - down),
            np.searchsorted(distinct, distinct[high] + up, "right") - 1,
        )
        if wider == (low, high):
            return float(distinct[low]), float(distinct[high])
        low, high = wider


def _linear_guess(X: np.ndarray, y: np.ndarray, known: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Ridge on the `known` rows, at some `new` ones."""
    rows = np.flatnonzero(known)[sampled_rows(int(known.sum()), _MOST_FITTED_ROWS)]
    centre = np.array([np.median(c[~np.isnan(c)]) if not np.isnan(c).all() else 0 for c in X[rows].T])
    old = np.nan_to_num(X[rows] - centre)
    unit = np.where((spread := spreads(old)) > 0, spread, np.inf)
    old, new = ((values / unit).clip(-1e30, 1e30) for values in (old, np.nan_to_num(new - centre)))
    mean, size = old.mean(axis=0), np.sqrt(old.var(axis=0) + 1)
    old, new = (old - mean) / size, (new - mean) / size
    return new @ np.linalg.solve(old.T @ old + np.eye(len(size)), old.T @ (y[rows] - y[rows].mean())) + y[rows].mean()


class Tail(NamedTuple):
    """Splits one side of a column, without loss, into its usual values and how far beyond them a value is.

    From the `knee` to the `start` of the far values, the column returns to its median while a ramp rises from 0 to 1.
    If the far values vary, one more column has the logarithm of their distance. Nothing jumps anywhere.
    """

    column: int
    median: float
    knee: float
    start: float
    varies: bool

    @property
    def width(self) -> int:
        return 1 + self.varies

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What stays in the column, and the new columns."""
        ramp = ((values - self.knee) / (self.start - self.knee)).clip(0, 1)
        beyond = np.log(np.maximum((values - self.median) / (self.start - self.median), 1))
        kept = np.where(ramp > 0, self.knee + ramp * (self.median - self.knee), values)
        return kept, np.c_[ramp, beyond][:, : self.width]


def tails_of(domains: Sequence[np.ndarray], y: np.ndarray | None) -> list[Tail]:
    """The tails of the columns. One stays as it is if the source's labels y go on along it in a straight line."""
    source = domains[0]
    tails = [tail for column in range(source.shape[1]) for tail in _tails([X[:, column] for X in domains], column)]
    far = [(source[:, tail.column] - tail.knee) * np.sign(tail.start - tail.knee) > 0 for tail in tails]
    usual = ~np.any(far, axis=0)

    def is_straight(tail: Tail, rows: np.ndarray) -> bool:
        if y is None or not rows.any() or usual.sum() < 2:
            return False
        flat = source[rows]
        for other in tails:
            flat[:, other.column] = other.split(flat[:, other.column])[0]
        straight = np.where(np.arange(flat.shape[1]) == tail.column, source[rows], flat)
        errors = np.abs(_linear_guess(source, y, usual, np.r_[straight, flat]).reshape(2, -1) - y[rows]).mean(axis=1)
        return bool(errors[0] < errors[1] / 2 and errors[1] > 3 * y[usual].std())

    return [tail for tail, rows in zip(tails, far, strict=True) if not is_straight(tail, rows)]


def _tails(domains: list[np.ndarray], column: int) -> Iterator[Tail]:
    known = [values[~np.isnan(values)] for values in domains]
    pooled = np.concatenate(known)
    low, high = usual_range(pooled)
    for edge, sign in ((low, -1), (high, 1)):
        far = [values[sign * values > sign * edge] for values in known]
        # A whole domain that lies elsewhere is shifted, and has no tail.
        shifted = any(len(np.unique(f)) > 2 and len(f) > 0.8 * len(v) for f, v in zip(far, known, strict=True))
        if len(values := np.concatenate(far)) and not shifted:
            median, start = np.median(pooled[(low <= pooled) & (pooled <= high)]), sign * (sign * values).min()
            yield Tail(column, float(median), edge + sign * (high - low), float(start), bool(np.ptp(values) > 0))


def _singled_out(X: np.ndarray, chosen: np.ndarray) -> bool:
    """Whether some feature has a range, or a gap, that holds more of the chosen rows than chance would put there."""
    rows = np.union1d(sampled_rows(len(X), _MOST_SCANNED_ROWS), np.flatnonzero(chosen)[:_MOST_SCANNED_ROWS])
    chosen, least = chosen[rows], 1.0
    for column in np.nan_to_num(X[rows], nan=-np.inf).T:
        everyone, own = np.sort(column), np.sort(column[chosen])
        ends = np.unique(own[np.linspace(0, len(own) - 1, _MOST_ENDS).round().astype(int)])
        lows, highs = (ends[side] for side in np.triu_indices(len(ends)))
        inside, hits = (np.searchsorted(v, highs, "right") - np.searchsorted(v, lows) for v in (everyone, own))
        # The ends were chosen to be hits, so only the others count, unless the range is open or is one common value.
        free = np.minimum(hits, 2 - (lows == everyone[0]) - (highs == everyone[-1]) - (lows == highs)).clip(min=0)
        chances = hypergeom.sf(hits - free - 1, len(column) - free, inside - free, len(own) - free)
        least = min(least, chances.min() * len(ends))
    return least * X.shape[1] < _CHANCE


def _predictable(X: np.ndarray, chosen: np.ndarray) -> bool:
    """Whether one feature singles out the chosen rows or, where they are many, trees that did not see them do."""
    if _singled_out(X, chosen):
        return True
    if chosen.sum() < _FEWEST_FOR_TREES:
        return False
    rows = np.concatenate(
        [own[sampled_rows(len(own), _MOST_FITTED_ROWS)] for own in map(np.flatnonzero, (chosen, ~chosen))]
    )
    trees = RandomForestRegressor(48, min_samples_leaf=2, max_features=0.5, oob_score=True, random_state=0)
    held_out = trees.fit(rankdata(X[rows], axis=0, nan_policy="omit"), chosen[rows]).oob_prediction_
    return bool(
        mannwhitneyu(held_out[chosen[rows]], held_out[~chosen[rows]], alternative="greater").pvalue < _CHANCE**2
    )


def _far_groups(y: np.ndarray, far: np.ndarray, usual: np.ndarray) -> Iterator[np.ndarray]:
    """On each side, every value that repeats, and then the rest."""
    _, which, counts = np.unique(y, return_inverse=True, return_counts=True)
    n_varied = usual.sum() - np.bincount(which[usual]).max()
    for side in (far & (y < y[usual][0]), far & (y > y[usual][0])):
        repeated = np.flatnonzero(np.bincount(which[side], minlength=len(counts)) > max(1, side.sum() / 10))
        yield from (which == value for value in repeated if counts[value] < usual.sum())
        rest = side & ~np.isin(which, repeated)
        # More than a few different values are a tail, or the events among many zeros.
        if rest.any() and rest.sum() <= max(n_varied > 3, n_varied / 20):
            yield rest


def unexplained_labels(X: np.ndarray, y: np.ndarray, source_labels: np.ndarray | None = None) -> np.ndarray:
    """The far labels that nothing accounts for: no feature, no straight line and, for a target, no `source_labels`."""
    low, high = usual_range(y, _GAP if source_labels is None else _TARGET_GAP)
    usual, unexplained = (low <= y) & (y <= high), np.zeros(len(y), bool)
    if usual.all():
        return unexplained
    far, middle = ~usual, np.median(y[usual])
    far[far] = np.abs(y[far] - _linear_guess(X, y, usual, X[far])) > np.abs(y[far] - middle) / 2
    if source_labels is not None and len(source_labels):
        far &= _beyond(y, middle, high - low, source_labels)
    for group in _far_groups(y, far, usual):
        # Far labels of one kind, such as several rare prices, may each be too few to show their cause.
        size = (y - middle) / (y[group][0] - middle)
        candidates = (group, ~usual & (size > 1 / 3) & (size < 3))[: 1 + (group.sum() < 4)]
        if not any(_predictable(X[usual | rows], rows[usual | rows]) for rows in candidates):
            unexplained |= group
    return unexplained


def _beyond(y: np.ndarray, middle: float, span: float, others: np.ndarray) -> np.ndarray:
    """Whether labels are also farther out than another domain's go, as they are and in the units of their middles."""
    reach = np.array([others.min(), others.max()]) - np.median(others)
    middle_spans = [np.subtract(*np.quantile(values, [0.75, 0.25])) for values in (y, others)]
    scale = middle_spans[0] / middle_spans[1] if middle_spans[1] else 1
    low, high = _GAP * max(1, scale) * reach + [-span, span]
    return (y - middle < low) | (y - middle > high)
