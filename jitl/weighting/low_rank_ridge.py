"""Weighted ridge on Nyström features. Rows stream past once per sigma and set of weights, and leave only their sums."""

from collections.abc import Iterator
from functools import lru_cache, partial

import jax.numpy as jnp
import numpy as np
from jax import Array

from jitl.core import gaussian_kernel, nystrom_features
from jitl.core.elimination import eliminate
from jitl.core.precision import epsilon, precise_jit
from jitl.core.ridge import row_noise
from jitl.core.split_kernel import SplitFeatures, split_features
from jitl.runtime.batching import rows_of
from jitl.runtime.jobs import Job
from jitl.runtime.padding import Leaf, chunks_of, completed, merged, pack, padded_rows, padded_size, unpack
from jitl.runtime.policy import MANY
from jitl.runtime.streaming import GaussianBasis
from jitl.tuning.settings import Settings, columns_of, distinct, table
from jitl.weighting import low_rank_programs as programs
from jitl.weighting.preconditioned import Preconditioned
from jitl.weighting.ridge_programs import Eliminations
from jitl.weighting.ridge_solver import Ridge
from jitl.weighting.workspace import Workspace

# Sets of weights that share one pass over the rows, and systems that share one copy of the sums.
_LANES, _SYSTEMS = 5, 16

# Up to this many target rows, eliminating the source once beats solving each fold.
_MOST_CONDITIONED_ROWS = 512
# What solving a system costs, beside taking its sums.
_SOLVE_SHARE = 0.08


@precise_jit()
def _tamed(X: Array, y: Array, present: Array, dual: Array, sigma: float, ridge: float) -> Array:
    """Coefficients at the centres X that give nearly the same function as `dual`, and look like exact ones.

    DITL weighs the coefficients one by one. Exact ones are residuals over the ridge, while Nyström's are arbitrary
    wherever the centres' kernel matrix is nearly singular. These are kernel ridge on the centres, with the labels moved
    by what the other rows add to the fit.
    """
    K = gaussian_kernel(X, X, sigma)
    factor = eliminate(K, row_noise(present, jnp.maximum(ridge, 4 * epsilon(K) * len(K))), 1)
    alone = factor.solve(y[:, None])
    return (alone + factor.solve(K @ (dual[:, None] - alone)))[:, 0] * present


def _basis(space: Workspace, sigma: float) -> GaussianBasis:
    source, target = (padded_rows(rows.X).astype(space.task.dtype) for rows in space.task.bumps())
    return GaussianBasis(source, target, np.array(sigma, space.task.dtype))


