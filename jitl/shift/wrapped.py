"""Scores a wrapped model under sample weights."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from jitl.core import information_criterion
from jitl.core.statistics import jackknife_spread
from jitl.data.arguments import as_floats, check_finite
from jitl.data.centres import sample_size
from jitl.data.domain import Domain, Split, sampled_rows
from jitl.data.folds import restricted
from jitl.estimators.losses import RowLoss, loss_function, row_losses
from jitl.estimators.outside import fit_weighted
from jitl.runtime.hardware import Hardware, computing_in, widest_dtype
from jitl.runtime.jobs import finished
from jitl.tuning.evaluator import HeldOut
from jitl.tuning.settings import as_params
from jitl.weighting.ridge import WeightedKernelRidge

_PROBE_ROWS = 64


class Scored(NamedTuple):
    """The settings that one model stands for."""

    settings: list[dict[str, Any]]
    errors: np.ndarray  # (settings, folds)
    doubts: np.ndarray = np.zeros(1)  # (settings,): added to the error when choosing

    @property
    def totals(self) -> np.ndarray:
        return np.nan_to_num(self.errors.mean(axis=1) + self.doubts, nan=np.inf)


class Validation(NamedTuple):
    """The source rows, their full ratios, and how to score a model on them."""

    X: Any
    y: np.ndarray
    ratios: np.ndarray
    X_target: Any
    splits: list[Split]
    loss: str | RowLoss | None

    def cross_validate(self, model: Any, weights: np.ndarray) -> Scored:
        if isinstance(model, WeightedKernelRidge):
            return self._cross_validate_ridge(model, weights)
        errors = []
        for train, test in self.splits:
            fitted = fit_weighted(model, _safe_indexing(self.X, train), self.y[train], weights[train])
            errors.append(
                np.mean(self.ratios[test] * row_losses(self.loss, fitted, _safe_indexing(self.X, test), self.y[test]))
            )
        return Scored([{}], np.array([errors]))

    def _cross_validate_ridge(self, model: WeightedKernelRidge, weights: np.ndarray) -> Scored:
        """Our ridge's grid goes through the tuner, which shares work among its settings."""
        plan = clone(model).set_params(cv=self.splits)._plan(self.X, self.y, sample_weight=weights)
        task, kept, unit = plan.study.task, np.arange(len(self.y)), plan.scaling.label_unit
        if task.n_centres and len(kept) > (room := sample_size(task.n_centres) - _PROBE_ROWS):
            # The search's own sample would favour heavy rows, and lose the probes.
            kept = sampled_rows(len(kept), room)
            splits, multiplicity = restricted(task.splits, kept, len(self.y)), (1.0, len(self.y) / room)
            task = replace(task, target=task.target.rows(kept), splits=splits, multiplicity=multiplicity)
        n = len(kept)
        # Every fold also predicts some target rows, which pose as held-out rows with a label of 0.
        target = plan.given.encoding.table(self.X_target, "the model")
        probes = target.rows(slice(None, None, -(-len(target) // _PROBE_ROWS)))
        probes = plan.scaling.features(plan.given.encoding(probes, warns=False))
        rows = Domain(
            *map(np.concatenate, zip(task.target, (probes, np.zeros(len(probes)), np.ones(len(probes))), strict=True))
        )
        splits = [(train, np.r_[test, n : len(rows.y)]) for train, test in task.splits]
        loss, middle = loss_function(self.loss, model), np.full(len(probes), self.y.mean())

        def scored(held_out: HeldOut) -> Scored:
            residuals, folds, at_probes = held_out.by_row * unit, evaluator.space.folds, []
            errors = np.empty(residuals.shape[:2])
            for fold, (left_out, counts) in enumerate(zip(folds.left_out, folds.test_shares > 0, strict=True)):
                tested = counts & (left_out < n)
                y, ratios = self.y[kept[left_out[tested]]], self.ratios[kept[left_out[tested]]]
                errors[:, fold] = [np.mean(ratios * loss(y, y - residual[tested])) for residual in residuals[:, fold]]
                at_probes.append(residuals[:, fold, left_out >= n])
            # A default grid holds settings that run wild where only the target goes. No source row shows that, but
            # the folds disagree there, and their jackknife variance counts as an error of that size.
            spread = jackknife_spread(np.array(at_probes)) * (model.sigma is None or model.ridge is None)
            doubts = [np.mean(loss(middle, middle + row) - loss(middle, middle)) * self.ratios.mean() for row in spread]
            return Scored(as_params(held_out.scores.settings[["sigma", "ridge"]]), errors, np.array(doubts))

        with computing_in(task.dtype):
            evaluator = replace(plan.study, task=replace(task, target=rows, splits=splits)).evaluator(
                Hardware.for_fit(plan.study.streams)
            )
            if evaluator.races:
                return scored(evaluator.raced(1, lambda held_out: scored(held_out).totals))
            return scored(finished(evaluator.held_out(evaluator.expand())))

    def shimodaira(self, model: Any, weights: np.ndarray) -> Scored:
        is_pipeline = isinstance(model, Pipeline)
        last = model[-1] if is_pipeline else model
        if type(last) is not LinearRegression or last.positive:
            raise ValueError(
                "criterion='shimodaira' needs an unconstrained LinearRegression, or a pipeline that ends in one."
            )
        design = as_floats(
            "X", clone(model[:-1]).fit_transform(self.X, self.y) if is_pipeline and len(model) > 1 else self.X
        )
        check_finite("X", design)
        if last.fit_intercept:
            design = np.column_stack([design - design.mean(axis=0), np.ones(len(design))])
        with computing_in(widest_dtype()):
            arrays = (jnp.asarray(array, widest_dtype()) for array in (design, self.y, self.ratios, weights))
            return Scored([{}], np.array([[float(information_criterion(*arrays))]]))
