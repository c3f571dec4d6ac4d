"""Weighted kernel ridge under some weighting of the source: the family of DITL and KLITL."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jitl.data.folds import splits_of
from jitl.data.parsing import Needs, parse
from jitl.estimators.base import Regressor
from jitl.estimators.checks import checked_centres, checked_dtype
from jitl.estimators.predictor import Predictor, merge_by_width
from jitl.tuning.estimator import LOW_RANK, Plan, TunedEstimator
from jitl.tuning.grids import left_to_us
from jitl.tuning.settings import as_params
from jitl.tuning.tuner import Model, tune
from jitl.weighting.evaluator import RidgeEvaluator, Study
from jitl.weighting.grids import complete_grid
from jitl.weighting.methods import Weighting
from jitl.weighting.task import Task


class KernelRegressor(Regressor, TunedEstimator):
    """Subclasses name their hyperparameters and their weighting."""

    n_centers: int | str | None = None
    _predictor: Predictor
    _output: int | None = None

    @property
    def _weighting(self) -> Callable[..., Weighting] | None:
        return None

    def predict(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        """Predict the target's label for each row of X."""
        rows = self._checked_rows(X, sample_domain)
        return self._predictor(rows)

    def _plan(self, X: Any, y: Any, **data: Any) -> Plan:
        given, needs = self._given_grid(), Needs(output=self._output, as_checkpoint_1=self._as_checkpoint_1)
        read = parse(X, y, needs, **data)
        read.require_two_rows()
        source, target, scaling = read.source.domain, read.target.domain, read.scaling(self.standardize)
        splits = splits_of(self.cv, read, self._minds_copies)
        n_centres = checked_centres(
            self.n_centers, len(source.y), len(target.y), fixed_weights=not (self._weighting and len(source.y))
        )
        task = Task(
            scaling.domain(source),
            scaling.domain(target),
            splits,
            self.standardize,
            checked_dtype(self.dtype),
            n_centres=n_centres,
        )
        study = self._study_of(task, given)
        options = {
            "procedure": "paper" if study.raw_weights else "default",
            "solver": study.solver,
            "relative grids": sorted(study.relative),
            **({LOW_RANK: n_centres} if n_centres else {}),
        }
        return Plan(
            study,
            scaling,
            read,
            splits,
            {"source data": source, "target data": target},
            options,
            any_path=self.n_centers is None,
        )

    def _study_of(self, task: Task, given: dict[str, np.ndarray | None]) -> Study:
        grid = complete_grid(given, task, paper=False, follows_weights=not self._as_checkpoint_1)
        return Study(task, grid, defaults=left_to_us(given))

    def _search(self, evaluator: RidgeEvaluator, average: bool) -> Model:
        # On one domain, many rows need no average, and the user's own splits ask for a plain grid search.
        is_plain = not evaluator.space.n_source and (evaluator.races or not isinstance(self.cv, Integral))
        return tune(evaluator, average and not (is_plain and self.average == "auto"))

    def _attributes(self, model: Model, plan: Plan) -> dict[str, Any]:
        task, duals, centre, weights, alpha, weight_setting = model.fitted
        rows = np.arange(len(task.source.y)) if task.centres is None else task.centres[0]
        return {
            "_predictor": task.predictor(
                plan.scaling, *merge_by_width(model.settings["sigma"], model.shares, duals), centre
            ),
            "_score_unit": plan.scaling.label_unit,
            "weights_": plan.given.at_given_rows(weights[: len(task.source.y)]),
            "n_copies_": plan.given.n_copies,
            "center_indices_": plan.given.source.positions[rows],
            "n_centers_": None if task.centres is None else sum(map(len, task.centres)),
            **({} if alpha is None else {"alpha_": alpha[: len(rows)].astype(np.float64)}),
            **({} if weight_setting is None else {"weight_params_": as_params(weight_setting)[0]}),
        }
