"""Fits and cross-validates weighted ridge for tables of settings, by whichever route costs least.

Settings need the fields sigma, ridge and source_strength. Residuals are (settings, folds, E), at `Folds.left_out`, and
NaN where a solve failed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jitl.core import Status
from jitl.search import ridge_programs as programs
from jitl.search.settings import Settings, distinct, pack, table, unpack
from jitl.search.task import Folds, padded_size
from jitl.search.workspace import Workspace

# The row counts from which factoring in panels repays its compilation: in a search, and for a handful of fits.
_PANELS_IN_SEARCH, _PANELS_IN_FIT = 1024, 3000
# One factorisation takes about as long as this many conjugate-gradient steps of one lane (CPU, 600 to 2000 rows).
_STEPS_PER_FACTORISATION = 450
# Enough lanes for the product with K to run at full rate, and few enough for the rest to stay in cache.
_LANES_ON_CPU = 64


def _map_factorisations(
    space: Workspace,
    program: Callable[..., Any],
    shared: Any,
    items: Callable[[np.ndarray], Any],
    groups: np.ndarray,
    panels_from: int = _PANELS_IN_SEARCH,
) -> np.ndarray:
    on_cpu = space.hardware.is_cpu
    # In sequence, a batch needs the memory of one factorisation whatever its width.
    width = 16 if on_cpu else space.width(3 * space.n_rows**2, 1, np.unique(groups, return_counts=True)[1].max())
    panels = space.hardware.panels(space.n_rows, panels_from)
    return space.map(program, shared, items, groups, width, panels=panels, vectorise=not on_cpu)


def fit_duals(space: Workspace, settings: Settings, weights: np.ndarray, centre: float) -> np.ndarray:
    """Dual coefficients (settings, N + M) under final row weights of that shape, or of one row for all settings."""
    weights = np.broadcast_to(weights, (len(settings), space.n_rows))

    def items(which: np.ndarray) -> programs.Fits:
        return programs.Fits(
            settings["sigma"][which], settings["ridge"][which], weights[which], np.full(len(which), centre)
        )

    return _map_factorisations(space, programs.duals, None, items, settings["sigma"], _PANELS_IN_FIT)


def residuals_with_shared_weights(space: Workspace, settings: Settings, source_weights: np.ndarray) -> np.ndarray:
    """Residuals under source weights (N,) that no fold changes. Strengths must be positive."""
    n_folds, n_left_out = space.folds.left_out.shape
    # Inverting the target block costs about seven factorisations of its size.
    inverting = space.n_rows**3 + 7 * space.n_target**3 + n_folds * n_left_out**3
    if space.n_target > 256 and n_folds * (space.n_rows - n_left_out) ** 3 < inverting:
        setting, fold = np.divmod(np.arange(len(settings) * n_folds), n_folds)
        residuals = _refitted(space, settings[setting], fold, lambda _: source_weights)
        return residuals.reshape(len(settings), n_folds, n_left_out)

    # Rounding the ratio lets 0.1 / 1 and 0.01 / 0.1 share a factorisation.
    mantissa, exponent = np.frexp(settings["ridge"] / settings["source_strength"])
    ratios = table({"sigma": settings["sigma"], "ratio": np.ldexp(mantissa.round(14), exponent)})
    packed = pack(distinct(ratios, ["sigma", "ratio"])[1], 8)
    shared, ridges = ratios[packed[:, 0]], np.where(packed >= 0, settings["ridge"][packed], np.nan)

    def items(which: np.ndarray) -> programs.Eliminations:
        return programs.Eliminations(shared["sigma"][which], shared["ratio"][which], ridges[which])

    residuals = _map_factorisations(
        space, programs.eliminated_folds, (source_weights, space.folds), items, shared["sigma"]
    )
    return unpack(packed, residuals)


def residuals_with_fold_weights(
    space: Workspace, settings: Settings, weights: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """Residuals where setting s uses the source weights `weights[keys[s]]` (folds, N). Strengths must be positive."""
    n_folds, n_left_out = space.folds.left_out.shape
    # Sorting by ridge puts lanes that need about as many steps in one batch.
    systems = table({"sigma": settings["sigma"], "ridge": settings["ridge"], "weights": keys})
    _, system = distinct(systems, ["sigma", "ridge", "weights"])
    packed = pack(system, min(32, 8 * -(-np.bincount(system).max() // 8)))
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
            Folds(*(field[fold[which]] for field in space.folds)),
        )

    lane_size = 10 * space.n_rows + 3 * space.n_target**2 + 4 * packed.shape[1] * n_left_out
    width = space.width(lane_size, _LANES_ON_CPU, len(first))
    patience = np.array(_STEPS_PER_FACTORISATION)
    solved = space.map(programs.iterated_folds, patience, items, settings["sigma"][first], width)
    residuals, status = (
        unpack(packed, values.reshape(len(packed), n_folds, *values.shape[1:]).swapaxes(1, 2))
        for values in (solved.solution, solved.status)
    )
    setting, fold_of = np.nonzero(status != Status.CONVERGED)
    if len(setting):
        residuals[setting, fold_of] = _refitted(
            space, settings[setting], fold_of, lambda which: weights[keys[setting[which]], fold_of[which]]
        )
    return residuals


def _refitted(
    space: Workspace, settings: Settings, folds: np.ndarray, source_weights: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Residuals (pairs, E) for pairs of a setting and a fold, at one factorisation each."""
    in_training = space.folds.train_weights > 0
    size = padded_size(max(1, in_training.sum(axis=1).max()))
    target_rows = np.argsort(~in_training, axis=1, kind="stable")[:, :size]
    target_weights = np.take_along_axis(space.folds.train_weights, target_rows, axis=1)

    def items(which: np.ndarray) -> programs.Refits:
        chosen, fold = settings[which], folds[which]
        return programs.Refits(
            chosen["sigma"],
            chosen["ridge"],
            space.folds.centre[fold],
            np.hstack([np.tile(np.arange(space.n_source), (len(which), 1)), space.n_source + target_rows[fold]]),
            np.hstack([chosen["source_strength"][:, None] * source_weights(which), target_weights[fold]]),
            space.n_source + space.folds.left_out[fold],
        )

    _, groups = distinct(table({"sigma": settings["sigma"], "fold": folds}), ["sigma", "fold"])
    return _map_factorisations(space, programs.refitted_folds, None, items, groups)