class _Features:
    """The Nyström features at one sigma."""

    def __init__(self, space: Workspace, sigma: float, source_only: bool = False) -> None:
        source, target = (rows.padded().weights > 0 for rows in space.task.bumps())
        self.space, self.basis = space, _basis(space, sigma)
        present = np.r_[source, target & (not source_only)]
        self.whitening, fitting = space.stream.whitening(self.basis, present), space.capacity(len(present) ** 2)
        self.lanes = min(_LANES, fitting)
        self.options = {
            "panels": space.policy.panels(len(present), MANY),
            "vectorise": space.policy.vectorises and fitting >= _SYSTEMS,
        }

    def passes(self, domain: int, weights: Leaf, lanes: np.ndarray) -> Iterator[dict[int, Leaf]]:
        """The sums over the source (0) or the target (1), for a few rows of `weights` at a time. Lane -1 is empty."""
        X, y, _ = self.space.task.target if domain else self.space.task.source
        if (lanes < 0).any():
            yield {-1: np.zeros((len(self.whitening) + 2,) * 2)}
        for chunk in chunks_of(np.unique(lanes[lanes >= 0]), self.lanes):
            labels = np.c_[y, np.ones(len(y))]
            sums = self.space.stream.moments(self.basis, self.whitening, X, labels, weights[chunk, : len(y)])
            sums *= self.space.task.multiplicity[domain]
            yield dict(zip(chunk.tolist(), sums, strict=True))

    def solve(self, systems: Settings, source: dict[int, Leaf], target: dict[int, Leaf]) -> Leaf:
        packed = pack(distinct(systems, ["source", "target"])[1], _SYSTEMS)

        def items(which: np.ndarray) -> programs.Systems:
            chosen = systems[packed[which]]
            sums = [
                [source[int(lane)] for lane in chosen["source"][:, 0]],
                [target[int(lane)] for lane in chosen["target"][:, 0]],
            ]
            stacked = [parts[0][None] if len(parts) == 1 else self.space.xp.stack(parts) for parts in sums]
            strengths = np.where(packed[which] >= 0, chosen["source_strength"], np.nan)
            return programs.Systems(stacked[0], stacked[1], strengths, chosen["ridge"], chosen["centre"])

        batcher, apart = self.space.stream.batcher, np.arange(len(packed))
        return unpack(packed, batcher.map(programs.low_rank_duals, self.whitening, items, apart, 1, **self.options))

    def conditioned(self, settings: Settings, weights: Leaf) -> Leaf:
        space, (items, packed) = self.space, Eliminations.of(settings)
        shared = (
            self.basis,
            self.whitening,
            next(self.passes(0, weights[None], np.zeros(1, int)))[0],
            space.task.target.padded(),
            space.folds,
        )
        return unpack(
            packed,
            space.stream.batcher.map(
                programs.low_rank_folds, shared, rows_of(items), items.sigma, _SYSTEMS, **self.options
            ),
        )


@precise_jit("rank")
def _split(basis: GaussianBasis, whitening: Array, X: Array, present: Array, rank: int) -> SplitFeatures:
    return split_features(nystrom_features(basis(X), whitening), present, rank)


def _direct_share(settings: Settings, keys: np.ndarray) -> float:
    """What each setting costs beside one pass over the rows, which serves a sigma and a set of weights."""
    passes, _ = distinct(table({"sigma": settings["sigma"], "weights": keys}), ["sigma", "weights"])
    return len(passes) / len(settings) + _SOLVE_SHARE


