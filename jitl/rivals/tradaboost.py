"""Two-stage TrAdaBoost.R2 (Pardoe & Stone 2010): the paper's TLB."""

from functools import partial
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import is_regressor
from sklearn.utils import _safe_indexing

from jitl.core import Status, regress_on_source, ridge_dual
from jitl.core.kernels import distances_to_domains, gaussian
from jitl.core.linalg import combine_rows
from jitl.core.precision import precise_jit
from jitl.data.domain import Split
from jitl.data.folds import target_splits
from jitl.data.parsing import parse
from jitl.data.record import Data, joined
from jitl.estimators.base import Regressor, WeightingEstimator
from jitl.estimators.checks import checked_count, checked_dtype
from jitl.estimators.outside import fit_weighted, reads_table, seeded_clone, takes_weights
from jitl.estimators.predictor import Predictor
from jitl.rivals.boosting import Fit, Learnt, Stage, stages, weighted_median
from jitl.runtime.blocks import in_blocks
from jitl.runtime.hardware import Hardware, computing_in
from jitl.runtime.jobs import fetch, finished
from jitl.runtime.padding import pad
from jitl.tuning.scores import no_usable_setting
from jitl.weighting.evaluator import Study
from jitl.weighting.grids import complete_grid
from jitl.weighting.task import Task
from jitl.weighting.workspace import Workspace


@precise_jit()
def _without_source(K: Array, y: Array, source_weights: Array, ridge: float) -> tuple[Array, Array]:
    """The source's regression, and the target's [K, y] less what that explains."""
    n, solved = len(source_weights), regress_on_source(K, y, source_weights, ridge)
    return solved, jnp.column_stack([K[n:, n:], y[n:]]) - K[n:, :n] @ solved


@precise_jit()
def _refit(K: Array, solved: Array, remaining: Array, target_weights: Array, ridge: float) -> tuple[Array, Array]:
    target_dual = ridge_dual(remaining[:, :-1], remaining[:, -1], target_weights, ridge)
    dual = jnp.concatenate([solved[:, -1] - combine_rows(target_dual, solved[:, :-1].T), target_dual])
    return dual, combine_rows(dual, K)


def _kernel_learner(space: Workspace, K: Array, centre: float, ridge: float, source_weights: np.ndarray) -> Fit:
    """The source is factored once a stage. Each round and fold then solves for the target rows alone."""
    dtype, real = space.task.dtype, np.r_[space.source_weights, space.target_weights] > 0
    parts = _without_source(K, space.rows.y - centre, jnp.asarray(pad(source_weights, space.n_source), dtype), ridge)

    def fit(target_weights: np.ndarray) -> Learnt:
        dual, fitted = fetch(_refit(K, *parts, jnp.asarray(pad(target_weights, space.n_target), dtype), ridge))
        if not np.isfinite(fitted).all():
            raise no_usable_setting(np.array(Status.NOT_FINITE))
        return Learnt(dual, fitted[real] + centre)

    return fit


def _outside_learner(estimator: Any, X: Any, y: np.ndarray, source_weights: np.ndarray) -> Fit:
    def fit(target_weights: np.ndarray) -> Learnt:
        weights = np.r_[source_weights, target_weights]
        model = fit_weighted(
            estimator, _safe_indexing(X, np.flatnonzero(weights > 0)), y[weights > 0], weights[weights > 0]
        )
        return Learnt(model, model.predict(X))

    return fit


@precise_jit()
def _each_round(X: Array, X_source: Array, X_target: Array, sigmas: Array, duals: Array) -> Array:
    return gaussian(distances_to_domains(X, X_source, X_target), sigmas[0]) @ duals.T


