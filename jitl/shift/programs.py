"""What a covariate-shift method must supply, and the compiled program that cross-validates any such method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jitl.core import squared_distances
from jitl.core.kernels import gaussian
from jitl.core.linalg import combine_rows, second_moments
from jitl.runtime.batching import map_live, scan_live
from jitl.runtime.jobs import Job
from jitl.runtime.padding import Leaf
from jitl.shift.all_rows import AllRows
from jitl.tuning.scores import win_shares

# In standard errors.
_CLEAR_GAIN = 3

Setting = dict[str, Leaf]
# For each width hyperparameter, the coefficients (B + D + 1, C) of `Sample.features` at that width.
Coefficients = dict[str, Leaf]
# Coefficients, the source and the target rows' losses, and a status.
FoldFit = tuple[Coefficients, Array, Array, Array]


class Sample(NamedTuple):
    """Padded rows. `train` and `test` (1 + folds, rows) hold shares that sum to 1; the first trains on every row."""

    X: Leaf
    train: Leaf
    test: Leaf
    centres: Leaf = None  # (B, D)
    real: Leaf = None  # (B,): False at padding, whose bumps are 0 everywhere

    def distances(self) -> Array:
        """Squared (rows, B)."""
        return jnp.where(self.real, squared_distances(self.X, self.centres), jnp.inf)

    def bumps(self, width: Array) -> Array:
        """As columns (B, rows), which is the faster layout for their moments."""
        return gaussian(squared_distances(self.centres, self.X), width) * self.real[:, None]

    def features(self, width: Array) -> Array:
        """The bumps, then the features themselves, then a constant."""
        return jnp.vstack([self.bumps(width), self.X.T, jnp.ones_like(self.X.T[:1])])


class Samples(NamedTuple):
    source: Sample
    target: Sample
    targets: Leaf  # (source rows, C): the source's labels, for methods that use them
    centres: Leaf  # (B,): rows of the target, padded with -1
    target_order: Leaf  # a shuffle of the target's real rows, then its padding

    def penalties(self, ridge: Array, others: int = 0) -> Array:
        """A ridge for each bump and for some `others`, which keeps the padding's solvable even at 0."""
        return jnp.where(jnp.pad(self.centres, (0, others)) >= 0, ridge, 1)

    def of_bumps(self, coefficients: Array) -> Array:
        """Coefficients of the leading features as coefficients of all of them."""
        missing = len(self.centres) + self.source.X.shape[1] + 1 - len(coefficients)
        return jnp.pad(coefficients.reshape(len(coefficients), -1), ((0, missing), (0, 0)))


class Bumps(NamedTuple):
    """Functions (B, rows) at both samples, and each fold's second moments over the source and means over the target."""

    source: Array
    target: Array
    H: Array
    h: Array

    @classmethod
    def of(cls, samples: Samples, source: Array, target: Array) -> Bumps:
        return cls(
            source,
            target,
            lax.map(partial(second_moments, source), samples.source.train),
            samples.target.train @ target.T,
        )

    def values(self, coefficients: Array) -> tuple[Array, Array]:
        return combine_rows(coefficients, self.source), combine_rows(coefficients, self.target)


class Fold(NamedTuple):
    row: Leaf  # of `Sample.train` and `Sample.test`
    guess: Leaf  # (B + D + 1, 1): 0, or the fit to all rows. Only a strictly convex problem may start from it


class Outcome(NamedTuple):
    coefficients: Coefficients  # fitted on every row
    errors: Array  # (folds,)
    row_errors: Leaf  # (source rows + target rows,): see `Method.row_errors`
    status: Array


