"""The two loops of Pardoe & Stone's (2010) two-stage TrAdaBoost.R2, over any learner that takes weights.

Rows are stacked, the source first. Target rows weigh 1 on average, so a learner's penalty keeps its meaning.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from jitl.data.domain import Split


class Learnt(NamedTuple):
    model: Any
    predictions: np.ndarray  # at every stacked row


# Target weights to a fit, and source weights to that function: the source's part of the work is done once.
Fit = Callable[[np.ndarray], Learnt]
Learner = Callable[[np.ndarray], Fit]


class Booster(NamedTuple):
    rounds: list[Learnt]
    votes: np.ndarray
    first: Learnt  # under the weights that it began with


class Stage(NamedTuple):
    source_weights: np.ndarray
    booster: Booster
    error: float


def weighted_median(predictions: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """The median of each row of `predictions` (rows, rounds)."""
    # NumPy's weighted quantile loops over the rows.
    order, rows = predictions.argsort(axis=1), np.arange(len(predictions))
    return predictions[rows, order[rows, (votes[order].cumsum(axis=1) >= votes.sum() / 2).argmax(axis=1)]]


def _relative_errors(learnt: Learnt, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    errors = np.where(weights > 0, np.abs(y - learnt.predictions), 0)
    return errors / (errors.max() or 1)


def boost(fit: Fit, y: np.ndarray, source_weights: np.ndarray, target_weights: np.ndarray, n_rounds: int) -> Booster:
    """AdaBoost.R2 with the source's weights frozen."""
    rounds: list[Learnt] = []
    votes, total = [], target_weights.sum()
    for _ in range(n_rounds):
        learnt, weights = fit(target_weights), np.r_[source_weights, target_weights]
        errors = _relative_errors(learnt, y, weights)
        loss = weights @ errors / weights.sum()
        if loss == 0 or (loss >= 0.5 and not rounds):
            return Booster([learnt], np.ones(1), [*rounds, learnt][0])
        if loss >= 0.5:
            break
        odds = loss / (1 - loss)
        rounds.append(learnt)
        votes.append(-np.log(odds))
        target_weights = target_weights * odds ** (1 - errors[len(source_weights) :])
        target_weights *= total / target_weights.sum()
    return Booster(rounds, np.array(votes), rounds[0])


def _turned_down(weights: np.ndarray, errors: np.ndarray, total: float) -> np.ndarray:
    """weights · beta ** errors, for the beta that leaves this total."""
    if total <= 0:
        return np.zeros_like(weights)
    steepest = -500.0

    def excess(log_beta: float) -> float:
        return weights @ np.exp(log_beta * errors) - total

    # Rows without error keep their weight at any beta, so the rest of the way is a plain rescaling.
    lowered = weights * np.exp(errors * (brentq(excess, steepest, 0) if excess(steepest) < 0 else steepest))
    return lowered * total / lowered.sum()


def stages(
    learner: Learner, y: np.ndarray, n_source: int, splits: Sequence[Split], n_stages: int, n_rounds: int
) -> list[Stage]:
    """The target's share of the weight rises in equal steps to 1, and a booster is cross-validated at each."""
    y_target, source_weights, done = y[n_source:], np.ones(n_source), []
    count, ones = len(y_target), np.ones(len(y_target))
    shares = np.linspace(count / len(y), 1, n_stages if n_source else 1)
    for stage in range(len(shares)):
        fit, errors = learner(source_weights), []
        for train, test in splits:
            if len(train) and len(shares) > 1:
                weights = np.bincount(train, minlength=count) * count / len(train)
                rounds, votes, _ = boost(fit, y, source_weights, weights, n_rounds)
                held_out = np.column_stack([learnt.predictions[n_source + test] for learnt in rounds])
                errors.append(np.mean((weighted_median(held_out, votes) - y_target[test]) ** 2))
        booster = boost(fit, y, source_weights, ones, n_rounds)
        done.append(Stage(source_weights, booster, float(np.mean(errors)) if errors else 0.0))
        if stage + 1 < len(shares):
            misfit = _relative_errors(booster.first, y, np.r_[source_weights, ones])[:n_source]
            source_weights = _turned_down(source_weights, misfit, count / shares[stage + 1] - count)
    return done
