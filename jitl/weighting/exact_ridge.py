"""Exact weighted ridge, by whichever route costs least."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jitl.core import Evidence
from jitl.core.precision import precise_jit
from jitl.core.split_kernel import SplitKernel, split_kernel
from jitl.runtime.batching import rows_of
from jitl.runtime.jobs import Job
from jitl.runtime.padding import Leaf, completed, pack, pad, padded_size, unpack
from jitl.tuning.scores import TOLERANCE
from jitl.tuning.settings import Settings, distinct, product, table
from jitl.weighting import ridge_programs as programs
from jitl.weighting.preconditioned import Preconditioned
from jitl.weighting.ridge_solver import Ridge
from jitl.weighting.workspace import Rows, Workspace

# What the other routes cost for one setting and fold, in steps of the recurrence that all strengths share.
_STEPS_PER_FACTORISATION, _STEPS_PER_PRECONDITIONED = 450, 30
# From this many strengths on, that recurrence is tried before the preconditioned one, which takes them one by one.
_MANY_STRENGTHS = 4
# Under shared weights a sigma's few lanes share one batch, which at full precision waits long for its smallest ridge.
_MIXED_SLOWNESS = 6
# By the bytes of a number. Float32 cannot give a score more digits.
_LEAST_TOLERANCE = {8: 1e-12, 4: 5e-3}


def _map_factorisations(
    space: Workspace,
    program: Callable[..., Any],
    shared: Any,
    items: Callable[[np.ndarray], Any],
    groups: np.ndarray,
    **options: int,
) -> Any:
    width = space.width("factorisations", 3 * space.n_rows**2, np.unique(groups, return_counts=True)[1].max())
    return space.map(program, shared, items, groups, width, vectorise=space.policy.vectorises, **options)


def evidence(space: Workspace, settings: Settings) -> Evidence:
    """Each setting's evidence, on a workspace without a source."""
    sigma, ridge = settings["sigma"], settings["ridge"]
    return _map_factorisations(space, programs.evidence, None, lambda which: (sigma[which], ridge[which]), sigma)


@precise_jit("rank")
def _split(rows: Rows, sigma: Array, rank: int) -> SplitKernel:
    present = jnp.concatenate([rows.source_weights, rows.target_weights]) > 0
    return split_kernel(rows.kernel(sigma), present.astype(rows.y.dtype), rank)


