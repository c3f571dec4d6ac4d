"""Turns `cv` into (train, test) splits of the labelled target rows."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold

from jitl.estimators.inputs import blaming
from jitl.search.task import Domain, Split

_FEWEST_DISTINCT = 5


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
    """Numbers the distinct rows in order, if some are repeated: in another fold, a copy would leak its label.

    Coarse data repeat by nature, and give None. Their columns hold few values, even among the distinct rows.
    """
    if len(np.unique(X[:, 0])) == len(X):
        return None
    rows = np.ascontiguousarray(X if y is None else np.c_[X, np.unique(y, return_inverse=True)[1]], float)
    _, first, which = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    if not _FEWEST_DISTINCT <= len(first) < len(rows):
        return None
    fine_columns = sum(len(np.unique(column)) > len(first) / 2 for column in rows[first].T)
    return first.argsort().argsort()[which] if fine_columns > 1 or len(first) >= len(rows) / 3 else None


def _pairs(cv: Any, target: Domain, groups: np.ndarray | None, seed: int | None, mind_copies: bool) -> Iterable:
    X, y, _ = target
    if isinstance(cv, Integral):
        if int(cv) < 2:
            raise ValueError(f"a fold count must be at least 2, got {cv}.")
        if len(y) == 1:
            return [(np.arange(0), np.arange(1))]
        if groups is not None:
            return GroupKFold(min(int(cv), max(2, len(np.unique(groups))))).split(X, y, groups)
        repeated = copies(X, y) if mind_copies else None
        units = np.arange(len(y)) if repeated is None else repeated
        folds = KFold(min(int(cv), units.max() + 1), shuffle=seed is not None, random_state=seed)
        return ((np.isin(units, train), np.isin(units, test)) for train, test in folds.split(np.unique(units)))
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
