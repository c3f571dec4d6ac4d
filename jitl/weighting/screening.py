"""Which kernels the target's labels make plausible, and which are worth fitting weights for."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jitl.runtime.jobs import Job
from jitl.tuning.settings import Settings
from jitl.weighting.exact_ridge import evidence
from jitl.weighting.sampling import thinned
from jitl.weighting.workspace import Workspace

_SIGMAS_SHORTLISTED, _RIDGES_SHORTLISTED = 3, 2
SHORTLISTED = _SIGMAS_SHORTLISTED * _RIDGES_SHORTLISTED
# About 1% for each decade below a small ridge. Where such ridges fit alike, the larger is far cheaper to solve.
_SMALL_RIDGE, _RIDGE_PREFERENCE = 1e-3, 0.005
# Added to the deviance for each degree of freedom.
_COST_PER_DEGREE = 0.3
_MOST_EVIDENCE_ROWS = 1024


class Implausibility(NamedTuple):
    """A factor of 1 or more on a setting's error, from how badly its sigma and ridge explain the target's labels.

    A few held-out rows seldom expose a model that is too flexible, but the marginal likelihood does.
    """

    costs: dict[tuple[float, float], float]

    @classmethod
    def of(cls, space: Workspace, kernels: Settings) -> Job["Implausibility"]:
        target, _ = thinned(replace(space.task.without_source().whole(), n_centres=None), _MOST_EVIDENCE_ROWS)
        deviance, degrees_of_freedom = yield evidence(Workspace(target, space.hardware), kernels)
        costs = np.asarray(deviance + _COST_PER_DEGREE * degrees_of_freedom, float) / len(target.target.y)
        return cls(dict(zip(kernels.tolist(), np.nan_to_num(costs, nan=np.inf).clip(max=1e6), strict=True)))

    def __call__(self, settings: Settings) -> np.ndarray:
        costs = np.array([self.costs[kernel] for kernel in settings[["sigma", "ridge"]].tolist()])
        return np.exp(np.minimum(costs - costs.min(), 100))


def shortlist(kernels: Settings, errors: np.ndarray) -> Settings:
    """The best few ridges of the best few sigmas."""
    errors = errors * kernels["ridge"].clip(1e-12, _SMALL_RIDGE) ** -_RIDGE_PREFERENCE
    ranked = kernels[np.argsort(errors, kind="stable")]
    sigmas = list(dict.fromkeys(ranked["sigma"]))[:_SIGMAS_SHORTLISTED]
    return np.concatenate([ranked[ranked["sigma"] == sigma][:_RIDGES_SHORTLISTED] for sigma in sigmas])
