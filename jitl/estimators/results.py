"""Scores in the form that scikit-learn's searches report."""

import warnings
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from jitl.core import Status
from jitl.search.evaluator import Scores
from jitl.search.settings import as_params, columns_of


def cv_results(scores: Scores, label_unit: float) -> dict[str, Any]:
    """Scores are negative mean squared errors in the labels' own unit. Failed settings score NaN and rank last."""
    with np.errstate(over="ignore", invalid="ignore"):
        splits = -scores.errors * label_unit * label_unit
        mean, deviation = splits.mean(axis=1), scores.errors.std(axis=1) * label_unit * label_unit
    return {
        **{f"param_{name}": values.copy() for name, values in columns_of(scores.settings).items()},
        "params": as_params(scores.settings),
        **{f"split{fold}_test_score": column for fold, column in enumerate(splits.T)},
        "mean_test_score": mean,
        "std_test_score": deviation,
        "rank_test_score": rankdata(np.nan_to_num(scores.errors.mean(axis=1), nan=np.inf), "min").astype(np.int32),
        "status": np.array([status.name.lower() for status in Status], dtype=object)[scores.status],
    }


def count_failures(scores: Scores) -> int:
    failed = int(np.count_nonzero(scores.status))
    if failed:
        message = f"{failed} of {len(scores.status)} settings failed and were left out; see 'status' in the results."
        warnings.warn(message, FitFailedWarning, stacklevel=4)
    return failed
