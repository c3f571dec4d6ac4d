"""Says when the target lies where the source does not, so that no weights can help."""

import warnings

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import gammaln

from jitl.data.record import Data

# Samples count as separated when chance would separate them less often than this.
_CHANCE = 1e-6
_FEWEST_ROWS, _MOST_ROWS = 20, 400


def _gaps(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """For each column, the gap between the samples' ranges over their summed deviations, or 0 if it may be chance."""
    n, m = len(source), len(target)
    log_chance = np.log(2 * source.shape[1]) + gammaln(n + 1) + gammaln(m + 1) - gammaln(n + m + 1)
    gaps = np.maximum(target.min(axis=0) - source.max(axis=0), source.min(axis=0) - target.max(axis=0)).clip(min=0)
    return gaps / np.maximum(source.std(axis=0) + target.std(axis=0), 1e-12) * (log_chance < np.log(_CHANCE))


def _is_out_of_reach(source: np.ndarray, target: np.ndarray) -> bool:
    """Whether nearly every target row is much farther from the source than source rows are from each other."""
    source, target = (rows[:: -(-len(rows) // _MOST_ROWS)] for rows in (source, target))
    source = np.unique(source, axis=0)
    if min(len(source), len(target)) < _FEWEST_ROWS:
        return False
    spacing = np.quantile(np.partition(cdist(source, source), 1, axis=1)[:, 1], 0.95)
    return bool(np.quantile(cdist(target, source).min(axis=1), 0.05) > 4 * spacing)


def check_overlap(data: Data) -> None:
    scaling = data.scaling()
    source, target = scaling.features(data.source.X), scaling.features(data.unlabelled.X)
    # The direction comes from other rows than it is tried on: in many dimensions, any two samples can be separated.
    direction = (target[::2].mean(axis=0) - source[::2].mean(axis=0))[:, None]
    column_gaps, plane_gap = _gaps(source, target), _gaps(source[1::2] @ direction, target[1::2] @ direction)[0]
    apart = np.flatnonzero(column_gaps)
    if len(apart):
        names = data.encoding.names_of(apart[apart < len(data.encoding.origins)]) or ["y"]
        cause = f"their ranges are disjoint in column(s) {names}. Drop any column that marks the domain"
    elif plane_gap > 1:
        cause = "a plane separates them widely"
    elif _is_out_of_reach(source, target):
        cause = "hardly any target row is near a source row"
    else:
        if plane_gap:
            warnings.warn("X_target and the source barely overlap, so the weights will be unreliable.", stacklevel=2)
        return
    raise ValueError(f"X_target and the source do not overlap, so no weights can bridge them: {cause}.")
