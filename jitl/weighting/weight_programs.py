"""The compiled programs that solve for alpha in every fold. B source rows carry a bump."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jitl.core import NonNegativeRidge, Solution, ditl_problem, solve
from jitl.core.precision import epsilon
from jitl.core.weighting import joint_distances
from jitl.runtime.batching import map_live, scan_live
from jitl.runtime.padding import Leaf
from jitl.weighting.workspace import Rows


class Alphas(NamedTuple):
    """Each field has leading (setting, fold) axes."""

    alpha: Leaf  # (B,)
    target_fit: Leaf  # (M,): DITL's step 2 prediction, or KLITL's log weight, at every target row
    status: Leaf


class FoldMasks(NamedTuple):
    target: Leaf  # (folds, M)
    live: Leaf  # (folds,): False for padding


class DITLItems(NamedTuple):
    eta: Leaf
    label_scale: Leaf
    sigma: Leaf
    gamma: Leaf
    source_dual: Leaf  # (B,)
    follows: Leaf  # whether the item before differs in gamma alone


def _joint(rows: Rows, which: slice | Array, label_scale: Array) -> Array:
    n = len(rows.source_weights)
    return joint_distances(rows.distances[which, :n], rows.y[which], rows.y[:n], label_scale)


def _ditl_problem(rows: Rows, which: slice | Array, item: DITLItems) -> NonNegativeRidge:
    distances, joint = rows.distances[which, : len(rows.source_weights)], _joint(rows, which, item.label_scale)
    return ditl_problem(distances, joint, item.source_dual, rows.y[which], item.sigma, item.eta, item.gamma)


def _over_folds(fit: Callable[[Any], Any], folds: Any, live: Array, at_once: int) -> Any:
    """`vmap` over `at_once` folds at a time."""
    return lax.map(fit, folds, batch_size=at_once) if at_once > 1 else map_live(fit, folds, live, vectorise=False)


def ditl_alphas(
    shared: tuple[Rows, tuple[Array, Array]],
    batch: DITLItems,
    live: Array,
    *,
    solver: str,
    folds_at_once: int,
    vectorise: bool,
) -> Alphas:
    """The folds are their training rows (folds, T), padded with -1, and which of them are live."""
    rows, (trains, live_folds) = shared

    def fit(before: Array, item: DITLItems) -> tuple[Array, tuple[Array, Array, Array]]:
        A, y, gamma = _ditl_problem(rows, slice(len(rows.source_weights), None), item)

        def fit_fold(fold: tuple[Array, Array]) -> Solution:
            train, start = fold
            return solve(NonNegativeRidge(A[train], y[train], gamma).on_rows(train >= 0), solver, start=start)

        # The alpha of the next larger gamma saves half the steps.
        starts = jnp.where(item.follows & jnp.isfinite(before), before, 0)
        solved = _over_folds(fit_fold, (trains, starts), live_folds, folds_at_once)
        return solved.solution, (solved.solution, solved.solution @ A.T, solved.status)

    cold = jnp.zeros((len(trains), len(rows.source_weights)), rows.y.dtype)
    return Alphas(*scan_live(fit, cold, batch, live, vectorise))


def ditl_gamma_unit(shared: tuple[Rows, Array], batch: DITLItems, live: Array) -> Array:
    """The mean squared length of a row of A. Source rows stand in for the target, so that none of its labels count."""
    rows, probes = shared
    others = probes[:, None] != jnp.arange(len(rows.source_weights))

    def unit(item: DITLItems) -> Array:
        # A target row can sit right on a bump that every probe misses. The floor keeps its problem solvable.
        floor = epsilon(rows.y) ** 0.5 * (item.source_dual**2).sum() / rows.source_weights.sum()
        return (others * _ditl_problem(rows, probes, item).A ** 2).sum(axis=1).mean() + floor

    return map_live(unit, batch, live, vectorise=False)


def density_alphas(
    shared: tuple[Rows, FoldMasks],
    batch: tuple[Array, Array, Array],
    live: Array,
    *,
    function: Callable[..., Solution],
    solver: str,
    folds_at_once: int,
) -> Alphas:
    """For a batch of one: eta, label_scale, and the bumps' means over each fold's source rows (folds, B)."""
    (rows, folds), (eta, label_scale, bump_means) = shared, (field[0] for field in batch)
    joint = _joint(rows, slice(len(rows.source_weights), None), label_scale)

    def fit(fold: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        alpha, status, *_ = function(joint, *fold, eta, solver)
        return alpha, jax.nn.logsumexp(joint * (-0.5 / eta**2) + jnp.log(alpha)[None], axis=1), jnp.asarray(status)

    solved = _over_folds(fit, (bump_means, folds.target), folds.live, folds_at_once)
    return Alphas(*(field[None] for field in solved))
