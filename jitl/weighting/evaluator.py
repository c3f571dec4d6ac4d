"""Cross-validates and fits any table of settings, for one method on one task."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jitl.core import Status
from jitl.data.centres import sample_size
from jitl.runtime.hardware import Hardware
from jitl.tuning.scores import Scores
from jitl.tuning.settings import Settings, distinct, product
from jitl.weighting.exact_ridge import ExactRidge
from jitl.weighting.low_rank_ridge import LowRankRidge
from jitl.weighting.methods import Weighting, Weights
from jitl.weighting.ridge_solver import Ridge
from jitl.weighting.sampling import sample_and_whole, thinned
from jitl.weighting.task import Task
from jitl.weighting.workspace import Workspace, spare_numbers


@dataclass(frozen=True)
class Study:
    """What to search: a task, how its source rows are weighed, and each hyperparameter's values."""

    task: Task
    grid: dict[str, np.ndarray]
    weighting: type[Weighting] | None = None  # None keeps the task's own weights
    solver: str = "auto"
    raw_weights: bool = False
    relative: frozenset[str] = frozenset()  # grids given in multiples of `Weighting.unit`

    @property
    def dtype(self) -> np.dtype:
        return self.task.dtype

    @property
    def streams(self) -> bool:
        return self.task.n_centres is not None

    @property
    def sample(self) -> "Study":
        """A study with the same scores, which holds only the rows that they read."""
        count = self.task.n_centres
        return self if count is None else replace(self, task=thinned(self.task, sample_size(count))[0])

    def with_centres(self, count: int) -> "Study":
        """0 is the exact path."""
        return replace(self, task=replace(self.task, n_centres=count or None))

    def evaluator(self, hardware: Hardware) -> "Evaluator":
        return Evaluator(self, hardware)


class HeldOut(NamedTuple):
    scores: Scores
    residuals: np.ndarray  # (settings, folds, E), at `Folds.left_out`


def score_residuals(
    space: Workspace, settings: Settings, residuals: np.ndarray, status: np.ndarray | int = 0
) -> HeldOut:
    """Score residuals. `status` is that of the solves that came before the ridge."""
    shares = space.folds.test_shares
    residuals = np.where(shares > 0, residuals, 0).astype(np.float64)
    with np.errstate(over="ignore"):
        errors = (residuals**2 * shares).sum(axis=2)
    status = np.maximum(status, np.where(np.isfinite(errors).all(axis=1), Status.CONVERGED, Status.NOT_FINITE))
    errors[status != Status.CONVERGED] = np.nan
    return HeldOut(Scores(settings, errors, status), residuals)


class Fitted(NamedTuple):
    """Models of a task. Every array is padded, and has a leading axis of settings."""

    task: Task
    duals: np.ndarray  # at the source's centres, then the target's
    centre: float
    weights: np.ndarray  # (N,)
    alpha: np.ndarray | None  # at the source's centres
    status: np.ndarray


def _ridge_on(task: Task, hardware: Hardware) -> Ridge:
    return (ExactRidge if task.centres is None else LowRankRidge)(Workspace(task, hardware))


