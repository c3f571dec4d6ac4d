"""Cross-validates and fits any table of settings, for one method on one task."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jitl.core import Status
from jitl.data.centres import sample_size
from jitl.runtime.hardware import Hardware
from jitl.runtime.jobs import Job, fetch, fetching, finished, side_by_side
from jitl.runtime.padding import Leaf, completed, merged
from jitl.tuning.evaluator import Evaluator, HeldOut
from jitl.tuning.scores import Scores, win_shares
from jitl.tuning.settings import Settings, columns_of, distinct, product, table
from jitl.weighting.exact_ridge import ExactRidge
from jitl.weighting.low_rank_ridge import LowRankRidge
from jitl.weighting.methods import Weighting, Weights
from jitl.weighting.ridge_solver import Ridge
from jitl.weighting.sampling import sample_and_whole, thinned
from jitl.weighting.screening import MOST_UNSCREENED, Implausibility, shortlist, sketched, thinned_product
from jitl.weighting.task import Task
from jitl.weighting.workspace import Workspace, spare_numbers

# Spreading the votes more than the bootstrap does lowered the worst errors.
_CONCENTRATION = 1 / 3
_MOST_MEMBERS = 16
# Where the search read a sample, each sigma and set of weights among the members costs a pass over all rows.
_MOST_PASSES = 3
# Up to this many rows of one domain, the whole default grid costs little.
_MOST_UNRACED = 640
# The bound on a score's error where the user listed no values. It saves a quarter of the steps.
_SCREENING_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Study:
    """What to search: a task, how its source rows are weighed, and each hyperparameter's values."""

    task: Task
    grid: dict[str, np.ndarray]
    weighting: Callable[[Ridge, str, bool], Weighting] | None = None  # None keeps the task's own weights
    solver: str = "auto"
    raw_weights: bool = False
    defaults: frozenset[str] = frozenset()  # the grids that the user left to us, which a fit may screen

    @property
    def relative(self) -> frozenset[str]:
        """The grids that are in multiples of `Weighting.unit`."""
        return self.defaults & {"gamma"}

    @property
    def dtype(self) -> np.dtype:
        return self.task.dtype

    @property
    def streams(self) -> bool:
        return self.task.n_centres is not None

    @property
    def sample(self) -> Study:
        """A study with the same scores, which holds only the rows that they read."""
        count = self.task.n_centres
        return self if count is None else replace(self, task=thinned(self.task, sample_size(count))[0])

    def with_centres(self, count: int) -> Study:
        """0 is the exact path."""
        return replace(self, task=replace(self.task, n_centres=count or None))

    def with_tolerance(self, tolerance: float) -> Study:
        return replace(self, task=replace(self.task, tolerance=tolerance))

    def evaluator(self, hardware: Hardware) -> RidgeEvaluator:
        return RidgeEvaluator(self, hardware)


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
    """Models of a task. Every array is padded."""

    task: Task
    duals: np.ndarray  # (settings, centres): at the source's, then the target's
    centre: float
    weights: np.ndarray  # (N,): the first setting's
    alpha: np.ndarray | None  # its coefficients, at the source's centres
    weight_setting: Settings | None = None  # where the weights were chosen in a step of their own


def _ridge_on(task: Task, hardware: Hardware) -> Ridge:
    return (ExactRidge if task.centres is None else LowRankRidge)(Workspace(task, hardware))


