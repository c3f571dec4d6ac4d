"""Finds the best few settings of a grid while scoring only a part of it."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.stats import qmc

# The first round scores this share of the grid, or this many settings for each hyperparameter that has a choice.
_FIRST_SHARE, _FIRST_PER_AXIS = 1 / 16, 4
# A winner in another valley is found only through a runner-up, so at least this many lead.
_FEWEST_LEADERS = 4


def race(axes: Iterable[np.ndarray], keep: int, errors_at: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The positions in the product of `axes` that were scored. `errors_at` scores some, with infinity for a failure.

    It starts from settings spread over the whole grid. Each round then scores the neighbours of the `keep` leaders,
    one value up or down in one hyperparameter, until no leader has a neighbour left.
    """
    orders = [np.argsort(values, kind="stable") for values in axes]
    shape = np.array([len(order) for order in orders])
    # By the ranks of the values, which the user may have listed in any order.
    positions = np.arange(shape.prod()).reshape(shape)[np.ix_(*orders)]
    errors, scored, leaders = np.full(shape, np.inf), np.zeros(shape, bool), max(keep, _FEWEST_LEADERS)
    count = max(int(errors.size * _FIRST_SHARE), _FIRST_PER_AXIS * np.count_nonzero(shape > 1), leaders)
    points = (qmc.Halton(len(shape), rng=0).random(count) * shape).astype(int)
    steps = np.r_[np.eye(len(shape), dtype=int), -np.eye(len(shape), dtype=int)]
    while True:
        waiting = np.zeros(shape, bool)
        waiting[*points.T] = True
        waiting &= ~scored
        # Where settings fail, nothing says which way to go.
        if not waiting.any() and np.isfinite(errors).sum() < keep:
            waiting = ~scored
        if not waiting.any():
            return np.sort(positions[scored])
        errors[waiting] = errors_at(positions[waiting])
        scored |= waiting
        best = np.argsort(errors, axis=None, kind="stable")[: min(leaders, np.isfinite(errors).sum())]
        points = (np.column_stack(np.unravel_index(best, shape))[:, None] + steps).reshape(-1, len(shape))
        points = points.clip(0, shape - 1)
