"""Turns `cv` into (train, test) splits of the labelled target rows."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold

from jitl.estimators.inputs import blaming
from jitl.search.task import Domain, Split


def target_splits(cv: Any, target: Domain, groups: np.ndarray | None, seed: int | None = None) -> list[Split]:
    """A fold count gives runs of consecutive rows, or shuffled folds if there is a `seed`."""
    with blaming("cv"):
        splits = [_checked(pair, len(target.y)) for pair in _pairs(5 if cv is None else cv, target, groups, seed)]
    splits = [(train, test) for train, test in splits if target.weights[test].any()]
    if not splits:
        raise ValueError("cv gives no split with a test row to score.")
    return splits


def _pairs(cv: Any, target: Domain, groups: np.ndarray | None, seed: int | None) -> Iterable:
    X, y, _ = target
    if isinstance(cv, Integral):
        if int(cv) < 2:
            raise ValueError(f"a fold count must be at least 2, got {cv}.")
        if len(y) == 1:
            return [(np.arange(0), np.arange(1))]
        if groups is None:
            return KFold(min(int(cv), len(y)), shuffle=seed is not None, random_state=seed).split(X)
        return GroupKFold(min(int(cv), max(2, len(np.unique(groups))))).split(X, y, groups)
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
