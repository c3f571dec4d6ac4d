"""`jitl.sweep`: an estimator's whole grid, on all devices."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from jitl.estimators.base import KernelRegressor
from jitl.estimators.inputs import Samples, parse
from jitl.search.checkpoint import Checkpoint
from jitl.search.evaluator import Evaluator, Study
from jitl.search.exhaustive import score_grid
from jitl.search.hardware import Hardware, computing_in
from jitl.search.processes import same_on_all_processes
from jitl.search.selection import fit_best
from jitl.search.settings import as_params


@dataclass(frozen=True, eq=False)
class SweepResult:
    """What `sweep` found. `pandas.DataFrame(result.cv_results)` has one row per setting."""

    cv_results: dict[str, Any]
    best_params: dict[str, float]
    best_estimator: KernelRegressor
    n_failed: int

    def __repr__(self) -> str:
        count = len(self.cv_results["params"])
        return f"SweepResult({count:,} settings, n_failed={self.n_failed}, best_params={self.best_params})"


def sweep(
    estimator: KernelRegressor,
    X: ArrayLike,
    y: ArrayLike,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    max_memory: float | None = None,
    progress: bool | None = None,
    **data: Any,
) -> SweepResult:
    """Cross-validate the full product of the estimator's grids, with the weights refitted inside each fold.

    Parameters
    ----------
    estimator
        A jitl kernel estimator, which is not changed.
    X, y, **data
        As for its `fit`: `X_target` and `y_target`, or `sample_domain`, and so on.
    checkpoint
        A folder for finished chunks. The same call resumes from it.
    max_memory
        The bytes that arrays may take on each device. By default, the device's memory.
    progress
        Whether to show a progress bar. By default, only for long work on a terminal or in a notebook.
    """
    if not isinstance(estimator, KernelRegressor):
        raise TypeError(f"estimator must be a jitl kernel estimator, such as jitl.DITL(); got {estimator!r}.")
    if max_memory is not None and not (isinstance(max_memory, Real) and 0 < max_memory < np.inf):
        raise ValueError(f"max_memory must be a positive number of bytes, got {max_memory!r}.")
    for name in data:
        if not has_fit_parameter(estimator, name):
            raise TypeError(f"{name} is not an argument of sweep or of {type(estimator).__name__}.fit.")
    samples = parse(X, y, **data)
    study, scaling = estimator._plan(samples)
    identity = _identity(estimator, samples, study)
    if not same_on_all_processes(json.dumps([identity, checkpoint is None])):
        raise ValueError(
            "Every process must call sweep with the same estimator and data, and all or none with a checkpoint."
        )
    with computing_in(study.task.dtype):
        hardware = Hardware.all_devices(None if max_memory is None else int(max_memory))
        saved = None if checkpoint is None else Checkpoint(checkpoint, identity)
        scores = score_grid(Evaluator(study, hardware), saved, progress)
        model = fit_best(Evaluator(study, replace(hardware, devices=Hardware.one_device().devices)), scores)
    best_params = as_params(model.settings)[0]
    best = clone(estimator).set_params(**best_params)._adopt(model, study, scaling, samples.columns)
    return SweepResult(best.cv_results_, best_params, best, best.n_failed_)


def _digest(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(array.shape).encode() + array.astype("<f8").tobytes())
    return digest.hexdigest()


def _identity(estimator: KernelRegressor, samples: Samples, study: Study) -> dict[str, Any]:
    """Everything that the scores depend on, by the names that a refusal will use."""
    return {
        "estimator": type(estimator).__name__,
        "source data": _digest(samples.source),
        "target data": _digest(samples.target),
        "cv": _digest(np.sort(rows) for split in study.task.splits for rows in split),
        "standardize": bool(study.task.centred),
        "dtype": study.task.dtype.name,
        "procedure": "paper" if study.raw_weights else "default",
        "solver": study.solver,
        # Default grids come from sums, whose last digits can differ between machines.
        **{
            f"{name} grid": [f"{value:.12g}{' units' * (name in study.relative)}" for value in values]
            for name, values in study.grid.items()
        },
    }
