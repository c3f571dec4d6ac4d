"""Turns `cv` into (train, test) splits of the labelled target rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator, GroupKFold, KFold

from jitl.data.arguments import blaming, checked_groups, domain_ids
from jitl.data.cells import Cells
from jitl.data.copies import copies, source_copies
from jitl.data.domain import Domain, Split
from jitl.data.labels import Labels, coded_classes
from jitl.data.record import Data
from jitl.data.table import Table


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


def splits_of(cv: Any, data: Data, mind_copies: bool = True) -> list[Split]:
    """`target_splits` of a target that may lack some of its labelled rows."""
    target = data.target
    if isinstance(cv, Integral | None) or len(target) == data.n_target:
        return target_splits(cv, target.domain, target.groups, None, mind_copies)
    # The user's own splits count every row, so a neighbour stands in for each one that is left out.
    given = target.rows(np.searchsorted(target.positions, np.arange(data.n_target)).clip(max=len(target) - 1))
    return restricted(target_splits(cv, given.domain, given.groups), target.positions, data.n_target)


class TargetFolds(BaseCrossValidator):
    """A splitter for scikit-learn's searches over stacked rows, which tests labelled target rows only.

    Every other row trains in every split, but for source rows that copy a target row, which would leak its label.

    Parameters
    ----------
    sample_domain
        One id for each stacked row, negative in the target.
    cv
        A fold count, a splitter or a list of (train, test) indices, over the labelled target rows.
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(self, sample_domain: Any, cv: Any = 5) -> None:
        self.sample_domain = sample_domain
        self.cv = cv

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        """Without y, every target row counts as labelled."""
        table = Table.of("X", X)
        ids, groups = domain_ids(self.sample_domain, len(table)), checked_groups(groups, "X", len(table))
        labels = np.zeros((len(ids), 1))
        if y is not None:
            given, several = Labels("y", y, "X", len(ids), optional=ids < 0), np.shape(y)[1:] > (1,)
            numeric = several or not any(isinstance(label, str) for label in given.cells())
            labels = given.numbers(several) if numeric else coded_classes([given])[1][0]
        source, scored = np.flatnonzero(ids >= 0), np.flatnonzero((ids < 0) & ~np.isnan(labels).all(axis=1))
        if len(scored) < 2:
            raise ValueError(f"sample_domain marks {len(scored)} labelled target row(s), and folds need at least 2.")
        read = Cells.of([table])
        rows = np.nan_to_num(read.comparable(read.matrices[0]), nan=float(np.finfo(np.float32).min))
        target = Domain(rows[scored], np.nan_to_num(labels[scored, 0]), np.ones(len(scored)))
        others = np.setdiff1d(np.arange(len(ids)), scored)
        for output in labels.T:
            parts = [part[~np.isnan(output[part])] for part in (source, scored)]
            if len(parts[1]):
                copied = source_copies(*((rows[part], output[part, None]) for part in parts))
                others = np.setdiff1d(others, parts[0][copied])
        for train, test in target_splits(self.cv, target, None if groups is None else groups[scored]):
            yield np.sort(np.r_[others, scored[train]]), scored[test]

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        if X is None:
            X = np.arange(len(self.sample_domain))[:, None]
        return sum(1 for _ in self.split(X, y, groups))


def trainable(splits: list[Split]) -> list[Split]:
    return [(train, test) for train, test in splits if len(train)]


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


def restricted(splits: Sequence[Split], rows: np.ndarray, count: int) -> list[Split]:
    """The splits among some of the `count` rows, renumbered. Those that lose every test row are dropped."""
    position = np.full(count, -1)
    position[rows] = np.arange(len(rows))
    moved = [(position[train], position[test]) for train, test in splits]
    kept = [(train[train >= 0], test[test >= 0]) for train, test in moved if (test >= 0).any() or not len(test)]
    if not kept:
        raise ValueError(f"cv tests none of the {len(rows):,} target rows that tuning samples: use larger test sets.")
    return kept
