"""The checked data of a fit."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from jitl.data.domain import Domain
from jitl.data.encoding import Encoding
from jitl.data.scaling import Scaling
from jitl.data.table import Table, stacked


@dataclass(frozen=True)
class Rows:
    """Some rows of one side. Every field has one entry a row."""

    X: np.ndarray  # encoded
    labels: np.ndarray  # (rows, k): numbers, or positions among the classes; NaN where unknown
    weights: np.ndarray
    ids: np.ndarray  # of their domains
    groups: np.ndarray | None
    table: Table  # as the user gave them
    positions: np.ndarray  # among the given rows of this side

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def y(self) -> np.ndarray:
        """The first label."""
        return self.labels[:, 0]

    @property
    def known(self) -> np.ndarray:
        return ~np.isnan(self.labels)

    @property
    def domain(self) -> Domain:
        return Domain(self.X, self.y, self.weights)

    def rows(self, which: Any) -> Rows:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        taken: dict[str, Any] = {name: array[which] for name, array in arrays.items() if isinstance(array, np.ndarray)}
        return replace(self, **taken, table=self.table.rows(which))


def joined(first: Rows, second: Rows) -> Rows:
    """One under the other, without their groups."""
    X, labels, weights, ids = (
        np.r_[getattr(first, name), getattr(second, name)] for name in ("X", "labels", "weights", "ids")
    )
    return Rows(X, labels, weights, ids, None, stacked([first.table, second.table]), np.arange(len(X)))


@dataclass(frozen=True)
class Data:
    """With one domain, an estimator that reads target labels has no `source`, and any other has it as `unlabelled` too.

    `source` lacks the rows that copy a target row. Both it and `target` may lack far labels that nothing explains.
    """

    source: Rows
    target: Rows  # those whose labels are read
    unlabelled: Rows  # the other target rows
    classes: np.ndarray | None
    encoding: Encoding
    n_source: int  # as given
    n_target: int  # labelled, as given
    n_copies: int

    def scaling(self, standardize: bool = True) -> Scaling:
        """By the source's labels and features or, where no target label is read, by all features."""
        if len(self.target):
            return Scaling.of(self.source.domain, self.target.domain, self.encoding.units, standardize)
        # A label that has been made a feature is measured by its spread.
        units = np.r_[self.encoding.units, np.full(self.source.X.shape[1] - len(self.encoding.units), np.nan)]
        return Scaling.pooled([self.source.X, self.unlabelled.X], units, standardize)

    def require_two_rows(self) -> None:
        if self.n_source + self.n_target == 1:
            raise ValueError("X has only 1 sample, and cross-validation needs at least 2.")

    def require_two_classes(self) -> None:
        if self.classes is None or len(self.classes) < 2:
            raise ValueError("y holds only one class among the labels that are read, and at least 2 are needed.")

    def at_given_rows(self, weights: np.ndarray) -> np.ndarray:
        """One weight for each source row as given. A row that was left out has 0."""
        return np.bincount(self.source.positions, weights, self.n_source).astype(np.float64)
