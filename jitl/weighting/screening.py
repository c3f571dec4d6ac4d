"""Which kernels the target's labels make plausible, and which settings of a default grid are worth scoring."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jitl.runtime.jobs import Job
from jitl.tuning.settings import Settings, product
from jitl.weighting.exact_ridge import evidence
from jitl.weighting.sampling import thinned
from jitl.weighting.task import Task
from jitl.weighting.workspace import Workspace

_SIGMAS_SHORTLISTED, _RIDGES_SHORTLISTED = 2, 2
#: Up to this many pairs of sigma and ridge, nothing is screened.
MOST_UNSCREENED = 6
# The most places that lie between two strengths that are scored, in the default grid.
_STRENGTH_STEP = 3
# About 1% for each decade below a small ridge. Where such ridges fit alike, the larger is far cheaper to solve.
_SMALL_RIDGE, _RIDGE_PREFERENCE = 1e-3, 0.005
# Added to the deviance for each degree of freedom.
_COST_PER_DEGREE = 0.3
_MOST_EVIDENCE_ROWS = 1024
# Kernels are ranked on at most so many source and target rows.
_SKETCH_ROWS = 896, 256


class Implausibility(NamedTuple):
    """A factor of 1 or more on a setting's error, from how badly its sigma and ridge explain the target's labels.

    A few held-out rows seldom expose a model that is too flexible, but the marginal likelihood does.
    """

    costs: dict[tuple[float, float], float]

    @classmethod
    def of(cls, space: Workspace, kernels: Settings) -> Job[Implausibility]:
        target, _ = thinned(replace(space.task.without_source().whole(), n_centres=None), _MOST_EVIDENCE_ROWS)
        deviance, degrees_of_freedom = yield evidence(Workspace(target, space.hardware), kernels)
        costs = np.asarray(deviance + _COST_PER_DEGREE * degrees_of_freedom, float) / len(target.target.y)
        return cls(dict(zip(kernels.tolist(), np.nan_to_num(costs, nan=np.inf).clip(max=1e6), strict=True)))

    def __call__(self, settings: Settings) -> np.ndarray:
        costs = np.array([self.costs[kernel] for kernel in settings[["sigma", "ridge"]].tolist()])
        return np.exp(np.minimum(costs - costs.min(), 100))


def sketched(task: Task) -> Task | None:
    """The exact task on a sample of the rows, which ranks the kernels much as all do. None where it saves nothing.

    A sample of a Gaussian process favours the same kernel as the whole. A few centres would not do: what they cannot
    follow passes for noise, and hides the small ridges that suit exact labels.
    """
    if np.count_nonzero(task.source.weights) <= _SKETCH_ROWS[0] or (task.n_centres or np.inf) < _SKETCH_ROWS[0] // 2:
        return None
    tested = len(np.unique(np.concatenate([test for _, test in task.splits])))
    # Splits that test few rows need more of the target, for the sample to keep enough of those.
    most_target = max(_SKETCH_ROWS[1], _SKETCH_ROWS[1] // 8 * len(task.target.y) // tested)
    if min(most_target, len(task.target.y)) > _MOST_EVIDENCE_ROWS:
        return None
    sample = thinned(task, _SKETCH_ROWS[0], most_target)[0]
    source, target = (
        part._replace(weights=part.weights * whole.weights[whole.weights > 0].mean() / part.weights.mean())
        if np.count_nonzero(whole.weights) > len(part.y)
        else part
        for part, whole in ((sample.source, task.source), (sample.target, task.target))
    )
    return replace(sample, source=source, target=target, n_centres=None, centres=None, multiplicity=(1.0, 1.0))


def shortlist(kernels: Settings, errors: np.ndarray, defaults: frozenset[str]) -> Settings:
    """The best few ridges of the best few sigmas. A grid that is not among the `defaults` keeps all its values."""
    errors = errors * kernels["ridge"].clip(1e-12, _SMALL_RIDGE) ** -_RIDGE_PREFERENCE
    ranked = kernels[np.argsort(errors, kind="stable")]
    sigmas = list(dict.fromkeys(ranked["sigma"]))[: _SIGMAS_SHORTLISTED if "sigma" in defaults else None]
    ridges = _RIDGES_SHORTLISTED if "ridge" in defaults else None
    return np.concatenate([ranked[ranked["sigma"] == sigma][:ridges] for sigma in sigmas])


def thinned_product(kernels: Settings, grid: dict[str, np.ndarray], defaults: frozenset[str], task: Task) -> Settings:
    """The kernels' product with the rest of a grid, on a part of the default gammas and positive strengths.

    Neighbouring settings predict much alike. Those that are left vary more, so their average is as accurate.
    """
    if "source_strength" in defaults:
        # From a strength at which the whole source counts for less than the target, up to the largest.
        source, target = np.multiply(task.multiplicity, [task.source.weights.sum(), task.target.weights.sum()])
        last = len(strengths := grid["source_strength"]) - 1
        first = min(last - _STRENGTH_STEP, int(np.searchsorted(strengths, target / (3 * source))))
        chosen = np.linspace(first, last, 1 - (first - last) // _STRENGTH_STEP)
        grid = grid | {"source_strength": strengths[np.ceil(chosen).astype(int)]}
    settings = product(grid, kernels)
    if "gamma" not in defaults:
        return settings
    places = product({"kernel": np.arange(len(kernels)), **{name: np.arange(len(grid[name])) for name in grid}})
    return settings[(places["kernel"] + places["eta"] + places["gamma"]) % 2 == 0]
