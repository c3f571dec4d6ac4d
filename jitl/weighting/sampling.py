"""The sample of a large task's rows that tuning reads."""

from dataclasses import replace

import numpy as np

from jitl.data.centres import choose_centres, sample_size
from jitl.data.domain import Domain
from jitl.data.folds import restricted
from jitl.weighting.task import Task


def _sample(rows: Domain, most: int) -> tuple[np.ndarray, Domain, float]:
    """Priority sampling, which keeps the heaviest rows. Returns their positions, them, and how many each stands for."""
    if len(rows.y) <= most:
        return np.arange(len(rows.y)), rows, 1.0
    priorities = rows.weights / (1 - np.random.default_rng(0).random(len(rows.y)))
    order = np.argpartition(-priorities, most)
    chosen, threshold = np.sort(order[:most]), priorities[order[most]]
    sample = rows.rows(chosen)
    if not threshold:
        return chosen, sample, 1.0
    weights = np.maximum(sample.weights / threshold, 1)
    return chosen, sample._replace(weights=weights), float(rows.weights.sum() / weights.sum())


def thinned(task: Task, most: int, most_target: int | None = None) -> tuple[Task, tuple[np.ndarray, np.ndarray]]:
    """The task on at most so many rows of each domain, and their positions."""
    (source_rows, source, source_count), (target_rows, target, target_count) = (
        _sample(task.source, most),
        _sample(task.target, most_target or most),
    )
    splits = task.splits if target is task.target else restricted(task.splits, target_rows, len(task.target.y))
    multiplicity = task.multiplicity[0] * source_count, task.multiplicity[1] * target_count
    return replace(task, source=source, target=target, splits=splits, multiplicity=multiplicity), (
        source_rows,
        target_rows,
    )


def sample_and_whole(task: Task, by_label: bool) -> tuple[Task, Task]:
    """The task to tune on, and the one to fit, with the same centres. They are one object if no row is left out.

    `by_label` spreads the source's centres over its labels too, as a weight function of (x, y) needs.
    """
    if task.n_centres is None:
        return task, task
    sample, (source_rows, target_rows) = thinned(task, sample_size(task.n_centres))
    X, y, weights = sample.source
    if by_label and len(y) and np.ptp(y):
        X = np.c_[X, y / y.std() * (np.sqrt(X.var(axis=0).mean()) or 1)]
    source = _centres(X, weights, task.n_centres)
    target = _centres(sample.target.X, sample.target.weights, task.n_centres)
    sample = replace(sample, centres=(source, target))
    if sample.source is task.source and sample.target is task.target:
        return sample, sample
    return sample, replace(task.whole(), centres=(source_rows[source], target_rows[target]))


def _centres(X: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    weighty = np.flatnonzero(weights)
    return weighty[choose_centres(X[weighty], count)] if len(weighty) else np.arange(len(X[:1]))
