"""The default procedure: every score that it reports refits the weights in each fold."""

import numpy as np

from jitl.runtime.padding import chunks_of
from jitl.tuning.scores import Scores
from jitl.tuning.settings import Settings, columns_of, product, table
from jitl.weighting.evaluator import Evaluator, HeldOut
from jitl.weighting.selection import Model, fit_best, implausibility, vote_shares

_SIGMAS_SHORTLISTED, _RIDGES_SHORTLISTED = 3, 2
# About 1% for each decade below a small ridge. Where such ridges fit alike, the larger is far cheaper to solve.
_SMALL_RIDGE, _RIDGE_PREFERENCE = 1e-3, 0.005


def tune(evaluator: Evaluator, average: bool) -> Model:
    held_out = _search_with_weights(evaluator) if evaluator.weighting else _scored(evaluator, evaluator.expand())
    return fit_best(evaluator, held_out.scores, vote_shares(evaluator, held_out) if average else None)


def _joined(parts: list[HeldOut]) -> HeldOut:
    scores, residuals = zip(*parts, strict=True)
    return HeldOut(Scores.joined(scores), np.concatenate(residuals))


def _scored(evaluator: Evaluator, settings: Settings) -> HeldOut:
    return _joined([evaluator.cross_validate(chunk) for chunk in chunks_of(settings, evaluator.chunk_size)])


def _search_with_weights(evaluator: Evaluator) -> HeldOut:
    """Fitting weights is the costly part, so it is done only at a shortlist of kernels. The target alone tries all."""
    grid = evaluator.study.grid
    kernels = product({name: grid[name] for name in ("sigma", "ridge")})
    strengths = np.unique(grid["source_strength"])
    if len(kernels) <= _SIGMAS_SHORTLISTED * _RIDGES_SHORTLISTED or not strengths.any():
        return _scored(evaluator, evaluator.expand())
    shortlist = _shortlist(evaluator, kernels, strengths[strengths > 0])
    settings = evaluator.expand(shortlist)
    borrowing = _scored(evaluator, settings[settings["source_strength"] > 0])
    if strengths[0] > 0:
        return borrowing
    # Weights do not matter at strength 0. Keeping the best ones makes `weights_` informative even then.
    best = borrowing.scores.settings[[borrowing.scores.mean_errors().argmin()]]
    return _joined(
        [borrowing, _scored(evaluator, table({**columns_of(best), **columns_of(kernels), "source_strength": 0}))]
    )


def _shortlist(evaluator: Evaluator, kernels: Settings, strengths: np.ndarray) -> Settings:
    """The best few ridges of the best few sigmas under equal weights, which all folds and strengths share."""
    strengths = strengths[::-2]
    settings = product({"source_strength": strengths}, kernels)
    errors = evaluator.cross_validate(settings, evaluator.space.source_weights).scores.mean_errors()
    errors = errors.reshape(len(kernels), len(strengths)).min(axis=1)
    errors *= implausibility(evaluator, kernels) * kernels["ridge"].clip(1e-12, _SMALL_RIDGE) ** -_RIDGE_PREFERENCE
    ranked = kernels[np.argsort(errors, kind="stable")]
    sigmas = list(dict.fromkeys(ranked["sigma"]))[:_SIGMAS_SHORTLISTED]
    return np.concatenate([ranked[ranked["sigma"] == sigma][:_RIDGES_SHORTLISTED] for sigma in sigmas])
