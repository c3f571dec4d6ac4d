"""The default grids of weighted ridge, DITL and KLITL."""

from collections.abc import Mapping

import numpy as np

from jitl.data.scaling import moments
from jitl.tuning.grids import with_defaults
from jitl.weighting.task import Task

# Widths are multiples of the root mean square distance between rows.
_SIGMAS = np.array([0.18, 0.35, 0.7, 1.4, 2.8, 5.6])
_ETAS = np.array([0.1, 0.2, 0.4, 0.8])
_RIDGES = np.array([1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1, 10])
# Smaller ridges drown in float32's rounding of the kernel matrix.
_SMALLEST_FLOAT32_RIDGE = 1e-3
_STRENGTHS = np.array([0, 0.003, 0.01, 0.03, 0.1, 0.3, 1])
_NEAR_ONE = 4
# Multiples of `DITLWeighting.unit`.
_GAMMAS, _PAPER_GAMMAS = np.array([0.01, 10]), np.array([1e-3, 1e-2, 0.1, 1, 10])


def _weight_unit(weights: np.ndarray) -> float:
    """Weights near 1 are counts of rows, and must give the fit that repeating those rows would."""
    mean = float(weights[weights > 0].mean()) if weights.any() else 1.0
    return 1.0 if 1 / _NEAR_ONE <= mean <= _NEAR_ONE else mean


def complete_grid(
    given: Mapping[str, np.ndarray | None], task: Task, paper: bool, follows_weights: bool = True
) -> dict[str, np.ndarray]:
    """Fill in the defaults. None of them depends on a target label."""
    source, target = task.source, task.target
    source_variance, target_variance = ((moments(rows.X, rows.weights)[1] ** 2).sum() for rows in (source, target))
    source_unit, unit = (_weight_unit(rows.weights) if follows_weights else 1.0 for rows in (source, target))
    counts = source.weights.sum() / source_unit, target.weights.sum() / unit
    variance = np.average([source_variance, target_variance], weights=counts)
    label_spread = float(moments(source.y, source.weights)[1])
    # The label then counts as much as all features together.
    balanced = np.sqrt(source_variance) / label_spread if source_variance and label_spread and not paper else 1.0
    label_scale = np.array([balanced]) if given.get("label_scale") is None else np.asarray(given["label_scale"])
    strengths, ridges = (
        given.get("source_strength"),
        _RIDGES[(_RIDGES >= _SMALLEST_FLOAT32_RIDGE) | (task.dtype == np.float64)],
    )
    # At a strength that the user has fixed, a heavy source outweighs any ridge that suits the target.
    ridge_unit = unit if strengths is None or source_unit == 1 else max(unit, source_unit * strengths.max())
    defaults = {
        "sigma": _SIGMAS * (np.sqrt(2 * variance) or 1),
        "ridge": ridges * ridge_unit,
        "label_scale": label_scale,
        "eta": _ETAS * (np.sqrt(2 * (source_variance + (np.median(label_scale) * label_spread) ** 2)) or 1),
        "gamma": _PAPER_GAMMAS if paper else _GAMMAS,
        "source_strength": np.ones(1) if paper or not len(source.y) else _STRENGTHS * (unit / source_unit),
    }
    return with_defaults(given, defaults)
