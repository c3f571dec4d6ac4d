"""Exact weighted ridge, by whichever route costs least."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jitl.core import Evidence, Status
from jitl.runtime.batching import rows_of
from jitl.runtime.jobs import Job
from jitl.runtime.padding import Leaf, pack, pad, padded_size, unpack
from jitl.tuning.settings import Settings, distinct, product, table
from jitl.weighting import ridge_programs as programs
from jitl.weighting.ridge_solver import Ridge
from jitl.weighting.workspace import Workspace

# One factorisation takes about as long as this many conjugate-gradient steps of one lane (CPU, 600 to 2000 rows).
_STEPS_PER_FACTORISATION = 450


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


class ExactRidge(Ridge):
    def fit(self, settings: Settings, weights: Leaf, keys: np.ndarray, centre: float) -> Leaf:
        source, target = settings["source_strength"][:, None] * weights[keys], self.space.target_weights
        return _fit_rows(
            self.space, settings, self.space.xp.hstack([source, np.tile(target, (len(settings), 1))]), centre
        )[0]

    def fit_source(self, settings: Settings) -> Leaf:
        space = self.space
        return _fit_rows(space, settings, pad(space.source_weights, space.n_rows), 0.0)[0][:, : space.n_source]

    def shared_folds(self, settings: Settings, weights: Leaf) -> Leaf:
        space, (n_folds, n_left_out) = self.space, self.space.folds.left_out.shape
        # Inverting the target block costs about seven factorisations of its size.
        inverting = space.n_rows**3 + 7 * space.n_target**3 + n_folds * n_left_out**3
        refit = space.n_target > 256 and n_folds * (space.n_rows - n_left_out) ** 3 < inverting
        return (_refitted if refit else _eliminated)(space, settings, weights)

    def separate_folds(self, settings: Settings, weights: Leaf, keys: np.ndarray) -> Job[np.ndarray]:
        return _iterated(self.space, settings, weights, keys)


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


def _iterated(space: Workspace, settings: Settings, weights: Leaf, keys: np.ndarray) -> Job[np.ndarray]:
    """Residuals by conjugate gradients, and by factorisation where those stall."""
    n_folds, n_left_out = space.folds.left_out.shape
    # Sorting by ridge puts lanes that need about as many steps in one batch.
    systems = table({"sigma": settings["sigma"], "ridge": settings["ridge"], "weights": keys})
    _, system = distinct(systems, ["sigma", "ridge", "weights"])
    packed = pack(system, min(32, 8 * -(-int(np.bincount(system).max()) // 8)))
    strengths = np.where(packed >= 0, settings["source_strength"][packed], np.nan)
    row, fold = np.divmod(np.arange(len(packed) * n_folds), n_folds)
    first = packed[row, 0]

    def items(which: np.ndarray) -> programs.Lanes:
        chosen = settings[first[which]]
        return programs.Lanes(
            chosen["sigma"],
            chosen["ridge"],
            strengths[row[which]],
            weights[keys[first[which]], fold[which]],
            rows_of(space.folds)(fold[which]),
        )

    lane_size = 10 * space.n_rows + 3 * space.n_target**2 + 4 * packed.shape[1] * n_left_out
    width = space.width("lanes", lane_size, len(first))
    patience = np.array(_STEPS_PER_FACTORISATION)
    solved = yield space.map(programs.iterated_folds, patience, items, settings["sigma"][first], width)
    residuals, status = (
        unpack(packed, values.reshape(len(packed), n_folds, *values.shape[1:]).swapaxes(1, 2))
        for values in (solved.solution, solved.status)
    )
    setting, fold = np.nonzero(status != Status.CONVERGED)
    if len(setting):
        source = settings["source_strength"][setting, None] * weights[keys[setting], fold]
        row_weights = space.xp.hstack([source, space.folds.train_weights[fold]])
        everywhere = yield _fit_rows(space, settings[setting], row_weights, space.folds.centre[fold])[1]
        residuals[setting, fold] = np.take_along_axis(everywhere, space.folds.left_out[fold], axis=1)
    return residuals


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
