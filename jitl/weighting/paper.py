"""The procedures of Garcke & Vanck (2014), sections 6 and 7.1, step by step."""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.model_selection import KFold

from jitl.runtime.jobs import fetch, finished
from jitl.tuning.scores import Scores, no_usable_setting
from jitl.tuning.settings import Settings, columns_of, product, table
from jitl.tuning.tuner import Model, fit_best
from jitl.weighting.evaluator import RidgeEvaluator, Study, score_residuals
from jitl.weighting.methods import Weighting

_SOURCE_PARTS = 5


def _kernels(evaluator: RidgeEvaluator) -> dict[str, np.ndarray]:
    return {name: evaluator.study.grid[name] for name in ("sigma", "ridge")}


def _source_kernel(evaluator: RidgeEvaluator) -> Settings:
    """DITL's step 1: kernel ridge, cross-validated on the source alone."""
    task, kernels = evaluator.study.task, product({**_kernels(evaluator), "source_strength": 1})
    if len(kernels) == 1 or len(task.source.y) == 1:
        return kernels[:1]
    splits = list(KFold(min(_SOURCE_PARTS, len(task.source.y))).split(task.source.y))
    source_task = replace(task, target=task.source, splits=splits, centred=False).without_source()
    return Study(source_task, {}).evaluator(evaluator.space.hardware).score(kernels).best()


def choose_ditl_weights(evaluator: RidgeEvaluator, weighting: Weighting) -> Settings:
    """Step 2: the setting whose weighted source model best fits the held-out target rows."""
    space, settings = evaluator.space, evaluator.expand(_source_kernel(evaluator))
    if len(settings) == 1:
        return settings
    target_fit, status = fetch(weighting.fit(settings, space.folds.train_weights > 0)[2:])
    residuals = np.take_along_axis(space.task.target.padded().y - target_fit, space.folds.left_out[None], axis=2)
    return score_residuals(space, settings, residuals, status.max(axis=1)).scores.best()


def choose_klitl_weights(evaluator: RidgeEvaluator, weighting: Weighting) -> Settings:
    """The setting with the best mean objective over five disjoint parts of the source."""
    space, settings = evaluator.space, product({name: evaluator.study.grid[name] for name in weighting.parameters})
    if len(settings) == 1:
        return settings
    parts = min(_SOURCE_PARTS, len(space.task.bumps()[0].y))
    part = np.arange(space.n_source) % parts
    if space.task.centres is not None:
        # Every part needs some bumps.
        part[space.task.centres[0]] = np.arange(len(space.task.centres[0])) % parts
    sources = (part == np.arange(parts)[:, None]) & (space.source_weights > 0)
    labelled = space.target_weights > 0
    target_fit, status = fetch(weighting.fit(settings, np.tile(labelled, (parts, 1)), sources)[2:])
    return Scores(settings, -target_fit[:, :, labelled].mean(axis=2), status.max(axis=1)).best()


def fit_under_fixed_weights(evaluator: RidgeEvaluator, weighting: Weighting, chosen: Settings) -> Model:
    """The last step: weights from all target rows stay fixed while the weighted ridge is cross-validated."""
    weights = weighting.fit(chosen, evaluator.space.target_weights[None] > 0)
    if (status := fetch(weights.status)).any():
        raise no_usable_setting(status)
    ridges = product({**_kernels(evaluator), "source_strength": evaluator.study.grid["source_strength"]})
    settings = table({**columns_of(chosen), **columns_of(ridges)})
    scores = finished(evaluator.cross_validate(settings, weights.weights[0, 0])).scores
    weight_setting = table({name: chosen[name] for name in weighting.parameters})
    model = fit_best(evaluator, scores, fit=partial(evaluator.fit, weights=weights))
    return model._replace(fitted=model.fitted._replace(weight_setting=weight_setting))
