"""`jitl.sweep`: an estimator's whole grid, on all devices."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from jitl.data.arguments import warn
from jitl.estimators.checks import checked_count, checked_number
from jitl.runtime.checkpoint import Checkpoint
from jitl.runtime.hardware import Hardware, computing_in
from jitl.runtime.memory import memory_budget
from jitl.runtime.processes import on_first_process, same_on_all_processes
from jitl.tuning.estimator import LOW_RANK, Plan, TunedEstimator
from jitl.tuning.scores import TOLERANCE
from jitl.tuning.settings import as_params
from jitl.tuning.tuner import fit_best, score_grid


@dataclass(frozen=True, eq=False)
class SweepResult:
    """What `sweep` found. `pandas.DataFrame(result.cv_results)` has one row per setting."""

    cv_results: dict[str, Any]
    best_params: dict[str, float]
    best_estimator: TunedEstimator
    n_failed: int

    def __repr__(self) -> str:
        count = len(self.cv_results["params"])
        return f"SweepResult({count:,} settings, n_failed={self.n_failed}, best_params={self.best_params})"


def sweep(
    estimator: TunedEstimator,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    keep: int | None = None,
    tolerance: float = TOLERANCE,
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
    keep
        Race for the best so many settings, rather than score them all. Those left unscored are marked "dropped".
    tolerance
        How far a score may lie from that of plain refitting, relative to its size. A larger one is faster.
    checkpoint
        A folder for finished chunks. The same call resumes from it.
    max_memory
        The bytes that arrays may take on each device. By default, the device's memory.
    progress
        Whether to show a progress bar. By default, only for long work on a terminal or in a notebook.
    """
    if not isinstance(estimator, TunedEstimator):
        raise TypeError(f"estimator must be a jitl kernel estimator, such as jitl.DITL(); got {estimator!r}.")
    if max_memory is not None and not (isinstance(max_memory, Real) and 0 < max_memory < np.inf):
        raise ValueError(f"max_memory must be a positive number of bytes, got {max_memory!r}.")
    keep = None if keep is None else checked_count("keep", keep, 1)
    tolerance = checked_number("tolerance", tolerance, 1e-10, 0.1)
    for name in data:
        if not has_fit_parameter(estimator, name):
            raise TypeError(f"{name} is not an argument of sweep or of {type(estimator).__name__}.fit.")
    if checkpoint is not None and on_first_process(lambda: [np.array(Checkpoint(checkpoint, {}).version())])[0] == 1:
        plan = (estimator := _as_checkpoint_1(estimator))._plan(X, y, **data)
        if plan.given.n_copies:
            warn(
                f"{plan.given.n_copies:,} source row(s) copy a target row, and flatter the scores that checkpoint "
                f"'{checkpoint}' was begun with. Name a new folder to score without them."
            )
    else:
        plan = estimator._plan(X, y, **data)
    plan = plan.with_tolerance(tolerance)
    identity = _identity(estimator, plan)
    # A generator of splits is used up by now, and could not be copied.
    template = clone(copy(estimator).set_params(cv=plan.splits) if isinstance(estimator.cv, Iterator) else estimator)
    if (
        checkpoint is not None
        and getattr(estimator.cv, "random_state", 0) is None
        and getattr(estimator.cv, "shuffle", True)
    ):
        raise ValueError("cv shuffles without a random_state, so no later call could resume from the checkpoint.")
    if not same_on_all_processes(json.dumps([identity, checkpoint is None])):
        raise ValueError(
            "Every process must call sweep with the same estimator and data, and all or none with a checkpoint."
        )
    with computing_in(plan.study.dtype), memory_budget(None if max_memory is None else int(max_memory)):
        hardware = Hardware.all_devices()
        saved = None
        if checkpoint is not None:
            begun = Checkpoint(checkpoint, identity)
            plan, saved = _as_begun(estimator, plan, begun, lambda e: e._plan(X, y, **data).with_tolerance(tolerance))
        evaluator = plan.study.evaluator(hardware)
        scores = score_grid(evaluator, saved, progress, keep)
        local = replace(hardware, devices=Hardware.for_fit(plan.study.streams).devices)
        model = fit_best(evaluator if local == hardware else plan.study.evaluator(local), scores)
        best_params = as_params(model.settings)[0]
        best = template.set_params(**best_params)._adopt(model, plan)
    return SweepResult(best.cv_results_, best_params, best, best.n_failed_)


def _as_checkpoint_1(estimator: TunedEstimator) -> TunedEstimator:
    earlier = copy(estimator)
    earlier._as_checkpoint_1 = True
    return earlier


def _as_begun(
    estimator: TunedEstimator, plan: Plan, checkpoint: Checkpoint, plan_of: Callable[[TunedEstimator], Plan]
) -> tuple[Plan, Checkpoint]:
    """A sweep keeps the folds, the path and the count of centres that it began with, whatever today's defaults."""

    def asked(question: Callable[[str], int], name: str) -> int:
        return int(on_first_process(lambda: [np.array(question(name))])[0])

    def checkpoint_of(plan: Plan) -> Checkpoint:
        return Checkpoint(checkpoint.folder, _identity(estimator, plan))

    if isinstance(estimator.cv, Integral) and not asked(checkpoint.agrees_on, "cv"):
        earlier = copy(estimator)
        earlier._minds_copies = False
        if asked(checkpoint_of(plain := plan_of(earlier)).agrees_on, "cv"):
            plan, checkpoint = plain, checkpoint_of(plain)
    if plan.any_path and (count := asked(checkpoint.begun_with, LOW_RANK)) != plan.options.get(LOW_RANK, 0):
        plan = plan.with_centres(count)
        checkpoint = checkpoint_of(plan)
    return plan, checkpoint


def _digest(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(array.shape).encode() + array.astype("<f8").tobytes())
    return digest.hexdigest()


def _identity(estimator: TunedEstimator, plan: Plan) -> dict[str, Any]:
    """Everything that the scores depend on, by the names that a refusal will use."""
    return {
        "estimator": type(estimator).__name__,
        **{name: _digest(arrays) for name, arrays in plan.data.items()},
        "cv": _digest(np.sort(rows) for split in plan.splits for rows in split),
        "standardize": bool(estimator.standardize),
        "dtype": plan.study.dtype.name,
        **plan.options,
        # Default grids come from sums, whose last digits can differ between machines.
        **{f"{name} grid": [f"{value:.12g}" for value in values] for name, values in plan.study.grid.items()},
    }
