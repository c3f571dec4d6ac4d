"""Mechanism transfer's fits: learn components on the sources, recombine the target's, and regress on the result.

Rows are z = (x, y), standardised.
"""

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.spatial.distance import pdist
from sklearn.svm import OneClassSVM

from jitl import neural
from jitl.core import gaussian_kernel, linear_model, squared_distances
from jitl.core.kernels import gaussian
from jitl.core.precision import precise_jit, safe_divide
from jitl.data.domain import sampled_rows
from jitl.neural.flow import Flow, total_surprise, untrained_flows
from jitl.neural.steps import cosine_adamw
from jitl.runtime.jobs import fetch
from jitl.runtime.padding import Leaf, pad, padded_rows

_BENDS = (0.0, 0.1, 0.4)
_BATCH_SIZE, _LEARNING_RATE, _WEIGHT_DECAY = 128, 0.02, 0.01
_CENTRES, _MOST_FILTER_ROWS, _NOVEL_SHARE = 64, 2000, 0.1
# Multiples of the median distance between target rows, and penalties beside the mean squared error.
_WIDTHS, _RIDGES = np.array([0.6, 2.0, 4.0]), np.geomspace(1e-7, 0.01, 6)


def _decaying(flows: Flow) -> Flow:
    """The bends are constants, which a weight decay would shrink all the same."""
    return replace(jax.tree.map(lambda _: True, flows), bend=False)


def _as_it_is(losses: Array, _: Array) -> Array:
    return losses


def learnt_flows(Z: np.ndarray, ids: np.ndarray, steps: int, seed: int, progress: bool | None) -> list[Flow]:
    """Flows of several degrees of nonlinearity. The domains' `ids` count from 0."""
    flows, optimizer = (
        untrained_flows(Z.shape[1], ids.max() + 1, _BENDS, np.random.default_rng(seed)),
        cosine_adamw(_LEARNING_RATE, _WEIGHT_DECAY, steps, _decaying),
    )
    step, state = neural.weighted_step(total_surprise, _as_it_is, optimizer), neural.init(flows, optimizer)
    sample = (Z.astype(np.float32), ids), ids
    state = neural.train(step, state, sample, steps=steps, batch_size=_BATCH_SIZE, seed=seed, progress=progress).state
    flows = fetch(state.params)
    return [jax.tree.map(itemgetter(index), flows) for index in range(len(_BENDS))]


class Novelty(NamedTuple):
    """A one-class support vector machine's test of whether rows look like the sources'."""

    support: Leaf
    dual: Leaf
    threshold: Leaf

    @classmethod
    def of(cls, Z: np.ndarray) -> Novelty:
        svm = OneClassSVM(nu=_NOVEL_SHARE, gamma=1 / Z.shape[1]).fit(Z[sampled_rows(len(Z), _MOST_FILTER_ROWS)])
        support = padded_rows(svm.support_vectors_)
        return cls(support, pad(svm.dual_coef_[0], len(support)), svm.offset_[0])

    def scores(self, Z: Array) -> Array:
        return (gaussian_kernel(Z, self.support, (Z.shape[1] / 2) ** 0.5) * self.dual).sum(axis=1)


