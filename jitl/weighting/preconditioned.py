"""Weighted ridge by preconditioned conjugate gradients, which both paths try before they factorise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jitl.core import Status
from jitl.core.conjugate_gradients import ridge_fits
from jitl.runtime.jobs import Job
from jitl.runtime.padding import Leaf, merged
from jitl.tuning.settings import Settings
from jitl.weighting.workspace import Workspace

# Costs are in steps of one lane. A preconditioner is given a rank at which it costs about this many.
_SETUP_STEPS = 25
# The least that a lane takes, and what splitting a kernel takes for each of its leading directions.
_LEAST_STEPS, _SPLIT_STEPS = 40, 12
# Below this many products in a step, its other work outweighs them.
_FEWEST_PRODUCTS = 512**2
# A default search visits three kernels several times. More are kept while they hold no more than so many numbers.
_KERNELS_KEPT, _NUMBERS_KEPT = 3, 2**25
# A fit is scored on no rows, so `prediction_scale` makes this 1e-9 of the labels.
_FIT_TOLERANCE = 1e-5


class Lanes(NamedTuple):
    ridge: Leaf
    centre: Leaf
    weights: Leaf  # (N + M,)
    shares: Leaf  # (M,): each target row's part in the lane's score


def preconditioned_lanes(
    shared: tuple[Any, Array, Array, Array], batch: Lanes, live: Array, *, at_once: int
) -> tuple[Array, Array]:
    """Each lane's coefficients, and its residuals at the target rows. Both are NaN unless it converged."""
    kernel, y, tolerance, patience = shared
    n = len(y) - batch.shares.shape[1]
    labels, weights, shares = y - batch.centre[:, None], batch.weights * live[:, None], batch.shares
    solved, residuals = ridge_fits(
        kernel, labels, weights, batch.ridge, jnp.pad(shares, ((0, 0), (n, 0))), tolerance, patience, at_once
    )
    converged = (solved.status == Status.CONVERGED)[:, None]
    return jnp.where(converged, solved.solution, jnp.nan), jnp.where(converged, residuals[:, n:], jnp.nan)


class Preconditioned:
    """Solves what it can for less than a direct solve would cost, and leaves NaN for the rest.

    `split(sigma, rank)` splits the kernel on the workspace's rows. That holds two matrices of `columns` columns, and
    a step takes so many `products` for each row. A direct solve costs `direct_steps`.
    """

    def __init__(
        self, space: Workspace, split: Callable[[float, int], Any], columns: int, products: int, direct_steps: int
    ) -> None:
        self.space, self._split, self._direct_steps, size = space, split, direct_steps, space.n_rows * columns
        self._rank = 32 * max(1, round((_SETUP_STEPS * products) ** 0.5 / 32))
        # Splitting takes as much memory again as its result.
        self._most_kept = min(space.room(size) // 2 - 1, max(_KERNELS_KEPT, _NUMBERS_KEPT // size))
        self.is_usable = self._most_kept > 0 and space.n_rows * products >= _FEWEST_PRODUCTS and self._rank < columns
        self._kept: dict[float, Any] = {}
        self.tolerance = space.task.tolerance

    @property
    def holds_kernels(self) -> bool:
        return bool(self._kept)

    def forget(self) -> None:
        self._kept.clear()

    def folds(
        self,
        residuals: np.ndarray,
        settings: Settings,
        weights: Leaf,
        keys: np.ndarray,
        direct_share: float = 1,
        slowness: int = 1,
    ) -> Job[np.ndarray]:
        """Fill in the `residuals` (settings, folds, E) that are NaN. `weights` are (keys, folds or 1, N).

        A setting's fold would otherwise cost `direct_share` of a direct solve. A lane is expected to take `slowness`
        times its least steps.
        """
        space, folds, (setting, fold) = self.space, self.space.folds, np.nonzero(np.isnan(residuals).any(axis=2))
        source_count, target_count = space.task.multiplicity
        shares = np.zeros((len(folds.centre), space.n_target))
        np.add.at(shares, (np.arange(len(shares))[:, None], folds.left_out), folds.test_shares)

        def lanes(which: np.ndarray) -> Lanes:
            chosen, own = settings[setting[which]], fold[which]
            source = weights[keys[setting[which]], own % weights.shape[1]] * chosen["source_strength"][:, None]
            rows = space.xp.hstack([source * source_count, folds.train_weights[own] * target_count])
            return Lanes(chosen["ridge"], folds.centre[own], rows, shares[own])

        tried, found = self._solved(settings[setting], lanes, self.tolerance, direct_share, 1, slowness)
        if len(tried):
            residuals[setting[tried], fold[tried]] = np.take_along_axis((yield found), folds.left_out[fold[tried]], 1)
        return residuals

    def fits(
        self, settings: Settings, weights: Leaf, centre: float, direct_share: float = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the settings that were solved under final `weights` (settings, N + M), and the solutions."""

        def lanes(which: np.ndarray) -> Lanes:
            blank = np.zeros((len(which), self.space.n_target))
            return Lanes(settings["ridge"][which], np.full(len(which), centre), weights[which], blank)

        # An accelerator factorises a few systems together, and so need not wait to hear which ones converged.
        own = settings[:0] if self.space.policy.keeps_results else settings
        tried, found = self._solved(own, lanes, _FIT_TOLERANCE, direct_share, part=0)
        converged = np.isfinite(found).all(axis=1)
        return tried[converged], found[converged]

    def _solved(
        self,
        settings: Settings,
        lanes: Callable[[np.ndarray], Lanes],
        tolerance: float,
        direct_share: float,
        part: int,
        slowness: int = 1,
    ) -> tuple[np.ndarray, Leaf]:
        """The lanes that were worth a try, and that `part` of their results."""
        space, patience, tried = self.space, direct_share * self._direct_steps, list[np.ndarray]()

        def at_sigma(sigma: float, own: np.ndarray) -> Leaf:
            width = space.width("preconditioned", 12 * space.n_rows + self._rank**2, len(own))
            rounds = space.stream.batcher.rounds(
                preconditioned_lanes,
                (self._kernel(sigma), space.labels, np.array(tolerance), np.array(int(patience))),
                lambda which: lanes(own[which]),
                np.zeros(len(own)),
                width,
                loops_over=space.n_rows,
                at_once=space.stream.steps_at_once(width, space.n_rows * self._rank),
            )
            return merged([(places, results[part]) for places, results in rounds])

        # Lanes of a like ridge need about as many steps, so they share a batch.
        with np.errstate(divide="ignore", invalid="ignore"):
            order, found = np.argsort(settings["ridge"] / settings["source_strength"], kind="stable"), []
        for sigma in sorted(set(settings["sigma"].tolist()), key=lambda sigma: sigma not in self._kept):
            own = order[(settings["sigma"] == sigma)[order] & (settings["ridge"] > 0)[order]]
            splitting = 0 if sigma in self._kept else _SPLIT_STEPS * self._rank
            if self.is_usable and len(own) * (patience - slowness * _LEAST_STEPS) > splitting:
                tried.append(own)
                found.append(at_sigma(sigma, own))
        return (np.concatenate(tried), space.xp.concatenate(found)) if tried else (np.arange(0), np.zeros((0, 0)))

    def _kernel(self, sigma: float) -> Any:
        if sigma not in self._kept:
            while len(self._kept) >= self._most_kept:
                del self._kept[next(iter(self._kept))]
            self._kept[sigma] = self._split(sigma, self._rank)
        return self._kept[sigma]
