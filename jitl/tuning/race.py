"""Finds the best few settings of a grid while scoring only a part of it."""

import math
from collections.abc import Callable, Iterable

import numpy as np
from scipy.stats import qmc

# The first round scores this share of the grid, or this many settings for each hyperparameter that has a choice.
_FIRST_SHARE, _FIRST_PER_AXIS = 1 / 16, 4
# A winner in another valley is found only through a runner-up, so at least so many lead for each such hyperparameter.
_LEADERS_PER_AXIS = 2.5
# In a grid of three or more such, leaders crowd into one valley. The best so many values of each then get a leader too.
_VALUES_LED = 4


def race(axes: Iterable[np.ndarray], keep: int, errors_at: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The positions in the product of `axes` that were scored. `errors_at` scores some, with infinity for a failure.

    It starts from settings spread over the whole grid. Each round then scores the neighbours of the `keep` leaders,
    one value up or down in one hyperparameter, until no leader has a neighbour left.
    """
    orders = [np.argsort(values, kind="stable") for values in axes]
    shape = tuple(map(len, orders))
    size, choices = math.prod(shape), sum(length > 1 for length in shape)
    leaders = min(size, max(keep, int(_LEADERS_PER_AXIS * choices)))
    count = max(int(size * _FIRST_SHARE), _FIRST_PER_AXIS * choices, leaders)
    # Points hold the ranks of the values, which the user may have listed in any order.
    points = (qmc.Halton(len(shape), rng=0).random(count) * shape).astype(int)
    steps = np.r_[np.eye(len(shape), dtype=int), -np.eye(len(shape), dtype=int)]
    positions = np.arange(size).reshape(shape)[np.ix_(*orders)].ravel()
    scored: np.ndarray = np.arange(0)
    errors: np.ndarray = np.zeros(0)
    while True:
        waiting = np.setdiff1d(np.ravel_multi_index(tuple(points.T), shape, mode="clip"), scored)
        # Where settings fail, nothing says which way to go.
        if not len(waiting) and np.isfinite(errors).sum() < keep:
            waiting = np.setdiff1d(np.arange(size), scored)
        if not len(waiting):
            return np.sort(positions[scored])
        scored, errors = np.r_[scored, waiting], np.r_[errors, errors_at(positions[waiting])]
        ranked = np.unravel_index(scored[np.lexsort([scored, errors])[: np.isfinite(errors).sum()]], shape)
        firsts = (np.sort(np.unique(ranks, return_index=True)[1])[: _VALUES_LED * (choices > 2)] for ranks in ranked)
        leading = np.concatenate([np.arange(min(leaders, len(ranked[0]))), *firsts])
        points = (np.transpose(ranked)[leading, None] + steps).reshape(-1, len(shape))
