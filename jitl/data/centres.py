"""When to leave exact kernel methods for low-rank ones, and which rows then carry the bumps."""

import numpy as np
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.metrics import pairwise_distances_argmin
from threadpoolctl import threadpool_limits

from jitl.data.domain import sampled_rows

# Here a tuned exact fit takes about as long as a low-rank one: see `benchmarks.scale switch`.
MOST_EXACT_ROWS = 3200
_USUAL_CENTRES, _MOST_FEATURES = 1024, 1280
_ROWS_PER_CENTRE, _FEWEST_SAMPLED = 8, 8192
# How many settings are averaged where each costs a pass over more rows than the whole search read.
MOST_STREAMED_MEMBERS = 6


def default_centres(n_source: int, n_target: int, fixed_weights: bool = False) -> int | None:
    """How many centres each domain may have, or None where the exact path is the faster.

    Under fixed weights, one pass over the source scores all folds of a small target. That affords up to twice the
    centres, and fewer as the source grows, so that the pass costs no more.
    """
    if n_source + n_target <= MOST_EXACT_ROWS:
        return None
    usual = np.clip(128 * ((_MOST_FEATURES - min(n_source, n_target)) // 128), _MOST_FEATURES // 2, _USUAL_CENTRES)
    if not fixed_weights or n_target > min(256, n_source):
        return int(usual)
    eighths = np.floor(8 * np.sqrt(64 * _USUAL_CENTRES / n_source))
    return int(usual * np.clip(eighths / 8, 1, 2))


def sample_size(n_centres: int) -> int:
    """How many rows of a domain the tuning reads."""
    return max(_FEWEST_SAMPLED, _ROWS_PER_CENTRE * n_centres)


def choose_centres(X: np.ndarray, count: int) -> np.ndarray:
    """The rows nearest to the k-means of X. There are fewer where X has fewer distinct rows."""
    if len(X) <= count:
        return np.arange(len(X))
    # Rounding keeps the choice the same in any units, and centring keeps its distances accurate.
    centred = X - np.median(X, axis=0)
    spread = np.median(np.abs(centred).max(axis=1)) or np.abs(centred).max() or 1
    points, rows, repeats = np.unique((centred / spread).round(6), return_index=True, return_counts=True, axis=0)
    if len(points) <= count:
        return np.sort(rows)
    # Threads would add up in an order of their own, and ties would then fall differently from run to run.
    with threadpool_limits(1, "openmp"):
        seeds, _ = kmeans_plusplus(points, count, sample_weight=repeats, random_state=0, n_local_trials=3)
        means = KMeans(count, init=seeds, n_init=1, max_iter=5).fit(points, sample_weight=repeats).cluster_centers_
        return np.unique(rows[pairwise_distances_argmin(means, points)])


def sampled_centres(X: np.ndarray, count: int, scale: np.ndarray | float = 1.0, seed: int = 0) -> np.ndarray:
    """The centres of a sample of the rows, whose features count by `scale`."""
    candidates = X[sampled_rows(len(X), sample_size(count), seed)]
    return candidates[choose_centres(candidates * scale, count)]
