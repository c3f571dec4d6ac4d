"""Turns `cv` into (train, test) splits of the labelled target rows."""

from collections.abc import Callable, Iterable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold

from jitl.estimators.inputs import blaming
from jitl.search.task import Domain, Split

_FEWEST_DISTINCT = 5
# Times the median count: a row is no copy past the first if it is a tenth of all rows, or past the second.
_COMMON = np.array([3, 8])


def target_splits(
    cv: Any, target: Domain, groups: np.ndarray | None, seed: int | None = None, mind_copies: bool = True
) -> list[Split]:
    """A fold count gives runs of consecutive rows, or shuffled folds if there is a `seed`. `copies` stay together."""
    with blaming("cv"):
        splits = [
            _checked(pair, len(target.y)) for pair in _pairs(5 if cv is None else cv, target, groups, seed, mind_copies)
        ]
    splits = [(train, test) for train, test in splits if target.weights[test].any()]
    if not splits:
        raise ValueError("cv gives no split with a test row to score.")
    return splits


def trainable(splits: list[Split]) -> list[Split]:
    return [(train, test) for train, test in splits if len(train)]


def copies(X: np.ndarray, y: np.ndarray | None = None) -> np.ndarray | None:
    """Numbers the rows in order, copies alike, if there are any: in another fold, a copy would leak its label.

    Some rows repeat by nature, and are no copies: those of coarse data, whose columns hold few values even among the
    distinct rows, and one that is far commoner than the rest, such as all zeros.
    """
    if len(np.unique(X[:, 0])) == len(X):
        return None
    labels = np.zeros(len(X)) if y is None else np.unique(y, return_inverse=True)[1]
    rows = np.ascontiguousarray(np.c_[X, labels], float)
    _, first, which, counts = np.unique_all(rows.view(f"V{rows[0].nbytes}").ravel())
    fine_columns = sum(len(np.unique(column)) > len(first) / 2 for column in rows[first].T)
    if len(first) < _FEWEST_DISTINCT or not (fine_columns > 1 or (labels.any() and len(first) >= len(rows) / 3)):
        return None
    natural = counts > np.clip(len(rows) / 10, *_COMMON * np.median(counts))
    units = np.unique(np.where(natural[which], np.arange(len(rows)), first[which]), return_inverse=True)[1]
    return units if units.max() + 1 < len(rows) else None


def by_copies(split: Callable[[np.ndarray], Iterable[Split]], units: np.ndarray | None, count: int) -> list[Split]:
    """Folds of `count` rows, from those that `split` makes of the first row of each of their `copies`."""
    units = np.arange(count) if units is None else units
    folds = split(np.unique(units, return_index=True)[1])
    return [(np.flatnonzero(np.isin(units, train)), np.flatnonzero(np.isin(units, test))) for train, test in folds]


def _pairs(cv: Any, target: Domain, groups: np.ndarray | None, seed: int | None, mind_copies: bool) -> Iterable:
    X, y, _ = target
    if isinstance(cv, Integral):
        if int(cv) < 2:
            raise ValueError(f"a fold count must be at least 2, got {cv}.")
        if len(y) == 1:
            return [(np.arange(0), np.arange(1))]
        if groups is not None:
            return GroupKFold(min(int(cv), max(2, len(np.unique(groups))))).split(X, y, groups)
        folds = partial(KFold, shuffle=seed is not None, random_state=seed)
        units = copies(X, y) if mind_copies else None
        return by_copies(lambda rows: folds(min(int(cv), len(rows))).split(rows), units, len(y))
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(f"expected a fold count, a splitter or a list of (train, test) pairs, got {cv!r}.")
    return cv.split(X, y, groups) if hasattr(cv, "split") else cv


def _checked(pair: Any, count: int) -> Split:
    try:
        train, test = (np.arange(count)[np.asarray(part)] if len(part) else np.arange(0) for part in pair)
    except IndexError as error:
        raise ValueError(f"splits must index the {count} labelled target rows: {error}") from error
    if len(np.union1d(train, test)) < len(train) + len(test):
        raise ValueError("a split names a row twice, or in both its training and its test set.")
    return train, test