class LowRankRidge(Ridge):
    def __init__(self, space: Workspace) -> None:
        self.space, size = space, sum(padded_size(len(rows.y)) for rows in space.task.bumps())
        # A whitening serves the search and then the final fit.
        self._features = features = lru_cache(min(3, space.room(size**2)))(partial(_Features, space))

        def split(sigma: float, rank: int) -> SplitFeatures:
            X = np.r_[padded_rows(space.task.source.X), padded_rows(space.task.target.X)]
            present = 1.0 * (np.r_[space.source_weights, space.target_weights] > 0)
            own, put = features(sigma), space.stream.batcher.put
            return _split(put(own.basis), put(own.whitening), put(X), put(present), rank)

        self.preconditioned = Preconditioned(space, split, columns=size, products=2 * size, direct_steps=size // 2)

    def fit(self, settings: Settings, weights: Leaf, keys: np.ndarray, centre: float) -> Leaf:
        space, systems = self.space, table({**columns_of(settings), "source": keys, "target": 0, "centre": centre})
        solved, found = np.arange(0), np.zeros((0, 0))
        # Splitting the features costs more than a few passes, so only those of the search are used.
        if self.preconditioned.holds_kernels:
            rows = self._row_weights(settings, weights, keys)
            solved, found = self.preconditioned.fits(settings, rows, centre, _direct_share(settings, keys))
            for row, sigma in zip(found, settings["sigma"][solved], strict=True):
                row[:] = row @ self._features(sigma).whitening
        return completed(
            (solved, found), len(settings), lambda rest: self._duals(systems[rest], weights, space.target_weights[None])
        )

    def fit_source(self, settings: Settings) -> Leaf:
        systems = table({**columns_of(settings), "source_strength": 1, "source": 0, "target": -1, "centre": 0})
        space, centres = self.space, self.space.task.bumps()[0].padded()
        duals = self._duals(systems, space.source_weights[None], space.target_weights[None])[:, : space.n_bumps]
        X, y, present = (jnp.asarray(array, space.task.dtype) for array in centres)
        return space.xp.stack(
            [
                _tamed(X, y, present, jnp.asarray(dual, X.dtype), float(sigma), float(ridge * space.bump_share))
                for dual, sigma, ridge in zip(duals, systems["sigma"], systems["ridge"], strict=True)
            ]
        )

    def shared_folds(self, settings: Settings, weights: Leaf) -> Job[np.ndarray]:
        space = self.space
        positive = (settings["ridge"] * settings["source_strength"]).all()
        if not (space.n_source and positive) or space.n_target > _MOST_CONDITIONED_ROWS:
            setting, fold = np.indices((len(settings), len(space.task.splits))).reshape(2, -1)
            residuals = yield self._residuals(settings[setting], fold, weights[None], 0)
            return residuals.reshape(len(settings), len(space.task.splits), -1)
        by_sigma = (np.flatnonzero(settings["sigma"] == sigma) for sigma in np.unique(settings["sigma"]))
        parts = [(at, self._features(settings["sigma"][at[0]]).conditioned(settings[at], weights)) for at in by_sigma]
        return (yield merged(parts))

    def separate_folds(self, settings: Settings, weights: Leaf, keys: np.ndarray) -> Job[np.ndarray]:
        share = _direct_share(settings, keys)
        residuals = yield from self.preconditioned.folds(self._unsolved(settings), settings, weights, keys, share)
        setting, fold = np.nonzero(np.isnan(residuals).any(axis=2))
        if len(setting):
            lanes, every = keys[setting] * weights.shape[1] + fold, weights.reshape(-1, weights.shape[2])
            residuals[setting, fold] = yield self._residuals(settings[setting], fold, every, lanes)
        return residuals

    def _residuals(self, settings: Settings, fold: np.ndarray, weights: Leaf, lanes: np.ndarray | int) -> Leaf:
        """Each setting's residuals (E,) in its `fold`, under its lane of the source's `weights`."""
        space, folds, (X, y, _) = self.space, self.space.folds, self.space.task.target
        systems = table({**columns_of(settings), "target": fold, "source": lanes, "centre": folds.centre[fold]})
        duals, residuals = self._duals(systems, weights, folds.train_weights), []
        _, groups = distinct(systems, ["sigma", "target"])
        for group in np.unique(groups):
            which = np.flatnonzero(groups == group)
            sigma, rows = systems["sigma"][which[0]], folds.left_out[fold[which[0]]]
            predictions = space.stream.expand(_basis(space, sigma), X[rows], duals[which])
            residuals.append((which, y[rows] - systems["centre"][which, None] - predictions))
        return merged(residuals)

    def _duals(self, systems: Settings, source_weights: Leaf, target_weights: Leaf) -> Leaf:
        """The fields `source` and `target` index the weights. A target of -1 leaves out its rows and its centres."""
        space, systems = self.space, systems.copy()
        systems["source"][(systems["source_strength"] == 0) | (space.n_source == 0)] = -1
        source_lane, target_lane = systems["source"].astype(int), systems["target"].astype(int)
        duals = []
        for sigma in np.unique(systems["sigma"]):
            features = self._features(sigma) if target_lane.max() >= 0 else _Features(space, sigma, source_only=True)
            here = systems["sigma"] == sigma
            for target in features.passes(1, target_weights, target_lane[here]):
                waiting = here & np.isin(target_lane, list(target))
                for source in features.passes(0, source_weights, source_lane[waiting]):
                    ready = waiting & np.isin(source_lane, list(source))
                    duals.append((np.flatnonzero(ready), features.solve(systems[ready], source, target)))
        return merged(duals)
