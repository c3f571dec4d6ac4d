"""Finds rows that copy others. On the other side of a fold, a copy would leak its label."""

from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binom

from jitl.data.near_copies import last_digits, near_copies

_FEWEST_DISTINCT = 5
# Times the median count: a row is no copy past the first if it is a tenth of all rows, or past the second.
_COMMON = np.array([3, 8])
# If fewer source rows than this share have a twin, rows do not repeat by nature.
_RARELY, _CHANCE = 0.02, 0.01
_FEWEST_OWN, _MOST_TRIED, _NEARLY_ALL = 20, 32, 0.9
# Relative errors that an export leaves.
_SIX_DIGITS, _FLOAT32 = 1e-5, 2e-7


def _fine_columns(distinct_rows: np.ndarray) -> int:
    return sum(len(np.unique(column)) > len(distinct_rows) / 2 for column in distinct_rows.T)


def _is_point_mass(counts: np.ndarray) -> np.ndarray:
    return counts > np.clip(counts.sum() / 10, *_COMMON * np.median(counts[counts > 0]))


def copies(X: np.ndarray, y: np.ndarray | None = None) -> np.ndarray | None:
    """Numbers the rows in order, copies alike, if there are any.

    Some rows repeat by nature, and are no copies: those of coarse data, whose columns hold few values even among the
    distinct rows, and one that is far commoner than the rest, such as all zeros.
    """
    if len(np.unique(X[:, 0])) == len(X):
        return None
    labels = np.zeros(len(X)) if y is None else np.unique(y, return_inverse=True)[1]
    rows = np.ascontiguousarray(np.c_[X, labels], float)
    _, first, which, counts = np.unique_all(rows.view(f"V{rows[0].nbytes}").ravel())
    if len(first) < _FEWEST_DISTINCT:
        return None
    if not (_fine_columns(rows[first]) > 1 or (labels.any() and len(first) >= len(rows) / 3)):
        return None
    natural = _is_point_mass(counts)
    units = np.unique(np.where(natural[which], np.arange(len(rows)), first[which]), return_inverse=True)[1]
    return units if units.max() + 1 < len(rows) else None


