"""From held-out scores to a fitted model."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jitl.core import Status
from jitl.data.centres import MOST_STREAMED_MEMBERS
from jitl.tuning.scores import Scores, no_usable_setting, win_shares
from jitl.tuning.settings import Settings, distinct
from jitl.weighting.evaluator import Evaluator, Fitted, HeldOut
from jitl.weighting.exact_ridge import evidence
from jitl.weighting.methods import Weights
from jitl.weighting.sampling import thinned
from jitl.weighting.workspace import Workspace

# Spreading the votes more than the bootstrap does lowered the worst errors.
_CONCENTRATION = 1 / 3
# Added to the deviance for each degree of freedom.
_COST_PER_DEGREE = 0.3
_MOST_MEMBERS = 16
_MOST_EVIDENCE_ROWS = 1024


class Model(NamedTuple):
    """Fitted settings whose predictions are averaged. The first is the best, even if its share is 0."""

    settings: Settings
    shares: np.ndarray
    fitted: Fitted
    scores: Scores | None  # None where there was nothing to choose
    weight_setting: Settings | None = None  # where the weights were chosen in a step of their own


def implausibility(evaluator: Evaluator, settings: Settings) -> np.ndarray:
    """A factor of 1 or more on each setting's error, from how badly its sigma and ridge explain the target's labels.

    A few held-out rows seldom expose a model that is too flexible, but the marginal likelihood does.
    """
    kernels, kernel = distinct(settings, ["sigma", "ridge"])
    target, _ = thinned(replace(evaluator.space.task.without_source().whole(), n_centres=None), _MOST_EVIDENCE_ROWS)
    deviance, degrees_of_freedom = evidence(Workspace(target, evaluator.space.hardware), kernels)
    cost = np.asarray(deviance + _COST_PER_DEGREE * degrees_of_freedom, float) / len(target.target.y)
    cost = np.nan_to_num(cost, nan=np.inf).clip(max=1e6)
    return np.exp(np.minimum(cost - cost.min(), 100))[kernel]


def vote_shares(evaluator: Evaluator, held_out: HeldOut) -> np.ndarray:
    """Each setting's `win_shares`, on errors weighed by their `implausibility`."""
    usable, folds = held_out.scores.ranking(), evaluator.space.folds
    scored = folds.test_shares > 0
    losses = held_out.residuals[usable][:, scored] ** 2 * folds.test_shares[scored]
    losses *= implausibility(evaluator, held_out.scores.settings[usable])[:, None]
    return np.bincount(usable, win_shares(losses, folds.left_out[scored], _CONCENTRATION), len(held_out.residuals))


def fit_setting(evaluator: Evaluator, setting: Settings) -> Model:
    fitted = evaluator.fit(setting)
    if fitted.status.any():
        raise no_usable_setting(fitted.status)
    return Model(setting, np.ones(1), fitted, None)


def fit_best(
    evaluator: Evaluator, scores: Scores, votes: np.ndarray | None = None, weights: Weights | None = None
) -> Model:
    """Fit the best setting, or average those with the most `votes`. One that fails here is marked and left out."""
    errors, status = scores.errors.copy(), scores.status.copy()
    scores = Scores(scores.settings, errors, status)
    most = MOST_STREAMED_MEMBERS if evaluator.is_sampled and evaluator.weighting else _MOST_MEMBERS
    while True:
        best = scores.ranking()[:1]
        shares = np.zeros(len(status)) if votes is None else np.where(status == Status.CONVERGED, votes, 0)
        if not shares.any():
            shares[best] = 1
        popular = np.argsort(-shares, kind="stable")[: min(most, np.count_nonzero(shares))]
        members = np.concatenate([best, popular[popular != best]])
        fitted = evaluator.fit(scores.settings[members], weights)
        if not fitted.status.any():
            return Model(scores.settings[members], shares[members] / shares[members].sum(), fitted, scores)
        status[members] = fitted.status
        errors[status != Status.CONVERGED] = np.nan
