"""From a covariate-shift method's scores to its fitted coefficients."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jitl.core import Status
from jitl.data.centres import MOST_STREAMED_MEMBERS, sample_size
from jitl.runtime.padding import chunks_of
from jitl.shift.evaluator import ShiftEvaluator
from jitl.tuning.scores import Scores, no_usable_setting
from jitl.tuning.settings import Settings, columns_of


class ShiftModel(NamedTuple):
    """Fitted settings whose functions are averaged. The first is the best, even if its share is 0."""

    settings: Settings
    shares: np.ndarray
    coefficients: dict[str, np.ndarray]  # for each width: (settings, B + D + 1, C)
    scores: Scores | None
    averaged: bool = False


def _on_all_rows(evaluator: ShiftEvaluator, model: ShiftModel) -> ShiftModel:
    coefficients, status = evaluator.refit(model.settings, model.coefficients)
    return _without_failures(model._replace(coefficients=coefficients), status)


def _without_failures(model: ShiftModel, status: np.ndarray) -> ShiftModel:
    """A member that failed is marked and left out."""
    kept = status == Status.CONVERGED
    if not model.shares[kept].any():
        raise no_usable_setting(status)
    for setting, failure in zip(model.settings[~kept], status[~kept], strict=True):
        assert model.scores is not None
        failed = model.scores.settings == setting
        model.scores.errors[failed], model.scores.status[failed] = np.nan, failure
    return model._replace(
        settings=model.settings[kept],
        shares=model.shares[kept] / model.shares[kept].sum(),
        coefficients={name: values[kept] for name, values in model.coefficients.items()},
    )


def fit_settings(
    evaluator: ShiftEvaluator, settings: Settings, shares: np.ndarray, scores: Scores | None
) -> ShiftModel:
    fitted, outcome = evaluator.evaluate(settings, scoring=False)
    model = ShiftModel(settings, shares, outcome.coefficients, scores)
    return _on_all_rows(evaluator, _without_failures(model, fitted.status))


def tune(evaluator: ShiftEvaluator, average: bool) -> ShiftModel:
    settings = evaluator.expand()
    if len(settings) == 1:
        return fit_settings(evaluator, settings, np.ones(1), None)
    parts = [evaluator.evaluate(chunk) for chunk in chunks_of(settings, evaluator.chunk_size)]
    scores = Scores.joined([part for part, _ in parts])
    usable = scores.ranking()
    for name in evaluator.study.method.settled_first:
        values: np.ndarray = settings[name].take(usable)
        usable = usable.compress(values == values[0])
    votes = np.arange(len(usable)) == 0
    if average:
        row_errors = np.concatenate([outcome.row_errors for _, outcome in parts])[usable]
        # The widest kernel under the largest penalty.
        flattest = np.lexsort(list(columns_of(settings[usable]).values())[::-1])[-1]
        votes = evaluator.study.method.shares(row_errors, flattest)
    if evaluator.study.streams:
        votes = votes * (np.argsort(np.argsort(-1.0 * votes, kind="stable")) < MOST_STREAMED_MEMBERS)
    members = (votes > 0) | (usable == usable[0])
    coefficients = {
        name: np.concatenate([outcome.coefficients[name] for _, outcome in parts])[usable[members]]
        for name in parts[0][1].coefficients
    }
    return _on_all_rows(
        evaluator, ShiftModel(settings[usable[members]], votes[members].astype(float), coefficients, scores, average)
    )


def tune_on_sample(evaluator: ShiftEvaluator, average: bool) -> ShiftModel:
    """`tune` for a method that does not stream. Of many rows, it holds all for the final members alone."""
    study = evaluator.study
    if max(len(study.X_source), len(study.X_target)) <= sample_size(study.n_centres) or len(evaluator.expand()) == 1:
        return tune(evaluator, average)
    found = tune(replace(study, streams=True).sample.evaluator(evaluator.hardware), average)
    return fit_settings(evaluator, found.settings, found.shares, found.scores)._replace(averaged=found.averaged)
