"""The ways to weigh source rows, as the search sees them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from jitl.search import weight_programs as programs
from jitl.search.batching import rows_of
from jitl.search.ridge import fit_rows
from jitl.search.settings import Settings, distinct
from jitl.search.task import pad
from jitl.search.weight_programs import FoldMasks, Weights
from jitl.search.workspace import Workspace

# How many source rows stand in for the target when gamma's unit is taken.
_PROBE_ROWS = 64
_SOURCE_MODELS_KEPT = 512


class Weighting(ABC):
    """Fits source weights to some of the target rows. A subclass is all that a new method needs from the search."""

    #: The hyperparameters that the weights depend on, those whose work is most widely shared first.
    parameters: ClassVar[tuple[str, ...]]

    def __init__(self, space: Workspace, solver: str, raw: bool) -> None:
        """`raw` asks for the weights as solved, rather than scaled to mean 1."""
        self.space, self.solver, self.raw = space, solver, raw

    def fit(self, settings: Settings, train: np.ndarray, sources: np.ndarray | None = None) -> Weights:
        """Weights for each setting and each row of the mask `train` (folds, M).

        `sources` (folds, N) restricts each fold to some of the source rows, for the methods that allow it.
        """
        space = self.space
        # Padding to the task's fold count lets the final fit reuse the search's program.
        size = max(len(train), len(space.task.splits))
        masks = FoldMasks(
            np.resize(space.source_weights > 0 if sources is None else sources, (size, space.n_source)),
            np.resize(train, (size, space.n_target)),
            np.arange(size) < len(train),
        )
        # On CPU, vectorised folds all wait for the slowest, which makes them slower than a sequence.
        at_once = min(size, space.width(4 * space.n_target * space.n_rows, 1, size))
        return Weights(*(field[:, : len(train)] for field in self._run(settings, masks, at_once)))

    @abstractmethod
    def _run(self, settings: Settings, masks: FoldMasks, folds_at_once: int) -> Weights:
        """Run the method's compiled program."""

    def unit(self, name: str, settings: Settings) -> np.ndarray:
        """The natural size of a hyperparameter at each setting, for default grids that depend on the others."""
        return np.ones(len(settings))


class DITLWeighting(Weighting):
    parameters = ("sigma", "ridge", "label_scale", "eta", "gamma")

    def __init__(self, space: Workspace, solver: str, raw: bool) -> None:
        super().__init__(space, solver, raw)
        self._source_duals: dict[tuple[float, float], np.ndarray] = {}

    def _run(self, settings: Settings, masks: FoldMasks, folds_at_once: int) -> Weights:
        space = self.space
        _, groups = distinct(settings, ["label_scale", "eta"])
        size = 4 * (folds_at_once * space.n_target + len(masks.live)) * space.n_rows
        return space.map(
            programs.ditl_weights,
            masks,
            self._items(settings),
            groups,
            space.width(size, 32, np.bincount(groups).max()),
            solver=self.solver,
            raw=self.raw,
            folds_at_once=folds_at_once,
            vectorise=not space.hardware.is_cpu,
        )

    def unit(self, name: str, settings: Settings) -> np.ndarray:
        """Gamma's unit weighs as much as one target row does."""
        if name != "gamma":
            return super().unit(name, settings)
        keys, key = distinct(settings, self.parameters)
        probes = np.linspace(0, len(self.space.task.source.y) - 1, _PROBE_ROWS).astype(int)
        units = self.space.map(programs.ditl_gamma_unit, probes, self._items(keys), np.zeros(len(keys)), 32)
        return np.where(units > np.finfo(units.dtype).tiny ** 0.25, units, 1)[key]

    def _items(self, settings: Settings) -> Callable[[np.ndarray], programs.DITLItems]:
        models, model = distinct(settings, ["sigma", "ridge"])
        duals = self._source_models(models)
        eta, label_scale, sigma, gamma = (settings[name] for name in ("eta", "label_scale", "sigma", "gamma"))
        return rows_of(programs.DITLItems(eta, label_scale, sigma, gamma, duals[model]))

    def _source_models(self, models: Settings) -> np.ndarray:
        """Step 1's dual coefficients for each (sigma, ridge), remembered between calls."""
        space, known = self.space, self._source_duals
        missing = models[[key not in known for key in models.tolist()]]
        if len(missing):
            duals, _ = fit_rows(space, missing, pad(space.source_weights, space.n_rows), 0.0)
            known.update(zip(missing.tolist(), duals[:, : space.n_source], strict=True))
        self._source_duals = dict(list(known.items())[-_SOURCE_MODELS_KEPT:])
        return np.stack([known[key] for key in models.tolist()])


class KLITLWeighting(Weighting):
    parameters = ("label_scale", "eta")

    def _run(self, settings: Settings, masks: FoldMasks, folds_at_once: int) -> Weights:
        return self.space.map(
            programs.klitl_weights,
            masks,
            lambda which: (settings["eta"][which], settings["label_scale"][which]),
            np.arange(len(settings)),
            1,
            solver=self.solver,
            folds_at_once=folds_at_once,
        )