class ExactRidge(Ridge):
    def __init__(self, space: Workspace) -> None:
        def split(sigma: float, rank: int) -> SplitKernel:
            return _split(space.rows, space.stream.batcher.put(np.array(sigma)), rank)

        self.space, n = space, space.n_rows
        self.preconditioned = Preconditioned(space, split, columns=n, products=n, direct_steps=n // 2)

    def fit(self, settings: Settings, weights: Leaf, keys: np.ndarray, centre: float) -> Leaf:
        return self._fit(settings, self._row_weights(settings, weights, keys), centre)

    def fit_source(self, settings: Settings) -> Leaf:
        space, weights = self.space, np.tile(pad(self.space.source_weights, self.space.n_rows), (len(settings), 1))
        return self._fit(product({"source_strength": 1}, settings), weights, 0.0)[:, : space.n_source]

    def _fit(self, settings: Settings, weights: Leaf, centre: float) -> Leaf:
        return completed(
            self.preconditioned.fits(settings, weights, centre),
            len(settings),
            lambda rest: _fit_rows(self.space, settings[rest], weights[rest], centre)[0],
        )

    def shared_folds(self, settings: Settings, weights: Leaf) -> Job[np.ndarray]:
        space, (n_folds, n_left_out) = self.space, self.space.folds.left_out.shape
        # Inverting the target block costs about seven factorisations of its size.
        inverting = space.n_rows**3 + 7 * space.n_target**3 + n_folds * n_left_out**3
        refitting = n_folds * (space.n_rows - n_left_out) ** 3
        refits = space.n_target > 256 and refitting < inverting
        cost = refitting if refits else inverting * len(programs.Eliminations.of(settings)[1]) / len(settings)
        residuals = yield from self.preconditioned.folds(
            self._unsolved(settings),
            settings,
            weights[None, None],
            np.zeros(len(settings), int),
            cost / n_folds / space.n_rows**3,
            _MIXED_SLOWNESS if self.preconditioned.tolerance <= TOLERANCE else 1,
        )
        if (left := np.isnan(residuals).any(axis=(1, 2))).any():
            residuals[left] = yield (_refitted if refits else _eliminated)(space, settings[left], weights)
        return residuals

    def separate_folds(self, settings: Settings, weights: Leaf, keys: np.ndarray) -> Job[np.ndarray]:
        space, residuals, preconditions = self.space, self._unsolved(settings), self.preconditioned.is_usable
        # Sorting by ridge puts lanes that need about as many steps in one batch.
        systems = table({"sigma": settings["sigma"], "ridge": settings["ridge"], "weights": keys})
        _, system = distinct(systems, ["sigma", "ridge", "weights"])
        if not preconditions or np.bincount(system).mean() >= _MANY_STRENGTHS:
            patience = _STEPS_PER_PRECONDITIONED if preconditions else _STEPS_PER_FACTORISATION
            residuals = yield from _shifted(space, settings, weights, keys, system, patience)
        residuals = yield from self.preconditioned.folds(residuals, settings, weights, keys)
        setting, fold = np.nonzero(np.isnan(residuals).any(axis=2))
        if len(setting):
            source = settings["source_strength"][setting, None] * weights[keys[setting], fold]
            row_weights = space.xp.hstack([source, space.folds.train_weights[fold]])
            everywhere = yield _fit_rows(space, settings[setting], row_weights, space.folds.centre[fold])[1]
            residuals[setting, fold] = np.take_along_axis(everywhere, space.folds.left_out[fold], axis=1)
        return residuals


def _fit_rows(space: Workspace, settings: Settings, weights: Leaf, centre: np.ndarray | float) -> tuple[Leaf, Leaf]:
    """Duals (settings, N + M) and residuals at the target rows (settings, M), at one factorisation each.

    `weights` (N + M,) are final, with the strength applied. They and the `centre` are shared, or one per setting.
    """
    count = len(settings)
    fits = programs.Fits(
        settings["sigma"],
        settings["ridge"],
        weights.__array_namespace__().broadcast_to(weights, (count, space.n_rows)),
        np.broadcast_to(centre, count),
    )
    return _map_factorisations(
        space, programs.duals, None, rows_of(fits), fits.sigma, panels=space.policy.panels(space.n_rows, count)
    )


def _eliminated(space: Workspace, settings: Settings, source_weights: Leaf) -> Leaf:
    """Residuals at one factorisation of the source for all folds."""
    items, packed = programs.Eliminations.of(settings)
    shared, panels = (source_weights, space.folds), space.policy.panels(space.n_rows, len(packed))
    residuals = _map_factorisations(
        space, programs.eliminated_folds, shared, rows_of(items), items.sigma, panels=panels
    )
    return unpack(packed, residuals)


def _shifted(
    space: Workspace, settings: Settings, weights: Leaf, keys: np.ndarray, system: np.ndarray, patience: int
) -> Job[np.ndarray]:
    """Residuals by one recurrence for all the strengths of a `system`. They are NaN where that stalls."""
    n_folds, n_left_out = space.folds.left_out.shape
    packed = pack(system, min(32, 8 * -(-int(np.bincount(system).max()) // 8)))
    strengths = np.where(packed >= 0, settings["source_strength"][packed], np.nan)
    row, fold = np.divmod(np.arange(len(packed) * n_folds), n_folds)
    first = packed[row, 0]

    def items(which: np.ndarray) -> programs.ShiftedLanes:
        chosen = settings[first[which]]
        return programs.ShiftedLanes(
            chosen["sigma"],
            chosen["ridge"],
            strengths[row[which]],
            weights[keys[first[which]], fold[which]],
            rows_of(space.folds)(fold[which]),
        )

    lane_size = 10 * space.n_rows + 3 * space.n_target**2 + 4 * packed.shape[1] * n_left_out
    width = space.width("lanes", lane_size, len(first))
    # One more digit costs a tenth more steps, and keeps settings that tie from being ranked by their rounding.
    limits = np.array(patience), np.array(max(space.task.tolerance / 10, _LEAST_TOLERANCE[space.task.dtype.itemsize]))
    solved = yield space.map(programs.shifted_folds, limits, items, settings["sigma"][first], width)
    return unpack(packed, solved.reshape(len(packed), n_folds, *solved.shape[1:]).swapaxes(1, 2)).astype(float)


def _refitted(space: Workspace, settings: Settings, source_weights: Leaf) -> Leaf:
    """Residuals at one factorisation per setting and fold, of the training rows alone: the route for a large target."""
    in_training, n_folds = space.folds.train_weights > 0, len(space.task.splits)
    size = padded_size(max(1, int(in_training.sum(axis=1).max())))
    target_rows = np.argsort(~in_training, axis=1, kind="stable")[:, :size]
    target_weights = np.take_along_axis(space.folds.train_weights, target_rows, axis=1)
    pairs = product({"fold": np.arange(n_folds)}, settings)

    def items(which: np.ndarray) -> programs.Refits:
        chosen, fold = pairs[which], which % n_folds
        return programs.Refits(
            chosen["sigma"],
            chosen["ridge"],
            space.folds.centre[fold],
            np.hstack([np.tile(np.arange(space.n_source), (len(which), 1)), space.n_source + target_rows[fold]]),
            space.xp.hstack([chosen["source_strength"][:, None] * source_weights, target_weights[fold]]),
            space.n_source + space.folds.left_out[fold],
        )

    _, groups = distinct(pairs, ["sigma", "fold"])
    residuals = _map_factorisations(
        space, programs.refitted_folds, None, items, groups, panels=space.policy.panels(space.n_rows, len(pairs))
    )
    return residuals.reshape(len(settings), n_folds, -1)
