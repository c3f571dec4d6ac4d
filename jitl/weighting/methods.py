"""The ways to weigh source rows, as the evaluator sees them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from jitl.core import Solution
from jitl.core.weighting import scale_to_mean_one
from jitl.data.domain import shares_of
from jitl.runtime.batching import rows_of
from jitl.runtime.jobs import fetch
from jitl.runtime.padding import Leaf, listed, merged, pad
from jitl.runtime.streaming import GaussianBasis
from jitl.tuning.settings import Settings, distinct
from jitl.weighting import weight_programs as programs
from jitl.weighting.ridge_solver import Ridge
from jitl.weighting.weight_programs import Alphas, FoldMasks
from jitl.weighting.workspace import Workspace

# How many source rows stand in for the target when gamma's unit is taken.
_PROBE_ROWS = 64
_SOURCE_MODELS_KEPT = 512
# In products for one Newton step of every problem.
_LARGE_ALPHA_WORK = 3 * 10**9


class Weights(NamedTuple):
    """The weight functions of some settings, each field with leading (setting, fold) axes. See `Alphas`."""

    alpha: Leaf
    weights: Leaf  # (N,)
    target_fit: Leaf
    status: Leaf


def _bumps(space: Workspace, eta: float, label_scale: float) -> tuple[GaussianBasis, np.ndarray]:
    """The weight function's basis, and the source rows in its space."""
    centres, rows = space.task.bumps()[0].padded(), space.task.source
    centres_in_z = np.c_[centres.X, label_scale * centres.y]
    return GaussianBasis(centres_in_z, centres_in_z[:0], np.array(eta)), np.c_[rows.X, label_scale * rows.y]


class Weighting(ABC):
    """Fits source weights to some of the target rows. A subclass is all that a new method needs from the tuner."""

    #: The hyperparameters that the weights depend on, those whose work is most widely shared first.
    parameters: ClassVar[tuple[str, ...]]
    #: Whether the problem itself asks for weights that average 1.
    normalised: ClassVar[bool] = False

    def __init__(self, ridge: Ridge, solver: str, raw: bool) -> None:
        """`raw` asks for the weights as solved, rather than scaled to mean 1."""
        self.ridge, self.space, self.solver, self.raw = ridge, ridge.space, solver, raw and not self.normalised

    def fit(self, settings: Settings, train: np.ndarray, sources: np.ndarray | None = None) -> Weights:
        """Weights for each setting and each row of the mask `train` (folds, M).

        `sources` (folds, N) restricts each fold to some of the source rows, for the methods that allow it.
        """
        space = self.space
        sources = space.source_weights[None] > 0 if sources is None else sources
        # Padding to the task's fold count lets the final fit reuse the search's program.
        size = max(len(train), len(space.task.splits))
        masks = FoldMasks(np.resize(train, (size, space.n_target)), np.arange(size) < len(train))
        at_once = min(size, space.width("steps", 4 * space.n_target * (space.n_bumps + space.n_target), size))
        alpha, *rest = (field[:, : len(train)] for field in self._solve(settings, masks, sources, at_once))
        return Weights(*self.at_rows(space, settings, alpha, sources), *rest)

    def at_rows(self, space: Workspace, settings: Settings, alpha: Leaf, sources: np.ndarray) -> tuple[Leaf, Leaf]:
        """Alpha (settings, folds, B), rescaled, and its weights at the rows of any workspace with these centres."""
        (widths, width), parts = distinct(settings, ["eta", "label_scale"]), []
        for index, (eta, label_scale) in enumerate(widths.tolist()):
            own = np.flatnonzero(width == index)
            values = space.stream.expand(*_bumps(space, eta, label_scale), alpha[own].reshape(-1, alpha.shape[2]))
            values = space.xp.pad(values, ((0, 0), (0, space.n_source - values.shape[1])))
            parts.append((own, values.reshape(len(own), alpha.shape[1], -1)))
        weights = merged(parts)
        # A failed solve has its status already.
        with np.errstate(invalid="ignore", over="ignore"):
            weights *= sources
            return (alpha, weights) if self.raw else scale_to_mean_one(alpha, weights, sources)

    @abstractmethod
    def _solve(self, settings: Settings, masks: FoldMasks, sources: np.ndarray, folds_at_once: int) -> Alphas:
        """Run the method's compiled program."""

    def unit(self, settings: Settings) -> np.ndarray:
        """The natural size of the weights' penalty at each setting, for a default grid that depends on the others."""
        return np.ones(len(settings))


