"""The fitted members of a blend.

Each is a job from encoded rows, and their table, to the label's mean and standard deviation (rows, 2). The deviation
is NaN where a member has none, or where it takes work and `spread` does not ask for it.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array
from sklearn.utils.validation import has_fit_parameter

from jitl.blend.forest import Forest
from jitl.blend.views import View
from jitl.core.correction import Correction, corrected, corrected_deviation
from jitl.core.learnt_kernel import LearntBasis
from jitl.core.precision import precise_jit
from jitl.data.record import Rows
from jitl.data.table import Table
from jitl.estimators.outside import seeded_clone
from jitl.runtime.blocks import in_blocks
from jitl.runtime.jobs import Job, fetching, side_by_side

_corrected, _corrected_deviation = precise_jit()(corrected), precise_jit()(corrected_deviation)


@precise_jit()
def _expanded(X: Array, basis: LearntBasis, dual: Array) -> Array:
    return (basis(X) * dual).sum(axis=1)


class Process(NamedTuple):
    """A Gaussian process's mean, from a view's features to its labels."""

    basis: LearntBasis
    dual: np.ndarray
    centre: float
    unit: float

    def __call__(self, Z: np.ndarray) -> Job[np.ndarray]:
        return (yield from in_blocks(_expanded, Z, (self.basis, self.dual))) * self.unit + self.centre

    @property
    def noise(self) -> float:
        """As a standard deviation."""
        return self.unit * float(np.exp(self.basis.covariance.kernel.variances[2] / 2))


class SourceModel(NamedTuple):
    """A source's prediction in a view's units: the mean of whichever models it has."""

    view: View
    process: Process | None = None
    trees: Forest | None = None
    outside: UserModel | None = None

    def __call__(self, X: np.ndarray, table: Table) -> Job[np.ndarray]:
        """The view's features, then the guess, which is 0 without a source."""
        Z = self.view.features(X)
        guesses = yield from side_by_side(model(Z) for model in (self.process, self.trees) if model is not None)
        if self.outside is not None:
            guesses.append(self.view.label_warp(self.outside.predict(X, table)))
        return np.column_stack([Z, np.mean(guesses, axis=0) if guesses else np.zeros(len(Z))])


class CorrectedMember(NamedTuple):
    """A guess, plus what the target's labels add to it."""

    guess: SourceModel
    slope: float
    correction: Correction | Process | float
    label_range: tuple[float, float]

    def __call__(self, X: np.ndarray, table: Table, spread: bool = False) -> Job[np.ndarray]:
        rows, correction = (yield from self.guess(X, table)), self.correction
        deviation: np.ndarray | float = np.nan
        if isinstance(correction, Process):
            z, deviation = (yield from correction(rows)), correction.noise
        elif isinstance(correction, Correction):
            z = yield from in_blocks(_corrected, rows, (correction,))
            if spread and correction.variances is not None:
                deviation = yield from in_blocks(_corrected_deviation, rows, (correction,))
        else:
            z = np.full(len(rows), correction)
        return self.guess.view.label_warp.unwarped(self.slope * rows[:, -1] + z, deviation, *self.label_range)


class JointMember(NamedTuple):
    """One process with no guess to correct, on the rows of both domains or of the target alone."""

    view: View
    process: Process

    def __call__(self, X: np.ndarray, table: Table, spread: bool = False) -> Job[np.ndarray]:
        return self.view.label_warp.unwarped((yield from self.process(self.view.features(X))), np.nan, -np.inf, np.inf)


class UserModel(NamedTuple):
    """A scikit-learn regressor."""

    model: Any
    reads_table: bool = False

    @property
    def takes_domains(self) -> bool:
        return has_fit_parameter(self.model, "sample_domain")

    def fitted(self, rows: Rows, **more: Any) -> UserModel:
        X = rows.table.as_given() if self.reads_table else rows.X
        return self._replace(model=seeded_clone(self.model, 0).fit(X, rows.y, **more))

    def __call__(self, X: np.ndarray, table: Table, spread: bool = False) -> Job[np.ndarray]:
        return fetching(np.c_[self.predict(X, table), np.full(len(X), np.nan)])

    def predict(self, X: np.ndarray, table: Table) -> np.ndarray:
        predictions = np.asarray(self.model.predict(table.as_given() if self.reads_table else X), float).reshape(len(X))
        if not np.isfinite(predictions).all():
            raise ValueError(f"members: {type(self.model).__name__} predicts NaN or infinity.")
        return predictions


Member = CorrectedMember | JointMember | UserModel


class Candidate(NamedTuple):
    """A member fitted to all rows, and how it did on each training set of a nesting."""

    name: str
    member: Member
    predictions: np.ndarray  # (sets, M, 2): valid at the rows that a set leaves out
    prior: np.ndarray | float  # (sets,), or one for all
    sources: dict[int, float]  # each source's part in it; empty for the target alone
