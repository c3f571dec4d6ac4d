"""Weighted ridge on Nyström features. Rows stream past once per sigma and set of weights, and leave only their sums."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jitl.core import gaussian_kernel, nystrom_dual, nystrom_whitening
from jitl.core.elimination import eliminate, panel_count
from jitl.core.precision import precise_jit
from jitl.core.ridge import row_noise
from jitl.search.batching import map_live
from jitl.search.ridge import Ridge
from jitl.search.scores import chunks_of
from jitl.search.settings import Settings, columns_of, distinct, pack, product, table, unpack
from jitl.search.streaming import GaussianBasis
from jitl.search.task import Domain, Leaf, padded_rows

# Sets of weights that share one pass over the rows, and systems that share one copy of the sums.
_LANES, _SYSTEMS = 5, 16


class Systems(NamedTuple):
    """Systems that share their sums of c cᵀ, where c is a row's features, its label and a 1."""

    source: Leaf  # (P + 2, P + 2)
    target: Leaf
    strength: Leaf  # (S,), padded with NaN
    ridge: Leaf
    centre: Leaf


def low_rank_duals(whitening: Array, batch: Systems, live: Array, *, panels: int, vectorise: bool) -> Array:
    """The coefficients (1, S, P) of a batch of one item."""
    source, target, *numbers = (field[0] for field in batch)

    def solve(system: list[Array]) -> Array:
        strength, ridge, centre = system
        sums = strength * source + target
        right = sums[:-2, -2:-1] - centre * sums[:-2, -1:]
        return nystrom_dual(sums[:-2, :-2], right, whitening, ridge, panels)[:, 0]

    return map_live(solve, numbers, live[0] & ~jnp.isnan(numbers[0]), vectorise)[None]


@precise_jit()
def _whitening(basis: GaussianBasis, present: Array) -> Array:
    return nystrom_whitening(basis(jnp.vstack([basis.source, basis.target])), present)


@precise_jit()
def _tamed(X: Array, y: Array, present: Array, dual: Array, sigma: float, ridge: float) -> Array:
    """Coefficients at the centres X that give nearly the same function as `dual`, and look like exact ones.

    DITL weighs the coefficients one by one. Exact ones are residuals over the ridge, while Nyström's are arbitrary
    wherever the centres' kernel matrix is nearly singular. These are kernel ridge on the centres, with the labels moved
    by what the other rows add to the fit.
    """
    K = gaussian_kernel(X, X, sigma)
    factor = eliminate(K, row_noise(present, ridge), 1)
    alone = factor.solve(y[:, None])
    return (alone + factor.solve(K @ (dual[:, None] - alone)))[:, 0] * present


