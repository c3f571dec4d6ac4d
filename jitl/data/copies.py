"""Finds rows that copy others. On the other side of a fold, a copy would leak its label."""

import numpy as np
import pandas as pd
from scipy.stats import binom

_FEWEST_DISTINCT = 5
# Times the median count: a row is no copy past the first if it is a tenth of all rows, or past the second.
_COMMON = np.array([3, 8])
# If fewer source rows than this share have a twin, rows do not repeat by nature.
_RARELY, _CHANCE = 0.02, 0.01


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


def _rounded(values: np.ndarray) -> np.ndarray:
    """To float32's digits, as a copy that went through another file may be."""
    fraction, exponent = np.frexp(values)
    return np.ldexp(fraction.astype(np.float32).astype(float), exponent) + 0.0


def source_copies(source: tuple[np.ndarray, np.ndarray], target: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """A mask of the source rows that are target rows over again. Each domain is (cells, labels (n, k)).

    Where rows repeat by nature, a match is a copy only if target rows match more often than source rows do among
    themselves. Then each target row has one copy, and its other matches are observations of their own.
    """
    n, found = len(source[0]), np.zeros(len(source[0]), bool)
    if not np.isin(_rounded(source[1]), _rounded(target[1])).any():
        return found
    pairs = [pair for side in (0, 1) for pair in zip(source[side].T, target[side].T, strict=True)]
    pairs = [pair for pair in pairs if not any(np.isnan(values).all() for values in pair)]
    # Each column narrows the rows that may match, and nearly always to none.
    suspects = np.arange(n)
    for own, other in pairs:
        suspects = suspects[pd.Index(_rounded(own[suspects])).isin(_rounded(other))]
    if not len(suspects):
        return found
    rows = pd.DataFrame({index: _rounded(np.concatenate(pair)) for index, pair in enumerate(pairs)})
    which = pd.factorize(pd.util.hash_pandas_object(rows, index=False))[0]
    in_source, in_target = (np.bincount(part, minlength=which.max() + 1) for part in (which[:n], which[n:]))
    matched, distinct = (in_source > 0) & (in_target > 0), rows.to_numpy()[np.unique(which, return_index=True)[1]]
    by_nature = np.mean(in_source[which[:n]] > 1)
    if by_nature < _RARELY or (len(distinct) >= _FEWEST_DISTINCT and _fine_columns(distinct) > 1):
        found = (matched & ~_is_point_mass(in_source))[which[:n]]
    elif binom.sf(matched[which[n:]].sum() - 1, len(which) - n, by_nature) < _CHANCE:
        found = pd.Series(which[:n]).groupby(which[:n]).cumcount().to_numpy() < in_target[which[:n]]
    return found