class Discrete(NamedTuple):
    """No flow can invert discrete columns. A new row takes them whole from one old row, with their linear effects."""

    continuous: list[int]  # the other columns
    effects: np.ndarray  # (columns, columns): from a row to its discrete columns and what they add to the others

    @classmethod
    def of(cls, Z: np.ndarray, ids: np.ndarray, continuous: list[int]) -> Discrete:
        effects, own = np.eye(Z.shape[1]), np.delete(np.arange(Z.shape[1]), continuous)
        within = Z - np.array([np.bincount(ids, column) / np.bincount(ids).clip(min=1) for column in Z.T]).T[ids]
        effects[continuous] = 0
        effects[np.ix_(own, continuous)] = np.linalg.lstsq(within[:, own], within[:, continuous], rcond=1e-6)[0]
        return cls(continuous, effects)

    def parted(self, Z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The part of each row that its discrete columns decide, and the rest of its continuous ones."""
        decided = Z @ self.effects
        return decided, (Z - decided)[:, self.continuous]


@precise_jit()
def recombined(flow: Flow, novelty: Novelty, Z: Array, picks: Leaf) -> tuple[Array, Array]:
    """New rows whose component d is that of row picks[:, d] of Z, and which of them pass the filter.

    A target may lie outside the sources as a whole. A new row need then be no stranger than those that it came from.
    """
    new = flow.inverse(jnp.take_along_axis(flow.forward(Z)[0], picks, axis=0))
    finite = jnp.isfinite(new).all(axis=1)
    new = jnp.where(finite[:, None], new, 0)
    return new, finite & (novelty.scores(new) >= jnp.minimum(novelty.threshold, novelty.scores(Z)[picks].min(axis=1)))


def combinations(rows: np.ndarray, size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` ways (count, size) to take each component from one of the rows: all of them in turn, if there are few."""
    if not 1 < len(rows) ** size <= count:
        return np.column_stack([rng.permutation(np.resize(rng.permutation(rows), count)) for _ in range(size)])
    return rows[np.resize(rng.permutation(np.indices([len(rows)] * size).reshape(size, -1).T), (count, size))]


class Fits(NamedTuple):
    """Ridge on Gaussian features, at each width and ridge."""

    centres: Leaf  # (B, D)
    coefficients: Leaf  # (widths, ridges, B)
    residuals: Leaf  # (widths, ridges, M): at every target row


@precise_jit()
def _regressions(Z: Array, train: Leaf, new: Array, kept: Leaf, centre: float, sigmas: Array) -> Fits:
    rows, weights = jnp.vstack([Z, new]), jnp.concatenate([train, kept]).astype(Z.dtype)
    # A fixed shuffle, the target's own rows first: sorted rows must not crowd the centres together.
    order = np.r_[np.random.default_rng(0).permutation(len(Z)), len(Z) : len(rows)]
    chosen = jnp.asarray(order)[jnp.argsort(weights[order] == 0, stable=True)[:_CENTRES]]
    distances, y = squared_distances(rows[:, :-1], rows[chosen, :-1]), rows[:, -1:] - centre

    def fit(sigma: Array) -> tuple[Array, Array]:
        features, shares = gaussian(distances, sigma) * weights[chosen], safe_divide(weights, weights.sum())
        coefficients = jax.vmap(lambda ridge: linear_model(features, y, shares, ridge, "squared").solution[:, 0])(
            jnp.asarray(_RIDGES, Z.dtype)
        )
        return coefficients, y[: len(Z), 0] - coefficients @ features[: len(Z)].T

    return Fits(rows[chosen, :-1], *lax.map(fit, sigmas))


def widths_of(X: np.ndarray) -> np.ndarray:
    distances = pdist(X[sampled_rows(len(X), 1000)])
    return _WIDTHS * (np.median(distances[distances > 0]) if distances.any() else 1)


def regressions(
    flows: Sequence[Flow | None],
    novelty: Novelty | None,
    Z: np.ndarray,
    rows: np.ndarray,
    sigmas: np.ndarray,
    count: int,
    seed: int,
    discrete: Discrete | None = None,
) -> tuple[Fits, float]:
    """Each flow's fits to some target `rows` and their recombinations, and the label that they are centred on.

    A flow of None stands for those rows alone.
    """
    discrete = discrete or Discrete(list(range(Z.shape[1])), np.zeros((Z.shape[1], Z.shape[1])))
    decided, free = discrete.parted(Z)
    picks = combinations(rows, free.shape[1], count, np.random.default_rng(seed))
    padded, centre = jnp.asarray(padded_rows(Z)), float(Z[rows, -1].mean())
    train, fits = np.isin(np.arange(len(padded)), rows), []
    for flow in flows:
        new, kept = decided[picks[:, 0]], np.zeros(count, bool)
        if flow is not None and novelty is not None:
            mixed, kept = fetch(recombined(flow, novelty, jnp.asarray(padded_rows(free)), picks))
            new[:, discrete.continuous] += mixed
        fits.append(_regressions(padded, train, jnp.asarray(new), kept, centre, jnp.asarray(sigmas)))
    return Fits(*map(np.array, zip(*fits, strict=True))), centre