class DITLWeighting(Weighting):
    parameters = ("sigma", "ridge", "label_scale", "eta", "gamma")

    def __init__(self, ridge: Ridge, solver: str, raw: bool) -> None:
        super().__init__(ridge, solver, raw)
        self._source_duals: dict[tuple[float, float], np.ndarray] = {}

    def _solve(self, settings: Settings, masks: FoldMasks, sources: np.ndarray, folds_at_once: int) -> Alphas:
        space = self.space
        size = 4 * (folds_at_once * space.n_target + len(masks.live)) * (space.n_bumps + space.n_target)
        order = np.lexsort([-settings["gamma"], distinct(settings, self.parameters[:-1])[1]])
        # Many problems repay a program of their own, which leaves out the held-out rows rather than masking them.
        is_large = len(settings) * masks.live.sum() * space.n_target**2 * space.n_bumps > _LARGE_ALPHA_WORK
        trains = listed(masks.target, 8 if is_large else space.n_target)
        solved = space.map(
            programs.ditl_alphas,
            (trains, masks.live),
            self._items(settings[order]),
            np.zeros(len(settings)),
            space.width("problems", size, len(settings)),
            solver=self.solver,
            folds_at_once=folds_at_once,
            vectorise=space.policy.vectorises,
        )
        solved = Alphas(*(field[np.argsort(order)] for field in solved))
        return solved._replace(alpha=solved.alpha / space.bump_share**0.5)

    def unit(self, settings: Settings) -> np.ndarray:
        """Gamma's unit weighs as much as one target row does."""
        keys, key = distinct(settings, self.parameters)
        probes = np.linspace(0, len(self.space.task.bumps()[0].y) - 1, _PROBE_ROWS).astype(int)
        units = fetch(self.space.map(programs.ditl_gamma_unit, probes, self._items(keys), np.zeros(len(keys)), 32))
        return np.where(units > np.finfo(units.dtype).tiny ** 0.25, units, 1)[key]

    def _items(self, settings: Settings) -> Callable[[np.ndarray], programs.DITLItems]:
        models, model = distinct(settings, ["sigma", "ridge"])
        duals = self._source_models(models)
        eta, label_scale, sigma, gamma = (settings[name] for name in ("eta", "label_scale", "sigma", "gamma"))
        follows = np.diff(distinct(settings, self.parameters[:-1])[1], prepend=-1) == 0
        return rows_of(programs.DITLItems(eta, label_scale, sigma, gamma, duals[model], follows))

    def _source_models(self, models: Settings) -> np.ndarray:
        """Step 1's dual coefficients for each (sigma, ridge), remembered between calls."""
        known = self._source_duals
        missing = models[[key not in known for key in models.tolist()]]
        if len(missing):
            # With few bumps the coefficients are larger. Scaling them, and alpha back, lets gamma mean what it does
            # on the exact path.
            duals = self.ridge.fit_source(missing) * self.space.bump_share**0.5
            known.update(zip(missing.tolist(), duals, strict=True))
        self._source_duals = dict(list(known.items())[-_SOURCE_MODELS_KEPT:])
        return self.space.xp.stack([known[key] for key in models.tolist()])


class DensityWeighting(Weighting):
    """Any core function with the signature of `klitl_alpha`, which sees the rows as points z = (x, y)."""

    parameters = ("label_scale", "eta")
    normalised = True

    def __init__(self, function: Callable[..., Solution], ridge: Ridge, solver: str, raw: bool) -> None:
        super().__init__(ridge, solver, raw)
        self.function = function

    def _solve(self, settings: Settings, masks: FoldMasks, sources: np.ndarray, folds_at_once: int) -> Alphas:
        space, centres = self.space, self.space.task.centres
        shares = shares_of(sources[:, : len(space.task.source.y)].astype(float))
        # A fold has the bumps at its own source rows.
        in_use = sources if centres is None else np.array([pad(mask[centres[0]], space.n_bumps) for mask in sources])
        eta, label_scale = settings["eta"], settings["label_scale"]

        def means(index: int) -> Leaf:
            sums = space.stream.sums(*_bumps(space, eta[index], label_scale[index]), shares)
            return (in_use * sums)[np.arange(len(masks.live)) % len(sums)]

        return space.map(
            programs.density_alphas,
            masks,
            lambda which: (eta[which], label_scale[which], space.xp.stack([means(index) for index in which])),
            np.arange(len(settings)),
            1,
            function=self.function,
            solver=self.solver,
            folds_at_once=folds_at_once,
        )
