"""Where a source's labels are hard to predict. It has many more rows than the target to say so."""

from typing import NamedTuple

import numpy as np

from jitl.blend.constants import Constants
from jitl.blend.forest import Forest
from jitl.blend.members import SourceModel
from jitl.blend.sources import Source
from jitl.blend.views import View
from jitl.data.table import Table
from jitl.runtime.jobs import Job, fetching


class SourceNoise(NamedTuple):
    """Trees from the features and the source's guess to the size of its error."""

    guess: SourceModel
    trees: Forest

    @classmethod
    def of(cls, view: View, source: Source, constants: Constants) -> SourceNoise:
        rows, residuals = source.rows.rows(source.learnt.rows), source.learnt.residuals
        inputs, sizes = np.c_[view.features(rows.X), view.label_warp(rows.y) - residuals], np.abs(residuals)
        sizes = sizes + constants.least_noise * sizes.mean()
        trees = Forest.grown(inputs, sizes, constants.noise_trees, constants.noise_leaf_rows)
        return cls(SourceModel(view, source.views[0].process), trees)

    def __call__(self, X: np.ndarray, table: Table) -> Job[np.ndarray]:
        """The mean absolute error, in the units of the source's labels."""
        return (yield from self.trees((yield from self.guess(X, table)))) * self.guess.view.label_warp.unit


def noise_at(noise: SourceNoise | None, X: np.ndarray, table: Table) -> Job[np.ndarray]:
    """Without a source's, the noise is even."""
    return fetching(np.ones(len(X))) if noise is None else noise(X, table)


def guess_at(noise: SourceNoise | None, X: np.ndarray, table: Table) -> Job[np.ndarray]:
    """The prediction of the source whose noise this is, in its labels' units, or 0 without one."""
    if noise is None:
        return np.zeros(len(X))
    return noise.guess.view.label_warp.inverse((yield from noise.guess(X, table))[:, -1], -np.inf, np.inf)