class TwoStageTrAdaBoost(Regressor, WeightingEstimator):
    """Boosting that turns down, stage by stage, the source rows that fit worst, and keeps the best stage.

    Parameters
    ----------
    estimator
        The base learner: a regressor or pipeline that takes `sample_weight`. None is Gaussian kernel ridge on
        standardised data, tuned with the two domains weighing the same.
    n_stages
        How many shares of the weight the target is given, from its share of the rows up to 1.
    n_estimators
        The most boosting rounds in a stage.
    cv
        A fold count, a splitter or a list of (train, test) indices, over the labelled target rows.
    dtype
        For the default learner: float32 or float64. None means float64 where the device has it.

    Attributes
    ----------
    weights_
        The source rows' weights at the chosen stage, where a target row weighs 1. They are 0 at the last stage.
    best_params_
        The chosen `stage`, from 0, and the default learner's `sigma` and `ridge`.
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    _rounds: Predictor | list
    _votes: np.ndarray
    _reads_table: bool

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_stages: int = 10,
        n_estimators: int = 10,
        cv: Any = 5,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_stages = n_stages
        self.n_estimators = n_estimators
        self.cv = cv
        self.dtype = dtype

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        X_target: ArrayLike | None = None,
        y_target: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit, on any form of data that `DITL.fit` takes."""
        counts = checked_count("n_stages", self.n_stages, 2), checked_count("n_estimators", self.n_estimators, 1)
        data = parse(X, y, X_target=X_target, y_target=y_target, sample_domain=sample_domain, groups=groups)
        splits = target_splits(self.cv, data.target.domain, data.target.groups)
        fit = self._fit_kernels if self.estimator is None else self._fit_outside
        attributes = fit(data, splits, counts)
        attributes |= {"weights_": data.at_given_rows(attributes["weights_"]), "n_copies_": data.n_copies}
        return self._set_fitted(attributes, data.encoding)

    def predict(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        """The weighted median of the chosen stage's learners at each row of X."""
        table = self._checked_table(X, sample_domain)
        rows = self._own_rows(table) if self._reads_table else self._encoding(table)
        if isinstance(self._rounds, list):
            return weighted_median(np.column_stack([model.predict(rows) for model in self._rounds]), self._votes)
        scaling, *arrays, centre = self._rounds
        each = finished(in_blocks(_each_round, rows, tuple(arrays), scaling.features))
        return scaling.original_labels(weighted_median(each, self._votes) + centre)

    def _fit_outside(self, data: Data, splits: list[Split], counts: tuple[int, int]) -> dict[str, Any]:
        if not (takes_weights(self.estimator) and is_regressor(self.estimator)):
            raise TypeError(f"estimator must be a regressor whose fit takes sample_weight, got {self.estimator!r}.")
        rows, model = joined(data.source, data.target), seeded_clone(self.estimator, 0)
        own = reads_table(model, rows, rows.y)
        learner = partial(_outside_learner, model, rows.table.as_given() if own else rows.X, rows.y)
        return _best_of(stages(learner, rows.y, len(data.source), splits, *counts), {}) | {"_reads_table": own}

    def _fit_kernels(self, data: Data, splits: list[Split], counts: tuple[int, int]) -> dict[str, Any]:
        scaling = data.scaling()
        source, target = scaling.domain(data.source.domain), scaling.domain(data.target.domain)
        task, centre = Task(source, target, splits, True, checked_dtype(self.dtype)), float(target.y.mean())
        balanced = np.array([len(target.y) / max(len(source.y), len(target.y))])
        grid = complete_grid({"sigma": None, "ridge": None, "source_strength": balanced}, task, paper=False)
        with computing_in(task.dtype):
            evaluator = Study(task, grid).evaluator(Hardware.one_device())
            sigma, ridge, _ = evaluator.score(evaluator.expand()).best()[0].item()
            K = gaussian(evaluator.space.rows.distances, sigma)
            learner = partial(_kernel_learner, evaluator.space, K, centre, ridge)
            tried = stages(learner, np.r_[source.y, target.y], len(source.y), splits, *counts)
        attributes = _best_of(tried, {"sigma": sigma, "ridge": ridge})
        duals = np.array(attributes["_rounds"])
        return attributes | {
            "_rounds": task.predictor(scaling, np.array([sigma]), duals, centre),
            "_reads_table": False,
        }


def _best_of(tried: list[Stage], params: dict[str, float]) -> dict[str, Any]:
    best = int(np.argmin([stage.error for stage in tried]))
    source_weights, (rounds, votes, _), _ = tried[best]
    return {
        "_rounds": [learnt.model for learnt in rounds],
        "_votes": votes,
        "weights_": source_weights,
        "best_params_": {"stage": best, **params},
    }
