"""Signs that the target's rows are not independent, which would make held-out errors too small."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist

from jitl.blend.constants import Constants
from jitl.data.domain import sampled_rows

_FEWEST_ROWS, _MOST_ROWS, _MOST_COLUMNS = 15, 2048, 32
# Rows coincide by nature in coarser columns, and fewer groups than this are kinds of row rather than repeats.
_FEWEST_VALUES, _FEWEST_GROUPS = 8, 5


def replicates(X: np.ndarray, X_source: np.ndarray, constants: Constants) -> np.ndarray | None:
    """Numbers the rows by group, if many are far closer to a few others than the groups are. No label is read."""
    if not _FEWEST_ROWS <= len(X) <= _MOST_ROWS:
        return None
    fine = np.flatnonzero((np.diff(np.sort(X, axis=0), axis=0) > 0).sum(axis=0) + 1 >= _FEWEST_VALUES)
    if len(fine) < 2:
        return None
    columns = fine[sampled_rows(len(fine), _MOST_COLUMNS)]
    X, others = X[:, columns], X_source[sampled_rows(len(X_source), _MOST_ROWS)][:, columns]
    X, others = ((rows - X.min(axis=0)) / np.ptp(X, axis=0) for rows in (X, others))
    merges = linkage(X, "single")
    heights, last = merges[:, 2], np.arange(int(constants.replicate_share * len(X)), len(X) - _FEWEST_GROUPS)
    # A tenth of the groups may lie close together by chance, and fill the gap.
    beyond = heights[last + 1 + (len(X) - last) // 10]
    for height in heights[last[beyond > constants.replicate_gap * heights[last]]][::-1]:
        groups = fcluster(merges, height, "distance") - 1
        # One crowd, such as the bulk beside a long tail or a row of all zeros, is no set of replicates.
        if np.bincount(groups).max() <= len(X) / 4:
            # Where the source's rows fall in the same places, such as a few sites, new rows will too.
            recur = len(others) > len(X) and np.median(cdist(others, X).min(axis=1)) <= height
            return None if recur else groups
    return None


def drift(folds: list[np.ndarray], constants: Constants) -> float:
    """How far off the level of later rows may be, from the residuals of consecutive folds; 0 if their order is chance.

    The first and last folds are predicted from one side alone, as later rows will be.
    """
    residuals = np.concatenate(folds)
    if len(residuals) < _FEWEST_ROWS or not np.ptp(residuals):
        return 0.0
    centred = (residuals - residuals.mean()) / np.ptp(residuals)
    correlation = centred[1:] @ centred[:-1] / (centred @ centred)
    if correlation * np.sqrt(len(residuals)) < constants.order_score:
        return 0.0
    return float(np.hypot(folds[0].mean(), folds[-1].mean()) / np.sqrt(2))
