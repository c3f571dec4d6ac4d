"""The compiled programs that fit source weights in every fold. Each takes a batch that shares eta and label_scale."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jitl.core import NonNegativeRidge, ditl_problem, klitl_problem, solve
from jitl.core.kernels import gaussian
from jitl.core.precision import epsilon, safe_divide
from jitl.core.weighting import joint_distances, scale_to_mean_one
from jitl.search.batching import map_live
from jitl.search.task import Leaf
from jitl.search.workspace import Rows


class Weights(NamedTuple):
    """The weight functions of some settings, each field with leading (setting, fold) axes."""

    alpha: Leaf  # (N,)
    weights: Leaf  # (N,)
    target_fit: Leaf  # (M,): DITL's step 2 prediction, or KLITL's log weight, at every target row
    status: Leaf


class FoldMasks(NamedTuple):
    source: Leaf  # (folds, N)
    target: Leaf  # (folds, M)
    live: Leaf  # (folds,): False for padding


class DITLItems(NamedTuple):
    eta: Leaf
    label_scale: Leaf
    sigma: Leaf
    gamma: Leaf
    source_dual: Leaf  # (N,)


def _joint(rows: Rows, which: slice | Array, label_scale: Array) -> Array:
    n = len(rows.source_weights)
    return joint_distances(rows.distances[which, :n], rows.y[which], rows.y[:n], label_scale)


def _source_kernel(rows: Rows, eta: Array, label_scale: Array) -> Array:
    return gaussian(_joint(rows, slice(len(rows.source_weights)), label_scale), eta)


def _ditl_problem(rows: Rows, which: slice | Array, item: DITLItems) -> NonNegativeRidge:
    distances, joint = rows.distances[which, : len(rows.source_weights)], _joint(rows, which, item.label_scale)
    return ditl_problem(distances, joint, item.source_dual, rows.y[which], item.sigma, item.eta, item.gamma)


def _over_folds(fit: Callable[[Any], Any], folds: Any, live: Array, at_once: int) -> Any:
    """`vmap` over `at_once` folds at a time."""
    return lax.map(fit, folds, batch_size=at_once) if at_once > 1 else map_live(fit, folds, live, vectorise=False)


def ditl_weights(
    shared: tuple[Rows, FoldMasks],
    batch: DITLItems,
    live: Array,
    *,
    solver: str,
    raw: bool,
    folds_at_once: int,
    vectorise: bool,
) -> Weights:
    rows, folds = shared

    def fit(item: DITLItems) -> tuple[Array, Array, Array]:
        problem = _ditl_problem(rows, slice(len(rows.source_weights), None), item)
        solved = _over_folds(lambda mask: solve(problem.on_rows(mask), solver), folds.target, folds.live, folds_at_once)
        return solved.solution, solved.solution @ problem.A.T, solved.status

    alpha, target_fit, status = map_live(fit, batch, live, vectorise)
    weights = alpha @ _source_kernel(rows, batch.eta[0], batch.label_scale[0]) * rows.source_weights
    if not raw:
        alpha, weights = scale_to_mean_one(alpha, weights, rows.source_weights)
    return Weights(alpha, weights, target_fit, status)


def ditl_gamma_unit(shared: tuple[Rows, Array], batch: DITLItems, live: Array) -> Array:
    """The mean squared length of a row of A. Source rows stand in for the target, so that none of its labels count."""
    rows, probes = shared
    others = probes[:, None] != jnp.arange(len(rows.source_weights))

    def unit(item: DITLItems) -> Array:
        # A target row can sit right on a bump that every probe misses. The floor keeps its problem solvable.
        floor = epsilon(rows.y) ** 0.5 * (item.source_dual**2).sum() / rows.source_weights.sum()
        return (others * _ditl_problem(rows, probes, item).A ** 2).sum(axis=1).mean() + floor

    return map_live(unit, batch, live, vectorise=False)


def klitl_weights(
    shared: tuple[Rows, FoldMasks], batch: tuple[Array, Array], live: Array, *, solver: str, folds_at_once: int
) -> Weights:
    """For a batch of one (eta, label_scale)."""
    rows, (sources, train, live_folds) = shared
    eta, label_scale = batch[0][0], batch[1][0]
    kernel = _source_kernel(rows, eta, label_scale)
    joint = _joint(rows, slice(len(kernel), None), label_scale)
    bump_means = sources * (sources.astype(kernel.dtype) @ kernel) / sources.sum(axis=1, keepdims=True)

    def fit(fold: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        means, mask = fold
        problem, row_logs = klitl_problem(joint, means, eta)
        solved = solve(problem.on_rows(mask), solver)
        return safe_divide(solved.solution, means), jnp.log(problem.L @ solved.solution) + row_logs, solved.status

    alpha, target_fit, status = _over_folds(fit, (bump_means, train), live_folds, folds_at_once)
    return jax.tree.map(lambda field: field[None], Weights(alpha, sources * (alpha @ kernel), target_fit, status))
