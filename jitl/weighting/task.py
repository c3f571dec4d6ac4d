"""One data set and its folds, in the padded form that compiled programs take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jitl.data.domain import Domain, Split, shares_of
from jitl.data.scaling import Scaling
from jitl.estimators.predictor import Predictor
from jitl.runtime.padding import Leaf, listed, pad, padded_size
from jitl.tuning.scores import TOLERANCE


class Folds(NamedTuple):
    """Folds over the padded target rows. Every field has a leading fold axis."""

    train_weights: Leaf  # (M,): the rows' weights, 0 outside the training set
    centre: Leaf  # (): the label that predictions revert to far from the data
    left_out: Leaf  # (E,): the rows outside the training set, padded with -1
    test_shares: Leaf  # (E,): each one's share of the fold's score


@dataclass(frozen=True)
class Task:
    """Scaled source and target rows, and (train, test) splits of the target."""

    source: Domain
    target: Domain
    splits: Sequence[Split]
    centred: bool
    dtype: np.dtype
    within_domain: float = 1.0  # a factor on the kernel between two rows of one domain
    n_centres: int | None = None  # in each domain, for the low-rank path
    centres: tuple[np.ndarray, np.ndarray] | None = None  # their rows, once chosen
    multiplicity: tuple[float, float] = (1.0, 1.0)  # how many rows each row stands for, in a sample
    tolerance: float = TOLERANCE

    def bumps(self) -> tuple[Domain, Domain]:
        """The source and target rows that carry a bump: all of them, on the exact path."""
        if self.centres is None:
            return self.source, self.target
        return self.source.rows(self.centres[0]), self.target.rows(self.centres[1])

    def without_source(self) -> Task:
        """It is exact where every target row would be a centre, which gives the same answers sooner."""
        few = self.n_centres is None or len(self.target.y) <= self.n_centres
        return replace(self, source=self.source.rows(slice(0)), n_centres=None if few else self.n_centres, centres=None)

    def whole(self) -> Task:
        """The task whose single fold trains on every row."""
        return replace(self, splits=[(np.arange(len(self.target.y)), np.arange(0))])

    def predictor(self, scaling: Scaling, sigmas: np.ndarray, duals: np.ndarray, centre: float) -> Predictor:
        source, target = (rows.padded().X for rows in self.bumps())
        duals = duals * np.repeat([1, self.within_domain], [len(source), len(target)])
        source, target, sigmas, duals = (array.astype(self.dtype) for array in (source, target, sigmas, duals))
        return Predictor(scaling, source, target, sigmas, duals, centre)

    def folds(self) -> Folds:
        y, weights = (pad(values, padded_size(len(values))) for values in self.target[1:])
        train, test = np.zeros((2, len(self.splits), len(y)))
        for fold, (train_rows, test_rows) in enumerate(self.splits):
            train[fold, train_rows], test[fold, test_rows] = weights[train_rows], weights[test_rows]
        left_out = listed((train == 0) & (weights > 0))
        centre = shares_of(train) @ y if self.centred else np.zeros(len(train))
        return Folds(train, centre, left_out, shares_of(np.take_along_axis(test, left_out, axis=1) * (left_out >= 0)))
