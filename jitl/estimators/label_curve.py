"""How the error falls as target labels are added, with the source and without."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from jitl.data.arguments import check_length
from jitl.estimators.checks import checked_count
from jitl.estimators.losses import row_losses


class LabelCurve(NamedTuple):
    """Mean squared errors, or a classifier's error rates, of shape (sizes, repeats)."""

    sizes: np.ndarray
    with_source: np.ndarray
    target_only: np.ndarray


def label_curve(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    X_target: ArrayLike,
    y_target: ArrayLike,
    sizes: Sequence[int] | None = None,
    repeats: int = 5,
    random_state: int = 0,
) -> LabelCurve:
    """Fit copies of the estimator on so many random target rows, and test them on those that the largest size leaves.

    `sizes` are by default four counts, up to two thirds of the target's rows.
    """
    if np.shape(y_target)[1:] > (1,):
        raise ValueError(f"y_target has {np.shape(y_target)[1]} columns, but a curve is for one output.")
    labels, rng = np.ravel(y_target), np.random.default_rng(checked_count("random_state", random_state, 0))
    check_length("y_target", labels, "X_target", np.shape(X_target)[0])
    if sizes is not None and not len(sizes):
        raise ValueError("sizes must not be empty.")
    if len(labels) < 6:
        raise ValueError(f"y_target has {len(labels)} labels, and a curve needs at least 6.")
    usual = np.geomspace(max(3, len(labels) // 12), 2 * len(labels) // 3, 4).round().astype(int).tolist()
    counts = np.unique(
        [checked_count("Each of sizes", n, 2, len(labels) - 1) for n in (usual if sizes is None else sizes)]
    )
    errors = np.empty((2, len(counts), checked_count("repeats", repeats, 1)))
    for repeat in range(repeats):
        order = rng.permutation(len(labels))
        test = _safe_indexing(X_target, order[counts[-1] :]), labels[order[counts[-1] :]]
        for index, count in enumerate(counts):
            rows, known = _safe_indexing(X_target, order[:count]), labels[order[:count]]
            models = clone(estimator).fit(X, y, X_target=rows, y_target=known), clone(estimator).fit(rows, known)
            errors[:, index, repeat] = [row_losses(None, model, *test).mean() for model in models]
    return LabelCurve(counts, *errors)
