"""The family of estimators that are built on Gaussian bumps at target rows."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jitl.core import SOLVERS, squared_distances
from jitl.core.kernels import gaussian
from jitl.core.precision import precise_jit
from jitl.core.ridge import sum_of_models
from jitl.data.domain import Domain
from jitl.data.folds import target_splits
from jitl.data.record import Data
from jitl.data.scaling import Scaling, moments
from jitl.estimators.checks import check_choice, checked_count, checked_dtype
from jitl.estimators.predictor import merge_by_width
from jitl.runtime.blocks import in_blocks
from jitl.runtime.jobs import finished
from jitl.shift.evaluator import ShiftStudy
from jitl.shift.overlap import check_overlap
from jitl.shift.programs import Method
from jitl.tuning.estimator import LOW_RANK, Plan, TunedEstimator
from jitl.tuning.grids import with_defaults
from jitl.tuning.tuner import Model


@precise_jit()
def _evaluate(X: Array, centres: Array, widths: Array, coefficients: Array) -> Array:
    """The coefficients are those of `Sample.features`."""
    distances, affine = squared_distances(X, centres), coefficients[:, len(centres) :].sum(axis=0)
    bumps = sum_of_models(lambda part, width: gaussian(distances, width) @ part[: len(centres)], coefficients, widths)
    return bumps + X @ affine[:-1] + affine[-1]


class Expansion(NamedTuple):
    """A fitted function with C outputs, summed over widths."""

    scaling: Scaling
    centres: np.ndarray
    widths: np.ndarray
    coefficients: np.ndarray

    @classmethod
    def of(cls, model: Model, width: str, plan: Plan) -> Expansion:
        merged = merge_by_width(model.settings[width], model.shares, model.fitted[width])
        centres, widths, coefficients = (
            array.astype(plan.study.dtype) for array in (plan.study.X_target[plan.study.padded_centres], *merged)
        )
        return cls(plan.scaling, centres, widths, coefficients)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return finished(in_blocks(_evaluate, X, tuple(self[1:]), self.scaling.features))


def checked_solver(solver: str) -> str:
    check_choice("solver", solver, SOLVERS)
    return solver


def checked_weights(weights: np.ndarray) -> np.ndarray:
    if not (np.isfinite(weights).all() and weights.mean() > 1e-6):
        raise ValueError(
            "The fitted weights all vanish: X_target and the source do not overlap at this kernel width, or the ridge "
            "is too large. Leave the hyperparameters at None to have them tuned."
        )
    return weights


class ShiftEstimator(TunedEstimator):
    """Subclasses name their hyperparameters, default grids and `Method`."""

    n_centers: int
    random_state: int

    @abstractmethod
    def _method(self) -> Method: ...

    @abstractmethod
    def _default_grid(self, distance: float, n_source: int) -> dict[str, Any]:
        """`distance` is the root mean square distance between two scaled rows of one domain."""

    def _validated_by(self, data: Data) -> tuple[Method, Any]:
        """The method, and its `cv`."""
        return self._method(), self.cv

    def _constants(self) -> dict[str, float]:
        return {}

    def _streams(self, n_source: int, n_target: int, n_centres: int) -> bool:
        return False

    def _plan_samples(self, data: Data, scaling: Scaling | None = None, targets: np.ndarray | None = None) -> Plan:
        given, seed = self._given_grid(), checked_count("random_state", self.random_state, 0)
        method, cv = self._validated_by(data)
        check_overlap(data)
        scaling = scaling or data.scaling(self.standardize)
        source, target = scaling.features(data.source.X), scaling.features(data.unlabelled.X)
        targets = np.zeros((len(source), 0)) if targets is None else targets
        distance = float(np.linalg.norm([moments(rows, np.ones(len(rows)))[1] for rows in (source, target)])) or 1
        grid = with_defaults(given, self._default_grid(distance, len(source)))
        splits = target_splits(
            cv,
            Domain(data.unlabelled.X, np.zeros(len(target)), np.ones(len(target))),
            data.unlabelled.groups,
            seed,
            self._minds_copies,
        )
        centres, constants = checked_count("n_centers", self.n_centers, 1), self._constants()
        streams = self._streams(len(source), len(target), centres)
        study = ShiftStudy(
            source, targets, target, splits, centres, seed, method, grid, checked_dtype(self.dtype), constants, streams
        )
        arrays: Any = {"source data": (data.source.X, targets.astype(np.float32)), "target data": (data.unlabelled.X,)}
        options = {
            "n_centers": centres,
            "random_state": seed,
            **method.options(),
            **constants,
            **({LOW_RANK: True} if streams else {}),
        }
        return Plan(study, scaling, data, splits, arrays, options)
