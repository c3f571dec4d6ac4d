"""The compiled programs that fit ridge from sums of c cᵀ, where c is a row's P features, its label and a 1."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jitl.core import nystrom_dual, nystrom_features
from jitl.core.elimination import eliminate
from jitl.data.domain import Domain
from jitl.runtime.batching import map_live
from jitl.runtime.padding import Leaf
from jitl.runtime.streaming import GaussianBasis
from jitl.weighting.ridge_programs import Eliminations, conditioned_folds
from jitl.weighting.task import Folds


class Systems(NamedTuple):
    """Systems that share their sums."""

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


def low_rank_folds(
    shared: tuple[GaussianBasis, Array, Array, Domain, Folds],
    batch: Eliminations,
    live: Array,
    *,
    panels: int,
    vectorise: bool,
) -> Array:
    """`eliminated_folds`, from the source's sums."""
    basis, whitening, sums, target, folds = shared
    right = jnp.hstack([nystrom_features(basis(jnp.asarray(target.X)), whitening), sums[:-2, -2:]])
    Y = jnp.column_stack([target.y, jnp.ones_like(target.y)])

    def residuals(item: Eliminations) -> Array:
        factor = eliminate(sums[:-2, :-2], jnp.full(len(right), item.source_ridge), panels)
        whitened = jnp.vstack(factor.forward(right)[0])
        products = jnp.where(factor.sound, whitened[:, :-2].T @ whitened, jnp.nan)
        conditioned = item.source_ridge * products[:, :-2], Y - products[:, -2:]
        return conditioned_folds(conditioned, jnp.asarray(target.weights), folds, item.ridges, vectorise)

    return map_live(residuals, batch, live, vectorise)