class RidgeEvaluator(Evaluator):
    """Scores come from `space`, which holds a sample of a large task. Final fits use every row.

    The vote reads the residuals (settings, folds, E) at `Folds.left_out`.
    """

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
        self.most_members = _MOST_MEMBERS
        # Enough settings to fill the batches, and not so many that a crash loses much.
        wanted = hardware.policy.chunk_size(int(np.clip(10**10 // (self.n_scores * self.space.n_rows**2), 256, 2048)))
        fitting = self.space.capacity(2 * self.n_scores * self.space.n_rows)
        self.chunk_size, self.chunks_at_once = min(wanted, fitting), hardware.policy.chunks_at_once(fitting // wanted)
        self._implausibility: Implausibility

    def expand(self, base: Settings | None = None) -> Settings:
        """Every combination of the hyperparameters that `base` leaves open, for each of its rows."""
        taken = () if base is None else base.dtype.names or ()
        open_grid = {name: values for name, values in self.study.grid.items() if name not in taken}
        return self._in_units(product(open_grid, base))

    def _in_units(self, settings: Settings) -> Settings:
        if self.weighting:
            for name in self.study.relative:
                settings[name] *= self.weighting.unit(settings)
        return settings

    def cross_validate(self, settings: Settings, source_weights: Leaf = None) -> Job[HeldOut]:
        """Score with the weights refitted in each fold, or else held at `source_weights` (N,)."""
        space, status = self.space, np.zeros(len(settings), int)
        borrows = (settings["source_strength"] > 0) & (space.n_source > 0)
        jobs: dict[Any, Job] = {False: self._target_only(settings[~borrows])} if not borrows.all() else {}
        if borrows.any() and self.weighting and source_weights is None:
            keys, key = distinct(settings[borrows], self.weighting.parameters)
            fitted = self.weighting.fit(keys, space.folds.train_weights > 0)
            jobs[True] = self.ridge.separate_folds(settings[borrows], fitted.weights, key)
            jobs["status"] = fetching(fitted.status)
        elif borrows.any():
            weights = space.source_weights if source_weights is None else source_weights
            jobs[True] = self.ridge.shared_folds(settings[borrows], weights)
        found = dict(zip(jobs, (yield from side_by_side(jobs.values())), strict=True))
        if "status" in found:
            status[borrows] = found.pop("status").max(axis=1)[key]
        residuals = merged([(np.flatnonzero(borrows == side), values) for side, values in found.items()])
        return score_residuals(space, settings, residuals, status)

    def search(self, average: bool) -> HeldOut:
        """The user's own values are all scored, in every combination. Default grids are screened where that pays."""
        kernels, defaults = product({name: self.grid[name] for name in ("sigma", "ridge")}), self.study.defaults
        sketch = sketched(self.space.task) if defaults & {"sigma", "ridge"} else None
        pays = defaults & {"sigma", "ridge", "eta"} if self.weighting else sketch
        if pays and len(kernels) > MOST_UNSCREENED and self.grid["source_strength"].any():
            return self._screened(kernels, sketch)
        if self.races:
            self._beside_implausibility(kernels, average, fetching(None))
            return self.raced(1)
        return self._beside_implausibility(kernels, average, self.held_out(self.expand()))

    @property
    def races(self) -> bool:
        """Whether this is a default search on one domain that repays a `race`.

        On the low-rank path each round would pass over the rows again, which costs more than the whole grid's solves.
        """
        is_large = self.space.n_rows > _MOST_UNRACED and not self.study.streams
        return is_large and not self.space.n_source and {"sigma", "ridge"} <= self.study.defaults

    def _screened(self, kernels: Settings, sketch: Task | None) -> HeldOut:
        """The source is tried with a shortlist of kernels, from a search under equal weights. The target tries all."""
        strengths, defaults = self.grid["source_strength"], self.study.defaults
        positive, alone = (
            strengths[strengths > 0],
            product({"source_strength": 0}, kernels[: None if 0 in strengths else 0]),
        )
        jobs: list[Job] = [self.cross_validate(alone)] if len(alone) else []
        ridge = self.ridge if sketch is None else _ridge_on(sketch, self.space.hardware)
        if defaults & {"sigma", "ridge"}:
            tried = product({"source_strength": np.unique(positive)[::-2]}, kernels)
            jobs.append(ridge.shared_folds(tried, ridge.space.source_weights))
        found = self._beside_implausibility(kernels, True, side_by_side(jobs))
        if defaults & {"sigma", "ridge"}:
            errors = score_residuals(ridge.space, tried, found[-1]).scores.mean_errors().reshape(len(kernels), -1)
            kernels = shortlist(kernels, errors.min(axis=1) * self._implausibility(kernels), defaults)
        rest = {name: values for name, values in self.grid.items() if name not in ("sigma", "ridge")}
        rest["source_strength"] = positive
        settings = thinned_product(kernels, rest, defaults if self.weighting else frozenset(), self.space.task)
        if all(len(values) == 1 or name in defaults for name, values in self.grid.items()):
            self.ridge.preconditioned.tolerance = _SCREENING_TOLERANCE
        borrowing = finished(self.held_out(self._in_units(settings)))
        if not len(alone):
            return borrowing
        # Weights do not matter at strength 0. Keeping the best ones makes `weights_` informative even then.
        best = borrowing.scores.settings[[borrowing.scores.mean_errors().argmin()]]
        named = found[0].scores._replace(settings=table({**columns_of(best), **columns_of(alone)}))
        return HeldOut.joined([borrowing, found[0]._replace(scores=named)])

    def _beside_implausibility[T](self, kernels: Settings, needed: bool, job: Job[T]) -> T:
        found = finished(side_by_side([job, *([Implausibility.of(self.space, kernels)] if needed else [])]))
        if needed:
            self._implausibility = found[1]
        return found[0]

    def votes(self, held_out: HeldOut) -> np.ndarray:
        """By `win_shares`, on errors weighed by their `Implausibility`."""
        usable, folds = held_out.scores.ranking(), self.space.folds
        scored = folds.test_shares > 0
        losses = held_out.by_row[usable][:, scored] ** 2 * folds.test_shares[scored]
        losses *= self._implausibility(held_out.scores.settings[usable])[:, None]
        votes = win_shares(losses, folds.left_out[scored], _CONCENTRATION)
        if self.is_sampled and self.weighting:
            settings = held_out.scores.settings[usable]
            _, passes = distinct(settings, ["sigma", *self.weighting.parameters])
            borrows = settings["source_strength"] > 0
            totals: np.ndarray = np.bincount(passes, votes * borrows)
            # The best setting is fitted whatever its votes.
            totals[passes[0]] += borrows[0]
            votes *= ~borrows | np.isin(passes, np.argsort(-totals, kind="stable")[:_MOST_PASSES])
        return np.bincount(usable, votes, len(held_out.by_row))

    def fit(self, settings: Settings, weights: Weights | None = None) -> tuple[Fitted, np.ndarray]:
        """Under the given `weights` of one setting and fold, if there are any."""
        space, keys, key = self._whole.space, settings[:1], np.zeros(len(settings), int)
        if self.is_sampled:
            self.ridge.preconditioned.forget()
        if weights is None and self.weighting:
            # The first setting's weights are reported, even at a strength of 0.
            weighed = np.where(settings["source_strength"] > 0, settings, settings[0])
            keys, key = distinct(weighed, self.weighting.parameters)
            weights = self.weighting.fit(keys, self.space.target_weights[None] > 0)
        if weights and self.weighting and self.is_sampled:
            weights = Weights(
                *self.weighting.at_rows(space, keys, weights.alpha, space.source_weights > 0), *weights[2:]
            )
        source_weights = space.source_weights[None] if weights is None else weights.weights[:, 0]
        centre = space.task.whole().folds().centre[0]
        duals = self._duals(settings, source_weights, key, centre)
        alpha, status = (None, 0) if weights is None else (weights.alpha[key[0], 0], weights.status[key, 0])
        duals, first, alpha, status = fetch((duals, source_weights[key[0]], alpha, status))
        status = np.maximum(status, np.where(np.isfinite(duals).all(axis=1), Status.CONVERGED, Status.NOT_FINITE))
        return Fitted(space.task, duals, centre, first, alpha), status

    def _duals(self, settings: Settings, weights: Leaf, keys: np.ndarray, centre: float) -> Leaf:
        """A model of the target alone costs next to nothing, where it needs none of the source's centres."""
        alone, small = np.flatnonzero(settings["source_strength"] == 0), self._target_ridge
        alone, duals = alone[: 0 if small is self.ridge else None], None
        if len(alone):
            duals = small.fit(settings[alone], small.space.source_weights[None], 0 * alone, centre)
            duals = self.space.xp.pad(duals, ((0, 0), (self._whole.space.n_bumps, 0)))
        return completed(
            (alone, duals), len(settings), lambda rest: self._whole.fit(settings[rest], weights, keys[rest], centre)
        )

    @cached_property
    def _target_ridge(self) -> Ridge:
        """Where some target rows carry no bump, the source's centres shape the model even at strength 0."""
        task = self.space.task.without_source()
        return _ridge_on(task, self.space.hardware) if self.space.n_source and not task.n_centres else self.ridge

    def _target_only(self, settings: Settings) -> Job[np.ndarray]:
        models, model = distinct(settings, ["sigma", "ridge"])
        space = self._target_ridge.space
        alone = product({"source_strength": 0 if space.n_source else 1}, models)
        return (yield from self._target_ridge.shared_folds(alone, space.source_weights))[model]
