"""What the tuner needs of a family of methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jitl.runtime.jobs import Job, finished, side_by_side
from jitl.runtime.padding import chunks_of
from jitl.tuning.race import race
from jitl.tuning.scores import Scores
from jitl.tuning.settings import Settings, product


class HeldOut(NamedTuple):
    scores: Scores
    by_row: np.ndarray  # (settings, ...): what the family's vote reads of each held-out row

    @classmethod
    def joined(cls, parts: list[HeldOut]) -> HeldOut:
        scores, by_row = zip(*parts, strict=True)
        return cls(Scores.joined(scores), np.concatenate(by_row))


class Evaluator(ABC):
    """Cross-validates and fits any table of settings, for one method on one data set."""

    grid: dict[str, np.ndarray]
    n_scores: int  # per setting: one for each fold
    shared_first: tuple[str, ...]  # a sweep scores settings in the order of these hyperparameters
    chunk_size: int
    chunks_at_once: int
    most_members: int | None  # how many settings may be averaged

    @abstractmethod
    def cross_validate(self, settings: Settings) -> Job[HeldOut]:
        """For at most one chunk."""

    @abstractmethod
    def votes(self, held_out: HeldOut) -> np.ndarray:
        """Each setting's share in an average."""

    @abstractmethod
    def fit(self, settings: Settings) -> tuple[Any, np.ndarray]:
        """The family's record of these settings' fits to all rows, and each one's status."""

    def expand(self) -> Settings:
        """Every combination of the grid."""
        return product(self.grid)

    def search(self, average: bool) -> HeldOut:
        """Score the settings that `fit` chooses from. A family may screen the grid, or prepare for a vote."""
        return finished(self.held_out(self.expand()))

    def held_out(self, settings: Settings) -> Job[HeldOut]:
        parts = []
        for chunks in self.windows(settings, self.chunks_at_once):
            parts += yield from side_by_side(map(self.cross_validate, chunks))
        return HeldOut.joined(parts)

    def raced(self, keep: int, errors_of: Callable[[HeldOut], np.ndarray] | None = None) -> HeldOut:
        """The settings that a `race` scores, by their mean errors unless `errors_of` ranks them."""
        settings, parts = self.expand(), []

        def errors_at(positions: np.ndarray) -> np.ndarray:
            parts.append(finished(self.held_out(settings[positions])))
            return errors_of(parts[-1]) if errors_of else parts[-1].scores.mean_errors()

        race(self.grid.values(), keep, errors_at)
        return HeldOut.joined(parts)

    def windows(self, items: np.ndarray, chunks: int) -> Iterator[list[np.ndarray]]:
        """Lists of so many chunks."""
        return (chunks_of(window, self.chunk_size) for window in chunks_of(items, chunks * self.chunk_size))

    def score(self, settings: Settings) -> Scores:
        return finished(self.held_out(settings)).scores