class LowRankRidge(Ridge):
    def fit(self, settings: Settings, weights: np.ndarray, keys: np.ndarray, centre: float) -> np.ndarray:
        systems = table({**columns_of(settings), "source": keys, "target": 0, "centre": centre})
        return self._duals(systems, weights, self.space.target_weights[None])

    def fit_source(self, settings: Settings) -> np.ndarray:
        systems = table({**columns_of(settings), "source_strength": 1, "source": 0, "target": 0, "centre": 0})
        space, centres = self.space, self.space.task.bumps()[0].padded()
        duals = self._duals(systems, space.source_weights[None], None)[:, : space.n_bumps]
        share = centres.weights.sum() / (space.source_weights.sum() * space.task.multiplicity[0])
        arrays = [array.astype(space.task.dtype) for array in centres]
        return np.array(
            [
                _tamed(*arrays, dual.astype(space.task.dtype), float(sigma), float(ridge * share))
                for dual, sigma, ridge in zip(duals, systems["sigma"], systems["ridge"], strict=True)
            ]
        )

    def shared_folds(self, settings: Settings, weights: np.ndarray) -> np.ndarray:
        return self._residuals(settings, weights[None], np.zeros((len(settings), len(self.space.task.splits))))

    def separate_folds(self, settings: Settings, weights: np.ndarray, keys: np.ndarray) -> np.ndarray:
        lanes = np.arange(weights.shape[0] * weights.shape[1]).reshape(weights.shape[:2])
        return self._residuals(settings, weights.reshape(lanes.size, -1), lanes[keys])

    def _residuals(self, settings: Settings, weights: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        space, folds = self.space, self.space.folds
        pairs = product({"target": np.arange(len(folds.centre))}, settings)
        fold, (X, y, _) = pairs["target"].astype(int), space.task.target
        systems = table({**columns_of(pairs), "source": lanes.ravel(), "centre": folds.centre[fold]})
        duals, residuals = self._duals(systems, weights, folds.train_weights), np.empty(folds.left_out[fold].shape)
        _, groups = distinct(systems, ["sigma", "target"])
        for group in np.unique(groups):
            which = np.flatnonzero(groups == group)
            sigma, rows = systems["sigma"][which[0]], folds.left_out[fold[which[0]]]
            predictions = space.stream.expand(self._basis(sigma), X[rows], duals[which])
            residuals[which] = y[rows] - systems["centre"][which, None] - predictions
        return residuals.reshape(len(settings), len(folds.centre), -1)

    def _basis(self, sigma: float) -> GaussianBasis:
        source, target = (padded_rows(rows.X) for rows in self.space.task.bumps())
        return GaussianBasis(source, target, np.array(sigma))

    def _duals(self, systems: Settings, source_weights: np.ndarray, target_weights: np.ndarray | None) -> np.ndarray:
        """The fields `source` and `target` index the weights. Without target weights, its centres are left out too."""
        space, (source, target) = self.space, (rows.padded().weights > 0 for rows in self.space.task.bumps())
        present = np.r_[source, target & (target_weights is not None)].astype(space.task.dtype)
        duals, nothing = np.empty((len(systems), len(present))), np.zeros((len(present) + 2,) * 2)
        borrows = (systems["source_strength"] > 0) & (space.n_source > 0)
        source_lane, target_lane = np.where(borrows, systems["source"], -1).astype(int), systems["target"].astype(int)
        at_once = min(_LANES, space.capacity(len(present) ** 2))

        def passes(domain: int, lanes: np.ndarray) -> Iterator[dict[int, np.ndarray]]:
            """The sums of a few lanes at a time. Lane -1 has no rows."""
            weights = source_weights if domain == 0 else target_weights
            if weights is None or (lanes < 0).any():
                yield {0 if weights is None else -1: nothing}
            for chunk in chunks_of(np.unique(lanes[lanes >= 0]), at_once) if weights is not None else ():
                rows = space.task.target if domain else space.task.source
                sums = self._sums(basis, whitening, rows, weights[chunk, : len(rows.y)])
                sums *= space.task.multiplicity[domain]
                yield dict(zip(chunk.tolist(), sums, strict=True))

        for sigma in np.unique(systems["sigma"]):
            basis, here = self._basis(sigma), systems["sigma"] == sigma
            whitening = np.asarray(_whitening(jax.tree.map(lambda leaf: leaf.astype(present.dtype), basis), present))
            for target_sums in passes(1, target_lane[here]):
                waiting = here & np.isin(target_lane, list(target_sums))
                for source_sums in passes(0, source_lane[waiting]):
                    ready = waiting & np.isin(source_lane, list(source_sums))
                    sums = (
                        [source_sums[lane] for lane in source_lane[ready]],
                        [target_sums[lane] for lane in target_lane[ready]],
                    )
                    duals[ready] = self._solve(systems[ready], whitening, *sums)
        return duals

    def _sums(self, basis: GaussianBasis, whitening: np.ndarray, rows: Domain, weights: np.ndarray) -> np.ndarray:
        return self.space.stream.moments(basis, whitening, rows.X, np.c_[rows.y, np.ones(len(rows.y))], weights)

    def _solve(self, systems: Settings, whitening: np.ndarray, source: list, target: list) -> np.ndarray:
        space, packed = self.space, pack(distinct(systems, ["source", "target"])[1], _SYSTEMS)

        def items(which: np.ndarray) -> Systems:
            rows, chosen = packed[which], systems[packed[which]]
            sums = ([lanes[row] for row in rows[:, 0]] for lanes in (source, target))
            strengths = np.where(rows >= 0, chosen["source_strength"], np.nan)
            stacked = (parts[0][None] if len(parts) == 1 else np.stack(parts) for parts in sums)
            return Systems(*stacked, strengths, chosen["ridge"], chosen["centre"])

        on_cpu = space.hardware.is_cpu
        options = {
            "panels": panel_count(len(whitening)) if on_cpu else 1,
            "vectorise": not on_cpu and space.capacity(len(whitening) ** 2) >= _SYSTEMS,
        }
        return unpack(
            packed, space.stream.batcher.map(low_rank_duals, whitening, items, np.arange(len(packed)), 1, **options)
        )