class Evaluator:
    """Scores come from `space`, which holds a sample of a large task. Final fits use every row."""

    def __init__(self, study: Study, hardware: Hardware) -> None:
        spare_numbers(study.task, hardware)
        sample, whole = sample_and_whole(study.task, by_label=study.weighting is not None)
        self.study, self.ridge, self.is_sampled = study, _ridge_on(sample, hardware), sample is not whole
        self.space, self._whole = self.ridge.space, _ridge_on(whole, hardware) if self.is_sampled else self.ridge
        self.weighting = study.weighting(self.ridge, study.solver, study.raw_weights) if study.weighting else None
        self.grid, self.n_scores = study.grid, len(sample.splits)
        self.shared_first = tuple(
            dict.fromkeys([*(self.weighting.parameters if self.weighting else ()), "sigma", "ridge"])
        )
        # Enough settings to fill the batches, and not so many that a crash loses much.
        per_device = int(np.clip(10**10 // (self.n_scores * self.space.n_rows**2), 256, 2048))
        wanted = per_device * len(hardware.devices) * (1 if hardware.is_cpu else 16)
        self.chunk_size = min(wanted, self.space.capacity(2 * self.n_scores * self.space.n_rows))

    def expand(self, base: Settings | None = None) -> Settings:
        """Every combination of the hyperparameters that `base` leaves open, for each of its rows."""
        taken = () if base is None else base.dtype.names or ()
        open_grid = {name: values for name, values in self.study.grid.items() if name not in taken}
        settings = product(open_grid, base)
        if self.weighting:
            for name in self.study.relative & open_grid.keys():
                settings[name] *= self.weighting.unit(settings)
        return settings

    def score(self, settings: Settings) -> Scores:
        return self.cross_validate(settings).scores

    def cross_validate(self, settings: Settings, source_weights: np.ndarray | None = None) -> HeldOut:
        """Score with the weights refitted in each fold, or else held at `source_weights` (N,)."""
        space = self.space
        residuals = np.empty((len(settings), *space.folds.left_out.shape))
        status = np.zeros(len(settings), int)
        borrows = (settings["source_strength"] > 0) & (space.n_source > 0)
        if not borrows.all():
            residuals[~borrows] = self._target_only(settings[~borrows])
        if borrows.any() and self.weighting and source_weights is None:
            keys, key = distinct(settings[borrows], self.weighting.parameters)
            fitted = self.weighting.fit(keys, space.folds.train_weights > 0)
            residuals[borrows] = self.ridge.separate_folds(settings[borrows], fitted.weights, key)
            status[borrows] = fitted.status.max(axis=1)[key]
        elif borrows.any():
            weights = space.source_weights if source_weights is None else source_weights
            residuals[borrows] = self.ridge.shared_folds(settings[borrows], weights)
        return score_residuals(space, settings, residuals, status)

    def fit(self, settings: Settings, weights: Weights | None = None) -> Fitted:
        """Fit each setting on all rows, under the given `weights` of one setting and fold if there are any."""
        space, keys, key = self._whole.space, settings[:1], np.zeros(len(settings), int)
        if weights is None and self.weighting:
            keys, key = distinct(settings, self.weighting.parameters)
            weights = self.weighting.fit(keys, self.space.target_weights[None] > 0)
        if weights and self.weighting and self.is_sampled:
            weights = Weights(
                *self.weighting.at_rows(space, keys, weights.alpha, space.source_weights > 0), *weights[2:]
            )
        source_weights = space.source_weights[None] if weights is None else weights.weights[:, 0]
        centre = space.task.whole().folds().centre[0]
        duals = self._whole.fit(settings, source_weights, key, centre)
        status = np.where(np.isfinite(duals).all(axis=1), Status.CONVERGED, Status.NOT_FINITE)
        if weights is None:
            return Fitted(
                space.task, duals, centre, np.broadcast_to(source_weights, (len(key), space.n_source)), None, status
            )
        status = np.maximum(status, weights.status[key, 0])
        return Fitted(space.task, duals, centre, source_weights[key], weights.alpha[key, 0], status)

    @cached_property
    def _target_ridge(self) -> Ridge:
        """Where some target rows carry no bump, the source's centres shape the model even at strength 0."""
        task = self.space.task.without_source()
        return _ridge_on(task, self.space.hardware) if self.space.n_source and not task.n_centres else self.ridge

    def _target_only(self, settings: Settings) -> np.ndarray:
        models, model = distinct(settings, ["sigma", "ridge"])
        space = self._target_ridge.space
        alone = product({"source_strength": 0 if space.n_source else 1}, models)
        return self._target_ridge.shared_folds(alone, space.source_weights)[model]