@dataclass(frozen=True)
class Method(ABC):
    """A subclass is all that a new method needs from the tuner. Its fields are static options."""

    #: The hyperparameters that are kernel widths. A batch shares them, and `prepare`'s work.
    widths: ClassVar[tuple[str, ...]] = ("sigma",)
    #: The share of the centres that are drawn at random, rather than spread out.
    random_share: ClassVar[float] = 1 / 3
    #: Hyperparameters that the score alone decides, before the vote on the others.
    settled_first: ClassVar[tuple[str, ...]] = ()
    #: Whether the final fit can take its rows in blocks.
    streams: ClassVar[bool] = True
    #: How many matrices of target rows by centres `refit` holds.
    target_matrices: ClassVar[int] = 0

    def options(self) -> dict[str, Any]:
        """The fields that, beside the estimator's name, tell one sweep from another."""
        return {name: value for name, value in vars(self).items() if value is not None and not callable(value)}

    def refit(self, rows: AllRows, setting: dict[str, float], start: np.ndarray) -> Job[tuple[Any, Any]]:
        """The leading coefficients of the fit to all rows, and its status, for methods that stream.

        `start` is the fit to a sample.
        """
        raise TypeError(f"{type(self).__name__} holds all its rows at once.")

    def prepare(self, samples: Samples, setting: Setting) -> Any:
        return samples.source.bumps(setting["sigma"]), samples.target.bumps(setting["sigma"])

    @abstractmethod
    def fit_fold(self, samples: Samples, prepared: Any, setting: Setting, fold: Fold) -> FoldFit:
        """Fit on the fold's training shares."""

    def row_errors(self, samples: Samples, prepared: Any, by_fold: Coefficients, parts: Array) -> Array:
        """What the vote among settings adds up. By default, each row's part (folds, rows) in the held-out error."""
        return parts.mean(axis=0)

    def shares(self, row_errors: np.ndarray, flattest: int) -> np.ndarray:
        """Each setting's share in the average, from their `row_errors`.

        Unless some setting clearly beats the flattest, the samples may not differ at all. Each is then handicapped by
        the standard error of its gain, so that noise does not pass for a shift.
        """
        gains = row_errors[flattest].astype(float) - row_errors
        noise = np.linalg.norm(gains, axis=1)
        clearest = np.max(gains.sum(axis=1) / np.where(noise > 0, noise, 1))
        handicaps = np.clip(2 * (_CLEAR_GAIN - clearest), 0, 2) * noise
        return win_shares(-gains, np.arange(gains.shape[1]), concentration=2, handicaps=handicaps)

    def score_count(self, folds: int) -> int:
        return folds

    def evaluate(self, samples: Samples, prepared: Any, setting: Setting, scoring: Array, vectorise: bool) -> Outcome:
        def fold(guess: Array, index: Array) -> tuple[Array, tuple]:
            coefficients, *losses, status = self.fit_fold(samples, prepared, setting, Fold(index, guess))
            shares = jnp.concatenate([samples.source.test[index], samples.target.test[index]])
            guess = jnp.where(index == 0, coefficients["sigma"][:, :1], guess) if coefficients else guess
            return guess, (coefficients, jnp.where(shares > 0, shares * jnp.concatenate(losses), 0), status)

        indices = jnp.arange(len(samples.source.train))
        live, nothing = scoring | (indices == 0), samples.of_bumps(jnp.zeros(1, samples.source.X.dtype))
        coefficients, parts, status = scan_live(fold, nothing, indices, live, vectorise)
        whole = jax.tree.map(lambda leaf: leaf[0], coefficients)
        by_fold = jax.tree.map(lambda leaf: leaf[1:], coefficients)
        row_errors = self.row_errors(samples, prepared, by_fold, parts[1:])
        return Outcome(whole, parts[1:].sum(axis=1), row_errors, (status * live).max())


def evaluate_settings(
    shared: tuple[Samples, Array], batch: Setting, live: Array, *, method: Method, vectorise: bool
) -> Outcome:
    samples, scoring = shared
    real = samples.centres >= 0
    centres = samples.target.X[jnp.where(real, samples.centres, samples.centres[0])]
    source, target = (sample._replace(centres=centres, real=real) for sample in samples[:2])
    samples = samples._replace(source=source, target=target)
    prepared = method.prepare(samples, {name: values[0] for name, values in batch.items()})
    return map_live(
        lambda setting: method.evaluate(samples, prepared, setting, scoring, vectorise), batch, live, vectorise
    )
