"""Source rows and unlabelled target rows, from either form of the data."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import column_or_1d

from jitl.estimators.inputs import (
    blaming,
    check_length,
    checked_classes,
    checked_groups,
    domains,
    per_row,
    require_labels,
)
from jitl.estimators.scaling import FARTHEST, Scaling, moments


class ShiftSamples(NamedTuple):
    X_source: np.ndarray
    X_target: np.ndarray
    source_rows: np.ndarray  # their positions in X
    groups: np.ndarray | None  # one per target row
    columns: list | None
    n_rows: int  # of X

    def _source_labels(self, y: Any) -> np.ndarray:
        """The target's labels go no further than here."""
        require_labels(y)
        is_list = isinstance(y, list)
        with blaming("y"):
            y = column_or_1d(np.array(y, object) if is_list else y, warn=True)
        check_length("y", y, "X", self.n_rows)
        # Placeholders for the target's labels must not decide the type of the source's.
        retype = is_list or (y.dtype == object and len(self.source_rows) < self.n_rows)
        return np.array(y[self.source_rows].tolist()) if retype else y[self.source_rows]

    def source_numbers(self, y: Any) -> np.ndarray:
        return per_row("y", self._source_labels(y), "X", len(self.X_source))

    def source_classes(self, y: Any) -> np.ndarray:
        return checked_classes("y", self._source_labels(y))

    def scaling(self, standardize: bool) -> Scaling:
        rows = np.vstack([self.X_source, self.X_target])
        offset, spread = moments(rows, np.ones(len(rows)))
        if not standardize:
            return Scaling(offset, np.ones_like(spread), 0.0, 1.0)
        return Scaling(offset, np.where(spread > 0, spread, np.inf), 0.0, 1.0, FARTHEST)


def parse_shift(
    X: Any, X_target: Any = None, sample_domain: Any = None, groups: Any = None, need_target: bool = True
) -> ShiftSamples:
    """Without `need_target`, rows of one domain serve as both samples."""
    given = domains(X, X_target, sample_domain)
    source_rows, target_rows = np.flatnonzero(given.is_source), np.flatnonzero(~given.is_source)
    if X_target is None and sample_domain is None:
        if need_target:
            raise ValueError("X_target or sample_domain is needed, to say which rows are the target.")
        source_rows = target_rows
    if given.X_target is None:
        groups = checked_groups(groups, "X", len(given.X))
        target, groups = given.X[target_rows], None if groups is None else groups[target_rows]
    else:
        target, groups = given.X_target, checked_groups(groups, "X_target", len(given.X_target))
    for name, count in (("X", len(source_rows)), ("X_target" if X_target is not None else "X", len(target))):
        if count < 2:
            raise ValueError(f"{name} gives a domain {count} sample(s), and at least 2 are needed of each.")
    source = given.X if len(source_rows) == len(given.X) else given.X[source_rows]
    return ShiftSamples(source, target, source_rows, groups, given.columns, len(given.X))