def _common_unit(values: np.ndarray) -> float:
    """The unit that all the values were rounded to, or 0."""
    sample = values[:: len(values) // 1000 + 1]
    sample = sample[np.abs(sample) < 1e15]
    return float(last_digits(sample, 1e-12 * np.abs(sample)).min(initial=1))


class _Column:
    """Numbers a column's values so that a copy has its original's number, even if an export has rounded one of them."""

    def __init__(self, source: np.ndarray, target: np.ndarray) -> None:
        known = target[~np.isnan(target)]
        spread = float(np.subtract(*np.quantile(known, [0.9, 0.1])))
        digits = _common_unit(source), _common_unit(target)
        self.step = max(digits) if digits[0] != digits[1] and max(digits) < spread / 20 else 0.0
        self.source, self.values, self.spread = source, np.unique(self._rounded(known)), spread
        self.has_gaps = len(known) < len(target)
        self.of_target = self.numbers(target)

    def _rounded(self, values: np.ndarray) -> np.ndarray:
        return (values / self.step).round() * self.step if self.step else values

    def numbers(self, values: np.ndarray) -> np.ndarray:
        """The position of each among the target's values. A gap is one more, and -1 is none of them."""
        rounded = self._rounded(values)
        nearest = np.searchsorted(self.values[:-1] / 2 + self.values[1:] / 2, rounded)
        size = np.abs(self.values[nearest])
        tolerance = np.minimum(_SIX_DIGITS * size, self.spread / 1000 if self.spread else _FLOAT32 * size)
        numbers = np.where(np.abs(rounded - self.values[nearest]) <= tolerance, nearest, -1)
        return np.where(np.isnan(values), len(self.values) if self.has_gaps else -1, numbers)

    def cells(self) -> np.ndarray:
        """For the source's rows and then the target's: equal just where the values match."""
        numbers = self.numbers(self.source)
        return np.r_[np.where(numbers < 0, -2 - pd.factorize(self.source)[0], numbers), self.of_target]


class _Matches(NamedTuple):
    """Rows that are equal in some columns. The source's come first."""

    which: np.ndarray  # each row's kind
    in_source: np.ndarray  # how many rows are of each kind
    in_target: np.ndarray

    @classmethod
    def of(cls, hashes: np.ndarray, n_source: int) -> _Matches:
        which = pd.factorize(hashes)[0]
        return cls(which, *(np.bincount(part, minlength=which.max() + 1) for part in np.split(which, [n_source])))

    @property
    def by_nature(self) -> float:
        """The share of the source's rows that have a twin there, among those that the target lacks if there are any."""
        own = self.in_source * (self.in_target == 0)
        own = own if own.sum() > _FEWEST_OWN else self.in_source
        return float(own[own > 1].sum() / own.sum())

    @property
    def n_matched(self) -> int:
        return int(self.in_target[self.in_source > 0].sum())

    def chance(self, repeating: float) -> float:
        """That so many target rows match, if each does as often as rows repeat."""
        return float(binom.sf(self.n_matched - 1, self.in_target.sum(), max(repeating, 1 / self.in_source.sum())))


def source_copies(source: tuple[np.ndarray, np.ndarray], target: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """A mask of the source rows that are target rows over again. Each domain is (cells, labels (n, k))."""
    found = _matching_copies(source, target)
    near = near_copies(*((cells, labels[:, 0]) for cells, labels in (source, target))) if len(found) else found
    return found | near


def _matching_copies(source: tuple[np.ndarray, np.ndarray], target: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Those that are equal to a target row in the columns that both domains have.

    Where rows repeat by nature, a match is a copy only if target rows match more often than source rows do among
    themselves. Then each target row has one copy, and its other matches are observations of their own.
    """
    n, none = len(source[0]), np.zeros(len(source[0]), bool)
    labels, features = (
        [pair for pair in zip(source[side].T, target[side].T, strict=True) if not any(np.isnan(v).all() for v in pair)]
        for side in (1, 0)
    )
    # Each column narrows the rows that may match, and the first nearly always to none.
    suspects, misses, columns = np.arange(n), np.zeros(n, int), list[_Column]()
    for own, other in labels + features:
        columns.append(_Column(own, other))
        misses += (columns[-1].numbers(own[suspects]) < 0) * (len(features) if len(columns) <= len(labels) else 1)
        kept = 2 * misses < len(features)
        suspects, misses = suspects[kept], misses[kept]
        if not len(suspects):
            return none
    if not labels:
        return none
    cells = np.array([column.cells() for column in columns])
    if (matches := _matches(cells, len(labels), n)) is None:
        return none
    which, in_source, in_target = matches
    matched, distinct = (in_source > 0) & (in_target > 0), cells.T[np.unique(which, return_index=True)[1]]
    if matches.by_nature < _RARELY or (len(distinct) >= _FEWEST_DISTINCT and _fine_columns(distinct) > 1):
        # One row may be common by nature. Many that are as common are a target that was repeated.
        stands_out = (matched.sum() <= 2) | (in_source > _COMMON[0] * np.median(in_source[matched]))
        return (matched & ~(_is_point_mass(in_source) & stands_out))[which[:n]]
    if matches.chance(np.mean(in_source[which[:n]] > 1)) < _CHANCE:
        return pd.Series(which[:n]).groupby(which[:n]).cumcount().to_numpy() < in_target[which[:n]]
    return none


def _matches(cells: np.ndarray, n_labels: int, n_source: int) -> _Matches | None:
    """By all columns, or without a few that only keep the books, such as an id or a site, if that shows copies."""
    hashes = [pd.util.hash_array(column * len(cells) + index) for index, column in enumerate(cells)]
    labels, features, best = np.sum(hashes[:n_labels], axis=0), range(n_labels, len(cells)), None
    unshared = [index for index in features if (cells[index, :n_source] < 0).all()]
    everything = np.sum(hashes[n_labels:], axis=0)
    for left_out in ([], unshared, *([*unshared, index] for index in features[:_MOST_TRIED] if index not in unshared)):
        if 2 * len(left_out) < len(features):
            hashed = reduce(np.subtract, (hashes[index] for index in left_out), everything)
            found = _Matches.of(hashed + labels, n_source)
            clear = not left_out or (found.by_nature < _RARELY and found.chance(found.by_nature) < _CHANCE**2)
            if clear and found.n_matched > 2 * (best.n_matched if best else 0):
                best = (
                    found
                    if _labels_agree(found, _Matches.of(hashed, n_source), _Matches.of(labels, n_source))
                    else best
                )
        if best and 2 * best.n_matched >= len(labels) - n_source:
            break
    return best


def _labels_agree(by_both: _Matches, by_features: _Matches, by_labels: _Matches) -> bool:
    """Two domains may share their features, as they do dates, and then some labels agree by chance. Copies all do."""
    n = by_labels.in_source.sum()
    twins, alike, copies = (matches.in_source[matches.which[n:]] for matches in (by_features, by_labels, by_both))
    by_chance = np.mean((1 - (1 - (alike - copies) / n) ** twins)[twins > 0])
    if by_chance < _CHANCE:
        return True
    count = np.count_nonzero(twins)
    return bool(by_both.n_matched >= _NEARLY_ALL * count and binom.sf(by_both.n_matched - 1, count, by_chance) < 0.05)
