"""The compiled programs that fit weighted ridge. Each takes a batch of items that share sigma."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jitl.core import (
    Evidence,
    Status,
    condition_on_source,
    held_out_residuals,
    ridge_dual,
    ridge_evidence,
    ridge_predictions,
)
from jitl.runtime.batching import map_live
from jitl.runtime.padding import Leaf, pack
from jitl.tuning.settings import Settings, distinct, rounded, table
from jitl.weighting.task import Folds
from jitl.weighting.workspace import Rows


class Fits(NamedTuple):
    sigma: Leaf
    ridge: Leaf
    weights: Leaf  # (N + M,)
    centre: Leaf


def duals(shared: tuple[Rows, None], batch: Fits, live: Array, *, panels: int, vectorise: bool) -> tuple[Array, Array]:
    """Each fit's dual coefficients (N + M,), and its residuals at the target rows (M,)."""
    rows, _ = shared
    K, n = rows.kernel(batch.sigma[0]), len(rows.source_weights)
    y = rows.y - batch.centre[:, None]
    dual = map_live(
        lambda fit: ridge_dual(K, fit[0], fit[1], fit[2], panels), (y, batch.weights, batch.ridge), live, vectorise
    )
    return dual, y[:, n:] - dual @ K[n:].T


def evidence(shared: tuple[Rows, None], batch: tuple[Array, Array], live: Array, *, vectorise: bool) -> Evidence:
    """The evidence of a source-free task for each (sigma, ridge)."""
    (rows, _), (sigma, ridge) = shared, batch
    K = rows.kernel(sigma[0])
    return map_live(lambda noise: ridge_evidence(K, rows.y, rows.target_weights, noise), ridge, live, vectorise)


class Refits(NamedTuple):
    sigma: Leaf
    ridge: Leaf
    centre: Leaf
    train: Leaf  # (T,): indices among all rows, which the batch shares
    weights: Leaf  # (T,)
    test: Leaf  # (E,)


def refitted_folds(shared: tuple[Rows, None], batch: Refits, live: Array, *, panels: int, vectorise: bool) -> Array:
    """Residuals (E,) from a factorisation of the training rows alone."""
    rows, _ = shared
    train, test = batch.train[0], batch.test[0]
    K, K_test = (rows.kernel(batch.sigma[0])[which[:, None], train] for which in (train, test))

    def residuals(fit: Refits) -> Array:
        y = rows.y - fit.centre
        return y[test] - K_test @ ridge_dual(K, y[train], fit.weights, fit.ridge, panels)

    return map_live(residuals, batch, live, vectorise)


class Eliminations(NamedTuple):
    sigma: Leaf
    source_ridge: Leaf
    ridges: Leaf  # (S,): the ridges that, each with its own strength, make this source_ridge

    @classmethod
    def of(cls, settings: Settings) -> tuple[Eliminations, np.ndarray]:
        """The items that cover some settings, and the settings' places among their ridges."""
        # Rounding the ratio lets 0.1 / 1 and 0.01 / 0.1 share a factorisation.
        ratios = table(
            {"sigma": settings["sigma"], "ratio": rounded(settings["ridge"] / settings["source_strength"], 14)}
        )
        packed = pack(distinct(ratios, ["sigma", "ratio"])[1], 8)
        first = ratios[packed[:, 0]]
        return cls(first["sigma"], first["ratio"], np.where(packed >= 0, settings["ridge"][packed], np.nan)), packed


def eliminated_folds(
    shared: tuple[Rows, tuple[Array, Folds]], batch: Eliminations, live: Array, *, panels: int, vectorise: bool
) -> Array:
    """Residuals (S, folds, E) under source weights that all folds share, from one factorisation of the source."""
    rows, (source_weights, folds) = shared
    K = rows.kernel(batch.sigma[0])
    Y = jnp.column_stack([rows.y, jnp.ones_like(rows.y)])

    def eliminate(item: Eliminations) -> Array:
        conditioned = condition_on_source(K, Y, source_weights, item.source_ridge, panels)
        return conditioned_folds(conditioned, rows.target_weights, folds, item.ridges, vectorise)

    return map_live(eliminate, batch, live, vectorise)


def conditioned_folds(
    conditioned: tuple[Array, Array], weights: Array, folds: Folds, ridges: Array, vectorise: bool
) -> Array:
    """Residuals (S, folds, E), from `condition_on_source` for the labels and for a column of ones."""

    def residuals(ridge: Array) -> Array:
        both = held_out_residuals(*conditioned, weights, ridge, folds.left_out)
        # Residuals are linear in the labels, so each fold can subtract its own centre afterwards.
        return both[..., 0] - folds.centre[:, None] * both[..., 1]

    return map_live(residuals, ridges, ~jnp.isnan(ridges), vectorise)


class ShiftedLanes(NamedTuple):
    sigma: Leaf
    ridge: Leaf
    strengths: Leaf  # (S,)
    source_weights: Leaf  # (N,)
    fold: Folds


def shifted_folds(shared: tuple[Rows, tuple[Array, Array]], batch: ShiftedLanes, live: Array) -> Array:
    """Residuals (S, E) for lanes that each have their own source weights and fold: NaN unless they converged."""
    rows, (patience, tolerance) = shared
    y = rows.y - batch.fold.centre[:, None]
    solved = ridge_predictions(
        rows.kernel(batch.sigma[0]),
        y,
        (batch.source_weights, batch.fold.train_weights),
        batch.ridge,
        jnp.where(live[:, None], batch.strengths, jnp.nan),
        batch.fold.left_out,
        patience,
        batch.fold.test_shares,
        tolerance,
    )
    labels = jnp.take_along_axis(y[:, len(rows.source_weights) :], batch.fold.left_out, axis=1)
    return jnp.where((solved.status == Status.CONVERGED)[:, :, None], labels[:, None, :] - solved.solution, jnp.nan)
