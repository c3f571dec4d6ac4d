"""Scores in the form that scikit-learn's searches report."""

import warnings
from itertools import chain
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from jitl.core import Status
from jitl.tuning.scores import UNSCORED, Scores
from jitl.tuning.settings import as_params

_STATUS_NAMES = {UNSCORED: "dropped"} | {int(status): status.name.lower() for status in Status}


def cv_results(scores: Scores, label_unit: float) -> dict[str, Any]:
    return results_table(as_params(scores.settings), scores, label_unit)


def results_table(params: list[dict[str, Any]], scores: Scores, label_unit: float = 1.0) -> dict[str, Any]:
    """Scores are negative errors, times the square of `label_unit`. Failed or dropped ones are NaN, and rank last."""
    with np.errstate(over="ignore", invalid="ignore"):
        splits = -scores.errors * label_unit * label_unit
        mean, deviation = splits.mean(axis=1), scores.errors.std(axis=1) * label_unit * label_unit
    return {
        **{f"param_{name}": _column(params, name) for name in dict.fromkeys(chain.from_iterable(params))},
        "params": params,
        **{f"split{fold}_test_score": column for fold, column in enumerate(splits.T)},
        "mean_test_score": mean,
        "std_test_score": deviation,
        "rank_test_score": rankdata(scores.mean_errors(), "min").astype(np.int32),
        "status": np.array([_STATUS_NAMES[status] for status in scores.status.tolist()], dtype=object),
    }


def _column(params: list[dict[str, Any]], name: str) -> np.ndarray:
    values = [setting.get(name) for setting in params]
    return np.fromiter(values, float if all(isinstance(value, float) for value in values) else object, len(values))


def count_failures(scores: Scores) -> int:
    failed = int(np.count_nonzero(scores.status > Status.CONVERGED))
    if failed:
        message = f"{failed} of {len(scores.status)} settings failed and were left out; see 'status' in the results."
        warnings.warn(message, FitFailedWarning, stacklevel=5)
    return failed


def significant(value: float, digits: int) -> str:
    """So many digits, without an exponent where a few zeros will do."""
    return f"{float(f'{value:.{digits}g}'):g}"
